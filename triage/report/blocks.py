"""The parts that a report is made of. Their text is plain and untrusted: each view escapes it in its own way."""

from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Cell:
    text: str
    url: str = ""
    note: str = ""  # a dimmed second line
    command: bool = False  # the text is a shell command


Row = tuple[Cell | str | int, ...]


@dataclass(frozen=True)
class Table:
    columns: tuple[str, ...]
    rows: list[Row]

    def get_nonempty_columns(self) -> list[tuple[str, bool, list[Cell]]]:
        """Return the name, an is-numeric flag and the cells of each non-empty column."""
        by_column = zip(self.columns, zip(*self.rows, strict=True), strict=True)
        return [
            (name, isinstance(values[0], int), list(map(_to_cell, values)))
            for name, values in by_column
            if any(value != "" for value in values)
        ]


def _to_cell(value: Cell | str | int) -> Cell:
    return value if isinstance(value, Cell) else Cell(f"{value:,}" if isinstance(value, int) else value)


@dataclass(frozen=True)
class Excerpt:
    """Long text that is shown verbatim."""

    title: str
    text: str
    language: str = "text"
    essential: bool = False  # a terminal cannot collapse excerpts, so it shows only essential ones


Block = Cell | Table | Excerpt


@dataclass(frozen=True)
class ReportSection:
    title: str
    blocks: list[Block] = field(default_factory=list)


# "failed": the run failed. "urgent": an incident or a critical error. "open": any less severe error.
Tone = Literal["failed", "urgent", "open", "clear"]


@dataclass(frozen=True)
class Page:
    """A complete view that is not tied to one run."""

    headline: str
    tone: Tone
    sections: list[ReportSection]
    footer: str = ""
    warnings: list[str] = field(default_factory=list)
