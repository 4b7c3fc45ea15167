"""The acts. Each is safe to repeat after a crash at any point."""
