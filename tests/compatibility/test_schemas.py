"""The field names and values of stored memory, of the JSON output and of the models' tools."""

import inspect

import pytest
from pydantic import TypeAdapter

from tests.compatibility.schemas import flatten_schema
from tests.e2e import workflow_helpers
from tests.e2e.scripted_model import get_step_name
from triage.cli.probe_result import ProbeResult
from triage.domain.agent import Usage
from triage.domain.clock import Deadline
from triage.domain.messages import Message
from triage.domain.options import Settings
from triage.domain.tools import ToolCall
from triage.features.registry import STEPS
from triage.memory.schema import MemoryDocument
from triage.outputs.requests import INTERNAL_FIELDS, WriteResult
from triage.redact import Redactor
from triage.report.memory_entries import MemoryEntry
from triage.skills import registry
from triage.skills.base import SkillContext

SERIALIZED_TYPES = {
    "check": ProbeResult,
    "memory_show": MemoryEntry,
    "notification": Message,
    "safe_output": WriteResult,
    "tool_call": ToolCall,
    "usage": Usage,
}


def test_memory_schema_is_unchanged(assert_snapshot):
    assert_snapshot("memory", flatten_schema(MemoryDocument.model_json_schema()))


def test_step_schemas_are_unchanged(assert_snapshot):
    schemas = {}
    for name, step in STEPS.items():
        schemas[f"{name} input"] = flatten_schema(step.input_type.model_json_schema())
        schemas[f"{name} output"] = flatten_schema(step.output_type.model_json_schema())
    assert_snapshot("steps", schemas)


def test_json_output_schemas_are_unchanged(assert_snapshot):
    schemas = {name: flatten_schema(TypeAdapter(kind).json_schema()) for name, kind in SERIALIZED_TYPES.items()}
    for field_name in INTERNAL_FIELDS:
        del schemas["safe_output"][f"$.{field_name}"]
    assert_snapshot("json_output", schemas)


@pytest.fixture
def skill_tools(tmp_path):
    """Return the tools of every built-in skill, connected with dummy settings. Connecting makes no request."""
    tools = []
    for skill in registry.SKILLS:
        values = {option.name: build_dummy_value(option) for option in skill.options if option.default is None}
        values |= {"repository": "acme/shop", "log-file": ["app.log"]}
        context = SkillContext(Settings(values), Deadline(60), Redactor(), tmp_path, tmp_path)
        tools += skill.connect(context).tools
    return tools


def build_dummy_value(option):
    for text in ("http://127.0.0.1:1/dummy", "acme/shop", "dummy", "1"):
        try:
            return option.parse(text)
        except ValueError:
            continue
    return None


def test_skill_tool_schemas_are_unchanged(skill_tools, assert_snapshot):
    assert_snapshot("skill_tools", {tool.name: flatten_schema(tool.parameters) for tool in skill_tools})


def test_skill_tools_accept_their_declared_parameters(skill_tools):
    for tool in skill_tools:
        arguments = dict.fromkeys(tool.parameters["properties"])
        bound_arguments = inspect.signature(tool.run).bind(**arguments)
        assert len(bound_arguments.args) + len(bound_arguments.kwargs) == len(arguments), tool.name


def test_tool_schemas_of_the_model_steps_are_unchanged(e2e, assert_snapshot):
    e2e.log_bug()
    e2e.sweep_in_process()
    workflow_helpers.script_nodes(e2e, {})
    node = {"permissions": "write", "skills": ["github"], "outputs": ["issue", "comment", "issue_state", "pr"]}
    workflow_helpers.run_workflow_file(e2e, workflow_helpers.write_workflow(e2e, {"work": node}))
    schemas = {}
    for turn in e2e.model.turns:
        for tool in turn.body["tools"]:
            schemas[f"{get_step_name(turn) or 'agent node'} {tool['name']}"] = flatten_schema(tool["input_schema"])
    assert_snapshot("model_tools", schemas)
