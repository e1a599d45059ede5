"""Parses a source file with tree-sitter, choosing the grammar by the file's name, and finds its functions."""

import importlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import PurePosixPath

lazy from tree_sitter import Language, Node, Parser, Query, QueryCursor

_LANGUAGES = {
    "c_sharp": ".cs",
    "go": ".go",
    "java": ".java",
    "javascript": ".js .jsx .mjs .cjs",
    "kotlin": ".kt .kts",
    "php": ".php",
    "python": ".py",
    "ruby": ".rb .rake",
    "rust": ".rs",
    "tsx": ".tsx",
    "typescript": ".ts .mts .cts",
}
_LANGUAGE_BY_SUFFIX = {suffix: language for language, suffixes in _LANGUAGES.items() for suffix in suffixes.split()}
# The packages that contain several grammars, and the function that returns the required one.
_LOADERS = {
    "php": ("tree_sitter_php", "language_php"),
    "tsx": ("tree_sitter_typescript", "language_tsx"),
    "typescript": ("tree_sitter_typescript", "language_typescript"),
}
FUNCTION_KINDS = (
    "anonymous_function",
    "arrow_function",
    "compact_constructor_declaration",
    "constructor_declaration",
    "func_literal",
    "function_declaration",
    "function_definition",
    "function_expression",
    "function_item",
    "generator_function",
    "generator_function_declaration",
    "local_function_statement",
    "method",
    "method_declaration",
    "method_definition",
    "singleton_method",
)
# An anonymous function takes the name of its assignment target. Maps the parent's kind to the target's field.
_NAME_FIELD_BY_PARENT = {
    "assignment_expression": "left",
    "field_definition": "property",
    "pair": "key",
    "public_field_definition": "name",
    "variable_declarator": "name",
}


@dataclass(frozen=True, slots=True)
class Function:
    name: str | None  # None for a callback
    lines: range  # 1-based, starting at the line with the name


def detect_language(path: str) -> str | None:
    """Return the grammar name for `path`, such as "python" or "tsx", or None."""
    return _LANGUAGE_BY_SUFFIX.get(PurePosixPath(path).suffix.lower())


def parse_source(path: str, text: str) -> Node | None:
    """Return the root of the syntax tree, or None without a grammar. A syntax error affects only its own nodes."""

    language = detect_language(path)
    if language is None:
        return None
    return Parser(_load_grammar(language)).parse(text.encode(errors="replace")).root_node


def find_nodes(root: Node, path: str, kinds: Sequence[str]) -> list[Node]:
    """Return the nodes of `kinds` in source order. A kind that the file's grammar lacks matches nothing."""

    query = _compile_query(str(detect_language(path)), tuple(kinds))
    if query is None:
        return []
    nodes = QueryCursor(query).captures(root).get("node", [])
    return sorted(nodes, key=lambda node: (node.start_byte, -node.end_byte))


def walk_nodes(node: Node) -> Iterator[Node]:
    """Yield `node` and all of its named descendants in source order."""
    stack = [node]
    while stack:
        current = stack.pop()
        yield current
        stack.extend(reversed(current.named_children))


def get_node_text(node: Node | None) -> str:
    if node is None or node.text is None:
        return ""
    return node.text.decode(errors="replace")


def get_line_range(node: Node) -> range:
    """Return the 1-based line numbers that `node` spans."""
    return range(node.start_point[0] + 1, node.end_point[0] + 2)


def list_functions(path: str, text: str) -> list[Function]:
    """Return every function in the file. A nested function follows its parent."""
    root = parse_source(path, text)
    if root is None:
        return []
    return [parse_function(node) for node in find_nodes(root, path, FUNCTION_KINDS)]


def parse_function(node: Node) -> Function:
    """Return the name and lines of `node`, whose kind is one of `FUNCTION_KINDS`."""
    lines = get_line_range(node)
    name = node.child_by_field_name("name")
    if name is None and node.parent and node.parent.type in _NAME_FIELD_BY_PARENT:
        name = node.parent.child_by_field_name(_NAME_FIELD_BY_PARENT[node.parent.type])
    identifiers = re.findall(r"[\w$]+[?!]?", get_node_text(name))
    if name is None or not identifiers:
        return Function(None, lines)
    return Function(identifiers[-1], range(get_line_range(name).start, lines.stop))


def find_enclosing_function(path: str, text: str, line: int) -> Function | None:
    """Return the innermost named function that contains `line`, or None."""
    enclosing = [function for function in list_functions(path, text) if function.name and line in function.lines]
    return enclosing[-1] if enclosing else None


@cache
def _load_grammar(language: str) -> Language:

    package, loader = _LOADERS.get(language, (f"tree_sitter_{language}", "language"))
    return Language(getattr(importlib.import_module(package), loader)())


@cache
def _compile_query(language: str, kinds: tuple[str, ...]) -> Query | None:

    grammar = _load_grammar(language)
    patterns = [f"({kind})" for kind in kinds if grammar.id_for_node_kind(kind, True)]
    return Query(grammar, f"[{' '.join(patterns)}] @node") if patterns else None
