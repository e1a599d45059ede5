"""Detects which GitLab notes were edited, since an edited note is never a command.

The REST API has only `updated_at`, which a reaction, a first reply and resolving the thread also change.
GraphQL's `lastEditedAt` falls back to the same value, but its `lastEditedBy` is null until the body is edited.
"""

from collections.abc import Iterable
from itertools import batched

from triage.domain.clock import from_iso
from triage.domain.tools import Json
from triage.skills.trackers.gitlab.client import GitLabClient
from triage.skills.trackers.text import has_marker

BATCH_SIZE = 50  # a note adds 3 to a query's complexity, which GitLab limits to 250


def find_unedited_note_ids(client: GitLabClient, notes: Iterable[Json]) -> set[int]:
    """Return the IDs of the `notes` that were updated without an edit. Make no request if none was updated."""
    # A note with a marker is never a request, so its edit state is not worth a lookup.
    note_ids = [note["id"] for note in notes if is_updated(note) and not has_marker(note["body"])]
    unedited_ids = set()
    for batch in batched(note_ids, BATCH_SIZE, strict=False):
        fields = " ".join(map(_format_note_field, batch))
        response = client.query_graphql(f"query {{ {fields} }}")
        for note_id in batch:
            note = response[f"note{note_id}"]  # None if it was deleted after the REST request
            if note and note["lastEditedBy"] is None:
                unedited_ids.add(note_id)
    return unedited_ids


def is_updated(note: Json) -> bool:
    """Return whether `updated_at` changed after creation. A new note's timestamps can differ by under a second."""
    return (from_iso(note["updated_at"]) - from_iso(note["created_at"])).total_seconds() >= 1


def _format_note_field(note_id: int) -> str:
    return f'note{note_id}: note(id: "gid://gitlab/Note/{note_id}") {{ lastEditedBy {{ id }} }}'
