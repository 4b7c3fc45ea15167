"""The one agent loop and what it leans on."""
