"""Verifies a model's citations against the repository and the model's input."""

import json
import re
from collections.abc import Sequence
from itertools import chain
from textwrap import dedent

from triage.domain.events import Frame
from triage.domain.text import shorten, to_single_line
from triage.domain.tools import Json
from triage.errors import ServiceError
from triage.evidence.bundle import EvidenceBundle
from triage.evidence.code_index import CodeIndex
from triage.evidence.history import get_history
from triage.evidence.locate import find_frame_files
from triage.evidence.slices import get_enclosing_lines
from triage.git.command import GitError

MIN_QUOTE_LENGTH = 8  # a shorter quote would match by chance
_MAX_LINE_OFFSET = 3  # lines
_LINES_BEFORE = 4
_LINES_AFTER = 2
# In characters.
_MAX_NOTE_LENGTH = 300
_MAX_LOG_QUOTE_LENGTH = 600
_MAX_SOURCE_QUOTE_LENGTH = 300
_MAX_SUBJECT_LENGTH = 200
_MAX_EXCERPT_WIDTH = 160
_LINE_NUMBER = re.compile(r"^\d+(?:[:>] |\t)")  # as a bundle or a tool shows it: "12> return total"


def check_evidence(
    citations: Sequence[Json], code_index: CodeIndex, model_input: str, bundle: EvidenceBundle | None = None
) -> tuple[list[Json], int]:
    """Return the valid `citations`, deduplicated and quoted from the repository, and the number of invalid ones."""
    valid_citations: dict[str, Json] = {}
    dropped_count = 0
    model_input = _collapse_whitespace(model_input)
    for citation in chain.from_iterable(map(_split_citation, citations)):
        if verified := _verify_citation(citation, code_index, model_input, bundle or EvidenceBundle("")):
            note = to_single_line(code_index.redact(str(citation.get("note") or "")), _MAX_NOTE_LENGTH)
            valid_citations.setdefault(repr(verified), verified | {"note": note})
        else:
            dropped_count += 1
    return list(valid_citations.values()), dropped_count


def check_fixing_commit(sha: str, code_index: CodeIndex, bundle: EvidenceBundle) -> Json | None:
    """Verify the commit `sha`, which a model reports as having fixed the error.

    Return None if it is not on this branch, or if the last failing release contains it.
    """
    verified_citations, _ = check_evidence([{"commit": sha}], code_index, "")
    history = get_history(code_index)
    if not verified_citations or history is None:
        return None
    if bundle.last_failing_commit and history.contains(bundle.last_failing_commit, verified_citations[0]["commit"]):
        return None
    return verified_citations[0]


def _split_citation(citation: Json) -> list[Json]:
    """Split a citation that has both a source line and a commit into two citations."""
    if citation.get("commit") and citation.get("file") and (citation.get("line") or citation.get("quote")):
        return [citation | {"commit": None}, {"commit": citation["commit"]}]
    return [citation]


def _verify_citation(citation: Json, code_index: CodeIndex, model_input: str, bundle: EvidenceBundle) -> Json | None:
    quote = str(citation.get("quote") or "").strip()
    try:
        if citation.get("commit"):
            return _verify_commit(str(citation["commit"]).strip().lower(), code_index, bundle)
        if citation.get("file"):
            # Search the checkout first for a quote. A line number alone comes from the bundle, so from the release.
            versions = [code_index, bundle.release] if quote else [bundle.release, code_index]
            verified_citations = (
                _verify_source_line(str(citation["file"]), str(citation.get("line")), quote, version)
                for version in versions
                if version
            )
            return next(filter(None, verified_citations), None)
    except GitError, ServiceError:
        return None  # an unverifiable citation is dropped
    forms = (quote, json.dumps(quote, ensure_ascii=False)[1:-1])  # a tool's result may be JSON
    if len(_collapse_whitespace(quote)) >= MIN_QUOTE_LENGTH and any(
        _collapse_whitespace(form) in model_input for form in forms
    ):
        return {"quote": shorten(code_index.redact(quote), _MAX_LOG_QUOTE_LENGTH), "url": None}
    return None


def _verify_source_line(file: str, line: str, quote: str, code_index: CodeIndex) -> Json | None:
    paths = [file] if code_index.read_lines(file) else find_frame_files(Frame(file), code_index)
    if len(paths) != 1:
        return None
    path = paths[0]
    numbers = range(1, len(code_index.read_lines(path)) + 1)
    number = int(line) if re.fullmatch(r"[0-9]{1,9}", line) else 0
    if quote:
        number = _find_quoted_line(
            [code_index.get_redacted_line(path, line_number) for line_number in numbers], quote, number
        )
    text = code_index.get_redacted_line(path, number).strip() if number in numbers else ""
    if not text:
        return None
    return {
        "file": path,
        "line": number,
        "quote": shorten(text, _MAX_SOURCE_QUOTE_LENGTH),
        "url": _build_permalink(path, number, code_index),
        "excerpt": _format_excerpt(path, number, code_index),
    }


def _build_permalink(path: str, number: int, code_index: CodeIndex) -> str | None:
    """Return the line's URL, or None if uncommitted edits would make it point to a different line."""
    history = get_history(code_index)
    if history is None:
        return None
    committed = "".join(history.read_lines(path)[number - 1 : number])
    if committed.strip() != code_index.read_lines(path)[number - 1].strip():
        return None
    return code_index.code_host.get_file_url(history.head, path, number)


def _format_excerpt(path: str, number: int, code_index: CodeIndex) -> str:
    """Return the numbered lines around line `number` within its function, with that line marked."""
    enclosing_lines = get_enclosing_lines(code_index.get_outline(path), number)
    excerpt_lines = [
        line_number for line_number in enclosing_lines if -_LINES_BEFORE <= line_number - number <= _LINES_AFTER
    ]
    code = dedent(
        "\n".join(
            shorten(code_index.get_redacted_line(path, line_number), _MAX_EXCERPT_WIDTH)
            for line_number in excerpt_lines
        )
    )
    width = len(str(excerpt_lines[-1]))
    rows = []
    for line_number, text in zip(excerpt_lines, code.split("\n"), strict=True):
        mark = ">" if line_number == number else " "
        rows.append(f"{mark} {line_number:>{width}}  {text}".rstrip())
    return "\n".join(rows)


def _find_quoted_line(lines: Sequence[str], quote: str, cited_line: int) -> int:
    """Return the line number of `quote`, or 0.

    Models miscount lines, so a match that is unique or near `cited_line` overrides `cited_line`.
    """
    unnumbered = [_LINE_NUMBER.sub("", line) for line in quote.split("\n")]
    first, *rest = [_collapse_whitespace(line).removesuffix("…") for line in unnumbered]
    matching_lines = []
    for number, line in enumerate(lines, 1):
        if first in _collapse_whitespace(line):
            following = _collapse_whitespace(" ".join(lines[number : number + 2 * len(rest)]))
            if all(next_line in following for next_line in rest):
                matching_lines.append(number)
    nearest = min(matching_lines, key=lambda number: abs(number - cited_line), default=0)
    is_unambiguous = len(first) >= MIN_QUOTE_LENGTH and (
        len(matching_lines) == 1 or abs(nearest - cited_line) <= _MAX_LINE_OFFSET
    )
    return nearest if nearest == cited_line or is_unambiguous else 0


def _verify_commit(sha: str, code_index: CodeIndex, bundle: EvidenceBundle) -> Json | None:
    if not re.fullmatch(r"[0-9a-f]{7,64}", sha):
        return None
    commit = next((commit for commit in code_index.listed_commits if commit.sha.startswith(sha)), None)
    if commit is None and (history := get_history(code_index)):
        commit = history.find_commit(sha)
    if commit is None:
        return None
    subject = to_single_line(code_index.redact(commit.subject), _MAX_SUBJECT_LENGTH)
    verified = {"commit": commit.sha, "subject": subject, "time": commit.time}
    if hunk := bundle.hunks.get(commit.sha):
        lines = [f"@@ {hunk.path}:{hunk.line} @@", *hunk.lines]
        verified["excerpt"] = "\n".join(shorten(line, _MAX_EXCERPT_WIDTH) for line in lines)
    return verified | {"url": code_index.code_host.get_commit_url(commit.sha)}


def _collapse_whitespace(text: str) -> str:
    return " ".join(text.split())
