"""Reparses a ticket's sample, so that a fingerprint which an upgrade changed still matches the ticket."""

import re

from triage import logs
from triage.domain.text import ZERO_WIDTH_SPACE

# Raise this when a change to reading or grouping logs gives any error another fingerprint.
RULES_VERSION = 2

# Matches: "- **Severity:** high · **Service:** `shop`, `mail`"
_SERVICES = re.compile(r"\*\*Service:\*\*(.*)")
# Matches: "## Sample", a blank line, and a fenced block
_SAMPLE = re.compile(
    r"""^\#+ [ ] Sample \s*\n
        (?P<ticks>`{3,}) \w* \n
        (?P<text>.*?) \n
        (?P=ticks) $""",
    re.VERBOSE | re.MULTILINE | re.DOTALL,
)


def compute_ticket_keys(body: str, require_certain: bool = False) -> list[str]:
    """Return the current fingerprints of the sample event in `body`."""
    body = body.replace("\r\n", "\n").replace(ZERO_WIDTH_SPACE, "")
    sample = _SAMPLE.search(body)
    if sample is None:
        return []
    services_match = _SERVICES.search(body)
    services = re.findall("`([^`]+)`", services_match[1]) if services_match else []
    keys: list[str] = []
    for service in services or [None]:
        keys += logs.compute_sample_keys(sample["text"], service, require_certain)
    return keys
