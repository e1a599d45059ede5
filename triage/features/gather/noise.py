"""Collapses a service's excess singleton messages into one group, so that they cannot each get a ticket."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta

from triage.cases.policy import get_last_seen
from triage.domain.clock import now
from triage.domain.events import Group
from triage.domain.hashing import compute_digest
from triage.domain.text import pluralize
from triage.memory import group_state
from triage.memory.schema import MemoryDocument
from triage.memory.ticket_index import TicketIndex
from triage.memory.transaction import Memory

MAX_SINGLETONS_PER_SERVICE = 10
MAX_NOISE_MEMBERS_PER_DAY = 2000  # stored in memory
_MAX_NOISE_SAMPLES = 10
_MEMBER_KEY_LENGTH = 8


@dataclass(frozen=True)
class ServiceNoise:
    key: str  # the fingerprint of the collapsed group
    members: list[Group]
    burst_end: datetime | None  # set while the service has more than MAX_SINGLETONS_PER_SERVICE singletons


def detect_noise(groups: Sequence[Group], ticket_index: TicketIndex) -> list[ServiceNoise]:
    """Return the noise of each service that has singleton messages. A message that recurs is not noise."""
    first_seen_days = _index_noise_days(ticket_index.memory.document)
    singletons_by_service = defaultdict(list)
    for group in groups:
        if _is_singleton(group) and not _has_recurred(group, first_seen_days):
            singletons_by_service[group.service].append(group)
    return [_select_noise(singletons, ticket_index) for singletons in singletons_by_service.values()]


def collapse_noise(groups: Sequence[Group], noise_by_service: Sequence[ServiceNoise]) -> list[Group]:
    """Return `groups` with the members of each service's noise replaced by one group."""
    collapsed_fingerprints = {group.fingerprint for noise in noise_by_service for group in noise.members}
    noise_groups = [_build_noise_group(noise.key, noise.members) for noise in noise_by_service if noise.members]
    return [group for group in groups if group.fingerprint not in collapsed_fingerprints] + noise_groups


def record_noise(memory: Memory, noise_by_service: Sequence[ServiceNoise]) -> None:
    """Record the end of each burst, and the day on which each message was first collapsed."""
    first_seen_days = _index_noise_days(memory.document)
    burst_ends = {noise.key: noise.burst_end for noise in noise_by_service if noise.burst_end}
    new_members = [
        (group.last_seen.date(), _get_member_key(group))
        for noise in noise_by_service
        for group in noise.members
        if group.last_seen and _get_member_key(group) not in first_seen_days
    ]

    def apply(document: MemoryDocument) -> None:
        document.noise_groups.update(burst_ends)
        for day, key in new_members:
            members = document.noise_members.setdefault(day, [])
            if len(members) < MAX_NOISE_MEMBERS_PER_DAY:
                members.append(key)

    if burst_ends or new_members:
        memory.change(apply)


def _is_singleton(group: Group) -> bool:
    return group.count == 1 and group.stack is None and group.level != "fatal" and not group.alert


def _get_member_key(group: Group) -> str:
    return group.fingerprint[:_MEMBER_KEY_LENGTH]


def _index_noise_days(document: MemoryDocument) -> dict[str, date]:
    """Map each noise member's key to the first day on which it was collapsed."""
    days: dict[str, date] = {}
    for day in sorted(document.noise_members, reverse=True):
        days |= dict.fromkeys(document.noise_members[day], day)
    return days


def _has_recurred(group: Group, first_seen_days: Mapping[str, date]) -> bool:
    """Return whether the message recurred on a later day. A nightly job's failure is a singleton in every sweep."""
    first_day = first_seen_days.get(_get_member_key(group))
    return bool(first_day and group.last_seen and group.last_seen.date() > first_day)


def _select_noise(singletons: Sequence[Group], ticket_index: TicketIndex) -> ServiceNoise:
    """Select those of one service's `singletons` that are noise."""
    document = ticket_index.memory.document
    key = compute_digest("one-off messages", singletons[0].service or "")
    # Singletons with tickets do not count as noise. Low ones do, or a slow stream would cost a request per sweep.
    candidates = [group for group in singletons if not ticket_index.find_by_group(group)]
    burst_end = None
    if len(candidates) <= MAX_SINGLETONS_PER_SERVICE:  # the rest of a burst stays noise as it leaves the time range
        until = document.noise_groups.get(key)
        candidates = [group for group in candidates if until and group.last_seen and group.last_seen < until]
    elif latest := get_last_seen(candidates):
        burst_end = min(latest, now()).replace(minute=0, second=0, microsecond=0) + timedelta(hours=1)
    return ServiceNoise(key, [group for group in candidates if not group_state.is_low(document, group)], burst_end)


def _build_noise_group(key: str, noise: Sequence[Group]) -> Group:
    """Build one group from the singleton messages in `noise`."""
    times = [group.last_seen for group in noise if group.last_seen]
    timeline: Counter[int] = Counter()
    for group in noise:
        timeline.update(group.timeline.keys())
    sample_step = len(noise) // _MAX_NOISE_SAMPLES + 1
    return replace(
        noise[0],
        fingerprints=(key,),
        title=f"{pluralize(len(noise), 'one-off error message')} with no stack trace",
        count=len(noise),
        samples=tuple(group.title for group in noise[::sample_step]),
        first_seen=min(times, default=None),
        last_seen=max(times, default=None),
        timeline=dict(timeline),
        template=None,
        near=(),
        former_keys=(),
        variants={},
        urls=(),
        closes=(),
        junk=True,
    )
