"""Tests which changes may be committed, and where they are published."""

import os

import pytest

from tests.fakes.server import DROP
from tests.fix.support import (
    SHOP,
    TOKEN,
    apply_fix,
    build_sandbox_options,
    call_tool,
    change_owner,
    create_clone,
    run_proof,
    run_shell,
    take_snapshot,
    write_file,
    write_test,
)
from tests.support import commit_files, run_git
from triage.errors import ToolError, WriteRejectedError
from triage.fix.change import MAX_DIFF_BYTES, MAX_FILES, MAX_FILES_TO_MERGE, is_protected
from triage.fix.working_copy import BranchExistsError
from triage.git.command import GitError

pytestmark = pytest.mark.slow

PROTECTED = [
    *(".github/workflows/ci.yml", ".GitHub/x", ".gitlab-ci.yml", ".circleci/config.yml", "Jenkinsfile", "CODEOWNERS"),
    *("docs/CODEOWNERS", ".sweny.yml", ".sweny/skills/a/SKILL.md", "AGENTS.md", "shop/CLAUDE.md", ".cursorrules"),
    *(".env", "shop/.env.production", ".gitattributes", ".gitmodules"),
]


@pytest.fixture
def working_copy(open_copy):
    return open_copy("off")


def test_edit_tools_reject_protected_and_outside_paths(working_copy, tmp_path):
    for path in [*PROTECTED, ".git/config", "shop/.git/config", "shop/../.github/x"]:
        with pytest.raises(ToolError, match="protected"):
            write_file(working_copy, path, "x")
    for path in ("../x", str(tmp_path / "x"), "shop/../../x"):
        with pytest.raises(ToolError, match="not a file inside"):
            write_file(working_copy, path, "x")
    for path in ("shop", "shop/users.py/x", "x" * 300, "a\0b"):
        with pytest.raises(ToolError):
            write_file(working_copy, path, "x")
    assert not working_copy.list_edits()


def test_ordinary_names_are_not_protected():
    assert not any(map(is_protected, ["shop/environment.py", "github/client.py", ".gitignore", "shop/agents.py"]))


def test_protected_file_change_fails_proof_until_reverted(open_copy, sandbox):
    working_copy = open_copy(sandbox, SHOP | {".github/ci.yml": "on: push\n"})
    write_test(working_copy)
    apply_fix(working_copy)
    for command in ("echo 'on: never' > .github/ci.yml", "rm -r .github"):
        run_shell(working_copy, command)
        proof = run_proof(working_copy)
        assert (proof.status, proof.reason) == ("failed", ".github/ci.yml is protected: a fix may not change it.")
    run_shell(working_copy, "mkdir -p .github; echo 'on: push' > .github/ci.yml")
    assert working_copy.build_change().files == ("shop/users.py", "tests/test_bug.py")


def test_target_of_protected_symlink_is_protected(tmp_path, open_copy):
    (tmp_path / "repo").mkdir()
    (tmp_path / "repo/CLAUDE.md").symlink_to("notes.md")
    with pytest.raises(ToolError, match="protected"):
        write_file(open_copy("off", SHOP | {"notes.md": "Rules\n"}), "notes.md", "Other rules")


@pytest.mark.parametrize("secret", [TOKEN, "ghp_" + "a1" * 18])
def test_rejects_secret_without_echoing_it(working_copy, secret):
    write_file(working_copy, "shop/keys.py", f"KEY = '{secret}'\n")
    with pytest.raises(WriteRejectedError, match=r"shop/keys\.py contains a secret") as exc_info:
        working_copy.build_change()
    assert secret not in str(exc_info.value)


def test_rejects_symlink_to_outside_or_private_file(working_copy, tmp_path):
    for target in (tmp_path / "secret", "../../secret", "../.git/config", "../.env"):
        run_shell(working_copy, f"ln -sfn {target} shop/link")
        with pytest.raises(WriteRejectedError, match="link that leaves"):
            working_copy.build_change()
    run_shell(working_copy, "ln -sfn users.py shop/link")
    assert "new file mode 120000" in working_copy.build_change().diff


def test_rejects_large_change_and_flags_many_files(working_copy):
    write_file(working_copy, "data.txt", "x\n" * (MAX_DIFF_BYTES // 2))
    with pytest.raises(WriteRejectedError, match="too large"):
        working_copy.build_change()
    run_shell(working_copy, "rm data.txt")
    for index in range(MAX_FILES + 1):
        write_file(working_copy, f"shop/m{index}.py", "x = 1\n")
        if index == MAX_FILES_TO_MERGE:
            assert working_copy.build_change().risks == ("It changes more than 20 files.",)
    with pytest.raises(WriteRejectedError, match="too large"):
        working_copy.build_change()


@pytest.mark.parametrize(
    ("path", "draft", "risky"),
    [
        *((path, True, True) for path in ("requirements-dev.txt", "web/package.json", "uv.lock", "go.sum")),
        *((path, False, True) for path in ("shop/migrations/0002.py", "shop/auth.py")),
        *((path, False, False) for path in ("shop/authors.py", "shop/lock.py")),
    ],
)
def test_path_determines_draft_and_auto_merge_risk(working_copy, path, draft, risky):
    write_file(working_copy, path, "x\n")
    change = working_copy.build_change()
    assert (bool(change.draft_reasons), bool(change.risks)) == (draft, risky)


def test_shell_keeps_only_changes_to_named_files(open_copy, sandbox):
    files = SHOP | {".gitignore": "out/\n", "build.sh": "echo 1 >> shop/__init__.py; touch stray\n", "old/a.py": "a\n"}
    working_copy = open_copy(sandbox, files)
    output = run_shell(
        working_copy, "sh build.sh; sed -i s/row/r/g shop/users.py; mkdir out; touch out/x; rm -r old; echo > old"
    )
    assert "Dropped the change to shop/__init__.py" in output
    run_shell(working_copy, "chmod +x build.sh")
    assert working_copy.build_change().files == ("build.sh", "old", "old/a.py", "shop/users.py")
    assert "def load_user(r)" in run_shell(working_copy, "cat shop/users.py old && test -x build.sh")


@pytest.mark.parametrize("content", [b"a = 1\r\nb = 2\r\n", b"\xef\xbb\xbfa = 1\nb = 2", b"# caf\xe9\na = 1\nb = 2\n"])
def test_edit_preserves_other_bytes(tmp_path, open_copy, content):
    (tmp_path / "repo").mkdir()
    (tmp_path / "repo/zoë x.py").write_bytes(content)
    working_copy = open_copy("off")
    apply_fix(working_copy, "1\nb = 2", "1\nb = 3", "zoë x.py")
    working_copy.publish(working_copy.build_change(), "fix", "Fix", push=False)
    run_git(tmp_path / "repo", "checkout", "-q", "fix")
    assert (tmp_path / "repo/zoë x.py").read_bytes() == content.replace(b"2", b"3")


def test_submodule_is_preserved_and_read_only(tmp_path, open_workspace):
    head = commit_files(tmp_path / "repo", SHOP)
    run_git(tmp_path / "repo", "update-index", "--add", "--cacheinfo", f"160000,{head},vendor")
    run_git(tmp_path / "repo", "commit", "-qm", "Add a submodule")
    working_copy = open_workspace(tmp_path / "repo", {"sandbox": "off"}).get_working_copy()
    for path in ("vendor/lib.py", "vendor"):
        with pytest.raises(ToolError, match="submodule"):
            write_file(working_copy, path, "x")
    write_test(working_copy)
    apply_fix(working_copy)
    assert run_proof(working_copy).status == "proven"
    assert "vendor" not in working_copy.build_change().diff


@pytest.mark.parametrize("checkout_state", ["shallow and detached", "partial", "on another branch"])
def test_pushes_onto_remote_base_without_modifying_checkout(tmp_path, server, open_workspace, sandbox, checkout_state):
    repo = create_clone(server, tmp_path / "repo", {"a": "1"}, SHOP, depth=1 if "shallow" in checkout_state else None)
    if checkout_state == "partial":
        run_git(server.path, "config", "uploadpack.allowFilter", "true")
        repo = tmp_path / "partial"
        run_git(tmp_path, "clone", "-q", "--filter=blob:none", "--sparse", f"file://{server.path}", str(repo))
        run_git(repo, "remote", "set-url", "origin", server.remote)
    run_git(repo, "checkout", "-q", *(["-b", "mine"] if "branch" in checkout_state else ["--detach"]))
    (repo / "a").write_text("staged")
    run_git(repo, "add", "a")
    (repo / "a").write_text("unsaved")
    (repo / "untracked.py").write_text("mine")
    base = commit_files(tmp_path / "seed", {"later.py": ""})
    run_git(tmp_path / "seed", "push", "-q", str(server.path), "main")
    if os.getuid() == 0:
        change_owner(repo)
    before = take_snapshot(repo)
    working_copy = open_workspace(repo, build_sandbox_options(sandbox), server).get_working_copy()
    assert run_shell(working_copy, "cat a; ls *.py") == "1later.py\n[exit 0]"
    apply_fix(working_copy)
    pushed = working_copy.publish(working_copy.build_change(), "fix", "Fix it", push=True)
    assert run_git(server.path, "rev-parse", "fix", "fix^", "main").split() == [pushed, base, base]
    assert run_git(server.path, "diff", "--name-only", "main", "fix") == "shop/users.py"
    assert take_snapshot(repo) == before


def test_local_publish_only_adds_branch_with_checkout_owner(tmp_path, open_workspace):
    repo = tmp_path / "repo"
    commit_files(repo, SHOP)
    if os.getuid() == 0:
        change_owner(repo)
    before = take_snapshot(repo)
    working_copy = open_workspace(repo, {"sandbox": "off"}).get_working_copy()
    apply_fix(working_copy)
    working_copy.publish(working_copy.build_change(), "fix", "Fix it", push=False)
    after = take_snapshot(repo)
    assert before.items() <= after.items()
    assert {owner for owner, _ in after.values()} == {repo.stat().st_uid}
    assert "row.get" in run_git(repo, "show", "fix:shop/users.py")


@pytest.fixture
def remote_copy(tmp_path, server, open_workspace):
    workspace = open_workspace(create_clone(server, tmp_path / "repo", SHOP), {"sandbox": "off"}, server)
    working_copy = workspace.get_working_copy()
    apply_fix(working_copy)
    return working_copy


def test_rejects_push_to_base_or_existing_branch(remote_copy, server):
    run_git(server.path, "branch", "theirs", "main")
    refs, change = run_git(server.path, "for-each-ref"), remote_copy.build_change()
    for branch in ("main", "HEAD", "a..b", "x:main", "/main"):
        with pytest.raises(WriteRejectedError, match="Cannot commit a fix to"):
            remote_copy.publish(change, branch, "Fix", push=True)
    with pytest.raises(BranchExistsError):
        remote_copy.publish(change, "theirs", "Fix", push=True)
    assert run_git(server.path, "for-each-ref") == refs


def test_push_is_idempotent_after_lost_response(remote_copy, server):
    server.fail(DROP, "POST", "receive-pack", after=True)
    pushed = [remote_copy.publish(remote_copy.build_change(), "fix", "Fix", push=True) for _ in range(2)]
    assert pushed == [run_git(server.path, "rev-parse", "fix")] * 2


def test_reports_missing_base_branch(tmp_path, server, open_workspace):
    workspace = open_workspace(
        create_clone(server, tmp_path / "repo", SHOP), {"sandbox": "off", "base-branch": "trunk"}, server
    )
    with pytest.raises(GitError, match="no commit on a branch named trunk: set `base-branch`"):
        workspace.get_working_copy()


def test_edit_requires_unique_match(working_copy):
    with pytest.raises(ToolError, match="occurs 3 times"):
        apply_fix(working_copy, "row")
    assert "row['email']" in call_tool(working_copy.build_tools(), "read_file", path="shop/users.py")
