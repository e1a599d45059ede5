"""Finds the tests, assertions, throws and error handlers in a source file, in any language that has a grammar."""

import re
from collections.abc import Iterator

lazy from tree_sitter import Node

from triage.domain import syntax_tree
from triage.domain.syntax_tree import get_node_text, walk_nodes

_CALLS = (
    "call",
    "call_expression",
    "function_call_expression",
    "invocation_expression",
    "macro_invocation",
    "member_call_expression",
    "method_invocation",
    "scoped_call_expression",
)
_ARGUMENTS = ("argument_list", "arguments", "token_tree", "value_arguments")
_LITERALS = re.compile(r"true|false|none|null|nil|undefined|integer|float|number|string|\w+_literal(?<!func_literal)")
_THROWS = ("raise_statement", "throw_statement", "throw_expression")
_HANDLERS = ("except_clause", "catch_clause", "catch_block", "rescue", "rescue_modifier")

_ASSERTION_CALL = re.compile(
    r"""
      (?i:assert|expect|should|refute|verify|snapshot|equal|must_|wont_)   # self.assertEqual, expect(x).toBe
    | \b(?:raises|warns|throws|rejects|fail|flunk|ok)$                     # pytest.raises
    | ^(?:\w{1,4}|require)\.                                               # t.Errorf, t.same, require.NoError
      (?i:error|fatal|fail|same|strict|not|is|has|true|false|match|type|like|throws|resolve|reject|no|nil|len
          |contains|empty|panics|doesNot)\w*$
    """,
    re.VERBOSE,
)
_ASSERTION_NAMES = ("should", "should_panic")  # total.should.be.ok, #[should_panic]
_THROWING_CALL = re.compile(r"raise|panic|(?:errors|fmt)\.(?:New|Errorf)|(?:Promise\.)?reject|Err|bail")
_HANDLER_CALL = re.compile(r"(?:contextlib\.)?suppress|recover|(?s:.*)\.catch|(?:\w+::)*catch_unwind")


class SourceFile:
    """A parsed source file. If its language has no grammar, every query returns an empty result."""

    def __init__(self, path: str, text: str) -> None:
        self.path = path
        self.root = syntax_tree.parse_source(path, text)

    def list_tests(self) -> list[tuple[str, Node]]:
        """Return the name and node of each candidate test, smallest first: functions, and calls like `it("…", …)`."""
        nodes = sorted(self._find_nodes(*syntax_tree.FUNCTION_KINDS, *_CALLS), key=lambda node: len(node.text or b""))
        return [(name, _include_decorators(node)) for node in nodes if (name := _get_test_name(node))]

    def get_functions(self) -> dict[str, Node]:
        nodes = self._find_nodes(*syntax_tree.FUNCTION_KINDS)
        return {syntax_tree.parse_function(node).name or "": node for node in nodes}

    def list_assertions(self) -> list[Node]:
        return find_assertions(self.root) if self.root else []

    def list_throws(self) -> list[Node]:
        """Return the nodes that throw or return a new error. Rethrowing a caught error does not count."""
        nodes = self._find_nodes(*_THROWS, *_CALLS)
        return [
            node for node in nodes if is_throw(node) and not re.fullmatch(r"(raise|throw) ?\w*;?", get_node_text(node))
        ]

    def list_handlers(self) -> list[Node]:
        """Return the clauses and calls that catch errors."""
        nodes = self._find_nodes(*_HANDLERS, *_CALLS)
        return [node for node in nodes if is_handler(node)]

    def _find_nodes(self, *kinds: str) -> list[Node]:
        return syntax_tree.find_nodes(self.root, self.path, kinds) if self.root else []


def iter_calls(node: Node) -> Iterator[Node]:
    return (child_node for child_node in walk_nodes(node) if child_node.type in _CALLS)


def get_callee(call: Node) -> str:
    """Return the text of `call` before its arguments, such as `self.assertEqual`, or "" if it is not a call."""
    if call.type not in _CALLS:
        return ""
    ends = [child.start_byte for child in call.children if child.type in (*_ARGUMENTS, "block", "do_block")]
    length = min(ends, default=call.end_byte) - call.start_byte
    return (call.text or b"")[:length].decode(errors="replace").strip().removesuffix("!")


def find_assertions(node: Node) -> list[Node]:
    """Return the assertions under `node`, except those that check only constants."""
    return [child_node for child_node in walk_nodes(node) if _is_assertion(child_node)]


def is_handler(node: Node) -> bool:
    return node.type in _HANDLERS or bool(_HANDLER_CALL.fullmatch(get_callee(node)))


def is_throw(node: Node) -> bool:
    return node.type in _THROWS or bool(_THROWING_CALL.fullmatch(get_callee(node)))


def is_literal(node: Node) -> bool:
    """Return True if `node` is a constant or an empty collection."""
    if node.type in ("composite_literal", "dictionary", "list", "object", "array", "hash"):
        return bool(re.fullmatch(r"\[\]|\{\}", get_node_text(node)))
    has_interpolation = any(child.type == "interpolation" for child in node.named_children)
    return bool(_LITERALS.fullmatch(node.type)) and not has_interpolation


def normalize_text(node: Node) -> str:
    """Return the text of `node` without the whitespace and punctuation that a formatter may change."""
    return re.sub(r"""[\s,;'"]""", "", get_node_text(node))


def _is_assertion(node: Node) -> bool:
    if node.type == "assert_statement":
        return not is_literal(node.named_children[0]) or get_node_text(node.named_children[0]).lower() in ("false", "0")
    if node.type.endswith("identifier"):
        return get_node_text(node) in _ASSERTION_NAMES
    callee = get_callee(node)
    if not callee:
        return False
    arguments = _get_arguments(node)
    if node.type == "call_expression" and any(get_node_text(argument) == "t" for argument in arguments):
        return True  # a helper that receives the test object can fail the test
    if not _ASSERTION_CALL.search(callee) or re.search(r"\.(assertions|hasAssertions)$", callee):
        return False
    if callee.startswith("expect("):  # `expect(total)` is checked on its own, without the rest of its chain
        return False
    is_failure_call = re.search(r"(?i)fail|flunk|fatal|error", callee)
    is_chained = "(" in callee  # request(app).get("/").expect(200)
    return bool(is_failure_call or is_chained or not arguments) or not all(map(is_literal, arguments))


def _get_arguments(call: Node) -> list[Node]:
    argument_lists = [child for child in call.children if child.type in _ARGUMENTS]
    return argument_lists[0].named_children if argument_lists else []


def _include_decorators(node: Node) -> Node:
    if node.parent and node.parent.type == "decorated_definition":
        return node.parent
    return node


def _get_test_name(node: Node) -> str | None:
    if node.type not in _CALLS:
        return syntax_tree.parse_function(node).name
    arguments = _get_arguments(node)
    has_body = any(
        child_node.type in (*syntax_tree.FUNCTION_KINDS, "do_block") for child_node in [*node.children, *arguments]
    )
    if has_body and arguments and "string" in arguments[0].type:
        return get_node_text(arguments[0])[1:-1]
    return None
