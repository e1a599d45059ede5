"""Integrations with external services, one module each. `registry` lists them."""
