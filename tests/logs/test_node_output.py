"""Output that Node prints for `using` blocks and for `node --test`. These tests run Node."""

import subprocess
from functools import cache
from pathlib import Path

import pytest

from tests.logs.support import format_errors, scan_logs, scan_one_group
from tests.support import require_program

PROGRAMS = Path(__file__).with_name("programs")
EXPECTED_FAILURES = {
    "TypeError in loadCart: Cannot read properties of null (reading 'items')": 2,
    "AssertionError in totals: Expected values to be strictly deep-equal:": 1,
    "AssertionError in taxes: Expected values to be strictly deep-equal:": 1,
    "unexpected pass failed": 1,
    "slow failed": 1,
}


@cache
def run_node(*arguments, directory=PROGRAMS):
    command = [require_program("node"), *arguments]
    return subprocess.run(command, cwd=directory, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout


def count_by_title(output):
    return {group.title: group.count for group in scan_logs(output).groups}


@pytest.mark.parametrize("arguments", ["oneResource", "oneResource uncaught", "twoResources", "wrapped"])
def test_a_suppressed_error_is_located_at_the_error_of_the_using_block(arguments):
    stack = scan_one_group(run_node("disposal.js", *arguments.split())).stack
    assert (stack.cause_type or stack.exception_type, stack.frame.function) == ("TypeError", "loadCart")
    assert "RangeError: connection is already closed" in stack.causes
    assert "SuppressedError" not in f"{stack.exception_type} {stack.causes}"


def test_a_failed_disposal_does_not_change_the_fingerprint():
    output = run_node("disposal.js", "oneResource")
    body_error = output.partition("[suppressed]: ")[2]
    assert scan_one_group(output).fingerprint == scan_one_group(body_error).fingerprint


def test_a_suppressed_value_without_frames_is_located_at_the_using_block():
    stack = scan_one_group(run_node("disposal.js", "thrownString")).stack
    assert (stack.exception_type, stack.frame.function) == ("SuppressedError", "thrownString")


def test_each_failed_test_is_one_event():
    assert count_by_title(run_node("--test", "node_suite.js")) == EXPECTED_FAILURES


def test_a_successful_run_has_no_errors():
    output = run_node("--test", "--test-name-pattern=^ok", "node_suite.js")
    assert "EXPECTED FAILURE" in output and "TypeError" in output
    source_result = scan_logs(output)
    assert (source_result.groups, source_result.problems) == ([], [])


def test_a_job_log_has_timestamps_other_steps_and_several_runs():
    output = run_node("--test", "node_suite.js")
    lines = (output + format_errors("no cache") + output).splitlines()
    counts = count_by_title("".join(f"2026-01-01T00:00:00.1234567Z {line}\n" for line in lines))
    assert counts == {title: 2 * count for title, count in EXPECTED_FAILURES.items()} | {"no cache": 1}


def test_a_log_that_ends_before_the_details_keeps_its_failures():
    progress = run_node("--test", "node_suite.js").partition("✖ failing tests:")[0]
    assert scan_logs(progress).events == sum(EXPECTED_FAILURES.values())


@pytest.mark.parametrize(
    ("source", "expected_title"),
    [("null.items", "TypeError in a.test.js"), ("process.exit(3)", "a.test.js failed")],
)
def test_a_test_file_that_exits_early_is_one_event(tmp_path, source, expected_title):
    (tmp_path / "a.test.js").write_text(source)
    assert scan_one_group(run_node("--test", directory=tmp_path)).title.startswith(expected_title)


def test_an_error_in_the_code_under_test_is_one_group_across_test_files(tmp_path):
    (tmp_path / "cart.js").write_text("exports.load = function load() { return null.items }")
    for name in "ab":
        (tmp_path / f"{name}.test.js").write_text('require("node:test")("loads", () => require("./cart").load())')
    assert scan_one_group(run_node("--test", directory=tmp_path)).count == 2
