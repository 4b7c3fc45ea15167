"""DEILE's tools to read, search and edit files."""

DEILE_API = 1
