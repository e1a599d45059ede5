"""Tests setup, builds, reports, other commits, submodules and limits in a real sandbox."""

import pytest

from tests.fix.support import SHOP, build_sandbox_options, create_clone, run_shell, write_file
from tests.support import commit_files, run_git
from triage.fix import other_commits
from triage.sandbox import limits
from triage.sandbox.base import FileContent

SERVICE_MAP_PATH = ".github/service-map.yml"


def test_quotes_variables_and_returns_reports(open_copy, sandbox):
    value = "a 'b' $(id) `id` $HOME \\"
    runner = open_copy(sandbox, SHOP | {"old.xml": "old"}, test_env={"GIVEN": value}).test_runner
    script = 'printf %s "$GIVEN" > "$OUT"; echo new > new.xml; ln -s old.xml link.xml'
    result = runner.run(script, {}, variables={"OUT": "$SWENY_REPORTS/a b"}, reports=["*.xml"])
    assert result.reports == {".sweny-reports/a b": value.encode(), "new.xml": b"new\n"}


def test_rebuilds_after_edits_and_reports_build_failure(open_copy):
    runner = open_copy(files={"source": "one\n"}, build_command="grep -v broken source > built").test_runner
    assert runner.run("cat built", {}).output == "one\n"
    assert runner.run("cat built", {"source": FileContent(b"two\n")}).output == "two\n"
    result = runner.run("echo ran", {"source": FileContent(b"broken\n")})
    assert (result.build_failed, result.exit_code) == (True, 1) and "ran" not in result.output


def test_base_build_failure_is_not_attributed_to_edits(open_copy):
    runner = open_copy(build_command="echo No compiler; exit 2").test_runner
    assert "`build-command`" in runner.get_setup_error() and "No compiler" in runner.get_setup_error()
    result = runner.run("echo ran", {"new": FileContent(b"")})
    assert (result.build_failed, result.exit_code) == (False, 0)


def test_falls_back_to_manifests_when_ci_setup_fails(open_copy):
    pipeline = "test:\n  variables: {MODE: ci}\n  script: [nose2 tests]\n"
    runner = open_copy(files=SHOP | {".gitlab-ci.yml": pipeline}).test_runner
    assert runner.get_setup_error() is None
    assert runner.project.suite == "python3 -m unittest discover -s tests"
    assert runner.run("echo $MODE", {}).output == "ci\n"


def test_commits_share_setup_unless_dependencies_differ(tmp_path, open_copy, monkeypatch):
    first = commit_files(tmp_path / "repo", {"requirements.txt": "", "note": "0\n"})
    oldest = commit_files(tmp_path / "repo", {"requirements.txt": "a\n", "note": "1\n"})
    older = commit_files(tmp_path / "repo", {"requirements.txt": "b\n", "note": "2\n"})
    files = {"note": "3\n", "later": ""}
    runner = open_copy(files=files, setup_command="cat requirements.txt note > ~/installed").test_runner
    assert runner.switch_commit(older).run("cat ~/installed note; ls", {}).output == "b\n3\n2\nnote\nrequirements.txt\n"
    assert runner.switch_commit(oldest).run("cat ~/installed note", {}).output == "a\n1\n1\n"
    assert runner.run("cat note", {}).output == "3\n"
    monkeypatch.setattr(other_commits, "SETUP_BUDGET_SECONDS", 0)
    assert runner.switch_commit(first).run("cat ~/installed note", {}).output == "b\n3\n0\n"


@pytest.mark.parametrize(("github_actions", "expected"), [("true", "base"), ("", "checkout")])
def test_ci_job_uses_service_map_of_base_branch(tmp_path, server, open_workspace, github_actions, expected):
    map_template = "services:\n  shop:\n    paths: [shop/]\n    setup-command: echo {} > ~/who\n"
    repo = create_clone(server, tmp_path / "repo", SHOP | {SERVICE_MAP_PATH: map_template.format("base")})
    commit_files(repo, {SERVICE_MAP_PATH: map_template.format("checkout")})
    workspace = open_workspace(repo, build_sandbox_options("bubblewrap"), server, {"GITHUB_ACTIONS": github_actions})
    working_copy = workspace.get_working_copy()
    workspace.select_project("shop/users.py")
    assert run_shell(working_copy, "cat ~/who") == f"{expected}\n[exit 0]"


def test_model_edits_do_not_affect_setup(tmp_path, open_workspace):
    commit_files(tmp_path / "repo", SHOP)
    workspace = open_workspace(tmp_path / "repo", build_sandbox_options("bubblewrap"))
    write_file(workspace.get_working_copy(), "tox.ini", "[testenv]\ndeps = planted\n")
    workspace.select_project("shop/users.py")
    assert workspace.get_working_copy().test_runner.installation.requested_project.setup == ()


def test_fetches_submodules_and_reports_missing_ones(tmp_path, server, open_workspace):
    library = commit_files(tmp_path / "library", {"rates.py": "VAT = 20\n"})
    run_git(tmp_path / "library", "push", "-q", str(server.path), "HEAD:refs/heads/library")
    urls = {"vendor/rates": f"../{server.remote.rpartition('/')[2]}", "local": str(tmp_path / "library")}
    modules = "".join(f'[submodule "{path}"]\npath = {path}\nurl = {url}\n' for path, url in urls.items())
    repo = create_clone(server, tmp_path / "repo", SHOP | {".gitmodules": modules})
    for path in urls:
        run_git(repo, "update-index", "--add", "--cacheinfo", f"160000,{library},{path}")
    run_git(repo, "commit", "-qm", "Add submodules")
    run_git(repo, "push", "-q", str(server.path), "main")
    runner = open_workspace(repo, build_sandbox_options("bubblewrap"), server).get_working_copy().test_runner
    assert runner.run("cat vendor/rates/rates.py; ls local", {}).output == "VAT = 20\n"
    assert runner.get_setup_error().startswith("The submodule local is missing")


@pytest.mark.parametrize(
    ("command", "limit"),
    [
        ("for n in 1 2 3; do python3 -c 'import time; a = b\"x\" * 30_000_000; time.sleep(60)' & done; wait", "64 MiB"),
        ("for n in $(seq 40); do sleep 60 & done; wait", "30 processes"),
    ],
)
def test_bubblewrap_limits_apply_to_whole_process_tree(open_copy, monkeypatch, command, limit):
    monkeypatch.setattr(limits, "MEMORY_BYTES", 64 * 2**20)
    monkeypatch.setattr(limits, "PROCESSES", 30)
    working_copy = open_copy()
    assert f"[stopped at the limit of {limit}" in run_shell(working_copy, command)
    assert run_shell(working_copy, "echo next") == "next\n[exit 0]"
