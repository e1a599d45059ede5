"""The vectorized reader matches the line reader. `scan_logs` compares the two on every log."""

import os
import re
from datetime import UTC, datetime, timedelta
from itertools import product
from random import Random

import pytest

from tests.logs.support import format_errors, get_comparable_fields, make_traceback, scan_counts, scan_logs
from tests.logs.test_cases import CASES
from tests.logs.test_formats import FORMATS, WRAPPERS, format_line
from triage.domain.events import Query, Record
from triage.logs import group_records
from triage.logs.inputs import files, records
from triage.logs.parsing import formats
from triage.logs.vectorized import counts as counts_module
from triage.logs.vectorized import reader, segment_cache
from triage.logs.vectorized.block import LineBlock
from triage.redact import Redactor

NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)
SEEDS = range(int(os.environ.get("TEST_FUZZ_SEEDS", "150")))
LINE_BASED_LOGS = [path for path in sorted(CASES.glob("*.log")) if not path.name.startswith(("csv", "utf16"))]

# ? is a digit, # a number of any length, ~ a letter or a digit, and $ the letter of a level.
LINE_TEMPLATES = [
    *(
        format_line(line_format, level)
        for line_format, *levels, _, _ in FORMATS.values()
        for level in levels
        if line_format[:2] != "[{"
    ),
    *("", "  indented", "plain words", "job failed", "2026-01-01 00:00:00 took ? ms, ? failed", "TypeError: x?"),
    *("    at step? (/srv/app/a.js:?:2)", "Caused by: a.BException", "thread 'a' panicked at src/a.rs:?:1:"),
    *(make_traceback("step?").rstrip(), format_errors("failed") + make_traceback("step?").rstrip()),
    "2026-01-0? 0?:1?:2?,000 ERROR a message that is longer than a header: status 50?, code 5??",
    "2026-01-01 00:00:00,000 WARN a message that is longer than a header: status 5?, id ?a?b?c?d",
    "2026-01-01 00:00:00,000 ERROR request ~~~~~~~~~~ got ?# for ~~~~~~~~.~~ with code #, # failed",
    "host-1.log.2026-01-01_00:00:00.# 2026-01-0? 00:0?:00.000 # ERROR item # of ~~~~~~~~~ is gone",
    "\x1b[3?mjob ~~~~~~~~~~ done: # errors, failures=#",
    '{"level":"error","service":"~~~~~~~~~","msg":"no cart #","request":"~~~~~~~~~~~~"}',
    '{"level":?0,"time":17672256???00,"service":"s?","msg":"served","status":?00}',
    "java.lang.IllegalStateException: HTTP 50?\n\tat a.B.pay(B.java:#)\n\tat a.v?b.C.run(C.java:#)",
    "2026-01-01 00:00:0?,??? ERROR lost ~~~~~~~~~~~~~~ cus_~~~~~~~~~~~~~~ ~~~~~/~~~~~~~~~~~~~~~~== on S? after #.# s",
    "2026-01-01 00:00:0?,??? INFO order # of user#@example.com took # ms",
    "2026-01-01 00:00:0?,??? INFO job ~~~# sent {k#: {n: #}} to pool=\"b# and c\" tag=\"#\"",
    '{"time":"2026-01-01T0?:0?:?0.#+0?:00","level":"error","release":"1.#.?","msg":"a.S?Error: \\u00e? #"}',
    "2026-01-01 00:00:0?,??? ERROR pod web-~~~~ of S?-~~ lost -S? with sha#- in a.B?-~Error",
    '{"level":?0,"msg":"call got 50?","env":"qa-?","service":"shop-?????????","release":"1.?"}',
    f"2026-01-01 00:00:00,000 ERROR job # => {make_traceback().rstrip()}",
    "$0101 00:00:00.123456       1 sync.go:88] call returned 50?",
    "2026-01-01 00:00:0?,??? ERROR sum ~~~/~~~~/~= of Shop/PayBill= is wrong",
    *('{"error":"busy","id":1#}', "Shop::Declined (no card #", "DETAIL:  Key (id)=(#) exists."),
]  # fmt: skip
EDGE_CASE_TEMPLATES = LINE_TEMPLATES[-32:]


def make_random_lines(rng):
    templates = rng.sample(EDGE_CASE_TEMPLATES, rng.randint(1, 5)) + rng.sample(LINE_TEMPLATES, rng.randint(0, 2))
    text = "\n".join(rng.choices(templates, k=60))
    text = re.sub("#", lambda _: "?" * rng.choice([1, 1, 2, 3, 3, 9]), text)
    text = re.sub("[?~]", lambda match: rng.choice("0135" if match[0] == "?" else "abkqKQZ1"), text)
    lines = re.sub(r"(?m)^\$", lambda _: rng.choice("IIWE"), text).split("\n")
    for _ in range(rng.choice([0, 0, 10])):  # interleave lines, as concurrent workers do
        lines.insert(rng.randrange(len(lines)), lines.pop(rng.randrange(len(lines))))
    return lines


def make_random_query(rng):
    return {
        "focus": rng.choice(["errors", "all"]),
        "ignore": rng.choice([(), (), ("cart 1",), (r"^item \d{3} ", "step3"), ("(?i)^NO cart (1|3)$|got 5",)]),
        "services": rng.choice([(), (), (), ("s[35]", "shop-1*")]),
        "environment": rng.choice([None, None, "qa-1"]),
        "start": rng.choice([None, None, NOON - timedelta(hours=11, minutes=58, seconds=30)]),
    }


@pytest.fixture
def randomize_limits(monkeypatch):
    """Return a function that randomizes the size limits, so that a small log crosses every boundary."""

    def randomize(rng):
        monkeypatch.setattr(files, "BLOCK_SIZE", rng.choice([1500, 1 << 20]))
        monkeypatch.setattr(segment_cache, "MIN_OCCURRENCES", 2)
        monkeypatch.setattr(records, "BATCH_SIZE", rng.choice([15, 50]))
        monkeypatch.setattr(counts_module, "MAX_BUFFERED_EVENTS", rng.choice([5, 10**6]))
        monkeypatch.setattr(reader, "MAX_CACHE_SIZE", rng.choice([10_000, 10**8, 10**8]))
        monkeypatch.setattr(reader, "MIN_FORMATS_FOR_FALLBACK", rng.choice([1, 10**4, 10**4, 10**4]))
        monkeypatch.setattr(reader, "MAX_FORMATS_PER_LINE", 0.1)
        monkeypatch.setattr(reader, "MAX_UNFINISHED_SIZE", rng.choice([500, 10**6, 10**6]))

    return randomize


@pytest.mark.parametrize("seed", SEEDS)
def test_readers_agree_on_random_file(seed, randomize_limits):
    randomize_limits(rng := Random(seed))
    lines, wrapper = make_random_lines(rng), rng.choice([None] * len(WRAPPERS) + list(WRAPPERS))
    if wrapper:
        lines = [WRAPPERS[wrapper](line, rng.random() < 0.2) for line in lines]
    log = "".join(f"{line}\n" for line in lines)
    assert scan_logs(log, **make_random_query(rng)).lines == log.count("\n")


@pytest.mark.parametrize("seed", SEEDS[::5])
def test_readers_agree_on_random_records(seed, randomize_limits):
    randomize_limits(rng := Random(seed))
    streams = rng.sample(["pod-1", "pod-22", ""], rng.randint(1, 2))
    input_records = [
        Record(line, NOON + timedelta(milliseconds=700 * index), "shop-7", stream=rng.choice(streams))
        for index, line in enumerate(make_random_lines(rng))
    ]
    input_records += [
        Record({"level": "error", "msg": f"status 50{index % 2}"}, count=1 + index % 3) for index in range(9)
    ]
    query = Query(**make_random_query(rng))
    line_result, vectorized_result = (
        group_records(input_records, query, Redactor(), record_members=members) for members in (True, False)
    )
    assert get_comparable_fields(vectorized_result) == get_comparable_fields(line_result)


@pytest.mark.parametrize("seed", SEEDS)
def test_readers_agree_on_shuffled_real_lines(seed, randomize_limits):
    randomize_limits(rng := Random(seed))
    logs = [path.read_text().split("\n") for path in rng.sample(LINE_BASED_LOGS, rng.choice([1, 1, 2, 4]))]
    parts = []
    for lines in rng.choices(logs, k=rng.randint(2, 8)):
        start = rng.randrange(len(lines))
        parts.append(lines[start : start + rng.choice([1, 1, 2, 4, 12])] * rng.choice([1, 1, 1, 1, 12]))
    lines = [line for part in rng.choices(parts, k=20) for line in part][:200]
    assert scan_logs("".join(f"{line}\n" for line in lines), focus=rng.choice(["errors", "all"])).lines == len(lines)


@pytest.fixture
def parsed_lines(monkeypatch):
    """Return a list that records each line passed to the line parser."""
    lines, parse_body = [], formats.parse_body
    monkeypatch.setattr(formats, "parse_body", lambda line, *rest: lines.append(line) or parse_body(line, *rest))
    return lines


@pytest.mark.parametrize("path", LINE_BASED_LOGS, ids=lambda path: path.stem)
def test_repetitive_log_parses_few_lines(path, parsed_lines, tmp_path):
    (log := tmp_path / "log").write_text(path.read_text() * 2000)
    result = files.scan_files([str(log)], Query(), Redactor())
    assert 0 < len(parsed_lines) < result.lines / 10


@pytest.mark.parametrize("line", ["served an order", "2026-01-01 00:00:00,000 INFO served an order", '{"orders":1}'])
def test_partial_line_does_not_disable_vectorization(line, parsed_lines, tmp_path):
    split = "2026-01-01T00:00:00.000000000Z stdout P job 7 \n2026-01-01T00:00:00.000000000Z stdout F failed\n"
    (log := tmp_path / "log").write_text(split + f"2026-01-01T00:00:00.000000000Z stdout F {line}\n" * 9000)
    (group,) = files.scan_files([str(log)], Query(), Redactor()).groups
    assert group.title == "job <*> failed"
    assert len(parsed_lines) < 300


def test_log_with_unique_ids_parses_few_lines(parsed_lines, tmp_path):
    rng = Random(1)
    events = (
        format_errors(f"job {rng.getrandbits(40):x}1a got 50{n % 2}") + make_traceback(detail=n) * (n % 3 == 0)
        for n in range(3000)
    )
    (path := tmp_path / "log").write_text("".join(events))
    assert files.scan_files([str(path)], Query(), Redactor()).events == 3000
    assert 0 < len(parsed_lines) < 1000


def test_detects_name_or_code_at_position_of_previous_values():
    values = [f"call failed: got {number}x{number}" for number in range(10, 30)]
    others = [f"call failed: got {word}" for word in ("502", "S3", "ORA-00942", "k8s.ApiException")]
    assert scan_counts(format_errors(*values, *others * 2)) == [20, 2, 2, 2, 2]


@pytest.mark.parametrize("wrapper", ["cri", "docker", "kubectl"])
@pytest.mark.parametrize("error_stream", [0, 1])
def test_counts_errors_in_wrapped_log_of_mostly_info_lines(wrapper, error_stream):
    info_lines = ["2026-01-01 00:00:00,000 INFO ready", '{"level":30,"msg":"0 errors"}'] * 20
    failure = [
        *(format_errors("failed") + make_traceback()).splitlines(),
        '{"level":50,"msg":"declined: \\"level\\":30,"}',
    ]
    lines = [*((text, 0) for text in info_lines), *((text, error_stream) for text in failure)] * 30
    source_result = scan_logs("".join(f"{WRAPPERS[wrapper](*line)}\n" for line in lines))
    assert ([group.count for group in source_result.groups], source_result.lines) == ([30, 30], len(lines))


@pytest.mark.parametrize(
    ("line", "pattern"),
    [
        ('{"level":"error","msg":"no cart","tenant":%d}', '"tenant": 17'),
        ('level=error msg="no cart" tenant=%d', r'"tenant": "\d7"'),
        ('{"level":"error","error":"%d left","msg":"no cart"}', "^no cart: 17 left$"),
    ],
)
def test_ignore_matches_text_assembled_from_fields(line, pattern):
    log = "".join(f"{line % number}\n" for number in (11, 12, 13, 17, 14, 17, 15))
    assert scan_counts(log, ignore=(pattern,)) == [5]


@pytest.mark.parametrize("min_vectorized_size", [0, 10**9])
def test_max_members_keeps_last_line_numbers(min_vectorized_size, monkeypatch, tmp_path):
    monkeypatch.setattr(files, "MIN_VECTORIZED_SIZE", min_vectorized_size)
    (path := tmp_path / "log").write_text(format_errors(*(f"job {number} failed" for number in range(50))))
    (group,) = files.scan_files([str(path)], Query(), Redactor(), record_members=True, max_members=3).groups
    assert (group.count, group.members) == (50, [48, 49, 50])


def test_similar_values_have_different_hashes():
    values = ["".join(f"aaaaaaa{letter}" for letter in letters) for letters in product("abcdefghijkl", repeat=3)]
    values += ["a" * length for length in range(70) if length != 24]
    block = LineBlock("".join(f"{value}\n" for value in values).encode())
    assert len(set(block.hash_spans(block.line_starts[:-1], block.line_starts[1:] - 1))) == len(values)


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_detects_error_differing_only_in_numeric_level(wrapper):
    lines = [f'{{"level":{level},"time":1767225603100,"msg":"served"}}' for level in (30, 30, 30, 50, 30, 50)]
    assert scan_counts("".join(f"{WRAPPERS[wrapper](line, False)}\n" for line in lines)) == [2]


def test_detects_error_differing_only_in_level_letter():
    assert scan_counts(
        "".join(f"{level}0101 00:00:00.123456       1 sync.go:88] no lease\n" for level in "IIIEIE")
    ) == [2]


@pytest.mark.parametrize(
    ("line", "excluded_value", "selected_value", "query"),
    [
        ('{"level":"error","msg":"call got %d","service":"s%d"}', 1, 2, {"services": ("s2",)}),
        ('{"level":"error","msg":"call got %d","env":"qa-%d"}', 1, 2, {"environment": "qa-2"}),
        ('{"level":"error","msg":"call got %d in cart %d"}', 1, 2, {"ignore": ("cart 1",)}),
        ('{"msg":"call got %d","level":%d}', 30, 50, {}),
    ],
)
def test_codes_stay_distinct_when_first_lines_are_excluded(line, excluded_value, selected_value, query):
    values = [(502, excluded_value)] * 3 + [(502, selected_value), (503, selected_value)] * 5
    assert scan_counts("".join(f"{line % pair}\n" for pair in values), **query) == [5, 5]


@pytest.mark.parametrize("pattern", ["(?i)CART 17|other", "^no cart 17$", r"cart \d7", "(my )?cart 1(7|8)$"])
@pytest.mark.parametrize("line_format", ["ERROR no cart %d", '{"level":"error","msg":"no cart %d"}'])
def test_ignore_distinguishes_lines_by_value(pattern, line_format):
    assert scan_counts(
        "".join(f"{line_format % number}\n" for number in (11, 12, 17, 13, 17, 14, 15)), ignore=(pattern,)
    ) == [5]


def test_wildcard_pattern_ignores_all_events():
    assert scan_counts("INFO ready\n" * 5 + format_errors("no cart") * 5, ignore=(".*",)) == []


def test_incomplete_plan_loses_no_event(monkeypatch, tmp_path):
    monkeypatch.setattr(segment_cache, "find_significant_slots", lambda *_: [])
    monkeypatch.setattr(files, "MIN_VECTORIZED_SIZE", 0)
    too_early = "2026-01-01 00:00:00,000 ERROR the call got 502\n"
    (path := tmp_path / "log").write_text(too_early + "2026-01-01 12:30:00,000 ERROR the call got 503\n" * 20)
    (group,) = files.scan_files([str(path)], Query(start=NOON), Redactor()).groups
    assert (group.title, group.count) == ("the call got 503", 20)


def test_corrupt_timestamp_that_merges_events_loses_no_trace(monkeypatch, tmp_path):
    monkeypatch.setattr(files, "MIN_VECTORIZED_SIZE", 0)
    two_events = "2026-01-01 00:00:00,000 WARNING no rows for today\n" + make_traceback() + "\n"
    damaged = two_events.replace(" 00:", " 404:")
    (path := tmp_path / "log").write_text(two_events * 20 + damaged + two_events)
    groups = files.scan_files([str(path)], Query(focus="all"), Redactor()).groups
    assert [group.count for group in groups if group.stack] == [22]
