"""The fourth check of a fix: a model reviews it in a new conversation, without the author's reasoning."""

from dataclasses import replace

from triage.domain.agent import AgentError, Limits, Prompt, Transcript
from triage.domain.text import shorten, to_single_line
from triage.engine import NodeCall
from triage.fix.proof import Proof
from triage.fix.working_copy import WorkingCopy
from triage.runtime.context import RunContext
from triage.runtime.model_call import format_team_documents, require_agent, wrap_in_tag
from triage.runtime.step import StepData, build_result_schema
from triage.workflows import load_prompt

MAX_TURNS = 6
CONTEXT_LINES = 15
MAX_DIFF_CHARS = 60_000
MAX_OBJECTION_CHARS = 600
_TOOLS = ("read_file", "search_code")


class FixReview(StepData):
    sound: bool
    reason: str


def review_fix(proof: Proof, error: str, working_copy: WorkingCopy, call: NodeCall, run: RunContext) -> Proof:
    """Return `proof`, downgraded to "unverified" if the reviewer objects or the review fails."""
    diff = run.redact(working_copy.get_context_diff(working_copy.build_change(), CONTEXT_LINES))
    if len(diff) > MAX_DIFF_CHARS:
        return replace(proof, status="unverified", reason="The change is too large to review.", is_retryable=True)
    prompt_context = [
        wrap_in_tag("production_error", error),
        wrap_in_tag("diff", diff),
        wrap_in_tag("test_without_fix", f"$ {proof.command}\n{shorten(proof.before, 1500)}"),
    ]
    instructions = [load_prompt("ground-rules"), *format_team_documents(call, run), load_prompt("review")]
    tools = [tool for tool in working_copy.tree.build_tools() if tool.name in _TOOLS]
    tools += run.library.build_tools()  # to read the rest of a truncated document
    try:
        response = require_agent(run, "The review of a fix").run(
            Prompt("\n\n".join(instructions), "\n".join(prompt_context)),
            [tool for tool in tools if tool.name not in call.node.removed_tools],
            build_result_schema(FixReview),
            Limits(MAX_TURNS, call.model),
            Transcript(call.calls, run.log.usage[call.id], run.log.emit),
        )
    except AgentError as agent_error:
        return replace(proof, status="unverified", reason=f"The tests passed, but the review failed. {agent_error}")
    review = FixReview.model_validate(response)
    if review.sound:
        return proof
    objection = to_single_line(run.redact(review.reason), MAX_OBJECTION_CHARS)
    return replace(proof, status="unverified", reason=f"The reviewer objects: “{objection}”", is_retryable=True)
