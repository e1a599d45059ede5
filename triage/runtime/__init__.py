"""The infrastructure that all built-in steps share."""
