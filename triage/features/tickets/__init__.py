"""Files tickets, and keeps their cases current."""
