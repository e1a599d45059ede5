"""Clusters info and debug messages that differ only in values. This cannot hide a bug, so it is aggressive."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from triage.logs.grouping.fingerprints import GroupKey
from triage.logs.grouping.ids import is_id_candidate
from triage.logs.grouping.masks import WILDCARD, collapse_repeats
from triage.logs.grouping.templates import MAX_TEMPLATE_TOKENS, MIN_FIXED_TOKENS, mask_token_at

MAX_VARIABLE_TOKENS = 4
# The number of distinct values at which a token counts as variable.
MIN_VALUES = 4
MIN_VALUES_IF_AMBIGUOUS = 8  # the token is first, or few fixed tokens remain
MIN_VALUES_TO_MASK_VERBS = 16  # with this many other values at its index, a token such as "profiling" is a value too

_OUTCOME_TOKEN = re.compile(r"[A-Za-z]{2,}(?:ed|ing)|.*(?:Error|Exception)|not|no")


def group_by_template(keys: Iterable[GroupKey]) -> Iterator[tuple[GroupKey | None, list[GroupKey]]]:
    """Yield each template with its keys, and each unclustered key with None. The order of `keys` does not matter."""
    members = {key: [key] for key in keys}
    for _ in range(MAX_VARIABLE_TOKENS):
        if not _mask_next_token(members):
            break
    for masked_key, cluster in members.items():
        template = masked_key._replace(kind="remark template")
        yield template if len(cluster) > 1 else None, cluster


def _mask_next_token(members: dict[GroupKey, list[GroupKey]]) -> bool:
    """Move keys under the key that masks the token in which they differ. Return whether any moved."""
    keys_by_slot: dict[tuple[GroupKey, int], list[GroupKey]] = defaultdict(list)
    for key in members:
        for index, token in enumerate(key.parts if len(key.parts) <= MAX_TEMPLATE_TOKENS else ()):
            if token != WILDCARD:
                keys_by_slot[mask_token_at(key, index), index].append(key)
    keys_by_slot = {
        (masked_key, index): _filter_value_candidates(keys, index) for (masked_key, index), keys in keys_by_slot.items()
    }
    candidate_slots = [slot for slot, keys in keys_by_slot.items() if len(keys) >= MIN_VALUES or slot[0] in members]
    moved = False
    for masked_key, index in sorted(candidate_slots, key=lambda slot: (-len(keys_by_slot[slot]), slot)):
        keys = [key for key in keys_by_slot[masked_key, index] if key in members]
        if keys and _is_variable_token(keys, index, masked_key, has_masked_key=masked_key in members):
            cluster = members.setdefault(masked_key._replace(parts=collapse_repeats(masked_key.parts)), [])
            for key in keys:
                cluster += members.pop(key)
            moved = True
    return moved


def _filter_value_candidates(keys: list[GroupKey], index: int) -> list[GroupKey]:
    """Return the `keys` whose token at `index` does not describe an outcome, or all if there are many others."""
    names = [key for key in keys if not _OUTCOME_TOKEN.fullmatch(key.parts[index])]
    return keys if len(names) >= MIN_VALUES_TO_MASK_VERBS else names


def _is_variable_token(keys: list[GroupKey], index: int, masked_key: GroupKey, has_masked_key: bool) -> bool:
    fixed_count = len(masked_key.parts) - masked_key.parts.count(WILDCARD)
    if not fixed_count:
        return False
    if has_masked_key and all(is_id_candidate(key.parts[index]) for key in keys):
        return True
    if index == 0 or fixed_count < MIN_FIXED_TOKENS:
        return len(keys) >= MIN_VALUES_IF_AMBIGUOUS and (index > 0 or fixed_count > MIN_FIXED_TOKENS)
    has_same_length = len(masked_key.parts) == len(keys[0].parts)  # it did not merge with an adjacent value
    return len(keys) >= MIN_VALUES or (has_masked_key and (has_same_length or len(keys) == MIN_VALUES - 1))
