"""Builds the prompt for a task on an open PR. Comments by untrusted users are excluded."""

import re
from collections.abc import Sequence

from triage.domain.protocols import Reviews
from triage.domain.reviews import Check
from triage.domain.text import shorten, strip_control_characters, to_single_line, truncate_middle
from triage.features.reviews.policy import ReviewTask
from triage.features.reviews.requests import extract_author_text, iter_comments
from triage.features.reviews.snapshot import ReviewSnapshot
from triage.memory.markers import split_footer
from triage.outputs.pull_request_body import parse_proof_record, split_body
from triage.redact import Redactor
from triage.runtime.model_call import wrap_in_tag
from triage.workflows import load_prompt

MAX_REQUEST_CHARS = 12_000
MAX_BODY_CHARS = 4_000
MAX_DIFF_CHARS = 20_000
MAX_COMMENT_CHARS = 1_500
MAX_LOG_CHARS = 8_000
MAX_COMMENTS = 12
MAX_LOGS = 3

# GitHub's runner logs its cleanup after the failed step's marker: "##[error]Process completed with exit code 1."
_FAILED_STEP = re.compile(r"^##\[error\].*$", re.MULTILINE)


def build_instructions(task: ReviewTask, conflicts: Sequence[str], redact: Redactor) -> str:
    """Return the instructions and the maintainer's request. They are separate from data that could imitate them."""
    parts = [load_prompt("answer" if task.kind == "question" else "revise")]
    if conflicts:
        parts.append(load_prompt("merge"))
    if task.kind == "repair":
        parts.append(load_prompt("repair"))
    if task.request:
        text = task.request.text or "Revise the fix as the discussion and any failed check call for."
        parts.append(f"A maintainer asks:\n{wrap_in_tag('request', shorten(redact(text), MAX_REQUEST_CHARS))}")
    return "\n\n".join(parts)


def build_context(task: ReviewTask, snapshot: ReviewSnapshot, diff: str, reviews: Reviews, redact: Redactor) -> str:
    parts = [
        wrap_in_tag("pull_request", shorten(redact(split_body(snapshot.pull_request.body)[0]), MAX_BODY_CHARS)),
        wrap_in_tag("diff", truncate_middle(redact(diff), MAX_DIFF_CHARS)),
    ]
    record = parse_proof_record(snapshot.pull_request.body)
    if record.test_command:
        parts.append(wrap_in_tag("test", f"Files: {', '.join(record.test_files)}\nCommand: {record.test_command}"))
    parts += _format_discussion(task, snapshot, reviews, redact)
    parts += [_format_check_log(check, reviews, redact) for check in task.checks[:MAX_LOGS]]
    return "\n".join(parts)


def _format_discussion(task: ReviewTask, snapshot: ReviewSnapshot, reviews: Reviews, redact: Redactor) -> list[str]:
    """Format the latest comments by the bot and by users with write access."""
    blocks: list[str] = []
    for comment, inline in sorted(
        iter_comments(snapshot.discussion), key=lambda pair: pair[0].created_at, reverse=True
    ):
        if len(blocks) == MAX_COMMENTS:
            break
        text = extract_author_text(split_footer(comment.body)[0], inline)
        is_request = task.request is not None and comment == task.request.comment
        if text and not is_request and (comment.is_bot_authored or reviews.can_run_commands(comment.author)):
            name = "You" if comment.is_bot_authored else comment.author.name
            blocks.append(wrap_in_tag("comment", shorten(redact(f"{name}: {text}"), MAX_COMMENT_CHARS)))
    return blocks[::-1]


def _format_check_log(check: Check, reviews: Reviews, redact: Redactor) -> str:
    """Format the tail of the failed step's log. Redact it first, because truncation could split a secret."""
    log = redact(strip_control_characters(reviews.get_job_log(check)))
    if matches := list(_FAILED_STEP.finditer(log)):
        log = log[: matches[-1].end()]
    tail = log[-MAX_LOG_CHARS:].strip() or "It has no log."
    return wrap_in_tag("failed_check", f"{to_single_line(redact(check.name), 200)}\n{tail}")
