"""The types and base classes through which the core and its plugins meet."""
