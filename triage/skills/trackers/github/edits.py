"""Detects edited comments. REST's `updated_at` can move without an edit, so GraphQL's `lastEditedAt` decides."""

from collections.abc import Iterable
from datetime import timedelta
from itertools import batched

from triage.domain.clock import from_iso
from triage.domain.tools import Json
from triage.skills.trackers.github.client import GitHubClient
from triage.skills.trackers.responses import PAGE_SIZE

EDITS_QUERY = "query($ids: [ID!]!) { nodes(ids: $ids) { ... on Comment { id lastEditedAt } } }"
WRITE_LAG = timedelta(seconds=2)  # creating a comment or submitting its review may update it this much later


def load_edit_times(client: GitHubClient, items: Iterable[Json]) -> None:
    """Set `last_edited_at` on each REST comment or review in `items` that may have been edited."""
    candidates = {
        payload["node_id"]: payload for payload in items if "node_id" in payload and _is_possibly_edited(payload)
    }
    for node_ids in batched(candidates, PAGE_SIZE, strict=False):
        response = client.try_graphql(EDITS_QUERY, ids=node_ids)
        if response is None:
            return
        for node in response["nodes"]:
            candidates[node["id"]]["last_edited_at"] = node["lastEditedAt"]


def is_edited(payload: Json, submitted_at: str | None = None) -> bool:
    """Return whether `payload` was edited. An edit before `submitted_at`, its review's submission, does not count."""
    if "last_edited_at" in payload:
        edited_at = payload["last_edited_at"]
    else:  # without GraphQL, only the timestamps are known
        updated_at = payload.get("updated_at")
        edited_at = updated_at if updated_at and _is_after(updated_at, payload["created_at"]) else None
    return edited_at is not None and (submitted_at is None or _is_after(edited_at, submitted_at))


def _is_possibly_edited(payload: Json) -> bool:
    if "updated_at" not in payload:  # REST reviews lack this field
        return bool(payload.get("body"))
    return bool(payload["updated_at"] != payload["created_at"])


def _is_after(timestamp: str, written_at: str) -> bool:
    return from_iso(timestamp) > from_iso(written_at) + WRITE_LAG
