"""Reverts the link syntax that Linear adds when it rewrites Markdown.

Linear turns URLs, email addresses and file names such as `cart.py` into links, and puts angle brackets around every
destination. Left in place, that syntax would appear as text in a pull request that quotes the ticket.
"""

import re

# Matches: [cart.py](<http://cart.py>)
_LINK = re.compile(r"\[(?P<label>(?:\\.|[^\\\[\]\n])*+)\]\(<(?P<url>(?:https?://|mailto:)[^\s<>()]++)>\)")
_ESCAPE = re.compile(r"\\(?=[^A-Za-z0-9])")


def normalize_links(markdown: str) -> str:
    """Replace each automatic link with its text, and remove the angle brackets from other links."""
    return _LINK.sub(_normalize_link, markdown)


def _normalize_link(link: re.Match[str]) -> str:
    label = link["label"]
    url = link["url"]
    text = _ESCAPE.sub("", label)
    if url == text:
        return url
    if url in (f"http://{text}", f"mailto:{text}"):
        return label
    return f"[{label}]({url})"
