"""Confining commands: which files, variables and hosts they can reach."""
