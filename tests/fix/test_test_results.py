"""Tests the parsing of commands, reports and output. The samples, here and in `runs/`, come from real runs."""

import shlex
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from triage.domain.events import Frame, Stack
from triage.fix.error_match import ErrorSignature
from triage.fix.excerpts import strip_noise
from triage.fix.testing.command import replace_test_targets, sanitize_command
from triage.fix.testing.results import TestRun as Run
from triage.sandbox.base import CommandResult

JEST = """\
FAIL src/bug.test.js
  ● no contact

    TypeError: Cannot read properties of undefined (reading 'email')

      at email (src/users.js:2:47)
      at Object.loadUser (src/bug.test.js:2:31)

Test Suites: 1 failed, 1 passed, 2 total
Tests:       1 failed, 3 passed, 4 total
"""
VITEST = """\
 FAIL  src/bug.test.ts > no contact
TypeError: Cannot read properties of undefined (reading 'email')
 ❯ Users.load src/users.ts:6:40

 Test Files  1 failed (1)
      Tests  1 failed (1)
"""
GO = """\
--- PASS: TestOne (0.00s)
--- FAIL: TestBug (0.00s)
panic: runtime error: index out of range [0] with length 0 [recovered]
example.com/cart.First(...)
\t/sweny/work/cart.go:4
FAIL\texample.com/cart\t0.004s
"""
PYTEST = """\
src/shop/users.py:2: in load_user
E   KeyError: 'email'
FAILED tests/test_bug.py::test_b - KeyError: 'email'
1 failed, 7 passed in 2.13s
"""


SAMPLE_DIRECTORY = Path(__file__).with_name("runs")
JS_ERROR = ErrorSignature("TypeError", Frame("/app/users.js", 9, "city"))
PYTHON_ERROR = ErrorSignature("KeyError", Frame("/app/users.py", 9, "city"))
RUBY_ERROR = ErrorSignature("NoMethodError", Frame("/app/users.rb", 9, "city"))
GO_ERROR = ErrorSignature("index out of range", Frame("/app/users.go", 9, "shop.city"))


def build_run(output="", reports=None, code=1):
    return Run.from_result("test", CommandResult(code, output, reports or {}))


@pytest.mark.parametrize(
    ("file", "passed", "failed", "signature", "reproducing"),
    [
        ("pytest.xml", 1, 2, PYTHON_ERROR, "p.test_a.test_guest[u0]"),
        ("unittest.txt", 1, 3, PYTHON_ERROR, "test_guest (u.test_a.T.test_guest)"),
        ("jest.json", 1, 1, JS_ERROR, "a.test.js > users > has no address (guest)"),
        ("vitest.json", 1, 1, JS_ERROR, "a.test.mjs > has no address (guest)"),
        ("mocha.xml", 1, 1, JS_ERROR, "users.has no address (guest)"),
        ("node.txt", 1, 1, JS_ERROR, "users > has no address (guest)"),
        ("borp.txt", 1, 1, JS_ERROR, "has no address (guest)"),
        ("tap.txt", 3, 1, JS_ERROR, "t/a.js > has no address (guest) > Cannot read properties of undefined"),
        ("go.txt", 1, 1, GO_ERROR, "shop.TestGuest/nil"),
        ("gojson.txt", 1, 1, GO_ERROR, "shop.TestGuest/nil"),
        (
            "cargo.txt",
            1,
            1,
            ErrorSignature("index out of bounds", Frame("src/users.rs", 9, "users::city")),
            "users::guest",
        ),
        ("rspec.json", 1, 1, RUBY_ERROR, "users has no address"),
        ("minitest.txt", 1, 2, RUBY_ERROR, "A#test_guest"),
        ("testunit.txt", 1, 2, RUBY_ERROR, "test_guest(A)"),
    ],
)
def test_finds_reproducing_test_for_each_runner(file, passed, failed, signature, reproducing):
    content = (SAMPLE_DIRECTORY / file).read_bytes()
    run = build_run(content.decode()) if file.endswith(".txt") else build_run(reports={file: content})
    assert (run.passed_count, len(run.tests.failed)) == (passed, failed)
    [name] = [test.name for test in run.tests.failed if not signature.describe_mismatch(test.output)]
    assert name.startswith(reproducing)


@pytest.mark.parametrize(
    ("output", "passed", "failures"),
    [
        (JEST, 3, {"no contact"}),
        (VITEST, 0, {"src/bug.test.ts > no contact"}),
        (GO, 1, {"example.com/cart.TestBug"}),
        (PYTEST, 7, {"tests/test_bug.py::test_b"}),
        ("ok  \texample.com/cart\t0.004s\n", 1, set()),
        ("--- PASS: TestA (0.00s)\nPASS\nok  \texample.com/cart\t0.004s\n", 1, set()),
        ("ok  \texample.com/cart\t0.002s [no tests to run]\n", 0, set()),
        ("./a.go:3:2: undefined: x\nFAIL\texample.com/cart [build failed]\nFAIL\n", 0, {"example.com/cart"}),
        ("  2 passing (15ms)\n  1 failing\n\n  1) b:\n", 2, {"b:"}),
        ("Ran 3 tests in 0.001s\n\nOK (skipped=3)\n", 0, set()),
        ("ok 1 - a # SKIP\nnot ok 2 - b # TODO\n1..2\n", 0, set()),
    ],
)
def test_parses_console_output(output, passed, failures):
    run = build_run(output)
    assert (run.has_results, run.passed_count, set(run.tests.failed_names)) == (True, passed, failures)


def test_unrecognized_output_has_no_results():
    assert not build_run("sh: 1: pytest: not found\n", {"pytest.xml": b"<testsuites><testsu"}).has_results


@given(
    st.lists(
        st.sampled_from(
            [line for run in sorted(SAMPLE_DIRECTORY.glob("*.txt")) for line in run.read_text().split("\n")]
        )
    )
)
def test_parses_arbitrary_mix_of_output_lines(lines):
    assert build_run("\n".join(lines)).passed_count >= 0


def test_ignores_coverage_threshold_failure():
    coverage_message = "FAIL Required test coverage of 100% not reached. Total coverage: 75.00%\n"
    assert build_run(f"{coverage_message}1 passed in 0.1s\n").is_green
    assert not build_run(coverage_message + PYTEST).is_green
    assert not build_run("1 passed in 0.1s\n").is_green


def test_strips_warnings_and_keeps_failure():
    warnings = (
        "app.py:3: DeprecationWarning: old\n  import imp\n(node:7) ExperimentalWarning: new\n"
        "===== warnings summary =====\ntests/test_a.py::test_a\n  x\n\n-- Docs: https://docs.pytest.org\n"
    )
    assert strip_noise(warnings + PYTEST + warnings) == PYTEST


@pytest.mark.parametrize(
    ("output", "error_type", "message", "frame", "cause", "expected_mismatch"),
    [
        (JEST, "TypeError", "", Frame("/app/users.js", 9, "loadUser"), None, None),
        (JEST, "TypeError", "", Frame("/app/users.js", 9, "saveUser"), None, "not in saveUser of /app/users.js"),
        (VITEST, "TypeError", "", Frame("/app/dist/users.js", 9, "Users.load"), None, None),
        (PYTEST, "ApiError", "", Frame("users.py", 9, "load_user"), "KeyError", None),
        (PYTEST, "Error", "", Frame("users.py", 9, "load_user"), None, "not with Error"),
        (GO, "panic", "runtime error: index out of range [3]", Frame("cart.go", 9, "main.First"), None, None),
        (GO, "panic", "nil pointer dereference", Frame("cart.go", 9, "main.First"), None, "not with nil pointer"),
    ],
)
def test_matches_output_against_reported_error(output, error_type, message, frame, cause, expected_mismatch):
    assert (
        ErrorSignature.from_stack(Stack(error_type, message, (frame,), cause_type=cause)).describe_mismatch(output)
        == expected_mismatch
    )


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("uv run pytest tests/test_a.py -k 'a or b' 2>&1", "pytest tests/test_a.py -k 'a or b'"),
        ("cd ./web.app && CI=true npm test -- a.test.js", "cd ./web.app && CI=true npm test -- a.test.js"),
        ("npm run build && A='b c' npm run unit", "npm run build && A='b c' npm run unit"),
        ("tox -e py -- tests/test_a.py", "tox -e py -- tests/test_a.py"),
        ("A=1 tox -e py312 -- tests/test_a.py -k 'a or b'", "A=1 tox -e py -- tests/test_a.py -k 'a or b'"),
        ("uv run tox run -e 3.12", "tox run -e py"),
        ("tox -e py312-django5", "tox -e py312-django5"),
        ("hatch test tests/test_a.py", "pytest tests/test_a.py"),
        ("hatch run test tests/test_a.py", "hatch run test tests/test_a.py"),
        ("./scripts/test.sh a", "./scripts/test.sh a"),
        *((command, None) for command in ("./mine.sh", "sed -i s/a/b/ app.py && pytest", "PATH=. pytest", "cd a")),
        ("npm -w web run test:unit", "npm -w web run test:unit"),
        ("python tests/test_a.py", "python tests/test_a.py"),
        ("make check ONLY=a", "make check ONLY=a"),
        *((command, None) for command in ("", "true", "python app.py", "pytest || true", "pytest; exit 0", "pytest '")),
        *((command, None) for command in ("cd .. && pytest", "node -e 1 --test", "go test -exec true", "pytest\nls")),
    ],
)
def test_sanitizes_test_command(command, expected):
    assert sanitize_command(command, "make check", ["tests/test_a.py", "scripts/test.sh"]) == expected


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("cd web && pytest tests/test_a.py::test_b -k b -q", "cd web && pytest tests/test_c.py -q"),
        ("python -m unittest web.tests.test_a.T", "python -m unittest web.tests.test_c"),
        ("tox -e py -- web/tests/test_a.py -k b", "tox -e py -- web/tests/test_c.py"),
        ("go test -run TestB ./web", "go test ./web"),
        ("make check", None),
    ],
)
def test_replaces_test_targets(command, expected):
    assert replace_test_targets(command, ["web/tests/test_a.py"], ["web/tests/test_c.py"]) == expected


@given(st.lists(st.text("ab $`;|&'\"\\(){}<>#~\n", min_size=1), max_size=4))
def test_no_argument_becomes_shell_syntax(tokens):
    if command := sanitize_command(shlex.join(["pytest", *tokens]), "", []):
        assert command == shlex.join(shlex.split(command))
