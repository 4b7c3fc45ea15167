"""The daemon, which works on every queued item of a repository."""
