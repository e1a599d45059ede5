"""Formats the bot's replies on its PRs."""

from collections.abc import Mapping, Sequence

from triage.domain.reviews import Check
from triage.domain.text import to_single_line
from triage.domain.tickets import PullRequest
from triage.features.reviews.policy import MAX_REPAIRS, MAX_REPLIES, PushedRevision, ReviewTask
from triage.features.reviews.update_request import BodySection, BodyUpdate
from triage.features.tickets.templates import parse_pr_sections, sanitize_prose
from triage.fix.proof import Proof
from triage.outputs.markdown import escape_markdown, format_code_span
from triage.outputs.pull_request_body import split_body

MAX_LISTED_CHECKS = 5
_RETRY_HINT = "Comment `/sweny fix`, with any guidance, to retry."
ATTEMPTS_EXHAUSTED = f"Several attempts at this were aborted, so nothing was pushed. {_RETRY_HINT}"
UNKNOWN_FIXING_COMMIT = "The commit that fixed it could not be identified, so this PR is unchanged."
COMMIT_SUBJECTS = {
    "change": "Address the review",
    "repair": "Repair the failed check",
    "merge": "Merge the base branch",
}


def format_notice(task: ReviewTask, pull_request: PullRequest) -> str:
    """Format the reply for a task that needs no model or commit."""
    checks = _format_check_names(task.checks)
    if task.kind == "base_fails":
        return (
            f"Failing here and on {format_code_span(pull_request.base)} too, so not because of this change: {checks}."
        )
    if task.kind == "awaiting_approval":
        return f"Not run yet, and waiting for a maintainer's approval: {checks}."
    if task.kind == "repairs_spent":
        return f"Still failing after {MAX_REPAIRS} repair attempts, so a manual fix is needed: {checks}. {_RETRY_HINT}"
    return (
        f"I have replied {MAX_REPLIES} times here, which is the limit per PR, and will not update it again. "
        "For a fresh start, close it and comment `/sweny fix` on its ticket."
    )


def format_unchanged(task: ReviewTask, pull_request: PullRequest, text: str) -> str:
    """Format the model's reply when it changed no code."""
    return _join_paragraphs(_format_heading(task, pull_request), sanitize_prose(text), "_No code was changed._")


def format_revised(
    task: ReviewTask, pull_request: PullRequest, text: str, proof: Proof, draft_reasons: Sequence[str]
) -> str:
    return _join_paragraphs(
        _format_heading(task, pull_request), sanitize_prose(text), _format_proof_status(proof, draft_reasons)
    )


def format_failed_revision(task: ReviewTask, pull_request: PullRequest, reason: str) -> str:
    outcome = f"The change that I tried was not pushed. {sanitize_prose(reason)}"
    return _join_paragraphs(_format_heading(task, pull_request), outcome, _RETRY_HINT)


def format_rechecked(proof: Proof, draft_reasons: Sequence[str]) -> str:
    if draft_reasons:
        return _join_paragraphs("The proof could be completed now.", _format_proof_status(proof, draft_reasons))
    return _join_paragraphs(
        "The proof could be completed now, and this is ready for review.", _format_proof_status(proof, draft_reasons)
    )


def format_fixed_on_base(pull_request: PullRequest, commit: str) -> str:
    return (
        f"{format_code_span(pull_request.base)} no longer has this bug, so I am closing this PR. "
        f"It was fixed by {commit}: "
        "the test of the error fails with it just before that commit, and now passes without this change."
    )


def describe_unrelated_histories(pull_request: PullRequest) -> str:
    return (
        f"This branch has no commit in common with {format_code_span(pull_request.base)}, "
        "whose history was probably rewritten, "
        "so it cannot be revised or merged. For a new fix, close this PR and comment `/sweny fix`."
    )


def build_late_report(pushed: PushedRevision, pull_request: PullRequest) -> tuple[str, BodyUpdate]:
    """Build the reply and body update for a commit whose run ended after the push. The proof output was not stored."""
    draft_reasons = []
    proof_status = f"**Proven** again for {pushed.commit}, by a run that ended before it could show its output."
    if not pushed.proven:
        draft_reasons.append("The latest commit is not proven, or needs manual review.")
        proof_status = f"**Not proven** for {pushed.commit}, or in need of manual review."
    summary = escape_markdown(pushed.summary)
    sections = build_body_sections(pull_request, {"Change": summary, "Proof": proof_status})
    return _join_paragraphs(summary, proof_status), BodyUpdate(sections, draft_reasons, pushed.proven)


def build_body_sections(pull_request: PullRequest, new_texts: Mapping[str, str]) -> list[BodySection]:
    old_texts = parse_pr_sections(split_body(pull_request.body)[0])
    return [BodySection(name, old_texts.get(name, ""), text) for name, text in new_texts.items()]


def _format_heading(task: ReviewTask, pull_request: PullRequest) -> str:
    """Format the line that identifies the subject of a reply, unless its thread already does."""
    if task.kind == "repair":
        return f"**Failed: {_format_check_names(task.checks)}.**"
    if task.kind == "merge":
        return f"**In conflict with {format_code_span(pull_request.base)}.**"
    if task.request and not task.request.thread and task.request.comment.url:
        return f"In answer to {task.request.comment.url}"
    return ""


def _format_proof_status(proof: Proof, draft_reasons: Sequence[str]) -> str:
    parts = ["**Proven** again." if proof.status == "proven" else "**Not proven.**", proof.reason]
    if draft_reasons:
        parts += ["This PR is a draft.", *(reason for reason in draft_reasons if reason != proof.reason)]
    return " ".join(parts)


def _format_check_names(checks: Sequence[Check]) -> str:
    names = list(dict.fromkeys(format_code_span(to_single_line(check.name, 100)) for check in checks))
    if len(names) > MAX_LISTED_CHECKS:
        return f"{', '.join(names[:MAX_LISTED_CHECKS])} and {len(names) - MAX_LISTED_CHECKS} more"
    return ", ".join(names)


def _join_paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))
