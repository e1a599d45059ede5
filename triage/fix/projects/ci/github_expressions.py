"""Evaluates GitHub's `${{ }}` expressions, as far as is possible outside a workflow run."""

import json
import re
from collections.abc import Mapping
from functools import cache
from typing import Any

from lark import Lark, LarkError, Token, Tree

from triage.fix.projects.directory import flatten_list, format_scalar
from triage.fix.projects.shell_text import UNKNOWN_VALUE

_EXPRESSION = re.compile(r"\$\{\{(.{0,2000}?)\}\}(?!\})", re.DOTALL)
_GRAMMAR = r"""
    ?either: both | either "||" both
    ?both: comparison | both "&&" comparison
    ?comparison: term | comparison COMPARATOR term
    ?term: "!" term -> negation | value
    ?value: STRING -> string | NUMBER -> number | NAME -> name | "(" either ")"
          | NAME "(" (either ("," either)*)? ")" -> call
          | value "." NAME -> field | value "[" either "]" -> index
    COMPARATOR: "==" | "!=" | "<=" | ">=" | "<" | ">"
    STRING: /'([^']|'')*'/
    NUMBER: /-?\d+(\.\d+)?/
    NAME: /[A-Za-z_*][\w-]*/
    %ignore /\s+/
"""
_CONSTANTS = {"true": True, "false": False, "null": ""}

Contexts = Mapping[str, Any]  # such as `matrix` and `env`. A missing context, such as `secrets`, is unknown


class PartialContext(dict[str, str]):
    """A context whose missing fields are unknown, rather than empty."""


def interpolate(value: Any, contexts: Contexts) -> Any:
    """Evaluate the expressions in `value`, recursively. A value that cannot be determined becomes `UNKNOWN_VALUE`."""
    if isinstance(value, dict):
        return {key: interpolate(item, contexts) for key, item in value.items()}
    if isinstance(value, list):
        return [interpolate(item, contexts) for item in value]
    if not isinstance(value, str):
        return value

    def evaluate_match(match: re.Match[str]) -> Any:
        result = _evaluate_text(match[1], contexts)
        return UNKNOWN_VALUE if result is None else result

    first_match = _EXPRESSION.match(value)
    if first_match and first_match.end() == len(value):  # a lone expression may give a list or a map
        return evaluate_match(first_match)
    return _EXPRESSION.sub(lambda match: format_scalar(evaluate_match(match)), value)


def evaluate_condition(condition: Any, contexts: Contexts) -> bool:
    """Return True if a step with this `if` runs. A condition on a cache miss or on changed files is assumed true."""
    text = format_scalar(condition).strip().removeprefix("${{").removesuffix("}}")
    if not text or re.search(r"\.outputs\.(?!cache-hit *== *'true')", text):
        return True
    return bool(_evaluate_text(text, contexts))


@cache
def _build_parser() -> Lark:
    return Lark(_GRAMMAR, start="either", parser="lalr")


def _evaluate_text(text: str, contexts: Contexts) -> Any:
    try:
        return _evaluate(_build_parser().parse(text), contexts)
    except LarkError, ValueError, IndexError, RecursionError:
        return None


def _evaluate(node: Tree[Token] | Token, contexts: Contexts) -> Any:
    """Evaluate `node`. Return None if its value is unknown."""
    if isinstance(node, Token):
        return str(node)
    parts = [_evaluate(child, contexts) for child in node.children]
    match node.data:
        case "either":
            return parts[0] or parts[1]
        case "both":
            return parts[0] and parts[1]
        case "negation":
            return not parts[0]
        case "comparison":
            return _compare(*parts)
        case "string":
            return parts[0][1:-1].replace("''", "'")
        case "number":
            return json.loads(parts[0])
        case "name":
            return _CONSTANTS.get(parts[0], contexts.get(parts[0]))
        case "call":
            return _call_function(parts[0].lower(), parts[1:])
    owner, key = parts
    if isinstance(owner, PartialContext):
        return owner.get(format_scalar(key))
    if isinstance(owner, dict):
        return owner.get(format_scalar(key), "")
    return "" if owner == "" else None


def _compare(left: Any, comparator: str, right: Any) -> bool:
    if comparator in ("==", "!="):
        is_equal = (format_scalar(left).lower() == format_scalar(right).lower()) or not (left or right)
        return is_equal == (comparator == "==")
    difference = float(format_scalar(left)) - float(format_scalar(right))
    if difference == 0:
        return "=" in comparator
    return (difference < 0) == comparator.startswith("<")


def _call_function(function: str, arguments: list[Any]) -> Any:
    texts = [format_scalar(argument).lower() for argument in arguments]
    match function:
        case "success" | "always":
            return True
        case "failure" | "cancelled":
            return False
        case "contains" if isinstance(arguments[0], list):
            return texts[1] in [format_scalar(item).lower() for item in flatten_list(arguments[0])]
        case "contains":
            return texts[1] in texts[0]
        case "startswith":
            return texts[0].startswith(texts[1])
        case "endswith":
            return texts[0].endswith(texts[1])
        case "fromjson":
            return json.loads(format_scalar(arguments[0]))
        case "format" if None not in arguments:
            return re.sub(
                r"\{(\d+)\}", lambda match: format_scalar(arguments[int(match[1]) + 1]), format_scalar(arguments[0])
            )
    return None
