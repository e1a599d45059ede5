"""Applies an update to a bot-authored PR exactly once: first the commit, then the body, then the reply."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import ClassVar

from triage.domain.protocols import CodeHost, Reviews
from triage.domain.tickets import Comment, NewCommit, PullRequest
from triage.errors import WriteRejectedError
from triage.features.commands.parser import collect_reply_keys
from triage.features.reviews.policy import format_revision_message
from triage.features.reviews.progress import ReviewProgressStore
from triage.features.reviews.requests import list_bot_comments
from triage.features.reviews.snapshot import is_bot_pull_request
from triage.features.reviews.update_request import BodyUpdate, PullRequestUpdate, Revision
from triage.fix.workspace import Workspace
from triage.git.branches import Branches
from triage.git.push_errors import WorkflowPermissionError
from triage.memory.markers import Marker
from triage.memory.ticket_index import TicketIndex
from triage.outputs import markdown
from triage.outputs.pull_request_body import (
    format_draft_notice,
    format_test_runs,
    has_draft_notice,
    parse_proof_record,
    split_body,
)
from triage.outputs.requests import TextSanitizer, WriteFunction, WriteResult
from triage.outputs.tickets import write_idempotently

MAX_SUMMARY_CHARS = 1500  # in a commit message


class PullRequestUpdater:
    output_types: ClassVar[tuple[str, ...]] = (PullRequestUpdate.type,)

    def __init__(
        self, host: CodeHost, ticket_index: TicketIndex, workspace: Workspace, sanitizer: TextSanitizer, *, staged: bool
    ) -> None:
        self._host = host
        self._ticket_index = ticket_index
        self._workspace = workspace
        self._sanitizer = sanitizer
        self._staged = staged

    @property
    def _reviews(self) -> Reviews:
        if self._host.reviews is None:
            raise WriteRejectedError("PRs cannot be updated on this code host.")
        return self._host.reviews

    @contextmanager
    def open_session(self, requests: Sequence[PullRequestUpdate]) -> Iterator[WriteFunction]:
        yield self._execute_request

    def _execute_request(self, request: PullRequestUpdate, result: WriteResult) -> None:
        progress_store = ReviewProgressStore(self._ticket_index, request.ticket)
        result.identifier = request.pull_request.id
        result.url = request.pull_request.url
        result.title = self._sanitizer.sanitize_title(request.pull_request.title)
        with self._ticket_index.memory.lock_keys({progress_store.lock_key}) as holds_lock:
            try:
                if not holds_lock({progress_store.lock_key}):
                    raise WriteRejectedError("Another run is updating this PR.")
                self._apply_update(request, progress_store, result)
            except BaseException:
                progress_store.record_aborted_attempt(request.task.key, paid=True)
                raise
            progress_store.record_completion(request.task.key)

    def _apply_update(
        self, request: PullRequestUpdate, progress_store: ReviewProgressStore, result: WriteResult
    ) -> None:
        pull_request = self._fetch_and_validate(request)
        reply = self._sanitizer.sanitize_body(request.reply)
        if request.revision:
            self._check_proof(request.revision)
            result.branch = pull_request.branch
        if self._staged:
            self._preview(request, pull_request, reply, result)
            return
        if request.revision:
            try:
                commit = self._push(request, request.revision, pull_request)
            except WorkflowPermissionError as error:
                self._report_rejected_push(request, pull_request, error, result)
                return
            reply = f"{reply}\n\nCommit: {commit}"
        if request.body_update:
            self._update_body(pull_request, request.body_update)
            progress_store.record_proof(
                proven=request.body_update.proven, draft=bool(request.body_update.draft_reasons)
            )
        # runs without shared memory pushed the same commit
        if request.revision and self._find_existing_reply(request, pull_request):
            raise WriteRejectedError(f"{pull_request.id} already has this reply.")
        if request.reply:
            result.url = self._post_reply(request, pull_request, reply).url or pull_request.url
        if request.fixed_by:
            progress_store.record_closing(request.fixed_by)
            self._reviews.close(pull_request)
            progress_store.record_closed(request.fixed_by)
        result.status = "filed"

    def _fetch_and_validate(self, request: PullRequestUpdate) -> PullRequest:
        """Refetch the PR after a long task. Raise `WriteRejectedError` if `request` no longer applies."""
        pull_request = self._host.get_pull_request(request.pull_request.id)
        if pull_request is None or not is_bot_pull_request(pull_request, request.ticket, self._reviews):
            raise WriteRejectedError(f"{request.pull_request.id} is not a PR that sweny opened.")
        if pull_request.state != request.pull_request.state:
            raise WriteRejectedError(f"{pull_request.id} was {pull_request.state} during this run.")
        if request.fixed_by and pull_request.head != request.pull_request.head:
            raise WriteRejectedError(f"{pull_request.id} received a new commit during this run.")
        if self._find_existing_reply(request, pull_request):
            raise WriteRejectedError(f"{pull_request.id} already has this reply.")
        return pull_request

    def _check_proof(self, revision: Revision) -> None:
        proof = self._workspace.proofs.get(revision.change.tree)
        if proof is None or proof.status == "failed":
            raise WriteRejectedError("A revision that has not passed its proof is never pushed.")

    def _preview(self, request: PullRequestUpdate, pull_request: PullRequest, reply: str, result: WriteResult) -> None:
        parts = [reply]
        if request.fixed_by:
            parts.append("The PR would be closed.")
        if request.body_update:
            parts += ["The PR's body would be:", self._build_body(pull_request, request.body_update)]
        if request.revision:
            result.diff = self._sanitizer.redact(request.revision.diff)
        result.status = "staged"
        result.body = "\n\n".join(filter(None, parts))

    def _push(self, request: PullRequestUpdate, revision: Revision, pull_request: PullRequest) -> str:
        mirror = self._workspace.mirror
        assert mirror
        draft_reasons: Sequence[str] = request.body_update.draft_reasons if request.body_update else ()
        if pull_request.auto_merge and (draft_reasons or revision.risks):
            self._reviews.cancel_auto_merge(pull_request)  # it was enabled for a change without these risks
        summary = markdown.sanitize_title(self._sanitizer.redact(revision.summary), MAX_SUMMARY_CHARS)
        message = format_revision_message(
            self._sanitizer.sanitize_title(revision.subject), summary, request.task, proven=not draft_reasons
        )
        commit = NewCommit(pull_request.branch, revision.change.tree, revision.parents, message)
        return Branches(mirror, self._host).add_commit(commit)

    def _report_rejected_push(
        self, request: PullRequestUpdate, pull_request: PullRequest, error: WorkflowPermissionError, result: WriteResult
    ) -> None:
        """End the task with a reply, since a retry would pay the model for another commit that cannot be pushed."""
        base_branch = markdown.format_code_span(pull_request.base)
        hint = f"Then comment `/sweny fix`. Or merge {base_branch} into this branch yourself."
        reply = self._sanitizer.sanitize_body(f"**Nothing was pushed.** {error} {hint}")
        result.url = self._post_reply(request, pull_request, reply).url or pull_request.url
        result.reason = str(error)
        result.status = "filed"

    def _update_body(self, pull_request: PullRequest, body_update: BodyUpdate) -> None:
        """Update the body. Change the draft state only if the proof result changed, to preserve a user's choice."""
        is_draft = bool(body_update.draft_reasons)
        if is_draft != has_draft_notice(pull_request.body):
            self._reviews.set_draft(pull_request, is_draft)
        self._reviews.update_body(pull_request, self._build_body(pull_request, body_update))

    def _build_body(self, pull_request: PullRequest, body_update: BodyUpdate) -> str:
        text, footer = split_body(pull_request.body)
        for section in body_update.sections:
            new_text = self._sanitizer.sanitize_body(section.new_text)
            if section.old_text and section.old_text in text:
                text = text.replace(section.old_text, new_text, 1)
            else:
                text += f"\n\n## {section.name}\n\n{new_text}"
        if body_update.draft_reasons:
            text = f"{self._sanitizer.sanitize_body(format_draft_notice(body_update.draft_reasons))}\n\n{text}"
        record = body_update.record or parse_proof_record(pull_request.body)
        return (
            text
            + format_test_runs(self._sanitizer.sanitize_body(body_update.test_output))
            + record.format_line(self._sanitizer.redact)
            + footer
        )

    def _post_reply(self, request: PullRequestUpdate, pull_request: PullRequest, text: str) -> Comment:
        body = text + Marker("note", request.task.keys).format_footer(hidden=True)
        thread = request.task.request.thread if request.task.request else None
        return write_idempotently(
            lambda: self._reviews.post_reply(pull_request, body, thread),
            lambda: self._find_existing_reply(request, pull_request),
        )

    def _find_existing_reply(self, request: PullRequestUpdate, pull_request: PullRequest) -> Comment | None:
        replies = list_bot_comments(self._reviews.get_discussion(pull_request))
        return next((reply for reply in replies if request.task.key in collect_reply_keys([reply])), None)
