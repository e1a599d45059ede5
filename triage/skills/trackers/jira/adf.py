"""Converts between Markdown and the Atlassian Document Format, Jira Cloud's JSON rich text format."""

import json
import re
from collections.abc import Callable, Iterable, Iterator

lazy from markdown_it import MarkdownIt
lazy from markdown_it.tree import SyntaxTreeNode

from triage.domain.tools import Json

MAX_SIZE = 32_000  # of a field; Jira's limit is 32,767
TRUNCATION_MARGIN = 0.9  # so that one truncation is usually enough
_MARKS = {"strong": "strong", "em": "em", "s": "strike"}
_LISTS = {"bullet_list": "bulletList", "ordered_list": "orderedList"}
_URL = re.compile(r"(https?://[^\s<>]*[^\s<>.,;:!?)'\"])")


def convert_from_markdown(markdown: str) -> Json:
    content = parse_to_fit(markdown, lambda blocks: json.dumps(blocks, ensure_ascii=False))
    return {"version": 1, "type": "doc", "content": content}


def parse_to_fit(markdown: str, serialize: Callable[[list[Json]], str]) -> list[Json]:
    """Parse `markdown` into blocks, truncated so that `serialize` returns at most `MAX_SIZE` characters.

    The last paragraph, which contains the marker, is preserved.
    """
    content = _parse_markdown(markdown)
    head, _, tail = markdown.rpartition("\n\n")
    while head and (length := _count_utf16_units(serialize(content))) > MAX_SIZE:
        ratio = MAX_SIZE / length
        head = head[: int(len(head) * ratio * TRUNCATION_MARGIN)]
        content = _parse_markdown(head + "…") + _parse_markdown(tail)
    return content


def format_code_block(text: str, language: str = "") -> str:
    """Wrap `text` in a Markdown code fence that it cannot close."""
    longest_run = max(map(len, re.findall("`+", text)), default=0)
    fence = "`" * max(3, longest_run + 1)
    return f"{fence}{language}\n{text}\n{fence}"


def quote_markdown(markdown: str) -> str:
    return re.sub("(?m)^", "> ", markdown)


def _count_utf16_units(text: str) -> int:
    """Return the length of `text` as Java counts it: an emoji is two units."""
    return len(text.encode("utf-16", "replace")) // 2


def _parse_markdown(markdown: str) -> list[Json]:

    parser = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])
    return list(_convert_blocks(SyntaxTreeNode(parser.parse(markdown)), nested=False))


def _build_node(kind: str, content: Iterable[Json], **attrs: object) -> Json:
    return {"type": kind, "content": list(content)} | ({"attrs": attrs} if attrs else {})


def _build_container(kind: str, parent: SyntaxTreeNode) -> Json:
    return _build_node(kind, list(_convert_blocks(parent, nested=True)) or [_build_node("paragraph", [])])


def _convert_blocks(parent: SyntaxTreeNode, *, nested: bool) -> Iterator[Json]:
    """Convert the children of `parent`. If `nested` in a list or quote, ADF allows only paragraphs, lists and code."""
    for node in parent.children:
        if node.type in ("fence", "code_block"):
            language = {"language": node.info.split()[0]} if node.info.strip() else {}
            yield _build_node("codeBlock", _build_text_nodes(node.content.removesuffix("\n"), {}), **language)
        elif node.type in _LISTS:
            start = {"order": node.attrs["start"]} if "start" in node.attrs else {}
            yield _build_node(
                _LISTS[node.type], (_build_container("listItem", item) for item in node.children), **start
            )
        elif node.type == "inline":
            yield _build_node("paragraph", _convert_inline(node, {}))
        elif nested or node.type == "paragraph":
            yield from _convert_blocks(node, nested=True)
        elif node.type == "heading":
            yield _build_node("heading", _convert_inline(node, {}), level=int(node.tag[1]))
        elif node.type == "blockquote":
            yield _build_container("blockquote", node)
        elif node.type == "table":
            yield _build_node("table", (_convert_row(row) for section in node.children for row in section.children))
        else:
            yield {"type": "rule"}


def _convert_row(row: SyntaxTreeNode) -> Json:
    return _build_node(
        "tableRow",
        (_build_container("tableHeader" if cell.type == "th" else "tableCell", cell) for cell in row.children),
    )


def _convert_inline(parent: SyntaxTreeNode, marks: dict[str, Json]) -> Iterator[Json]:
    for node in parent.children:
        if node.type == "text":
            for part in _URL.split(node.content):
                link = _build_link_mark(part) if _URL.fullmatch(part) else {}
                yield from _build_text_nodes(part, link | marks)
        elif node.type == "code_inline":  # the code mark combines only with a link
            yield from _build_text_nodes(
                node.content, {"code": {}} | {kind: marks[kind] for kind in marks if kind == "link"}
            )
        elif node.type in ("softbreak", "hardbreak"):
            yield {"type": "hardBreak"}
        elif node.type == "link":
            yield from _convert_inline(node, marks | _build_link_mark(str(node.attrs["href"])))
        elif node.type in _MARKS:
            yield from _convert_inline(node, marks | {_MARKS[node.type]: {}})
        else:
            yield from _convert_inline(node, marks)


def _build_link_mark(url: str) -> dict[str, Json]:
    return {"link": {"attrs": {"href": url}}} if url else {}


def _build_text_nodes(text: str, marks: dict[str, Json]) -> list[Json]:
    """Return one text node, or none if `text` is empty, which ADF forbids."""
    mark_fields = {"marks": [{"type": kind, **details} for kind, details in marks.items()]} if marks else {}
    return [{"type": "text", "text": text, **mark_fields}] if text else []


def convert_to_markdown(node: Json | None) -> str:
    """Convert `node` to approximate Markdown. Text is not escaped, so a marker round-trips unchanged."""
    if not node:
        return ""
    parts, attrs = [convert_to_markdown(child) for child in node.get("content", ())], node.get("attrs", {})
    match node["type"]:
        case "text":
            marks = {mark["type"]: mark for mark in node.get("marks", ())}
            text: str = f"`{node['text']}`" if "code" in marks else node["text"]
            if "link" in marks and marks["link"]["attrs"]["href"] != text:
                text = f"[{text}]({marks['link']['attrs']['href']})"
            return f"**{text}**" if "strong" in marks else text
        case "hardBreak":
            return "\n"
        case "paragraph":
            return "".join(parts)
        case "heading":
            return f"{'#' * attrs['level']} {''.join(parts)}"
        case "codeBlock":
            return format_code_block("".join(parts), attrs.get("language") or "")
        case "blockquote":
            return quote_markdown("\n\n".join(parts))
        case "bulletList" | "orderedList":
            return "\n".join("- " + part.replace("\n", "\n  ") for part in parts)
        case "tableRow":
            return " | ".join(parts)
    return "\n\n".join(parts) or str(attrs.get("text") or attrs.get("url") or "")  # mentions, emoji and cards
