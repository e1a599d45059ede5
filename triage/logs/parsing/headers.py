"""Parses the header that a logger prepends to a text line: timestamp, level and context."""

import re

from triage.domain.error_keywords import LEVEL_NAMES
from triage.logs.levels import is_failure, parse_level
from triage.logs.parsing.log_line import LogLine
from triage.logs.times import TIMESTAMP, has_year, parse_time

MAX_HEADER_LENGTH = 600
MAX_SHORT_MESSAGE_TOKENS = 2

_LEVEL_NAMES = [name.upper() for names in LEVEL_NAMES.values() for name in names]
_LEVEL_ALTERNATIVES = "|".join(sorted(_LEVEL_NAMES, key=len, reverse=True))
LEVEL = rf"(?:{_LEVEL_ALTERNATIVES})\b"
ANY_CASE_LEVEL = rf"(?i:{_LEVEL_ALTERNATIVES})\b"

# The parts of a header. Possessive and atomic throughout, so that a line without one fails quickly.
_BRACKETS = r"\[(?:[^\[\]]|\[[^\[\]]*+\])*+\]"
_SEPARATOR = r"[\s|,:-]*+"
_TOKEN_WITH_DIGIT = r"(?=[^\s|]*?\d)[^\s|\"]++"  # a process id, a host, a date
_WORKER = r"(?:[ptjb]id|class)=\S++|TID-\w++"  # Sidekiq's, whose ids may have no digit
_LOGGER = r"[\w$-]++(?:(?:\.|::|:(?!\s))[\w$<>-]++)++(?<!Error)(?<!Exception)"
_TIME_PREFIX = rf"(?:(?>{_TOKEN_WITH_DIGIT}|-|[A-Z]{{2,}}+|\[[A-Z][a-z]++\]) ++){{0,4}}?"
_TIME = rf"{_TIME_PREFIX}\[?(?P<stamp>{TIMESTAMP}|\d{{6}} \d{{6}}|\d{{10}}(?:\.\d+)?(?= ))\]?"
_FIELD = (  # between the time and the level
    rf"{_SEPARATOR}(?>{_BRACKETS}|\([^()]*+\)|{_TOKEN_WITH_DIGIT}|{_WORKER}|undefined(?=\t)|{_LOGGER}|[A-Z]++\b"
    rf"|(?P<logger>[\w-]++)(?= [-|] |\|| ++\[?{LEVEL}))"
)
_DELIMITED_LEVEL = (  # bracketed, uppercase, or followed by a delimiter
    rf"{_SEPARATOR}(?:[\[<(] *(?:\w*:)?(?P<level>{ANY_CASE_LEVEL}|[DIWEF]) *[\]>)]"
    rf"|(?P<level2>{LEVEL}|(?!panic:){ANY_CASE_LEVEL}(?=:|\t|  | [-|\[])))"
)
_SUBJECT = r"\[(?:Errno \d+|WinError \d+|(?!\w*(?:Thread|Process))[A-Z][A-Za-z]*+\d*+)\]"  # such as [Redis]
_CONTEXTS = (  # between the level and the message
    r"[|:]|-{1,3}(?= )",
    rf"(?=\[(?:[^\]\d]*+\d|[ -]*+\])){_BRACKETS}",  # a request's id
    rf"\[[^\]]*\](?= *[-:\[]| {_LOGGER})",  # a thread
    r"(?<=\t)\S++(?=\t)",  # a column
    r"\d++(?= ---)|\d+#\d+:(?: \*\d+)?",  # Spring's process; nginx's process and connection
    rf"{_LOGGER}(?:(?: \S++)?(?= - )|(?= *[:\[\t]))",
)
_CONTEXT = rf"(?:[ \t]*+(?!{_SUBJECT})(?:{'|'.join(_CONTEXTS)}))*+"
_LEVEL_LETTER_SUFFIXES = (  # suffixes that distinguish a one-letter level from the word "I"
    r"!",  # Telegraf
    r" \|",  # etcd
    r" \S+:\d+\]",  # TensorFlow
    r" \d+ \d+\] (?:\(\w+\) )?\S+:\d+:",  # Ray
    r" \[\d+:[^\]]*+\](?: \S+ --(?= )(?! Exception: ))?",  # Semantic Logger, whose "-- Exception:" must stay whole
    r" ++[A-Z_-]++ ++\[[^\]]*+\]",  # MongoDB
)
_LEVEL_LETTER_SUFFIX = f"(?:{'|'.join(_LEVEL_LETTER_SUFFIXES)})"
_HEADERS = [
    re.compile(pattern)
    for pattern in (
        # Python's default: ERROR:shop:
        rf"(?P<level>{LEVEL}):(?P<logger>[\w.-]+):",
        # glog and its derivatives, which vary in date, thread and brackets: E0101 00:00:00.123456  1 sync.go:88]
        r"(?:\[rank\d+\]:)?\[?(?P<level>[DIWEF])(?P<stamp>\d{3,8} \d\d:[\d:.]{5,23}) +(?:\d+ )?\S+(?:\]|:\d+) ",
        # Tornado and Jupyter: [E 260101 00:00:00 web:2108]
        r"\[(?P<level>[DIWEC]) (?P<stamp>[\d-]{6,10} [\d:.]{8,15}) [\w.:]+\] ",
        # Ruby and Rails: E, [2026-01-01T00:00:00.000000 #7] ERROR -- : [req-17]
        rf"[DIWEFA], \[(?P<stamp>\S+) ?#\d+\] +(?P<level>{LEVEL}) -- [^:]*:(?: \[[^\]]*\])*",
        # Monolog and Laravel, whose channel is the environment: [2026-01-01 00:00:00] production.ERROR:
        rf"\[(?P<stamp>{TIMESTAMP})\] (?:(?P<environment>production|staging|local|testing)|(?P<logger>[\w-]+))"
        rf"\.(?P<level>{LEVEL}):",
        # Twisted: 2026-01-01T00:00:00+0000 [twisted.web.server.Request#critical]
        rf"(?P<stamp>{TIMESTAMP}) \[[\w.-]++#(?P<level>{ANY_CASE_LEVEL})\]",
        # .NET's console: fail: Shop.Pay[0]
        r"(?P<level>trce|dbug|info|warn|fail|crit): [\w.]+\[\d+\]",
        # Android: 01-01 00:00:00.000  71  71 E Shop:
        rf"(?P<stamp>{TIMESTAMP}) +\d+ +\d+ (?P<level>[VDIWEF]) [^:]*:",
        # Android, in brief: E/Shop(  71):
        r"(?!I/O\b)(?P<level>[VDIWEF])/[^\s:(]++ *\( *\d+\):",
        # a time and a level of one letter: 2026-01-01T00:00:00Z E!
        rf"\[?(?P<stamp>{TIMESTAMP}):? (?P<level>[DIWEF]){_LEVEL_LETTER_SUFFIX}{_CONTEXT}",
        # access logs: 192.0.2.1 - - [01/Jan/2026:00:00:00 +0000] "GET / HTTP/1.1" 502
        rf"\S+ \S+ \S+ \[(?P<stamp>{TIMESTAMP})\] (?P<message>\"[^\"]*\" (?P<status>\d{{3}}))",
        # a time, a few fields and a level: 2026-01-01 00:00:00,000 [main] ERROR com.example.Shop -
        rf"{_TIME}(?:{_FIELD}){{0,8}}?{_DELIMITED_LEVEL}(?:(?:/[\w-]++| ++[\w:]++)?\]| in \w++:)?{_CONTEXT}",
        # a level, and perhaps a time after it: [ERROR] 2026-01-01T00:00:00Z
        rf"(?:{_BRACKETS} *){{0,3}}?(?![ \t])(?!Error:){_DELIMITED_LEVEL}"
        rf"(?:{_SEPARATOR}\[?(?P<stamp>{TIMESTAMP})\]?(?: (?:{_WORKER}))*+)?{_CONTEXT}",
        # a process's name, a time and a level: Main  2026-01-01 00:00:00 +0000 ERROR:
        rf"[\w.-]++:? ++\|?\[?(?P<stamp>{TIMESTAMP})\]?{_DELIMITED_LEVEL}{_CONTEXT}",
        # a time alone
        rf"{_TIME}(?:\|[^|\s]*+(?=\|))*+{_CONTEXT}",
    )
]
_TRAILING_LOGGER = re.compile(r"(?<!\S)([A-Za-z_]\w*+(?:\.[A-Za-z_][\w$]*+)++) *+[:-]$")
_INDENTED_HEADERS = [
    # rich, which leaves the time blank when it has not changed
    re.compile(rf" {{11,}}+(?P<level>{LEVEL}) +"),
    # Laravel's queue worker:   2026-01-01 00:00:00 App\Jobs\Pay ........ 12ms FAIL
    re.compile(rf"  (?P<stamp>{TIMESTAMP}) (?=[A-Z].* \.{{3,}}+ (?:.* )?(?:(?P<level>FAIL)|DONE|RUNNING) *$)"),
]


def parse_header(log_line: LogLine) -> str | None:
    """Populate `log_line` from the header of its text. Return the header, or None if there is none."""
    first_line = log_line.text[:MAX_HEADER_LENGTH].partition("\n")[0]
    headers = _INDENTED_HEADERS if first_line.startswith((" ", "\t")) else _HEADERS
    match = next(filter(None, (header.match(first_line) for header in headers)), None)
    if not match:
        return None
    groups = match.groupdict()
    log_line.is_recognized = log_line.has_header = True
    log_line.has_timestamp = bool(groups.get("stamp"))
    set_timestamp(groups.get("stamp"), log_line)
    log_line.level = parse_level(groups.get("level") or groups.get("level2"))
    if status := groups.get("status"):
        log_line.level = "error" if status >= "500" else "info"
    log_line.logger = groups.get("logger")
    log_line.environment = groups.get("environment") or log_line.environment
    log_line.message = groups.get("message") or log_line.text[match.end() :].removeprefix(" ").removesuffix(" [] []")
    return match[0]


def prefix_short_message(header: str, log_line: LogLine) -> None:
    """Prefix a failure message with the logger name at the end of `header`, if it is too short to be distinctive."""
    if not is_failure(log_line.level):
        return
    tokens = log_line.message.split(None, MAX_SHORT_MESSAGE_TOKENS)
    if 0 < len(tokens) <= MAX_SHORT_MESSAGE_TOKENS and (name := _TRAILING_LOGGER.search(header)):
        log_line.message = f"{name[1]}: {log_line.message}"


def set_timestamp(timestamp: str | None, log_line: LogLine) -> None:
    if timestamp and has_year(timestamp):
        log_line.raw_timestamp = timestamp
        log_line.time = parse_time(timestamp)
