"""Test runner output. These tests run pytest and Go; the Jest output was recorded from Jest 30."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.logs.support import format_errors, scan_counts, scan_logs, scan_one_group
from tests.support import require_program
from triage.fix.error_match import ErrorSignature

JEST = (Path(__file__).with_name("runs") / "jest.txt").read_text()
CART = """\
import json
def load_user(key):
    return {}[key]
def parse_reply(text):
    try:
        return json.loads(text)
    except ValueError as error:
        raise RuntimeError("declined") from error
"""
TESTS = """\
import cart, pytest
@pytest.fixture
def database():
    raise ConnectionError("no database")
def test_ada():
    cart.load_user("ada")
@pytest.mark.parametrize("key", ["bo", "chen"])
def test_others(key):
    cart.load_user(key)
def test_reply():
    cart.parse_reply("{")
class TestSmall:
    def test_total(self):
        print("=== totals ===\\nERROR in a test's own output")
        assert 1 + 1 == 3
class TestLarge:
    def test_total(self):
        assert 2 + 2 == 5, "too small"
def test_saved(database):
    pass
def test_fine():
    pass
"""
GO = """\
package cart
import "testing"
func first(prices []int) int { return prices[0] }
func TestTotal(t *testing.T) { t.Errorf("total = %d, want 3", 2) }
func TestCases(t *testing.T) {
	for _, name := range []string{"one", "two"} {
		t.Run(name, func(t *testing.T) { t.Fatalf("no price for %s", name) })
	}
}
func TestFine(t *testing.T) { t.Log("failed once, then fine") }
func TestSilent(t *testing.T) { t.Fail() }
func TestFirst(t *testing.T) { first(nil) }
"""


def run_in_directory(directory, files, *command):
    for name, text in files.items():
        (directory / name).write_text(text)
    return subprocess.run(command, cwd=directory, capture_output=True, text=True).stdout


def run_pytest(directory, *flags):
    files = {"cart.py": CART, "test_cart.py": TESTS}
    return run_in_directory(directory, files, sys.executable, "-m", "pytest", "--disable-plugin-autoload", *flags)


def get_failures(output):
    stacks = [(group.stack, group.count) for group in scan_logs(output).groups if group.stack]
    return {(stack.exception_type, stack.frame.function, stack.frame.line, count) for stack, count in stacks}


@pytest.mark.parametrize("flags", ["", "-q --tb=short", "-v --tb=native", "--color=yes --showlocals"])
def test_parses_pytest_failures(tmp_path, flags):
    output = run_pytest(tmp_path, *flags.split())
    assert scan_logs(output).events == 7
    assert get_failures(output) == {
        ("KeyError", "load_user", 3, 3),
        ("RuntimeError", "parse_reply", 6, 1),
        ("AssertionError", "TestSmall.test_total", 15, 1),
        ("AssertionError", "TestLarge.test_total", 18, 1),
        ("ConnectionError", "database", 4, 1),
    }


def test_counts_summary_lines_without_reports(tmp_path):
    assert scan_logs(run_pytest(tmp_path, "--tb=no")).events == 7
    assert scan_counts("ok  \texample.com/a\t0.1s\nFAIL\texample.com/b\t0.1s\nFAIL\n") == [1]


def test_passing_run_has_no_groups_or_problems(tmp_path):
    source_result = scan_logs(run_pytest(tmp_path, "-k", "fine"))
    assert (source_result.groups, source_result.problems) == ([], [])


@pytest.mark.parametrize("flags", ["", "-v"])
def test_parses_go_failures(tmp_path, flags):
    files = {"go.mod": "module example.com/cart\n", "cart_test.go": GO}
    output = run_in_directory(tmp_path, files, require_program("go"), "test", "-vet=off", *flags.split())
    assert get_failures(output) == {
        ("FAIL", "TestTotal", 4, 1),
        ("FAIL", "TestCases", 7, 2),
        ("panic", "example.com/cart.first", 3, 1),
    }
    assert [group.title for group in scan_logs(output).groups if not group.stack] == ["TestSilent failed"]


def test_parses_jest_failures():
    assert scan_counts(JEST) == [1, 1, 1, 1]
    assert get_failures(JEST) == {
        ("TypeError", "loadUser", 1, 1),
        ("expect", "<cart_adds_up>", 4, 1),
        ("expect", "<cart_is_free_when_empty>", 5, 1),
        ("Error", "<Test_suite_failed_to_run>", 1, 1),
    }
    suites, _, totals = JEST.partition("Test Suites:")
    assert scan_counts(f"{suites}Summary of all failing tests\n{suites}Test Suites:{totals}") == [1, 1, 1, 1]


def test_assertion_symptom_matches_its_source_output():
    stacks = [group.stack for group in scan_logs(JEST).groups if group.stack.exception_type == "expect"]
    assert [ErrorSignature.from_stack(stack).describe_mismatch(JEST) for stack in stacks] == [None, None]


def test_parses_job_log_with_timestamps_and_other_steps():
    log = "".join(f"2026-01-01T00:00:00.1234567Z {line}\n" for line in (format_errors("no cache") + JEST).splitlines())
    assert {group.fingerprint for group in scan_logs(log).groups} == {
        scan_one_group(format_errors("no cache")).fingerprint,
        *(group.fingerprint for group in scan_logs(JEST).groups),
    }
