"""The code that runs in the stack's pods."""
