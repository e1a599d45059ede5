"""Accumulates the events of one key and builds their group."""

from bisect import insort
from dataclasses import dataclass, field
from datetime import datetime
from math import inf
from operator import itemgetter
from typing import NamedTuple

from triage.domain.events import Group, Level, Record, Stack, Variant
from triage.domain.hashing import compute_digest
from triage.domain.text import truncate_middle
from triage.logs.grouping.describe import MAX_SAMPLE_LENGTH, RedactFunction, format_sample
from triage.logs.grouping.fingerprints import GroupKey
from triage.logs.grouping.groups import MAX_VARIANTS, Timeline
from triage.logs.levels import RANK
from triage.logs.parsing.events import Event
from triage.logs.times import to_datetime

MAX_RELEASES = 50
MAX_RELEASE_NAME = 200
MAX_SERVICE_NAMES = 20

EventPosition = tuple[int, int]  # an event's file number and line number


class EventTarget(NamedTuple):
    """The attributes under which an event is counted, apart from its time."""

    key: GroupKey
    level: Level
    release: str | None
    variant: tuple[str, ...]
    raw_service: str  # before resolution through the service map


class VendorLink(NamedTuple):
    """Links an event to the vendor's own error group."""

    external_id: str | None
    url: str | None
    closes: str | None


@dataclass(slots=True)
class _VariantStats:
    sample: str
    count: int = 0
    last_time: float | None = None


@dataclass(slots=True)
class GroupAccumulator:
    """The accumulated events of one key. Its text is not redacted yet."""

    message: str
    stack: Stack | None
    level: Level = "debug"
    count: int = 0
    first_time: float = inf
    last_time: float = -inf
    timeline: Timeline = field(default_factory=Timeline)
    samples: list[tuple[EventPosition, str]] = field(default_factory=list)
    variants: dict[tuple[str, ...], _VariantStats] = field(default_factory=dict)
    releases: dict[str, float | None] = field(default_factory=dict)
    service_names: tuple[str, ...] = ()
    links: dict[VendorLink, None] = field(default_factory=dict)
    first_seen_ever: datetime | None = None
    first_release: str | None = None
    members: list[int] = field(default_factory=list)

    def needs_sample(self, target: EventTarget, position: EventPosition, max_samples: int) -> bool:
        """Return whether an event at `position` would be one of the first `max_samples`, or a new variant's sample."""
        return self._is_among_earliest(position, max_samples) or self._is_new_variant(target)

    def store_sample(self, target: EventTarget, event: Event, position: EventPosition, max_samples: int) -> None:
        sample = format_sample(event) if max_samples else ""
        if self._is_among_earliest(position, max_samples):
            insort(self.samples, (position, sample), key=itemgetter(0))
            del self.samples[max_samples:]
        if self._is_new_variant(target):
            self.variants[target.variant] = _VariantStats(sample)

    def add_members(self, line_numbers: list[int], max_members: int) -> None:
        """Add `line_numbers`, retaining at least the highest `max_members`."""
        self.members += line_numbers
        if len(self.members) > 2 * max_members:
            self.members = sorted(self.members)[-max_members:]

    def store_record_metadata(self, record: Record) -> None:
        """Store the vendor's links, former service name and first occurrence from `record`."""
        if record.external_id or record.url or record.closes:
            self.links[VendorLink(record.external_id, record.url, record.closes)] = None
        if record.former_service is not None:
            self._record_service_name(record.former_service)
        if record.first_seen_ever and (not self.first_seen_ever or record.first_seen_ever < self.first_seen_ever):
            self.first_seen_ever, self.first_release = record.first_seen_ever, record.first_release

    def add(self, target: EventTarget, count: int, first_time: float | None, last_time: float | None) -> None:
        self.count += count
        if RANK[target.level] > RANK[self.level]:
            self.level = target.level
        if first_time and last_time:
            self.first_time, self.last_time = min(self.first_time, first_time), max(self.last_time, last_time)
            self.timeline.add(last_time, count)
        if variant := self.variants.get(target.variant):
            variant.count += count
            variant.last_time = _get_later_time(variant.last_time, last_time)
        if target.release and (target.release in self.releases or len(self.releases) < MAX_RELEASES):
            self.releases[target.release] = _get_later_time(self.releases.get(target.release), last_time)
        self._record_service_name(target.raw_service)

    def merge_from(self, other: GroupAccumulator) -> None:
        """Merge the events of `other`, whose key differs from this one only in a value."""
        self.count += other.count
        self.level = max(self.level, other.level, key=RANK.__getitem__)
        self.first_time, self.last_time = min(self.first_time, other.first_time), max(self.last_time, other.last_time)
        for start, count in other.timeline.counts.items():
            self.timeline.add(start, count)
        for release, time in other.releases.items():
            self.releases[release] = _get_later_time(self.releases.get(release), time)
        self.links.update(other.links)
        self.members += other.members
        for variant in self.variants.values():  # a message has only one
            variant.count, variant.last_time = self.count, self.last_time if self.timeline.counts else None

    def build_group(self, key: GroupKey, redact: RedactFunction) -> Group:
        """Return the group without its title, stack and samples, which a template takes from its most frequent keys."""
        external_keys = {compute_digest("external", link.external_id) for link in self.links if link.external_id}
        group = Group(
            fingerprints=tuple(sorted({key.fingerprint, *external_keys})),
            title="",
            count=self.count,
            level=self.level,
            service=redact(key.service) if key.service else None,
            alert=key.kind == "identity",
            timeline=dict(sorted(self.timeline.counts.items())),
            urls=tuple(dict.fromkeys(link.url for link in self.links if link.url)),
            closes=tuple(dict.fromkeys(link.closes for link in self.links if link.closes)),
            first_seen_ever=self.first_seen_ever,
            first_release=self.first_release and redact(self.first_release)[:MAX_RELEASE_NAME],
            members=sorted(self.members),
        )
        if self.timeline.counts:
            group.first_seen, group.last_seen = to_datetime(self.first_time), to_datetime(self.last_time)
        for release, time in self.releases.items():
            group.releases[redact(release)[:MAX_RELEASE_NAME]] = to_datetime(time)
        for parts, variant in self.variants.items():
            if variant.count:
                sample = truncate_middle(redact(variant.sample), MAX_SAMPLE_LENGTH)
                group.variants[compute_digest("variant", *parts)] = Variant(
                    variant.count, sample, to_datetime(variant.last_time)
                )
        if len(group.variants) == 1:  # with several, it is unknown which id belongs to which
            next(iter(group.variants.values())).aliases = tuple(sorted(external_keys))
        return group

    def _record_service_name(self, service: str) -> None:
        if service not in self.service_names and len(self.service_names) < MAX_SERVICE_NAMES:
            self.service_names += (service,)

    def _is_among_earliest(self, position: EventPosition, max_samples: int) -> bool:
        """Return whether `position` precedes a stored sample or one is missing. Events can finish out of log order."""
        return len(self.samples) < max_samples or (max_samples > 0 and position < self.samples[-1][0])

    def _is_new_variant(self, target: EventTarget) -> bool:
        return target.variant not in self.variants and len(self.variants) < MAX_VARIANTS


def _get_later_time(time: float | None, other_time: float | None) -> float | None:
    return max(time or 0, other_time or 0) or None
