"""Calls the model for a node: builds the prompt and the limits."""

import re
from collections.abc import Callable, Sequence

from triage.domain import general_options
from triage.domain.agent import Agent, Limits, Prompt, Transcript
from triage.domain.tools import Json, Tool
from triage.engine import NodeCall, quote_data
from triage.errors import ConfigError
from triage.runtime.context import RunContext
from triage.runtime.node_tools import get_custom_skills
from triage.runtime.prepare import load_run_documents, strip_documents
from triage.skills.custom.documents import Document
from triage.workflows import load_prompt

_EFFORT_BY_DEPTH = {"quick": "low", "standard": "medium", "thorough": "high"}


def require_agent(run: RunContext, purpose: str) -> Agent:
    if run.agent is None:
        raise ConfigError(
            f"{purpose} needs a model: set ANTHROPIC_API_KEY, or another model's key, and do not set agent to none."
        )
    return run.agent


def call_model(
    call: NodeCall,
    run: RunContext,
    *,
    task: str,
    prompt_context: str,
    schema: Json,
    tools: Sequence[Tool],
    validate: Callable[[Json], None] | None = None,
) -> Json:
    """Run one conversation with the model and return its result, which matches `schema`.

    `task` is an instruction, while the model is to treat `prompt_context` as data. `validate` may raise to reject a
    submitted result.
    """
    instructions = _build_instructions(task, call, run)
    prompt_context += _format_workflow_context(call)
    if call.feedback:
        prompt_context += f"\n\nYour previous attempt was rejected. {call.feedback}"
    agent = require_agent(run, f"The node {call.id}")
    enabled_tools = [tool for tool in (*tools, *run.library.build_tools()) if tool.name not in call.node.removed_tools]
    transcript = Transcript(call.calls, run.log.usage[call.id], run.log.emit)
    return agent.run(
        Prompt(instructions, prompt_context), enabled_tools, schema, _build_limits(call, run), transcript, validate
    )


def wrap_in_tag(tag: str, text: str) -> str:
    """Wrap `text` in `tag`, escaping any occurrence of that tag so that `text` cannot close it."""
    escaped_text = re.sub(f"(?i)<(?=/? *{tag})", "‹", text)
    return f"<{tag}>\n{escaped_text}\n</{tag}>"


def _build_instructions(task: str, call: NodeCall, run: RunContext) -> str:
    """Join the model's instructions: the ground rules, the team's documents and skills, and `task`."""
    node = call.node
    parts = [load_prompt("ground-rules"), *format_team_documents(call, run)]
    parts += [skill.instruction for skill in get_custom_skills(node.skills, run)]
    parts.append(task)
    if node.instruction:
        parts.append(run.library.load(node.instruction, run.workflow_dir).text)
    parts.append(run.settings.get(general_options.INSTRUCTIONS) or "")
    return "\n\n".join(part for part in parts if part)


def _build_limits(call: NodeCall, run: RunContext) -> Limits:
    if call.node.max_turns:
        max_turns = call.node.max_turns
    elif call.node.access == "write":
        max_turns = run.settings[general_options.IMPLEMENT_TURNS]
    else:
        max_turns = run.settings[general_options.INVESTIGATE_TURNS]
    return Limits(max_turns, call.model, effort=_EFFORT_BY_DEPTH[run.settings[general_options.DEPTH]])


def _format_workflow_context(call: NodeCall) -> str:
    """Quote the data that a built-in step does not read: custom nodes' results, and input that an instruction uses."""
    if not call.node.uses:
        return ""
    notes: Json = {}
    workflow_input = strip_documents(call.context["input"])
    if workflow_input and call.node.instruction:
        notes["input"] = workflow_input
    notes.update(call.agent_results)
    if not notes:
        return ""
    return f"\n\nFrom the rest of the workflow:\n{quote_data(notes)}"


def format_team_documents(call: NodeCall, run: RunContext) -> list[str]:
    """Quote the rules and the background that apply to the node: first the run's, then the node's."""
    rules: list[Document] = []
    if call.inherit_rules:
        rules += load_run_documents("rules", call.context["input"], run)
    rules += [run.library.load(source, run.workflow_dir) for source in call.rules]

    background: list[Document] = []
    if call.inherit_background:
        background += load_run_documents("context", call.context["input"], run)
    background += [run.library.load(source, run.workflow_dir) for source in call.background]

    parts = []
    if rules:
        parts.append("Follow the team's rules:\n" + _quote_documents("rule", rules, run))
    if background:
        parts.append("Background from the team:\n" + _quote_documents("background", background, run))
    return parts


def _quote_documents(tag: str, documents: Sequence[Document], run: RunContext) -> str:
    return "\n".join(wrap_in_tag(tag, run.library.format_for_prompt(document)) for document in documents)
