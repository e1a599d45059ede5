"""The parts of a PR's body that later runs read and replace: its draft notice, and the record of its proof.

Code hosts store the record, so its format is append-only. It is one hidden line with URL-encoded fields:

    <!-- sweny proof 1 test_command=pytest+tests%2Ftest_cart.py&test_files=tests%2Ftest_cart.py&blocked=1 -->
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from urllib.parse import parse_qs, urlencode

from triage.domain.hashing import compute_digest
from triage.git.command import Git

_DRAFT_NOTICE = re.compile(r"\A> \*\*Draft\.\*\*.*(\n>.*)*\s*")
_PROOF_RECORD = re.compile(r"\n*^<!-- sweny proof 1 (?P<fields>[\w%+&=.~-]*) -->$", re.MULTILINE)
_TEST_RUNS_HEADING = "<details>\n<summary>The test runs</summary>"
_TEST_RUNS = re.compile(rf"\n*^{_TEST_RUNS_HEADING}\n[\s\S]*^</details>$", re.MULTILINE)
# Matches: "For @acme/shop.", "Fixes #7", "Fixes ENG-456 (https://…)" and "Ticket: https://…"
_CLOSING_LINE = re.compile(r"^(Fixes (#\d|[A-Z][\w-]*-[A-Z0-9]+\b)|Ticket: http|For @\w)", re.MULTILINE)
MAX_PATHS = 20
MAX_VALUE_LENGTH = 500  # characters


@dataclass(frozen=True)
class ProofRecord:
    """The data needed to rerun the proof of a PR's change without a model."""

    test_command: str = ""
    test_files: Sequence[str] = ()
    seen_input: str = ""
    blocked: bool = False  # the proof failed because of the environment, not the change
    sources: Sequence[str] = ()  # the files that a competing fix would change
    sources_hash: str = ""  # of those files on the base, when the change was proven

    def format_line(self, redact: Callable[[str], str]) -> str:
        fields = [("test_command", self.test_command), ("seen_input", self.seen_input)]
        fields += [("test_files", path) for path in self.test_files[:MAX_PATHS]]
        fields += [("sources", path) for path in self.sources[:MAX_PATHS]]
        stored_fields = [(name, redact(value)) for name, value in fields if 0 < len(value) <= MAX_VALUE_LENGTH]
        stored_fields.append(("sources_hash", self.sources_hash))
        if self.blocked:
            stored_fields.append(("blocked", "1"))
        return f"\n\n<!-- sweny proof 1 {urlencode(stored_fields, errors='replace')} -->"


def parse_proof_record(body: str) -> ProofRecord:
    """Parse the proof record in `body`. Return an empty record if there is none."""
    match = _find_last_record(_normalize_newlines(body))
    fields = parse_qs(match["fields"]) if match else {}
    return ProofRecord(
        test_command="".join(fields.get("test_command", ())),
        test_files=tuple(fields.get("test_files", ())),
        seen_input="".join(fields.get("seen_input", ())),
        blocked="blocked" in fields,
        sources=tuple(fields.get("sources", ())),
        sources_hash="".join(fields.get("sources_hash", ())),
    )


def hash_sources(git: Git, commit: str, paths: Sequence[str]) -> str:
    """Return a hash of the files at `paths` in `commit`."""
    if not paths:
        return ""
    return compute_digest(
        git("ls-tree", "--full-tree", commit, "--", *(f":(literal){path}" for path in paths[:MAX_PATHS]))
    )


def format_draft_notice(draft_reasons: Sequence[str]) -> str:
    return f"> **Draft.** {' '.join(draft_reasons)}\n\n" if draft_reasons else ""


def format_test_runs(runs: str) -> str:
    """Wrap `runs` in a collapsed `<details>` section."""
    return f"\n\n{_TEST_RUNS_HEADING}\n\n{runs}\n\n</details>" if runs else ""


def has_draft_notice(body: str) -> bool:
    """Return whether `body` has our draft notice. A draft without it was set by a user."""
    return bool(_DRAFT_NOTICE.match(body))


def split_body(body: str) -> tuple[str, str]:
    """Split `body` into its description and its footer: the closing lines and any text that users added below them.

    The draft notice, the test runs and the proof record are in neither.
    """
    text = _DRAFT_NOTICE.sub("", _normalize_newlines(body))
    footer = ""
    if record := _find_last_record(text):
        footer = text[record.end() :]
        text = text[: record.start()]
    elif closing := _CLOSING_LINE.search(text):
        footer = f"\n\n{text[closing.start() :]}"
        text = text[: closing.start()].rstrip()
    return _TEST_RUNS.sub("", text), footer


def _normalize_newlines(body: str) -> str:
    """Convert CRLF, which a body edited in a browser has, to LF."""
    return body.replace("\r\n", "\n")


def _find_last_record(body: str) -> re.Match[str] | None:
    """Find the last proof record in `body`, since the test output above it could contain a similar line."""
    records = list(_PROOF_RECORD.finditer(body))
    return records[-1] if records else None
