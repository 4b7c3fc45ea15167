"""A worker on another machine: its server, its client, and what passes between them."""
