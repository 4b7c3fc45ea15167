"""The objects that every command uses: the plugins, the settings, the store and the terminal."""
