"""Lists the parts of an event that determine its fingerprint."""

from triage.logs.grouping.describe import get_event_message, get_logged_message
from triage.logs.grouping.fingerprints import FingerprintPart, get_stack_parts
from triage.logs.grouping.masks import get_message_tokens, normalize_message, tokenize_message
from triage.logs.levels import RANK
from triage.logs.parsing.events import Event


def get_fingerprint_parts(event: Event) -> list[FingerprintPart]:
    """Return the fingerprint's parts except the service, followed for a message by each masked value."""
    if event.stack and event.stack.frames:
        return get_stack_parts(event.stack, get_logged_message(event))
    failure = RANK[event.level] >= RANK["warning"]
    message = normalize_message(get_event_message(event), failure)
    parts = [FingerprintPart("message", get_message_tokens(message, failure))]
    for token in tokenize_message(message, failure):
        if token.mask:
            parts.append(FingerprintPart(f"masked: {token.mask}", (message[token.start : token.end],)))
    return parts
