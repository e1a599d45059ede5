"""Computes legacy keys for errors whose stack or service an earlier release did not fetch.

The sample in such a ticket lacks those fields too, so parsing it again cannot give the current fingerprint.
"""

from collections import defaultdict
from collections.abc import Iterable

from triage.domain.events import Group, Query, Record
from triage.redact import Redactor
from triage.skills.sources.log_search.dialect import SearchHit
lazy from triage.logs import group_records


def add_legacy_keys(groups: list[Group], hits: list[SearchHit], query: Query) -> None:
    """Add to each group the keys that it had without those fields. Skip a key that several groups shared."""
    distinct = {
        (hit.record.service, *hit.texts.values()): (hit.record, hit.legacy_record) for hit in hits if hit.legacy_record
    }
    if not distinct:
        return
    current_groups = _index_groups_by_position((record for record, _ in distinct.values()), query)
    legacy_groups = _index_groups_by_position((legacy_record for _, legacy_record in distinct.values()), query)
    groups_by_key = {key: group for group in groups for key in group.fingerprints}
    successors: dict[str, dict[str, Group]] = defaultdict(dict)  # by legacy key, then by current fingerprint
    for position in current_groups.keys() & legacy_groups.keys():
        if successor := groups_by_key.get(current_groups[position].fingerprint):
            for key in legacy_groups[position].keys:
                successors[key][successor.fingerprint] = successor
    for key, candidates in successors.items():
        if len(candidates) == 1 and key not in groups_by_key:
            (successor,) = candidates.values()
            successor.former_keys += (key,)


def _index_groups_by_position(records: Iterable[Record], query: Query) -> dict[int, Group]:

    groups = group_records(records, query, Redactor(), record_members=True).groups
    return {position: group for group in groups for position in group.members}
