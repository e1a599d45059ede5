"""Selects the source code for an evidence bundle: the frames' functions first, then their dependencies."""

from collections.abc import Iterable, Sequence

from triage.domain.text import shorten, to_single_line
from triage.evidence.code_index import CodeIndex
from triage.evidence.data_flow import CodeDependencies, FileLine, RelatedCode
from triage.evidence.locate import Location
from triage.evidence.sections import count_bytes
from triage.evidence.slices import compute_slice, get_enclosing_lines

_MAX_LINE_WIDTH = 160
_LENGTH_PENALTY = 0.1  # an excerpt's weight is divided by its length raised to this power
_MIN_WEIGHT_RATIO = 0.5  # relative to the highest line weight in an excerpt
_BASE_DISTANCE = 20  # lines on either side that every frame gets, before any frame gets more
_DISTANCE_STEP = 20


class SourceExcerpts:
    """Renders the two source sections of an evidence bundle. The second repeats no line of the first."""

    def __init__(self, starts: Sequence[Location], dependencies: CodeDependencies, code_index: CodeIndex) -> None:
        self._starts = starts
        self._dependencies = dependencies
        self._code_index = code_index
        self._marked = {(start.path, start.line) for start in starts if start.is_exact}
        self._rendered_lines: set[FileLine] = set()
        self._selected_lines: dict[str, list[int]] = {}  # for the current section
        self._remaining_bytes = 0

    def render_frames(self, max_bytes: int) -> list[str]:
        """Render each frame's function. If they exceed `max_bytes`, keep the most relevant lines of each."""
        self._start_section(max_bytes)
        for start in self._starts:
            self._try_add_lines(start.path, [start.line])
        for start in self._starts:
            self._try_add_lines(start.path, [self._get_function_lines(start)[0]])
        for start in self._starts:
            weights = compute_slice(self._code_index.get_outline(start.path), start.line).weights
            self._try_add_lines(
                start.path, [number for number, weight in weights.items() if weight >= _MIN_WEIGHT_RATIO]
            )
        max_function_lines = max((len(self._get_function_lines(start)) for start in self._starts), default=0)
        for distance in (3, 10, *range(_BASE_DISTANCE, max_function_lines + _DISTANCE_STEP, _DISTANCE_STEP)):
            for start in self._starts:
                nearby_lines = [
                    number for number in self._get_function_lines(start) if abs(number - start.line) <= distance
                ]
                self._try_add_lines(start.path, nearby_lines)
        return self._render_section()

    def render_dependencies(self, max_bytes: int) -> list[str]:
        """Render the excerpts that fit in `max_bytes`, highest length-adjusted weight first."""
        self._start_section(max_bytes)
        for excerpt in sorted(self._dependencies.excerpts, key=_score_excerpt, reverse=True):
            if not self._try_add_lines(excerpt.path, excerpt.line_numbers):
                min_weight = _MIN_WEIGHT_RATIO * excerpt.weight
                relevant_lines = [
                    number
                    for number in excerpt.line_numbers
                    if self._dependencies.lines[excerpt.path, number] >= min_weight
                ]
                self._try_add_lines(excerpt.path, relevant_lines)
        return self._render_section()

    def _get_function_lines(self, start: Location) -> range:
        return get_enclosing_lines(self._code_index.get_outline(start.path), start.line)

    def _start_section(self, max_bytes: int) -> None:
        self._selected_lines = {}
        self._remaining_bytes = max_bytes

    def _try_add_lines(self, path: str, numbers: Iterable[int]) -> bool:
        """Add all lines in `numbers` and return True, or add none if they do not fit."""
        outline = self._code_index.get_outline(path)
        new_lines = [
            number
            for number in numbers
            if (path, number) not in self._rendered_lines and outline.lines[number - 1].strip()
        ]
        new_lines = [number for number in new_lines if not outline.is_documentation(number)]
        if not new_lines:
            return True
        # Redaction is slow, so check the unredacted length first.
        if sum(min(len(outline.lines[number - 1]), _MAX_LINE_WIDTH) for number in new_lines) > self._remaining_bytes:
            return False
        lines = [self._format_line(path, number) for number in new_lines]
        if path not in self._selected_lines:
            lines.append(self._format_heading(path))
        required_bytes = count_bytes("\n".join(lines)) + 1
        if required_bytes > self._remaining_bytes:
            return False
        self._remaining_bytes -= required_bytes
        self._rendered_lines.update((path, number) for number in new_lines)
        self._selected_lines.setdefault(path, []).extend(new_lines)
        return True

    def _render_section(self) -> list[str]:
        lines = []
        for path, numbers in self._selected_lines.items():
            lines.append(self._format_heading(path))
            lines += [self._format_line(path, number) for number in sorted(numbers)]
        return lines

    def _format_heading(self, path: str) -> str:
        return f"# {to_single_line(self._code_index.call_cached(self._code_index.redact, path), 200)}"

    def _format_line(self, path: str, number: int) -> str:
        mark = ">" if (path, number) in self._marked else ":"
        return f"{number}{mark} {shorten(self._code_index.get_redacted_line(path, number), _MAX_LINE_WIDTH)}"


def _score_excerpt(excerpt: RelatedCode) -> float:
    return float(excerpt.weight / (1 + len(excerpt.line_numbers)) ** _LENGTH_PENALTY)
