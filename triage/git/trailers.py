"""Commit message trailers that record a configured git identity, and recognizing sweny's commits by them."""

import re

from triage.git.command import NAME

COMMITTER = "Sweny-Committer"
COAUTHOR = "Co-authored-by"
_IDENTITY_TRAILER = re.compile(rf"^(?:{COMMITTER}|{COAUTHOR}): .*\n?", re.MULTILINE)


def add_trailer(message: str, key: str, value: str) -> str:
    """Add a trailer to `message`. A `Sweny-Task` trailer stays the last line, where its readers expect it."""
    body, _, last_line = message.rpartition("\n")
    if last_line.startswith("Sweny-Task: "):
        return f"{body}\n{key}: {value}\n{last_line}"
    return f"{message}\n\n{key}: {value}"


def strip_identity_trailers(message: str) -> str:
    return _IDENTITY_TRAILER.sub("", message)


def is_sweny_committer(committer_name: str, message: str) -> bool:
    """Return whether sweny made a commit. Amending or rebasing keeps `message`, but changes `committer_name`."""
    return committer_name == NAME or f"{COMMITTER}: {committer_name}" in message.splitlines()
