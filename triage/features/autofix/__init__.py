"""Writes and proves a fix for a ticket, and requests its PR."""
