"""Removes secrets and personal data from text, and leaves code and stack frames readable."""

import html
import json
import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from urllib.parse import quote, unquote

from triage.redact.key_value_syntax import Span, find_sensitive_values
from triage.redact.secret_patterns import find_credentials, find_personal_data, find_secrets_by_pattern

REDACTED = "[redacted]"
_SENTINEL = "\ufdd0"  # a Unicode noncharacter, reserved for internal use
MIN_SECRET_LENGTH = 4  # a shorter value would redact ordinary words
MIN_CERTAIN_SECRET_LENGTH = 8  # a shorter value may occur in a diff by chance
MAX_PASSES = 4  # one redaction can expose another match

# One ASCII character, escaped once or more. Matches each of: %3D  %253D  &quot;  \u003d  \n  \\\"
_ESCAPE = re.compile(
    r"""%(?:25)*[0-7][0-9A-Fa-f]
      | &(?:quot|amp|apos|lt|gt|\#3[49]|\#x2[27]);
      | \\(?<!\\\\)\\*+(?:u00[2-7][0-9A-Fa-f]|[nrt"'/])
    """,
    re.VERBOSE,
)
_BACKSLASH_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}


class Redactor:
    """Redacts text. `secrets` are the configured secret values; `patterns` are the user's regular expressions."""

    def __init__(self, secrets: Iterable[str] = (), patterns: Iterable[str] = ()) -> None:
        encodings = set()
        for secret in map(str.strip, secrets):
            if len(secret) >= MIN_SECRET_LENGTH:
                encodings |= {secret, quote(secret, safe=""), json.dumps(secret)[1:-1]}
        self._secrets = sorted(encodings, key=len, reverse=True)
        self._secret_patterns = [re.compile(re.escape(secret)) for secret in self._secrets]
        self._patterns = list(map(re.compile, patterns))

    def __call__(self, text: str) -> str:
        for _ in range(MAX_PASSES):
            previous_text = text
            text = _remove_matches(self._secret_patterns, text)
            # Secrets first, or `app:password@db.internal` would match as an email address.
            for find_spans in (_find_secret_spans, find_personal_data):
                text = _replace_spans(text, [*find_spans(text), *_find_encoded_spans(find_spans, text)], REDACTED)
            text = _remove_matches(self._patterns, text)  # last, or they could split a token
            if text == previous_text:
                break
        return text

    def find_secret(self, text: str) -> str | None:
        """Return the kind of a credential in `text`, or None. Ignore personal data and values with only a sensitive
        key.
        """
        if any(secret in text for secret in self._secrets if len(secret) >= MIN_CERTAIN_SECRET_LENGTH):
            return "a configured secret"
        return next((kind for kind, _ in find_credentials(text)), None)


def _find_secret_spans(text: str) -> list[Span]:
    return [*find_secrets_by_pattern(text), *find_sensitive_values(text)]


def _find_encoded_spans(find_spans: Callable[[str], Iterable[Span]], text: str) -> Iterator[Span]:
    """Yield the spans in `text` that match only after its escapes are decoded, as in `password%3Dhunter2`."""
    decoded, offsets = _decode_escapes(text)
    if decoded != text:
        for start, end in find_spans(decoded):
            yield offsets[start], offsets[end]


@lru_cache(maxsize=1)  # each finder calls this with the same text
def _decode_escapes(text: str) -> tuple[str, list[int]]:
    """Return the decoded text, and the offset in `text` of each of its characters."""
    if not _ESCAPE.search(text):
        return text, []
    segments: list[str] = []
    offsets: list[int] = []
    position = 0
    for escape in _ESCAPE.finditer(text):
        segments += [text[position : escape.start()], _decode_escape(escape[0])]
        offsets += range(position, escape.start() + 1)
        position = escape.end()
    segments.append(text[position:])
    offsets += range(position, len(text) + 1)
    return "".join(segments), offsets


def _decode_escape(escape: str) -> str:
    if escape.startswith("&"):
        return html.unescape(escape)
    if escape[-2] == "\\":
        return _BACKSLASH_ESCAPES.get(escape[-1], escape[-1])
    return unquote(f"%{escape[-2:]}")


def _remove_matches(patterns: list[re.Pattern[str]], text: str) -> str:
    """Redact each match, or its group named `value`.

    Each existing `REDACTED` is temporarily one character, so that no pattern can match a part of it.
    """
    text = text.replace(REDACTED, _SENTINEL)
    for pattern in patterns:
        group = pattern.groupindex.get("value", 0)
        text = _replace_spans(text, [match.span(group) for match in pattern.finditer(text)], _SENTINEL)
    return text.replace(_SENTINEL, REDACTED)


def _replace_spans(text: str, spans: list[Span], replacement: str) -> str:
    """Replace each of `spans` in `text` with `replacement`. Overlapping spans are replaced once."""
    segments = []
    position = 0
    for start, end in sorted(spans):
        if start == end:
            continue
        if start >= position:
            segments += [text[position:start], replacement]
        position = max(position, end)
    return "".join([*segments, text[position:]])
