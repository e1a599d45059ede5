"""Backward slicing: weights the lines of a function by how much one of its lines depends on them."""

from collections.abc import Iterable
from dataclasses import dataclass

from triage.evidence import line_patterns
from triage.evidence.syntax import Outline

MAX_SLICE_LINES = 24  # excluding context lines
_MAX_ASSIGNMENT_LINES = 4
_CONTEXT_LINES_BEFORE = 10
_CONTEXT_LINES_AFTER = 3

# Line weights, relative to 1 for the starting line.
ASSIGNMENT_WEIGHT = 0.9
CONDITION_WEIGHT = 0.9  # an `if` or a loop around it
EARLY_EXIT_WEIGHT = 0.7  # an early return that was not taken
MUTATION_WEIGHT = 0.55  # a call may mutate its arguments
ENCLOSING_WEIGHT = 0.4  # it only opens a literal or a call around the line
CONTEXT_WEIGHT = 0.3


@dataclass(frozen=True)
class Slice:
    weights: dict[int, float]  # by line number
    required_names: set[str]  # the names that the line depends on


def compute_slice(outline: Outline, number: int, call: str | None = None) -> Slice:
    """Slice backwards from line `number` to the start of its function. If `call` is set, trace only its names."""
    line_range = get_enclosing_lines(outline, number)
    weights = dict.fromkeys(outline.get_block_lines(number)[:MAX_SLICE_LINES], 1.0)
    for header in outline.find_block_headers(number, line_range[0]):
        weights[header] = (
            CONDITION_WEIGHT if line_patterns.is_control_flow(outline.lines[header - 1]) else ENCLOSING_WEIGHT
        )
    required_names: dict[str, float] = {}
    for line_number, weight in weights.items():
        if weight > ENCLOSING_WEIGHT:
            update_max_weights(
                required_names,
                list_used_names(outline, line_number, call if line_number == number else None),
                ASSIGNMENT_WEIGHT,
            )
    for above in range(number - 1, line_range[0], -1):
        if len(weights) < MAX_SLICE_LINES and outline.is_code(above):
            _weigh_preceding_line(outline, above, weights, required_names)
    context_lines = [
        line_number
        for line_number in line_range
        if line_number == line_range[0] or -_CONTEXT_LINES_BEFORE <= line_number - number <= _CONTEXT_LINES_AFTER
    ]
    return Slice(dict.fromkeys(context_lines, CONTEXT_WEIGHT) | weights, set(required_names))


def get_enclosing_lines(outline: Outline, number: int) -> range:
    """Return the lines of the function that contains line `number`, or else the adjacent lines."""
    if function := outline.find_enclosing_function(number):
        return range(function.lines[0], min(function.lines[-1], len(outline.lines)) + 1)
    return range(max(1, number - _CONTEXT_LINES_BEFORE), min(len(outline.lines), number + _CONTEXT_LINES_AFTER) + 1)


def list_used_names(outline: Outline, number: int, part: str | None) -> list[str]:
    """Return the names in line `number`, restricted to the substring `part` if it is set."""
    return [name for name in outline.get_used_names(number) if part is None or name in part]


def update_max_weights[K](weights: dict[K, float], keys: Iterable[K], weight: float) -> None:
    """Set each of `keys` in `weights` to at least `weight`."""
    for key in keys:
        weights[key] = max(weight, weights.get(key, 0))


def _weigh_preceding_line(
    outline: Outline, number: int, weights: dict[int, float], required_names: dict[str, float]
) -> None:
    line = outline.lines[number - 1]
    next_line = outline.lines[number]
    if share := max((required_names.get(name, 0) for name in outline.get_defined_names(number)), default=0):
        for line_number in outline.get_block_lines(number)[:_MAX_ASSIGNMENT_LINES]:
            weights.setdefault(line_number, share)
            update_max_weights(required_names, outline.get_used_names(line_number), share)
    elif ("if " in line or "unless " in line) and line_patterns.is_exit(line + next_line):
        weights.setdefault(number, EARLY_EXIT_WEIGHT)
        update_max_weights(required_names, outline.get_used_names(number), EARLY_EXIT_WEIGHT)
    elif (
        "(" in line
        and required_names.keys() & outline.get_used_names(number)
        and not line_patterns.is_log_or_throw(line)
    ):
        weights.setdefault(number, MUTATION_WEIGHT)
