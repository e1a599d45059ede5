"""Describes a frequent pattern by labels and wildcard texts, in forms that each kind of service can match."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

ANY_TOKEN, ANY_TOKENS, ANY_TEXT = "\ud800", "\ud801", "\ud802"  # wildcards; no service sends lone surrogates

_WILDCARDS = {ord(ANY_TOKEN): r'[^\s"\\,]+', ord(ANY_TOKENS): r'[^"\\\n]*', ord(ANY_TEXT): ".*"}
_PATTERN_OVERHEAD = 100  # approximate query characters for a pattern's labels
_FIELD_OVERHEAD = 12  # query characters that join one field to the next


@dataclass(frozen=True)
class TextPattern:
    """A text with wildcards. An empty template matches an absent field."""

    template: str

    @property
    def regex(self) -> str:
        """A regular expression that matches the entire text, valid in RE2, PCRE and Java."""
        return "(?s)^" + escape_regex(self.template).translate(_WILDCARDS) + "$"

    @property
    def phrases(self) -> list[str]:
        """The sequences of complete words, for services without regular expressions."""
        runs = re.split(rf'[{ANY_TOKEN}{ANY_TOKENS}{ANY_TEXT}\n"]|\\.', self.template)
        phrases = [run.strip() for run in runs if re.search(r"[^\W_]", run)]
        return list(dict.fromkeys(phrases))


@dataclass(frozen=True)
class FrequentPattern:
    """A pattern that matches many entries of a page."""

    labels: Mapping[str, str]
    texts: Mapping[str, TextPattern]
    # A phrase also matches a longer message, which may be another error. These terms occur in no entry of the pattern
    # but in most longer ones: `c*` if none of its words starts with c, and stack trace keywords.
    absent_terms: tuple[str, ...] = field(default=(), compare=False)

    @property
    def size(self) -> int:
        """The approximate number of query characters that the pattern needs."""
        field_sizes = (_FIELD_OVERHEAD + len(name) + len(pattern.regex) for name, pattern in self.texts.items())
        return _PATTERN_OVERHEAD + sum(field_sizes)


def escape_regex(text: str) -> str:
    """Escape `text` for a regular expression, including characters that end a literal in any query language."""
    escaped = re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", text)
    return re.sub(r"['`/#\x00-\x1f]", lambda match: rf"\x{ord(match[0]):02x}", escaped)


def build_glob_regex(globs: Sequence[str]) -> str:
    """Build an unanchored, case-insensitive regular expression that matches any of `globs`."""
    patterns = [".*".join(map(escape_regex, glob.split("*"))) for glob in globs]
    return f"(?i:{'|'.join(patterns)})"
