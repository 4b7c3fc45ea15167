"""The types and base classes that the core and its plugins share."""
