"""Parses the line of a stack trace that names the exception."""

import re
from dataclasses import dataclass, field
from itertools import takewhile

from triage.domain.events import Frame
from triage.logs.frames import make_frame


@dataclass(slots=True)
class ExceptionLine:
    """One exception of a chain. Its frames are ordered innermost first."""

    type: str = ""
    message: str = ""
    frames: list[Frame] = field(default_factory=list)
    origin: Frame | None = None  # the throw location, if the exception line includes it

    def __str__(self) -> str:
        return ": ".join(part for part in (self.type, self.message) if part)


@dataclass(slots=True)
class ExceptionChain:
    """The exceptions of one trace."""

    exceptions: list[ExceptionLine]  # from the outermost to the deepest cause
    # suppressed exceptions and additional exception group members
    siblings: list[ExceptionLine] = field(default_factory=list)


_NAME = r"[A-Za-z_][\w$]*+(?:(?:\.<locals>\.|\.|::|\\|\+)[A-Za-z_][\w$`]*+)*+"
_LINE = r"(?P<line>\d{1,9})"

# An exception name anywhere in a line. Matches in: could not pay TypeError [ERR_X]: no card
_EXCEPTION_NAME = re.compile(
    rf"""(?<![\w.$\\/+-]) (?<!::)
    (?P<type>{_NAME}) (?: (?<=Error) | (?<=Exception) | (?<=Throwable) )
    (?: \ \[\w+\] | \ \(0x\w+\) )?
    (?: :\ ? | $ | \ \((?=.*\):?$) )
    (?=(?P<message>.*))""",
    re.VERBOSE,
)
# Matches a whole line: shop.Declined: no card
_NAME_AND_MESSAGE = re.compile(rf"[| \t]*+(?P<type>{_NAME})(?:: (?P<message>.*)|:?$)")
_INLINE_NAME_PATTERNS = (
    re.compile(r"^(?P<message>.*) \((?P<type>[A-Z][\w:]*+)\)$"),  # no card (Declined)
    re.compile(r"(?<!\S)(?P<type>[A-Z]\w*+): (?P<message>.*)"),  # could not pay Declined: no card
)

# Runtime-specific formats, each with a substring as a fast prefilter. Those without a `type` group are panics.
_RUNTIME_FORMATS = [
    (substring, re.compile(pattern, re.VERBOSE))
    for substring, pattern in (
        # thread 'main' panicked at src/main.rs:3:67:
        ("panicked", rf"panicked\ at\ (?:'(?P<message>.*)',\ )? (?P<file>\S+?):{_LINE}:(?P<column>\d{{1,9}})"),
        # http: panic serving 192.0.2.1:80: no card
        ("panic", r"(?: ^panic:\  | \bpanic\ serving\ \S+\  | \bpanic\ recovered: ) (?P<message>.*)"),
        ("fatal error", r"^fatal\ error:\ (?P<message>.*)"),
        # [object] (App\Declined(code: 0): no card at /app/a.php:3)
        (
            "[object]",
            rf"\[object\]\ \( (?P<type>[\w\\]+) \(code:\ \w+\):\ (?P<message>.*)\ at\ (?P<file>\S+):{_LINE} \)",
        ),
        # PHP Fatal error:  Uncaught App\Declined: no card in /app/a.php:3
        (
            ".php:",
            rf"""(?: Uncaught\ (?:exception\ ')? | (?<!\S)(?=[A-Z]\w*+\\|\w*(?:Error|Exception)\b)
              | ^(?=[A-Z])(?!.*Uncaught\ ) )
            (?P<type>[\w\\]++) (?: '\ with\ message | : | \ in(?=\ /) ) (?!\ \ )
            (?P<message>.*?) (?:\ in)?\ (?P<file>\S+\.php):{_LINE} $""",
        ),
        # shop.rb:1:in 'pay': no card (Declined)
        (":in ", r":in\ [`'][^']+':\ (?P<message>.*)\ \((?P<type>[A-Z][\w:]*)\) $"),
        # Rails: Declined (no card):
        ("):", rf"^(?:\[[^\]]*\]\ ++)*+ (?P<type>(?=[A-Z]){_NAME})\ \((?P<message>.*)\): $"),
        # Semantic Logger: could not pay -- Exception: Declined: no card
        ("-- Exception: ", rf"--\ Exception:\ (?P<type>(?=[A-Z]){_NAME}):\ (?P<message>.*)"),
        # Lambda: "errorType": "Function<NoMethodError>",
        ('errorType"', r'^"?errorType":\ "(?:Function<)?(?P<type>[\w:.]+)(?P<message>)'),
        # Elixir: ** (KeyError) key :card not found
        ("** (", r"\*\*\ \((?P<type>[\w.]+)\)\ ?(?P<message>.*)"),
        # Exception in thread "main" shop.Declined: no card
        (
            "xception",
            rf"""^(?: Exception\ in\ thread\ "[^"]*"\  | Unhandled\ [Ee]xception[.:]\  )
            (?P<type>{_NAME}) :?\ ?(?P<message>.*)""",
        ),
    )
]
# no card at /app/Cart.pm line 14, <STDIN> line 2.
_PERL_DIE = re.compile(rf"(?P<message>.*) at (?P<file>\S+) line {_LINE}[.,]")
# Sinatra: 2027-01-04 10:00:00 - KeyError - key not found: :card:
_BETWEEN_DASHES = re.compile(r"(?:^|- )(?P<type>[A-Z][\w:]*+) - (?P<message>.*):$")
# PostgreSQL's errors have lines that look like exceptions: ERROR: duplicate key, and under it DETAIL: Key (id)=(7)
_DATABASE_LEVELS = ("ERROR", "FATAL")
DATABASE_DETAIL = re.compile(r"\s*+(?:DETAIL|HINT|CONTEXT|QUERY|LINE \d++|Detail|Hint|Position|Where):")
_FAILURE_KEYWORD = re.compile(r"error|exception|fail|trace")  # applied to lowercased text, for speed


def has_exception_name(line: str) -> bool:
    """Return whether `line` contains an unambiguous exception name, such as `KeyError:`."""
    return ("Error" in line or "Exception" in line) and _EXCEPTION_NAME.search(line) is not None


def is_exception_candidate(line: str) -> bool:
    """Return whether `line` could be the exception line of frames that directly follow it."""
    if line.rstrip().endswith(":") or _FAILURE_KEYWORD.search(line.lower()):
        return True
    if (exception := parse_exception_line(line)) and not exception.type.islower():
        return True
    if " line " in line and _PERL_DIE.match(line):
        return True
    return (": " in line or line.endswith(")")) and any(pattern.search(line) for pattern in _INLINE_NAME_PATTERNS)


def find_exception(line: str) -> ExceptionLine | None:
    """Return the exception that `line` identifies by a runtime-specific format or an unambiguous name, or None."""
    for substring, pattern in _RUNTIME_FORMATS:
        if substring in line and (match := pattern.search(line)):
            return _build_exception(match)
    if "Error" not in line and "Exception" not in line and "Throwable" not in line:
        return None
    names = list(_EXCEPTION_NAME.finditer(line))
    specific = [name for name in names if name["type"] != "Error"]
    if not names:
        return None
    match = (specific or names)[0]
    exception = _build_exception(match)
    if match[0].endswith("("):  # Declined (no card):
        exception.message = exception.message.removesuffix(":").removesuffix(")")
    return exception


def parse_perl_die(line: str) -> ExceptionLine:
    """Parse the `die` message that Perl prints above its frames, which has no exception type."""
    match = _PERL_DIE.match(line)
    exception = _build_exception(match) if match else ExceptionLine(message=line)
    exception.type = "die"
    return exception


def parse_exception_line(line: str) -> ExceptionLine | None:
    """Parse a `line` of the form `Name: message`, with any name. Return None for other lines."""
    match = _NAME_AND_MESSAGE.match(line)
    return ExceptionLine(match["type"], match["message"] or "") if match else None


def guess_exception(lines: list[str]) -> ExceptionLine:
    """Return the most likely exception in the `lines` above the first frame, when none is unambiguous.

    The exception message may span several lines, and a log message may precede it.
    """
    lines = lines[:1] + list(takewhile(lambda line: not DATABASE_DETAIL.match(line), lines[1:]))
    candidates = []
    for line in reversed(lines):
        exception = parse_exception_line(line.strip())
        if exception and not exception.type.islower() and exception.type not in _DATABASE_LEVELS:
            candidates.append(exception)
    if candidates:
        qualified = [exception for exception in candidates if "." in exception.type]
        return (qualified or candidates)[0]
    last_line = next((line for line in reversed(lines) if line[:1].strip()), lines[-1] if lines else "")  # not indented
    for pattern in (_BETWEEN_DASHES, *_INLINE_NAME_PATTERNS):
        if match := pattern.search(last_line):
            return ExceptionLine(match["type"], match["message"])
    return ExceptionLine()


def _build_exception(match: re.Match[str]) -> ExceptionLine:
    """Return the exception described by the named groups of `match`."""
    groups = match.groupdict()
    exception = ExceptionLine(groups.get("type", "panic").replace("\\\\", "\\"), (groups["message"] or "").strip())
    if groups.get("file"):
        column = int(groups["column"]) if groups.get("column") else None
        exception.origin = make_frame(groups["file"], int(groups["line"]), None, column)
    return exception
