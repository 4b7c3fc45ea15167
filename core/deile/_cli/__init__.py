"""The command-line entry point, and the commands that work without any plugin."""
