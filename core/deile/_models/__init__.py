"""Choosing a model, calling it, and paying for it."""
