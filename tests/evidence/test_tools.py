"""Tests the model's tools for showing a commit, blaming lines and reading a dependency's source."""

import subprocess
from functools import partial

import pytest

from triage.errors import ToolError
from triage.fix.dependency_source import build_dependency_tool
from triage.sandbox.base import CommandResult


def get_tools(project):
    mirror = project.make_code_index().mirror
    return {
        tool.name: tool.run for tool in mirror.checkout.tree.build_tools(mirror.run_log, partial(mirror.git, "blame"))
    }


def test_git_show_omits_private_files_and_personal_data(project):
    project.create_buggy_shop()
    files = {"shop/tax.py": "TAX = 1\n", "web/page.py": "PAGE = 1\n", ".env": "private words\n"}
    sha = project.commit(files, "Add tax\n\nIt was missing.\n\nCo-authored-by: Adalind <a@example.com>")
    show = get_tools(project)["git_show"]
    assert all(part in show(sha[:7]) for part in ("Add tax", "It was missing.", "+TAX = 1", "+PAGE = 1"))
    assert "private words" not in show(sha) + show(sha, ".env") and "Adalind" not in show(sha)
    assert "PAGE" not in show(sha, "shop")
    with pytest.raises(ToolError, match="commit's id"):
        show("--all")


def test_git_blame_shows_commit_of_each_line(project):
    bug_commit = project.create_buggy_shop()
    project.commit({".env": "private words\n"})
    blame = get_tools(project)["git_blame"]
    lines = blame("shop/rates.py", 4, 5).split("\n")
    assert lines[1] == f"{bug_commit[:10]} 5\t    return RATES.get(country)" and not lines[0].startswith(
        bug_commit[:10]
    )
    assert lines[-1].endswith("Drop the default rate")
    with pytest.raises(ToolError):
        blame(".env", 1)


def test_lists_and_reads_dependency_files(tmp_path):
    package = tmp_path / "node_modules/it's-dated"
    package.mkdir(parents=True)
    (package / "index.js").write_text("one\ntwo\n")

    def run_script(script):
        result = subprocess.run(["sh", "-c", script], cwd=tmp_path, env={"HOME": str(tmp_path)}, capture_output=True)
        return CommandResult(result.returncode, result.stdout.decode())

    read = build_dependency_tool(run_script).run
    assert "./node_modules/it's-dated/index.js" in read("it's-dated")
    assert read("it's-dated/index.js", start=2).split() == ["2", "two"]
    with pytest.raises(ToolError, match="No installed dependency"):
        read("not-installed-here")
