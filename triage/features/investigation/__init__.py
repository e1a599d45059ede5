"""Finds the root cause of each unknown error group."""
