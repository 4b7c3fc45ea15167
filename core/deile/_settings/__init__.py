"""Layered settings and the variables that hold keys."""
