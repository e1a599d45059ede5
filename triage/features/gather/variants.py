"""Finds a second bug behind a known fingerprint: events that fail on another line, or with another message."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from triage import logs
from triage.domain.clock import now
from triage.domain.events import Group, Variant
from triage.domain.text import to_single_line
from triage.logs.variants import compute_variant_fingerprint
from triage.memory import group_state
from triage.memory.schema import KnownVariants, MemoryDocument
from triage.memory.ticket_index import TicketIndex, get_lookup_keys
from triage.memory.transaction import Memory

# per ticket or low classification; bounds the cost if the variants differ only by a value
MAX_INVESTIGATIONS_PER_WEEK = 3
LIMIT_OVERRIDE_FACTOR = 10  # a variant with this multiple of the largest investigated count ignores the limit
MAX_KNOWN_VARIANTS = 50
_WEEK = timedelta(days=7)
_KEY_LENGTH = 6
_TITLE_LENGTH = 200


@dataclass(frozen=True)
class NewVariant:
    group: Group  # only the variant's events, under their own fingerprint
    parent: Group
    owner: str  # the parent's ticket, or the key of its low classification


@dataclass(frozen=True)
class VariantSplit:
    remainder: Group | None  # the events that the parent's ticket or classification still covers
    filed_separately: list[tuple[str, Group]] = field(default_factory=list)  # (the variant's ticket, its group)
    new: list[NewVariant] = field(default_factory=list)
    deferred: list[NewVariant] = field(default_factory=list)  # until the owner's weekly limit resets


def record_known_variants(memory: Memory, group: Group) -> None:
    """Record the current variants of `group` as those that its ticket or classification covers."""
    if not group.variants or group.junk:
        return
    keys_by_frequency = sorted(group.variants, key=lambda key: -group.variants[key].count)
    keys = [key[:_KEY_LENGTH] for key in keys_by_frequency[:MAX_KNOWN_VARIANTS]]
    max_count = group.variants[keys_by_frequency[0]].count
    timestamp = now().replace(minute=0, second=0, microsecond=0)
    known = KnownVariants(since=timestamp, keys=keys, max_event_count=max_count)
    # An earlier release may have given two bugs one key. Under it, the second must show as a new variant.
    fingerprint = next(iter(_exclude_aliases(group.fingerprints, group.variants.values())), group.fingerprint)
    storage_keys = (group.template or fingerprint, *group.former_keys)
    memory.change(lambda document: document.variants.update(dict.fromkeys(storage_keys, known)))


def record_missing_variants(memory: Memory, groups: Sequence[Group]) -> None:
    """Record the variants of `groups` that have none stored, so that a memory loss or upgrade investigates nothing."""
    for group in groups:
        if _find_known_variants(memory.document, group) is None:
            record_known_variants(memory, group)


def split_variants(ticket_index: TicketIndex, group: Group, owner: str) -> VariantSplit:
    """Separate the variants that may be other bugs from `group`, whose ticket or low classification is `owner`."""
    document = ticket_index.memory.document
    known = _find_known_variants(document, group)
    if known is None:
        return VariantSplit(group)
    investigated = set(_get_recent_investigations(document, owner, now()))
    filed_separately = []
    new = []
    deferred: list[NewVariant] = []
    extracted_keys = []
    uncovered = []
    for key, variant in sorted(group.variants.items(), key=lambda item: -item[1].count):
        if key[:_KEY_LENGTH] in known.keys:
            continue
        fingerprint = compute_variant_fingerprint(group, key)
        ticket = ticket_index.find_by_keys((fingerprint,)) or ticket_index.find_by_keys(variant.aliases)
        if ticket == owner or group_state.is_low_key(document, fingerprint):
            continue
        uncovered.append(variant)
        if ticket:
            filed_separately.append((ticket, _build_variant_group(group, fingerprint, variant)))
        elif (
            fingerprint in investigated
            or len(investigated) < MAX_INVESTIGATIONS_PER_WEEK
            or variant.count >= LIMIT_OVERRIDE_FACTOR * known.max_event_count
        ):
            investigated.add(fingerprint)
            new.append(NewVariant(_build_variant_group(group, fingerprint, variant), group, owner))
        elif len(deferred) < MAX_INVESTIGATIONS_PER_WEEK and _is_distinct_failure(group, variant):
            deferred.append(NewVariant(_build_variant_group(group, fingerprint, variant), group, owner))
        else:
            continue
        extracted_keys.append(key)
    # A comment links the remainder's keys to the owner, so they must not include the ids of other variants.
    if remainder := _exclude_variants(group, extracted_keys):
        remainder = replace(
            remainder, fingerprints=_exclude_aliases(remainder.fingerprints, uncovered) or remainder.fingerprints
        )
    return VariantSplit(remainder, filed_separately, new, deferred)


def _is_distinct_failure(group: Group, variant: Variant) -> bool:
    """Return whether the variant recurs or has its own source line. Otherwise it may be only a value in a message."""
    frame = group.stack.frame if group.stack else None
    return variant.count > 1 or bool(frame and frame.source)


def get_limit_reset(document: MemoryDocument, owner: str, selected: Iterable[NewVariant]) -> datetime:
    """Return when `owner` gets another variant investigation, counting those that this sweep has `selected`."""
    timestamp = now()
    investigations = {variant.group.fingerprint: timestamp for variant in selected if variant.owner == owner}
    investigations |= _get_recent_investigations(document, owner, timestamp)
    return min(sorted(investigations.values())[-MAX_INVESTIGATIONS_PER_WEEK:], default=timestamp) + _WEEK


def _get_recent_investigations(document: MemoryDocument, owner: str, timestamp: datetime) -> dict[str, datetime]:
    """Return the times of the variant investigations of `owner` in the week before `timestamp`, by fingerprint."""
    return {
        key: time for key, time in document.variant_investigations.get(owner, {}).items() if timestamp - time < _WEEK
    }


def record_investigation(memory: Memory, variant: NewVariant) -> None:
    """Count an investigation of `variant` against its owner's weekly limit."""
    timestamp = now()

    def apply(document: MemoryDocument) -> None:
        recent = _get_recent_investigations(document, variant.owner, timestamp)
        document.variant_investigations[variant.owner] = {variant.group.fingerprint: timestamp} | recent
        if known := _find_known_variants(document, variant.parent):
            known.max_event_count = max(known.max_event_count, variant.group.count)

    memory.change(apply)


def _find_known_variants(document: MemoryDocument, group: Group) -> KnownVariants | None:
    # The template comes first: its classification covers more than that of any one of its messages.

    # An alias stays valid when the grouping rules change, but the variant keys stored under it do not.
    keys = (group.template, *group.near, *_exclude_aliases(get_lookup_keys(group), group.variants.values()))
    return next((document.variants[key] for key in keys if key in document.variants), None)


def _exclude_aliases(keys: Iterable[str], variants: Iterable[Variant]) -> tuple[str, ...]:
    aliases = {alias for variant in variants for alias in variant.aliases}
    return tuple(key for key in keys if key not in aliases)


def _build_variant_group(parent: Group, fingerprint: str, variant: Variant) -> Group:
    """Build a group that contains only the events of `variant`."""
    variant_group = replace(parent, fingerprints=(fingerprint,), template=None, near=(), former_keys=(), variants={})
    if variant.count == parent.count:
        return variant_group
    if parent.stack:
        variant_group.stack = logs.parse_stack(variant.sample) or parent.stack
    else:
        variant_group.title = to_single_line(variant.sample, _TITLE_LENGTH) or parent.title
    return replace(
        variant_group,
        count=variant.count,
        samples=(variant.sample,),
        first_seen=None,
        last_seen=variant.last_seen,
        timeline={},
    )


def _exclude_variants(group: Group, extracted_keys: Sequence[str]) -> Group | None:
    """Return `group` without the events of the variants in `extracted_keys`, or None if no events remain."""
    if not extracted_keys:
        return group
    count = group.count - sum(group.variants[key].count for key in extracted_keys)
    if count <= 0:
        return None
    remaining_variants = {key: variant for key, variant in group.variants.items() if key not in extracted_keys}
    latest = max(
        (variant.last_seen for variant in remaining_variants.values() if variant.last_seen), default=group.last_seen
    )
    return replace(group, count=count, variants=remaining_variants, last_seen=latest)
