"""Processes, files, locks and git."""
