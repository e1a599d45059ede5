"""Single-line patterns for text without a syntax tree: settings files, diffs, messages and function names."""

import re

_COMMON_WORD = re.compile(
    r"and|async|await|boolean|break|case|catch|class|const|continue|def|default|double|elif|else|except|exports?"
    r"|false|final|finally|float|for|from|func|function|import|int|len|let|long|module|new|nil|none|not|null|private"
    r"|public|raise|require|return|self|static|str|string|switch|the|this|throws?|true|try|undefined|var|void|while"
    r"|with|console|debug|err|error|info|log|logger|logging|warn|warning|isinstance|prototype|length",
    re.IGNORECASE,
)
SETTING = re.compile(r"[a-z]\w{0,40}(?:[.-]\w{1,40}){1,6}")  # pool.max-size
_QUOTED_SETTING = re.compile(rf"""(?:["']|^)({SETTING.pattern})(?=["'=:])""")
_SECTION = re.compile(r"^\[([\w.-]+)\]$")  # [database]
_KEY = re.compile(r"""^\s*["']?([\w.-]+)["']?\s*[:=]""")  # "timeout": 5
_LITERAL = re.compile(r""""((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|`([^`]*)`""")
_PLACEHOLDER = re.compile(r"[$#]?\{[^{}]*\}|%(?:\(\w+\))?[-.\d]*[a-z]|\\.")  # ${id}, %(id)s or \n
_LOG_OR_THROW = re.compile(r"(?i)\b(?:raise|throw|print\w*|console|_?log(?:ger|ging)?)\b")
_CONTROL = re.compile(r"[}\s]*(?:if|unless|else|elif|elsif|for|while|switch|catch|try|with|case|when)\b")
_EXIT = re.compile(r"\b(?:return|continue|break|next|raise|throw)\b")
_IMPORT = re.compile(
    r"""
    ^\s* (?:import|from|use|using) [ ] [^=(]                    # from shop.rates import rate_for
    | \b (?:from|require(?:_relative|_once)?|import) [( ] ['"]  # const rates = require("./rates")
    | ^\s* (?:\w+[ ])? "[\w.-]+/[\w./-]+" $                     # "example.com/shop/rates", in Go's list
    """,
    re.VERBOSE,
)


def is_significant(name: str) -> bool:
    """Return True if `name` has at least three characters and is not a keyword or common identifier."""
    return len(name) > 2 and not _COMMON_WORD.fullmatch(name)


def is_distinctive(name: str) -> bool:
    """Return True if `name` consists of several words, so that it is probably unique."""
    return bool(re.search(r"[a-z][A-Z]|[^\W_][_.-][^\W_]", name))


def extract_names(text: str) -> list[str]:
    """Return the names in `text`. From prose in a string literal, take only placeholders and snake_case words."""
    text = _LITERAL.sub(_strip_prose, text)
    identifiers = filter(is_significant, re.findall(r"\b[A-Za-z_]\w{2,60}\b", text))
    return [*identifiers, *_QUOTED_SETTING.findall(text)]


def extract_keys(line: str) -> set[str]:
    """Return the key or section that a settings line defines, and its last component."""
    match = _SECTION.match(line) or _KEY.match(line)
    return {match[1], match[1].rpartition(".")[2]} if match else set()


def extract_literal_text(line: str) -> list[str]:
    """Return the segments of the string literals in `line` between their placeholders."""
    segments = []
    for groups in _LITERAL.findall(line):
        segments += _PLACEHOLDER.split("".join(groups))
    return [segment.strip() for segment in segments]


def parse_function_name(qualified: str | None) -> str | None:
    """Return `total` for `shop.Cart.lambda$total$0` or `async Cart.total [as sum]`, or None if anonymous."""
    plain = re.sub(r" \[as .*|^.* in |(?:\.func\d+)[.\d]*$|::h[0-9a-f]{16}$|\[\.\.\.\]", "", qualified or "")
    last = re.split(r"[.:#>\\](?=[\w<$])", plain)[-1]
    match = re.fullmatch(r"(?:async |new |get |set |lambda\$)?#?([A-Za-z_]\w*[?!]?)(?:\$\d+)?", last)
    if match is None or match[1] in ("new", "static"):
        return None
    return match[1]


def find_call(function: str, line: str) -> str | None:
    """Return the call of `function` in `line`, such as `cart.total(a, f(b))`, without arguments on later lines."""
    match = re.search(rf"[\w.]*\b{re.escape(function)}\((?:[^()]|\((?:[^()]|\([^()]*+\))*+\))*+\)?", line)
    return match[0] if match else None


def is_comment(line: str) -> bool:
    return line.lstrip().startswith(("#", "//", "/*", "* ", "*/"))


def is_import(line: str) -> bool:
    return bool(_IMPORT.search(line))


def is_section(line: str) -> bool:
    return bool(_SECTION.match(line))


def is_log_or_throw(line: str) -> bool:
    """Return True if `line` logs, prints or throws."""
    return bool(_LOG_OR_THROW.search(line))


def is_control_flow(line: str) -> bool:
    """Return True if `line` opens a branch or a loop."""
    return bool(_CONTROL.match(line))


def is_exit(line: str) -> bool:
    return bool(_EXIT.search(line))


def get_indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _strip_prose(literal: re.Match[str]) -> str:
    if " " not in literal[0]:
        return literal[0]
    return " ".join(re.findall(r"\{[^{}]*\}|\b\w*_\w*", literal[0]))
