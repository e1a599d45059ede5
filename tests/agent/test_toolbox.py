"""The toolbox's guards on tool calls."""

import json
import threading
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.agent.support import SCHEMA, SECRET, build_script, build_tool
from tests.fakes.model import call, submit
from triage.agent.conversation import ToolRequest
from triage.agent.toolbox import MAX_RESULT_CHARACTERS, Toolbox
from triage.domain.agent import AgentError, Transcript
from triage.domain.clock import Deadline
from triage.domain.tools import build_parameter_schema
from triage.errors import DeadlineError, ServiceError, ToolError
from triage.redact import Redactor

SUBMIT_REPLY = [submit(cause="x")]


def build_failing_handler(error):
    def run():
        raise error

    return run


def test_reads_run_concurrently(model, claude):
    barrier = threading.Barrier(3, timeout=20)
    model.script = build_script([call("read")] * 3, SUBMIT_REPLY)
    claude.run(build_tool("read", barrier.wait))
    assert sorted(result.text for result in model.turns[1].results) == ["0", "1", "2"]


def test_calls_run_in_order_with_submission_last(model, claude):
    order = []

    def build_recording_tool(name, access, delay=0):
        return build_tool(name, lambda: (time.sleep(delay), order.append(name)), access)

    tools = (
        build_recording_tool("edit", "edit", 0.05),
        build_recording_tool("shell", "shell", 0.02),
        build_recording_tool("read", "read"),
        build_recording_tool("write", "write"),
    )
    model.script = build_script(
        [*SUBMIT_REPLY, call("edit"), call("shell"), call("read"), call("write"), submit(cause="y")]
    )
    assert claude.run(*tools, review=lambda submission: order.append("review")) == {"cause": "x"}
    assert order == ["edit", "shell", "read", "write", "review"]
    assert len(model.requests) == 1


@pytest.mark.parametrize(("access", "turns"), [("edit", 2), ("write", 2), ("read", 1), ("shell", 1)])
def test_failed_edit_or_write_rejects_submission(model, claude, access, turns):
    reviewed = []
    model.script = build_script([call("change"), *SUBMIT_REPLY], SUBMIT_REPLY)
    claude.run(build_tool("change", build_failing_handler(ToolError("No such text.")), access), review=reviewed.append)
    assert (len(model.turns), len(reviewed)) == (turns, 1)


def test_tool_errors_are_returned_to_model(model, claude):
    read_paths = []
    read = build_tool("read_file", lambda path: read_paths.append(path), path="string")
    failing_tool = build_tool("search", build_failing_handler(ServiceError(f"Sentry said no to {SECRET}.")))
    model.script = build_script([call("read_file", path=1, mode="w"), call("readfile"), call("search")], SUBMIT_REPLY)
    claude.run(read, failing_tool)
    invalid, unknown, failed = model.turns[1].results
    assert "$.path: 1 is not of type 'string'" in invalid.text
    assert "'mode' was unexpected" in invalid.text
    assert "Did you mean 'read_file'?" in unknown.text
    assert "Sentry said no to" in failed.text
    assert "hunter2" not in failed.text
    assert not (read_paths or invalid.ok or unknown.ok or failed.ok)


def test_the_deadline_in_a_tool_ends_the_run(model, claude):
    model.script = build_script([call("slow"), *SUBMIT_REPLY])
    with pytest.raises(DeadlineError):
        claude.run(build_tool("slow", build_failing_handler(DeadlineError("Too late."))))
    assert [(tool_call.tool, tool_call.ok) for tool_call in claude.transcript.calls] == [("slow", False)]


def test_calls_emit_events(model, claude):
    events = []
    claude.transcript.listener = lambda event_type, details: events.append((event_type, details))
    model.script = build_script([call("count", word="é")], SUBMIT_REPLY)
    claude.run(build_tool("count", lambda word: {word: [1, None]}, word="string"))
    assert events[:2] == [
        ("tool:call", {"tool": "count", "input": {"word": "é"}}),
        ("tool:result", {"tool": "count", "output": '{"é":[1,null]}', "ok": True}),
    ]


def test_long_result_is_truncated_in_middle_with_hint(model, claude):
    model.script = build_script([call("dump"), call("blank")], SUBMIT_REPLY)
    claude.run(build_tool("dump", lambda: "first " + "x " * 50_000 + "last"), build_tool("blank", lambda: ""))
    long_text, blank_text = (result.text for result in model.turns[1].results)
    assert (long_text[:5], long_text[-4:], blank_text) == ("first", "last", "(empty)")
    assert "76,010 characters omitted. Name fewer lines." in long_text
    assert len(long_text) < MAX_RESULT_CHARACTERS + 100


@given(st.integers(17_980, 18_010), st.integers(5_980, 6_010), st.booleans())
def test_truncation_never_leaves_partial_secret(before, after, as_data):
    text = "." * before + SECRET + "." * 500 + SECRET + "." * after
    dump = build_tool("dump", lambda: [text] if as_data else text)
    toolbox = Toolbox([dump], SCHEMA, None, Transcript(), Redactor([SECRET]), Deadline())
    [result] = toolbox.run_calls([ToolRequest("1", "dump", {})])
    assert not any(part in result.text for part in ("hun", "ery"))


def test_custom_schema_is_fully_enforced_and_simplified_for_api(model, harness):
    item = {"title": "Item", "type": "object", "properties": {"title": {"title": "Title", "maxLength": 3}}}
    schema = {
        "$defs": {"Item": item},
        "properties": {"items": {"type": "array", "items": {"$ref": "#/$defs/Item"}}},
        "anyOf": [{"required": ["items"]}, {"required": ["reason"]}],
    }
    model.script = build_script([submit()], [submit(items=[{"title": "long"}])], [submit(items=[{"title": "ok"}])])
    assert harness.run(schema=schema) == {"items": [{"title": "ok"}]}
    assert model.turns[0].schema["$defs"]["Item"] == {"type": "object", "properties": {"title": {"maxLength": 3}}}
    assert '"required":["reason"]' in model.turns[0].schema["description"]
    assert "$.items[0].title" in model.turns[2].results[0].text


def test_schema_ref_is_never_fetched(model, claude):
    model.script = build_script(SUBMIT_REPLY)
    with pytest.raises(AgentError, match="not inside it"):
        claude.run(schema={"properties": {"cause": {"$ref": f"{model.url}/schema.json"}}})
    assert [request.path for request in model.requests] == ["/v1/messages"]


def test_list_sent_as_json_string_is_decoded(model, claude):
    item = build_parameter_schema({"title": "string", "tags?": {"type": "array", "items": {"type": "string"}}})
    schema = build_parameter_schema({"findings": {"type": "array", "items": item}, "note": "string"})
    findings = json.dumps([{"title": "[1]", "tags": '["a"]'}, {"title": "b", "tags": None}])
    model.script = build_script([submit(findings=findings, note="[]")])
    assert claude.run(schema=schema) == {"findings": [{"title": "[1]", "tags": ["a"]}, {"title": "b"}], "note": "[]"}
    assert len(model.requests) == 1
