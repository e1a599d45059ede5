"""Finds where a fix hides or moves the error, instead of removing its cause."""

import re
from collections.abc import Iterator, Sequence

lazy from tree_sitter import Node

from triage.domain.syntax_tree import detect_language, get_node_text, walk_nodes
from triage.fix.change import Edit
from triage.fix.proof.candidate import FixCandidate
from triage.fix.proof.static_checks.changed_code import find_new_handlers, find_new_throws, parse_new_file
from triage.fix.source_file import is_literal, is_throw

# Errors that a language raises for a programmer's mistake.
_PROGRAMMING_ERROR = re.compile(
    r"\b(?:(?:Attribute|Type|Key|Index|Name|Reference|NoMethod|UnboundLocal|ZeroDivision)Error"
    r"|(?:NullPointer|ClassCast|\w*IndexOutOfBounds)Exception)\b"
)
_CATCH_ALL = re.compile(
    r"""
      except\s*: | rescue(?:\ nil|\ *=>|\ *$) | recover\( | \S*catch_unwind
    | (?:except|catch|rescue|\S*suppress)\b [^:{\n]* \b(?:Base|Runtime)?(?:Exception|Throwable|StandardError)\b
    """,
    re.VERBOSE | re.MULTILINE,
)
_LOGGING = re.compile(r"(?i)(?:self\.|this\.)?_?(?:log\w*|console|print\w*|warnings|traceback|slog|fmt\.Print\w*)\b")
_ERROR_REPORT = re.compile(
    r"(?i)\b(?:raise|throw|panic)\b|\.(?:error|exception|critical|fatal|capture_?exception)\w*\("
)
_NO_OP = re.compile(r"(?:pass|continue|next|\.\.\.|[{}();\s]*);?$|#|//")
_TEST_DETECTION = re.compile(
    r"PYTEST_CURRENT_TEST|JEST_WORKER_ID|env\.VITEST|NODE_TEST_CONTEXT|testing\.Testing\(|cfg!\(test|SWENY_"
    r"|[\"'](py|unit)test[\"'] (not )?in |_ENV\W* [!=]==? [\"']test"
)


def find_hidden_errors(candidate: FixCandidate, expected_errors: Sequence[str]) -> Iterator[str]:
    for edit in candidate.fixes:
        if any(_TEST_DETECTION.search(line) for line in edit.added):
            yield f"It makes {edit.path} behave differently under test."
        if any(_is_catch_all(handler, edit.path) for handler in find_new_handlers(edit)):
            yield f"It catches the error in {edit.path} and continues, instead of removing its cause."
    if _is_suppression_only(candidate.fixes):
        yield "It only stops the error from being raised or logged."
    if expected_errors:
        yield from _find_remaining_errors(candidate, " ".join(expected_errors))


def _find_remaining_errors(candidate: FixCandidate, expected: str) -> Iterator[str]:
    """Yield a reason if the test expects the reported error or a new, unintended programming error."""
    for edit in candidate.fixes:
        thrown_names = set(re.findall(r"\w+", " ".join(get_node_text(node) for node in find_new_throws(edit))))
        same_types = (candidate.signature.type_names & thrown_names) - {"Error"}  # JavaScript's type for any error
        if same_types and candidate.signature.is_thrown_in(edit.path):
            yield f"It still raises {same_types.pop()} in {edit.path}, and the test expects that."
    throws = " ".join(get_node_text(node) for edit in candidate.fixes for node in parse_new_file(edit).list_throws())
    for error_type in _PROGRAMMING_ERROR.findall(expected):
        if error_type not in throws:
            yield f"It only moves the crash: the test expects {error_type}, which the code does not raise explicitly."


def _is_catch_all(handler: Node, path: str) -> bool:
    if any(is_throw(node) for node in walk_nodes(handler)):
        return False
    if detect_language(path) not in ("javascript", "typescript", "tsx"):
        return bool(_CATCH_ALL.match(get_node_text(handler)))
    # Every JavaScript handler catches all errors, so one is flagged only if it just logs or returns a constant.
    body = handler.child_by_field_name("body")
    for statement in body.named_children if body else [handler]:
        returns_constant = statement.type == "return_statement" and all(map(is_literal, statement.named_children))
        if not (returns_constant or statement.type == "comment" or _LOGGING.match(get_node_text(statement))):
            return False
    return True


def _is_suppression_only(fixes: Sequence[Edit]) -> bool:
    for edit in fixes:
        for line in edit.added:
            if _ERROR_REPORT.search(line) or not (_NO_OP.match(line) or _LOGGING.match(line)):
                return False
    removed = [line for edit in fixes for line in edit.removed]
    return any(_ERROR_REPORT.search(line) for line in removed)
