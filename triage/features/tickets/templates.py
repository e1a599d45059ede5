"""Renders a ticket or PR body under the default headings or those of the team's template."""

import re
from collections.abc import Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import yaml
lazy from markdown_it import MarkdownIt

from triage.domain import general_options
from triage.domain.options import Option
from triage.domain.text import strip_control_characters, to_single_line
from triage.errors import ConfigError
from triage.outputs.markdown import close_fences, truncate_markdown
from triage.runtime.context import RunContext

COMMAND_FOOTER = (
    "To direct sweny, comment `/sweny fix [guidance]`, `/sweny investigate [hint]` or `/sweny ignore [for 7d]`."
)
_MAX_PROSE_LENGTH = 1500
# Fences and comments are matched so that a line inside one is not parsed as a heading.
_HEADING = re.compile(
    r"""
    ^(`{3,}|~{3,}) [\s\S]*? ^\1
    | <!-- [\s\S]*? -->
    | ^\#{1,6} [ ]+ (?P<hashed>.+?) [ \#]* $                  # ## Steps to reproduce
    | ^\*\* (?P<bold>[^*\n]+) \*\* :? [ ]* $                  # **Steps to reproduce**
    | ^(?P<ruled>\w.*) \n (?:===+|---+) [ ]* $                # Steps to reproduce, underlined
    """,
    re.MULTILINE | re.VERBOSE,
)
_BOLD_LINE = re.compile(r"\s*(\*\*|__)(?P<text>(?:(?!\1).)+)\1:?\s*")
_FRONT_MATTER = re.compile(r"\A---\n.*?\n---\n", re.DOTALL)
_COMMENT = re.compile(r"<!--.*?-->", re.DOTALL)
_CHECKBOX = re.compile(r"^[-*] \[[ xX]\] .*", re.MULTILINE)
_ISSUE_FORM = re.compile(r"^body:\s*\n\s*- ", re.MULTILINE)

# Section name -> a pattern of the template headings that it fills. The first match wins.
_ISSUE_SECTION_PATTERNS = {
    "Root cause": "cause|why|analysis|diagnos",
    "Impact": "impact|affected user|scope",
    "Reproduction": "repro|^steps$|steps to (?:trigger|re)",
    "Recommended fix": "fix|solution|remed|recommend|propos|next steps",
    "Evidence": "evidence",
    "Sample": "logs?\\b|trace|sample|output",
    "Summary": "summary|descri|overview|what happen|problem",
}
_PR_SECTION_PATTERNS = {
    "Root cause": "cause|why|problem|motivation|context|background",
    "Proof": "test|proof|verif",
    "Change": "change|summary|descri|what|solution",
}


class _TemplatePart(NamedTuple):
    line: str  # the heading line verbatim; empty for the text before the first heading
    name: str
    text: str
    section: str  # the name of the built-in section that fills it, if any


def sanitize_prose(text: str | None) -> str:
    """Truncate a model's Markdown, close its fences and demote its headings, so that it stays in its section."""
    markdown = _normalize_headings(close_fences(strip_control_characters(text or "")))
    return truncate_markdown(_HEADING.sub(_convert_to_emphasis, markdown), _MAX_PROSE_LENGTH)


def build_sections_prompt(template: Option[Any], run: RunContext) -> str:
    """Return the prompt suffix that requests text for the template headings that no built-in section fills."""
    headings = []
    for part in _load_template_parts(template, run):
        is_title = part.line.startswith("# ") and not part.text.strip()
        if part.name and not part.section and not is_title:
            hint = to_single_line(re.sub("<!--|-->", "", part.text), 120)
            headings.append(f'- "{part.name}": {hint}' if hint else f'- "{part.name}"')
    if not headings:
        return ""
    return "\n".join(["\n\nIn `sections`, write what you know under these headings:", *dict.fromkeys(headings)])


def render_template(
    template: Option[Any], run: RunContext, sections: Mapping[str, str], model_sections: Mapping[str, str]
) -> str:
    """Render `sections`, and `model_sections` by heading, under the headings of `template`.

    A section that matches no heading is appended, and an empty one is omitted.
    """
    remaining_sections = {name: text for name, text in sections.items() if text}
    texts_by_heading = {_get_heading_key(name): text for name, text in model_sections.items()}
    blocks = []
    for part in _load_template_parts(template, run):
        text = remaining_sections.pop(part.section, "")
        if part.name and not text:
            text = sanitize_prose(texts_by_heading.get(_get_heading_key(part.name)))
        boilerplate = _COMMENT.sub("", part.text)
        if text:
            blocks += [part.line, text, "\n".join(_CHECKBOX.findall(boilerplate))]
        else:
            blocks += [part.line, close_fences(boilerplate)]
    blocks += [f"## {name}\n\n{text}" for name, text in remaining_sections.items()]
    return "\n\n".join(block.strip() for block in blocks if block.strip())


def parse_issue_sections(body: str) -> dict[str, str]:
    """Return the text of each built-in section in a ticket, under whichever heading `render_template` used."""
    sections = {}
    for part in _split_at_headings(body.replace("\r\n", "\n").replace(COMMAND_FOOTER, ""), _ISSUE_SECTION_PATTERNS):
        if part.section:
            sections[part.section] = _CHECKBOX.sub("", part.text).strip()
    return sections


def parse_pr_sections(body: str) -> dict[str, str]:
    """Return the text of each built-in section in a PR, up to the template's first checkbox."""
    parts = _split_at_headings(body.replace("\r\n", "\n"), _PR_SECTION_PATTERNS)
    return {part.section: _CHECKBOX.split(part.text)[0].strip() for part in parts if part.section}


def _load_template_parts(template: Option[Any], run: RunContext) -> list[_TemplatePart]:
    source = run.settings.get(template)
    raw_text = run.library.load(source).text if source else ""
    text = "".join(f"{line.rstrip()}\n" for line in raw_text.replace("\xa0", " ").splitlines())
    if _ISSUE_FORM.search(text):
        text = _convert_issue_form(text)
    section_patterns = _ISSUE_SECTION_PATTERNS if template is general_options.ISSUE_TEMPLATE else _PR_SECTION_PATTERNS
    return _split_at_headings(_FRONT_MATTER.sub("", text), section_patterns)


def _split_at_headings(text: str, section_patterns: Mapping[str, str]) -> list[_TemplatePart]:
    """Split Markdown at its headings, and assign each section to the first heading that matches its pattern."""
    headings = [match for match in _HEADING.finditer(text) if match.lastgroup]
    ends = [heading.start() for heading in headings] + [len(text)]
    parts = [_TemplatePart("", "", text[: ends[0]], "")]
    for heading, end in zip(headings, ends[1:], strict=True):
        name = heading[str(heading.lastgroup)]
        section = next(
            (
                section_name
                for section_name, pattern in section_patterns.items()
                if re.search(rf"(?i)\b({pattern})", name)
            ),
            "",
        )
        if any(part.section == section for part in parts):
            section = ""
        parts.append(_TemplatePart(heading[0], name, text[heading.end() : end], section))
    return parts


def _normalize_headings(markdown: str) -> str:
    """Rewrite each heading and bold line in the form that `_HEADING` matches, as Linear does on save."""
    lines = markdown.split("\n")
    tokens = MarkdownIt("commonmark", {"html": False}).parse(markdown)
    # Iterate in reverse, since replacing an underlined heading changes the later line indexes.
    for opening, inline in reversed(list(pairwise(tokens))):
        if opening.level > 0 or opening.map is None:
            continue
        start, end = opening.map
        if opening.type == "heading_open":
            lines[start:end] = [f"# {' '.join(inline.content.split())}"]
        elif opening.type == "paragraph_open":
            for index in range(start, end):
                if bold := _BOLD_LINE.fullmatch(lines[index]):
                    lines[index] = f"**{bold['text']}**"
    return "\n".join(lines)


def _convert_to_emphasis(match: re.Match[str]) -> str:
    if not match.lastgroup:
        return match[0]  # a fence or a comment
    return f"_{match[match.lastgroup].strip()}_"


def _convert_issue_form(text: str) -> str:
    """Convert a GitHub issue form to the headings that submitting it would produce."""
    try:
        fields = [field["attributes"] for field in yaml.safe_load(text)["body"] if field["type"] != "markdown"]
        return "".join(
            f"### {attributes['label']}\n<!-- {attributes.get('description', '')} -->\n" for attributes in fields
        )
    except (yaml.YAMLError, LookupError, TypeError) as error:
        raise ConfigError("The template looks like an issue form, but is not a valid one: check its YAML.") from error


def _get_heading_key(heading: str) -> str:
    return re.sub(r"\W", "", heading).casefold()
