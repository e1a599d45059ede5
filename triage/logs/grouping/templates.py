"""Clusters failure messages that differ in one token, once the log shows enough distinct values for it."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

from triage.logs.grouping.fingerprints import GroupKey
from triage.logs.grouping.ids import is_id_candidate
from triage.logs.grouping.mask_patterns import ENTITY_NOUN, ENTITY_PREFIX, NON_NAME
from triage.logs.grouping.masks import WILDCARD, singularize

MAX_TEMPLATE_TOKENS = 40
MIN_FIXED_TOKENS = 2
MAX_CANDIDATE_TEMPLATES = 6
MIN_EVENTS_PER_OUTLIER = 5
SLOT = ""  # placeholder for the variable token

# The number of distinct values at which a token counts as variable, by context.
NOT_VARIABLE = 0
MIN_VALUES_AFTER_ENTITY = 3
MIN_VALUES_IN_ROUTE = 4
MIN_VALUES_AFTER_PREPOSITION = 5
MIN_VALUES_DEFAULT = 8

_ENTITY_NOUN = re.compile(rf"(?i){ENTITY_NOUN}|login|host")
_ENTITY_PREFIX = re.compile(rf"(?i){ENTITY_PREFIX}")
_NON_NAME = re.compile(NON_NAME)
# The token after one of these describes the error, so it is never variable.
_ERROR_DETAIL_PREFIX = re.compile(
    r"(?i)to|not|cannot|t|is|was|be|while|error|failed|reason|code|status|reading|property"
)
_SIGNIFICANT_TOKEN = re.compile(
    r"""[^a-z]*$                                # ECONNRESET
    | .*(?:ed|ing|Error|Exception)$
    | .*[a-z][A-Z]                              # loadCart
    | (?:not|no|error|timeout|invalid)$
    """,
    re.VERBOSE,
)


class TemplateSlot(NamedTuple):
    """A token position that could be variable."""

    min_values: int
    template: GroupKey


def get_variable_tokens(template: GroupKey, key: GroupKey) -> set[str]:
    """Return the tokens of `key` that `template` treats as values."""
    fixed = set(template.parts)
    return {token for token in key.parts if token not in fixed and singularize(token) not in fixed}


def find_candidate_templates(key: GroupKey) -> list[GroupKey]:
    """Return the templates that an unclustered `key` would match, most likely first."""
    slots = sorted(_find_slots(key), key=lambda slot: slot.min_values)
    return [slot.template for slot in slots[:MAX_CANDIDATE_TEMPLATES]]


def find_entity_template(key: GroupKey) -> GroupKey | None:
    """Return the template of a message such as "failed for customer <*>", which older tickets use as their key."""
    parts = key.parts
    for index in range(2, len(parts) if _is_templatable(key) else 0):
        before, noun, token = parts[index - 2 : index + 1]
        if token == WILDCARD and _ENTITY_PREFIX.fullmatch(before) and _ENTITY_NOUN.fullmatch(noun):
            return _build_template(key, index)
    return None


def find_unmasked_ids(counts: Mapping[GroupKey, int]) -> dict[GroupKey, GroupKey]:
    """Map each key that contains an unmasked id to the key that has a wildcard at that index."""
    masked_keys = {}
    for key in filter(_is_templatable, counts):
        for index, token in enumerate(key.parts):
            if not _is_id_candidate(token):
                continue
            # An id occurs once or twice among many events, whereas a token that identifies another bug recurs.
            masked_key = mask_token_at(key, index)
            if (
                counts.get(masked_key, 0) >= counts[key] * MIN_EVENTS_PER_OUTLIER
                and len(masked_key.parts) > MIN_FIXED_TOKENS
            ):
                masked_keys[key] = masked_key
    for key, masked_key in masked_keys.items():
        while masked_key in masked_keys:
            masked_key = masked_keys[key] = masked_keys[masked_key]
    return masked_keys


def group_by_template(keys: Iterable[GroupKey]) -> Iterator[tuple[GroupKey | None, list[GroupKey]]]:
    """Yield each template with its keys, and each unclustered key with None. The order of `keys` does not matter."""
    unclustered = set(keys)
    # most slots match one key; skip those
    sizes = Counter(hash(slot) for key in unclustered for slot in _find_slots(key))
    keys_by_slot: dict[TemplateSlot, list[GroupKey]] = defaultdict(list)
    for key in unclustered if max(sizes.values(), default=0) >= MIN_VALUES_AFTER_ENTITY else ():
        for slot in _find_slots(key):
            if sizes[hash(slot)] >= slot.min_values:
                keys_by_slot[slot].append(key)
    for slot in sorted(keys_by_slot, key=lambda slot: (-len(keys_by_slot[slot]), slot)):
        members = [key for key in keys_by_slot[slot] if key in unclustered]
        if len(members) < slot.min_values:
            continue
        # shorter if adjacent wildcards merged
        masked_key = mask_token_at(members[0], slot.template.parts.index(SLOT))
        if masked_key in unclustered and masked_key not in members:
            members.append(masked_key)
        unclustered.difference_update(members)
        yield slot.template, members
    for key in unclustered:
        yield None, [key]


def _is_templatable(key: GroupKey) -> bool:
    return key.kind == "message" and MIN_FIXED_TOKENS < len(key.parts) <= MAX_TEMPLATE_TOKENS


def _find_slots(key: GroupKey) -> Iterator[TemplateSlot]:
    parts = key.parts
    for index in range(1, len(parts) if _is_templatable(key) else 0):
        min_values = _get_min_values(parts[index - 1], parts[index])
        if min_values != NOT_VARIABLE and (template := _build_template(key, index)):
            yield TemplateSlot(min_values, template)


def _build_template(key: GroupKey, index: int) -> GroupKey | None:
    """Return `key` with a slot at `index`, or None if too few fixed tokens would remain."""
    # singular, as after a value
    following = [token.removesuffix("s") for token in key.parts[index + 1 : index + 2]]
    parts = (*key.parts[:index], SLOT, *following, *key.parts[index + 2 :])
    if len(parts) - parts.count(WILDCARD) <= MIN_FIXED_TOKENS:
        return None
    return GroupKey(f"{key.kind} template", key.service, parts)


def mask_token_at(key: GroupKey, index: int) -> GroupKey:
    """Return the key that the same message would have with a masked value at `index`."""
    before, token, after = key.parts[:index], key.parts[index], key.parts[index + 1 :]
    if token[0] == "/":
        return key._replace(parts=(*before, f"/{WILDCARD}", *after))
    if after and after[0] == WILDCARD:
        after = after[1:]
    elif after and after[0][0] != "/":
        after = (singularize(after[0]), *after[1:])
    value = (WILDCARD,) if before and before[-1] != WILDCARD else ()
    return key._replace(parts=(*before, *value, *after))


@lru_cache(maxsize=16384)
def _is_id_candidate(token: str) -> bool:
    return is_id_candidate(token.removeprefix("/"))


@lru_cache(maxsize=16384)
def _get_min_values(before: str, token: str) -> int:
    if token[0] == "/":
        return MIN_VALUES_IN_ROUTE if before[0] == "/" and before.endswith("s") else NOT_VARIABLE
    if _ENTITY_NOUN.fullmatch(before) and not token.isupper():
        return NOT_VARIABLE if _NON_NAME.fullmatch(token) else MIN_VALUES_AFTER_ENTITY
    is_significant = _SIGNIFICANT_TOKEN.match(token) and token != WILDCARD and not _is_id_candidate(token)
    if is_significant or _ERROR_DETAIL_PREFIX.fullmatch(before):
        return NOT_VARIABLE
    return MIN_VALUES_AFTER_PREPOSITION if before in ("for", "from", "by") else MIN_VALUES_DEFAULT
