"""The `analyze` step of `sweny implement`: reads a ticket and plans its fix."""

from typing import Literal

from pydantic import Field

from triage.engine import NodeCall
from triage.errors import ConfigError
from triage.features.autofix import fix_task
from triage.features.autofix.prompt import FixTask
from triage.outputs.pull_requests import describe_blocking_pr
from triage.runtime.context import RunContext
from triage.runtime.model_call import call_model
from triage.runtime.node_tools import build_code_tools, build_skill_tools
from triage.runtime.step import EmptyInput, Step, StepData, build_result_schema
from triage.workflows import load_prompt


class FixPlan(StepData):
    issue_summary: str
    fix_plan: str
    files_to_change: list[str] = Field(default=[])
    risk_level: Literal["low", "medium", "high"] = "medium"


class AnalyzeOutput(FixPlan):
    existing_pr_url: str | None = None
    fixable_count: int
    assignment: FixTask | None = None


def _analyze(_: EmptyInput, call: NodeCall, run: RunContext) -> tuple[AnalyzeOutput, tuple[()]]:
    reference = str(call.context["input"].get("issue") or "")
    ticket = run.ticket_index.fetch_ticket(reference) if reference else None
    if ticket is None or ticket.state == "moved":
        raise ConfigError(
            f"There is no ticket {reference!r} in {run.ticket_index.tracker.destination}: check its number."
        )
    if run.workspace.mirror is None:
        raise ConfigError("No git repository was found to write the fix in. Run this command in a clone.")
    title = run.redact(ticket.title)
    if pull_request := run.gate.find_blocking_pr(ticket.id):
        run.log.log_warning(f"{describe_blocking_pr(pull_request)} {pull_request.url}")
        return AnalyzeOutput(issue_summary=title, fix_plan="", existing_pr_url=pull_request.url, fixable_count=0), ()
    run.workspace.get_working_copy()  # fail on an invalid base-branch before any model request
    task = fix_task.build_from_ticket(ticket, run)
    skills = call.node.skills or [*run.skills.built_in, *run.skills.global_servers]
    tools = [*build_code_tools(call.node, run), *build_skill_tools(call.node, skills, run)]
    schema = build_result_schema(FixPlan)
    response = call_model(
        call, run, task=load_prompt("analyze"), prompt_context=task.material, schema=schema, tools=tools
    )
    plan = FixPlan.model_validate(response)
    task.root_cause = plan.issue_summary
    task.fix_approach = f"{plan.fix_plan}\nFiles: {', '.join(plan.files_to_change) or 'not known'}"
    task.risky = plan.risk_level == "high"
    return AnalyzeOutput(**plan.model_dump(), fixable_count=1, assignment=task), ()


STEP = Step(EmptyInput, AnalyzeOutput, _analyze, calls_model=True)
