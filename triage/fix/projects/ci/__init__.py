"""Infers a project's test settings from its CI configuration."""
