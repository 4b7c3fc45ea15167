"""Checkpoints and undo for DEILE's changes."""

DEILE_API = 1
