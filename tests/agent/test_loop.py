"""The agent loop, with every wire format."""

import pytest

from tests.agent.support import SECRET, AgentHarness, build_script, build_tool
from tests.fakes.model import Stopped, call, submit
from tests.fakes.model_formats import Call
from triage.domain.agent import AgentError
from triage.errors import ToolError

READ_TOOL = build_tool("read_file", lambda path: f"text of {path}\n" * 300, path="string")
SUBMIT_REPLY = [submit(cause="a typo")]


def test_runs_tools_until_result_is_submitted(model, harness):
    model.script = build_script(
        [call("read_file", path="a.py"), call("read_file", path="b.py")], [call("nope")], SUBMIT_REPLY
    )
    assert harness.run(READ_TOOL) == {"cause": "a typo"}
    first, second, third = model.turns
    assert (first.system, first.prompt) == ("You find causes.", "Why did it fail?")
    assert first.tools == ["read_file", "submit_result"]
    assert [result.text[:12] for result in second.results] == ["text of a.py", "text of b.py"]
    assert not third.results[0].ok
    assert [(tool_call.tool, tool_call.ok) for tool_call in harness.transcript.calls] == [
        *[("read_file", True)] * 2,
        ("nope", False),
        ("submit_result", True),
    ]
    usage = harness.transcript.usage
    billed = tuple(map(sum, zip(*model.billed, strict=True)))
    assert (usage.input_tokens, usage.cached_tokens, usage.output_tokens) == billed
    assert usage.requests == 3
    assert usage.cached_tokens > 2000
    assert harness.budget.usage == usage


def test_text_gets_one_reminder(model, harness):
    model.script = build_script("It is a typo.", SUBMIT_REPLY)
    assert harness.run() == {"cause": "a typo"}
    assert "submit_result" in model.turns[1].note


@pytest.mark.parametrize("text", ["I like turtles.", "", '{"cause": 5}', "[" * 5000])
def test_text_after_the_reminder_fails(model, harness, text):
    model.script = build_script(text)
    with pytest.raises(AgentError, match="did not call submit_result, even when reminded"):
        harness.run()
    assert len(model.turns) == 2


@pytest.mark.parametrize("text", ['{"cause": "x"}', '```json\n{"cause": "x"}\n```\n'])
def test_accepts_text_that_matches_schema(model, harness, text):
    model.script = build_script(text)
    assert harness.run() == {"cause": "x"}
    assert len(model.turns) == 1


def test_text_result_is_reviewed(model, harness):
    def review_result(submission):
        if submission["cause"] == "x":
            raise ToolError("Name the file.")

    model.script = build_script('{"cause": "x"}', SUBMIT_REPLY)
    assert harness.run(review=review_result) == {"cause": "a typo"}
    assert "Name the file." in model.turns[1].note


def test_repeated_invalid_results_fail_with_reason(model, harness):
    model.script = build_script([submit(cause=5)])
    with pytest.raises(AgentError, match=r"rejected 3 times.*\$\.cause: 5 is not of type 'string'"):
        harness.run()
    assert len(model.turns) == 3


@pytest.mark.parametrize("provider", ["claude", "codex", "gemini"])
@pytest.mark.parametrize("arguments", ['{"cause": ', "[1]", "null"])
def test_non_object_arguments_return_tool_error(model, provider, arguments):
    model.script = build_script([Call("submit_result", arguments)], SUBMIT_REPLY)
    assert AgentHarness(model.get_env(provider)).run() == {"cause": "a typo"}
    assert model.turns[1].results[0].text == "The arguments must be one JSON object."


def test_last_turn_requests_result(model, harness):
    model.script = lambda turn: SUBMIT_REPLY if "last turn" in turn.note else [call("read_file", path="a")]
    assert harness.run(READ_TOOL, turns=3) == {"cause": "a typo"}
    assert len(model.turns) == 3


def test_enforces_turn_limit(model, harness):
    model.script = build_script([call("read_file", path="a")])
    with pytest.raises(AgentError, match="no result in 4 turns"):
        harness.run(READ_TOOL, turns=4)
    assert len(model.turns) == 4


def test_truncated_reply_is_charged_and_discarded(model, harness):
    written_contents = []
    write_tool = build_tool("write_file", lambda content: written_contents.append(content), "edit", content="string")
    model.script = build_script(
        Stopped(None, [call("write_file", content="half"), submit(cause="x")], 10**6), SUBMIT_REPLY
    )
    assert harness.run(write_tool) == {"cause": "a typo"}
    assert not written_contents
    assert "cut off" in model.turns[1].note
    assert harness.transcript.usage.output_tokens > model.turns[0].max_tokens


def test_second_truncated_reply_fails(model, harness):
    model.script = build_script(Stopped(None, "and on", 10**6))
    with pytest.raises(AgentError, match="cut off twice"):
        harness.run()
    assert len(model.turns) == 2


@pytest.mark.parametrize(
    ("provider", "reason", "message"),
    [
        ("claude", "refusal", r"refused the task \(cyber\)"),
        ("claude", "model_context_window_exceeded", "context window is full"),
        ("codex", "content_filter", "refused the task"),
        ("gemini", "content_filter", "refused the task"),
    ],
)
def test_fatal_stop_reasons_end_run(model, provider, reason, message):
    model.script = build_script(Stopped(reason, SUBMIT_REPLY))
    harness = AgentHarness(model.get_env(provider))
    with pytest.raises(AgentError, match=message):
        harness.run()
    assert not harness.transcript.calls
    assert harness.transcript.usage.cost_usd > 0


@pytest.mark.parametrize(
    "first_reply", [Stopped("pause_turn"), Stopped("schema_enforcement_failed", [submit(cause="x")])]
)
def test_recoverable_stop_reasons_continue_run(model, claude, first_reply):
    model.script = build_script(first_reply, SUBMIT_REPLY)
    assert claude.run() == {"cause": "a typo"}


def test_no_secret_is_sent_or_quoted(model, harness):
    leak_tool = build_tool("leak", lambda: {"line": f"password {SECRET}"})
    model.script = build_script([call("leak")], f"so {SECRET}")
    with pytest.raises(AgentError) as failure:
        harness.run(leak_tool, user=f"It logged {SECRET} and a broken \ud800 character: 日本語")
    assert "日本語" in model.turns[0].prompt
    assert not any(b"hunter2" in request.body for request in model.requests[:2])
    assert "hunter2" not in f"{failure.value} {harness.transcript.calls}"
