"""The DEILE pipeline, which takes issues to proven, merged changes."""

DEILE_API = 1
