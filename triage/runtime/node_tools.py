"""Builds a node's tools. Its permissions determine which are available."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from triage.domain import general_options
from triage.domain.messages import Message, MessageItem
from triage.domain.tools import Tool
from triage.engine import CHECKOUT_TOOLS, Node
from triage.errors import ServiceError, suggest_close_match
from triage.git.repository import Mirror
from triage.outputs.emit import TOOL_ALIASES
from triage.runtime.context import RunContext
from triage.skills.custom.skill_files import CustomSkill


def build_code_tools(node: Node, run: RunContext) -> list[Tool]:
    """Build the repository tools. Edits and the shell need `permissions: write` and stay in the working copy."""
    workspace = run.workspace
    if workspace.mirror is None:
        return []
    if _can_write(node, run) and not node.removed_tools.issuperset(CHECKOUT_TOOLS):
        return workspace.get_working_copy().build_tools()
    if workspace.edited_copy:  # so that a review node reads the fix
        tools = workspace.edited_copy.tree.build_tools()
    else:
        mirror = workspace.mirror
        tools = mirror.checkout.tree.build_tools(mirror.run_log, partial(_run_blame, mirror))
    if run.agent and run.agent.read_only_shell and (shell := workspace.build_read_only_shell()):
        tools.append(shell)
    return tools


def resolve_skill_ids(names: Iterable[str], run: RunContext) -> list[str]:
    """Return the distinct ids of the built-in skills that `names` resolve to."""
    ids: list[str] = []
    for name in names:
        ids += run.skills.ids_by_name.get(name, ())
    return list(dict.fromkeys(ids))


def get_custom_skills(names: Iterable[str], run: RunContext) -> list[CustomSkill]:
    """Return the custom skills in `names`. As with built-in skills, those that lack credentials are omitted."""
    available_skills = []
    for skill_name in dict.fromkeys(names):
        skill = run.skills.custom.get(skill_name)
        if skill is None:
            continue
        if missing_variables := [name for name in skill.required_variables if not run.env.get(name, "").strip()]:
            run.log.log_warning(f"The skill {skill.id} is disabled: it needs {' and '.join(missing_variables)}.")
        else:
            available_skills.append(skill)
    return available_skills


def build_skill_tools(node: Node, names: Sequence[str], run: RunContext) -> list[Tool]:
    """Build the tools that `node` may use from the skills `names`. In a preview, write tools only record the call."""
    if node.permissions and node.permissions.strict:
        names = [name for name in names if name not in run.skills.global_servers]
    tools = {skill: list(run.skills.built_in[skill].tools) for skill in resolve_skill_ids(names, run)}
    for skill in get_custom_skills(names, run):
        tools[skill.id] = [*tools.get(skill.id, ()), *_list_server_tools(skill, node, run)]
    if node.skills and not tools:
        run.log.log_progress(f"None of the node's skills is configured: {', '.join(node.skills)}.")
    _warn_about_unknown_tools(node, tools, run)
    permitted_tools = []
    for tools_of_skill in tools.values():
        permitted_tools += [tool for tool in tools_of_skill if is_tool_permitted(node, tool)]
    read_tools = [tool for tool in permitted_tools if tool.access == "read"]
    if not _can_write(node, run):
        return read_tools
    write_tools = [tool for tool in permitted_tools if tool.access != "read"]
    if run.previewing:
        write_tools = [_build_preview_tool(tool, run) for tool in write_tools]
    return read_tools + write_tools


def is_tool_permitted(node: Node, tool: Tool) -> bool:
    return node.tools is None or node.tools.is_allowed(tool.name)


def _run_blame(mirror: Mirror, *args: str) -> str:
    mirror.deepen_history()
    return mirror.git("blame", *args)


def _can_write(node: Node, run: RunContext) -> bool:
    return node.access == "write" and not run.settings[general_options.DRY_RUN]


def _list_server_tools(skill: CustomSkill, node: Node, run: RunContext) -> list[Tool]:
    servers = run.skills.servers
    try:
        tools, _ = servers.list_tools(skill, read_only=False)
    except ServiceError as error:
        if skill.id not in run.skills.global_servers:
            raise
        run.log.log_error(str(error))
        return []
    _, notes = servers.list_tools(skill, read_only=not _can_write(node, run))
    for note in notes:
        run.log.log_progress(note)
    return tools


def _warn_about_unknown_tools(node: Node, tools: dict[str, list[Tool]], run: RunContext) -> None:
    """Warn about misspelled tool names, which deny nothing. A server's tools are known only once it has started."""
    if node.tools is None:
        return
    known_names = ["github_add_labels"]  # SWEny's workflows deny this tool, which no skill here offers
    for skill, tools_of_skill in tools.items():
        known_names += [tool.name for tool in tools_of_skill]
        known_names += TOOL_ALIASES.get(skill, ())
    prefixes = tuple(f"{skill}_" for skill in tools)
    for name in (*node.tools.deny, *(node.tools.allow or ())):
        if name not in known_names and name.startswith(prefixes):
            message = f"The `tools` of {run.log.node} names {name}, which its skills do not offer."
            run.log.log_warning(message + suggest_close_match(name, known_names))


def _build_preview_tool(tool: Tool, run: RunContext) -> Tool:
    def record_call(**arguments: Any) -> str:
        details = run.redact(json.dumps(arguments, ensure_ascii=False))
        run.log.messages.append(Message(f"Call to {tool.name}", (MessageItem(details),)))
        return "Staged: the user is shown this call, and it is not made."

    return replace(tool, run=record_call)
