"""Runs a project's tests and parses their results."""
