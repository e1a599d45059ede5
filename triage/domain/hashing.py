"""The hash behind fingerprints and idempotency keys."""

import hashlib


def compute_digest(*parts: str) -> str:
    """Return 16 hex digits that identify `parts`. Users' tickets store them, so the algorithm must never change."""
    return hashlib.sha256("\0".join(parts).encode(errors="replace")).hexdigest()[:16]
