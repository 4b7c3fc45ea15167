"""Reports of what DEILE has spent."""

DEILE_API = 1
