"""Tests of ticket updates when an error recurs, and of the model's classifications."""

import json
import shutil

import pytest

from tests.e2e import app
from tests.e2e.environment import get_past_time
from tests.e2e.scripted_model import make_finding, parse_groups, submit_findings
from tests.fakes.sentry import FakeSentry
from tests.fakes.server import Response
from tests.support import ROOT


@pytest.fixture
def sweep_recurrence(e2e, advance_clock):
    """File ticket #1. Return a function that advances the clock, logs the error, sweeps, and returns write types."""
    e2e.log_error("load")
    e2e.sweep_in_process()
    advance_clock(minutes=1)

    def run_sweep(**interval):
        advance_clock(**interval)
        e2e.log_error("load")
        run = e2e.sweep_in_process()
        assert run.requests == 0
        return [write["type"] for write in run.list_writes()]

    return run_sweep


def test_plus_ones_are_posted_immediately_then_after_a_day_then_weekly(e2e, sweep_recurrence):
    intervals = [{"minutes": 15}, {"hours": 23}, {"hours": 2}, {"days": 6}, {"days": 1, "hours": 1}, {"days": 2}]
    assert [len(sweep_recurrence(**interval)) for interval in intervals] == [1, 0, 1, 0, 1, 0]
    assert all(comment["body"].startswith("+1") for comment in e2e.github.comments)
    assert len(e2e.slack.messages) == 1


def test_plus_one_schedule_survives_memory_loss(e2e, sweep_recurrence):
    assert sweep_recurrence(minutes=15) == ["comment"]
    shutil.rmtree(e2e.repo / ".sweny")
    assert sweep_recurrence(minutes=15) == []


def test_old_events_get_no_plus_one_and_reopen_nothing(e2e, sweep_recurrence, advance_clock):
    advance_clock(hours=2)
    assert not e2e.sweep_in_process().list_writes()
    e2e.github.close(1)
    advance_clock(hours=2)
    assert not e2e.sweep_in_process().list_writes()


def test_a_closed_ticket_is_reopened_by_later_events(e2e, sweep_recurrence):
    e2e.github.close(1)
    assert sweep_recurrence(hours=25) == ["issue_state", "comment"] and e2e.github.find_issue(1)["state"] == "open"
    assert sweep_recurrence(minutes=15) == []


def test_failed_reopening_posts_no_comment(e2e, sweep_recurrence, advance_clock):
    e2e.github.close(1)
    e2e.github.fail(Response({"message": "Forbidden"}, 403), "PATCH", times=1)
    advance_clock(hours=25)
    e2e.log_error("load")
    assert not e2e.sweep_in_process(code=1).list_writes()
    assert sweep_recurrence(minutes=15) == ["issue_state", "comment"]


def test_a_merged_fix_gets_its_grace_period(e2e, sweep_recurrence):
    e2e.github.close(1, fix_commit=e2e.push({"fix.txt": "fixed"}))
    assert sweep_recurrence(hours=1) == sweep_recurrence(hours=22) == []
    assert sweep_recurrence(hours=2) == ["issue_state", "comment"]


def test_events_from_a_release_that_has_the_fix_end_the_grace_period(e2e, advance_clock, tmp_path):
    def run_sweep(release):
        advance_clock(minutes=15)
        log_entry = {
            "level": "error",
            "message": "Payment failed",
            "time": get_past_time(seconds=1).isoformat(),
            "release": release,
        }
        (log_path := tmp_path / "app.log").write_text(json.dumps(log_entry) + "\n")
        return [write["type"] for write in e2e.sweep_in_process("--log-file", str(log_path)).list_writes()]

    old_commit, fix_commit = e2e.push({"a.txt": "old"}), e2e.push({"a.txt": "fixed"})
    assert run_sweep(old_commit) == ["issue"]
    e2e.github.close(1, fix_commit=fix_commit)
    assert run_sweep(old_commit) == []
    assert run_sweep(e2e.push({"b.txt": "later"})) == ["issue_state", "comment"]


@pytest.mark.parametrize("memory", ["kept", "lost"])
@pytest.mark.parametrize("timestamps", ["none", "nine hours ahead"])
def test_log_with_unreliable_timestamps_reopens_only_for_new_events(e2e, advance_clock, tmp_path, timestamps, memory):
    def run_sweep(event_count):
        advance_clock(minutes=15)
        log_entry = {"level": "error", "message": "Payment failed"}
        if timestamps != "none":
            log_entry["time"] = f"{get_past_time(hours=-9):%Y-%m-%d %H:%M:%S}"
        with (log_path := tmp_path / "app.log").open("a") as file:
            file.write((json.dumps(log_entry) + "\n") * event_count)
        return [write["type"] for write in e2e.sweep_in_process("--log-file", str(log_path)).list_writes()]

    assert [run_sweep(2), run_sweep(0), run_sweep(1), run_sweep(40)] == [["issue"], [], ["comment"], []]
    e2e.github.close(1)
    if memory == "lost":
        shutil.rmtree(e2e.repo / ".sweny")
    assert [run_sweep(0), run_sweep(0)] == [[], []]
    advance_clock(hours=25)
    assert [run_sweep(0), run_sweep(0), run_sweep(1)] == [[], [], ["issue_state", "comment"]]


def test_grace_period_applies_beyond_per_sweep_ticket_limit(e2e, advance_clock):
    for batch in range(3):
        for index in range(8):
            e2e.log_error(app.make_word(8 * batch + index))
        e2e.sweep_in_process()
        advance_clock(hours=1)
    fix_commit = e2e.push({"fix.txt": "fixed"})
    for issue in e2e.github.issues:
        e2e.github.close(issue, fix_commit=fix_commit)
    advance_clock(hours=1)
    for index in range(24):
        e2e.log_error(app.make_word(index))
    assert (
        len(e2e.github.issues) == 24
        and not e2e.sweep_in_process().list_writes()
        and not e2e.sweep_in_process().list_writes()
    )


def test_new_sentry_ids_for_a_known_error_wait_for_its_next_plus_one(e2e, advance_clock):
    e2e.remove_fakes(e2e.datadog)
    sentry = e2e.add_fake(FakeSentry())
    for index, minutes in enumerate((0, 15, 15, 15, 15, 24 * 60)):
        advance_clock(minutes=minutes)
        sentry.log("It broke", stack=app.make_trace("load", message=f"no such {app.make_word(index)}"))
        e2e.sweep_in_process("--time-range", "3d")
    assert len(e2e.github.issues) == len(e2e.model.requests) == 1
    assert [comment["body"].rpartition(":")[2].count(",") + 1 for comment in e2e.github.comments] == [1, 4]


@pytest.mark.parametrize("reason", ["not_planned", "duplicate"])
def test_dismissed_ticket_stays_closed(e2e, sweep_recurrence, reason):
    e2e.github.close(1, reason)
    assert sweep_recurrence(days=3) == [] and e2e.github.find_issue(1)["state"] == "closed"


def test_a_locked_ticket_gets_no_comment_but_is_reopened(e2e, sweep_recurrence):
    e2e.github.lock_issue(1)
    assert sweep_recurrence(minutes=15) == []
    e2e.github.close(1)
    assert sweep_recurrence(hours=25) == ["issue_state"]


def test_a_transferred_ticket_still_covers_its_error(e2e, sweep_recurrence):
    e2e.github.transfer(1)
    assert sweep_recurrence(minutes=15) == sweep_recurrence(days=2) == [] and not e2e.github.issues


def test_a_deleted_ticket_is_filed_again_once(e2e, sweep_recurrence, advance_clock):
    e2e.github.delete(1)
    advance_clock(minutes=15)
    e2e.log_error("load")
    assert [write["identifier"] for write in e2e.sweep_in_process().list_writes()] == ["#2"]
    assert sweep_recurrence(minutes=15) == ["comment"]


def test_low_classification_expires_after_seven_days(e2e, advance_clock):
    e2e.script.judge = lambda text: {"severity": "low"}
    request_counts = []
    for days in (0, 6, 2, 1):
        advance_clock(days=days)
        e2e.log_error("probe")
        request_counts.append(e2e.sweep_in_process().requests)
    assert request_counts == [1, 0, 1, 0] and not e2e.github.writes


def test_invalid_duplicate_reference_is_retried_once(e2e):
    e2e.log_error("load")
    e2e.script.judge = lambda text: {"is_duplicate": True, "duplicate_of": "#404"} if len(e2e.model.turns) < 2 else {}
    assert e2e.sweep_in_process().requests == 2 and len(e2e.github.issues) == 1
    assert "#404" in e2e.model.turns[1].results[0].text


@pytest.mark.parametrize("reference", ["#404", None, "https://example.com/acme/shop/issues/1", "other/repo#1"])
def test_invalid_duplicate_reference_causes_no_write(e2e, reference):
    e2e.github.add_issue("Unrelated")
    e2e.log_error("load")
    e2e.script.judge = lambda text: {"is_duplicate": True, "duplicate_of": reference}
    run = e2e.sweep_in_process(code=1)
    assert run.requests == 2 and not e2e.github.writes and len(run.get_node_data("investigate")["left_out"]) == 1


def test_group_omitted_by_model_is_reported_and_retried(e2e, advance_clock):
    e2e.log_error("load")
    e2e.log_error("save", "LookupError")
    e2e.script.judge = lambda text: None if "LookupError" in text else {}
    run = e2e.sweep_in_process()
    assert len(run.list_writes()) == 1 and "LookupError in save" in run.json["warnings"][0]
    e2e.script.judge = lambda text: {}
    advance_clock(minutes=15)
    assert len(e2e.sweep_in_process().list_writes("issue")) == 1 and len(parse_groups(e2e.model.turns[-1])) == 1


def test_fingerprint_absent_from_prompt_is_not_filed(e2e):
    e2e.log_error("load")
    e2e.script.investigate = lambda turn: [
        submit_findings([make_finding([*parse_groups(turn), "f" * 16]), make_finding(["e" * 16])])
    ]
    e2e.sweep_in_process()
    (issue,) = e2e.github.issues
    assert "f" * 16 not in issue["body"]


def test_without_novelty_mode_known_errors_are_investigated_but_not_filed_again(e2e, sweep_recurrence):
    run = e2e.sweep_in_process("--no-novelty-mode")
    assert run.requests == 1 and run.get_node_data("investigate")["findings"][0]["duplicate_of"] == "#1"
    assert len(e2e.github.issues) == 1


def list_memory_records(e2e, *args):
    return json.loads(e2e.run_command("memory", "show", "--json", *args).out)


def test_memory_shows_and_forgets_low_classification(e2e):
    e2e.log_error("probe")
    e2e.script.judge = lambda text: {"severity": "low"}
    (fingerprint,) = e2e.run_action().get_node_data("investigate")["findings"][0]["fingerprints"]
    assert "--memory git" in e2e.run_command("memory", "forget", fingerprint, code=2).err
    assert f"{fingerprint}  low" in e2e.run_command("memory", "show", fingerprint, "--memory", "git").out
    e2e.run_command("memory", "forget", fingerprint, "--memory", "git")
    e2e.script.judge = lambda text: {}
    assert len(e2e.run_action().list_writes("issue")) == 1


@pytest.mark.parametrize("lookup_field", ["fingerprint", "verdict"])
def test_memory_shows_and_forgets_wrong_match(e2e, lookup_field):
    e2e.github.add_issue("ValueError somewhere else")
    e2e.log_error("load")
    e2e.script.judge = lambda text: {"is_duplicate": True, "duplicate_of": "#1"}
    e2e.sweep_in_process()
    (record,) = list_memory_records(e2e, "1")
    assert record["verdict"] == "#1" and "comment" in record["why"]
    e2e.run_command("memory", "forget", record[lookup_field])
    shutil.rmtree(e2e.repo / ".sweny")
    e2e.script.judge = lambda text: {}
    assert e2e.sweep_in_process().list_writes("issue")[0]["identifier"] == "#2"
    assert [record["verdict"] for record in list_memory_records(e2e)] == ["#2"]


def test_memory_format_1_loads_without_data_loss(e2e, advance_clock):
    """Never edit the fixture: it is the format that users have stored."""
    stored = json.loads((ROOT / "tests/e2e/stored/memory-1.json").read_text())
    (path := e2e.repo / ".sweny/output/memory.json").parent.mkdir(parents=True)
    path.write_text(json.dumps(stored))
    assert {record["verdict"] for record in list_memory_records(e2e)} == {"#1", "#2", "#3", "low", "failing", "backlog"}
    e2e.sweep_in_process()  # saves, since this is the source's first sweep
    saved = json.loads(path.read_text())
    assert saved["format"] == 3 and len(saved["swept"]) == len(stored["swept"]) + 1
    assert all(saved[name].items() >= stored[name].items() for name in stored.keys() - {"format", "swept", "indexes"})
    assert all(saved["indexes"][name]["tickets"] == index["tickets"] for name, index in stored["indexes"].items())


def test_newer_memory_format_is_rejected_and_unmodified(e2e):
    (path := e2e.repo / ".sweny/output/memory.json").parent.mkdir(parents=True)
    path.write_text(newer_document := '{"format": 4, "novel": true}')
    e2e.log_error("load")
    assert (
        "upgrade" in e2e.sweep_in_process(code=2).err and path.read_text() == newer_document and not e2e.github.writes
    )


def test_a_newer_marker_stops_the_sweep(e2e):
    e2e.github.add_issue("From a later release", f"<!-- sweny:v2:bug:{'a' * 16} -->", author="us")
    e2e.log_error("load")
    assert "upgrade" in e2e.sweep_in_process(code=1).err and not e2e.github.writes
