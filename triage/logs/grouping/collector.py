"""Filters events by the query, counts them by key, and builds the groups."""

import re
import sys
from collections import Counter, defaultdict
from enum import Enum, auto
from functools import lru_cache
from math import inf
from typing import NamedTuple

from triage.domain.events import Group, Query, SourceResult
from triage.domain.text import pluralize, to_single_line, truncate_middle
from triage.logs.grouping import info_templates, templates
from triage.logs.grouping.accumulator import EventTarget, GroupAccumulator
from triage.logs.grouping.correlated_lines import drop_correlated_groups
from triage.logs.grouping.describe import (
    MAX_SAMPLE_LENGTH,
    RedactFunction,
    compute_event_key,
    compute_variant,
    format_title,
    get_event_message,
    get_ignore_texts,
    redact_stack,
)
from triage.logs.grouping.fingerprints import GroupKey
from triage.logs.grouping.groups import MAX_SAMPLES, combine_groups, merge_groups
from triage.logs.levels import RANK, THRESHOLD, is_failure
from triage.logs.ownership import RepositoryFiles
from triage.logs.parsing.events import Event
from triage.logs.parsing.log_line import LogLine
from triage.logs.selection import matches_environment, matches_service, resolve_service_name
from triage.logs.times import to_epoch_seconds
from triage.redact import Redactor

MAX_GROUPS = 20_000  # per key kind, so that noisy messages cannot displace traces
ALL_MEMBERS = sys.maxsize
MAX_TITLE = 140
MAX_SERVICE_NAME = 200
MAX_REPORTED_ENVIRONMENTS = 20
_OVERFLOW = GroupKey("overflow", "", ())
_APPLICATION_LOGGER = re.compile(r"(?!root$|main$)[a-z][\w-]*")


class EventFilter(Enum):
    SERVICE = auto()
    ENVIRONMENT = auto()
    IGNORE = auto()


class Exclusion(NamedTuple):
    """The classification of an event that meets the severity threshold but that a filter excludes."""

    filter: EventFilter
    environment: str = ""


Classification = EventTarget | Exclusion


class EventCollector:
    def __init__(self, query: Query, max_members: int = 0, max_samples: int = MAX_SAMPLES) -> None:
        """Keep, per group, the line numbers of the last `max_members` events and the first `max_samples` samples."""
        self.query = query
        self.max_members = max_members
        self.source_result = SourceResult()
        self.is_recognized = False
        self.start = to_epoch_seconds(query.start) if query.start else -inf
        self.end = to_epoch_seconds(query.end) if query.end else inf
        self.has_out_of_range_events = False  # an event was outside the range from `start` to `end`
        self.max_samples = max_samples
        self._file_number = 0
        self._repository = RepositoryFiles(query.repository_files)
        self._ignore = [re.compile(pattern, re.MULTILINE) for pattern in query.ignore]
        self._exclusion_counts: Counter[Exclusion] = Counter()
        self._accumulators: dict[GroupKey, GroupAccumulator] = {}
        self._key_counts_by_kind: Counter[str] = Counter()
        self._legacy_keys: defaultdict[GroupKey, set[str]] = defaultdict(set)

    def begin_file(self) -> None:
        self.is_recognized = False
        self._file_number += 1

    def add(self, event: Event) -> None:
        """Classify `event`, and count it unless it is below the severity threshold."""
        self.is_recognized |= event.head.is_recognized
        if classification := self.classify(event):
            self.add_classified(event, classification)

    def add_legacy_keys(self, event: Event, legacy_events: list[Event]) -> None:
        """Let the group of `event` be found by the keys of `legacy_events`, which earlier rules made of its lines."""
        fingerprints = self._legacy_keys[self.get_target(event, failure=True).key]
        for legacy_event in legacy_events:
            if is_failure(legacy_event.level):
                fingerprints.add(self.get_target(legacy_event, failure=True).key.fingerprint)

    def classify(self, event: Event) -> Classification | None:
        """Return the target or exclusion of `event` without counting it, or None if it is below the threshold."""
        if not self.matches_severity(event):
            return None
        target = self.get_target(event, failure=is_failure(event.level))
        if not matches_service(target.key.service, self.query):
            return Exclusion(EventFilter.SERVICE)
        if not matches_environment(event.head.environment, self.query):
            return Exclusion(EventFilter.ENVIRONMENT, to_single_line(event.head.environment or "", 40))
        if self._is_ignored(event):
            return Exclusion(EventFilter.IGNORE)
        return target

    def matches_severity(self, event: Event) -> bool:
        return RANK[event.level] >= THRESHOLD[self.query.focus]

    def get_target(self, event: Event, failure: bool) -> EventTarget:
        """Return the target of `event`, ignoring the query's filters."""
        raw_service = _get_raw_service(event.head)
        service = resolve_service_name(raw_service, self.query) if raw_service else ""
        if event.stack:
            event.stack = self._repository.mark_in_app(event.stack)
        key = compute_event_key(event, service, failure)
        return EventTarget(key, event.level, event.head.release, compute_variant(event, key), raw_service)

    def add_classified(self, event: Event, classification: Classification) -> None:
        """Count `event` if it is in the time range, and store its sample if needed."""
        self.is_recognized = True
        head, record = event.head, event.head.record
        first_time = to_epoch_seconds(record.first_seen) if record and record.first_seen else head.time
        if (head.time is not None and head.time < self.start) or (first_time is not None and first_time > self.end):
            self.has_out_of_range_events = True
            return
        if isinstance(classification, EventTarget):
            self._store_event(classification, event)
        self.add_count(classification, record.count if record else 1, first_time, head.time or first_time)

    def needs_sample(self, classification: Classification, line_number: int) -> bool:
        """Return whether the event at `line_number` must go through `add`. Otherwise `add_count` is enough."""
        if isinstance(classification, Exclusion):
            return False
        accumulator = self._accumulators.get(self._get_key_or_overflow(classification.key))
        return not accumulator or accumulator.needs_sample(
            classification, (self._file_number, line_number), self.max_samples
        )

    def add_count(
        self, classification: Classification, count: int, first_time: float | None, last_time: float | None
    ) -> None:
        """Add `count` events that are in the time range, without storing their text."""
        if isinstance(classification, EventTarget):
            accumulator = self._accumulators.get(classification.key) or self._accumulators[_OVERFLOW]
            accumulator.add(classification, count, first_time, last_time)
            return
        if (
            classification.environment
            and classification not in self._exclusion_counts
            and len(self._exclusion_counts) >= MAX_REPORTED_ENVIRONMENTS
        ):
            classification = classification._replace(environment="…")
        self._exclusion_counts[classification] += count

    def add_members(self, classification: Classification, line_numbers: list[int]) -> None:
        """Record the `line_numbers` of events that were counted without being parsed."""
        if isinstance(classification, EventTarget):
            self._accumulators[self._get_key_or_overflow(classification.key)].add_members(
                line_numbers, self.max_members
            )

    def finish(self, redact: Redactor) -> SourceResult:
        cached_redact = lru_cache(maxsize=256)(redact)  # many groups share a service and a release
        self._add_notes(cached_redact)
        counts = {key: accumulator.count for key, accumulator in self._accumulators.items()}
        for outlier_key, masked_key in templates.find_unmasked_ids(counts).items():
            self._accumulators[masked_key].merge_from(self._accumulators.pop(outlier_key))
        clusters = [
            *templates.group_by_template(key for key in self._accumulators if key.kind != "remark"),
            *info_templates.group_by_template(key for key in self._accumulators if key.kind == "remark"),
        ]
        groups = [self._build_group(template, keys, cached_redact) for template, keys in clusters]
        messages = {
            group.fingerprint: self._accumulators[keys[0]].message
            for group, (_, keys) in zip(groups, clusters, strict=True)
        }
        result = self.source_result
        result.groups = merge_groups(groups, overlap=False)
        if not self.query.keep_correlated_lines:
            result.groups = drop_correlated_groups(result.groups, lambda group: messages.get(group.fingerprint, ""))
        for group in result.groups:
            del group.members[: -self.max_members]
        result.events = sum(group.count for group in result.groups)
        is_filtered = any(exclusion.filter is not EventFilter.IGNORE for exclusion in self._exclusion_counts)
        if is_filtered and not result.groups and not self.query.is_resumed:
            result.no_data_reason = "filtered"
        return result

    def _get_key_or_overflow(self, key: GroupKey) -> GroupKey:
        if key in self._accumulators or self._key_counts_by_kind[key.kind] < MAX_GROUPS:
            return key
        return _OVERFLOW

    def _store_event(self, target: EventTarget, event: Event) -> None:
        key = self._get_key_or_overflow(target.key)
        if not (accumulator := self._accumulators.get(key)):
            self._key_counts_by_kind[key.kind] += 1
            accumulator = self._accumulators[key] = GroupAccumulator(
                truncate_middle(get_event_message(event), MAX_SAMPLE_LENGTH), event.stack
            )
        position = (self._file_number, event.head.number)
        if accumulator.needs_sample(target, position, self.max_samples):
            accumulator.store_sample(target, event, position, self.max_samples)
        if self.max_members:
            accumulator.add_members([event.head.number], self.max_members)
        if event.head.record:
            accumulator.store_record_metadata(event.head.record)

    def _is_ignored(self, event: Event) -> bool:
        if not self._ignore:
            return False
        texts = get_ignore_texts(event)
        return any(pattern.search(text) for pattern in self._ignore for text in texts)

    def _add_notes(self, redact: RedactFunction) -> None:
        notes = self.source_result.notes
        for exclusion, count in self._exclusion_counts.items():
            notes.append(redact(f"Excluded {pluralize(count, 'event')} {_describe_exclusion(exclusion)}."))
        if self.has_out_of_range_events and not self._accumulators:
            notes.append("Excluded events outside time-range; a timestamp without a zone is parsed as UTC.")
        if overflow := self._accumulators.get(_OVERFLOW):
            overflow.message, overflow.stack = "Further events, past the limit on groups", None
            notes.append(
                f"There are more than {MAX_GROUPS:,} distinct events, "
                f"so {pluralize(overflow.count, 'event')} share one "
                "group; exclude the noise with `ignore`."
            )

    def _build_group(self, template: GroupKey | None, keys: list[GroupKey], redact: RedactFunction) -> Group:
        """Return the group of one key, or of the `keys` that match `template`. The most frequent key represents it."""
        keys.sort(key=lambda key: (-self._accumulators[key].count, key))
        key, accumulator = keys[0], self._accumulators[keys[0]]
        group = combine_groups(
            [self._accumulators[member_key].build_group(member_key, redact) for member_key in keys], overlap=False
        )
        max_samples = dict.fromkeys(
            sample for member_key in keys[:MAX_SAMPLES] for _, sample in self._accumulators[member_key].samples
        )
        group.samples = tuple(
            truncate_middle(redact(sample), MAX_SAMPLE_LENGTH) for sample in list(max_samples)[:MAX_SAMPLES]
        )
        if accumulator.stack:
            group.stack = redact_stack(accumulator.stack, redact)
        title = redact(accumulator.message)
        if key.kind != "identity":
            varying = templates.get_variable_tokens(template, key) if template else ()
            title = format_title(group.stack, title, varying, failure=key.kind != "remark")
        group.title = to_single_line(title, MAX_TITLE) or "(no message)"
        if template:
            group.template = template.fingerprint
        else:
            group.near = tuple(candidate.fingerprint for candidate in templates.find_candidate_templates(key))
            group.template = (
                name_template.fingerprint if (name_template := templates.find_entity_template(key)) else None
            )
        legacy_keys = tuple(
            sorted(set().union(*(self._legacy_keys.get(member_key, ()) for member_key in keys)) - set(group.keys))
        )
        group.former_keys = self._compute_legacy_keys(template, keys) + legacy_keys
        for variant in group.variants.values():
            variant.aliases += legacy_keys
        return group

    def _compute_legacy_keys(self, template: GroupKey | None, keys: list[GroupKey]) -> tuple[str, ...]:
        """Return the keys that the group had under its service's former names and aliases."""
        service = keys[0].service
        info = next((info for info in self.query.service_map if info.name == service), None)
        names = {name for key in keys for name in self._accumulators[key].service_names}
        if info:
            names.update(alias for alias in info.aliases if not re.search(r"[*?\[]", alias))
        former_names = sorted(name for name in names if name.casefold() != service.casefold())
        if not former_names:
            return ()
        related = [template] if template else templates.find_candidate_templates(keys[0])
        return tuple(key._replace(service=name).fingerprint for key in (*keys, *related) for name in former_names)


def _get_raw_service(head: LogLine) -> str:
    name = (head.record and head.record.service) or head.service
    if not name and head.logger and _APPLICATION_LOGGER.fullmatch(head.logger):
        name = head.logger
    return (name or "").strip()[:MAX_SERVICE_NAME]


def _describe_exclusion(exclusion: Exclusion) -> str:
    if exclusion.filter is EventFilter.SERVICE:
        return "from services that do not match `service-filter`"
    if exclusion.filter is EventFilter.ENVIRONMENT:
        return f"from the environment {exclusion.environment!r}; set environment to include them"
    return "that match `ignore`"
