"""Computes the fingerprint of a variant that is filed as a separate bug."""

from triage.domain.events import Group
from triage.domain.hashing import compute_digest


def compute_variant_fingerprint(parent: Group, variant: str) -> str:
    """Return the fingerprint of `variant`, qualified by the service, exception type and function of `parent`."""
    location: tuple[str, ...] = ()
    if parent.stack and parent.stack.frame:
        location = (parent.stack.exception_type, parent.stack.frame.function or "")
    return compute_digest("variant", variant, parent.service or "", *location)
