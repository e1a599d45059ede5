"""Linear's Markdown round trip: it parses text into a ProseMirror document, and serializes that document on read.

This follows prosemirror-markdown's serializer, plus two behaviours that Linear's users report: link destinations
get angle brackets, and URLs, email addresses and file names that resemble a domain become links.
"""

import re
from functools import cache

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

PARSER = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])
DELIMITERS = {"em": "*", "strong": "**", "s": "~~"}
SPECIAL_CHARACTER = re.compile(r"[`*\\~\[\]]|(?<!\w)_|_(?!\w)")
BLOCK_START = re.compile(r"^(?:(?=\+ |[->]|#{1,6}(?: |$))|\d+(?=\. ))")
AUTOLINK = re.compile(r"(https?://[^\s<>()]*[\w/]|(?<![\w./-])(?:[\w.]+@)?[a-z0-9-]+\.(?:com|io|py|sh|rs)\b)")


@cache
def rewrite_markdown(markdown):
    """Return `markdown` as Linear's API returns it. HTML comments are dropped."""
    document = SyntaxTreeNode(PARSER.parse(re.sub(r"<!--.*?-->", "", markdown)))
    return serialize_blocks(document)


def serialize_blocks(parent):
    return "\n\n".join(map(serialize_block, parent.children))


def serialize_block(node):
    match node.type:
        case "paragraph":
            return BLOCK_START.sub(r"\g<0>\\", serialize_children(node))
        case "heading":
            return f"{'#' * int(node.tag[1])} {serialize_children(node)}"
        case "fence" | "code_block":
            fence = max(["``", *re.findall("`{3,}", node.content)], key=len) + "`"
            return f"{fence}{node.info}\n{node.content}{fence}"
        case "blockquote":
            return re.sub("(?m)^", "> ", serialize_blocks(node))
        case "bullet_list" | "ordered_list":
            return serialize_list(node)
        case "table":
            rows = [[serialize_children(cell) for cell in row] for section in node for row in section]
            rows.insert(1, ["--"] * len(rows[0]))
            return "\n".join(f"| {' | '.join(row)} |" for row in rows)
    assert node.type == "hr", f"unsupported block type {node.type}"
    return "---"


def serialize_list(node):
    items = []
    for number, item in enumerate(node.children, node.attrs.get("start", 1)):
        bullet = f"{number}. " if node.type == "ordered_list" else "* "
        items.append(bullet + serialize_blocks(item).replace("\n", "\n" + " " * len(bullet)))
    return "\n".join(items)


def serialize_children(parent):
    return "".join(map(serialize_inline, parent.children))


def serialize_inline(node):
    match node.type:
        case "text" if node.parent.type == "link":
            return escape_text(node.content)
        case "text":
            segments = AUTOLINK.split(node.content)
            return "".join(
                format_autolink(text) if index % 2 else escape_text(text) for index, text in enumerate(segments)
            )
        case "code_inline":
            padding = " " * ("`" in node.content)
            return f"{node.markup}{padding}{node.content}{padding}{node.markup}"
        case "softbreak" | "hardbreak":
            return "\n"
        case "link":
            return f"[{serialize_children(node)}](<{node.attrs['href']}>)"
        case "image":
            return f"![{node.content}]({node.attrs['src']})"
    delimiter = DELIMITERS.get(node.type, "")
    return delimiter + serialize_children(node) + delimiter


def escape_text(text):
    return SPECIAL_CHARACTER.sub(r"\\\g<0>", text)


def format_autolink(text):
    if "://" in text:
        return f"[{escape_text(text)}](<{text}>)"
    return f"[{escape_text(text)}](<{'mailto:' if '@' in text else 'http://'}{text}>)"
