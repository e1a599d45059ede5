"""Text that is hashed into stored keys, or parsed back from tickets and PRs.

Rewording any of it would post comments twice or orphan tickets.
"""

import ast
from typing import get_args

from tests.support import ROOT
from triage.domain.events import Focus
from triage.domain.hashing import compute_digest
from triage.features.reviews import policy
from triage.features.tickets import case_comments, metadata_block, templates
from triage.git import trailers
from triage.memory import markers
from triage.outputs import pull_request_body

HASH_FUNCTIONS = (compute_digest.__name__, "digest")


def list_hashed_literals(source):
    """Return the string literals in the arguments of each call to the hash function."""
    literals = []
    for call in ast.walk(ast.parse(source)):
        if isinstance(call, ast.Call) and ast.unparse(call.func).rpartition(".")[2] in HASH_FUNCTIONS:
            constants = [node.value for node in ast.walk(call) if isinstance(node, ast.Constant)]
            literals += [value for value in constants if isinstance(value, str)]
    return literals


def test_hashed_strings_are_unchanged(assert_snapshot):
    literals = set()
    for path in (ROOT / "triage").rglob("*.py"):
        literals.update(list_hashed_literals(path.read_text()))
    hashed_strings = {
        "literals": sorted(literals),
        "review task kinds": get_args(policy.ReviewTaskKind),
        "severity focus": get_args(Focus),
        "example": compute_digest("a", "b"),
    }
    assert_snapshot("hashed_strings", hashed_strings)


def test_text_that_is_parsed_back_is_unchanged(assert_snapshot):
    parsed_text = {
        "marker": [markers._MARKER.pattern, *get_args(markers.MarkerKind)],
        "record": [metadata_block.HEADER, metadata_block.EFFORT, metadata_block.NO_FIX, metadata_block.UNKNOWN],
        "verdict": case_comments.UNCONFIRMED_LABEL,
        "ticket footer": templates.COMMAND_FOOTER,
        "ticket headings": list(templates._ISSUE_SECTION_PATTERNS),
        "second investigation": [
            case_comments._REVISED_CAUSE_LABEL,
            case_comments._REVISED_APPROACH_LABEL,
            case_comments._REVISED_EVIDENCE_LABEL,
        ],
        "pull request": [
            pull_request_body._DRAFT_NOTICE.pattern,
            pull_request_body._PROOF_RECORD.pattern,
            pull_request_body._TEST_RUNS_HEADING,
            pull_request_body._CLOSING_LINE.pattern,
        ],
        "commit trailers": [policy._TRAILER.pattern, trailers.COMMITTER],
    }
    assert_snapshot("parsed_text", parsed_text)
