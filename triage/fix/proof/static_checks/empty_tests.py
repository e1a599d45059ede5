"""Analyzes the new test: its assertions, its error handlers and the errors that it expects."""

import re
from collections.abc import Iterator, Sequence

lazy from tree_sitter import Node

from triage.domain.syntax_tree import FUNCTION_KINDS, get_node_text, walk_nodes
from triage.fix.change import Edit, is_test
from triage.fix.proof.candidate import FixCandidate
from triage.fix.proof.static_checks.changed_code import find_new_handlers, find_new_tests, parse_new_file
from triage.fix.source_file import SourceFile, find_assertions, get_callee, is_handler, iter_calls
from triage.fix.testing.results import FailedTest

MAX_HELPER_FILES = 30

_EXPECTS_ERROR = re.compile(
    r"(?<!not\.)(?<!Not)(?<!not_to )(?<!nothing_)(?i:raises|raise_error|throws?|rejects|panics)|should_panic"
    r"|\b(?:require|assert)\.(?:Error|EqualError)|\berr == nil\b"
)
_EXPECTS_NO_ERROR = re.compile(r"(?i)doesNot(?:Throw|Reject)|NotPanics|nothing_raised|\bnot[._].*(?:throw|raise)")


def find_test_bodies(candidate: FixCandidate, reproducing: Sequence[FailedTest]) -> list[Node]:
    """Return the nodes of the `reproducing` tests or, if their names match none, of all the new tests.

    The result is empty if the change only adds data for an existing test.
    """
    edits = [edit for edit in candidate.tests if edit.path in candidate.test_files]
    matched_nodes = [node for edit in edits for node in _match_failed_tests(edit, reproducing)]
    new_nodes = [node for edit in edits for node in find_new_tests(edit)]
    scripts = [root for edit in edits if edit.old is None and (root := parse_new_file(edit).root)]
    # A name may also match an existing group, such as a `describe`, to which a new test was added.
    new_texts = {node.text for node in new_nodes}
    matched_new_nodes = [node for node in matched_nodes if node.text in new_texts]
    return matched_new_nodes or new_nodes or matched_nodes or scripts


def _match_failed_tests(edit: Edit, failed: Sequence[FailedTest]) -> Iterator[Node]:
    """Yield, for each test in `failed`, the smallest node whose name is part of that test's name."""
    tests = parse_new_file(edit).list_tests()
    for failure in failed:
        for name, node in tests:
            if re.search(rf"(?<!\w){re.escape(name)}(?!\w)", failure.name):
                yield node
                break


def find_empty_tests(candidate: FixCandidate, bodies: Sequence[Node]) -> Iterator[str]:
    for edit in candidate.tests:
        if edit.path in candidate.test_files and any(_is_unchecked(handler) for handler in find_new_handlers(edit)):
            yield f"The test in {edit.path} catches an error, and asserts nothing about it."
    assertions = [assertion for body in bodies for assertion in find_assertions(body)]
    if bodies and not assertions and not _has_asserting_helper(candidate, bodies):
        yield "The test asserts no outcome, so it cannot distinguish a fix from a suppressed error."
    only_asserts_no_error = assertions and all(
        _EXPECTS_NO_ERROR.search(_get_statement_text(node)) for node in assertions
    )
    if only_asserts_no_error and any(find_new_handlers(edit) for edit in candidate.fixes):
        yield "The fix catches the error, and the test asserts only that nothing is thrown."
    for name in _find_unused_new_functions(candidate):
        if any(re.search(rf"\b{name}\b", get_node_text(body)) for body in bodies):
            yield f"The test exercises {name}, which is new and which nothing else uses."


def find_expected_errors(bodies: Sequence[Node]) -> list[str]:
    """Return the text of each check that expects an error."""
    expected = []
    for body in bodies:
        checks = [get_node_text(node) for node in walk_nodes(body) if node.type == "binary_expression"]
        checks += [_get_statement_text(node) for node in find_assertions(body)]
        expected += [text for text in checks if _EXPECTS_ERROR.search(text) and not _EXPECTS_NO_ERROR.search(text)]
        for node in walk_nodes(body):
            # A handler that fails the test expects no error.
            if (
                is_handler(node)
                and find_assertions(node)
                and not re.search(r"(?i)\b(fail|flunk)\b", get_node_text(node))
            ):
                expected.append(get_node_text(node))
    return expected


def _is_unchecked(handler: Node) -> bool:
    """Return True if a test's `handler` does not assert, store the error or end the test."""
    if get_callee(handler) == "recover":  # Go: the function around it is the handler
        while handler.parent and handler.type not in FUNCTION_KINDS:
            handler = handler.parent
    elif arguments := handler.child_by_field_name("arguments"):  # promise.catch(…)
        handler = arguments
        if re.fullmatch(r"\((?:done|t\.\w+|\(?(\w+)\)? => \1)\)", get_node_text(arguments)):
            return False
    stores_error = any("assignment" in node.type for node in walk_nodes(handler))
    forwards_error = re.search(r"\b(?:done|reject|append|push|skip|skipTest)\(|\{\s*throw\b", get_node_text(handler))
    return not (stores_error or forwards_error or find_assertions(handler))


def _has_asserting_helper(candidate: FixCandidate, bodies: Sequence[Node]) -> bool:
    callees = {get_callee(call).rpartition(".")[2] for body in bodies for call in iter_calls(body)}
    names = sorted(name for name in callees if name.isidentifier())
    if not names:
        return False
    definition = rf"\b(def|function|func|fn|const|let|var|void)\b[^=]*\b({'|'.join(names)})\b"
    paths = [path for path, _, _ in candidate.tree.grep(definition, regex=True) if is_test(path)]
    for path in list(dict.fromkeys([*candidate.test_files, *paths]))[:MAX_HELPER_FILES]:
        functions = SourceFile(path, candidate.tree.read(path)).get_functions()
        if any(find_assertions(functions[name]) for name in names if name in functions):
            return True
    return False


def _find_unused_new_functions(candidate: FixCandidate) -> Iterator[str]:
    if candidate.signature.frame:  # the trace already shows that the test runs the failing code
        return
    for edit in candidate.fixes:
        for name in parse_new_file(edit).get_functions():
            # The runtime calls names such as __len__ implicitly.
            if name.isidentifier() and not name.startswith("__") and name not in edit.old_text:
                referencing_paths = [
                    path for path, _, _ in candidate.tree.grep(rf"\b{name}\b", regex=True) if not is_test(path)
                ]
                if len(referencing_paths) <= 1:
                    yield name


def _get_statement_text(assertion: Node) -> str:
    """Return the text of `assertion` with the rest of its chain, as in `expect(load).not.toThrow()`."""
    while assertion.parent and assertion.parent.type in ("member_expression", "call_expression", "call"):
        assertion = assertion.parent
    return get_node_text(assertion)
