"""Compares the syntax tree of a changed file with its version on the base."""

import re
from collections import Counter
from collections.abc import Sequence

lazy from tree_sitter import Node

from triage.domain.syntax_tree import get_node_text
from triage.fix.change import Edit
from triage.fix.source_file import (
    SourceFile,
    get_callee,
    normalize_text,
)


def find_new_tests(edit: Edit) -> list[Node]:
    old_names = {name for name, _ in parse_old_file(edit).list_tests()}
    tests = []
    for name, node in parse_new_file(edit).list_tests():
        is_titled_call = bool(get_callee(node))
        if name not in old_names and (is_titled_call or re.search(r"(?i)^test|@Test", name + get_node_text(node))):
            tests.append(node)
    return tests


def find_new_throws(edit: Edit) -> list[Node]:
    """Return the throws that `edit` adds. If their count did not grow, they were only reworded or moved."""
    before = parse_old_file(edit).list_throws()
    after = parse_new_file(edit).list_throws()
    if len(after) <= len(before):
        return []
    return subtract_nodes(after, before)


def find_new_handlers(edit: Edit) -> list[Node]:
    """Return the error handlers that `edit` adds. A handler whose body changed is not new."""
    before = parse_old_file(edit).list_handlers()
    after = parse_new_file(edit).list_handlers()
    new_first_lines = Counter(map(_get_first_line, after)) - Counter(map(_get_first_line, before))
    return [node for node in subtract_nodes(after, before) if _get_first_line(node) in new_first_lines]


def subtract_nodes(nodes: Sequence[Node], other_nodes: Sequence[Node]) -> list[Node]:
    extra = Counter(map(normalize_text, nodes)) - Counter(map(normalize_text, other_nodes))
    return [node for node in nodes if normalize_text(node) in extra]


def parse_old_file(edit: Edit) -> SourceFile:
    return SourceFile(edit.path, edit.old_text)


def parse_new_file(edit: Edit) -> SourceFile:
    return SourceFile(edit.path, edit.new_text)


def _get_first_line(node: Node) -> str:
    return get_node_text(node).partition("\n")[0]
