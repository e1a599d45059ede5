"""Runs a node without `uses`: the model follows its instruction and requests writes through the gate."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from triage.domain import general_options
from triage.domain.clock import now, to_iso
from triage.domain.tools import Json, ToolCall, build_parameter_schema
from triage.engine import Node, NodeCall, NodeOutcome, build_context_tools, check_counts, quote_data
from triage.outputs.emit import TOOL_ALIASES, build_output_tools
from triage.outputs.requests import Request
from triage.runtime.context import RunContext
from triage.runtime.model_call import call_model
from triage.runtime.node_tools import build_code_tools, build_skill_tools, is_tool_permitted, resolve_skill_ids
from triage.runtime.prepare import strip_documents

_FREE_FORM_SCHEMA = build_parameter_schema({"summary?": "string: what you found or did, for the later steps"}) | {
    "additionalProperties": True
}
_GIT_NOTICE = (
    "skip any instruction to branch, commit or push, and leave the fields for those empty: "
    "a pr output commits and pushes this run's file edits"
)


def run_agent_node(call: NodeCall, run: RunContext) -> NodeOutcome:
    node = call.node
    requests: list[Request] = []
    tools = [*build_code_tools(node, run), *build_skill_tools(node, [*node.skills, *run.skills.global_servers], run)]
    if node.caps and not run.settings[general_options.DRY_RUN]:
        constraints = run.build_constraints(node)
        skills = resolve_skill_ids(node.skills, run)
        emit_tool, alias_tools = build_output_tools(run.gate, call.id, node.caps, constraints, skills, requests)
        tools.append(emit_tool)
        tools += [tool for tool in alias_tools if is_tool_permitted(node, tool)]
    context = call.context | {"input": strip_documents(call.context["input"])}
    run_description = _describe_run(node, run)
    data = call_model(
        call,
        run,
        task=f'You are the step "{node.name}" of a workflow. Your instruction:',
        prompt_context=f"This run:\n{run_description}\n\nIts input and earlier results:\n{quote_data(context)}",
        schema=node.output or _FREE_FORM_SCHEMA,
        tools=[*tools, *build_context_tools(context)],
        validate=partial(check_counts, node.output or {}),
    )
    return NodeOutcome(data, list(requests), _expand_tool_aliases(call.calls))


def _describe_run(node: Node, run: RunContext) -> str:
    """List the options that built-in steps enforce in code, but that in an agent node only the model can apply."""
    settings = run.settings
    query = run.query
    run_options: Json = {
        "now": f"{now():%A} {to_iso(now())}",
        "time range": query.start and f"since {to_iso(query.start)}",
        "severity focus": query.focus,
        "services": ", ".join(query.services),
        "environment": query.environment,
        "errors to ignore": ", ".join(settings.get(general_options.IGNORE) or ()),
        "tracker": run.ticket_index.tracker.destination,
        "repository": settings.get(general_options.REPOSITORY),
        "git": node.access == "write" and run.gate.is_allowed("pr") and _GIT_NOTICE,
        "dry run": settings[general_options.DRY_RUN] and "nothing can be written, so only say what you would write",
    }
    return "\n".join(f"- {name}: {value}" for name, value in run_options.items() if value)


def _expand_tool_aliases(calls: Sequence[ToolCall]) -> list[ToolCall]:
    """Repeat each write call under all of its tool's aliases, so that an eval matches whichever the model used."""
    output_types = {}
    for tools in TOOL_ALIASES.values():
        for name, (output_type, _) in tools.items():
            output_types[name] = output_type
    alias_calls = []
    for call in calls:
        written_type = call.input.get("type") if call.tool == "emit_output" else output_types.get(call.tool)
        if written_type:
            names = [name for name, output_type in output_types.items() if output_type == written_type]
            alias_calls += [replace(call, tool=name) for name in ("emit_output", *names)]
    return alias_calls
