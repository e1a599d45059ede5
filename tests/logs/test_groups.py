"""A group's attributes other than its count: variants, legacy keys and vendor metadata."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from tests.logs.support import format_errors, make_traceback, scan_logs, scan_one_group
from triage.domain.events import Frame, Query, Record, ServiceInfo, Stack
from triage.logs import compute_sample_keys, group_records, merge_groups
from triage.logs.grouping.groups import MAX_VARIANTS
from triage.redact import Redactor

NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)
NODE = "TypeError: {}\n    at pay (/app/cart.js:1:2)\n"


def scan_records(*records, **query):
    return group_records(records, Query(**query), Redactor())


def make_failure_record(source, message="x"):
    return Record("failed", NOON, stack=Stack("KeyError", message, (Frame("shop.py", 9, "load", source=source),)))


def get_variant_counts(group):
    return sorted(variant.count for variant in group.variants.values())


def test_variant_is_keyed_by_source_line():
    records = [
        make_failure_record("users[key]", "ada"),
        make_failure_record("users[key]", "bo"),
        make_failure_record("prices[key]"),
    ]
    (group,) = scan_records(*records).groups
    assert get_variant_counts(group) == [1, 2]
    assert {variant.last_seen for variant in group.variants.values()} == {NOON}


def test_variant_falls_back_to_masked_message():
    group = scan_one_group("".join(map(NODE.format, ["no cart 1", "no cart 22", "no price for ada@example.com"])))
    assert get_variant_counts(group) == [1, 2]
    rare = min(group.variants.values(), key=lambda variant: variant.count)
    assert "no price for [redacted]" in rare.sample


def test_variant_limit_does_not_affect_count():
    names = [first + second for first in "ghijk" for second in "lmnopqrstu"]
    for log in ("".join(map(NODE.format, names)), format_errors(*(f"sync failed for {name}" for name in names))):
        group = scan_one_group(log)
        assert (len(group.variants), group.count) == (MAX_VARIANTS, len(names))


def test_merge_keeps_variant_from_single_source():
    (merged,) = merge_groups(
        [scan_one_group(NODE.format("no cart") * 3), scan_one_group(NODE.format("no cart") + NODE.format("no price"))]
    )
    assert get_variant_counts(merged) == [1, 3]


def test_source_lines_and_causes_are_redacted():
    frame = Frame("shop.py", 9, "load", source='send("ada@example.com")')
    stack = Stack("KeyError", "x", (frame,), failed_handler=frame, causes=("OSError: ada@example.com",))
    assert "ada@example.com" not in repr(scan_records(Record("failed", stack=stack)))


@pytest.mark.parametrize(("aliases", "logged_service"), [(("shop-eu",), "shop"), (("shop-*",), "shop-eu")])
def test_group_has_legacy_keys_from_before_service_mapping(aliases, logged_service):
    (before,) = scan_records(Record("ERROR charge declined", service="shop-eu")).groups
    service_map = (ServiceInfo("shop", aliases),)
    (after,) = scan_records(Record("ERROR charge declined", service=logged_service), service_map=service_map).groups
    assert after.fingerprint != before.fingerprint
    assert before.fingerprint in after.former_keys


@pytest.mark.parametrize(
    "log",
    [
        format_errors("mail to ada@example.com from 10.1.2.3 bounced"),
        format_errors("failed") + make_traceback(),
        format_errors('charge declined {"order": 7, "error": "no funds"}'),
        NODE.format("no cart"),
        json.dumps({"level": "error", "service": "shop", "msg": "declined", "error": "no funds", "status": 502}),
        json.dumps({"level": 50, "name": "shop", "msg": "failed", "err": {"stack": NODE.format("x")}}),
        json.dumps({"level": "error", "msg": "failed", "stack": make_traceback().splitlines()}),
        'level=error service=shop msg="charge declined"',
        "<11>Jan  4 10:00:00 web1 shop[4]: charge declined",
    ],
    ids=range(9),
)
def test_reparsed_sample_has_group_keys(log):
    group = scan_one_group(log)
    assert compute_sample_keys(group.samples[0], group.service) == group.keys


def test_record_time_overrides_timestamp_in_body():
    record = Record("2026-01-01 13:00:00,123 ERROR checkout failed", NOON)
    (group,) = scan_records(record, start=NOON - timedelta(hours=1), end=NOON).groups
    assert group.last_seen == NOON


def test_keeps_earliest_occurrence_with_its_release():
    occurrences = [(NOON, "2.0"), (NOON - timedelta(days=60), "1.0")]
    records = [Record("ERROR declined", first_seen_ever=time, first_release=name) for time, name in occurrences]
    separate_groups = [scan_records(record).groups[0] for record in records]
    for (group,) in (scan_records(*records).groups, merge_groups(separate_groups)):
        assert (group.first_seen_ever, group.first_release) == occurrences[1]


def test_reports_no_data_when_filters_exclude_all_events():
    log = json.dumps({"level": "error", "service": "shop", "msg": "declined"})
    assert scan_logs(log, services=("mail",)).no_data_reason == "filtered"
    assert scan_logs(log, services=("mail",), is_resumed=True).no_data_reason is None
    assert scan_logs(log, ignore=("declined",)).no_data_reason is None


@pytest.mark.parametrize("target", ["/orders/%d", "/orders?page=%d", "/orders/%d/"])
def test_id_in_request_path_is_not_a_status(target):
    line = f'[01/Jan/2026 00:00:00] "GET {target} HTTP/1.1" 500 145\n'
    assert scan_one_group("".join(line % number for number in (17, 404, 461, 503))).count == 4
