"""Newest-first exports, and Lambda's failure summary lines."""

import json

import pytest

from tests.logs.support import make_traceback, scan_counts, scan_one_group

REQUEST = "RequestId: 2a318785-3184-4c1e-9d0a-6a1f3c9b8e11"
SUMMARY = "INIT_REPORT Init Duration: 91.20 ms\tPhase: init\tStatus: error\tError Type: Runtime.ImportModuleError\n"


@pytest.mark.parametrize("as_array", [False, True], ids=["lines", "array"])
def test_reorders_newest_first_records(as_array):
    lines = make_traceback().splitlines() * 2
    records = [{"time": f"2026-01-01T00:00:{second:02}Z", "message": line} for second, line in enumerate(lines)][::-1]
    log = json.dumps(records) if as_array else "".join(f"{json.dumps(record)}\n" for record in records)
    group = scan_one_group(log)
    assert (group.fingerprint, group.count) == (scan_one_group(make_traceback()).fingerprint, 2)


def test_lambda_summary_is_kept_only_without_other_report():
    cause = "[ERROR] Runtime.ImportModuleError: Unable to import module 'toll': No module named 'rates'\n"
    assert "Unable to import" in scan_one_group(cause + SUMMARY).title
    assert (
        "killed"
        in scan_one_group(f"{REQUEST} Error: Runtime exited with error: signal: killed\nRuntime.ExitError\n").title
    )
    assert scan_counts(SUMMARY) == [1]
