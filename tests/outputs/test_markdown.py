"""Results are rendered by GitHub's own parser (cmark-gfm) and by markdown-it, and the HTML is inspected."""

import re
from html.parser import HTMLParser
from urllib.parse import urlsplit

import cmarkgfm
import pytest
from cmarkgfm.cmark import Options
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from triage.domain.text import ZERO_WIDTH_SPACE, to_single_line
from triage.outputs.markdown import (
    close_fences,
    escape_markdown,
    format_code_block,
    format_code_span,
    sanitize_markdown,
    sanitize_title,
    truncate_markdown,
)

HOSTS = ("github.com", "www.acme.io")
TRAILER = "\n\n<!-- ours -->\n\nThe end"
PLAIN_TAGS = set("p h1 h2 h3 h4 h5 h6 ul ol li table thead tbody tr th td em strong del s a code pre hr br".split())  # noqa: SIM905


def render_github(markdown):
    options = Options.CMARK_OPT_UNSAFE | Options.CMARK_OPT_FOOTNOTES
    return cmarkgfm.markdown_to_html_with_extensions(markdown, options, ["table", "autolink", "strikethrough"])


RENDERERS = (render_github, MarkdownIt("commonmark", {"maxNesting": 200}).enable(["table", "strikethrough"]).render)


class ParsedPage(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.comments, self.prose, self.code, self.text = [], [], [], [], [], ""
        self._in_code = False
        self.feed(html)
        self.close()

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name == "href"]
        self._in_code |= tag == "code"

    def handle_endtag(self, tag):
        self._in_code &= tag != "code"

    def handle_comment(self, data):
        self.comments.append(data)

    def handle_data(self, data):
        (self.code if self._in_code else self.prose).append(data)
        self.text += data


def assert_inert(markdown):
    assert not re.search(r"(?im)sweny:v\d|##\[|^\s*::|^\s*/close(\s|$)|\b(fixes|closes):?\s+(#|ENG-)\d", markdown)
    for render in RENDERERS:
        html = render(markdown + TRAILER)
        page = ParsedPage(html)
        assert html.endswith("<!-- ours -->\n<p>The end</p>\n")
        assert page.comments == [" ours "]
        assert set(page.tags) <= PLAIN_TAGS | {"blockquote"}
        assert not any(re.search(r"@\w|\w/\w+#\d|sweny:v\d", text) for text in page.prose)
        for link in map(urlsplit, page.links):
            assert link.hostname in HOSTS if link.scheme or link.netloc else not link.path.startswith("//")


FRAGMENTS = [
    *("@user", "@", "user", "&#64;", "&commat;", "\\", "a/b#1", "#1", "Fixes ", "closes: ", "ENG-1", "/close", "$"),
    *("<img src=x>", "<!--", "-->", "<", ">", "<pre>", "<!-- sweny:v1 a -->", "sweny", ":v1", "::error::", "##[error]"),
    *("![", "[", "]", "](", ")", "]: ", "[^1]", '"', "https://github.com", "/x", "https://evil.test", "//evil.test"),
    *(
        "www.evil.test",
        ".evil.test",
        "`",
        "``",
        "`@user`",
        "```",
        "````",
        "~~~",
        "|",
        "a|b\n-|-\n",
        "*",
        "_",
        "# ",
        "---",
    ),
    *("\n", "\n", "\n", "\n\n", "\r", " ", "  ", "    ", "\t", "- ", "1. ", "2. ", "> ", ">>>", "\u00a0", "é", "\0"),
]
LINES = st.tuples(
    st.lists(st.sampled_from(["", " ", "  ", "   ", "    ", "\t", "- ", "2. ", "> ", ">", "[^1]: "]), max_size=3).map(
        "".join
    ),
    st.sampled_from(
        ["", "```", "```", "````", "~~~", "``` a|b", "@user", "`@user`", "a|b", "-|-", "`a|@user`", "`", "x"]
    ),
).map("".join)
UNTRUSTED_TEXT = st.lists(st.sampled_from(FRAGMENTS), max_size=25).map("".join) | st.lists(LINES, max_size=10).map(
    "\n".join
)


@settings(max_examples=1500)
@given(UNTRUSTED_TEXT)
def test_sanitizing_is_safe_and_idempotent(text):
    result = sanitize_markdown(text, HOSTS)
    assert_inert(result)
    assert sanitize_markdown(result, HOSTS) == result


@pytest.mark.parametrize(
    "text",
    [
        "https://github.com/`x @user`",  # GitHub's autolink takes the first backtick
        '[a](https://github.com/ "`") @user `',
        "a|b\n-|-\n`x|@user`",
        "``` a|b\n-|-\n@user",
        "\u00a0/close\u00a0\n\nhttps://github.com~~~",
        "a|b\n-|-\n2. x\n   ```\n@user\n   ```",  # only a paragraph keeps "2." from starting a list
        "[^1]: x\n\n    @user\n\n[^1]",
        "[`a]: //evil.test/`\n\n[x][`a] `",
        "`" * 90 + "@user" + "`" * 90,
        "`" * 300 + "\n" + "`" * 260 + "\n@user\n" + "`" * 300,
        "`` `a` `@user` `b`",
        "https://github.com@evil.test https://github.com.evil.test https://gıthub.com https://github.com\u00a0.evil.test",
        "[x](javascript:alert(1)) <mailto:a@evil.test> [y](/\\evil.test)",
        "sweny\\:v1 swen&#121;:v1\n```\n<!-- sweny:v2 abc -->",
    ],
)
def test_sanitizes_text_that_parsers_disagree_on(text):
    assert_inert(sanitize_markdown(text, HOSTS))


@pytest.mark.parametrize(
    "text",
    [
        "Fixes #1",
        "**Resolved:** acme/shop#12",
        "closing issue #3",
        "Implements eng-12",
        "completes [ENG-1](https://github.com/x)",
        "Fixes SHOP-AB",
        "fix https://github.com/acme/shop/issues/1",
        "```\nCloses #1\n```",  # GitLab and Linear read the raw text
        "```\n/merge\n```",
        "```mermaid\ngraph\n```",
        "group/project!12",
        "---\na: b\n---",
        ">>>\nquote",
    ],
)
def test_directives_get_only_a_zero_width_break(text):
    result = sanitize_markdown(text, HOSTS)
    assert ZERO_WIDTH_SPACE in result
    assert result.replace(ZERO_WIDTH_SPACE, "") == text


SAFE_MARKDOWN = """\
## Root cause

The **cart** has _no_ ~~total~~ when a < b && c > d, as in #7. It costs $0.12. Ошибка: 価格 がない, می‌خواهم 👩‍💻.

1. Call `@cache` on `List<int>`, `a | b` or `x[0]: y`; see [`cart.py`](https://github.com/a/b/blob/1/cart.py#L5).
   ```python
   @property
   def total(self) -> "<b>": ...  # could not resolve https://evil.test
   ```
2. Read <https://www.acme.io/a?b=1&c=2>, https://github.com/a/b/pull/2 and [the guide](docs/guide.md).

| Field | Value |
|---|--:|
| `a\\|b` | [log](https://github.com/a) |

> ~~~
> /usr/bin/python <x>
> ~~~

````text
```
![image](https://evil.test/a.png)
````
"""


def test_safe_markdown_is_unchanged():
    assert sanitize_markdown(SAFE_MARKDOWN, HOSTS) == SAFE_MARKDOWN


def test_indented_code_keeps_its_text():
    assert ParsedPage(render_github(sanitize_markdown("Java:\n\n    @Override\n    List<T> f();\n"))).code == [
        "@Override\nList<T> f();\n"
    ]


def test_at_sign_in_allowed_url_is_percent_encoded():
    result = sanitize_markdown("[x](https://github.com/a/@scope/b)", HOSTS)
    assert ParsedPage(render_github(result)).links == ["https://github.com/a/%40scope/b"]


def strip_breaks(text):
    return text.replace(ZERO_WIDTH_SPACE, "")


@settings(max_examples=300)
@given(UNTRUSTED_TEXT)
def test_fenced_text_is_one_block_unchanged_by_sanitizing(text):
    block = format_code_block(text, "py`\n")
    assert sanitize_markdown(block) == block
    assert_inert(block)
    page = ParsedPage(render_github(block))
    assert page.tags == ["pre", "code"]
    assert strip_breaks(page.text).split() == text.replace("\0", "").split()


@settings(max_examples=300)
@given(UNTRUSTED_TEXT, st.sampled_from([format_code_span, escape_markdown]))
def test_line_renders_identically_in_paragraph_and_table_cell(text, quote):
    line = to_single_line(text, 10_000)
    for render in RENDERERS:
        paragraph = ParsedPage(render(sanitize_markdown(quote(text))))
        table = ParsedPage(render(sanitize_markdown(f"| a | b |\n|-|-|\n| {quote(text)} | last |")))
        assert strip_breaks(paragraph.text).strip() == line
        assert set(paragraph.tags) <= {"p", "code"}
        assert strip_breaks(table.text).split() == ["a", "b", *line.split(), "last"]
    assert_inert(quote(text))


def test_escaping_leaves_names_readable():
    assert escape_markdown("KeyError in load_user (app/users.py:5)") == "KeyError in load_user (app/users.py:5)"


@pytest.mark.parametrize(
    "directive",
    ["@all", "Fixes #1", "a/b#1", "[skip ci]", "[CI SKIP]", "[no ci]", "skip-checks: true", "sweny:v1", "##[error]"],
)
def test_title_directives_are_neutralized(directive):
    title = sanitize_title(f"Crash\r\n{directive}\x1b", 100)
    assert directive not in title
    assert strip_breaks(title) == f"Crash {directive}"


@given(UNTRUSTED_TEXT, st.integers(1, 60))
def test_a_title_is_one_line_within_its_limit(text, limit):
    title = sanitize_title(text, limit)
    assert len(title) <= limit and len(title.splitlines()) <= 1
    assert not re.search(r"@\w", title)


def test_a_title_keeps_its_ticket_and_its_code():
    assert sanitize_title("[#7] Fix List<int> in `load_user`", 80) == "[#7] Fix List<int> in `load_user`"


@settings(max_examples=500)
@given(UNTRUSTED_TEXT, st.integers(0, 60))
def test_truncated_body_is_within_limit_and_inert(text, limit):
    full_text = sanitize_markdown(text, HOSTS)
    truncated = truncate_markdown(full_text, limit)
    assert len(truncated) <= limit
    assert truncated == full_text or len(full_text) > limit
    assert_inert(truncated)


def test_an_open_fence_is_closed_and_nothing_else_changes():
    assert close_fences("- Log:\n\n  ~~~~py\n  @x") == "- Log:\n\n  ~~~~py\n  @x\n  ~~~~"
    assert close_fences(SAFE_MARKDOWN) == SAFE_MARKDOWN


def test_truncation_uses_the_full_limit():
    truncated = truncate_markdown("Log:\n" + format_code_block("x" * 500), 100)
    assert truncated == "Log:\n```\n" + "x" * 86 + "…\n```"


@pytest.mark.timeout(60)  # quadratic time would take hours
@pytest.mark.parametrize(
    "unit", ["`a``", "\\``", "[", "](", "fix ", "> ", "- ", "\n", " ", "s*", "https://github.com/", "-|"]
)
def test_repetitive_input_does_not_time_out(unit):
    assert len(truncate_markdown(sanitize_markdown(unit * (300_000 // len(unit)), HOSTS), 60_000)) <= 60_000
