"""A frequent error must not hide another error, on any log service."""

import os
import random
import re
from datetime import timedelta

import pytest

from tests.fakes.server import Response
from tests.sources.support import (
    LOG_SERVICES,
    build_traceback,
    call_tool,
    fetch_errors,
    get_counts_by_title,
    get_past_time,
    list_services,
)
from triage.errors import ToolError

DAY = timedelta(hours=23)
RARE = build_traceback("apply_coupon", "ZeroDivisionError: division by zero", "coupons")
RARE_TITLE = "ZeroDivisionError in apply_coupon: division by zero"
TOOLS = {"opensearch": "elastic", "opensearch-ecs": "elastic"}

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("name", LOG_SERVICES)]


@pytest.fixture
def frequent_count():
    """Return more events than a sweep can page through."""
    return 18_000


def generate_words(seed):
    rng = random.Random(seed)
    return " ".join("".join(rng.choices("bcdfgklmnprstvz", k=6)) for _ in range(3))


def test_finds_rare_error_among_a_million_events(service, name, frequent_count, record_property):
    if not name.startswith("opensearch") or os.environ.get("TEST_FULL_FLOOD"):  # indexing them takes minutes
        frequent_count = 1_000_000
    service.log("Checkout failed for order {n}", stack=build_traceback(), count=frequent_count, over=DAY)
    service.log(
        "Checkout failed for order 12", stack=RARE, count=3, time=get_past_time(hours=20), over=timedelta(hours=1)
    )
    getattr(service, "upstream", None)  # index now, or the first request would time out and be counted again
    source_result = fetch_errors(service.env)
    frequent, rare = source_result.groups
    record_property("requests", len(service.requests))
    assert (frequent.count, frequent.stack.frame.function, frequent.sampled) == (frequent_count, "load_cart", False)
    assert (rare.count, rare.title, rare.sampled) == (3, RARE_TITLE, False)
    assert abs(frequent.first_seen - get_past_time(hours=23)) < timedelta(minutes=6)
    assert len(service.requests) <= 20


def test_stackless_pattern_keeps_similar_messages_and_other_services(service, frequent_count):
    service.log("Upstream answered HTTP 502 after {n} ms", count=frequent_count, over=DAY)
    service.log("Upstream answered HTTP 503 after 7001 ms", time=get_past_time(hours=20))
    service.log("Upstream answered HTTP 502 after 7001 ms", time=get_past_time(hours=21), service="shop-admin")
    service.log("Upstream answered HTTP 502 after 7001 ms", time=get_past_time(hours=22), stack=RARE)
    assert sorted(group.count for group in fetch_errors(service.env).groups) == [1, 1, 1, frequent_count]
    assert len(service.requests) <= 20


def test_pattern_does_not_match_same_exception_in_other_function(service, frequent_count):
    service.log("Checkout failed", stack=build_traceback(), count=frequent_count, over=DAY)
    service.log(
        "Checkout failed", stack=build_traceback("load_user", "KeyError: 'cart-7001'"), time=get_past_time(hours=20)
    )
    counts_by_function = {group.stack.frame.function: group.count for group in fetch_errors(service.env).groups}
    assert counts_by_function == {"load_cart": frequent_count, "load_user": 1}


def test_a_few_pages_of_traces_stored_line_by_line_are_counted_exactly(service):
    last_time = get_past_time(seconds=5)
    for index, line in enumerate(build_traceback(error="KeyError: 'cart'").splitlines()):
        service.log(line, status=None, count=400, over=DAY, time=last_time + timedelta(milliseconds=index))
    assert get_counts_by_title(fetch_errors(service.env)) == {"KeyError in load_cart: 'cart'": 400}


def test_counts_consecutive_frequent_patterns(service):
    for hours, text in enumerate(["Cache failed for key {n}", "Queue {n} is full, error", "Lock {n} timed out: error"]):
        service.log(text, count=6000, time=get_past_time(hours=5 * hours, seconds=1), over=timedelta(hours=4))
    service.log("Refund failed", time=get_past_time(hours=22))
    assert sorted(get_counts_by_title(fetch_errors(service.env)).values()) == [1, 6000, 6000, 6000]


def test_escapes_query_syntax_in_pattern(service):
    service.log("""Error: it's "bad" \\ (a|b) OR * `x` /y/ #1 [é] {n}""", service="o'neil", count=3000, over=DAY)
    service.log("Refund failed", time=get_past_time(hours=23.5))
    source_result = fetch_errors(service.env)
    assert sorted(get_counts_by_title(source_result).values()) == [1, 3000]
    assert source_result.lines < 2000, "the frequent pattern should have been counted, not read"


def test_long_trace_pattern_fits_query_limit(service):
    frames = "".join(f'  File "/lib/site-packages/web/layer{n}.py", line {n}, in call\n    step()\n' for n in range(40))
    deep_traces = [text.replace("last):\n", f"last):\n{frames}") for text in (build_traceback(), RARE)]
    service.log("Checkout failed", stack=deep_traces[0], count=2500, over=DAY)
    service.log("Checkout failed", stack=deep_traces[1], time=get_past_time(hours=23.5))
    source_result = fetch_errors(service.env)
    assert sorted(get_counts_by_title(source_result).values()) == [1, 2500]
    assert source_result.lines < 2000


def test_line_by_line_trace_is_one_error(service):
    service.log_lines(RARE, time=get_past_time(hours=1))
    assert get_counts_by_title(fetch_errors(service.env)) == {RARE_TITLE: 1}


def test_frequent_line_by_line_traces_are_sampled_and_keep_rare_error(service, monkeypatch):
    monkeypatch.setattr("triage.skills.sources.log_search.paging.MIN_SPLIT_TRACE_PAGES", 2)
    lines = build_traceback(error="KeyError: 'cart'").splitlines()
    last_time = get_past_time(seconds=5)
    for index, line in enumerate(lines):
        service.log(line, status=None, count=3600, over=DAY, time=last_time + timedelta(microseconds=10 * index))
    service.log_lines(RARE, time=last_time - timedelta(hours=22, seconds=11))
    source_result = fetch_errors(service.env)
    assert {group.title for group in source_result.groups} == {"KeyError in load_cart: 'cart'", RARE_TITLE}
    assert all(group.sampled for group in source_result.groups)
    assert "sample" in source_result.notes[0]


def test_exhausted_query_budget_marks_groups_sampled(service, monkeypatch):
    monkeypatch.setattr("triage.skills.sources.log_search.paging.MAX_QUERIES", 2)
    monkeypatch.setattr("triage.skills.sources.log_search.paging.MAX_LEVEL_ONLY_QUERIES", 0)
    for index in range(100):
        service.log(
            f"Error {generate_words(index)}",
            service=f"app{index}",
            count=30,
            over=DAY,
            time=get_past_time(seconds=index + 1),
        )
    source_result = fetch_errors(service.env)
    assert 1000 < source_result.events < 3000
    assert all(group.sampled for group in source_result.groups)
    (unread,) = source_result.unread
    assert unread.start < get_past_time(hours=23) < unread.end < get_past_time(hours=1)


def test_failure_after_first_page_keeps_fetched_hits(service):
    service.log("Cache failed for key {n}", count=3000, over=DAY)
    count_query_pattern = rb'"aggregation"|count\(\*?\)|count_over_time|date_histogram|stats\+count'
    service.fail(lambda request: Response("", 500) if re.search(count_query_pattern, request.body) else None)
    source_result = fetch_errors(service.env)
    assert source_result.groups[0].sampled
    assert "returned HTTP 500" in source_result.problems[0]


def test_filters_are_applied_by_the_service(service):
    service.log("Payment failed", environment="production")
    service.log("Order {n} was placed", status="info", count=50)
    service.log("Payment failed", service="mail", count=50)
    service.log("Payment failed", environment="staging", count=50)
    service.log("Payment failed", time=get_past_time(hours=30), count=50)
    source_result = fetch_errors(service.env, services=("shop",), environment="production")
    assert (list_services(source_result), source_result.lines) == (["shop"], 1)


def test_search_tool_returns_newest_logs_up_to_limit(service, name):
    service.log("Cache warmed in {n} ms " + "x" * 3000, status="info", count=150)
    service.log("Cache warmed long ago", status="info", time=get_past_time(hours=3))
    service.log("Order placed", status="info")
    tool = f"{TOOLS.get(name, name)}_search_logs"
    query = {
        "betterstack": "raw LIKE '%warmed%'",
        "loki": '{service_name="shop"} |= "warmed"',
        "newrelic": "message LIKE '%warmed%'",
        "cloudwatch": "@message like /warmed/",
    }.get(name, "warmed")
    logs = call_tool(service.env, tool, query=query, limit=500)["logs"]
    assert len(logs) == 100
    assert all("Cache warmed in" in str(log) and len(str(log)) < 2300 for log in logs)
    (old,) = call_tool(service.env, tool, query=query, **{"from": "now-4h", "to": "2h"})["logs"]
    assert "long ago" in str(old)
    with pytest.raises(ToolError, match="is not a valid time"):
        call_tool(service.env, tool, query=query, to="yesterday")


def test_pattern_does_not_match_longer_message_with_same_prefix(service):
    service.log("Payment failed", count=3000, over=timedelta(minutes=10))
    service.log("Payment failed: the certificate has expired", count=40, time=get_past_time(minutes=12))
    assert get_counts_by_title(fetch_errors(service.env)) == {
        "Payment failed": 3000,
        "Payment failed: the certificate has expired": 40,
    }


def test_empty_result_reports_no_data_reason(service):
    service.log("Order placed", status="info", time=get_past_time(hours=3))
    service.log("Payment failed", service="mail", environment="staging", time=get_past_time(hours=5))
    assert fetch_errors(service.env, hours=4).no_data_reason is None
    assert fetch_errors(service.env, hours=4, services=("shop",)).no_data_reason is None
    assert fetch_errors(service.env, hours=4, services=("misspelt",)).no_data_reason == "filtered"
    assert fetch_errors(service.env).no_data_reason == "filtered"
    assert fetch_errors(service.env, hours=1).no_data_reason == "empty"
    assert fetch_errors(service.env, hours=1, is_resumed=True).no_data_reason is None
