"""Tests the diagnosis benchmark's harness. Its metrics come from running it, not from these tests."""

import os
import subprocess
import sys
from dataclasses import replace

import pytest

from benchmarks.diagnosis.scores import score_bundle
from benchmarks.diagnosis.seeds import build_case, load_bugs
from tests.e2e.scripted_model import ScriptedModel
from tests.fakes.model import FakeModel, call, submit
from tests.support import ROOT, require_program

pytestmark = pytest.mark.slow

BUGS = {bug.name: bug for bug in load_bugs()}
FAULTY_LINE = BUGS["empty-max"].faulty
REGRESSION_TEST = (
    "import unittest\n\nfrom billing.usage import busiest_endpoint\n\n\nclass IdleTest(unittest.TestCase):\n"
    "    def test_idle(self):\n        self.assertIsNone(busiest_endpoint(99))\n"
)


def run_benchmark(*args, env=None):
    command = [sys.executable, "-m", "benchmarks.diagnosis", "--only", "empty-max", *args]
    return subprocess.run(command, cwd=ROOT, env=os.environ | (env or {}), capture_output=True, text=True)


def parse_first_row(result):
    assert result.returncode == 0, result.stderr
    names, _, values = (line.strip("| ").split(" | ") for line in result.stdout.splitlines()[:3])
    return dict(zip(names, values, strict=True))


@pytest.mark.parametrize(
    ("name", "required_program"),
    [("retired-plan", "git"), ("fractional-deposit", "node"), ("immutable-lines", "javac")],
)
def test_traces_real_run_to_its_cause_in_each_language(tmp_path, name, required_program):
    require_program(required_program)
    case = build_case(BUGS[name], tmp_path)
    score = score_bundle(case, "standard")
    assert score["faulty line"] and score["bug commit"] and score["bytes"] <= 16_000
    mismatch_score = score_bundle(
        replace(case, bug_commit="f" * 40, bug=replace(case.bug, faulty="no such line")), "standard"
    )
    assert not (mismatch_score["faulty line"] or mismatch_score["bug commit"] or mismatch_score["bug commit first"])


def test_command_prints_table():
    row = parse_first_row(run_benchmark())
    assert (row["bugs"], row["faulty line"]) == ("tuning", "1/1 (100%)")


@pytest.mark.parametrize(("is_correct", "expected_cell"), [(True, "1/1 (100%)"), (False, "0/1 (0%)")])
def test_model_mode_scores_causes_fixes_and_cost(is_correct, expected_cell):
    script = ScriptedModel()
    citation = (
        {"file": "billing/usage.py", "quote": FAULTY_LINE} if is_correct else {"file": "billing/api.py", "line": 1}
    )
    script.judge = lambda text: {"evidence": [citation], "fix_approach": "Give a default.", "fix_complexity": "simple"}
    script.implement = lambda turn: [
        call(
            "edit_file",
            path="billing/usage.py",
            old=FAULTY_LINE,
            new=f"{FAULTY_LINE} if totals or {not is_correct} else None",
        ),
        call("write_file", path="tests/test_idle.py", content=REGRESSION_TEST),
        submit(summary="Done.", test_files=["tests/test_idle.py"], test_command="python3 -m unittest tests.test_idle"),
    ]
    with FakeModel(script) as model:
        row = parse_first_row(run_benchmark("--with-model", env=model.env | {"SWENY_SANDBOX": "off"}))
    assert (row["root cause"], row["proven fix"]) == (expected_cell, expected_cell)
    assert float(row["cost_usd"].split()[0].lstrip("$")) > 0


def test_model_mode_requires_credential():
    result = run_benchmark("--with-model")
    assert result.returncode == 1 and "set a model credential" in result.stderr and result.stdout == ""
