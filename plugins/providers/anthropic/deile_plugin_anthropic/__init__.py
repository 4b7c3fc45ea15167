"""Anthropic's models as a DEILE provider."""

DEILE_API = 1
