import os

import pytest

from tests.fix.support import call_tool, find_checkout
from tests.support import commit_files, run_git
from triage.errors import ToolError


@pytest.fixture
def repo(tmp_path):
    repo = tmp_path / "repo"
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside" / "a.txt").write_text("needle outside")
    files = {"src/app.py": "one\nneedle(1)\nthree\n", ".gitignore": "*.key\n", "moved/a.txt": "", ".env": "needle"}
    commit_files(repo, files | {"deploy/.env.production": "needle"}, "First")
    (repo / "private.key").write_text("needle")
    (repo / "größe neu.py").write_bytes(b"\xef\xbb\xbfneedle\r\n\xff\r\n")
    (repo / "moved" / "a.txt").unlink()
    (repo / "moved").rmdir()
    links = {"moved": "../outside", "out": "../outside/a.txt", "env": ".env", "config": ".git/config", "loop": "loop"}
    for name, target in (links | {"key": "private.key", "alias.py": "src/app.py"}).items():
        (repo / name).symlink_to(target)
    os.mkfifo(repo / "pipe")
    return repo


def test_lists_and_searches_only_visible_files(repo):
    tree = find_checkout(repo).tree
    assert tree.list_files() == [".gitignore", "alias.py", "größe neu.py", "src/app.py"]
    assert tree.grep("needle") == [("größe neu.py", 1, "\ufeffneedle"), ("src/app.py", 2, "needle(1)")]
    assert tree.grep(r"e\(\d\)", regex=True, paths=["*.py"]) == [("src/app.py", 2, "needle(1)")]
    assert tree.grep("--help") == []


def test_rejects_hidden_and_outside_paths(repo):
    tools = find_checkout(repo).tree.build_tools()
    hidden = [".env", "deploy/.env.production", ".git/config", "src/../.git/HEAD", "private.key", "pipe", "a\0b"]
    outside = ["../outside/a.txt", str(repo.parent / "outside/a.txt"), "moved/a.txt", "out", "env", "config", "key"]
    for path in [*hidden, *outside, "loop"]:
        with pytest.raises(ToolError, match="not a file that you can read"):
            call_tool(tools, "read_file", path=path)
        with pytest.raises(ToolError):
            call_tool(tools, "git_log", path=path, patch=True)
    with pytest.raises(ToolError, match="one file"):
        call_tool(tools, "git_log", patch=True)


def test_tools_return_concise_output(repo):
    tools = find_checkout(repo).tree.build_tools()
    assert call_tool(tools, "read_file", path="./alias.py", start=2, end=2) == "2\tneedle(1)\n(3 lines in all)"
    assert call_tool(tools, "read_file", path="größe neu.py") == "1\tneedle\n2\t\ufffd"
    assert call_tool(tools, "list_files", path="src/") == "src/app.py"
    assert call_tool(tools, "search_code", query="needle(", path="src") == "src/app.py:2: needle(1)"
    assert "+needle(1)" in call_tool(tools, "git_log", path="src/app.py", patch=True)
    with pytest.raises(ToolError, match=r"Did you mean 'src/app\.py'"):
        call_tool(tools, "read_file", path="app.py")
    with pytest.raises(ToolError, match="grep failed"):
        call_tool(tools, "search_code", query="(", regex=True)


def test_respects_global_ignore_file(repo, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "ignore").write_text("alias.py\n")
    run_git(repo, "config", "--global", "core.excludesFile", str(tmp_path / "ignore"))
    assert "alias.py" not in find_checkout(repo).tree.list_files()


def test_does_not_run_programs_from_git_config(repo, tmp_path):
    (repo / ".gitattributes").write_text("* filter=x diff=x\n")
    for key in ("core.fsmonitor", "filter.x.clean", "diff.x.textconv", "diff.external", "core.pager"):
        run_git(repo, "config", key, f"touch {tmp_path}/ran; cat")
    tools = find_checkout(repo).tree.build_tools()
    assert call_tool(tools, "search_code", query="three") == "src/app.py:3: three"
    assert "First" in call_tool(tools, "git_log", path="src/app.py", patch=True)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", [".netrc", "prod.env", "deploy/tls.pem", "web/.npmrc"])
def test_committed_secret_file_is_not_readable_or_searchable(tmp_path, name):
    commit_files(tmp_path, {name: "machine example.com login shop password needle\n", "app.py": ""}, "First")
    tree = find_checkout(tmp_path).tree
    with pytest.raises(ToolError, match="not a file that you can read"):
        call_tool(tree.build_tools(), "read_file", path=name)
    assert tree.grep("needle") == []
