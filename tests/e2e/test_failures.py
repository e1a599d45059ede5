"""A run that cannot read or write fails, and invalid input produces one clear error."""

import signal
import threading
import time

import pytest

from tests.e2e import app
from tests.e2e.environment import wait_for_run
from tests.fakes.server import Response

pytestmark = pytest.mark.slow

FORBIDDEN = Response({"message": "Forbidden"}, 403)


def list_error_lines(run):
    return [line for line in run.err.splitlines() if line.startswith("Error:")]


@pytest.mark.parametrize(
    ("args", "env", "files", "code", "expected_error"),
    [
        (["--log-file", "missing.log"], {}, {}, 2, "missing.log"),
        ([], {"DD_API_KEY": "wrong-key"}, {}, 1, "DD_API_KEY"),
        ([], {"GITHUB_TOKEN": "wrong-token"}, {}, 1, "GITHUB_TOKEN"),
        ([], {"ANTHROPIC_API_KEY": "sk-ant-wrong"}, {}, 1, "ANTHROPIC_API_KEY"),
        ([], {"ANTHROPIC_API_KEY": ""}, {}, 2, "ANTHROPIC_API_KEY"),
        ([], {"DD_APP_KEY": ""}, {}, 2, "DD_APP_KEY"),
        ([], {"DD_API_KEY": "", "DD_APP_KEY": ""}, {}, 2, "--log-file"),
        (["--observability-provider", "datadgo"], {}, {}, 2, "Did you mean 'datadog'"),
        (["--observability-provider", "honeycomb"], {}, {}, 2, "log-command"),
        ([], {}, {".sweny.yml": "time-rnage: 1h\n"}, 2, "Did you mean 'time-range'"),
        (["--workflow", "my.yml"], {}, {"my.yml": "id: [unclosed\n"}, 2, "my.yml"),
        (["--rules", "./missing.md"], {}, {}, 2, "missing.md"),
        (["--source-maps", "maps"], {}, {}, 2, "not a directory"),
        (["--stage", "--dry-run"], {}, {}, 2, "only one"),
    ],
)
def test_invalid_input_prints_one_error_and_writes_nothing(e2e, args, env, files, code, expected_error):
    e2e.remove_fakes(e2e.slack)
    e2e.log_bug()
    for name, text in files.items():
        (e2e.repo / name).write_text(text)
    (error,) = list_error_lines(e2e.sweep_in_process(*args, env=env | {"SLACK_WEBHOOK_URL": None}, code=code))
    assert expected_error in error and "wrong-" not in error
    assert not e2e.github.writes
    # A model request reserves its cost in memory before the key can be rejected.
    expected_files = ["memory.json"] if env.get("ANTHROPIC_API_KEY") else []
    output_files = [path.name for path in (e2e.repo / ".sweny").rglob("*") if path.suffix in (".json", ".md")]
    assert output_files == expected_files


def test_failed_source_is_reported_and_other_sources_are_triaged(e2e, tmp_path):
    (log := tmp_path / "app.log").write_text(f"ERROR job failed\n{app.make_trace('load')}\n")
    e2e.datadog.fail(FORBIDDEN)
    run = e2e.sweep_in_process("--observability-provider", "datadog,file", "--log-file", str(log), code=1)
    assert (
        run.json["status"] == "failed" and "datadog" in list_error_lines(run)[0] and len(run.list_writes("issue")) == 1
    )
    assert {s["name"]: s["status"] for s in run.get_node_data("gather")["sources"]} == {
        "datadog": "failed",
        "log-file": "ok",
    }
    (message,) = e2e.slack.texts
    assert "1 new issue, 1 problem" in message


def test_unparsable_log_fails_the_run(e2e, tmp_path):
    (log := tmp_path / "notes.log").write_text("milk\neggs\nflour\n" * 20)
    assert "No errors found" not in e2e.run_command("triage", "--log-file", log, code=1).out


def test_failed_write_does_not_block_other_writes(e2e):
    for name, count in (("load", 9), ("save", 8), ("send", 7)):
        e2e.log_error(name, count=count)
    e2e.github.fail(lambda request: FORBIDDEN if b"save.py" in request.body else None, "POST")
    run = e2e.sweep_in_process(code=1)
    assert [(w["status"], w["identifier"]) for w in run.json["safe_outputs"]] == [
        ("filed", "#1"),
        ("failed", ""),
        ("filed", "#2"),
    ]
    e2e.github.clear_faults()
    assert [write["identifier"] for write in e2e.sweep_in_process().list_writes("issue")] == ["#3"]


def test_rate_limits_and_server_errors_are_retried(e2e):
    e2e.log_error("load")
    rate_limit_response = Response({"message": "Slow down"}, 429, {"retry-after": "0"})
    for fake in (e2e.datadog, e2e.github, e2e.model, e2e.slack):
        fake.fail(rate_limit_response, "POST", times=1)
    e2e.github.fail(Response("Unavailable", 503), "GET", times=2)
    e2e.sweep_in_process()
    assert len(e2e.github.issues) == len(e2e.slack.messages) == 1


def test_retry_after_beyond_deadline_fails_immediately(e2e):
    e2e.github.fail(Response({"message": "Slow down"}, 429, {"retry-after": "3600"}))
    assert "timeout" in list_error_lines(e2e.sweep_in_process(code=1))[0] and len(e2e.github.requests) == 1


def test_timed_out_run_sends_notification(e2e):
    e2e.datadog.fail(lambda request: None, delay=30)
    e2e.sweep_in_process("--timeout", "5s", code=1)
    assert "time" in e2e.slack.texts[0]


def test_repeated_failure_notifies_once_a_day(e2e, advance_clock):
    e2e.datadog.fail(lambda request: Response({"errors": [f"Forbidden, request {time.time()}"]}, 403))
    message_counts = []
    for hours in (0, 1, 22, 2):
        advance_clock(hours=hours)
        e2e.sweep_in_process(env={"SWENY_MEMORY": "git"}, cwd=e2e.clone(), code=1)
        message_counts.append(len(e2e.slack.messages))
    assert message_counts == [1, 1, 1, 2]


def test_a_failed_notifier_fails_the_run_after_the_ticket_is_filed(e2e):
    e2e.log_error("load")
    e2e.slack.fail(Response("no_service", 404))
    assert "slack" in list_error_lines(e2e.sweep_in_process(code=1))[0].lower() and len(e2e.github.issues) == 1
    assert len(e2e.slack.requests) == 1


def test_filed_ticket_is_announced_when_later_node_fails(e2e):
    e2e.log_bug()
    e2e.script.implement = lambda turn: "I would rather chat."
    run = e2e.sweep_in_process(code=1)
    assert run.path[-1] == "implement" and run.list_writes("issue")
    (message,) = e2e.slack.texts
    assert app.FINDING["title"] in message and "1 problem" in message


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_a_cancelled_run_cleans_up_and_reports_what_was_filed(e2e, tmp_path, signal_number):
    e2e.log_bug()
    fix_started, run_ended = threading.Event(), threading.Event()
    e2e.script.implement = lambda turn: fix_started.set() or (run_ended.wait(60) and "Too late.")
    (temp_directory := tmp_path / "tmp").mkdir()
    process = e2e.start_command("triage", env={"TMPDIR": str(temp_directory)})
    assert fix_started.wait(120) and any(temp_directory.iterdir())
    process.send_signal(signal_number)
    run = wait_for_run(process).assert_exit(130)
    run_ended.set()
    assert "Cancelled at implement. Filed 1 new issue." in run.out and not any(temp_directory.iterdir())


def test_a_public_repository_needs_allow_public(e2e):
    e2e.github.public = True
    e2e.log_error("load")
    assert "allow-public" in list_error_lines(e2e.sweep_in_process(code=2))[0] and not e2e.datadog.requests
    e2e.sweep_in_process("--stage")
    assert "log would be public" in e2e.run_action(stage="true", code=2).out
    assert len(e2e.sweep_in_process("--allow-public").list_writes()) == 1


def test_filing_without_model_requires_agent_none(e2e):
    e2e.remove_fakes(e2e.model)
    e2e.log_error("load")
    assert e2e.run_command("triage", "--stage").out.count("without a model") > 1
    assert "agent: none" in e2e.run_command("triage", code=2).err
    assert len(e2e.run_sweep("--agent", "none").list_writes()) == 1
