"""Runs a model to write a fix and a test for one ticket in the working copy, then tries to prove the fix."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Literal

from pydantic import Field

from triage.domain import general_options
from triage.domain.agent import AgentError
from triage.domain.events import Frame
from triage.domain.tools import Json
from triage.engine import NodeCall
from triage.errors import ToolError
from triage.evidence import resolve_stack
from triage.features.autofix.prompt import FixTask, build_author_context, build_reviewer_context
from triage.features.autofix.review import review_fix
from triage.features.tickets.templates import build_sections_prompt
from triage.fix.change import is_test
from triage.fix.error_match import ErrorSignature
from triage.fix.excerpts import build_excerpt
from triage.fix.formatters import run_style_tools
from triage.fix.proof import FixCandidate, Proof, find_introducing_commit, is_input_observed, prove_fix
from triage.fix.working_copy import WorkingCopy
from triage.runtime.context import RunContext
from triage.runtime.model_call import call_model, wrap_in_tag
from triage.runtime.node_tools import build_code_tools, build_skill_tools
from triage.runtime.step import StepData, build_result_schema
from triage.sandbox.base import SandboxError
from triage.workflows import load_prompt


class FixSubmission(StepData):
    summary: str
    test_files: list[str] = Field(default=[], description="The test files that you added or changed.")
    test_command: str = ""
    seen_input: str = Field(default="", description="Only if the logs show the test's input: an exact quote of it.")
    corrected_cause: str = Field(default="", description="Only if the diagnosis was wrong: the true root cause.")
    already_fixed: str = Field(default="", description="Only if this code no longer has the bug: what fixed it.")
    sections: dict[str, str] = Field(default={}, description="Only if asked for: text by heading.")


class Verification(StepData):
    status: Literal["proven", "unverified", "failed", "skipped"]
    reason: str
    command: str = ""
    before: str = ""
    after: str = ""
    suite: str = ""
    input: Literal["seen", "inferred"] = "inferred"
    deliberate_error: bool = False
    introduced_by: str | None = None

    @classmethod
    def from_proof(cls, proof: Proof) -> Verification:
        return cls(
            status=proof.status,
            reason=proof.reason,
            command=proof.command,
            before=proof.before,
            after=proof.after,
            suite=proof.suite.output,
            input="seen" if proof.seen_input else "inferred",
            deliberate_error=proof.deliberate_error,
            introduced_by=proof.introduced_by,
        )


class ImplementOutput(FixSubmission):
    """The step's output. `seen_input`, `corrected_cause` and `already_fixed` are kept only if they were verified."""

    verification: Verification
    assignment: FixTask | None = None
    files: list[str] = []
    diff: str = ""
    other_tickets: list[str] = []  # fixable too, with `sweny implement`


def write_fix(task: FixTask, working_copy: WorkingCopy, call: NodeCall, run: RunContext) -> ImplementOutput:
    """Generate, prove and review the fix. `working_copy` may already contain a change."""
    conversation = FixConversation(task, working_copy, call, run)
    conversation.request_fix(
        build_sections_prompt(general_options.PR_TEMPLATE, run), "", FixSubmission, conversation.handle_submission
    )
    return conversation.build_result(should_bisect=True)


def _find_source_frame(task: FixTask, run: RunContext) -> Frame | None:
    """Map the throwing frame to a repository location, since production may have run a bundle."""
    if task.stack is None:
        return None
    return resolve_stack(task.stack, run.code_index).frame


def _find_suspect_path(task: FixTask, frame: Frame | None, working_copy: WorkingCopy) -> str | None:
    """Return the file that threw the error, or else the first file that the diagnosis names."""
    candidates = [token.rstrip(".") for token in re.findall(r"[\w./-]+", task.fix_approach)]
    if frame:
        candidates.insert(0, frame.file)
    files = set(working_copy.tree.list_files())
    return next((path for path in candidates if path in files), None)


def _run_setup(working_copy: WorkingCopy, run: RunContext) -> str | None:
    """Run setup before any model request. Log and return its error, if any."""
    if working_copy.test_runner is None:
        return None
    try:
        setup_error = working_copy.test_runner.get_setup_error()
    except SandboxError as error:
        working_copy.test_runner = None
        working_copy.sandbox_error = setup_error = run.redact(str(error))
    if setup_error:
        run.log.log_warning(setup_error)
    return setup_error


class FixConversation:
    """Evaluates each submission. A lint error, a failed proof and a review objection each allow one retry."""

    def __init__(self, task: FixTask, working_copy: WorkingCopy, call: NodeCall, run: RunContext) -> None:
        """Set up the project that contains the bug."""
        frame = task.place or _find_source_frame(task, run)
        self._suspect_path = _find_suspect_path(task, frame, working_copy)
        if self._suspect_path:
            run.workspace.select_project(self._suspect_path)
        self._setup_error = _run_setup(working_copy, run)
        self.submission: FixSubmission | None = None
        self.task = task
        self.working_copy = working_copy
        self.proof = Proof("failed", "Nothing was submitted.")
        self._symptom = replace(ErrorSignature.from_stack(task.stack, frame), log=task.observed)
        self._call = call
        self._run = run
        self._already_fixed: Verification | None = None
        self._reviewed: dict[str, Proof] = {}  # by tree hash: an objection applies until the tree changes
        self._retried_stages: set[str] = set()

    def request_fix(
        self, extra_instructions: str, extra_context: str, schema: type[FixSubmission], receive: Callable[[Json], None]
    ) -> None:
        """Run the model, with `extra_instructions` and `extra_context` appended to the standard fix prompt."""
        call = self._call
        run = self._run
        bug_context = build_author_context(self.task, self.working_copy, self._suspect_path, self._setup_error)
        try:
            call_model(
                call,
                run,
                task=load_prompt("implement") + extra_instructions,
                prompt_context=bug_context + extra_context,
                schema=build_result_schema(schema),
                tools=[*build_code_tools(call.node, run), *build_skill_tools(call.node, call.node.skills, run)],
                validate=receive,
            )
        except AgentError as error:
            if self.submission is None:
                raise
            run.log.log_warning(f"The second attempt at a fix was aborted. {error}")
            self.evaluate_submission(self.submission)  # the files may have changed since

    def handle_submission(self, submitted: Json) -> None:
        """Lint and evaluate a submission. Raise ToolError to make the model retry."""
        self.submission = FixSubmission.model_validate(submitted)
        lint_output = run_style_tools(self.working_copy)
        if lint_output and "style" not in self._retried_stages:
            self._retried_stages.add("style")
            raise ToolError(
                f"The repository's linter failed. Fix that, and submit.\n{wrap_in_tag('linter', lint_output)}"
            )
        if lint_output:
            self._run.log.log_warning("The repository's linter still rejects the fix, so its CI may fail.")
        self.evaluate_submission(self.submission)
        proof = self.proof
        stage = "review" if proof.tree in self._reviewed else "proof"
        if self._already_fixed or not proof.is_retryable or stage in self._retried_stages:
            return
        self._retried_stages.add(stage)
        lines = [f"{proof.reason} You have one more attempt."]
        if stage == "proof":
            outputs = {"without_fix": proof.before, "with_fix": proof.after}
            if proof.suite.check_result:
                outputs["suite"] = proof.suite.output
            lines += [wrap_in_tag(tag, text) for tag, text in outputs.items() if text]
        raise ToolError("\n".join(lines))

    def evaluate_submission(self, submission: FixSubmission) -> None:
        self.submission = submission
        self._already_fixed = None
        sources = [
            edit for edit in self.working_copy.list_run_edits() if edit.old != edit.new and not is_test(edit.path)
        ]
        if submission.already_fixed and not sources:
            self._verify_already_fixed(submission)
            return
        proof = prove_fix(
            self.working_copy,
            test_files=submission.test_files,
            test_command=submission.test_command,
            signature=self._symptom,
            previous_proof=self.proof,
        )
        if proof.status == "proven":
            proof = self._review(proof)
        self._run.log.log_progress(f"Proof: {proof.status}. {proof.reason}")
        self.proof = proof

    def build_result(self, *, should_bisect: bool) -> ImplementOutput:
        assert self.submission
        submission = self.submission
        redact = self._run.redact
        result = ImplementOutput(
            summary=redact(submission.summary),
            test_files=submission.test_files,
            test_command=submission.test_command,
            sections=submission.sections,
            verification=self._already_fixed or Verification.from_proof(self.proof),
            assignment=self.task.model_copy(update={"material": "", "observed": ""}),
        )
        if self._already_fixed:
            result.already_fixed = redact(submission.already_fixed)
            return result

        proof = self._annotate_proof(self.proof, submission, should_bisect=should_bisect)
        self._run.workspace.proofs[proof.tree] = proof
        result.verification = Verification.from_proof(proof)
        result.seen_input = proof.seen_input
        if proof.reproduced and proof.status != "failed":
            result.corrected_cause = redact(submission.corrected_cause)
        if proof.tree:
            change = self.working_copy.build_change()
            result.files = list(change.files)
            result.diff = redact(change.diff)
        return result

    def _review(self, proof: Proof) -> Proof:
        if proof.tree not in self._reviewed:
            error = build_reviewer_context(self.task)
            self._reviewed[proof.tree] = review_fix(proof, error, self.working_copy, self._call, self._run)
        reviewed = self._reviewed[proof.tree]
        return replace(proof, status=reviewed.status, reason=reviewed.reason, is_retryable=reviewed.is_retryable)

    def _verify_already_fixed(self, submission: FixSubmission) -> None:
        """Accept `already_fixed` if the model's test passes on the base, or if no test can be run."""
        attempt = self.create_attempt(submission)
        reason = "The model found no such bug on the base branch, and no test could be run."
        if attempt:
            run = None
            if attempt.test_files and attempt.command:
                run = attempt.run(attempt.command, attempt.tests)
            if run is None or not run.is_green or (run.has_results and not run.passed_count):
                reason = "No new test passes on the base, so nothing shows that the bug is gone."
                self.proof = Proof("failed", reason, is_retryable=True, before=build_excerpt(attempt.runner, run))
                return
            reason = "The base branch no longer has the bug: the model's test of it passes there."
        self._run.log.log_progress(reason)
        self._already_fixed = Verification(status="skipped", reason=reason)

    def _annotate_proof(self, proof: Proof, submission: FixSubmission, *, should_bisect: bool) -> Proof:
        """Add the observed input and the bug-introducing commit to `proof`, if its test reproduces the error."""
        attempt = self.create_attempt(submission)
        if attempt is None or not proof.reproduced or proof.status == "failed":
            return proof
        if is_input_observed(submission.seen_input, self.task.observed, attempt):
            proof = replace(proof, seen_input=self._run.redact(submission.seen_input))
        if should_bisect and proof.tree in self._reviewed:  # the test passed every automated check
            proof = replace(proof, introduced_by=find_introducing_commit(attempt, proof, self.task.suspects))
        return proof

    def create_attempt(self, submission: FixSubmission) -> FixCandidate | None:
        runner = self.working_copy.test_runner
        if runner is None:
            return None
        return FixCandidate.from_working_copy(
            self.working_copy, runner, self._symptom, submission.test_files, submission.test_command
        )
