"""The click shell and the commands that every installation has."""
