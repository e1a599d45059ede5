"""Tests the local tracker and code host, whose files are a stored format that users edit."""

import os
import shutil
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import pytest
import time_machine
from hypothesis import example, given
from hypothesis import strategies as st

from tests.support import commit_files, run_git
from tests.trackers.support import MARKER, NEW_PULL_REQUEST, build_new_ticket, connect_local, get_probe_failures
from triage.domain.text import strip_control_characters, to_single_line
from triage.domain.tickets import NewTicket
from triage.errors import ServiceError
from triage.threads import map_concurrently

FORMAT_1 = Path(__file__).parent / "format-1"  # every later version must open these files: never change them


@pytest.fixture
def local(tmp_path):
    shutil.copytree(FORMAT_1, tmp_path / "output")
    return connect_local(tmp_path)


@pytest.fixture
def ticket_path(local, tmp_path):
    return tmp_path / "output/issues/LOCAL-1.md"


def replace_in_file(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def build_january_time(*parts):
    return datetime(2027, 1, *parts, tzinfo=UTC)


def test_reads_format_1(local):
    changes = local.tracker.list_changes(None)
    (open_ticket, fixed_ticket), (comment,), (pull_request,) = (
        changes.tickets,
        changes.comments,
        local.code_host.list_pull_requests(),
    )
    assert (open_ticket.id, open_ticket.title, open_ticket.state) == (
        "LOCAL-1",
        "KeyError: 'größe' in load_user",
        "open",
    )
    assert (open_ticket.labels, open_ticket.created_at) == (("sweny", "triage"), build_january_time(2, 9))
    assert (
        open_ticket.body == f"## Summary\n\nThe cart fails.\n\n## Comment at 2027-01-01T00:00:00Z\n\n<!-- {MARKER} -->"
    )
    assert (fixed_ticket.state, fixed_ticket.closed_at, fixed_ticket.fix_commit) == (
        "fixed",
        build_january_time(3, 11, 30),
        "0123abc",
    )
    assert (comment.ticket, comment.created_at, comment.body[:6]) == ("LOCAL-1", build_january_time(3, 9), "Seen 4")
    assert (pull_request.id, pull_request.branch, pull_request.draft, pull_request.body) == (
        "pr-1",
        "local-1-sweny-fix",
        True,
        "Fixes LOCAL-1",
    )


def test_writes_format_1(local, ticket_path, tmp_path):
    ticket, (comment,) = local.tracker.get_ticket("1"), local.tracker.list_comments("1")
    tracker = connect_local(tmp_path / "new").tracker
    with time_machine.travel(ticket.created_at, tick=False):
        tracker.create_ticket(NewTicket(ticket.title, ticket.body, "key", "high", ticket.labels))
    with time_machine.travel(comment.created_at, tick=False):
        tracker.add_comment("LOCAL-1", comment.body)
    assert (tmp_path / "new/output/issues/LOCAL-1.md").read_text() == ticket_path.read_text()


FILE_VARIANTS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "bom": lambda text: "\ufeff" + text,
    "no-last-newline": str.rstrip,
    "blank-lines-first": lambda text: "\n\n" + text,
    "spaces-after-rules": lambda text: text.replace("---\n", "---  \n"),
    "capitals": lambda text: text.replace("state: open", "State: Open"),
    "comment": lambda text: text.replace("state: open", "state: open  # until Friday"),
    "block-list": lambda text: text.replace(' ["sweny", "triage"]', "\n  - sweny\n  - triage"),
    "comma-list": lambda text: text.replace('["sweny", "triage"]', "sweny, triage"),
    "local-time": lambda text: text.replace("2027-01-02T09:00:00Z", "2027-01-02 10:00+01:00"),
    "no-format": lambda text: text.replace("format: 1\n", ""),
}


@pytest.mark.parametrize("variant", FILE_VARIANTS)
def test_formatting_variants_parse_identically(local, ticket_path, variant):
    before = local.tracker.list_changes(None)
    ticket_path.write_bytes(FILE_VARIANTS[variant](ticket_path.read_text()).encode())
    assert local.tracker.list_changes(None) == before
    local.tracker.reopen("LOCAL-1")
    assert local.tracker.list_changes(None) == before


@pytest.mark.parametrize(
    ("state_name", "state"),
    [("closed", "closed"), ("Done", "closed"), ("fixed", "fixed"), ("not_planned", "dismissed")],
)
def test_manual_close_uses_file_mtime(local, ticket_path, state_name, state):
    replace_in_file(ticket_path, "state: open", f"state: {state_name}\nassignee: me  # mine")
    os.utime(ticket_path, (build_january_time(4).timestamp(),) * 2)
    local.tracker.add_comment("LOCAL-1", "Seen again.")
    assert (local.tracker.get_ticket("1").state, local.tracker.get_ticket("1").closed_at) == (
        state,
        build_january_time(4),
    )
    local.tracker.reopen("LOCAL-1")
    assert (local.tracker.get_ticket("1").state, local.tracker.get_ticket("1").closed_at) == ("open", None)
    assert "state: open\nassignee: me  # mine\n" in ticket_path.read_text()


@pytest.mark.parametrize("name", ["LOCAL-7.md", "local-007.md", "LOCAL-7 cart total.md"])
def test_reads_ticket_without_front_matter(local, ticket_path, name):
    ticket_path.with_name(name).write_text("# The total is wrong: #1\n\nIt ignores tax.\n")
    local.tracker.add_comment("LOCAL-7", "Seen.")
    ticket = local.tracker.get_ticket("local-7")
    assert (ticket.id, ticket.title, ticket.state) == ("LOCAL-7", "The total is wrong: #1", "open")
    assert ticket.body == "It ignores tax." and ticket in local.tracker.list_changes(None).tickets
    assert local.tracker.get_ticket(ticket.url) == ticket


def test_rejects_duplicate_file_numbers(local, ticket_path):
    shutil.copy(ticket_path, ticket_path.with_name("LOCAL-1 (copy).md"))
    with pytest.raises(ServiceError, match=r"LOCAL-1 \(copy\).md and LOCAL-1.md"):
        local.tracker.list_changes(None)


@pytest.mark.parametrize(
    ("old", "new", "expected_message"),
    [
        (b"format: 1", b"format: 2", "upgrade sweny-triage"),
        (b"format: 1", b"format: one", "`format` must be 1"),
        (b"state: open", b"state: clsoed", "`state` must be one of"),
        (b"state: open", b"status: closed", "`state` must be one of"),
        (b"state: open", b"state: open\nState: closed", "twice"),
        (b"state: open", b"state: open: yes", r"\.md:4: Not valid YAML"),
        (b"2027-01-02T09:00:00Z", b"01/02/2027", "as a time such as"),
        (b"---\nformat", b"format", "between two '---' lines"),
        (b"---\nformat", b"# A note\n---\nformat", "between two '---' lines"),
        (b"cart", "café".encode("latin-1"), "save it as UTF-8"),
    ],
)
def test_invalid_file_is_reported_and_not_modified(local, ticket_path, old, new, expected_message):
    ticket_path.write_bytes(damaged := ticket_path.read_bytes().replace(old, new))
    for operation in (lambda: local.tracker.list_changes(None), lambda: local.tracker.add_comment("LOCAL-1", "Seen.")):
        with pytest.raises(ServiceError, match=expected_message) as exc_info:
            operation()
        assert str(ticket_path) in str(exc_info.value)
    assert ticket_path.read_bytes() == damaged
    assert list(get_probe_failures(local)) == ["read tickets"]


@given(st.text(), st.lists(st.text() | st.sampled_from(["---", "## Comment at 2027-01-01", "\\## Comment at 2027-1"])))
@example('\ufffe\uffff\ufeff "null" \\', ["a"])
def test_arbitrary_text_round_trips(tmp_path_factory, title, lines):
    tracker, body = (
        connect_local(tmp_path_factory.mktemp("local")).tracker,
        strip_control_characters("\n".join(lines)).strip("\n"),
    )
    tracker.add_comment(tracker.create_ticket(NewTicket(title, body, "key")).id, body)
    changes = tracker.list_changes(None)
    assert [(ticket.title, ticket.body) for ticket in changes.tickets] == [(to_single_line(title, 256), body)]
    assert [comment.body for comment in changes.comments] == [body]


def test_deleted_ticket_number_is_not_reused(local):
    assert local.tracker.create_ticket(build_new_ticket(local.tracker)).id == "LOCAL-5"


def test_concurrent_writes_are_all_persisted(local, tmp_path):
    def write_ticket(number):
        tracker = connect_local(tmp_path).tracker
        tracker.add_comment("LOCAL-3", f"Comment {number}")
        return tracker.create_ticket(build_new_ticket(tracker)).id

    assert len(set(map_concurrently(write_ticket, range(12)))) == len(local.tracker.list_comments("LOCAL-3")) == 12


def test_output_files_are_ignored_by_git(tmp_path):
    commit_files(tmp_path, {"README": "shop"})
    connection = connect_local(tmp_path)
    assert get_probe_failures(connection) == {} and not (tmp_path / "output").exists()
    connection.tracker.create_ticket(build_new_ticket(connection.tracker))
    assert run_git(tmp_path, "status", "--porcelain") == ""


def test_output_directory_that_is_a_file_raises(tmp_path):
    (tmp_path / "output").touch()
    connection = connect_local(tmp_path)
    with pytest.raises(ServiceError, match="output-dir"):
        connection.tracker.create_ticket(build_new_ticket(connection.tracker))
    assert "output-dir" in get_probe_failures(connection)["write files"]


def test_pull_request_is_merged_by_editing_its_file(local, tmp_path):
    host = local.code_host
    pull_request = host.open_pull_request(replace(NEW_PULL_REQUEST, branch="null"))
    assert (pull_request.id, pull_request.body, host.can_push) == ("pr-2", NEW_PULL_REQUEST.body, False)
    assert host.list_pull_requests("null") == [pull_request]
    with pytest.raises(ServiceError, match="git merge null"):
        host.enable_auto_merge(pull_request)
    replace_in_file(tmp_path / "output/prs/pr-2.md", "state: open", "state: merged")
    assert [item.id for item in host.list_pull_requests()] == ["pr-1"]
    assert [item.id for item in host.list_merged_pull_requests()] == ["pr-2"]
