"""A team's tickets, memory and workflows, as release cf74030 wrote them. Never edit the stored files."""

import json
from pathlib import Path

import pytest
import yaml

from tests.e2e.environment import get_past_time

STORED_DIRECTORY = Path(__file__).parent / "stored"
STORED = json.loads((STORED_DIRECTORY / "team-1.json").read_text())


@pytest.mark.parametrize("memory", ["kept", "lost"])
def test_an_upgrade_files_nothing_twice_and_starts_no_work(e2e, advance_clock, tmp_path, memory):
    for issue in STORED["issues"]:
        e2e.github.add_issue(**issue, author="us", updated_at=issue["created_at"])
    if memory == "kept":
        (path := e2e.repo / ".sweny/output/memory.json").parent.mkdir(parents=True)
        path.write_text(json.dumps(STORED["memory"]))
    log = tmp_path / "app.log"

    def run_sweep(events):
        log.write_text("".join(json.dumps(event) + "\n" for event in events * 2))
        return e2e.sweep_in_process("--log-file", str(log))

    first_run = run_sweep(STORED["events"])
    assert first_run.requests == 0 and not first_run.list_writes() and not e2e.slack.messages
    assert len(
        {classified_group["ticket"] for classified_group in first_run.get_node_data("gather")["groups"]} - {None}
    ) == len(STORED["issues"])
    stored_text = json.dumps(STORED["issues"])
    assert any(
        classified_group["group"]["fingerprints"][0] not in stored_text
        for classified_group in first_run.get_node_data("gather")["groups"]
    )
    advance_clock(hours=1)
    next_run = run_sweep([event | {"time": get_past_time(minutes=1).isoformat()} for event in STORED["events"]])
    assert next_run.requests == 0 and {write["type"] for write in next_run.list_writes()} == {"comment"}


def test_ticket_with_case_matches_after_fingerprint_rules_change(e2e, advance_clock):
    e2e.log_bug()
    (classified_group,) = e2e.sweep_in_process().get_node_data("gather")["groups"]
    (issue,) = e2e.github.issues
    advance_clock(days=2)
    e2e.sweep_in_process()  # after which the ticket is too old to be listed
    current_fingerprint, legacy_fingerprint = classified_group["group"]["fingerprints"][0], "0123456789abcdef"
    issue["body"] = issue["body"].replace(current_fingerprint, legacy_fingerprint)
    path = e2e.repo / ".sweny/output/memory.json"
    memory = json.loads(path.read_text().replace(current_fingerprint, legacy_fingerprint))
    (index,) = memory["indexes"].values()
    del index["rules_version"]
    path.write_text(json.dumps(memory))

    e2e.log_bug()
    for _ in range(2):
        next_run = e2e.sweep_in_process()
        assert next_run.requests == 0
        assert [classified_group["ticket"] for classified_group in next_run.get_node_data("gather")["groups"]] == [
            f"#{issue['number']}"
        ]
    assert len(e2e.github.issues) == 1


def test_legacy_job_and_exported_workflow_open_one_pr(e2e):
    step = yaml.safe_load((STORED_DIRECTORY / "sweep-1.yml").read_text())["jobs"]["triage"]["steps"][-1]
    # The test environment supplies the secrets, and `stage` is empty in a scheduled run.
    inputs = {name: value for name, value in step["with"].items() if "${{" not in value}
    e2e.push({"my-triage.yml": (STORED_DIRECTORY / "triage-1.yml").read_text()})
    e2e.log_bug()
    first_run = e2e.run_action(**inputs, workflow="my-triage.yml")
    assert first_run.get_node_data("implement")["verification"]["status"] == "proven"
    for next_run in (e2e.run_action(**inputs, workflow="my-triage.yml"), e2e.run_action(**inputs)):
        assert next_run.requests == 0 and not next_run.list_writes()
    assert len(e2e.github.issues) == len(e2e.github.pull_requests) == 1
