"""The marker line that links a ticket or comment to fingerprints. Trackers store it, so changes must be additive."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, cast

from triage.errors import TriageError

VERSION = 1
MAX_KEYS = 1000  # 17 KB, within every tracker's limit for a body

# bug, incident: filed for these keys. seen: a +1, which also links them. drop: unlinks them. note: any other comment.
MarkerKind = Literal["bug", "incident", "seen", "drop", "note"]
_MARKER = re.compile(r"sweny:v(\d{1,4}):([a-z]+):([0-9a-f]{16}(?:,[0-9a-f]{16})*)")


@dataclass(frozen=True)
class Marker:
    kind: MarkerKind
    keys: tuple[str, ...]

    def __str__(self) -> str:
        return f"sweny:v{VERSION}:{self.kind}:{','.join(self.keys[:MAX_KEYS])}"

    def format_footer(self, *, hidden: bool) -> str:
        return f"\n\n<!-- {self} -->" if hidden else f"\n\n`{self}`"


def split_footer(body: str) -> tuple[str, str]:
    """Split `body` at the start of the line that contains its first marker."""
    marker = _MARKER.search(body)
    start = body.rfind("\n", 0, marker.start()) + 1 if marker else len(body)
    return body[:start], body[start:]


def find_markers(body: str) -> Iterable[Marker]:
    # Skip quoted lines: a quote reply repeats a marker without being bot-authored.
    unquoted_text = "\n".join(line for line in body.splitlines() if not line.lstrip().startswith(">"))
    for version, kind, keys in _MARKER.findall(unquoted_text):
        if int(version) > VERSION:
            raise TriageError("The tracker contains markers from a newer sweny: upgrade, or bugs would be filed twice.")
        yield Marker(cast(MarkerKind, kind), tuple(keys.split(",")))
