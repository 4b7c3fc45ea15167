"""DEILE's tools to run commands."""

DEILE_API = 1
