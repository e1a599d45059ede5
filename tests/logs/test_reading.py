"""File encodings and containers, size limits, and query filters."""

import gzip
import json
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from random import Random
from string import ascii_letters, ascii_lowercase, digits

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.logs.support import format_errors, make_traceback, scan_counts, scan_logs, scan_one_group
from triage.domain.events import Query, Record, ServiceInfo
from triage.logs import group_records, merge_groups, scan_files
from triage.logs.grouping import collector
from triage.logs.inputs import files
from triage.redact import Redactor

LOG = ("INFO ready\n" + format_errors("failed") + make_traceback() + format_errors("Zahlung 17 für Ωmega 失败")) * 4
NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)


def make_records(*overrides):
    return [{"level": "error", "message": "charge declined"} | override for override in overrides]


def make_json_lines(*overrides):
    return "".join(json.dumps(record) + "\n" for record in make_records(*overrides))


def summarize_result(source_result):
    return [(group.fingerprint, group.count, group.title) for group in source_result.groups], source_result.problems


@pytest.mark.parametrize(
    "content",
    [
        gzip.compress(LOG.encode()),
        gzip.compress(LOG.encode()[:300]) + gzip.compress(LOG.encode()[300:]),
        LOG.replace("\n", "\r\n"),
        LOG.replace("\n", "\r"),
        LOG.replace(" ", "\xa0"),
        LOG.encode("utf-8-sig"),
        LOG.replace("\n", "\r\n").encode("utf-16"),
        f"\ufeff{LOG}".encode("utf-16-be"),
        "".join(f"\x1b[1;31m{line}\x1b[0m\n" for line in LOG.splitlines()),
        LOG.rstrip(),
        f"\n\n{LOG}\n\n",
        LOG.encode().replace(b"ready", b"re\xff\xfe\0ady"),
        LOG.replace("\n", "  \n"),
    ],
    ids=[
        "gzip",
        "joined gzips",
        "crlf",
        "cr",
        "pasted",
        "bom",
        "utf-16",
        "utf-16, big end first",
        "colour",
        "no last line feed",
        "blank",
        "invalid",
        "trailing spaces",
    ],
)
def test_result_is_independent_of_file_encoding(content):
    assert summarize_result(scan_logs(content)) == summarize_result(scan_logs(LOG))
    assert scan_counts(content) == [4, 4]


@pytest.mark.parametrize("indent", [None, 0, 2])
@pytest.mark.parametrize("envelope", [lambda items: items, lambda items: {"events": items}], ids=["array", "object"])
def test_json_document_matches_json_lines(indent, envelope):
    overrides = [{}, {"level": "info"}, {"exception": make_traceback()}, {}]
    assert summarize_result(
        scan_logs(json.dumps(envelope(make_records(*overrides)), indent=indent))
    ) == summarize_result(scan_logs(make_json_lines(*overrides)))


def test_truncated_input_keeps_available_events():
    assert scan_counts(make_json_lines({}, {}) + '{"level": "error", "message": "charge declined", "us') == [3]
    assert scan_counts(format_errors("failed") + make_traceback()[:-60] + "\n" + format_errors("charge declined")) == [
        1,
        1,
    ]
    truncated_result = scan_logs(json.dumps(make_records({}, {}, {}), indent=2)[:-20])
    assert (truncated_result.events, "not complete JSON" in truncated_result.notes[0]) == (2, True)


def test_truncated_gzip_is_reported_and_partly_read(tmp_path):
    (path := tmp_path / "a.gz").write_bytes(
        gzip.compress(format_errors(*(f"lost {n}" for n in range(999))).encode())[:-200]
    )
    source_result = scan_files([str(path)], Query(), Redactor())
    assert source_result.events > 500
    assert "truncated gzip" in source_result.problems[0]


@pytest.mark.parametrize(
    "content",
    ["Dear diary,\nall is well.\n", '{"a": 1}\n', b"\x89PNG\r\n\x1a\n\0\0\rIHDR\0\xff"],
    ids=["prose", "other json", "binary"],
)
def test_non_log_file_is_reported_as_problem(tmp_path, content):
    (other_path := tmp_path / "other").write_bytes(content.encode() if isinstance(content, str) else content)
    (log := tmp_path / "log").write_text(LOG)
    source_result = scan_files([str(log), str(other_path)], Query(), Redactor())
    assert source_result.events == 8
    assert len(source_result.problems) == 1
    assert str(other_path) in source_result.problems[0]


@pytest.mark.parametrize(
    "content", ["", "\n", "[]", '{"events": []}', "INFO ready\n" * 5, '{"level":30,"msg":"ready"}\n' * 5]
)
def test_empty_or_error_free_log_reports_no_problem(content):
    assert summarize_result(scan_logs(content)) == ([], [])


def test_members_are_first_line_numbers():
    assert sorted(group.members for group in scan_logs(LOG).groups) == [[2, 12, 22, 32], [10, 20, 30, 40]]


def test_overlong_line_is_truncated_and_counted():
    source_result = scan_logs(format_errors("dump " + "x " * files.MAX_LINE_SIZE, "charge declined"))
    assert (source_result.lines, source_result.events, len(source_result.groups)) == (2, 2, 2)
    assert "first 8 MiB of 1 line" in source_result.notes[0]
    assert max(len(sample) for group in source_result.groups for sample in group.samples) <= 8000


def test_group_limit_preserves_counts_and_trace_groups(monkeypatch, tmp_path):
    monkeypatch.setattr(collector, "MAX_GROUPS", 5)
    (path := tmp_path / "log").write_text(format_errors(*"ghijklmnopqrstuvwxyz" * 2, "failed") + make_traceback())
    source_result = scan_files([str(path)], Query(), Redactor())
    assert [group.count for group in source_result.groups] == [30, 2, 2, 2, 2, 2, 1]
    assert source_result.groups[-1].stack.exception_type == "KeyError"
    assert "30 events share one group" in source_result.notes[0]


def test_deep_trace_keeps_innermost_frame():
    head, _, rest = make_traceback().partition("\n")
    assert (
        scan_one_group(head + '\n  File "/srv/app/a.py", line 1, in down' * 9000 + "\n" + rest).stack.frame.function
        == "load_user"
    )


def test_time_range_is_exact_to_the_second():
    times = [NOON + timedelta(seconds=7 * step) for step in range(100)]
    for log in (
        "".join(f"{time:%F %T} ERROR charge declined\n" for time in times),
        make_json_lines(*({"time": int(time.timestamp() * 1000)} for time in times)),
    ):
        group = scan_one_group(log, start=times[10], end=times[89])
        assert (group.count, group.first_seen, group.last_seen) == (80, times[10], times[89])
        assert group.timeline[int(NOON.timestamp()) + 60] == 8
        assert summarize_result(scan_logs(log, end=NOON - timedelta(days=1))) == ([], [])


def test_focus_filters_by_level():
    log = "".join(f"{level} a {level.lower()} line\n" for level in ("DEBUG", "INFO", "WARN", "ERROR", "FATAL"))
    assert [scan_logs(log, focus=focus).events for focus in ("errors", "warnings", "all")] == [2, 3, 5]


def test_excluded_events_are_counted_in_notes():
    log = make_json_lines(
        *[{}, {"env": "staging"}, {"env": "prod"}, {"service": "mail"}, {"message": "bot 7 left"}] * 5
    )
    source_result = scan_logs(log, services=("sh*",), ignore=(r"bot \d",))
    assert source_result.events == 10
    assert [note.split()[1] for note in source_result.notes] == ["5", "5", "5"]
    assert scan_logs(log, environment="*").events == 25
    assert scan_logs(log, environment="staging").events == 20


def test_service_map_resolves_aliases():
    group = scan_one_group(
        make_json_lines({"service": "shop-eu"}, {"service": "shop"}), service_map=(ServiceInfo("shop", ("shop-*",)),)
    )
    assert (group.service, group.count) == ("shop", 2)


def test_service_name_is_case_insensitive():
    assert scan_counts(make_json_lines({"service": "Shop "}, {"service": "shop"})) == [2]


def test_distinguishes_names_differing_only_in_digits():
    assert scan_counts(make_json_lines(*({"service": f"shard{n % 2}"} for n in range(20)))) == [10, 10]
    assert scan_counts(make_json_lines(*({"message": ("бег", "век")[n % 2]} for n in range(20)))) == [10, 10]
    assert set(scan_one_group(make_json_lines(*({"release": f"1.{n % 3}"} for n in range(20)))).releases) == {
        "1.0",
        "1.1",
        "1.2",
    }


def test_group_text_is_redacted():
    secret = "ada@example.com"
    group = scan_one_group(format_errors(f"no cart for {secret}") + make_traceback(detail=repr(secret)))
    assert secret not in repr(group)
    assert "abc123" not in repr(
        scan_one_group("TypeError: x\n    at pay (https://example.com/a.js?token=abc123&v=1:1:2)\n")
    )
    assert "return USERS[key]" in group.samples[0]


def test_records_are_rejoined_by_stream_and_keep_their_counts():
    lines = [Record(text, NOON, "shop", "info", stream=pod) for text in make_traceback().splitlines() for pod in "ab"]
    counted = Record(make_traceback(), NOON, "shop", count=40, first_seen=NOON - timedelta(hours=1), release="2")
    (group,) = group_records([*lines, counted], Query(), Redactor()).groups
    assert (group.count, group.first_seen, group.releases) == (42, counted.first_seen, {"2": NOON})
    assert group.fingerprint == scan_one_group(f"ERROR:shop:failed\n{make_traceback()}").fingerprint


def test_counts_of_overlapping_sources_are_not_summed():
    source_groups = [
        replace(scan_one_group(make_traceback() * count), sources=(name,)) for name, count in (("file", 3), ("loki", 5))
    ]
    assert [(group.count, set(group.sources)) for group in merge_groups(source_groups)] == [(5, {"file", "loki"})]


@pytest.mark.parametrize("alphabet", [ascii_letters + digits, ascii_letters, ascii_lowercase])
def test_masks_random_ids_but_not_camel_case_names(alphabet):
    rng = Random(1)
    ids = ["".join(rng.choices(alphabet, k=20)) for _ in range(2000)]
    # a few resemble names
    assert scan_counts(format_errors(*(f"no cart for request {name} today" for name in ids)))[0] >= 1997
    names = [f"{verb}Customer{noun}" for verb in ("load", "save", "drop") for noun in ("Cart", "Order", "Address")]
    assert scan_counts(format_errors(*(f"no cart for request {name} today" for name in names))) == [1] * 9


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5) | st.just(make_traceback()),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(
                ["level", "message", "time", "err", "stack", "exception", "status", "events", "resourceLogs"]
            ),
            inner,
            max_size=5,
        )
    ),
)


@given(st.lists(json_values.map(json.dumps).map(str.encode) | st.binary(max_size=40), max_size=6))
def test_reader_accepts_arbitrary_input(lines):
    source_result = scan_logs(b"\n".join([b"ERROR first", *lines]), focus="all")
    assert source_result.events == sum(len(group.members) for group in source_result.groups) >= 1


def test_accepts_letters_directly_after_uuid():
    assert scan_one_group("ERROR no order 64227c39-d74c-bc88-d4f2-7e4d75dee96eedx\n").count == 1
