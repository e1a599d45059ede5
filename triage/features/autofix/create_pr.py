"""The `create_pr` step: requests the PR. Its body uses recorded data, and its proof uses test runs made by sweny."""

from triage.domain import general_options
from triage.domain.text import to_single_line
from triage.engine import NodeCall
from triage.errors import WriteRejectedError
from triage.evidence.locate import list_in_app_frames
from triage.features.autofix.generate import Verification
from triage.features.autofix.prompt import FixTask
from triage.features.tickets.templates import render_template, sanitize_prose
from triage.fix.change import Edit, is_test
from triage.fix.proof import Proof
from triage.fix.working_copy import WorkingCopy
from triage.outputs.markdown import escape_markdown, format_code_block, format_code_span
from triage.outputs.pull_request_body import ProofRecord, hash_sources
from triage.outputs.requests import PullRequestRequest
from triage.runtime.context import RunContext
from triage.runtime.step import Step, StepData, parse_step_input

MAX_LISTED_FILES = 8
MAX_QUOTE_CHARS = 200
_SANDBOX_DESCRIPTIONS = {"container": "in a container with no network", "bubblewrap": "in bubblewrap with no network"}


class CreatePrInput(StepData):
    summary: str
    verification: Verification
    assignment: FixTask | None = None
    corrected_cause: str = ""
    test_files: list[str] = []
    sections: dict[str, str] = {}


class CreatePrOutput(StepData):
    requested: bool
    reason: str


def _create_pr(_: CreatePrInput, call: NodeCall, run: RunContext) -> tuple[CreatePrOutput, list[PullRequestRequest]]:
    # A later node, such as a review, may also output a `summary`. Use the one from the node with `verification`.
    step_input = parse_step_input(
        CreatePrInput, {node: data for node, data in call.context.items() if "verification" in data}
    )
    task = step_input.assignment
    working_copy = run.workspace.edited_copy
    try:
        if task is None or working_copy is None or step_input.verification.status in ("failed", "skipped"):
            raise WriteRejectedError(step_input.verification.reason)
        # the context may contain unverified model output
        proof = run.workspace.proofs.get(working_copy.build_change().tree)
    except WriteRejectedError as error:
        run.log.log_progress(f"No PR. {error}")
        return CreatePrOutput(requested=False, reason=str(error)), []

    sections = {
        "Root cause": _describe_cause(step_input.corrected_cause or task.root_cause, proof),
        "Change": describe_change(step_input.summary, working_copy),
        "Proof": describe_proof(proof, working_copy, task),
    }
    risks = []
    if task.risky:
        risks.append("The analysis rates the change as high risk.")
    request = PullRequestRequest(
        task.title,
        render_template(general_options.PR_TEMPLATE, run, sections, step_input.sections),
        task.ticket,
        tuple(task.closes),
        risks=tuple(risks),
        collapsed_body=format_test_output(proof),
        record=build_proof_record(proof, step_input.test_files, task, working_copy) if proof else None,
    )
    return CreatePrOutput(requested=True, reason=step_input.verification.reason), [request]


def build_proof_record(proof: Proof, test_files: list[str], task: FixTask, working_copy: WorkingCopy) -> ProofRecord:
    """Build the record that a later run uses to prove the change again and to detect a fix on the base branch."""
    sources = [edit.path for edit in working_copy.list_edits() if not is_test(edit.path)]
    for frame in list_in_app_frames(task.stack) if task.stack else ():
        sources += [path for path in working_copy.tree.list_files() if f"/{frame.file}".endswith(f"/{path}")]
    sources = list(dict.fromkeys(sources))
    sources_hash = hash_sources(working_copy.git, working_copy.base_commit, sources)
    return ProofRecord(proof.command, test_files, proof.seen_input, proof.is_blocked, sources, sources_hash)


def describe_change(summary: str, working_copy: WorkingCopy) -> str:
    return f"{sanitize_prose(summary)}\n\n{_format_file_list(working_copy.list_edits())}"


def _describe_cause(root_cause: str, proof: Proof | None) -> str:
    if proof is None or proof.introduced_by is None:
        return sanitize_prose(root_cause)
    attribution = f"Introduced by {proof.introduced_by}: the test fails there, and passes on its parent."
    return f"{sanitize_prose(root_cause)}\n\n{attribution}"


def _format_file_list(edits: list[Edit]) -> str:
    lines = []
    for edit in edits[:MAX_LISTED_FILES]:
        line = f"- {format_code_span(edit.path)}"
        if edit.old is None:
            line += " (new)"
        elif edit.new is None:
            line += " (deleted)"
        lines.append(line)
    if len(edits) > MAX_LISTED_FILES:
        lines.append(f"- and {len(edits) - MAX_LISTED_FILES} more")
    return "\n".join(lines)


def describe_proof(proof: Proof | None, working_copy: WorkingCopy, task: FixTask) -> str:
    """Describe the test runs, one per line. The reason that a fix is unproven is in the draft notice instead."""
    runner = working_copy.test_runner
    if not (proof and runner and (proof.before or proof.suite.command)):
        return "**Not proven.** No test of this change was run."
    result = "Proven" if proof.status == "proven" else "Not proven"
    heading = (
        f"**{result}.** These runs were made by sweny itself, not by the model: "
        f"on {format_code_span(working_copy.base)} at {working_copy.base_commit[:7]}, "
        f"{_SANDBOX_DESCRIPTIONS.get(runner.sandbox_name, 'with no sandbox')}."
    )
    statements = []
    if proof.reproduced:
        statements.append(f"Without the fix, {format_code_span(proof.command)} fails {_describe_symptom(task)}.")
    if proof.status == "proven":
        statements.append("With the fix, it passes.")
    if proof.suite.command:
        statements.append(_describe_suite(proof))
    if proof.status == "proven":
        statements.append("A second model, shown only the error and the diff, had no objection.")
    if proof.seen_input:
        statements.append(
            "The test's input was **seen** in production: "
            f"{format_code_span(to_single_line(proof.seen_input, MAX_QUOTE_CHARS))}."
        )
    elif proof.reproduced:
        statements.append("The test's input was **inferred** from the code, not seen in production.")
    if proof.deliberate_error:
        statements.append("The change turns the crash into a **deliberate error**, so that input is still refused.")
    return "\n".join([heading, "", *(f"- {statement}" for statement in statements)]).strip()


def format_test_output(proof: Proof | None) -> str:
    """Format the output of each test run. The suite's is included only if it has a failure or no summary."""
    if proof is None:
        return ""
    outputs = {"Without the fix": proof.before, "With the fix": proof.after}
    if proof.suite.check_result or not proof.suite.summary:
        outputs["The existing tests"] = proof.suite.output
    return "\n\n".join(
        f"**{title}:**\n\n{format_code_block(output, 'text')}" for title, output in outputs.items() if output
    )


def _describe_suite(proof: Proof) -> str:
    suite = proof.suite
    tests = "The existing tests"
    if suite.partial:
        tests = "The suite did not finish in time, so only the tests near the change were run"
    outcome = suite.summary or ("see below" if suite.check_result else "no failure")
    return f"{tests}, {format_code_span(suite.command)}: {escape_markdown(outcome)}."


def _describe_symptom(task: FixTask) -> str:
    stack = task.stack
    if stack is None:
        return "on an assertion (the error came with no stack trace to match)"
    symptom = f"as production did, with {format_code_span(stack.exception_type)}"
    frame = task.place or stack.frame
    if frame is None:
        return symptom
    return f"{symptom} in {format_code_span(frame.function or frame.file)}"


STEP = Step(CreatePrInput, CreatePrOutput, _create_pr, outputs=("pr",), access="write")
