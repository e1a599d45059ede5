"""Strips the prefixes that containers, syslog and process managers add to each line of a program's output."""

import re

from triage.logs.levels import get_syslog_level
from triage.logs.parsing.headers import ANY_CASE_LEVEL, LEVEL, MAX_HEADER_LENGTH, set_timestamp
from triage.logs.parsing.log_line import LogLine
from triage.logs.times import MONTH

_ISO = r"\d{4}-\d\d-\d\dT[\d:.]{8,18}(?:Z|[+-]\d\d:?\d\d)"
_POD_SUFFIX = re.compile(r"(?:-[a-z0-9]{8,10})?-(?=[a-z]*\d|[^aeiou]{5})[a-z0-9]{5}$|[-_]\d+$")
_CLOSING_QUOTE = re.compile(r'"(?:, pipe is closed)?\s*$')

# Ordered outermost first, since a line may have several. Each has a substring as a fast prefilter.
_WRAPPERS = [
    (substring, re.compile(pattern, re.VERBOSE))
    for substring, pattern in (
        # CRI: 2026-01-01T00:00:00.1Z stderr F
        (" std", rf"(?P<stamp>{_ISO})\ (?P<stream>std(?:out|err))\ (?:F|(?P<partial>P)) (?:\ |$)"),
        # kubectl --prefix: [pod/shop-7d9f8c6b5-x2k4q/app]
        ("[pod/", r"\[(?P<stream>pod/(?P<replica>[\w.-]+)/[\w.-]+)\] (?:\ |$)"),
        # Docker Compose: shop-1  |
        (
            " |",
            rf"(?!{ANY_CASE_LEVEL}\ |PM2\ ) (?P<stream>(?P<replica>[A-Za-z][\w.-]*+)) \ ++\| (?:\ |$) (?!{LEVEL}\ *\|)",
        ),
        # Docker Swarm: shop.1.k2x9w@node-1  |
        (" |", r"(?P<stream>(?P<replica>[\w-]++)\.\w++\.\w++@\S++) \ ++\| (?:\ |$)"),
        # syslog, RFC 5424: <11>1 2026-01-01T00:00:00Z web-1 shop 71 - -
        (
            ">1 ",
            r"""<(?P<priority>\d{1,3})>1\ (?P<stamp>\S+)\ (?P<stream>\S+\ (?P<service>\S+)\ \S+)\ \S+\ #
            (?:-|(?:\[[^\]]*\])+) \ ?\ufeff?""",
        ),
        # syslog, RFC 3164 and as rsyslog and journalctl write it: Jan  1 00:00:00 web-1 shop[71]:
        (
            ":",
            rf"""(?![\d:T-]{{19}}\.\d{{7,9}}Z)  # this precision is a container or job timestamp, not syslog
            (?:<(?P<priority>\d{{1,3}})>)? (?P<stamp>{MONTH}\ +\d\d?\ [\d:.]{{8,15}}|{_ISO})\ (?!{ANY_CASE_LEVEL})
            (?P<stream> [\w.-]++\ (?!{ANY_CASE_LEVEL}) (?P<service>[\w./@-]++) (?:\(\w+\))?
                        (?: \[[\w.]+\] | (?<![A-Z]\w\w\w)(?=:\ ) ) )
            :(?:\ |$)""",
        ),
        # Heroku: 2026-01-01T00:00:00Z app[web.1]:
        ("]:", rf"(?P<stamp>{_ISO})\ (?P<stream>(?:app|heroku)\[[\w.-]++\]): (?:\ |$)"),
        # Fly.io: 2026-01-01T00:00:00Z app[148ed1] ams [info]
        (" app[", rf"(?P<stamp>{_ISO})\ (?P<stream>app\[\w++\])\ \w++\ \[info\]"),
        # Cloud Foundry, whose ERR is a stream: 2026-01-01T00:00:00.00+0000 [APP/PROC/WEB/0] ERR
        (" [APP/", rf"\ *(?P<stamp>{_ISO})\ (?P<stream>\[APP/[\w/]++\]\ (?:OUT|ERR)) (?:\ |$)"),
        # aws logs tail: 2026-01-01T00:00:00.120000+00:00 2026/01/01/[$LATEST]0f3a9c
        (
            "000+00:00 ",
            r"""(?P<stamp>[\d:T-]{19}\.\d{3}000\+00:00)
            \ (?P<stream>[\w./-]++(?:\[[$\w]++\])?[0-9a-f]*+(?<=[0-9a-f]{32})) (?:\ |$)""",
        ),
        # stern: shop-7d9f8c6b5-x2k4q app
        (
            "-",
            r"""(?P<stream> (?P<replica>[a-z][a-z0-9-]*?-[^\W_aeiou]{8,10}-[^\W_aeiou]{5})
                            \ (?![a-z]+ed\b|error\b|fatal\b|panic\b)[a-z][a-z0-9-]++ ) (?:\ |$)""",
        ),
        # docker logs -t, kubectl --timestamps: 2026-01-01T00:00:00.123456789Z
        ("T", r"(?P<stamp>\d{4}-\d\d-\d\dT[\d:]{8}\.\d{7,9}(?:Z|[+-]\d\d:\d\d)) (?:\ |$)"),
        # pm2's own line about an application: PM2      | App [shop:0] exited
        ("App [", r"(?P<stream>PM2) \ *+\|\ (?=.{0,40}?App\ \[(?P<replica>[\w.@/-]++):)"),
        # pm2: 0|shop     |
        (" |", r"(?P<stream>\d++\|(?P<replica>[\w.:@/-]++)|PM2) \ *+\| (?:\ |$)"),
        # foreman and honcho: 00:00:00 web.1  |
        (" |", r"\d\d:\d\d:\d\d\ (?P<stream>[A-Za-z][\w-]*+\.\d++) \ ++\| (?:\ |$)"),
        # Turborepo: web:start:
        (":", r"(?P<stream>[a-z@][\w/-]*+:(?:start|dev|serve)): (?:\ |$)"),
        # php-fpm: [01-Jan-2026 00:00:00] WARNING: [pool www] child 14 said into stderr: "…"
        (
            " said into ",
            r"""\[(?P<stamp>[^\]]++)\]\ WARNING:\ (?P<stream>\[pool\ [^\]]++\]\ child\ \d++)
            \ said\ into\ std(?:out|err):\ (?P<quote>")""",
        ),
        # and what it puts before everything that PHP logs
        ("PHP message", r"NOTICE:\ PHP\ message:\ "),
    )
]


def strip_wrappers(line: str, log_line: LogLine) -> str:
    """Return `line` as the program wrote it, and store the wrappers' metadata in `log_line`."""
    if line.startswith(("{", "\t", "    ")):
        return line
    prefix = line[:MAX_HEADER_LENGTH]
    for substring, wrapper in _WRAPPERS:
        if substring in prefix and not log_line.is_partial and (match := wrapper.match(prefix)):
            line = _apply_wrapper(match.groupdict(), line[match.end() :], log_line)
            prefix = line[:MAX_HEADER_LENGTH]
    return line


def _apply_wrapper(groups: dict[str, str | None], inner: str, log_line: LogLine) -> str:
    """Populate `log_line` from the wrapper's `groups`, and return `inner` without the wrapper's escaping."""
    log_line.is_recognized = True
    set_timestamp(groups.get("stamp"), log_line)
    log_line.stream += groups.get("stream") or ""
    log_line.is_partial = bool(groups.get("partial"))
    if replica := groups.get("replica"):
        log_line.service = _POD_SUFFIX.sub("", replica)
    if "quote" in groups:
        return _CLOSING_QUOTE.sub("", inner)
    if "priority" in groups:
        log_line.level_hint = get_syslog_level(int(groups["priority"])) if groups["priority"] else None
        log_line.service = (groups["service"] or "").strip("-") or None
        return inner.replace("#012", "\n").replace("#011", "\t")
    return inner
