"""Samples from a previous release, whose event boundaries differ from the current reader's."""

import pytest

from tests.logs.support import make_traceback, scan_one_group
from triage.logs import compute_sample_keys


def test_merged_dotnet_sample_has_key_of_first_record():
    header = "fail: Toll.Api[13]\n"
    record = "      It broke.\n      System.Exception: x\n         at Toll.Lanes.{}() in /src/Lanes.cs:line 14\n"
    sample = f"{header}{record.format('Rate')}\n{record.format('Owner')}"
    assert compute_sample_keys(sample, None) == scan_one_group(header + record.format("Rate")).keys


@pytest.mark.parametrize(
    ("sample", "is_certain"),
    [
        ("ERROR no cart", True),
        (make_traceback().replace("    return action(request)", "…"), True),
        ('request failed\n{"message": "request failed", "level": "error", "stack": [{"file":\n…\n"line": 3}]}', False),
        ("ERROR no cart\nERROR the bank is away", False),
    ],
    ids=["a whole message", "a shortened trace", "fields that were cut", "two events"],
)
def test_require_certain_rejects_ambiguous_samples(sample, is_certain):
    keys = compute_sample_keys(sample, None)
    assert keys
    assert compute_sample_keys(sample, None, require_certain=True) == (keys if is_certain else ())
