"""Evaluates edge expressions in CEL. As in JSON, integers and floats are one number type; an absent field is null."""

import operator
import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

from celpy import Environment, celtypes
from celpy.adapter import json_to_cel
from celpy.celparser import CELParseError
from celpy.evaluation import Activation, CELEvalError, Evaluator, base_functions
from lark import Token, Tree

from triage.domain.text import to_single_line
from triage.domain.tools import Json
from triage.engine.json_paths import is_json_equal
from triage.errors import TriageError, suggest_close_match

MAX_LENGTH = 2000
Reference = tuple[str, ...]  # a name, and the fields selected from it

_MACROS = ("all", "exists", "exists_one", "filter", "map")  # their first argument binds a variable
_FUNCTIONS = (*base_functions, *_MACROS, "has", "dyn")
# Matches a string literal, which must stay unchanged, or SWEny's presence test: exists analyze.url
_LITERAL_OR_EXISTS = re.compile(
    r"""'(?:\\.|[^'\\])*' | "(?:\\.|[^"\\])*" | (?<![\w.]) exists \s+ (?P<path>\w+(?:\.\w+)+)""", re.VERBOSE
)


class ExpressionError(TriageError):
    pass


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _wrap_ordering_operator(compare: Callable[[Any, Any], bool]) -> Callable[[Any, Any], bool]:
    def compare_operands(left: Any, right: Any) -> bool:
        if isinstance(left, bool) or isinstance(right, bool):
            raise TypeError("true and false have no order")
        return compare(left, right)

    return compare_operands


def _is_in(item: Any, container: Any) -> bool:
    if not isinstance(container, list | dict):
        raise TypeError("`in` needs a list or a map")
    return any(is_json_equal(item, member) for member in container)


_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "==": is_json_equal,
    "!=": lambda left, right: not is_json_equal(left, right),
    "<=": _wrap_ordering_operator(operator.le),
    ">=": _wrap_ordering_operator(operator.ge),
    "<": _wrap_ordering_operator(operator.lt),
    ">": _wrap_ordering_operator(operator.gt),
    "in": _is_in,
}


class _NullDefaultMap(celtypes.MapType):
    def __missing__(self, key: str) -> None:
        return None


class _Evaluator(Evaluator):
    def sub_evaluator(self, ast: Tree[Any]) -> Evaluator:
        return _Evaluator(ast, self.activation)

    def macro_has_eval(self, exprlist: Tree[Any]) -> celtypes.BoolType:
        value = self.visit_children(exprlist)[0]
        return celtypes.BoolType(value is not None and not isinstance(value, CELEvalError))


def _to_cel(value: Any) -> Any:
    if isinstance(value, dict):
        return _NullDefaultMap({_to_cel(key): _to_cel(item) for key, item in value.items()})
    if isinstance(value, list | tuple):
        return celtypes.ListType(map(_to_cel, value))
    return celtypes.DoubleType(value) if _is_number(value) and abs(value) >= 2**63 else json_to_cel(value)


def _to_python(value: Any) -> Any:
    if isinstance(value, dict):
        return {_to_python(key): _to_python(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_to_python, value))
    if isinstance(value, celtypes.BoolType | bool):
        return bool(value)
    for python_type in (int, float, str):
        if isinstance(value, python_type):
            return python_type(value)
    return value


def _wrap_operator(symbol: str, function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def apply_operator(left: Any, right: Any) -> Any:
        for operand in (left, right):
            if isinstance(operand, CELEvalError):
                return operand
        left = _to_python(left)
        right = _to_python(right)
        try:
            if symbol in ("*", "/") and not (_is_number(left) and _is_number(right)):
                raise TypeError
            return _to_cel(function(left, right))
        except TypeError, ArithmeticError:
            operand_texts = [
                "null" if operand is None else to_single_line(repr(operand), 40) for operand in (left, right)
            ]
            return CELEvalError(f"{operand_texts[0]} {symbol} {operand_texts[1]} is undefined", TypeError, None)

    return apply_operator


_ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
_OPERATORS = {
    f"_{symbol}_": _wrap_operator(symbol, function) for symbol, function in (_COMPARISONS | _ARITHMETIC).items()
}


@cache  # an expression is parsed when it is checked, and again when it is evaluated
def _parse_expression(expression: str) -> Tree[Any]:
    source = _LITERAL_OR_EXISTS.sub(lambda match: f"has({match['path']})" if match["path"] else match[0], expression)
    try:
        return Environment().compile(source)
    except CELParseError as error:
        column_suffix = f" at column {error.column}" if error.column else ""
        raise ExpressionError(
            f"The expression {to_single_line(expression, 100)!r} is not valid CEL{column_suffix}: use ==, &&, || and !."
        ) from error


def evaluate_expression(expression: str, variables: Json) -> bool:
    tree = _parse_expression(expression)
    error_prefix = f"Cannot route by {to_single_line(expression, 200)!r}"
    try:
        cel_variables = {
            name: _to_cel(variables[name]) for name, *_ in _iterate_references(tree, frozenset()) if name in variables
        }
        value = _Evaluator(tree, Activation(functions=_OPERATORS)).evaluate(cel_variables)
    except Exception as error:  # the library raises many exception types
        reason = to_single_line(str(error.args[0] if error.args else error), 200)
        raise ExpressionError(f"{error_prefix} ({reason}): test a field that may be absent with has().") from error
    if not isinstance(value, celtypes.BoolType | bool):
        raise ExpressionError(f"{error_prefix}, which is neither true nor false: compare the value with something.")
    return bool(value)


def find_references(expression: str) -> list[Reference]:
    """Return the references that `expression` reads. Raise `ExpressionError` if it is invalid."""
    if len(expression) > MAX_LENGTH:
        raise ExpressionError(f"The expression is over {MAX_LENGTH:,} characters: split it into several edges.")
    try:
        return list(_iterate_references(_parse_expression(expression), frozenset()))
    except RecursionError as error:
        raise ExpressionError("The expression nests too deeply: simplify it.") from error


def _iterate_references(tree: Tree[Any], bound_names: frozenset[str]) -> Iterator[Reference]:
    if reference := _parse_reference(tree):
        is_type = len(reference) == 1 and reference[0] in base_functions  # as in type(x) == string
        if reference[0] not in bound_names and not is_type:
            yield reference
        return
    subtrees = [child for child in tree.children if isinstance(child, Tree)]
    if tree.data in ("member_dot_arg", "ident_arg"):
        function = next(str(child) for child in tree.children if isinstance(child, Token))
        if function not in _FUNCTIONS:
            raise ExpressionError(f"CEL has no function {function!r}.{suggest_close_match(function, _FUNCTIONS)}")
        if function in _MACROS and len(subtrees) == 2:
            yield from _iterate_references(subtrees.pop(0), bound_names)
            arguments = subtrees[0].children
            if len(arguments) != 2 or len(variable := _parse_reference(arguments[0])) != 1:
                raise ExpressionError(f"{function}() takes a variable and an expression: {function}(x, x.size > 0).")
            bound_names |= set(variable)
    for subtree in subtrees:
        yield from _iterate_references(subtree, bound_names)


def _unwrap(tree: Tree[Any]) -> Tree[Any]:
    """Skip the single-child nodes that the grammar wraps around a value, one per precedence level."""
    while len(tree.children) == 1 and isinstance(tree.children[0], Tree):
        tree = tree.children[0]
    return tree


def _parse_reference(tree: Tree[Any]) -> Reference:
    """Return the names in a selection such as `a.b['c']`, or an empty tuple for any other tree."""
    tree = _unwrap(tree)
    if tree.data == "ident":
        return (str(tree.children[0]),)
    if tree.data not in ("member_dot", "member_index") or not (parent_reference := _parse_reference(tree.children[0])):
        return ()
    if tree.data == "member_dot":
        return (*parent_reference, str(tree.children[1]))
    index = next(iter(_unwrap(tree.children[1]).children), None)
    return (*parent_reference, index[1:-1]) if isinstance(index, Token) and index.type == "STRING_LIT" else ()
