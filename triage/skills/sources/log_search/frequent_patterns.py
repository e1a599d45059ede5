"""Finds a log page's frequent entries, and builds patterns so specific that excluding them hides no other error."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import PurePosixPath
from string import ascii_lowercase

from triage.domain.events import Group, Query, Record
from triage.domain.log_fields import ENVIRONMENT_FIELDS, LEVEL_FIELDS, SERVICE_FIELDS, SEVERITY_FIELDS
from triage.skills.sources.log_search.dialect import SearchHit
from triage.skills.sources.log_search.patterns import ANY_TEXT, ANY_TOKEN, ANY_TOKENS, FrequentPattern, TextPattern
from triage.skills.sources.queries import build_source_result, get_present_fields, parse_json_fields

MIN_VARIABLE_VALUES = 8  # a token with this many distinct values is a variable
DOMINANT_SHARE = 0.8  # if no cluster has this share of a page, also cluster by fingerprint, which is slower
VARIANTS_TO_PARSE = 50

# A longer text keeps only its ends and the context of its keywords. The `PARTS` constants count tokens and separators.
MAX_TEXT_LENGTH = 500
MAX_TOKEN_LENGTH = 200
HEAD_PARTS, TAIL_PARTS = 20, 10
PARTS_BEFORE_KEYWORD, PARTS_AFTER_KEYWORD = 3, 10
SIGNIFICANT_FRAMES = 6

_VALUE_DELIMITERS = re.compile(r'(["\\\n]+)')  # of a JSON value, or of a line
_SEPARATORS = re.compile(r"""((?:\\[nrt]|[\s"'\\,=()\[\]{}])+)""", re.ASCII)
_SIGNIFICANT_NUMBER = re.compile(r"^\W?[45]\d\d\W?$|\.[a-z]+:\d")  # an HTTP status, or a frame's line
_TIME = re.compile(r"\d:\d\d:\d\d|\d{4}[-/]\d\d|\d{9}")
_TRACE_WORDS = ("traceback", "at", "from", "goroutine", "trace")
_LABEL_FIELDS = SERVICE_FIELDS + ENVIRONMENT_FIELDS + LEVEL_FIELDS + SEVERITY_FIELDS


@dataclass(frozen=True, eq=False)
class _TokenizedHit:
    """An entry, split into tokens."""

    hit: SearchHit
    partition_key: tuple[object, ...]  # equal for all entries of a cluster
    parts: list[list[str]]  # per text: tokens at even indexes, separators at odd ones
    masked_tokens: tuple[str, ...]  # every token, with its numbers masked

    def get_separators(self, text_index: int) -> tuple[str, ...]:
        return tuple(self.parts[text_index][1::2])

    @property
    def layout(self) -> Hashable:
        """A key that is equal for entries whose tokens can be compared by position."""
        return self.partition_key, *map(self.get_separators, range(len(self.parts)))

    @property
    def structure(self) -> Hashable:
        """A key that is equal for entries whose JSON values, or lines, can be compared by position."""
        return self.partition_key, *(tuple(_VALUE_DELIMITERS.findall(text)) for text in self.hit.texts.values())


def find_frequent_patterns(hits: Sequence[SearchHit], min_count: int) -> list[tuple[FrequentPattern, Record, int]]:
    """Return each pattern with at least `min_count` hits, its newest record and its count, most frequent first."""
    entries = list(map(_tokenize_hit, hits))
    clusters: list[list[_TokenizedHit]] = []
    for same_layout in _group_by(entries, lambda entry: entry.layout):
        if len(same_layout) >= min_count:
            clusters += _group_by_tokens(same_layout)
    if max(map(len, clusters), default=0) < DOMINANT_SHARE * len(entries):
        clusters += _group_by_fingerprint(entries, min_count)
    patterns = []
    covered: set[_TokenizedHit] = set()
    for cluster in sorted(clusters, key=len, reverse=True):
        if len(set(cluster) - covered) >= min_count and (pattern := _build_pattern(cluster)):
            patterns.append((pattern, _get_newest_hit(cluster).record, len(cluster)))
            covered.update(cluster)
    return patterns


def mask_numbers(word: str) -> str:
    """Replace each number in `word` with 0, unless it distinguishes one error from another."""
    if word.isalpha() or _SIGNIFICANT_NUMBER.search(word):
        return word
    return re.sub(r"\d+", "0", word)


def _tokenize_hit(hit: SearchHit) -> _TokenizedHit:
    parts = [_SEPARATORS.split(text) for text in hit.texts.values()]
    masked_tokens = tuple(mask_numbers(word) for text in parts for word in text[::2])
    return _TokenizedHit(hit, (*hit.labels.items(), *_get_json_labels(hit), *hit.texts), parts, masked_tokens)


def _group_by(entries: list[_TokenizedHit], key: Callable[[_TokenizedHit], Hashable]) -> list[list[_TokenizedHit]]:
    """Return one list of `entries` per value of `key`."""
    groups = defaultdict(list)
    for entry in entries:
        groups[key(entry)].append(entry)
    return list(groups.values())


def _get_json_labels(hit: SearchHit) -> list[str]:
    """Return the service, environment and level in a JSON line, which are never treated as variables."""
    names: list[str] = []
    for text in hit.texts.values():
        if fields := parse_json_fields(text):
            names += get_present_fields(fields, _LABEL_FIELDS).values()
    return names


def _group_by_tokens(same_layout: list[_TokenizedHit]) -> Iterator[list[_TokenizedHit]]:
    """Yield clusters of entries that differ only in variables, and never in their stacks."""
    columns = zip(*(entry.masked_tokens for entry in same_layout), strict=True)
    constant_indexes = [index for index, column in enumerate(columns) if len(set(column)) < MIN_VARIABLE_VALUES]
    for cluster in _group_by(
        same_layout, lambda entry: tuple(entry.masked_tokens[index] for index in constant_indexes)
    ):
        variants = _group_by(cluster, lambda entry: entry.masked_tokens)
        mostly_variables = len(constant_indexes) < len(cluster[0].masked_tokens) / 2
        if mostly_variables or _has_different_stacks(variants):
            yield from variants
        else:
            yield cluster


def _has_different_stacks(variants: list[list[_TokenizedHit]]) -> bool:
    if len(variants) == 1:
        return False
    groups = _build_groups([variant[0].hit.record for variant in variants[:VARIANTS_TO_PARSE]])
    return len([group for group in groups if group.stack]) > 1


def _group_by_fingerprint(entries: list[_TokenizedHit], min_count: int) -> Iterator[list[_TokenizedHit]]:
    """Yield clusters by fingerprint, for errors that hosts, routes or user agents split into many clusters."""
    fingerprint_cache: dict[tuple[str, ...], tuple[str, ...]] = {}

    def get_fingerprints(entry: _TokenizedHit) -> tuple[str, ...]:
        if entry.masked_tokens not in fingerprint_cache:
            fingerprint_cache[entry.masked_tokens] = tuple(
                group.fingerprint for group in _build_groups([entry.hit.record])
            )
        return fingerprint_cache[entry.masked_tokens]

    for same_structure in _group_by(entries, lambda entry: entry.structure):
        if len(same_structure) >= min_count:
            yield from _group_by(same_structure, get_fingerprints)


def _build_groups(records: list[Record]) -> list[Group]:
    return build_source_result(records, Query(focus="all", environment="*"), str).groups


def _get_newest_hit(cluster: list[_TokenizedHit]) -> SearchHit:
    return max((entry.hit for entry in cluster), key=lambda hit: hit.record.time or 0)


def _build_pattern(cluster: list[_TokenizedHit]) -> FrequentPattern | None:
    """Build the pattern of `cluster`. Return None if it would be too general to exclude only this error."""
    newest_hit = _get_newest_hit(cluster)
    keywords = _extract_keywords(newest_hit.record).union(_get_json_labels(newest_hit))
    text_patterns = {}
    for index, (name, text) in enumerate(newest_hit.texts.items()):
        if len({entry.get_separators(index) for entry in cluster}) == 1:
            parts = _merge_parts([entry.parts[index] for entry in cluster])
        else:
            parts = _merge_values([entry.hit.texts[name] for entry in cluster])
            if any(keyword in text and keyword not in "".join(parts) for keyword in keywords):
                return None
        if sum(map(len, parts)) > MAX_TEXT_LENGTH:
            parts = _shorten_parts(parts, keywords)
        text_patterns[name] = TextPattern("".join(parts))
    return FrequentPattern(newest_hit.labels, text_patterns, _find_absent_terms(cluster))


def _find_absent_terms(cluster: list[_TokenizedHit]) -> tuple[str, ...]:
    """Compute `FrequentPattern.absent_terms` for `cluster`."""
    texts = {text.lower() for entry in cluster for text in entry.hit.texts.values()}
    words = set(re.findall("[a-z]+", " ".join(texts)))
    initials = {word[0] for word in words}
    prefixes = [f"{letter}*" for letter in ascii_lowercase if letter not in initials]
    return (*prefixes, *(word for word in _TRACE_WORDS if word not in words))


def _merge_parts(texts: list[list[str]]) -> list[str]:
    """Merge `texts` of the same layout, with a wildcard wherever they differ or contain a timestamp."""
    parts = []
    for column in zip(*texts, strict=True):
        varies = len(set(column)) > 1 or _TIME.search(column[0])
        parts.append(ANY_TOKEN if varies else column[0])
    return parts


def _merge_values(texts: list[str]) -> list[str]:
    """Merge `texts` of the same structure, one JSON value or line at a time."""
    parts = []
    for values in zip(*map(_VALUE_DELIMITERS.split, texts), strict=True):
        parts += _merge_prefix_and_suffix([_SEPARATORS.split(value) for value in set(values)])
    return parts


def _merge_prefix_and_suffix(texts: list[list[str]]) -> list[str]:
    """Return the common prefix and suffix of `texts`, with a wildcard between them."""
    start = _count_common_prefix(texts)
    if all(len(text) == start for text in texts):
        return _merge_parts(texts)
    end = _count_common_prefix(text[start:][::-1] for text in texts)
    prefix = _merge_parts([text[:start] for text in texts])
    suffix = _merge_parts([text[len(text) - end :] for text in texts])
    return [*prefix, ANY_TOKENS, *suffix]


def _count_common_prefix(texts: Iterable[list[str]]) -> int:
    """Count the leading parts that are equal in all `texts`, ignoring numbers."""
    prefix_length = 0
    for column in zip(*texts, strict=False):
        if len(set(map(mask_numbers, column))) > 1:
            break
        prefix_length += 1
    return prefix_length


def _extract_keywords(record: Record) -> set[str]:
    """Return the words that distinguish this error: those of its title and its in-app frames."""
    keywords = set()
    for group in _build_groups([record]):
        keywords.update(re.findall(r"[\w.]{4,}", group.title))
        if group.stack:
            in_app_frames = [frame for frame in group.stack.frames if frame.in_app]
            keywords.update(PurePosixPath(frame.file).name for frame in in_app_frames[:SIGNIFICANT_FRAMES])
    return keywords


def _shorten_parts(parts: list[str], keywords: set[str]) -> list[str]:
    """Keep only the ends of `parts` and the context of `keywords`, since queries have a size limit."""
    kept_indexes = {*range(HEAD_PARTS), *range(len(parts) - TAIL_PARTS, len(parts))}
    for keyword in keywords:
        indexes = [index for index, part in enumerate(parts) if keyword in part]
        for index in indexes[-SIGNIFICANT_FRAMES:]:
            kept_indexes.update(range(index - PARTS_BEFORE_KEYWORD, index + PARTS_AFTER_KEYWORD))
    abridged = []
    for keep, run in groupby(
        range(len(parts)), key=lambda index: index in kept_indexes and len(parts[index]) < MAX_TOKEN_LENGTH
    ):
        abridged += [parts[index] for index in run] if keep else [ANY_TEXT]
    return abridged
