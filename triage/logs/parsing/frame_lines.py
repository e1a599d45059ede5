"""Parses a stack trace line that describes one frame, in any supported language."""

import re
from functools import lru_cache
from typing import NamedTuple

from triage.domain.events import Frame
from triage.logs.frames import FRAME_CACHE_SIZE, make_frame

MAX_TRACE_LINE_LENGTH = 1000


class FrameLine(NamedTuple):
    language: str
    frame: Frame
    package: str = ""  # the jar or OTP application that contains the code, if the trace names it


class _FrameFormat(NamedTuple):
    language: str
    substring: str  # a fast prefilter: every matching line contains it
    pattern: re.Pattern[str]


def _compile_format(language: str, substring: str, pattern: str) -> _FrameFormat:
    return _FrameFormat(language, substring, re.compile(pattern, re.VERBOSE))


_LINE = r"(?P<line>\d{1,9})"
_COLUMN = r"(?P<column>\d{1,9})"
_DOTNET_AT = "bei|à|en|em|in|в|于|在|於|場所|위치:|w|v|vid|ved|op|bij|konum:|kohteessa"

# The first match wins.
_FRAME_FORMATS = (
    # File "/srv/shop.py", line 5, in load
    _compile_format(
        "python", 'File "', rf'[|>\ ]*+ File\ "(?P<file>[^"]+)",\ line\ {_LINE} (?:,?\ in\ (?P<function>.+))? $'
    ),
    # at com.shop.Cart.total(Cart.java:14) ~[classes/:na]
    _compile_format(
        "java",
        "at ",
        rf"""at\ (?:[\w.@-]*+/){{0,2}} (?P<function>[\w$]++\.[\w$.<>/-]++) \ ?
        \( (?P<file> [\w$-]+\.(?:java|kt|scala|groovy|clj) | Native\ Method | Unknown\ Source | <generated>
                   | SourceFile | \w+\$\$SyntheticClass )
           (?::{_LINE})? \)
        (?:\ ~?\[(?P<package>[^\]:]*))?""",
    ),
    # at ./src/main.rs:3:67
    _compile_format("rust", ".rs:", rf"at\ (?P<file>\S+\.rs):{_LINE} (?::{_COLUMN})? $"),
    # at Cart.total (/app/cart.js:1:2)
    _compile_format(
        "node",
        "at ",
        rf"at\ (?P<function>[^(]+)\ \( (?P<file>.+?) (?::{_LINE} (?::{_COLUMN})?)? \) (?:\ \{{|,)? $",
    ),
    # at /app/cart.js:1:2
    _compile_format("node", "at ", rf"at\ (?:async\ )? (?P<file>\S+?):{_LINE}:{_COLUMN} (?:\ \{{|,)? $"),
    # at Shop.Cart.Total(Int32 id) in /src/Cart.cs:line 14
    _compile_format("dotnet", "at ", rf"at\ (?P<function>[^\s(]++) \([^)]*\) (?:\ in\ (?P<file>.+):line\ {_LINE})?"),
    # bei Shop.Cart.Total(Int32 id) in C:\src\Cart.cs:Zeile 14.
    _compile_format(
        "dotnet",
        ") ",
        rf"""(?:\S++\ ){{1,3}}? (?P<function>[^\s(]++) \([^)]*\)
        \ \S+\ (?P<file>.+\.(?:cs|vb|fs|cshtml|razor)) :\ ?\S+\ {_LINE} \.? $""",
    ),
    # bei Shop.Program.Main()
    _compile_format("dotnet", ")", rf"(?:{_DOTNET_AT})\ (?P<function>[A-Z]\w*+\.[^\s(]++) \([^)]*\) $"),
    # #0 /app/index.php(9): Shop\Cart->total()
    _compile_format(
        "php", "#", rf"\#\d+\ (?: (?P<file>[^(]+)\({_LINE}\) | \[internal\ function\] ):\ (?P<function>[^(]+)"
    ),
    # from /app/cart.rb:3:in 'Cart#total'
    _compile_format(
        "ruby",
        ":in ",
        rf"""(?:from\ )?
        (?P<file> (?:[\w-]++\ \([\w.]+\)\ )? (?:<internal:)? (?:[A-Z]:)? [^\s:]++ )
        :{_LINE}:in\ [`'](?P<function>[^']+)'""",
    ),
    # app/views/carts/show.html.erb:14
    _compile_format("ruby", "views/", rf"(?P<file>[^\s:]+\.(?:erb|haml|slim|jbuilder|builder)):{_LINE} $"),
    # Cart::total('Cart=HASH(0x55d0)') called at /app/shop.pl line 9
    _compile_format(
        "perl",
        " called at ",
        rf"(?: eval\ .* | (?P<function>\w++(?:::\w++)++) (?:\(.*\))? )\ called\ at\ (?P<file>.+)\ line\ {_LINE} $",
    ),
    # /src/cart.go:14 +0x1d
    _compile_format("go", ":", rf"(?P<file>\S+\.(?:go|s)):{_LINE} (?:\ \+0x.*|\ \(0x\w+\))? $"),
    # Firefox and Safari: total@https://shop.example/cart.js:14:9
    _compile_format(
        "node",
        "@",
        rf"""(?:async\*)? (?P<function> [\w$.<>/*\[\]]*+ | (?:global|module|eval)\ code ) @
        (?P<file> (?:[\w-]++:/|/) \S+? ) :{_LINE}:{_COLUMN} $""",
    ),
    _compile_format("node", "[native code]", r"(?:(?P<function>[\w$.]*+)@)? (?P<file>\[native\ code\]) $"),
    # Safari, for a function with no name: https://shop.example/cart.js:14:9
    _compile_format("node", "://", rf"(?P<file>https?://\S+?\.m?js(?:\?\S*?)?):{_LINE}:{_COLUMN} $"),
    # (shop 0.4.0) lib/shop/cart.ex:14: anonymous fn/2 in Shop.Cart.total/1
    _compile_format(
        "elixir",
        ": ",
        rf"""(?:\((?P<package>\w++)[^)]*+\)\ )? (?P<file>[^\s:]+\.(?:exs?|erl|[hl]?eex)) (?::{_LINE})? :\ #
        (?:anonymous\ fn/\d+\ in\ )? (?P<function>[^\s(/]++) [/(]""",
    ),
)

# Tags that Rails and process runners prepend to every line.
_TAGS = re.compile(
    r"""(?: (?: \[std(?:err|out)\]\ \([^)]*+\)                          # WildFly: [stderr] (task-1)
              | \[ (?!object\]|stacktrace\]|cause\]) [\w-]++ \] :?      # [req-17], [rank0]:
              | \( [\w.]++ \ pid=\d++ [^)]*+ \)                         # (Worker pid=17)
            ) (?:\ |$) )++""",
    re.VERBOSE,
)
# Matches a line that is an item of a printed list of strings: "at pay (/app/a.js:1:2)",
_QUOTED = re.compile(r"""(?:stack: )?(["'`])(?P<text>.*?)(?:\\n)?\1(?:,| \+)?$""")
_NODE_DECORATION = re.compile(r"^(?:async )?(?:Object\.)?| \[as .*")


def strip_tags(line: str) -> str:
    """Return `line` without its leading bracketed tags, preserving the indentation after them."""
    if line.startswith(("[", "(")) and (tags := _TAGS.match(line)):
        return line[tags.end() :]
    return line


def unquote_list_item(text: str) -> str:
    """Return the content of `text` if it is a quoted item of a printed list, otherwise `text` unchanged."""
    if quoted := _QUOTED.match(text):
        return quoted["text"].strip()
    return text


def find_frame(line: str) -> FrameLine | None:
    """Return the frame on `line`, or None."""
    text = unquote_list_item(strip_tags(line.strip()).lstrip())
    for language, substring, pattern in _FRAME_FORMATS:
        if substring in text and (match := pattern.match(text)):
            return _build_frame_line(language, match.groupdict())
    return None


# Only for trace lines, which repeat often. Other lines would evict them from the cache.
find_frame_cached = lru_cache(maxsize=FRAME_CACHE_SIZE)(find_frame)


def _build_frame_line(language: str, groups: dict[str, str | None]) -> FrameLine:
    function = groups.get("function") or None
    if language == "node" and function:
        function = _NODE_DECORATION.sub("", function)
    file = (groups.get("file") or "").removeprefix("file://")
    frame = make_frame(
        file, _parse_optional_int(groups.get("line")), function, _parse_optional_int(groups.get("column"))
    )
    return FrameLine(language, frame, groups.get("package") or "")


def _parse_optional_int(digits: str | None) -> int | None:
    return int(digits) if digits else None
