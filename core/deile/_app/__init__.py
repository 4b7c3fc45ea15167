"""What a command is handed: the plugins, the settings, the store and the terminal."""
