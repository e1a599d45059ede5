"""Runs a task on an open PR that needs the model or the sandbox. Returns an update request and writes nothing."""

from dataclasses import dataclass, replace

from pydantic import Field

from triage.domain.protocols import Reviews
from triage.domain.tools import Json
from triage.engine import NodeCall
from triage.errors import WriteRejectedError
from triage.features.autofix import fix_task
from triage.features.autofix.create_pr import build_proof_record, describe_change, describe_proof, format_test_output
from triage.features.autofix.generate import FixConversation, FixSubmission, ImplementOutput
from triage.features.reviews import prompt, replies
from triage.features.reviews.policy import ReviewTask
from triage.features.reviews.snapshot import ReviewSnapshot
from triage.features.reviews.update_request import BodyUpdate, PullRequestUpdate, Revision
from triage.fix.proof import Proof, find_fixing_commit
from triage.fix.working_copy import WorkingCopy
from triage.git.branches import Branches, UnrelatedHistoriesError
from triage.git.repository import Mirror
from triage.outputs.pull_request_body import hash_sources, parse_proof_record
from triage.outputs.pull_requests import list_draft_reasons
from triage.runtime.context import RunContext
from triage.runtime.model_call import call_model, wrap_in_tag
from triage.runtime.step import StepData, build_result_schema


class RevisionSubmission(FixSubmission):
    reply: str = Field(default="", description="For the reviewers: what you changed this time, or why nothing.")


class ReviewReply(StepData):
    summary: str = Field(description="Your answer.")


@dataclass(frozen=True)
class _StartPoint:
    """The git state that a revision starts from."""

    base_commit: str  # the commit that the change is proven against
    tree: str  # the tree of the branch, or of its merge with the base
    parents: tuple[str, ...]  # the parents of the new commit
    fork_point: str  # the latest base commit that the branch contains
    conflicts: tuple[str, ...] = ()

    @property
    def is_merge(self) -> bool:
        return len(self.parents) > 1


class Reviser:
    def __init__(
        self, task: ReviewTask, snapshot: ReviewSnapshot, reviews: Reviews, call: NodeCall, run: RunContext
    ) -> None:
        self._task = task
        self._snapshot = snapshot
        self._pull_request = snapshot.pull_request
        self._record = parse_proof_record(snapshot.pull_request.body)
        self._reviews = reviews
        self._call = call
        self._run = run

    @property
    def _mirror(self) -> Mirror:
        if self._run.workspace.mirror is None:
            raise WriteRejectedError("No git repository was found. Run this command in a clone.")
        return self._run.workspace.mirror

    def run_task(self) -> PullRequestUpdate | None:
        """Run the task and return its update request, or None if there is nothing to report."""
        try:
            start = self._find_start_point()
        except UnrelatedHistoriesError:
            if self._task.kind == "recheck":  # it recurs on every base change, so a reply would be repeated
                return None
            return self._build_update(replies.describe_unrelated_histories(self._pull_request))
        if start is None or self._is_obsolete(start):
            return None
        with self._run.workspace.open_revision_copy(self._pull_request.base, start.base_commit) as working_copy:
            working_copy.inherit_tree(start.tree, start.conflicts)
            if self._task.kind == "question":
                return self._answer_question(working_copy)
            task_spec = fix_task.build_from_ticket(self._run.gate.get_ticket(self._snapshot.ticket), self._run)
            conversation = FixConversation(task_spec, working_copy, self._call, self._run)
            if start.is_merge and (
                close_update := self._close_if_fixed(conversation, self._get_recorded_submission(), start)
            ):
                return close_update
            if self._task.kind == "recheck":
                return self._prove_draft(conversation, start)
            return self._revise(conversation, start)

    def _find_start_point(self) -> _StartPoint | None:
        """Return the start point, or None if the branch head changed after the PR was read."""
        mirror = self._mirror
        head = mirror.fetch_branch(self._pull_request.branch)
        base_head = mirror.fetch_branch(self._pull_request.base)
        if head != self._pull_request.head or base_head is None:
            return None
        branches = Branches(mirror, self._run.code_host)
        fork_point = branches.find_merge_base(head, base_head)
        needs_base = self._task.kind == "recheck" or (self._pull_request.conflicts and self._task.kind != "question")
        if fork_point == base_head or not needs_base:
            return _StartPoint(fork_point, mirror.git("rev-parse", f"{head}^{{tree}}"), (head,), fork_point)
        merge = branches.merge_commits(head, base_head)
        return _StartPoint(base_head, merge.tree, (head, base_head), fork_point, merge.conflicts)

    def _is_obsolete(self, start: _StartPoint) -> bool:
        """Return True if the task resulted from a stale conflict status or a stale checkout."""
        if self._task.kind == "merge":
            return not start.is_merge
        if self._task.kind == "recheck" and not self._record.blocked:
            sources_hash = hash_sources(self._mirror.git, start.base_commit, self._record.sources)
            return not start.is_merge or sources_hash == self._record.sources_hash
        return False

    def _answer_question(self, working_copy: WorkingCopy) -> PullRequestUpdate:
        """Ask the model to answer the question, with read-only tools."""
        response = call_model(
            self._call,
            self._run,
            task=prompt.build_instructions(self._task, (), self._run.redact),
            prompt_context=self._build_prompt_context(working_copy),
            schema=build_result_schema(ReviewReply),
            tools=working_copy.tree.build_tools(),
        )
        return self._build_update(replies.format_unchanged(self._task, self._pull_request, response["summary"]))

    def _revise(self, conversation: FixConversation, start: _StartPoint) -> PullRequestUpdate:
        submission = self._request_revision(conversation, start)
        reply_text = submission.reply or submission.summary
        if conversation.submission is None:
            return self._build_update(replies.format_unchanged(self._task, self._pull_request, reply_text))
        result = conversation.build_result(should_bisect=False)
        if result.already_fixed:
            unknown_commit_reply = replies.format_unchanged(
                self._task, self._pull_request, f"{result.already_fixed}\n\n{replies.UNKNOWN_FIXING_COMMIT}"
            )
            return self._close_if_fixed(conversation, submission, start) or self._build_update(unknown_commit_reply)
        if result.verification.status == "failed":
            return self._build_update(
                replies.format_failed_revision(self._task, self._pull_request, result.verification.reason)
            )
        return self._build_revision_update(conversation, result, reply_text, start)

    def _build_revision_update(
        self, conversation: FixConversation, result: ImplementOutput, reply_text: str, start: _StartPoint
    ) -> PullRequestUpdate:
        """Build the commit, the body update and the reply for a revision that did not fail its proof."""
        change = conversation.working_copy.build_change()
        if change.tree == start.tree and not start.is_merge:  # the formatter reverted the edit
            return self._build_update(replies.format_unchanged(self._task, self._pull_request, reply_text))
        proof = self._run.workspace.proofs[change.tree]
        summary = describe_change(result.summary, conversation.working_copy)
        description = self._build_body_update(conversation, result, proof, {"Change": summary})
        revision = Revision(
            change,
            start.parents,
            replies.COMMIT_SUBJECTS[self._task.kind],
            result.summary,
            self._mirror.git("diff-tree", "-p", start.tree, change.tree),
            [*change.risks, *proof.risks],
        )
        reply = replies.format_revised(self._task, self._pull_request, reply_text, proof, description.draft_reasons)
        return replace(self._build_update(reply), revision=revision, body_update=description)

    def _request_revision(self, conversation: FixConversation, start: _StartPoint) -> RevisionSubmission:
        """Run the conversation and return its last submission. A submission without edits is only a reply."""
        working_copy = conversation.working_copy
        submissions = []

        def receive(submitted: Json) -> None:
            provided_fields = {name: value for name, value in submitted.items() if value}
            submissions.append(
                RevisionSubmission.model_validate(self._get_recorded_submission().model_dump() | provided_fields)
            )
            if start.is_merge or working_copy.list_run_edits():
                conversation.handle_submission(submissions[-1].model_dump())
            else:
                conversation.submission = None

        prompt_context = self._build_prompt_context(working_copy)
        if start.conflicts:
            prompt_context += "\n" + wrap_in_tag("conflicts", "\n".join(start.conflicts))
        task = prompt.build_instructions(self._task, start.conflicts, self._run.redact)
        conversation.request_fix(f"\n\n{task}", f"\n{prompt_context}", RevisionSubmission, receive)
        return submissions[-1]

    def _prove_draft(self, conversation: FixConversation, start: _StartPoint) -> PullRequestUpdate | None:
        """Prove the unchanged branch against the current base. Return None while the proof is still blocked."""
        if start.conflicts or not self._record.blocked:
            return None
        conversation.evaluate_submission(self._get_recorded_submission())
        result = conversation.build_result(should_bisect=False)
        proof = self._run.workspace.proofs[conversation.proof.tree]
        if proof.is_blocked or not proof.tree:
            return None
        description = self._build_body_update(conversation, result, proof, {})
        return replace(
            self._build_update(replies.format_rechecked(proof, description.draft_reasons)), body_update=description
        )

    def _close_if_fixed(
        self, conversation: FixConversation, submission: FixSubmission, start: _StartPoint
    ) -> PullRequestUpdate | None:
        """Return an update that closes the PR if a base commit fixed the bug, unless a user has pushed to the PR."""
        attempt = conversation.create_attempt(submission)
        if attempt is None or self._snapshot.context.has_user_commit:
            return None
        commit = find_fixing_commit(attempt, start.fork_point)
        if commit is None:
            return None
        return replace(self._build_update(replies.format_fixed_on_base(self._pull_request, commit)), fixed_by=commit)

    def _build_body_update(
        self, conversation: FixConversation, result: ImplementOutput, proof: Proof, sections: dict[str, str]
    ) -> BodyUpdate:
        working_copy = conversation.working_copy
        task_spec = conversation.task
        sections = sections | {"Proof": describe_proof(proof, working_copy, task_spec)}
        return BodyUpdate(
            replies.build_body_sections(self._pull_request, sections),
            list_draft_reasons(proof, working_copy.build_change()),
            proof.status == "proven",
            format_test_output(proof),
            build_proof_record(proof, result.test_files, task_spec, working_copy),
        )

    def _get_recorded_submission(self) -> FixSubmission:
        """Return a submission with the test from the PR's last proof."""
        record = self._record
        return FixSubmission(
            summary="",
            test_files=list(record.test_files),
            test_command=record.test_command,
            seen_input=record.seen_input,
        )

    def _build_prompt_context(self, working_copy: WorkingCopy) -> str:
        diff = working_copy.get_inherited_diff()
        return prompt.build_context(self._task, self._snapshot, diff, self._reviews, self._run.redact)

    def _build_update(self, reply: str) -> PullRequestUpdate:
        return PullRequestUpdate(self._snapshot.ticket, self._pull_request, self._task, reply)
