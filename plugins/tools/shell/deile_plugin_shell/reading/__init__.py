"""Reading a command line, without running it, to learn what it needs."""
