"""Tests which formatters and linters are read from CI, and how their commands are rewritten."""

import pytest

from tests.fix.test_ci_files import WORKFLOW_PATH, build_single_job, infer_project

PYTHON = {"pyproject.toml": '[project]\nname = "api"\n', "app.py": ""}
NODE = {
    "package.json": '{"scripts": {"lint": "eslint . && npm run fmt", "fmt": "prettier -l \'**/*.js\'"}}',
    "app.js": "",
}
HOOKS = """\
repos:
  - {repo: ruff, rev: v0.6.9, hooks: [{id: ruff, args: [--exit-non-zero-on-fix]}, {id: codespell}]}
  - {repo: local, hooks: [{id: own, entry: flake8 src, pass_filenames: false}]}
"""
ACTION = "on: push\njobs: {lint: {steps: [{uses: astral-sh/ruff-action@v3, with: {args: format --check}}]}}\n"
PINNED = 'PATH="$HOME/tools/bin:$PATH"; '


@pytest.mark.parametrize(
    ("files", "commands"),
    [
        (PYTHON | build_single_job("uv run black --check --diff src", "isort -c ."), ["black src", "isort ."]),
        (PYTHON | build_single_job("pip install ruff==0.6.9", "ruff check"), [f"{PINNED}ruff check --fix"]),
        (
            PYTHON | build_single_job("make lint") | {"Makefile": "DIRS = a b\nlint:\n\t@flake8 $(DIRS)\n"},
            ["flake8 a b"],
        ),
        (PYTHON | build_single_job("sh ci/lint.sh") | {"ci/lint.sh": "./own-tool\n"}, ["sh ci/lint.sh"]),
        (PYTHON | {WORKFLOW_PATH: ACTION}, ["ruff format ."]),
        (PYTHON | {".gitlab-ci.yml": "lint: {script: [black --check .]}\n"}, ["black ."]),
        (
            PYTHON | build_single_job("pre-commit run -a") | {".pre-commit-config.yaml": HOOKS},
            [f"{PINNED}ruff check --fix .", "flake8 src"],
        ),
        (
            NODE | build_single_job("npm run lint", "black ."),
            ["npx --no-install eslint --fix .", "npx --no-install prettier --write '**/*.js'"],
        ),
        ({"go.mod": "module a\n", "app.go": ""} | build_single_job('test -z "$(gofmt -l .)"'), ["gofmt -w ."]),
        (PYTHON | build_single_job("ruff --version", "./deploy.sh", "black ${{ secrets.PATHS }}"), []),
        (PYTHON | {".pre-commit-config.yaml": HOOKS}, []),
        (PYTHON | build_single_job("make lint") | {"Makefile": "lint:\n\tmake lint\n"}, []),
    ],
)
def test_converts_ci_style_tools_to_autofix_commands(tmp_path, files, commands):
    source = next(name for name in files if name.startswith("app."))
    assert [tool.command for tool in infer_project(tmp_path, files, source).style] == commands
