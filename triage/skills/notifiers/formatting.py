"""Message formatting that all notifiers share: escaping and size limits."""

import json
import re
from collections.abc import Callable
from dataclasses import replace
from itertools import accumulate
from urllib.parse import quote

from triage.domain.messages import Link, Message, MessageItem
from triage.domain.text import ZERO_WIDTH_SPACE, sanitize_for_terminal, shorten, to_single_line
from triage.domain.tools import Json
from triage.errors import ToolError
from triage.skills.base import SkillContext

MAX_HEADLINE = 150
MAX_TITLE = 200
MAX_DETAIL = 2_400  # shared by a message's items
MIN_DETAIL = 500
MAX_LINKS = 6
MAX_LINK_CHARACTERS = 1_200  # for one row of links
MAX_URL = 1_000
MAX_LABEL = 60

# Matches the text after which a BREAK goes: the "@" of "@here".
_ACTIVE_SYNTAX = re.compile(
    r"""@ (?=\w)                                              # a mention
      | < (?=[a-z/!@\#:])                                     # a tag
      | \] (?=\()                                             # a Markdown link
      | : (?=//) | www (?=\.)                                 # a URL
      | (?<=\w) \. (?= [a-z]{2,24}/ | (?:com|net|org)\b )     # a bare host, which a client would link
      | = (?=\?)                                              # an encoded word in a mail header""",
    re.IGNORECASE | re.VERBOSE,
)
# A backslash goes before the last character. "#7" gets none, which Discord would show in a link's label.
_MARKUP = re.compile(r"(?m)[\\`*_~|\[\]<>]|&(?=#?\w+;)|#(?![0-9])|^ *(?:[-+=]|[0-9]+[.)](?!\S))")


def neutralize_text(text: str) -> str:
    return _ACTIVE_SYNTAX.sub(rf"\g<0>{ZERO_WIDTH_SPACE}", sanitize_for_terminal(text))


def sanitize_message(message: Message) -> Message:
    """Neutralize `message`, and shorten each part so that one item always fits."""
    detail_limit = max(MIN_DETAIL, MAX_DETAIL // max(1, len(message.items)))
    items = (
        MessageItem(
            _sanitize_line(item.title, MAX_TITLE),
            _sanitize_paragraphs(item.detail, detail_limit),
            item.severity,
            _sanitize_links(item.links),
        )
        for item in message.items
    )
    return Message(
        _sanitize_line(message.headline, MAX_HEADLINE) or "Triage", tuple(items), _sanitize_links(message.links)
    )


def _sanitize_line(text: str, limit: int) -> str:
    return shorten(neutralize_text(to_single_line(text, limit)), limit)


def _sanitize_paragraphs(text: str, limit: int) -> str:
    """Neutralize and shorten `text`. Remove paragraph indents, which Markdown would render as code."""
    return shorten(re.sub(r"\n\s*\n[ \t]*", "\n\n", neutralize_text(shorten(text, limit))).strip(), limit)


def _sanitize_links(links: tuple[Link, ...]) -> tuple[Link, ...]:
    """Return the links that fit in one row. Clear any URL that is not HTTP(S), which leaves its label as text."""
    row = []
    for link in links[:MAX_LINKS]:
        url = quote(link.url, safe="%/:?#=&+,;", errors="replace")
        is_valid = re.match(r"https?://\w", url) and len(url) < MAX_URL
        row.append(Link(_sanitize_line(link.label, MAX_LABEL) or "link", url if is_valid else ""))
    # Escaping may double a label, and turns each "&" into "&amp;".
    sizes = accumulate(2 * len(link.label) + len(link.url) + 4 * link.url.count("&") for link in row)
    return tuple(link for link, size in zip(row, sizes, strict=True) if size <= MAX_LINK_CHARACTERS)


def _measure_json(payload: Json) -> int:
    return len(json.dumps(payload, ensure_ascii=False))


def build_bounded_payload(
    message: Message,
    build: Callable[[Message], Json],
    *,
    max_items: int,
    max_size: int,
    measure: Callable[[Json], int] = _measure_json,
) -> Json:
    """Build a payload within `max_items` and `max_size`. If items are omitted, a last item gives their count."""
    sanitized = sanitize_message(message)
    for count in range(min(max_items, len(sanitized.items)), -1, -1):
        omitted_count = len(sanitized.items) - count
        included_items = (
            (*sanitized.items[:count], MessageItem(f"and {omitted_count:,} more")) if omitted_count else sanitized.items
        )
        payload = build(replace(sanitized, items=included_items))
        if len(included_items) <= max_items and measure(payload) <= max_size:
            break
    return payload


def format_heading(item: MessageItem) -> str:
    return f"{item.severity.capitalize()}: {item.title}" if item.severity else item.title


def format_plain_text(message: Message) -> str:
    def format_paragraph(title: str, detail: str, links: tuple[Link, ...]) -> str:
        lines = [title, *detail.splitlines()]
        lines += [f"{link.label}: {link.url}" if link.url else link.label for link in links]
        return "\n  ".join(lines)

    items = (format_paragraph(format_heading(item), item.detail, item.links) for item in message.items)
    return "\n\n".join((format_paragraph(message.headline, "", message.links), *items))


def escape_markdown(text: str) -> str:
    """Escape `text` for a service that renders Markdown."""
    return _MARKUP.sub(lambda match: f"{match[0][:-1]}\\{match[0][-1]}", text)


def format_markdown_links(links: tuple[Link, ...]) -> str:
    return " · ".join(
        f"[{escape_markdown(link.label)}]({link.url})" if link.url else escape_markdown(link.label) for link in links
    )


def format_markdown_item(item: MessageItem) -> str:
    title = format_heading(item) and f"**{escape_markdown(format_heading(item))}**"
    return "\n".join(
        filter(None, (title, shorten(escape_markdown(item.detail), MAX_DETAIL), format_markdown_links(item.links)))
    )


def extract_trusted_links(context: SkillContext, text: str) -> tuple[Link, ...]:
    matches = re.finditer(r"https?://([\w.-]+)(?::\d+)?/([\w./%?#=&+-]*[\w/])", text)
    return tuple(dict.fromkeys(Link(url[2], url[0]) for url in matches if url[1] in context.link_hosts))


def build_tool_message(context: SkillContext, text: str, title: str = "") -> Message:
    """Build a message from a tool call's `text`. URLs of the run's configured services become its links."""
    if not text.strip() or len(text) > MAX_DETAIL:
        raise ToolError(f"Send between 1 and {MAX_DETAIL:,} characters.")
    text = context.redact(text.strip())
    title = context.redact(title)
    links = extract_trusted_links(context, text)
    if not title:
        title, _, rest = text.partition("\n")
        if len(neutralize_text(title)) <= MAX_HEADLINE:
            text = rest
    return Message(title, (MessageItem("", text),) if text else (), links)
