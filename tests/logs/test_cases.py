"""Small logs in the formats of real frameworks and platforms, with model-labelled results in expected.json.

`counts` is sorted largest group first. `exception_type` and `function` describe the largest group.
"""

import json
from pathlib import Path

import pytest

from tests.logs.support import scan_logs

CASES = Path(__file__).with_name("cases")
EXPECTED = json.loads((CASES / "expected.json").read_text())


@pytest.mark.parametrize("name", EXPECTED)
def test_case_produces_expected_groups(name):
    expected = EXPECTED[name]
    result = scan_logs((CASES / name).read_bytes())
    assert result.problems == []
    assert [group.count for group in result.groups] == expected["counts"]
    stack = result.groups[0].stack
    if "exception_type" in expected:
        assert stack.exception_type == expected["exception_type"]
    if "function" in expected:
        assert stack.frame.function.endswith(expected["function"])
