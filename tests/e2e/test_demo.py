"""Tests of `sweny demo`."""

import re

from tests.fakes.model import call, submit
from tests.support import run_git

TEST = """import unittest

from shop.checkout import order_total


class AbroadTest(unittest.TestCase):
    def test_default_rate(self):
        self.assertEqual(order_total({"mug": 1}, "JP"), 2700)
"""
TEST_COMMAND = "python3 -m unittest tests.test_abroad"


def test_demo_confirms_fix_without_calling_configured_services(e2e, tmp_path):
    e2e.remove_fakes(e2e.model)
    demo_directory = tmp_path / "demo"
    run = e2e.run_command("demo", demo_directory)
    expected_messages = [
        "Filed 3 new issues",
        "Nothing new (3 known)",
        "+1: seen in production",
        "The error has stopped",
    ]
    assert re.search(".*".join(map(re.escape, expected_messages)), run.out, re.DOTALL), run.out
    assert "3 tickets filed, 1 fixed, 1 confirmed" in run.out and "Rules did this" in run.out
    assert not (e2e.github.requests or e2e.slack.requests or e2e.datadog.requests)
    assert run_git(demo_directory, "status", "--porcelain") == ""
    assert run_git(demo_directory, "log", "-1", "--format=%h %s", "--abbrev=7") in run.out
    assert "The error has stopped" in (demo_directory / ".sweny/output/issues/LOCAL-1.md").read_text()


def test_demo_with_model_opens_one_pr_and_confirms_another_fix(e2e, tmp_path):
    fixable = {"fix_approach": "Fall back to the default rate.", "fix_complexity": "simple", "severity": "high"}
    e2e.script.judge = lambda text: fixable if "'JP'" in text else {}
    e2e.script.implement = lambda turn: [
        call("edit_file", path="shop/shipping.py", old="RATES[country]", new="RATES.get(country, REST_OF_WORLD)"),
        call("write_file", path="tests/test_abroad.py", content=TEST),
        submit(
            summary="Other countries get the default rate.",
            test_files=["tests/test_abroad.py"],
            test_command=TEST_COMMAND,
        ),
    ]
    run = e2e.run_command("demo", tmp_path / "demo")
    assert "claude-sonnet-5-6" in run.err and "Rules did this" not in run.out
    assert "closes LOCAL-2" in run.out and "The error has stopped" in run.out and "a review of pr-1" in run.out
    assert re.search(r"Of those, proven +1", run.out)
