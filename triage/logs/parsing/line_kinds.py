"""Classifies a single line by the role that it could have in a stack trace."""

import re
from enum import IntEnum, auto
from functools import lru_cache

from triage.logs.parsing.exception_lines import has_exception_name
from triage.logs.parsing.frame_lines import MAX_TRACE_LINE_LENGTH, find_frame, strip_tags
from triage.logs.parsing.log_line import LogLine
from triage.logs.parsing.stacks import NODE_LOCATION


class LineRole(IntEnum):  # a plain Enum is slow to hash
    BLANK = auto()
    PLAIN = auto()
    INDENTED = auto()
    FRAME = auto()
    LINK = auto()  # separates two parts of one trace
    TRACEBACK = auto()  # Python's opening line
    EXCEPTION = auto()  # names an exception
    CRASH = auto()  # a runtime crash report, independent of any logged line
    LOCATION = auto()  # the source location that Node prints a few lines above the exception
    PRELUDE = auto()  # only introduces the next line, like the timestamp line of java.util.logging


# Matches the first line of a multiline message: Shop::Declined (no card
UNCLOSED_RAILS_MESSAGE = re.compile(r"\ ?[A-Z](?:\w*+::[\w:]++|\w*Error)\ \((?:[^()]++|\([^()]*+\))*+$")

# Each group is named after its `LineRole`. The first match wins.
_ROLES = re.compile(
    rf"""(?P<TRACEBACK>
          (?:\s*\+\ Exception\ Group\ )? Traceback\ \(most\ recent\ call\ last\):
        | \s*╭─+\ Traceback\                                        # rich
    ) | (?P<CRASH>
          panic:\  | fatal\ error:\                                 # Go
        | thread\ '[^']*'\ (?:\(\d+\)\ )?panicked\ at\              # Rust
        | Exception\ in\ thread\                                    # Java and Python
        | Fatal\ Python\ error:
        | PHP\ Fatal\ error:\ +Uncaught
        | Unhandled\ [Ee]xception[.:]                               # .NET
        | \S+:\d+:in\ [`'][^']+':\                                  # Ruby
    ) | (?P<LOCATION> {NODE_LOCATION} \ *$
    ) | (?P<LINK>
          \s*(?: [Cc]aused\ by: | \[cause\]: | ---> | nested\ exception\ is )
        | During\ handling\ of\ the\ above | The\ above\ exception\ was
        | Information\ for\ cause:                                  # Rails
        | Emitted\ 'error'\ event\ on\                             # Node
        | stack\ backtrace:                                         # Rust
        | goroutine\ \d+\ .*\]:$ | \[signal\  | created\ by\ \S+(?:\ in\ goroutine\ \d+)?$
        | \s+\S+\.(?:go|s):\d | \S+\.go:\d+(?:\ \+0x\w+)?$
        | (?:PHP\ )?Stack\ trace: | \[stacktrace\] | \[previous\ exception\] | Next\ [\w\\]+:\  #
    ) | (?P<FRAME>
          \s*\.\.\.\ \d+\ (?:more|common|lines|levels)
        | \s*---\ (?:End\ of\ |.{{25,}}\ ---$)                      # .NET, in any language
        | \#\d+\ \{{main\}}
        | note:\ (?:run\ with\ `RUST|Some\ details)
        | "?\}}\ ?(?:\[\])?$                                        # closes an error's properties
    ) | (?P<INDENTED>
          [│╰]                                                      # rich
        | >?\ *\d+\ \|(?:\ |$)                                      # an excerpt: > 14 |   pay(cart)
        | [\[\]{{]$                                                 # of a value printed over several lines
        | \[(?:SQL|parameters):\  | \(Background\ on\ this\ error   # SQLAlchemy
    ) | (?P<EXCEPTION>
          \*\*\ \([\w.]+\)                                          # Elixir
        | \ ?[A-Z][\w:]++\ \(.*\):$                                 # Rails
        | {UNCLOSED_RAILS_MESSAGE.pattern}
    ) | (?P<BLANK> \s*$ )
    """,
    re.VERBOSE,
)
# Matches: Jan 01, 2026 12:00:00 AM com.example.Shop pay
_PRELUDE = re.compile(r"\w{3} \d\d, \d{4} [\d:]+ [AP]M [\w.$]+(?: [\w$<>]+)? *$")
_ANDROID_PRELUDE = re.compile(r" ?(?:FATAL EXCEPTION: .+|Process: [\w.:]+, PID: \d+) *$")


def classify_line(log_line: LogLine) -> LineRole:
    if log_line.has_timestamp and not log_line.level and _PRELUDE.match(log_line.text.replace("\u202f", " ")):
        return LineRole.PRELUDE
    if log_line.level == "error" and _ANDROID_PRELUDE.match(log_line.message):
        return LineRole.PRELUDE
    return _classify_text(log_line.message[:MAX_TRACE_LINE_LENGTH].partition("\n")[0].rstrip(" "))


@lru_cache(maxsize=4096)
def _classify_text(tagged_line: str) -> LineRole:
    line = strip_tags(tagged_line)
    match = _ROLES.match(line)
    if match and not match["EXCEPTION"]:
        return LineRole[str(match.lastgroup)]
    if find_frame(line):
        return LineRole.FRAME
    if line.startswith(("  ", "\t")):
        return LineRole.INDENTED
    if match or has_exception_name(line):
        return LineRole.EXCEPTION
    return LineRole.PLAIN
