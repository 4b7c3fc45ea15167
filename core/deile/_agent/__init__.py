"""The agent loop, with its sessions, tool calls and permissions."""
