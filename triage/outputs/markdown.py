"""Sanitizes untrusted text so that it triggers no action in a ticket, a comment, a PR or a commit message.

An invisible BREAK is inserted into each active construct. Code is exempt, but the services' parsers disagree on what is
code. So no parser is used: code is written in a form that all of them parse identically, and everything else is treated
as prose.
"""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import takewhile
from textwrap import dedent

from triage.domain.text import ZERO_WIDTH_SPACE, make_code_fence, sanitize_for_terminal, shorten, to_single_line

MAX_BACKTICKS = 40  # GitHub's parser miscounts long runs of backticks
MAX_INDENT = 40


def _compile_rules(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.ASCII | re.IGNORECASE | re.MULTILINE)


# Each rule matches the text after which a BREAK is inserted.
_CLOSING_KEYWORD = r"(?:clos(?:e[sd]?|ing)|fix(?:e[sd]|ing)?|(?:resolv|complet)(?:e[sd]?|ing)|implement(?:s|ed|ing)?)"
_TICKET_REFERENCE = (
    r"(?:[\w./\\-]{0,300}#\d|[a-z]\w{0,30}\\?-\d|(?-i:[A-Z]\w{0,60}-[A-Z]+(?![a-z]))"
    r"|https?://\S{0,300}?/(?:issues?|pull|merge_requests|work_items|browse)/)"
)
_SEPARATOR = r"[*_~`\\]*+(?u:[:\s][:\s*_~`\\\[<]*+)"
# GitLab, Linear, bots and sweny match these in the raw text, so they are active inside code too.
_RAW_TEXT_RULES = _compile_rules(
    # "Fixes #12", "closes ENG-7"
    rf"(?<![a-z])(?={_CLOSING_KEYWORD}{_SEPARATOR}(?:issues?{_SEPARATOR})?{_TICKET_REFERENCE}).",
    # Our marker, "sweny:v1", also with markup between its letters, which some trackers strip when they return the text.
    "[\\\\*_~`]*+".join("sweny:") + r"(?=[\\*_~`]*+v[\\*_~`]*+(?u:\d))",
    r"^(?u:[^\S\n]*+)/(?=[a-z][\w-]*+(?u:(?!\S)))",  # a command: "/close"
    r"\A(?=---|\+\+\+|;;;)",  # GitLab's front matter
)
_REFERENCES = (
    rf"@(?=[^\s{ZERO_WIDTH_SPACE}…])",  # "@alice"
    r"(?<=[\w.-])\\?[#!](?=\d)",  # "acme/shop#12"
    r":(?=\\?/\\?/)",  # "https://"
    r"www(?=\\?\.)",
)
_MARKUP = (
    r"<(?=[a-z/!?])",  # HTML
    r"&(?!(?:lt|gt|amp|quot);)(?=#?\w++;)",  # an entity can spell any of the others
    r"!(?=\[)",  # an image
    r"\](?=[(:])",  # a link, or its definition
    r"\[(?=[\[^])",  # wiki links and footnotes
    r"~(?=~~)",  # a fence of tildes
    r">(?=>>[ \t]*$)",  # GitLab's multi-line quote
)
_TITLE_RULES = _compile_rules(
    *_REFERENCES,
    r"\[(?=(?:skip|no)[ _-](?:ci|actions)\]|(?:ci|actions)[ _-]skip\])",  # "[skip ci]"
    r"skip(?=-checks:)",
)

_BULLET = r"(?:[-+*]|[0-9]{1,9}[.)])(?=[ \t])"
_LIST_ITEM = re.compile(rf"[ \t>]*+{_BULLET}")
# Matches: "> - ```python"
_OPENING_FENCE = re.compile(
    rf"""(?P<prefix> (?: [ \t>] | {_BULLET} )*+ )
         (?P<fence> `{{3,{MAX_BACKTICKS}}}+ (?!.*`) | ~{{3,{MAX_BACKTICKS}}}+ (?!~) )
         (?P<language> .* )""",
    re.VERBOSE,
)
_DIAGRAM = _compile_rules(r"(?<![a-z])(?=mermaid|plantuml).")  # these are rendered, with links and images
_TABLE_RULE = re.compile(r"^(?=.*-)(?=.*[|:])[ \t>|:-]+$", re.MULTILINE)  # "|---|:-:|"
# What Markdown would read as markup in a line of plain text. Matches all but the letters of: "**a**_b_"
_SPECIAL_CHARACTER = re.compile(
    r"""[\\`*\[\]<>|~$]
      | & (?=\#?\w+;)                 # an entity
      | (?<![^\W_]) _ | _ (?![^\W_])  # an underscore, unless it is inside a word
      | ^[-+\#=:] | \#$               # a list, a heading or a rule""",
    re.VERBOSE,
)
_LIST_NUMBER = re.compile(r"^([0-9]+)(?=[.)]( |$))")  # the "1" of "1. first"
# A one-line code span; else a URL, including any backticks that follow; else an escape or an unmatched backtick run.
_INLINE_TOKEN = _compile_rules(
    rf"(?P<ticks>`{{1,{MAX_BACKTICKS}}}+)(?!`).+?(?<!`)(?P=ticks)(?!`)", r"://\S*", r"\\\\|\\?`+"
)


def sanitize_markdown(markdown: str, hosts: Collection[str] = ()) -> str:
    """Return `markdown` unable to mention, close, run commands, embed, hide later text, or link outside `hosts`."""
    prose = _ProseSanitizer(hosts)
    parts = []
    for block in _split_blocks(_sanitize_raw_text(markdown)):
        if block.kind == "fence":
            parts.append(block.text)
            continue
        sanitized = prose.sanitize_paragraph(block.text)
        if block.kind == "indented" and sanitized != block.text:
            # Only a fence is unambiguously code: another parser may read an indented block as part of a list.
            sanitized = format_code_block(dedent(block.text))
        parts.append(sanitized)
    return "\n".join(parts)


def format_code_block(text: str, language: str = "") -> str:
    """Return `text` as a fenced code block that it cannot close."""
    body, backticks = _prepare_code(text.rstrip("\r\n"), min_length=3)
    return f"{backticks}{re.sub(r'[^A-Za-z0-9+#.-]', '', language)}\n{body}\n{backticks}"


def format_code_span(text: str) -> str:
    """Return `text` as inline code. A pipe goes between two spans, the only form that also renders in a table."""
    return r"\|".join(map(_format_span, _collapse_to_line(text).split("|")))


def escape_markdown(text: str) -> str:
    """Return `text` as one line of Markdown that renders literally."""
    literal = _SPECIAL_CHARACTER.sub(r"\\\g<0>", _collapse_to_line(text))
    literal = _LIST_NUMBER.sub(r"\1\\", literal)
    return sanitize_markdown(literal)


def sanitize_title(text: str, limit: int) -> str:
    """Return `text` as one sanitized line of at most `limit` characters, for a title or a commit message."""
    return shorten(_insert_breaks(_TITLE_RULES, _sanitize_raw_text(_collapse_to_line(text))), limit)


def close_fences(markdown: str) -> str:
    """Close any open fence in `markdown`, so that text appended to it is not parsed as code."""
    return "\n".join(block.text for block in _split_blocks(markdown))


def truncate_markdown(markdown: str, limit: int) -> str:
    """Truncate `markdown` to at most `limit` characters, leaving no fence open. Sanitized text stays sanitized."""
    size = limit - 1
    result = markdown
    while len(result) > limit:
        if size < 0:
            return ""
        # Do not truncate inside a token: a partial code span is prose, and a partial URL is a different URL.
        line_start = markdown.rfind("\n", 0, size) + 1
        end = size
        for token in _INLINE_TOKEN.finditer(markdown, line_start):
            if token.end() >= size:
                end = min(size, token.start())
                break
        result = close_fences(markdown[:end] + "…")
        size = max(end - (len(result) - limit), (end - 1) // 2)
    return result


def _insert_breaks(rules: re.Pattern[str], text: str) -> str:
    """Insert a BREAK after each match of `rules`."""
    return rules.sub(rf"\g<0>{ZERO_WIDTH_SPACE}", text)


def _sanitize_raw_text(text: str) -> str:
    return _insert_breaks(_RAW_TEXT_RULES, sanitize_for_terminal(text))


def _collapse_to_line(text: str) -> str:
    return to_single_line(text, len(text))


def _prepare_code(text: str, min_length: int) -> tuple[str, str]:
    """Return the sanitized `text`, and a backtick delimiter that nothing in it can close."""
    text = re.sub(f"`{{{MAX_BACKTICKS - 1}}}(?=`)", rf"\g<0>{ZERO_WIDTH_SPACE}", _sanitize_raw_text(text))
    return text, make_code_fence(text, min_length)


def _format_span(text: str) -> str:
    body, backticks = _prepare_code(text, min_length=1)
    if not body:
        return ""
    if "`" in body or (body.strip() and body[0] == body[-1] == " "):
        body = f" {body} "  # a parser strips one space from each end
    return f"{backticks}{body}{backticks}"


@dataclass(frozen=True)
class _Block:
    kind: str  # "fence", "indented" or "prose"
    text: str


def _split_blocks(markdown: str) -> Iterator[_Block]:
    """Split `markdown` into blocks that can be rejoined with newlines. Every fenced block is closed."""
    lines = markdown.split("\n")
    line_index = 0
    after_blank = True
    in_list = False
    while line_index < len(lines):
        line = lines[line_index]
        if _LIST_ITEM.match(line) or (after_blank and line[:1] not in " \t>"):
            in_list = bool(_LIST_ITEM.match(line))
        remaining_lines = (lines[index] for index in range(line_index + 1, len(lines)))
        if opening_fence := _parse_opening_fence(line):
            # With more indentation, a fence could be parsed as a continuation of the previous paragraph.
            if not after_blank and not re.fullmatch(r" {0,3}|(> )+", opening_fence[0]):
                yield _Block("prose", "")
            text, consumed_count = _read_fenced_block(*opening_fence, remaining_lines)
            yield _Block("fence", text)
        else:
            continuation_lines = list(takewhile(_continues_paragraph, remaining_lines)) if line.strip() else []
            is_indented = (
                after_blank
                and not in_list
                and all(re.match(r" {4}|\t", block_line) for block_line in (line, *continuation_lines))
            )
            in_list = in_list or any(map(_LIST_ITEM.match, continuation_lines))
            yield _Block("indented" if is_indented else "prose", "\n".join((line, *continuation_lines)))
            consumed_count = len(continuation_lines)
        line_index += consumed_count + 1
        after_blank = not line.strip(" \t")


def _continues_paragraph(line: str) -> bool:
    return bool(line.strip(" \t")) and not _parse_opening_fence(line)


def _parse_opening_fence(line: str) -> tuple[str, str, str] | None:
    """Parse an opening fence into its prefix (indent, quote marks and bullets), delimiter and language."""
    match = _OPENING_FENCE.fullmatch(line)
    if not match:
        return None
    prefix = re.sub(">(?! )", "> ", match["prefix"].expandtabs(4))
    if len(prefix) > MAX_INDENT:
        return None
    language = match["language"].replace("|", " ")  # with a pipe, it could be parsed as a table header
    return prefix, match["fence"], _insert_breaks(_DIAGRAM, language)


def _read_fenced_block(prefix: str, fence: str, language: str, lines: Iterator[str]) -> tuple[str, int]:
    """Return the fenced block and the number of `lines` consumed.

    Each line gets the opening fence's indent, so that an enclosing list cannot end the block early.
    """
    indent = re.sub("[^>]", " ", prefix)
    *quotes, spaces = indent.split(">")
    margin = re.compile(" *+>" * len(quotes) + f" {{0,{len(spaces)}}}")
    closing_fence = re.compile(rf"{indent} {{0,3}}{fence}+ *")
    body = []
    consumed_count = 0
    for line in lines:
        if not (match := margin.match(line)):
            break
        consumed_count += 1
        content = line[match.end() :]
        if closing_fence.fullmatch((indent + content).expandtabs(4)):
            break
        body.append(indent + content if content else indent.rstrip())
    return "\n".join((prefix + fence + language, *body, indent + fence)), consumed_count


class _ProseSanitizer:
    """Sanitizes a paragraph, preserving its code spans and its links to `hosts`."""

    def __init__(self, hosts: Collection[str]) -> None:
        host_pattern = "|".join(map(re.escape, filter(None, hosts))) or "(?!)"
        origin = rf"https?://(?:{host_pattern})(?::\d+)?(?=[/?#]|[).,;:!*_'\"]*+(?!\S))"
        relative = rf"(?!//)[\w./#%{ZERO_WIDTH_SPACE}-]++"
        self._allowed_url = _compile_rules(rf"({origin})([^\s<>)\]]*)")
        allowed_link = rf"(?P<kept><?{origin}|\](?=\((?:{origin}[^\s()\\]*+|{relative})\)))"
        self._rules = _compile_rules(allowed_link, *_REFERENCES, *_MARKUP)

    def sanitize_paragraph(self, paragraph: str) -> str:
        spans = [token for token in _INLINE_TOKEN.finditer(paragraph) if token["ticks"]]
        in_table = bool(spans and _TABLE_RULE.search(paragraph))
        # GitLab's $math$ syntax would consume the start of a code span that contains a dollar sign.
        escaped_characters = "`$" if any("$" in span[0] for span in spans) else "`"
        parts: list[str] = []
        offset = 0
        for span in spans:
            parts += (
                self._sanitize_text(paragraph[offset : span.start()], escaped_characters),
                _protect_code_span(span[0], in_table),
            )
            offset = span.end()
        return "".join(parts) + self._sanitize_text(paragraph[offset:], escaped_characters)

    def _sanitize_text(self, text: str, escaped_characters: str) -> str:
        text = re.sub(rf"(\\.)|[{escaped_characters}]", lambda match: match[1] or "\\" + match[0], text)
        text = self._allowed_url.sub(lambda match: match[1] + _encode_url_path(match[2]), text)
        return self._rules.sub(lambda match: match["kept"] or match[0] + ZERO_WIDTH_SPACE, text)


def _encode_url_path(path: str) -> str:
    """Percent-encode the active characters in the `path` of an allowed URL, which a BREAK would corrupt."""
    return re.sub(r"(?i)@|:(?=//)|(?<=www)\.", lambda match: f"%{ord(match[0]):02X}", path)


def _protect_code_span(span: str, in_table: bool) -> str:
    """Escape table pipes and link definitions in `span`. They are parsed before code spans and would split it."""
    span = re.sub(r"^(?:[^\[\]\\]|\\.)*+\](?=:)", rf"\g<0>{ZERO_WIDTH_SPACE}", span)
    return re.sub(r"(?<!\\)\|", r"\\|", span) if in_table else span
