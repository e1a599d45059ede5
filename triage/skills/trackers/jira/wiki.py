"""Converts between Markdown and wiki markup, Jira Data Center's rich text format."""

import html
import re

from triage.domain.tools import Json
from triage.skills.trackers.jira import adf

_EFFECTS = {"strong": "*", "em": "_", "strike": "-"}
# Brackets start links and mentions, braces macros, and "!" images. Effect characters are literal inside a word.
_SPECIAL = re.compile(r"[\[\]{}|!#]|(?<![^\W_])[-*_+^~?]|[-*_+^~?](?![^\W_])")
_ESCAPED = re.compile(r"\\([-\[\]{}|!#*_+^~?])")
_BLOCK = re.compile(
    r"""(?<!\\) \{(?P<kind>code|noformat|quote)(?::[^{}\n]*)?\}   # {code:java}
        (?P<text>.*?)
        (?:\{(?P=kind)\}|\Z)                                      # {code}, or else the block runs to the end""",
    re.VERBOSE | re.DOTALL | re.IGNORECASE,
)
_LINK = re.compile(r"(?<!\\)\[((?:\\.|[^\\\[\]|\n])+)\|(https?://[^\s\[\]]+)\]")  # [cart.py|https://example.com]


def convert_from_markdown(markdown: str) -> str:
    """Convert `markdown`, truncating long text before its last paragraph, which contains the marker."""
    return _render_blocks(adf.parse_to_fit(markdown, _render_blocks))


def convert_to_markdown(markup: str) -> str:
    """Convert `markup` to approximate Markdown. Preserve quotes and code blocks, in which commands are ignored."""
    markup = markup.replace("\r\n", "\n")
    parts, position = [], 0
    for block in _BLOCK.finditer(markup):
        parts.append(_convert_prose(markup[position : block.start()]))
        text = block["text"].strip("\n")
        parts.append(
            adf.quote_markdown(_convert_prose(text))
            if block["kind"].lower() == "quote"
            else adf.format_code_block(text)
        )
        position = block.end()
    parts.append(_convert_prose(markup[position:]))
    return "\n\n".join(part for part in parts if part)


def _convert_prose(markup: str) -> str:
    text = re.sub(r"(?m)^ *(\#+) ", "1. ", markup.strip("\n"))
    text = re.sub(r"(?m)^h([1-6])\. ", lambda heading: "#" * int(heading[1]) + " ", text)
    text = re.sub(r"(?m)^ *bq\. ?", "> ", text)
    text = re.sub(r"\{\{((?:\\.|[^\\{}\n])+)\}\}", r"`\1`", text)
    text = re.sub(r"(?m)^\*([^\s*][^*\n]*)\*", r"**\1**", text)  # a heading in bold
    text = _LINK.sub(r"[\1](\2)", text)
    return re.sub(r"&(?:amp|#92|#46);", lambda entity: html.unescape(entity[0]), _ESCAPED.sub(r"\1", text))


def _render_blocks(nodes: list[Json]) -> str:
    return "\n\n".join(map(_render_block, nodes))


def _render_block(node: Json, bullets: str = "") -> str:
    """Render `node`. `bullets` has the bullet characters of the enclosing lists."""
    children = node.get("content", [])
    match node["type"]:
        case "paragraph":
            return re.sub(r"(?im)^(\s*(?:h[1-6]|bq))\.", r"\1&#46;", _render_inline(children))
        case "heading":
            return f"h{node['attrs']['level']}. {_render_inline(children)}"
        case "codeBlock":
            text = "".join(child["text"] for child in children)
            return "{noformat}\n" + re.sub(r"(?i)\{(?=noformat|quote)", "{\u200b", text) + "\n{noformat}"
        case "blockquote":
            return "{quote}\n" + _render_blocks(children) + "\n{quote}"
        case "bulletList" | "orderedList":
            bullet = "*" if node["type"] == "bulletList" else "#"
            return "\n".join(_render_block(item, bullets + bullet) for item in children)
        case "listItem":
            return f"{bullets} " + "\n".join(_render_block(child, bullets) for child in children)
        case "table":
            return "\n".join(map(_render_row, children))
    return "----"


def _render_row(row: Json) -> str:
    separator = "||" if row["content"][0]["type"] == "tableHeader" else "|"
    return separator + separator.join(f" {_render_blocks(cell['content'])} " for cell in row["content"]) + separator


def _render_inline(nodes: list[Json]) -> str:
    return "".join("\n" if node["type"] == "hardBreak" else _render_text(node) for node in nodes)


def _render_text(node: Json) -> str:
    text = _escape_text(node["text"])
    for mark in node.get("marks", ()):
        if mark["type"] == "code":
            text = "{{" + text + "}}"
        elif mark["type"] == "link":
            url = re.sub(r"[\[\]|{}\\]", lambda match: f"%{ord(match[0]):02X}", mark["attrs"]["href"])
            text = f"[{text}|{url}]"
        else:
            text = _EFFECTS[mark["type"]] + text + _EFFECTS[mark["type"]]
    return text


def _escape_text(text: str) -> str:
    """Escape `text`. A backslash becomes an entity, since two backslashes are a line break."""
    segments = [_SPECIAL.sub(r"\\\g<0>", segment.replace("&", "&amp;")) for segment in text.split("\\")]
    return "&#92;".join(segments)
