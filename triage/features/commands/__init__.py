"""Parses and executes `/sweny` commands in comments."""
