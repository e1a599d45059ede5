"""Resolves paths into JSON data, and runs the value checks of `requires` and value evals."""

import json
import re
from typing import Any

from triage.domain.text import shorten
from triage.domain.tools import Json
from triage.engine.model import Match, ValueChecks

_MAX_VALUE_LENGTH = 200


def is_json_equal(left: Any, right: Any) -> bool:
    """Compare two values as JSON does: 1 equals 1.0, but not true."""
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(is_json_equal, left, right, strict=True))
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(is_json_equal(left[key], right[key]) for key in left)
    return isinstance(left, bool) == isinstance(right, bool) and bool(left == right)


def split_path(path: str) -> list[str]:
    """Split a path: "any: items[*].title" gives "items", "[*]" and "title"."""
    without_prefix = re.sub("^(all|any): ?", "", path)
    return re.findall(r"\[[^\]]+\]|[^.\[]+", without_prefix)


def resolve_path(data: Any, path: list[str]) -> list[Any]:
    """Return every value at `path`, with None for each branch where it does not exist."""
    values = [data]
    for segment in path:
        children = []
        for value in values:
            children += _resolve_segment(value, segment)
        values = children
    return values


def _resolve_segment(value: Any, segment: str) -> list[Any]:
    """Return the children of `value` that one path `segment` selects."""
    is_index = segment.startswith("[")
    if isinstance(value, dict) and not is_index:
        return [value.get(segment)]
    if not (isinstance(value, list) and is_index):
        return [None]
    if segment == "[*]":
        return value
    from_index = value[int(segment[1:-1]) :]
    return from_index[:1] or [None]


def find_failed_checks(checks: ValueChecks, data: Json) -> list[str]:
    """Return a message for each of `checks` that `data` fails."""
    path_checks: list[tuple[str, Match | None]] = [(path, None) for path in checks.output_required]
    path_checks += [(match.path, match) for match in checks.output_matches]
    failures = []
    for path, match in path_checks:
        values = resolve_path(data, split_path(path))
        failing_values = [value for value in values if not _matches_value(value, match)]
        is_satisfied = len(failing_values) < len(values) if path.startswith("any:") else not failing_values
        if not is_satisfied:
            actual = failing_values[0] if len(failing_values) == 1 else failing_values
            failures.append(f"{path} must {_describe_expectation(match)}, but is {_format_value(actual)}")
    return failures


def _matches_value(value: Any, match: Match | None) -> bool:
    if match is None:
        return value is not None
    if match.matches is not None:
        text = value if isinstance(value, str) else json.dumps(value)
        return value is not None and bool(re.search(match.matches, text))
    if match.in_ is not None:
        return any(is_json_equal(value, expected) for expected in match.in_)
    return is_json_equal(value, match.equals)


def _describe_expectation(match: Match | None) -> str:
    if match is None:
        return "be present"
    if match.matches is not None:
        return f"match /{match.matches}/"
    if match.in_ is not None:
        return f"be one of {_format_value(match.in_)}"
    return f"equal {_format_value(match.equals)}"


def _format_value(value: Any) -> str:
    if value is None:
        return "missing"
    return shorten(json.dumps(value, ensure_ascii=False, default=str), _MAX_VALUE_LENGTH)
