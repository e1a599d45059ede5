"""Fits the sections of an evidence bundle into a byte budget, and wraps their untrusted text in code fences."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

from triage.domain.text import make_code_fence

_FENCE_BYTES = 10  # two plain fences, a colon and their line breaks


@dataclass(frozen=True)
class BundleSection:
    """A titled part of an evidence bundle. Its lines are already redacted."""

    title: str
    priority: int  # the lowest number is allocated first
    max_share: float  # the maximum fraction of the budget
    render: Callable[[int], Sequence[str]]  # returns the lines for a byte limit
    is_production_text: bool = False  # contains production data only, nothing from the repository


def count_bytes(text: str) -> int:
    return len(text.encode(errors="replace"))


def truncate_bytes(text: str, max_bytes: int) -> str:
    """Truncate `text` to at most `max_bytes` of UTF-8."""
    if count_bytes(text) <= max_bytes:
        return text
    return text.encode(errors="replace")[: max(0, max_bytes - count_bytes("…"))].decode(errors="ignore") + "…"


def make_prefix_renderer(lines: Iterable[str]) -> Callable[[int], list[str]]:
    """Return a `BundleSection.render` function for `lines`, which are in order of importance."""
    return partial(_take_lines_within, list(lines))


def fit_sections(sections: Sequence[BundleSection], budget: int) -> list[str]:
    """Return the text of each of `sections`, in order. It is empty if the section has no lines or does not fit."""
    texts = [""] * len(sections)
    remaining_bytes = budget
    for index, section in sorted(enumerate(sections), key=lambda indexed_section: indexed_section[1].priority):
        max_bytes = min(remaining_bytes, int(section.max_share * budget))
        lines = list(section.render(max(0, max_bytes - count_bytes(section.title) - _FENCE_BYTES)))
        # backticks in the lines make the fences longer
        while count_bytes(_format_block(section.title, lines)) > max_bytes:
            lines.pop()
        texts[index] = _format_block(section.title, lines)
        remaining_bytes -= count_bytes(texts[index])
    return texts


def _take_lines_within(lines: Sequence[str], max_bytes: int) -> list[str]:
    """Return the leading `lines` that fit in `max_bytes`, each truncated to half of it."""
    selected_lines = []
    remaining_bytes = max_bytes
    for full_line in lines:
        line = truncate_bytes(full_line, max_bytes // 2)
        remaining_bytes -= count_bytes(line) + 1
        if remaining_bytes < 0:
            break
        selected_lines.append(line)
    return selected_lines


def _format_block(title: str, lines: Sequence[str]) -> str:
    if not lines:
        return ""
    body = "\n".join(lines)
    fence = make_code_fence(body)
    return f"{title}:\n{fence}\n{body}\n{fence}\n"
