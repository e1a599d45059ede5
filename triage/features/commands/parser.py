"""Parses `/sweny` commands, and computes the marker keys that link a reply to its command.

This module does not authorize the author: call `can_run_commands` on the tracker or the code host's reviews.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from itertools import pairwise

lazy from markdown_it import MarkdownIt
lazy from markdown_it.token import Token

from triage.domain.hashing import compute_digest
from triage.domain.tickets import Comment
from triage.memory.markers import find_markers
from triage.memory.schema import MAX_IGNORE_PERIOD, CommandVerb, Rejection
from triage.skills.trackers.text import COMMAND_PREFIX, has_marker

MAX_GUIDANCE = 4000  # characters
_UNITS = {"h": timedelta(hours=1), "d": timedelta(days=1), "w": timedelta(weeks=1)}

_VERB = re.compile(r"[^\S\n]*((?a:fix|investigate|ignore))[.:,!]?(?!\S)", re.IGNORECASE)
_PERIOD = re.compile(
    r"""(?:for\s+)? ([1-9][0-9]{0,5}) \s* (h|hours?|d|days?|w|weeks?) \.?   # for 7d""",
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)
_LOG_LINE = re.compile(
    r"""\d\d:\d\d:\d\d                                             # 2026-01-04T12:00:01Z order failed
      | \b(?:FATAL|CRITICAL|ERROR|WARN|WARNING|INFO|DEBUG)\b       # ERROR order failed
      | \blevel=\w | ^\s*\{"                                       # level=error msg=failed, or JSON
      | ^\s*Traceback\ \( | ^\s*File\ ".*",\ line\ \d              # File "cart.py", line 9
      | ^\s+at\ \S                                                 #     at total (cart.js:9:3)
      | ^\s*(?:[\w.]*(?:Error|Exception)|panic):                   # KeyError: 'sku'
    """,
    re.VERBOSE,
)
_LINE_END = re.compile(r"\r\n?|\n")
_CODE_OR_URL = re.compile(r"`[^`]+`|https?://\S*[^\s?]")
_HTML_QUOTE = re.compile(r"<(/?)(?:blockquote|details|pre|code)\b", re.IGNORECASE)
_GITLAB_QUOTE = re.compile(r"^ {0,3}>>>[ \t]*$", re.MULTILINE)


@dataclass(frozen=True)
class Command:
    verb: CommandVerb
    guidance: str = ""  # the rest of the comment, after `fix` or `investigate`
    period: timedelta | None = None  # of `ignore`; None is permanent
    rejection: Rejection = "syntax"  # of a "mistyped" command


def read_command(comment: Comment) -> Command | None:
    """Return the comment's command, which may be a rejected one. A bot's comment has none."""
    if comment.author.bot or comment.is_bot_authored:
        return None
    if has_marker(comment.body):
        return None  # written by another sweny installation, or quoted in an email reply
    if parse_command(comment.body, stop_at_log=False) is None:
        return None
    # In both rejected cases, someone other than the author may have written the command.
    if comment.edited:
        return Command("mistyped", rejection="edited")
    return parse_command(comment.body) or Command("mistyped", rejection="after_log")


def parse_command(markdown: str, *, stop_at_log: bool = True) -> Command | None:
    """Parse the first line of prose that starts with `/sweny`. With `stop_at_log`, skip all after an unfenced log."""
    if not COMMAND_PREFIX.search(markdown):
        return None
    lines = _LINE_END.split(markdown)
    for line_index, paragraph in _iter_author_lines(lines, stop_at_log=stop_at_log):
        if COMMAND_PREFIX.match(lines[line_index].lstrip()):
            return (
                _parse_command_text("\n".join(lines[line_index:]).strip())
                if _is_prefix_in_prose(paragraph, lines)
                else None
            )
    return None


def extract_author_prose(markdown: str) -> str:
    """Return the top-level paragraphs of `markdown`, without quotes, lists, code, URLs and logs."""
    lines = _LINE_END.split(markdown)
    prose = "\n".join(lines[line_index] for line_index, _ in _iter_author_lines(lines))
    return _CODE_OR_URL.sub("", prose)


def get_reply_key(request: Comment) -> str:
    """Return the key of the `note` marker on the final reply to `request`."""
    return compute_answer_key(request.ticket, request.id)


def compute_answer_key(ticket: str, comment_id: str) -> str:
    return compute_digest("answer", ticket, comment_id)


def compute_dropped_key(ticket: str, comment_id: str) -> str:
    """Return the key of the `note` marker on the reply that says that a forwarded request was not applied."""
    return compute_digest("dropped", ticket, comment_id)


def get_deferral_key(reply_key: str) -> str:
    """Return the key of the `note` marker on the reply that defers the request with `reply_key`."""
    return compute_digest("waiting", reply_key)


def collect_reply_keys(comments: Iterable[Comment]) -> set[str]:
    """Return the keys of the `note` markers in trusted `comments`. They include each answered request's key."""
    keys: set[str] = set()
    for comment in comments:
        if not comment.trusted:
            continue
        for marker in find_markers(comment.body):
            if marker.kind == "note":
                keys.update(marker.keys)
    return keys


def _parse_command_text(text: str) -> Command:
    """Parse `text`, which starts with the command prefix."""
    prefix = COMMAND_PREFIX.match(text)
    verb = prefix and prefix["name"].lower() == "sweny" and _VERB.match(text, prefix.end())
    if not verb:
        return Command("mistyped")
    rest = text[verb.end() :]
    if verb[1].lower() == "ignore":
        return _parse_ignore(rest.partition("\n")[0].strip())
    guidance = rest.strip()[:MAX_GUIDANCE]
    return Command("fix", guidance) if verb[1].lower() == "fix" else Command("investigate", guidance)


def _parse_ignore(argument: str) -> Command:
    """Parse the period in `argument`. Reject other text, since "for 7 dyas" must not mean permanently."""
    if not argument:
        return Command("ignore")
    match = _PERIOD.fullmatch(argument)
    if not match:
        return Command("mistyped")
    period = int(match[1]) * _UNITS[match[2][0].lower()]
    return Command("ignore", period=min(period, MAX_IGNORE_PERIOD))


def _iter_author_lines(lines: list[str], *, stop_at_log: bool = True) -> Iterator[tuple[int, Token]]:
    """Yield the index and paragraph of each unquoted prose line. With `stop_at_log`, stop at an unfenced log."""
    tokens = MarkdownIt("commonmark").parse("\n".join(lines))
    fenced_lines: set[int] = set()
    for token in tokens:
        if token.type == "fence":
            fenced_lines.update(_get_line_range(token))
    paragraphs: dict[int, Token] = {}
    for opening, content in pairwise(tokens):
        if opening.type == "paragraph_open" and opening.level == 0:
            paragraphs |= dict.fromkeys(_get_line_range(content), content)

    html_depth = 0
    in_gitlab_quote = False
    for line_index, line in enumerate(lines):
        if line_index in fenced_lines:
            continue
        if line_index in paragraphs and not html_depth and not in_gitlab_quote:
            yield line_index, paragraphs[line_index]
        if _GITLAB_QUOTE.match(line):
            in_gitlab_quote = not in_gitlab_quote
        for closing in _HTML_QUOTE.findall(line):
            html_depth = max(html_depth - 1, 0) if closing else html_depth + 1
        is_quoted = html_depth or in_gitlab_quote or line.lstrip().startswith(">")
        if stop_at_log and not is_quoted and _LOG_LINE.search(line):
            return  # an unfenced log has no end delimiter, and its content is untrusted


def _is_prefix_in_prose(paragraph: Token, lines: list[str]) -> bool:
    """Return whether every command prefix that starts a line of `paragraph` is outside code spans and tags."""
    prefix_lines = [
        line_index for line_index in _get_line_range(paragraph) if COMMAND_PREFIX.match(lines[line_index].lstrip())
    ]
    parts = paragraph.children or []
    line_starts = parts[:1] + [part for before, part in pairwise(parts) if before.type in ("softbreak", "hardbreak")]
    in_prose = [part for part in line_starts if part.type == "text" and COMMAND_PREFIX.match(part.content.lstrip())]
    return len(in_prose) == len(prefix_lines)


def _get_line_range(token: Token) -> range:
    return range(*token.map) if token.map else range(0)
