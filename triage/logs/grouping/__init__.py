"""Groups events by error."""
