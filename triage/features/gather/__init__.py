"""Reads the sources, classifies their error groups and selects those to investigate."""
