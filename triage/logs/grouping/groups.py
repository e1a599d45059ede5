"""Merges groups that represent the same error."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime

from triage.domain.events import Group, Variant
from triage.logs.levels import RANK

MAX_SAMPLES = 3
MAX_VARIANTS = 20
MAX_BUCKETS = 1500  # a day of minutes
_WIDTH_MULTIPLIERS = {60: 5, 300: 12, 3600: 24}


@dataclass(slots=True)
class Timeline:
    """Event counts per minute, or per wider bucket once there are more than `MAX_BUCKETS`."""

    counts: dict[int, int] = field(default_factory=dict)
    width: int = 60

    def add(self, time: float, count: int) -> None:
        bucket = int(time // self.width) * self.width
        self.counts[bucket] = self.counts.get(bucket, 0) + count
        if len(self.counts) > MAX_BUCKETS:
            narrow_counts, self.counts = self.counts, {}
            self.width *= _WIDTH_MULTIPLIERS.get(self.width, 7)
            for start, event_count in narrow_counts.items():
                self.add(start, event_count)


def merge_groups(groups: Iterable[Group], overlap: bool = True) -> list[Group]:
    """Merge the groups that share a fingerprint or a template, and return them largest first.

    With `overlap`, different `sources` are assumed to report the same events, so the largest count is used.
    """
    group_list = list(groups)
    parent = list(range(len(group_list)))

    def find_root(index: int) -> int:
        while parent[index] != index:
            parent[index] = parent[parent[index]]
            index = parent[index]
        return index

    index_by_key: dict[str, int] = {}
    for index, group in enumerate(group_list):
        for key in group.keys:
            parent[find_root(index)] = find_root(index_by_key.setdefault(key, index))
    for index, group in enumerate(group_list):
        if overlap and (template_key := next((key for key in group.near if key in index_by_key), None)):
            parent[find_root(index)] = find_root(index_by_key[template_key])
    clusters = defaultdict(list)
    for index, group in enumerate(group_list):
        clusters[find_root(index)].append(group)
    return sorted((combine_groups(cluster, overlap) for cluster in clusters.values()), key=_get_sort_key)


def combine_groups(groups: list[Group], overlap: bool) -> Group:
    """Return one group with the events of all `groups`."""
    if len(groups) == 1:
        return groups[0]
    groups = sorted(groups, key=_get_sort_key)
    representative = min(groups, key=lambda group: (group.stack is None, group.template is None))
    counted = _select_largest_source(groups) if overlap else groups
    timeline = Timeline()
    for group in counted:
        for start, count in group.timeline.items():
            timeline.add(start, count)
    releases: dict[str, datetime | None] = {}
    for group in groups:
        for release, time in group.releases.items():
            releases[release] = max(filter(None, (time, releases.get(release))), default=None)
    groups_with_history = [group for group in groups if group.first_seen_ever]
    oldest = min(groups_with_history, key=lambda group: group.first_seen_ever or 0, default=representative)
    return replace(
        representative,
        fingerprints=tuple(sorted({key for group in groups for key in group.fingerprints})),
        count=sum(group.count for group in counted),
        level=max((group.level for group in groups), key=RANK.__getitem__),
        samples=_merge_unique(group.samples for group in groups)[:MAX_SAMPLES],
        first_seen=min((group.first_seen for group in groups if group.first_seen), default=None),
        last_seen=max((group.last_seen for group in groups if group.last_seen), default=None),
        timeline=dict(sorted(timeline.counts.items())),
        releases=releases,
        template=next((group.template for group in (representative, *groups) if group.template), None),
        former_keys=_merge_unique(group.former_keys for group in groups),
        variants=_merge_variants(groups, counted),
        first_seen_ever=oldest.first_seen_ever,
        first_release=oldest.first_release,
        sources=_merge_unique(group.sources for group in groups),
        urls=_merge_unique(group.urls for group in groups),
        closes=_merge_unique(group.closes for group in groups),
        alert=any(group.alert for group in groups),
        sampled=any(group.sampled for group in counted),
        members=sorted(member for group in groups for member in group.members),
    )


def _merge_variants(groups: list[Group], counted: list[Group]) -> dict[str, Variant]:
    """Return the most frequent variants. One that only an uncounted source reported keeps that source's count."""
    variants: dict[str, Variant] = {}
    for group in counted:
        for name, variant in group.variants.items():
            total = variants.setdefault(name, Variant(0, variant.sample))
            total.count += variant.count
            total.last_seen = max(filter(None, (total.last_seen, variant.last_seen)), default=None)
    for group in groups:
        for name, variant in group.variants.items():
            merged = variants.setdefault(name, variant)
            merged.aliases = _merge_unique((merged.aliases, variant.aliases))
    ranked_names = sorted(variants, key=lambda name: (-variants[name].count, name))
    return {name: variants[name] for name in ranked_names[:MAX_VARIANTS]}


def _select_largest_source(groups: list[Group]) -> list[Group]:
    """Return the groups of the source with the most events. A group without `sources` counts as a separate source."""
    source_ids = [group.sources or index for index, group in enumerate(groups)]
    totals: Counter[object] = Counter()
    for source_id, group in zip(source_ids, groups, strict=True):
        totals[source_id] += group.count
    largest_source = totals.most_common(1)[0][0]
    return [group for source_id, group in zip(source_ids, groups, strict=True) if source_id == largest_source]


def _get_sort_key(group: Group) -> tuple[int, str]:
    return -group.count, group.fingerprint


def _merge_unique[T](lists: Iterable[Iterable[T]]) -> tuple[T, ...]:
    return tuple(dict.fromkeys(item for items in lists for item in items))
