"""Identifies GitHub authors, and decides whether they are trusted and may run commands."""

from collections.abc import Callable, Sequence
from functools import cache
from urllib.parse import quote

from triage.domain.clock import from_iso
from triage.domain.tickets import Author, Comment
from triage.domain.tools import Json
from triage.http import UNAVAILABLE_STATUSES
from triage.skills.trackers.github.client import JOB_ACCOUNT, GitHubClient
from triage.skills.trackers.github.edits import is_edited
from triage.skills.trackers.text import MARKER, has_marker

_TEAM_ASSOCIATIONS = ("OWNER", "MEMBER", "COLLABORATOR")


def get_label_names(payload: Json) -> tuple[str, ...]:
    return tuple(label if isinstance(label, str) else label.get("name", "") for label in payload.get("labels") or ())


def parse_author(user: Json | None) -> Author:
    """Parse `user`, which is None for a deleted account."""
    if not user:
        return Author()
    login = user["login"]
    return Author(login, login, bot=user.get("type") == "Bot" or login.endswith("[bot]"))


class GitHubAuthors:
    def __init__(self, clients: Sequence[GitHubClient], warn: Callable[[str], None]) -> None:
        """Take one client per configured token. The first of `clients` makes the permission requests."""
        self._clients = clients
        self._client = clients[0]
        self._warn = warn
        self._check_collaborator = cache(self._has_write_access)
        self._ticket_authors: set[str] = set()  # assumed to be sweny if its login is unavailable

    def is_own_account(self, login: str) -> bool:
        if login == JOB_ACCOUNT or any(login == client.login for client in self._clients):
            return True
        return self._client.login is None and login in self._ticket_authors

    def can_write(self, author: Author) -> bool:
        if author.bot or not author.id:
            return False
        allowed = self._check_collaborator(author.id)
        if allowed is None:
            self._warn(f"A request by {author.name} was ignored: the GitHub token cannot read their permissions.")
        return bool(allowed)

    def is_trusted(self, payload: Json) -> bool:
        """Return whether the markers in the issue or comment `payload` are trusted."""
        author = parse_author(payload.get("user"))
        if author.id == JOB_ACCOUNT or payload.get("author_association") in _TEAM_ASSOCIATIONS:
            return True
        if not author.id:
            return False
        if author.bot and "sweny" in get_label_names(payload):
            self._ticket_authors.add(author.id)
            return True  # filed by a sweep that had an App's token; other Apps may repeat untrusted text
        if MARKER not in (payload.get("body") or ""):
            return False  # without a marker, skip the permission request
        if self.is_own_account(author.id):
            return True
        is_collaborator = self._check_collaborator(author.id)  # private members have no `author_association`
        if is_collaborator is not None:
            return is_collaborator
        if self._client.login is None and self._is_privileged_write(payload):
            self._ticket_authors.add(author.id)
            return True
        self._warn(f"A marker by {author.id} was ignored: the GitHub token cannot verify that they are a collaborator.")
        return False

    def parse_comment(self, payload: Json, parent_id: str) -> Comment:
        """Parse a comment of any type. `parent_id` is the ID of its ticket or PR."""
        author = parse_author(payload.get("user"))
        trusted = self.is_trusted(payload)
        is_bot_authored = trusted and has_marker(payload.get("body") or "") and self.is_own_account(author.id)
        return build_comment(payload, parent_id, trusted=trusted, is_bot_authored=is_bot_authored)

    def _is_privileged_write(self, payload: Json) -> bool:
        """Return whether `payload` has sweny's label or is in a private repository. Both require access."""
        if "sweny" in get_label_names(payload):
            return True
        return "author_association" not in payload and bool(self._client.details["private"])

    def _has_write_access(self, login: str) -> bool | None:
        """Return whether `login` has write access, or None if GitHub does not disclose it."""
        path = f"{self._client.path}/collaborators/{quote(login, safe='')}/permission"
        response = self._client.api.request("GET", path, allow=UNAVAILABLE_STATUSES)
        if response.status != 200:
            return None
        return response.json()["permission"] in ("admin", "write")  # "maintain" maps to write, and "triage" to read


def build_comment(payload: Json, parent_id: str, *, trusted: bool, is_bot_authored: bool) -> Comment:
    return Comment(
        parent_id,
        payload.get("body") or "",
        from_iso(payload["created_at"]),
        payload.get("html_url", ""),
        trusted,
        id=str(payload.get("id", "")),
        author=parse_author(payload.get("user")),
        is_bot_authored=is_bot_authored,
        edited=is_edited(payload),
    )


def parse_created_comment(payload: Json, parent_id: str) -> Comment:
    """Parse a comment that sweny just created."""
    return build_comment(payload, parent_id, trusted=True, is_bot_authored=has_marker(payload.get("body") or ""))
