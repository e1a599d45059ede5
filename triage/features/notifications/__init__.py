"""Notifies the team of tickets, PRs, spikes and failures."""
