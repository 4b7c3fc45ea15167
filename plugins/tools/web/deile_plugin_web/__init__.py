"""A DEILE tool that fetches pages from allowed hosts."""

DEILE_API = 1
