"""A DEILE forge for a repository on this machine."""

DEILE_API = 1
