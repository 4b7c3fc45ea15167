"""Running a coding CLI on this machine."""
