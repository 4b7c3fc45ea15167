"""Keeping every item of a repository moving."""
