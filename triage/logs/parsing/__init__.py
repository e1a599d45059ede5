"""Parses bytes and records into log events."""
