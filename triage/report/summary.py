"""The report as a job's step summary."""

import html
import re
from collections.abc import Iterator, Sequence

from triage.domain.text import shorten, to_single_line
from triage.engine import render_mermaid
from triage.outputs.markdown import escape_markdown, format_code_block, format_code_span, truncate_markdown
from triage.report import outline
from triage.report.blocks import Block, Cell, Excerpt, Page, ReportSection, Table, Tone
from triage.report.headline import find_top_problem
from triage.report.record import Report

# The runner discards a summary larger than 1 MiB, and a character takes up to four bytes.
MAX_CHARACTERS = 250_000
_MAX_EXCERPT_CHARACTERS = 8_000
_TONE_ICONS: dict[Tone, str] = {"failed": "❌", "urgent": "🔴", "open": "🟠", "clear": "✅"}


def render_report(report: Report) -> str:
    return truncate_markdown("\n\n".join(_render_parts(report)), MAX_CHARACTERS) + "\n"


def render_page(page: Page) -> str:
    parts = [
        _render_heading(page.tone, page.headline),
        *_render_alert("WARNING", page.warnings),
        *_render_sections(page.sections),
    ]
    return truncate_markdown("\n\n".join([*parts, escape_markdown(page.footer)]), MAX_CHARACTERS) + "\n"


def _render_parts(report: Report) -> Iterator[str]:
    top_problem = find_top_problem(report)
    if report.failures:
        yield _render_heading("failed", outline.format_headline(report))
    elif top_problem:
        yield _render_heading(top_problem.tone, top_problem.text)
        yield escape_markdown(outline.format_headline(report))
    else:
        yield _render_heading("clear", outline.format_headline(report))
    yield from _render_alert("CAUTION", list(map(report.redact, report.failures)))
    if top_problem and report.failures:
        yield escape_markdown(top_problem.text)
    yield from _render_alert("WARNING", list(map(report.redact, report.journal.warnings)))
    yield from _render_sections(outline.build_sections(report))
    if visited_nodes := [step["node"] for step in report.result.steps]:
        diagram = render_mermaid(report.workflow, "LR", visited_nodes, show_conditions=False)
        yield f"### Path\n\n```mermaid\n{diagram}```"
    yield escape_markdown(outline.format_footer(report))


def _render_heading(tone: Tone, text: str) -> str:
    return f"## {_TONE_ICONS[tone]} {escape_markdown(text)}"


def _render_alert(kind: str, messages: Sequence[str]) -> Iterator[str]:
    if messages:
        yield f"> [!{kind}]\n" + "\n>\n".join(f"> {_render_text(message)}" for message in messages)


def _render_sections(sections: Sequence[ReportSection]) -> Iterator[str]:
    for section in sections:
        yield f"### {escape_markdown(section.title)}"
        yield from map(_render_block, section.blocks)


def _render_block(block: Block) -> str:
    if isinstance(block, Table):
        return _render_table(block)
    return _render_excerpt(block) if isinstance(block, Excerpt) else _render_cell(block)


def _render_table(table: Table) -> str:
    columns = table.get_nonempty_columns()
    rows = [
        [name for name, _, _ in columns],
        ["--:" if is_numeric else ":--" for _, is_numeric, _ in columns],
        *(list(map(_render_cell, row)) for row in zip(*(cells for _, _, cells in columns), strict=True)),
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _render_cell(cell: Cell) -> str:
    text = format_code_span(cell.text) if cell.command else _render_text(cell.text)
    if cell.url.startswith("http"):
        text = f"[{text}](<{cell.url}>)"
    return f"{text}<br><i>{_render_text(cell.note)}</i>" if cell.note else text


def _render_text(text: str) -> str:
    """Escape `text` as Markdown, rendering spans between backticks as code."""
    parts = re.split(r"(?:^| )`([^`|]+)`(?=[ .,:;)]|$)", text)
    rendered_parts = [
        f" {format_code_span(part)}" if index % 2 else " " * part.startswith(" ") + escape_markdown(part)
        for index, part in enumerate(parts)
    ]
    return "".join(rendered_parts).strip()


def _render_excerpt(excerpt: Excerpt) -> str:
    title = html.escape(to_single_line(excerpt.title, 200))
    body = format_code_block(shorten(excerpt.text, _MAX_EXCERPT_CHARACTERS), excerpt.language)
    return f"<details><summary>{title}</summary>\n\n{body}\n\n</details>"
