"""A DEILE tool that describes images."""

DEILE_API = 1
