import json
import time
from datetime import timedelta

import pytest

from tests.fakes.datadog import FakeDatadog
from tests.fakes.sentry import FakeGlitchTip
from tests.fakes.server import Response
from tests.sources.support import (
    SDK_OUTPUT,
    build_traceback,
    call_tool,
    connect_source,
    fetch_errors,
    fetch_top_group_details,
    get_past_time,
    list_services,
    parametrize_source,
)
from tests.support import require_shared_path
from triage.evidence.source_details import format_details
from triage.logs import merge_groups
from triage.logs.variants import compute_variant_fingerprint
from triage.skills.sources.sentry import issues

pytestmark = parametrize_source("sentry")

FROM_FLASK, *FROM_NODE = map(json.loads, (SDK_OUTPUT / "sentry.jsonl").read_text().splitlines())


def test_frequent_issue_has_stack_url_and_short_id(service, record_property):
    service.log("Checkout failed", stack=build_traceback(), count=1_000_000)
    service.log("Checkout failed", stack=build_traceback("apply_coupon"), count=3, time=get_past_time(hours=20))
    frequent, rare = fetch_errors(service.env).groups
    record_property("requests", len(service.requests))
    assert (frequent.count, rare.count, len(service.requests)) == (1_000_000, 3, 3)
    assert [frame.function for frame in frequent.stack.frames] == ["load_cart", "checkout"]
    assert (frequent.closes, frequent.urls) == (("SHOP-1",), (f"{service.url}/organizations/acme/issues/1/",))


def test_the_same_error_in_sentry_and_in_logs_is_one_group(service):
    with FakeDatadog() as datadog:
        for server in (service, datadog):
            server.log("Checkout failed", stack=build_traceback(), count=5)
        assert len(merge_groups([*fetch_errors(service.env).groups, *fetch_errors(datadog.env).groups])) == 1


def test_parses_vendor_example_event(service):
    paths = json.loads(require_shared_path("contracts/sentry.openapi.json").read_text())["paths"]
    path = paths["/api/0/organizations/{organization_id_or_slug}/issues/{issue_id}/events/{event_id}/"]
    (example,) = path["get"]["responses"]["200"]["content"]["application/json"]["examples"].values()
    service.log("Forbidden")
    service.fail(Response([example["value"]]), path="/events/$")
    (group,) = fetch_errors(service.env).groups
    throwing_frame = example["value"]["entries"][0]["data"]["values"][0]["stacktrace"]["frames"][-1]
    assert (group.stack.exception_type, group.stack.frames[0].line) == ("ForbiddenError", throwing_frame["lineNo"])


def test_issue_keeps_fingerprint_when_stack_fetch_fails(service):
    service.log("Checkout failed", stack=build_traceback())
    (with_stack,) = fetch_errors(service.env).groups
    service.fail(Response("", 500), path="/events/$")
    source_result = fetch_errors(service.env)
    assert set(source_result.groups[0].fingerprints) & set(with_stack.fingerprints)
    assert "Could not read the stack" in source_result.problems[0]


def test_fetches_stacks_of_newest_and_most_frequent_issues(service, monkeypatch):
    monkeypatch.setattr(issues, "MAX_STACKS", 2)
    for hours, (function, count) in enumerate([("newest", 1), ("middling", 2), ("frequent", 9)], 1):
        service.log("Failed", stack=build_traceback(function), count=count, time=get_past_time(hours=hours))
    source_result = fetch_errors(service.env)
    assert [group.stack and group.stack.frame.function for group in source_result.groups] == [
        "frequent",
        None,
        "newest",
    ]
    assert "only 2" in source_result.notes[0]


def test_an_issue_in_two_environments_counts_only_production(service):
    service.log("Payment failed", environment="Production", count=2, time=get_past_time(hours=1))
    service.log("Payment failed", environment="staging", count=50)
    for environment in (None, "production"):
        assert [group.count for group in fetch_errors(service.env, environment=environment).groups] == [2]


@pytest.mark.parametrize("takes_slugs", [True, False])
def test_filters_by_project(service, takes_slugs):
    service.accepts_slugs = takes_slugs
    for project in "abc":
        service.log("Payment failed", service=project)
    assert list_services(fetch_errors(service.env | {"SENTRY_PROJECT": "a, c"})) == ["a", "c"]


def test_waits_until_rate_limit_reset(service, retry_delays):
    service.fail(Response("", 429, {"x-sentry-rate-limit-reset": int(time.time()) + 20}), times=1)
    fetch_errors(service.env)
    assert retry_delays == [pytest.approx(18, abs=2)]


def test_tools_return_stacks_and_counts_without_personal_data(service):
    service.log("Checkout failed", stack=build_traceback(), count=9)
    (issue,) = call_tool(service.env, "sentry_list_issues", project="shop")
    events = call_tool(service.env, "sentry_get_issue_events", issueId=issue["shortId"])
    assert call_tool(service.env, "sentry_get_issue", issueId=issue["id"])["count"] == "9"
    assert call_tool(service.env, "sentry_search_events", fields=["title", "count()"])[0]["count()"] == 9
    assert len(events) == 3
    assert "at load_cart (/app/shop/cart.py:12)" in events[0]["stack"]
    assert "Private Person" not in f"{events} {fetch_errors(service.env)}"


def test_old_issue_keeps_first_seen_time(service):
    service.log("Payment failed", time=get_past_time(days=60))
    service.log("Payment failed", time=get_past_time(hours=2))
    (group,) = fetch_errors(service.env).groups
    assert (group.count, (get_past_time() - group.first_seen).days, (get_past_time() - group.first_seen_ever).days) == (
        1,
        0,
        60,
    )


def test_separates_issues_thrown_by_shared_helper(service):
    for event in FROM_NODE:
        service.add_sdk_event(event)
    assert sorted(group.closes for group in fetch_errors(service.env).groups) == [("SHOP-1",), ("SHOP-2",)]


def test_reports_filters_that_exclude_all_issues(service):
    assert fetch_errors(service.env, environment="production").no_data_reason is None
    service.log("Payment failed", environment="staging")
    for filters in ({}, {"environment": "production"}, {"environment": "*", "services": ("misspelt",)}):
        assert fetch_errors(service.env, **filters).no_data_reason == "filtered"


def test_accepts_sentry_url_variable(service):
    env = service.env | {"SENTRY_URL": f"{service.url}/"}
    del env["SENTRY_BASE_URL"]
    assert connect_source(env).hosts == ("127.0.0.1",)


def test_details_include_breadcrumbs_without_personal_data(service):
    breadcrumbs = [*FROM_FLASK["breadcrumbs"]["values"], {"category": "shop", "message": "Greeted Private Person"}]
    service.add_sdk_event(FROM_FLASK | {"breadcrumbs": {"values": breadcrumbs}}, count=4)
    group, details = fetch_top_group_details(service.env)
    text = format_details(details)
    assert group.stack.frame.source == 'return total * coupon["rate"]'
    assert group.stack.causes == ("TypeError: 'NoneType' object is not subscriptable",)
    assert details.attributes == {
        "Sentry's issueId": "1",
        "route": "POST /orders/<int:number>/pay",
        "first release": "shop@1.7.0",
    }
    for expected in (
        "2 users",
        "all 4 that were looked at are on release shop@1.8.0",
        "locals of discount: {coupon: None, total: number}",
        "items: empty list",
        "request body: {coupon: None, name: text, notes: empty text, total: number}",
        "httplib GET https://coupons.example.com/v1/find 404",
        "Greeted [redacted]",
        '"tenant": "acme"',
    ):
        assert expected in text
    assert not any(private_value in repr(details) for private_value in ("Private", "private.person", "u-71"))


def test_sentry_values_option_still_redacts_personal_data(service):
    service.add_sdk_event(FROM_FLASK)
    _, details = fetch_top_group_details(service.env | {"SWENY_SENTRY_VALUES": "true"})
    assert 'locals of discount: {"coupon": "None", "total": "5"}' in details.variables
    assert "Private" not in repr(details)


def test_glitchtip_counts_only_events_in_time_range(name):
    with FakeGlitchTip() as server:
        server.log("Failed", stack=build_traceback("old"), count=9, time=get_past_time(days=60))
        server.log("Failed", stack=build_traceback("old"), count=3, environment="production")
        server.log("Failed", stack=build_traceback("flood"), count=500, over=timedelta(hours=1))
        server.log("Failed", stack=build_traceback("gone"), time=get_past_time(days=2))
        server.log("Failed", stack=build_traceback("experiment"), environment="staging")
        server.log("Failed", stack=build_traceback("elsewhere"), service="mail")
        server.log("Slow", status="warning")
        env = server.env | {"SENTRY_PROJECT": "shop"}
        frequent, old = fetch_errors(env).groups
        assert connect_source(env).probes[0].run() == "readable"
    assert [(group.stack.frame.function, group.count) for group in (frequent, old)] == [("flood", 500), ("old", 3)]
    assert (old.sampled, old.urls, old.closes, (get_past_time() - old.first_seen_ever).days) == (False, (), (), 60)


def test_merged_issues_close_only_with_matching_title(service):
    for error in ("KeyError: 'coupon'", "KeyError: 'coupon' ", "KeyError: the price table is not loaded"):
        service.log("Failed", stack=build_traceback(error=error))
    (group,) = fetch_errors(service.env).groups
    assert (group.count, group.closes) == (3, ("SHOP-1", "SHOP-2"))


def test_shared_helper_issues_stay_separate_across_sweeps(service):
    for hours, caller in ((5, "refund"), (1, "renew")):
        outermost = f'last):\n  File "/app/shop/jobs.py", line 3, in {caller}\n'
        service.log(
            f"Cannot {caller}", stack=build_traceback().replace("last):\n", outermost), time=get_past_time(hours=hours)
        )
    older, newer = sorted(fetch_errors(service.env).groups, key=lambda group: group.closes)
    (single_group,) = fetch_errors(service.env, hours=2).groups
    (variant,) = single_group.variants
    assert [group.closes for group in (older, newer, single_group)] == [("SHOP-1",), ("SHOP-2",), ("SHOP-2",)]
    assert variant not in older.variants
    assert compute_variant_fingerprint(single_group, variant) in newer.fingerprints
