"""JSON messages larger than a sample, and JSON documents larger than the read buffer."""

import json
from random import Random

import pytest

from tests.logs.support import get_comparable_fields, scan_logs, scan_one_group
from triage.domain.text import truncate_middle
from triage.evidence.event_text import shorten_event
from triage.logs.inputs import files, json_documents

COMPACT_JSON = json.dumps(
    {"first": "quota", "rows": [{"sku": index} for index in range(2400)], "last": "exceeded"}, separators=(",", ":")
)


def build_otlp_export(record_count):
    def build_resource_logs(service):
        record = {
            "timeUnixNano": "1767225600000000000",
            "severityNumber": 17,
            "body": {"stringValue": "charge declined"},
            "attributes": [{"key": "note", "value": {"stringValue": "é " * 200}}],
        }
        resource = {"attributes": [{"key": "service.name", "value": {"stringValue": service}}]}
        return {"resource": resource, "scopeLogs": [{"scope": {"name": "app"}, "logRecords": [record] * record_count}]}

    return {"resourceLogs": [build_resource_logs("shop"), build_resource_logs("billing")]}


def build_records(record_count):
    return [{"level": "error", "service": "shop", "message": "charge declined", "data": [1]}] * record_count


@pytest.fixture
def shrink_buffer(monkeypatch):
    def shrink():
        monkeypatch.setattr(files, "BLOCK_SIZE", 512)
        monkeypatch.setattr(json_documents, "BUFFER_SIZE", 4096)

    return shrink


@pytest.mark.parametrize("repetitions", [1, 5])
def test_a_sample_keeps_both_ends_of_compact_json(repetitions):
    message = f"Got {COMPACT_JSON * repetitions} from the API"
    (sample,) = scan_one_group(json.dumps({"level": "error", "message": message})).samples
    for text in (sample, shorten_event(sample, None, 4000)):
        assert 'Got {"first":"quota"' in text
        assert "exceeded" in text[-40:]


def test_a_ticket_sample_keeps_the_end_of_a_long_line():
    assert shorten_event(COMPACT_JSON[-7000:], None, 4000).endswith('"last":"exceeded"}')


@pytest.mark.parametrize("text", ["支払いに失敗しました" * 500 + "終", "a" * 5000 + "z"], ids=["japanese", "one token"])
def test_truncation_keeps_both_ends_of_text_without_spaces(text):
    start, end = truncate_middle(text, 200).split("\n…\n")
    assert min(len(start), len(end)) > 90
    assert text.startswith(start)
    assert text.endswith(end)


def test_truncation_splits_no_token():
    """Redaction would not recognize a part of a credential."""
    rng = Random(1)
    for _ in range(300):
        tokens = [f"<{'x' * rng.randrange(40)}>" for _ in range(100)]
        separator = rng.choice(" ,&\n")
        limit = rng.randrange(100, 1000)
        truncated = truncate_middle(separator.join(tokens), limit)
        assert len(truncated) <= limit
        assert set(truncated.replace(separator, " ").split()) - {"…"} <= set(tokens)


@pytest.mark.slow
def test_an_otlp_export_of_ten_mebibytes_keeps_its_services_and_fingerprints():
    export = json.dumps(build_otlp_export(3500))
    assert len(export) > 10 << 20
    result = scan_logs(export)
    expected_groups = scan_logs(json.dumps(build_otlp_export(1), indent=1)).groups
    assert {(group.fingerprint, group.service, group.count) for group in result.groups} == {
        (group.fingerprint, group.service, 3500) for group in expected_groups
    }
    assert not result.notes


@pytest.mark.parametrize(
    "document",
    [
        build_otlp_export(50),
        {"events": build_records(200), "nextToken": "a"},
        {"took": 3, "hits": {"total": {"value": 200}, "hits": build_records(200)}},
        {"results": [[{"field": "@message", "value": "ERROR charge declined"}]] * 200},
        build_records(200),
    ],
    ids=["otlp", "cloudwatch", "elasticsearch", "insights", "array"],
)
def test_the_buffer_size_does_not_change_the_result(document, shrink_buffer):
    text = json.dumps(document, indent=1)
    expected = scan_logs(text)
    shrink_buffer()
    assert expected.events >= 100
    assert get_comparable_fields(scan_logs(text)) == get_comparable_fields(expected)


def test_a_truncated_otlp_export_keeps_its_services():
    text = json.dumps(build_otlp_export(10), indent=1)
    result = scan_logs(text[:-500])
    assert {(group.service, group.count) for group in result.groups} == {("shop", 10), ("billing", 9)}
    assert "not complete JSON" in result.notes[0]


def test_records_after_a_syntax_error_are_read(shrink_buffer):
    text = json.dumps({"events": build_records(200)}, indent=1).replace('"error"', "oops", 1)
    shrink_buffer()
    result = scan_logs(text)
    assert result.events == 199
    assert "not complete JSON" in result.notes[0]
