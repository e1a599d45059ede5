import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.fakes.gitserver import GitServer
from tests.fakes.server import DROP, Response
from tests.fix.support import TOKEN, call_tool, change_owner, create_clone, create_mirror, find_checkout, take_snapshot
from tests.support import commit_files, run_git
from triage.domain.clock import Deadline
from triage.errors import DeadlineError
from triage.git.command import GitError
from triage.git.repository import Checkout, RemoteFile
from triage.redact import Redactor

REF = "refs/sweny/memory"


@pytest.fixture
def repo(server, tmp_path):
    return create_clone(server, tmp_path / "repo", *({"app.py": f"version = {n}\n"} for n in range(3)), depth=1)


def open_remote_file(repo, server, **options):
    return RemoteFile(create_mirror(repo, server, **options), REF, "memory.json")


def test_no_checkout_outside_repository(tmp_path):
    assert find_checkout(tmp_path) is None


def test_reads_repository_without_commits(tmp_path):
    run_git(tmp_path, "init", "-q", "-b", "trunk")
    (tmp_path / "new.py").write_text("x = 1\n")
    checkout = find_checkout(tmp_path)
    assert (checkout.head, checkout.branch, checkout.origin) == (None, "trunk", None)
    assert checkout.tree.list_files() == ["new.py"]
    assert call_tool(checkout.tree.build_tools(), "git_log") == "No commits."
    assert not create_mirror(tmp_path).deepen_history()


def test_finds_detached_worktree_from_subdirectory(tmp_path):
    head = commit_files(tmp_path / "main", {"src/a.py": ""})
    run_git(tmp_path / "main", "worktree", "add", "--detach", "../other")
    mirror = create_mirror(tmp_path / "other" / "src")
    assert (mirror.checkout.root, mirror.checkout.head, mirror.checkout.branch) == (tmp_path / "other", head, None)
    assert mirror.git("log", "--format=%H") == head


def test_deepen_does_not_modify_other_users_checkout(repo, server, temp_directory):
    if os.getuid() == 0:
        change_owner(repo)
    before = take_snapshot(repo)
    mirror = create_mirror(repo, server)
    assert call_tool(mirror.checkout.tree.build_tools(mirror.run_log), "git_log", path="app.py").count("Change") == 3
    request_count = len(server.requests)
    assert mirror.deepen_history()
    assert len(server.requests) == request_count
    assert not any(TOKEN.encode() in (content or b"") for _, content in take_snapshot(temp_directory).values())
    mirror.close()
    assert take_snapshot(repo) == before
    assert not list(temp_directory.iterdir())


def test_deepen_returns_false_without_access(repo, server):
    assert not create_mirror(repo, server, token="wrong").deepen_history()


def test_swap_requires_latest_version(repo, server):
    first_client, second_client = open_remote_file(repo, server), open_remote_file(repo, server)
    assert first_client.read() == (None, None)
    first = first_client.compare_and_swap(None, "one\n")
    assert second_client.compare_and_swap(None, "one\n") is None
    assert second_client.read() == (first, "one\n")
    second = second_client.compare_and_swap(first, "two")
    assert first_client.compare_and_swap(first, "three") is None
    assert first_client.read() == (second, "two")
    assert run_git(server.path, "rev-list", "--count", REF) == "1"


@settings(max_examples=8, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(text=st.text())
def test_remote_file_round_trips_any_text(repo, server, text):
    file = open_remote_file(repo, server)
    assert (file.compare_and_swap(file.read()[0], text), text) == file.read()


def test_exactly_one_concurrent_swap_succeeds(repo, server):
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda _: open_remote_file(repo, server).compare_and_swap(None, "same"), range(4)))
    assert [result for result in results if result] == [run_git(server.path, "rev-parse", REF)]


def test_swap_succeeds_after_lost_response(repo, server):
    server.fail(DROP, "POST", "receive-pack", after=True)
    assert open_remote_file(repo, server).compare_and_swap(None, "text") == run_git(server.path, "rev-parse", REF)


def test_reads_none_if_ref_lacks_file(repo, server):
    run_git(server.path, "update-ref", REF, "main")
    assert open_remote_file(repo, server).read() == (run_git(server.path, "rev-parse", "main"), None)


def test_rejected_push_names_permission(repo, server):
    server.read_only = True
    with pytest.raises(GitError, match="contents: write"):
        open_remote_file(repo, server).compare_and_swap(None, "text")


def test_server_error_is_not_treated_as_missing_ref(repo, server):
    server.fail(Response(f"down for {TOKEN}", 503))
    with pytest.raises(GitError, match="503") as exc_info:
        open_remote_file(repo, server).read()
    assert TOKEN not in str(exc_info.value)


def test_credential_is_sent_only_to_its_server(repo, server, tmp_path):
    with GitServer(tmp_path / "other", TOKEN) as other_server:
        server.fail(Response("", 301, {"Location": f"{other_server.remote}/info/refs?service=git-upload-pack"}))
        with pytest.raises(GitError, match="redirects"):
            open_remote_file(repo, server).read()
        run_git(repo, "remote", "set-url", "origin", other_server.remote)
        with pytest.raises(GitError, match="refused the credential"):
            open_remote_file(repo, server).read()
        assert [request.headers.get("authorization") for request in other_server.requests] == [None]


def test_uses_configured_credential_helper(repo, server, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    run_git(repo, "config", "--global", "credential.helper", f"!f() {{ echo username=me; echo password={TOKEN}; }}; f")
    assert open_remote_file(repo, server, token=None).compare_and_swap(None, "text")


def test_password_in_url_is_used_but_not_exposed(repo, server):
    run_git(repo, "remote", "set-url", "origin", server.remote.replace("//", f"//ci:{TOKEN}@"))
    assert find_checkout(repo).origin == server.remote
    assert open_remote_file(repo, server, token=None).compare_and_swap(None, "text")


def test_unresponsive_server_times_out_at_deadline(repo, server):
    server.fail(Response("", 503), delay=5)
    git_online = Checkout.find(repo, Deadline(1), Redactor()).git.with_remote_access(None)
    with pytest.raises(DeadlineError):
        git_online("ls-remote", "origin")
