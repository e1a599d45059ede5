"""Determines how each project of a repository is set up and tested. Start with `resolve.py`."""
