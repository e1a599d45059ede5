"""Server-side filters for entries that have no level but are errors or lines of a stack trace.

They deliberately match too much: the log parser then classifies each line as it would in a file.
"""

from collections.abc import Collection, Iterable

from triage.domain.error_keywords import CRASH_KEYWORDS, FAILURE_KEYWORDS, SERVER_ERROR, TERMINATION_PHRASES
from triage.domain.events import Query
from triage.skills.sources.log_search.patterns import escape_regex
from triage.skills.sources.queries import quote_string

# Services run these patterns on every line. So they capture nothing, keep to the syntax that RE2, PCRE and Java share,
# and write as \x2f, \x23 and \x27 the characters that end a literal in one query language or another.


def _build_phrase_regex(phrases: Collection[str]) -> str:
    """Build a minimal case-insensitive pattern for any of `phrases`, since queries have a size limit."""
    minimal_phrases = [phrase for phrase in phrases if not any(other in phrase for other in phrases if other != phrase)]
    return f"(?i:{'|'.join(map(escape_regex, minimal_phrases))})"


def _build_letter_level_regex(letter: str) -> str:
    """Build the pattern for the one-letter level `letter`, before or after a timestamp."""
    return rf"[\dZ]:? {letter}[ !]|{letter}\d{{3,8}} \d\d:"


# Matches the start of a program's output: also inside a shipper's JSON, or after "web-1 | " or a request's "[id] ".
_START = r'(?:^|"(?:log|message)": ?")(?:\S+ +\| |\[[\w-]+\] )?'
_FRAME_STARTS = (
    r"\s|\\t",  # "    at total (cart.js:8:40)"
    r"\x23\d+ ",  # "#0 /var/www/index.php(9): wrap()"
    r"[\w.@\x2f-]+\.\w+:\d",  # "/src/lock.go:14 +0x1d"
    "│",  # the box that Python's rich draws
)
_OTHER_TRACE_STARTS = (
    r"goroutine |[Ss]tack \w*trace",
    r"[\w.]*[A-Z][a-z]\w*(?::|$)",  # "shop.NotFound: no such cart"
    r'[\w.\x2f*()]+\(.*\)(?:"|\\n|$)',  # "main.fillLock(0x0)"
    r"> *\d+ \||╰",  # the failing source line, and the end of rich's box
    r"\[[EC] \d|[EF]\x2f\w",  # not a trace, but at the same position: a Tornado or Android error
)
FRAME_LINE = f"{_START}(?:{'|'.join(_FRAME_STARTS)})"
_TRACE_LINE = f"{_START}(?:{'|'.join(_FRAME_STARTS + _OTHER_TRACE_STARTS)})"

_TRACE_PHRASES = ("traceback", "caused by", "into stderr", "unwrap", "out of bounds")  # the last two are Rust's
_LEVEL_STEMS = ("crit", "emerg", "severe", "fail")
_ERROR_LINES = (
    _build_phrase_regex(
        [*(word for word in FAILURE_KEYWORDS if word not in CRASH_KEYWORDS), *_TRACE_PHRASES, *_LEVEL_STEMS]
    ),
    r"(?i:\b(?:erro?|ftl)\b)",
    r'"level": ?[56]0',  # pino and bunyan
    _build_letter_level_regex("[EF]"),
    r"\.rb:\d+:in ",  # Ruby's frames, which loggers put after their own header
    SERVER_ERROR,
)
_WARNING_LINES = ("(?i:warn)", r'"level": ?40', _build_letter_level_regex("W"))

# A process termination is an error at any level, so these phrases are searched regardless of level.
_TERMINATION_PHRASES = (*TERMINATION_PHRASES, *CRASH_KEYWORDS)
TERMINATION_REGEX = _build_phrase_regex(_TERMINATION_PHRASES)

# For services that index terms: exception names, levels and 5xx statuses, followed by terms that occur in frames.
ANY_SERVER_STATUS = "5??"
_ERROR_TERMS = (
    "*error",
    "*exception",
    "err",
    "errortype",
    "severe",
    "panic*",
    "crit*",
    "emerg*",
    "fail*",
    ANY_SERVER_STATUS,
)
_LETTER_LEVELS = ("e", "e0*", "e1*", "e2*", "f0*", "f1*", "f2*")  # alone, or before a date: E0104, E20270104
# Sidekiq and others log an uncaught exception as a warning. Few other warnings have one of these.
WARNING_TRACE_TERMS = ("*error", "*exception", "traceback", "goroutine", "*.rb")
_FRAME_TERMS = ("at", "file", "from", "goroutine", "0x*", "*.go", "*.rb", "*.erb", "*.php", "*.ex", "*.py", "*.cs*")


def build_line_regex(query: Query) -> str:
    """Build a pattern for candidate raw lines, excluding process terminations. An empty pattern means all lines."""
    if query.focus == "all":
        return ""
    patterns = [*_ERROR_LINES, _TRACE_LINE]
    if query.focus == "warnings":
        patterns += _WARNING_LINES
    return "|".join(patterns)


def build_line_or_termination_regex(query: Query) -> str:
    """Build a pattern for candidate raw lines and process terminations. An empty pattern means all lines."""
    lines = build_line_regex(query)
    return lines and f"{lines}|{TERMINATION_REGEX}"


def get_search_terms(query: Query) -> list[str]:
    """Return Lucene terms, at least one of which occurs in every line that `query` selects."""
    terms = [*_ERROR_TERMS, *_LETTER_LEVELS, *_FRAME_TERMS, *_to_terms((*FAILURE_KEYWORDS, *_TRACE_PHRASES))]
    if query.focus == "warnings":
        terms += ["warn*", "w0*", "w1*", "w2*"]
    return terms


def get_termination_terms() -> list[str]:
    """Return Lucene terms, at least one of which occurs in every line that reports a process termination."""
    return _to_terms(_TERMINATION_PHRASES)


def _to_terms(phrases: Iterable[str]) -> list[str]:
    return [phrase if phrase.isalpha() else quote_string(phrase) for phrase in phrases]
