"""Tests of a real crash in each language, from trace to proven PR, with default setup and suite in both sandboxes."""

import json
import subprocess
import sys
from dataclasses import dataclass

import pytest

from tests.fakes.model import call, submit
from tests.fix.fake_package_index import FakeIndex
from tests.fix.support import build_sandbox_env, connect_docker
from tests.support import require_program

pytestmark = pytest.mark.slow


@dataclass
class SampleProject:
    """A sample project, pushed to a subdirectory beside the harness's Python application."""

    files: dict
    crash: list
    fix: tuple  # path, old, new
    test: tuple  # path, content
    command: str
    suite: str


PYTHON = SampleProject(
    {
        "pyproject.toml": (
            '[build-system]\nrequires = ["hatchling"]\nbuild-backend = "hatchling.build"\n'
            '[project]\nname = "billing"\nversion = "1"\n[project.optional-dependencies]\ntest = ["idna"]\n'
            '[tool.pytest.ini_options]\naddopts = "-q -x"\n'
        ),
        "src/billing/__init__.py": "",
        "src/billing/rates.py": "def average(prices):\n    return sum(prices) / len(prices)\n",
        "tests/test_rates.py": "import idna\nfrom billing import rates\n\ndef test_two():\n    rates.average([1])\n",
    },
    [sys.executable, "-Bc", "import sys; sys.path[0] = 'src'; from billing.rates import average; average([])"],
    ("src/billing/rates.py", "len(prices)", "max(len(prices), 1)"),
    ("tests/test_empty.py", "from billing.rates import average\n\n\ndef test_none():\n    assert average([]) == 0\n"),
    "pytest -q tests/test_empty.py",
    "python3 -m pytest",
)
NODE_TEST = "const { test } = require('node:test');\nconst { contact } = require('../users');\n"
NODE = SampleProject(
    {
        "package.json": json.dumps({"scripts": {"test": "node --test"}, "dependencies": {"lower": "file:lib"}}),
        "lib/package.json": json.dumps({"name": "lower", "version": "1.0.0"}),
        "lib/index.js": "module.exports = (text) => text && text.toLowerCase();\n",
        "users.js": (
            "function contact(user) {\n  const email = user.profile.email;\n  return require('lower')(email);\n}\n"
            "module.exports = { contact };\n"
        ),
        "test/users.test.js": f"{NODE_TEST}test('email', () => {{ contact({{ profile: {{ email: 'A' }} }}); }});\n",
    },
    ["node", "-e", "require('./users').contact({})"],
    ("users.js", "profile.email", "profile?.email"),
    (
        "test/guest.test.js",
        f"{NODE_TEST}test('guest', () => require('node:assert').equal(contact({{}}), undefined));\n",
    ),
    "node --test test/guest.test.js",
    "npm test",
)
GO_TEST = 'package main\n\nimport "testing"\n\n'
GO = SampleProject(
    {
        "go.mod": "module example.com/cart\n\ngo 1.19\n",
        "cart.go": "package main\n\nfunc First(items []int) int {\n\treturn items[0]\n}\nfunc main() { First(nil) }\n",
        "cart_test.go": f"{GO_TEST}func TestOne(t *testing.T) {{ First([]int{{1}}) }}\n",
    },
    ["go", "run", "-gcflags=-l", "."],
    ("cart.go", "\treturn items[0]", "\tif len(items) == 0 {\n\t\treturn 0\n\t}\n\treturn items[0]"),
    ("empty_test.go", f"{GO_TEST}func TestNone(t *testing.T) {{\n\tif First(nil) != 0 {{\n\t\tt.Fail()\n\t}}\n}}\n"),
    "go test -run TestNone .",
    "go test -v ./...",
)


@pytest.mark.parametrize("sandbox", ["bubblewrap", "container"])
@pytest.mark.parametrize(("language", "project"), {"python": PYTHON, "node": NODE, "go": GO}.items())
def test_crash_gets_proven_fix_without_setup_artifacts(e2e, sandbox, language, project):
    e2e.env |= build_sandbox_env(sandbox, language)
    if language == "python":
        if sandbox == "container" and connect_docker().networks.list(names=["bridge"]):
            pytest.skip("needs an engine with no bridge, for set-up to reach the loopback index")
        e2e.add_fake(FakeIndex())
    require_program(project.crash[0])
    e2e.push({f"service/{name}": text for name, text in project.files.items()})
    crash_result = subprocess.run(project.crash, cwd=e2e.repo / "service", capture_output=True, text=True)
    e2e.datadog.log("Request failed", stack=crash_result.stderr.replace(str(e2e.repo), "/srv"), count=3)
    fix_path, test_path = f"service/{project.fix[0]}", f"service/{project.test[0]}"
    e2e.script.judge = lambda text: {"fix_complexity": "simple", "fix_approach": "Handle the empty case."}
    e2e.script.implement = lambda turn: [
        call("edit_file", path=fix_path, old=project.fix[1], new=project.fix[2]),
        call("write_file", path=test_path, content=project.test[1]),
        call("shell", command=f"cd service && {project.suite}"),
        submit(summary="Handled.", test_files=[test_path], test_command=f"cd service && {project.command}"),
    ]
    verification = e2e.run_sweep().get_node_data("implement")["verification"]
    assert verification["status"] == "proven", verification
    [pull_request] = e2e.github.pull_requests
    assert f"cd service && {project.suite}" in pull_request["body"]
    assert set(e2e.run_remote_git("diff", "--name-only", "main", pull_request["branch"]).split()) == {
        fix_path,
        test_path,
    }
