"""Parses log levels, and infers the level of a line that has none."""

import re

from triage.domain.error_keywords import (
    CRASH_KEYWORDS,
    FAILURE_KEYWORDS,
    LEVEL_NAMES,
    SERVER_ERROR,
    TERMINATION_PHRASES,
)
from triage.domain.events import Focus, Level

RANK: dict[Level | None, int] = {None: 0, "debug": 0, "info": 1, "warning": 2, "error": 3, "fatal": 4}
THRESHOLD: dict[Focus, int] = {"all": 0, "warnings": RANK["warning"], "errors": RANK["error"]}
_LEVELS: dict[str, Level] = {name: level for level, names in LEVEL_NAMES.items() for name in names}
_LEVELS |= {
    "v": "debug",
    "d": "debug",
    "i": "info",
    "w": "warning",
    "e": "error",
    "f": "fatal",
    "c": "fatal",
    "fail": "error",
}
# pino and bunyan, indexed by level // 10
_PINO_LEVELS: tuple[Level, ...] = ("debug", "debug", "debug", "info", "warning", "error", "fatal")
_SYSLOG_LEVELS: tuple[Level, ...] = ("fatal", "fatal", "fatal", "error", "warning", "info", "info", "debug")
_OTLP_LEVELS: tuple[Level, ...] = ("debug", "debug", "info", "warning", "error", "fatal")

_NEGATED_FAILURE = re.compile(
    r"""\b (?:(?<![\w.-])0|no|zero|without) \ (?:\w+\ )? (?:error|fail|exception|timed|crashed)\w*      # 0 errors
    | \b (?:err|fail|exception|oomkilled)\w{0,9} "?\ ?[=:]\ ? (?:0|<?nil|null|none|false|"") (?![\w.])  # errors=0
    | \b allocation\ failure                                               # a garbage collector's reason to run
    """,
    re.VERBOSE,
)
# Does not match a keyword that is part of a path, an identifier or a function call.
_FAILURE = re.compile(rf"(?<![\w/.-])(?:{'|'.join(FAILURE_KEYWORDS)})(?![\w/-]|\.\w|\([\"'`])")
_SERVER_ERROR = re.compile(SERVER_ERROR)
_NEXT_JS_ERROR = " \N{VECTOR OR CROSS PRODUCT} "

# Process termination messages, which platforms log at any level. Each must also match `_TERMINATION_PHRASE`.
_TERMINATION = re.compile(
    r"""(?:terminated|killed|exited)\ (?:on|by|with|due\ to)\ signal\ (?:4|6|7|9|11|sig(?:segv|abrt|bus|ill|kill))\b
    | exit(?:ed)?\ (?:with\ )?(?:code|status):?\ (?:134|137|139)\b                          # 128 and such a signal
    | memory\ (?:limit|quota)\b.{0,30}\ exceeded | exceeded\ (?:\w+\ )?memory\ limit
    | ^[\w.-]+[-_]\d+\ exited\ with\ code\ (?!0|130|143)                                    # Docker Compose
    | ;\ not\ expected\) | entered\ fatal\ state                                            # supervisord
    | exited\ with\ code\ \[(?!0\]) | too\ many\ unstable\ restarts                         # pm2
    | \bprocess\ exited,\ code=(?:killed|dumped) | start\ request\ repeated\ too\ quickly   # systemd
    | node\ was\ low\ on\ resource                                                          # Kubernetes evicted it
    | process\ exited\ before\ completing                                                   # Lambda
    | \bphp\ (?:fatal|parse)\ error:
    | (?:requestid|function\ execution).*\bstatus['"]?:\ ?['"]?timeout                      # Lambda, Cloud Functions
    | \bworker\ .{0,30}was\ sent\ sig(?:kill|abrt) | harakiri\ on\ worker                   # gunicorn, uWSGI
    | ^killed$ | \d\ killed\ {2}                                                            # a shell
    """,
    re.VERBOSE,
)
_TERMINATION_PHRASE = re.compile(rf"\b(?:{'|'.join(map(re.escape, TERMINATION_PHRASES))})\b")
_CRASH = re.compile(rf"\b(?:{'|'.join(CRASH_KEYWORDS)})\b")


def parse_level(value: object) -> Level | None:
    """Return the level for a level name or number, or None if `value` is neither."""
    token = str(value).strip().strip(".:[]").lower()
    if not (token.isdecimal() and len(token) < 4):
        return _LEVELS.get(token)
    number = int(token)
    if number >= 100:  # Monolog
        return _PINO_LEVELS[min(number // 100 + 1, 6)]
    if number >= 10:
        return _PINO_LEVELS[min(number // 10, 6)]
    return get_syslog_level(number)


def is_failure(level: Level | None) -> bool:
    """Return whether `level` is warning or higher."""
    return RANK[level] >= RANK["warning"]


def get_syslog_level(priority: int) -> Level:
    return _SYSLOG_LEVELS[priority % 8]


def get_otlp_level(number: object) -> Level | None:
    return _OTLP_LEVELS[(number - 1) // 4] if isinstance(number, int) and 1 <= number <= 24 else None


def has_server_error(message: str) -> bool:
    """Return whether `message` reports an HTTP 5xx response."""
    return bool(_SERVER_ERROR.search(message))


def guess_level(message: str) -> Level:
    """Infer a level from `message`, for a line without an explicit one."""
    # the text after it is at most a warning
    before_warning, warning, _ = message.lower().partition("warning:")
    if has_server_error(message) or message.startswith(_NEXT_JS_ERROR):
        return "error"
    if _FAILURE.search(before_warning) and _FAILURE.search(_NEGATED_FAILURE.sub("", before_warning)):
        return "error"
    return "warning" if warning else "info"


def is_termination_message(message: str, level: Level) -> bool:
    """Return whether a `message` below the error level reports that a process crashed, was killed or timed out."""
    lowercase_message = message.lower()
    if _TERMINATION_PHRASE.search(lowercase_message) and _TERMINATION.search(lowercase_message):
        return True
    return level == "warning" and bool(
        _CRASH.search(lowercase_message) and _CRASH.search(_NEGATED_FAILURE.sub("", lowercase_message))
    )
