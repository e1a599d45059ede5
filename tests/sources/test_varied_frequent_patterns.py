"""Frequent errors whose lines all differ, as in real logs. The service is an in-memory list, filtered with RE2."""

import json
import random
import uuid
from collections import Counter
from datetime import timedelta

import pytest

from tests.fakes.log_store import compile_regex
from tests.sources.support import build_traceback, get_past_time
from triage.domain.events import Query, Record
from triage.skills.sources.log_search.dialect import PAGE_SIZE, SearchHit
from triage.skills.sources.log_search.paging import MAX_QUERIES
from triage.skills.sources.log_search.source import LogSearchSource
from triage.skills.sources.queries import to_millis

FREQUENT_COUNT = MAX_QUERIES * PAGE_SIZE + 1000
AGENTS = ["curl/8.5.0", "Mozilla/5.0 (X11; Linux x86_64)", "Mozilla/5.0 (iPhone; CPU OS 17 like Mac OS X)", "Go client"]


class InMemoryDialect:
    name, max_exclusion_length = "Lines", 4000

    def __init__(self, lines):
        self.lines, self.query_count = lines, 0

    def _select_lines(self, scope):
        self.query_count += 1
        excluded = [compile_regex(pattern.texts["line"].regex) for pattern in scope.excluded_patterns]
        required = compile_regex(scope.required_pattern.texts["line"].regex if scope.required_pattern else "")
        for time, line in self.lines:
            if scope.start <= to_millis(time) < scope.end and required.search(line):
                yield from () if any(pattern.search(line) for pattern in excluded) else [(time, line)]

    def fetch_hits(self, scope):
        matches = zip(range(scope.limit), self._select_lines(scope), strict=False)
        return [SearchHit(Record(line, time), {}, {"line": line}) for _, (time, line) in matches]

    def count_hits(self, scope):
        step = scope.bucket_seconds * 1000
        return list(Counter(to_millis(time) // step * step for time, _ in self._select_lines(scope)).items())


def generate_context(rng):
    return {
        "pod": "shop-" + rng.choice(["xkqpz", "mwrtb", "hjdlc", "vvnfs", "gbtzk"]),
        "verb": rng.choice(["GET", "POST", "PUT"]),
        "page": rng.choice(["/cart", "/pay", "/search", "/home", "/help", "/login"]),
        "agent": rng.choice(AGENTS),
        "request": str(uuid.UUID(int=rng.getrandbits(128))),
    }


def format_json(time, rng, message):
    return json.dumps({"level": 50, "time": to_millis(time), **generate_context(rng), "msg": message})


def format_json_with_trace(time, rng, message):
    stack = build_traceback(message.split()[-1], f"KeyError: {rng.randrange(10**6)}")
    return json.dumps(
        {"time": time.isoformat(), "level": "error", "msg": "Failed", "stack": stack, **generate_context(rng)}
    )


def format_logfmt(time, rng, message):
    pairs = " ".join(
        f"{key}={json.dumps(value) if ' ' in value else value}" for key, value in generate_context(rng).items()
    )
    return f'time={time.isoformat()} level=error msg="{message}" {pairs}'


def format_text(time, rng, message):
    return (
        f"{time:%Y-%m-%d %H:%M:%S,%f} ERROR {message} after {rng.random() * 99:.1f}s "
        f"({generate_context(rng)['request']})"
    )


@pytest.mark.parametrize("format_line", [format_json, format_json_with_trace, format_logfmt, format_text])
def test_counts_frequent_and_rare_errors_exactly(format_line):
    rng, end = random.Random(1), get_past_time(seconds=1)
    times = [end - timedelta(seconds=4 * index) for index in range(FREQUENT_COUNT + 3)]
    messages = ["Payment failed with timeout"] * FREQUENT_COUNT + ["Payment failed with overflow"] * 3
    dialect = InMemoryDialect(
        [(time, format_line(time, rng, message)) for time, message in zip(times, messages, strict=True)]
    )
    source_result = LogSearchSource(dialect, "", str).fetch(Query(get_past_time(hours=24), get_past_time()))
    assert [(group.count, group.sampled) for group in source_result.groups] == [(FREQUENT_COUNT, False), (3, False)]
    assert dialect.query_count <= 6
