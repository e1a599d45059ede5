"""Persistent state: ticket markers, the memory document, its stores, locks and source checkpoints."""
