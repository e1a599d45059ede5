"""Logs that a service exported as CSV."""

import csv
import io
from datetime import UTC, datetime

import pytest

from tests.logs.support import make_traceback, scan_counts, scan_logs, scan_one_group

NEW_YEAR = datetime(2026, 1, 1, tzinfo=UTC)
TRACE = f"ERROR:shop:failed\n{make_traceback()}"


def make_csv(*rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


@pytest.mark.parametrize("dialect", [{}, {"delimiter": ";"}, {"delimiter": "\t"}, {"quoting": csv.QUOTE_ALL}])
@pytest.mark.parametrize(
    ("columns", "time"),
    [
        (["Date", "Content"], "2026-01-01T00:00:00.000Z"),
        (["@timestamp", "@message"], "2026-01-01 00:00:00.000"),
        (["timestamp", "message"], "1767225600000"),
        (["@timestamp", "message"], "Jan 1, 2026 @ 00:00:00.000"),
    ],
    ids=["datadog", "insights", "cloudwatch", "kibana"],
)
def test_export_has_same_fingerprint_as_log(columns, time, dialect):
    group = scan_one_group(make_csv(columns, [time, TRACE], [time, "INFO:shop:ok"], [time, TRACE], **dialect))
    assert (group.fingerprint, group.count, group.first_seen) == (scan_one_group(TRACE).fingerprint, 2, NEW_YEAR)


@pytest.mark.parametrize("order", [list, reversed], ids=["oldest first", "newest first"])
def test_joins_trace_with_one_row_per_line(order):
    lines = (TRACE * 2).splitlines()
    rows = [[1767225600000 + index, line] for index, line in enumerate(lines)]
    group = scan_one_group(make_csv(["timestamp", "message"], *order(rows)))
    assert (group.fingerprint, group.count) == (scan_one_group(TRACE).fingerprint, 2)


def test_reads_level_and_service_columns():
    rows = [["error", '"shop"', "no rate"], ["info", '"shop"', "an error page"], ["-", "-", "-"]]
    group = scan_one_group(make_csv(["Status", "Service", "Message"], *rows))
    assert (group.title, group.service) == ("no rate", "shop")


def test_members_are_first_line_numbers_of_rows():
    assert scan_one_group(make_csv(["time", "message"], ["", TRACE], ["", TRACE])).members == [2, 11]


def test_export_without_rows_reports_no_problem():
    assert scan_logs("Date,Content\n").problems == []


def test_log_with_commas_in_first_line_is_not_csv():
    assert scan_counts("failed to send, message\nERROR no rate\n") == [1, 1]


@pytest.mark.parametrize("title", ["sep=,\r\n", "Logs of the shop,\r\nExported today,\r\n\r\n", "\ufeff\n"])
def test_accepts_title_rows_above_header(title):
    assert scan_counts(title + make_csv(["time", "message"], ["", TRACE], ["", TRACE])) == [2]
