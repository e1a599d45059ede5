"""Sweeps production errors, files one ticket for each new bug and opens a PR with a proven fix."""

__version__ = "0.1.0"
