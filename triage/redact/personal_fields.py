"""Detects fields that contain personal data and redacts their values. Users are counted, but never listed."""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import Any

from triage.redact import REDACTED
from triage.redact.keys import KeySensitivity, classify_key, split_identifier

MIN_NAME_LENGTH = 3

_USER_ID_TERMS = {
    "user",
    "usr",
    "enduser",
    "username",
    "userid",
    "uid",
    "login",
    "customer",
    "member",
    "person",
    "email",
}
# Broader than the rules of `Redactor`: these keys come from data, never from source code, and ids are included.
_PERSONAL_TERMS = _USER_ID_TERMS | {
    *("buyer", "patient", "employee", "guest", "recipient", "sender", "holder", "author", "owner", "actor", "contact"),
    *("mail", "address", "addr", "postcode", "zip", "ip", "geo"),
}
# These are categories of users, and identify no one: user_agent, customer.plan.
_CATEGORY_TERMS = {"agent", "plan", "tier", "role", "type", "kind", "segment", "country", "locale", "count"}
# Before `name`, these indicate a non-personal name: service.name, logger_name. Any other may be personal.
_NON_PERSONAL_TERMS = {
    *("service", "app", "application", "entity", "environment", "host", "server", "pod", "container", "node"),
    *("cluster", "namespace", "deployment", "logger", "level", "file", "path", "module", "class", "function", "func"),
    *("method", "process", "thread", "error", "err", "exception", "event", "span", "route", "view", "operation"),
    *("job", "task", "queue", "topic", "db", "table", "bucket", "os", "browser", "runtime", "sdk", "scope", "flag"),
}
_MESSAGE_KEYS = ("message", "msg")
_FULL_NAME = re.compile(r"[A-Z][^\W\dA-Z_]+(?: [A-Z][\w'-]*[^\W\dA-Z_]){1,2}")  # Zoë O'Neil

# Matches each of: user=u-71   name="Jo Bloggs"   'name': 'Jo'   \"name\":\"Jo\"   name=Jo Bloggs
KEY_VALUE_PAIR = re.compile(
    r"""(?<![\w.-]) (?P<key>[A-Za-z_][\w.-]{0,60}+) (?: = | \\?["'] [ ]?(?::|=>)[ ]? | :[ ](?=["']) )
        (?: (?P<quote>\\?["']) (?P<quoted>.*?) (?P=quote)
          | (?P<bare> [A-Z][a-z]+(?:[ ][A-Z][a-z]+\b(?!=))+ | [^\s,;&"'(){}\[\]]+ )
        )""",
    re.VERBOSE,
)


@lru_cache(maxsize=4096)
def is_personal_key(key: str) -> bool:
    """Return whether `key`, a field name or a dotted path, indicates personal data."""
    terms = [term.lower() for term in split_identifier(key)]
    if not terms or terms[-1] in _CATEGORY_TERMS or terms[-2:] == ["agent", "original"]:
        return False
    if _PERSONAL_TERMS.intersection(terms) or classify_key(key) is KeySensitivity.PERSONAL:
        return True
    return terms[-1] in ("name", "names") and not _NON_PERSONAL_TERMS.intersection(terms[-2:-1])


@lru_cache(maxsize=4096)
def is_user_id_key(key: str) -> bool:
    """Return whether distinct users can be counted by `key`, as by `user.id` and unlike by `user.name`."""
    terms = [term.lower() for term in split_identifier(key)]
    if terms[-1:] == ["id"]:
        terms.pop()
    return bool(_USER_ID_TERMS.intersection(terms[-1:]))


def is_personal_field(key: str, value: object) -> bool:
    """Return whether `key` indicates personal data, or `value` looks like a full name."""
    return is_personal_key(key) or (key not in _MESSAGE_KEYS and bool(_FULL_NAME.fullmatch(str(value))))


def redact_personal_fields(value: Any, path: str = "") -> Any:
    """Return the JSON `value` with each personal field's value replaced by `REDACTED`."""
    if isinstance(value, Mapping):
        return {key: redact_personal_fields(child, f"{path}.{key}".lstrip(".")) for key, child in value.items()}
    if isinstance(value, list):
        return [redact_personal_fields(child, path) for child in value]
    return REDACTED if value and is_personal_field(path, value) else value


def parse_key_value_pairs(text: str) -> dict[str, str]:
    """Return the key-value pairs in a line of `text`."""
    return {match["key"]: match["quoted"] or match["bare"] or "" for match in KEY_VALUE_PAIR.finditer(text)}


def find_personal_values(value: Any, path: str = "") -> Iterator[str]:
    """Yield the personal strings in the JSON `value`. A log message often repeats them."""
    if isinstance(value, Mapping):
        for key, child in value.items():
            yield from find_personal_values(child, f"{path}.{key}")
    elif isinstance(value, list):
        for child in value:
            yield from find_personal_values(child, path)
    elif isinstance(value, str) and is_personal_key(path):
        name = value.strip("'\"")
        # most loggers' `name` field
        is_plain_word = path.lstrip(".") == "name" and re.fullmatch(r"[a-z_.]+", name)
        if len(name) >= MIN_NAME_LENGTH and not is_plain_word and name not in ("None", "null"):
            yield name


def build_personal_data_redactor(fields: Any, redact: Callable[[str], str]) -> Callable[[str], str]:
    """Return a function that applies `redact`, then redacts personal pairs and the personal values in `fields`."""
    names = sorted(set(find_personal_values(fields)), key=len, reverse=True)
    # A space is "+" or "%20" in a URL.
    name_patterns = [r"(?:\s|\+|%20)".join(map(re.escape, name.split())) for name in names if name.strip()]
    names_regex = re.compile(rf"(?<!\w)(?:{'|'.join(name_patterns)})(?!\w)")

    def redact_pair(pair: re.Match[str]) -> str:
        value = pair["quoted"] or pair["bare"]
        if not value:
            return pair[0]
        redacted_value = REDACTED if is_personal_key(pair["key"]) else KEY_VALUE_PAIR.sub(redact_pair, value)
        start, end = pair.span("quoted" if pair["quoted"] else "bare")
        return pair.string[pair.start() : start] + redacted_value + pair.string[end : pair.end()]

    def redact_text(text: str) -> str:
        text = KEY_VALUE_PAIR.sub(redact_pair, redact(text))
        return names_regex.sub(REDACTED, text) if name_patterns else text

    return redact_text
