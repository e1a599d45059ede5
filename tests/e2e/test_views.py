"""User-facing output: the step summary, the job log, a terminal and a pipe."""

import json
import os
import pty
import re
import subprocess
from contextlib import suppress
from typing import get_args

import pytest

from tests.e2e import app
from tests.e2e.report_commands import run_read_only, run_why
from tests.e2e.test_duplicates_on_every_tracker import FAKES
from tests.fakes.server import Response
from tests.support import SWENY, run_sweny
from triage.cases.policy import Action
from triage.features.gather.defer_reasons import DEFER_REASONS
from triage.memory.schema import DeferReason, Stage
from triage.report.status_text import ACTION_LABELS
from triage.report.why.tables import STAGE_LABELS
from triage.settings import list_all_options


def test_job_writes_summary_and_log(e2e):
    e2e.log_bug()
    e2e.log_error("load")
    run = e2e.run_action()
    heading = f"## 🟠 New, high: {app.FINDING['title']} (3 events), and 1 more"
    assert run.summary.startswith(f"{heading}\n\nFiled 2 new issues, 1 pull request.")
    headings = re.findall(r"(?m)^### (.*)", run.summary)
    assert headings == ["Findings", "Writes", "Fix", "Sources", "Cost", "Path"]
    assert f"(<{e2e.git.url}/acme/shop/issues/1>)" in run.summary and "KeyError: 'name'" in run.summary
    assert "Recommendation: Look into it." in run.summary
    (visited_nodes,) = re.findall(r"class (\S+) taken", run.summary)
    assert visited_nodes.split(",") == [f"n_{node}" for node in run.path]
    commands = re.findall(r"(?m)^::(group|endgroup)::", run.out)
    assert commands == ["group", "endgroup"] * len(run.path)
    assert f"::warning file=shop/users.py,line=2,title={app.FINDING['title']}::" in run.out
    assert run.out.startswith("::add-mask::") and f"::add-mask::{e2e.datadog.app_key}\n" in run.out


def get_sweep_summary(e2e, code=0):
    path = e2e.directory / "summary"
    path.write_text("")
    e2e.sweep_in_process("--agent", "none", env={"GITHUB_STEP_SUMMARY": str(path)}, code=code)
    return path.read_text()


def test_summary_uses_ticket_title_and_shows_success_only_without_open_errors(e2e, advance_clock):
    e2e.log_error("load")
    get_sweep_summary(e2e)
    e2e.github.set_title("#1", "Imports fail on an empty file")
    for _ in range(3):  # until list responses no longer include the ticket
        advance_clock(minutes=30)
        previous_count = len(e2e.github.requests)
        summary = get_sweep_summary(e2e)
        assert summary.startswith("## 🟠 Open, medium: Imports fail on an empty file (#1, 3 events)\n\nNothing new")
        assert "| medium | Imports fail on an empty file | 3 |" in summary and "ValueError" not in summary
        assert len(e2e.github.requests) - previous_count <= 4
    e2e.github.close("#1", "not_planned")
    assert get_sweep_summary(e2e).startswith("## ✅ Nothing new (1 known).")


@pytest.mark.parametrize("name", ["gitlab", "jira", "linear"])
def test_each_view_has_the_title_on_every_tracker(e2e, advance_clock, name):
    tracker = e2e.add_fake(FAKES[name]())
    e2e.env |= {"SWENY_ISSUE_TRACKER_PROVIDER": name, "SWENY_SOURCE_CONTROL_PROVIDER": "github"}
    e2e.log_error("load")
    get_sweep_summary(e2e)
    tracker.set_title(tracker.issues[0], "Imports fail")
    for _ in range(3):
        advance_clock(minutes=30)
        assert get_sweep_summary(e2e).startswith("## 🟠 Open, medium: Imports fail (")
    (waiting_ticket,) = run_read_only(e2e, "report", "--json").json["waiting_tickets"]
    assert waiting_ticket["title"] == "Imports fail"
    assert f"{waiting_ticket['ticket']}: Imports fail" in run_why(e2e, waiting_ticket["ticket"])


def test_open_incident_is_summary_heading(e2e, advance_clock):
    assert get_sweep_summary(e2e).startswith("## 🟠 Some logs may have gone unseen")
    for number in range(22):
        e2e.log_error(app.make_word(number), kind="ConnectionError")
    assert get_sweep_summary(e2e).startswith("## 🔴 New, outage: Outage: 22 new errors")
    advance_clock(minutes=30)
    assert get_sweep_summary(e2e).startswith("## 🔴 Open, outage: Outage: 22 new errors")


def test_every_action_stage_and_defer_reason_has_description():
    assert set(ACTION_LABELS) == set(get_args(Action))
    assert set(STAGE_LABELS) == set(get_args(Stage))
    assert set(DEFER_REASONS) == set(get_args(DeferReason))


def test_summary_of_failed_job_starts_with_failure(e2e):
    e2e.datadog.fail(Response({"errors": ["Forbidden"]}, 403))
    run = e2e.run_action(code=1)
    assert run.summary.startswith("## ❌ Failed at gather. Nothing was filed.\n\n> [!CAUTION]\n> The source datadog")
    assert "::error::The source datadog failed." in run.out and run.outputs["status"] == "failed"


def test_the_summary_of_a_huge_run_stays_under_the_limit(e2e, tmp_path):
    long_text = "𝔈" * 3000
    log_lines = [
        {"level": "error", "message": long_text, "stack": app.make_trace(app.make_word(n), message=long_text)}
        for n in range(600)
    ]
    (log := tmp_path / "app.log").write_text("".join(json.dumps(log_line) + "\n" for log_line in log_lines))
    e2e.script.judge = lambda text: dict.fromkeys(("title", "root_cause", "impact", "reproduction"), "𝔈" * 200)
    summary = e2e.run_action(stage="true", log_file=str(log)).summary
    assert len(summary.encode()) < 1 << 20 and "And 580 more" in summary and "```mermaid" in summary


def run_in_terminal(e2e, **env):
    reader, terminal = pty.openpty()
    variables = os.environ | e2e.env | {"TERM": "xterm-256color", "COLUMNS": "80"} | env
    with subprocess.Popen([SWENY, "triage"], cwd=e2e.repo, env=variables, stdout=terminal, stderr=terminal):
        os.close(terminal)
        output = b""
        with suppress(OSError):  # raised on Linux when the other end closes
            while chunk := os.read(reader, 65536):
                output += chunk
    os.close(reader)
    return output.decode()


COLOR_ESCAPE = re.compile(r"\x1b\[(?:\d+;)*(?:3|9)[0-8][;m]")


def test_color_requires_terminal_and_respects_no_color(e2e):
    e2e.log_error("load")
    output = run_in_terminal(e2e)
    assert COLOR_ESCAPE.search(output) and "Gather Context" in output and "Filed 1 new issue." in output
    assert not COLOR_ESCAPE.search(run_in_terminal(e2e, NO_COLOR="1"))
    piped = e2e.run_command("triage")
    assert "\x1b" not in piped.out + piped.err
    assert "Nothing new (1 known)." in piped.out and "Gather Context" in piped.err and "Gather" not in piped.out


def test_verbose_shows_tool_calls_and_console_shows_the_notification(e2e):
    e2e.log_bug()
    plain = e2e.run_command("triage", "--stage")
    assert "edit_file" not in plain.err
    run = e2e.run_command("triage", "--verbose", "--notification-provider", "console")
    assert "→ edit_file shop/users.py" in run.err and "sweny: 1 new issue, 1 pull request" in run.out
    assert not e2e.slack.requests


def test_ignored_inputs_produce_one_warning(e2e):
    e2e.datadog.log("Started", status="info")
    (notice,) = re.findall("::warning::.*", e2e.run_action(cli_version="latest", node_version="24").out)
    assert "cli-version, node-version" in notice


def test_help_groups_all_flags_and_misspelled_command_gets_hint():
    output = run_sweny("triage", "--help").stdout
    assert re.findall(r"(?m)^(\w.*):$", output)[:4] == ["Options", "General", "Local sources", "Model"]
    flags = set(re.findall(r"(?m)^  --([\w-]+)", output))
    assert {option.name for option in list_all_options() if option.trust != "secret"} - flags == {
        "cli-version",
        "node-version",
    }
    assert "Did you mean 'triage'" in run_sweny("triag").stderr
