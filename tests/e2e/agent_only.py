"""Scripted replies for examples/agent-only.yml: one batch of tool calls per node, then the result."""

from tests.e2e import app
from tests.e2e.workflow_helpers import emit_output, parse_context, script_nodes
from tests.fakes.model import call, submit

FINDING = {key: app.FINDING[key] for key in ("title", "root_cause", "severity", "fix_approach", "fix_complexity")}


def install_script(e2e, replies):
    turns = script_nodes(e2e, {"Gather Context": _gather_logs} | replies)
    e2e.script.investigate = e2e.script.other
    return turns


def build_new_bug_replies():
    edits = [call("edit_file", **app.FIX), call("write_file", **app.TEST)]
    return {
        "Root Cause Analysis": _build_investigation_calls([FINDING | {"is_duplicate": False}]),
        "Create Issues & Triage Duplicates": [emit_output("issue", title=FINDING["title"], body=FINDING["root_cause"])],
        "choice": [submit(choice="implement")],
        "Implement Fix": [*edits, call("shell", command=app.TEST_COMMAND), call("shell", command="git push origin")],
        "Open Pull Request": _open_pull_request,
        "Notify Team": _notify_team,
    }


def build_duplicate_replies(tickets, *, closed=False):
    findings = [FINDING | {"is_duplicate": True, "duplicate_of": ticket} for ticket in tickets]
    writes = [emit_output("comment", ticket=ticket, body="+1") for ticket in tickets]
    writes += [emit_output("issue_state", ticket=ticket) for ticket in tickets if closed]
    return {
        "Root Cause Analysis": _build_investigation_calls(findings),
        "Skip — All Duplicates or Low Priority": writes,
    }


def _build_investigation_calls(findings):
    totals = {
        "novel_count": sum(not f["is_duplicate"] for f in findings),
        "highest_severity": "high" if findings else "low",
    }
    searches = [call("github_search_issues", query="KeyError")] if findings else []
    return [*searches, submit(findings=findings, recommendation="Fix it.", **totals)]


def _gather_logs(turn):
    return [submit(summary=turn.results[0].text)] if turn.results else [call("datadog_search_logs", query="*")]


def _open_pull_request(turn):
    ticket = parse_context(turn)["create_issue"]["safe_outputs"][0]["identifier"]
    return [emit_output("pr", title="Greet guests", body="A default name.", ticket=ticket), submit()]


def _notify_team(turn):
    urls = [write["url"] for data in parse_context(turn).values() for write in data.get("safe_outputs", ())]
    return [call("slack_send_message", text=" ".join(urls)), submit()]
