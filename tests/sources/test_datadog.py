from datetime import timedelta

import pytest

from tests.fakes.log_store import to_micros
from tests.fakes.server import Response
from tests.sources.support import (
    build_traceback,
    call_tool,
    connect_source,
    fetch_errors,
    fetch_top_group_details,
    get_counts_by_title,
    get_past_time,
    list_services,
    parametrize_source,
)
from triage.errors import ToolError

pytestmark = parametrize_source("datadog")


def test_error_tracking_issue_merges_with_matching_log_group(service):
    service.log("Checkout failed", stack=build_traceback(), count=4)
    service.add_issue("KeyError", "'cart-1'", count=4, file_path="/app/shop/cart.py", function_name="load_cart")
    service.add_issue("TypeError", "x is undefined", service="web", count=9)
    service.add_issue("TypeError", "ignored by the team", service="old", state="IGNORED")
    service.add_issue("TypeError", "resolved by the team", service="old", state="RESOLVED")
    log_group, issue_group = fetch_errors(service.env).groups
    assert (log_group.count, log_group.urls) == (4, ("https://app.datadoghq.com/error-tracking/issue/issue-0",))
    assert (issue_group.count, issue_group.service, issue_group.title) == (9, "web", "TypeError: x is undefined")


def test_issues_default_to_production(service):
    for environment in ("prod-eu", "us-east-1", "preprod", "staging", "eu-dev"):
        service.add_issue("TypeError", "x is undefined", service=environment, environment=environment)
    assert list_services(fetch_errors(service.env)) == ["prod-eu", "us-east-1"]
    assert list_services(fetch_errors(service.env, environment="staging")) == ["staging"]


def test_alerting_monitors_are_groups(service):
    for index in range(101):
        service.add_monitor("Load is high", tags=[f"service:app{index}"])
    service.add_monitor("Disk is filling", status="Warn")
    service.add_monitor("Muted", muted=True)
    service.add_monitor("Elsewhere", tags=["env:staging"])
    assert [group.title for group in fetch_errors(service.env).groups] == ["Load is high"] * 101
    assert "Disk is filling" in get_counts_by_title(fetch_errors(service.env, focus="warnings"))


def test_logs_only_key_is_sufficient(service):
    service.permissions = {"logs_read_data"}
    source_result = fetch_errors(service.env)
    assert (len(source_result.notes), source_result.problems) == (2, [])
    assert ["not granted" in probe.run() for probe in connect_source(service.env).probes] == [False, True, True, True]


def test_monitor_failure_is_reported_and_logs_are_kept(service):
    service.log("Payment failed")
    service.fail(Response("", 500), path="monitor")
    source_result = fetch_errors(service.env)
    assert source_result.events == 1
    assert "monitors" in source_result.problems[0]


def test_pagination_continues_after_short_page(service):
    service.page_size = 7
    service.log("Payment failed", count=30, over=timedelta(hours=1))
    assert get_counts_by_title(fetch_errors(service.env)) == {"Payment failed": 30}


def test_rate_limit_reset_is_delay_in_seconds(service, retry_delays):
    service.fail(Response("", 429, {"x-ratelimit-reset": "12"}), times=1)
    fetch_errors(service.env)
    assert retry_delays == [12]


def test_site_accepts_url(service):
    assert connect_source(service.env | {"DD_SITE": "https://app.datadoghq.eu/"}).hosts == ("app.datadoghq.eu",)


def test_downsampled_metrics_keep_maximum(service):
    (series,) = call_tool(service.env, "datadog_query_metrics", query="avg:load{*}")
    assert len(series["points"]) <= 30
    assert max(series["points"].values()) == 9
    with pytest.raises(ToolError, match="Error parsing query"):
        call_tool(service.env, "datadog_query_metrics", query="load")


def test_monitors_can_be_listed(service):
    service.add_monitor("Load is high")
    service.add_monitor("Disk is full")
    (monitor,) = call_tool(service.env, "datadog_list_monitors", name="Disk")
    assert (monitor["name"], monitor["overall_state"]) == ("Disk is full", "Alert")


def test_search_timeout_is_reported(service):
    service.fail(Response({"data": [], "meta": {"status": "timeout"}}), path="logs")
    assert "timed out" in fetch_errors(service.env).problems[0]


def test_finds_levels_that_datadog_does_not_map(service):
    for level in ("SEVERE", "50", "30"):
        service.log("The card was declined", service=f"level-{level.lower()}", status=level)
    service.log("2027-01-04 10:00:00,120 ERROR The card was declined", service="unparsed", status=None)
    service.log("Retrying what failed", service="calm", status="info")
    assert list_services(fetch_errors(service.env)) == ["level-50", "level-severe", "unparsed"]


def test_unparsed_noise_does_not_exhaust_query_budget(service, monkeypatch):
    monkeypatch.setattr("triage.skills.sources.log_search.paging.MAX_QUERIES", 1)
    service.log("Request from a shopper", status=None, count=5000, over=timedelta(hours=1))
    service.log("Payment failed", time=get_past_time(hours=20))
    assert get_counts_by_title(fetch_errors(service.env)) == {"Payment failed": 1}


def test_flex_logs_are_read_and_counted_once(service):
    service.flex_services = {"mail"}
    service.log("Payment failed", count=2500, over=timedelta(hours=1))
    service.log("Sending failed", service="mail", count=3, time=get_past_time(hours=2))
    assert get_counts_by_title(fetch_errors(service.env)) == {"Payment failed": 2500, "Sending failed": 3}
    service.fail(lambda request: Response("", 403) if b'"flex"' in request.body else None)
    assert get_counts_by_title(fetch_errors(service.env)) == {"Payment failed": 2500}


def test_log_search_failure_is_reported_and_issues_are_kept(service):
    service.add_issue("TypeError", "x is undefined", count=9)
    service.fail(Response("", 500), path="logs")
    source_result = fetch_errors(service.env)
    assert source_result.events == 9
    assert "Could not read Datadog's logs" in source_result.problems[0]


def test_service_filter_excludes_monitor_without_service(service):
    service.add_monitor("Load is high", tags=[])
    assert get_counts_by_title(fetch_errors(service.env)) == {"Load is high": 1}
    assert get_counts_by_title(fetch_errors(service.env, services=("shop",))) == {}


def test_issue_has_first_seen_time_full_stack_and_commit(service):
    first_seen_fields = {"first_seen": to_micros(get_past_time(days=60)) // 1000, "first_seen_version": "1.2.0"}
    service.add_issue(
        "KeyError", "'cart-1'", file_path="/app/shop/cart.py", function_name="load_cart", **first_seen_fields
    )
    span = {
        "custom": {"error": {"stack": build_traceback()}, "usr": {"name": "Private Person"}},
        "tags": ["git.commit.sha:ab12cd3"],
    }
    service.spans_by_issue["issue-0"] = [span]
    group, details = fetch_top_group_details(service.env)
    assert ((get_past_time() - group.first_seen_ever).days, details.attributes) == (60, {"first release": "1.2.0"})
    assert ([frame.function for frame in details.stack.frames], details.commit) == (
        ["load_cart", "checkout"],
        "ab12cd3",
    )
    assert "Private" not in repr(details)
    service.permissions.remove("apm_read")
    assert fetch_top_group_details(service.env)[1].stack is None
