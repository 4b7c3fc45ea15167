"""Forges for tests to act on: real Gitea, and stateful loopback servers for GitHub and GitLab."""
