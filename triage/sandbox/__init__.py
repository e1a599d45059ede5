"""Sandboxes that run a repository's commands in bubblewrap or in a container."""
