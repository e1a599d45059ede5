"""Identifies GitLab authors, and decides whether they are trusted and may run commands."""

import re
from collections.abc import Collection, Sequence
from functools import cache

from triage.domain.clock import from_iso
from triage.domain.tickets import Author, Comment
from triage.domain.tools import Json
from triage.skills.trackers.gitlab.client import GitLabClient
from triage.skills.trackers.gitlab.edits import is_updated
from triage.skills.trackers.text import has_marker

PLANNER = 15  # the lowest role that may manage other users' issues
DEVELOPER = 30  # the lowest that may push

# A note has no bot flag for its author, but GitLab's bot user names follow these patterns.
_BOT_NAME = re.compile(
    r"""(project|group)_\d+_bot.*     # an access token's account: project_42_bot_3f2a9c
      | service_account_.*            # service_account_group_7_3f2a9c
      | .*-bot                        # support-bot, renovate-bot""",
    re.VERBOSE,
)


def parse_author(user: Json | None) -> Author:
    if not user:
        return Author()
    name = user.get("username", "")
    return Author(str(user["id"]), name, bot=bool(_BOT_NAME.fullmatch(name)))


class GitLabMembers:
    def __init__(self, client: GitLabClient) -> None:
        self._client = client
        self._get_access_level = cache(client.get_access_level)
        self.is_bot = cache(self._is_bot)

    def is_trusted(self, user: Json) -> bool:
        """Return whether the markers of `user` are trusted."""
        return user["id"] == self._client.account_id or self._get_access_level(user["id"]) >= PLANNER

    def can_write(self, author: Author) -> bool:
        if author.bot or not author.id:
            return False
        return self._get_access_level(int(author.id)) >= DEVELOPER and not self.is_bot(author)

    def parse_comment(self, note: Json, parent_id: str, parent_url: str, unedited_ids: Collection[int]) -> Comment:
        """Parse a note. `parent_id` and `parent_url` identify its issue or merge request.

        An updated note counts as edited unless its ID is in `unedited_ids`.
        """
        edited = is_updated(note) and note["id"] not in unedited_ids
        is_own_account = note["author"]["id"] == self._client.account_id
        return _build_comment(
            note,
            parent_id,
            parent_url,
            trusted=self.is_trusted(note["author"]),
            is_own_account=is_own_account,
            edited=edited,
        )

    def add_users(self, path: str, role: str, names: Sequence[str]) -> list[str]:
        """Add `names` in `role` ("assignee" or "reviewer") to the item at `path`. Return those that GitLab accepted."""
        users = {name: user for name in names if (user := self._find_user_id(name))}
        if not users:
            return []
        current_ids = [user["id"] for user in self._client.api.get(self._client.path + path)[f"{role}s"]]
        requested_ids = list(dict.fromkeys([*current_ids, *users.values()]))
        # GitLab drops those who have no access, and on the Free plan all but the first.
        accepted_ids = [
            user["id"] for user in self._client.send_write("PUT", path, **{f"{role}_ids": requested_ids})[f"{role}s"]
        ]
        return [name for name, user in users.items() if user in accepted_ids]

    def _find_user_id(self, name: str) -> int | None:
        """Return the ID of the user "@name", or None for a group, an email address or an unknown user."""
        if not re.fullmatch(r"@[\w.-]+", name):
            return None
        users = self._client.api.get("/users", username=name[1:])
        return int(users[0]["id"]) if users else None

    def _is_bot(self, author: Author) -> bool:
        """Return whether `author` is a bot. Query GitLab too, since a service account can have any name."""
        if author.bot:
            return True
        response = self._client.api.request("GET", f"/users/{author.id}", allow=(404,))
        return response.status == 200 and bool(response.json().get("bot"))


def parse_created_comment(note: Json, parent_id: str, parent_url: str) -> Comment:
    """Parse a note that sweny just created."""
    return _build_comment(note, parent_id, parent_url, trusted=True, is_own_account=True, edited=False)


def _build_comment(
    note: Json, parent_id: str, parent_url: str, *, trusted: bool, is_own_account: bool, edited: bool
) -> Comment:
    return Comment(
        parent_id,
        note["body"],
        from_iso(note["created_at"]),
        f"{parent_url}#note_{note['id']}",
        trusted,
        id=str(note["id"]),
        author=parse_author(note["author"]),
        is_bot_authored=is_own_account and has_marker(note["body"]),
        edited=edited,
    )
