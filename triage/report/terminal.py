"""The report for a terminal or a job's log. It is plain text when piped, and respects NO_COLOR."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TextIO
from urllib.parse import unquote, urlsplit

from rich import box
from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table as RichTable
from rich.text import Text

from triage.domain.text import sanitize_for_terminal, to_single_line
from triage.report import outline
from triage.report.blocks import Block, Cell, Excerpt, Page, ReportSection, Table, Tone
from triage.report.headline import find_top_problem
from triage.report.record import Report

_PIPED_WIDTH = 140
_STYLES = {
    "critical": "bold red",
    "high": "red",
    "medium": "yellow",
    "low": "dim",
    "filed": "green",
    "ok": "green",
    "staged": "cyan",
    "refused": "yellow",
    "partial": "yellow",
    "failed": "red",
}
_TONE_STYLES: dict[Tone, str] = {"failed": "bold red", "urgent": "bold red", "open": "bold", "clear": "bold green"}
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}


def show_report(report: Report, stream: TextIO) -> None:
    top_problem = find_top_problem(report)
    tone: Tone = top_problem.tone if top_problem else "clear"
    with _open_console(stream) as console:
        _print_sections(outline.build_sections(report), console)
        for line in _list_urls(report):
            console.print(Text(line, "dim"), soft_wrap=True)
        if top_problem:
            console.print(Text(sanitize_for_terminal(top_problem.text), _TONE_STYLES[top_problem.tone]))
        headline = Text(outline.format_headline(report), _TONE_STYLES["failed" if report.failures else tone])
        console.print(headline, Text(outline.format_footer(report), "dim"))


def show_page(page: Page, stream: TextIO) -> None:
    """Print `page` to `stream`. The headline comes last, so that it is visible when the command exits."""
    with _open_console(stream) as console:
        _print_sections(page.sections, console)
        for warning in page.warnings:
            console.print(Text(sanitize_for_terminal(f"Warning: {warning}"), "yellow"))
        console.print(Text(sanitize_for_terminal(page.headline), _TONE_STYLES[page.tone]))
        if page.footer:
            console.print(Text(sanitize_for_terminal(page.footer), "dim"))


@contextmanager
def _open_console(stream: TextIO) -> Iterator[Console]:
    console = Console(file=stream, width=None if stream.isatty() else _PIPED_WIDTH, highlight=False)
    with console.capture() as captured:
        yield console
    # Wrapping can move any text to the start of a line, so runner commands are escaped afterwards.
    lines = [line.rstrip() for line in captured.get().splitlines()]
    print("\n".join(lines if console.is_terminal else map(sanitize_for_terminal, lines)), file=stream, flush=True)


def _print_sections(sections: Sequence[ReportSection], console: Console) -> None:
    for section in sections:
        console.print(Text(f"\n{sanitize_for_terminal(section.title)}", "bold underline"))
        blocks = [block for block in section.blocks if not isinstance(block, Excerpt) or block.essential]
        for index, block in enumerate(blocks):
            if index and isinstance(block, Table):
                console.print()
            console.print(_render_block(block))
    console.print()


def _render_block(block: Block) -> RenderableType:
    if isinstance(block, Cell):
        return Padding(_render_cell(block), (0, 0, 0, 2 * block.command), expand=False)
    if isinstance(block, Table):
        return _render_table(block)
    text = Text.assemble("\n", (sanitize_for_terminal(block.title), "bold"))
    for line in sanitize_for_terminal(block.text).splitlines():
        text.append("\n│ ", "dim").append(line, _DIFF_STYLES.get(line[:1], "") if block.language == "diff" else "")
    return text


def _render_table(table: Table) -> RichTable:
    grid = RichTable(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, header_style="dim")
    columns = table.get_nonempty_columns()
    for name, is_numeric, cells in columns:
        is_short = all(len(cell.text) <= 24 and len(cell.note) <= 24 for cell in cells)
        grid.add_column(name, justify="right" if is_numeric else "left", no_wrap=is_short, overflow="fold")
    for row in zip(*(cells for _, _, cells in columns), strict=True):
        grid.add_row(*map(_render_cell, row))
    return grid


def _render_cell(cell: Cell) -> Text:
    text = Text(
        sanitize_for_terminal(to_single_line(cell.text, 2000)), "cyan" if cell.command else _STYLES.get(cell.text, "")
    )
    return text.append(f"\n{sanitize_for_terminal(_format_url(cell.note))}", "dim") if cell.note else text


def _list_urls(report: Report) -> list[str]:
    """Return one line per new URL. They are printed outside the tables, which would wrap them."""
    write_results = [
        write_result
        for write_result in report.receipts
        if write_result.succeeded and write_result.url and write_result.type != "comment"
    ]
    return [
        sanitize_for_terminal(f"{write_result.identifier}  {_format_url(write_result.url)}")
        for write_result in write_results
    ]


def _format_url(url: str) -> str:
    return unquote(urlsplit(url).path) if url.startswith("file:") else url
