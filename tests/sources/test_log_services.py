"""Behavior specific to Loki, New Relic, OpenSearch, CloudWatch and Splunk."""

import re
import sys
from datetime import timedelta
from urllib.parse import parse_qs

import pytest

from tests.fakes import proxies
from tests.fakes.cloudwatch import build_error
from tests.fakes.log_store import to_micros
from tests.fakes.server import Response
from tests.sources.support import (
    LOG_SERVICES,
    build_traceback,
    call_tool,
    connect_source,
    fetch_errors,
    get_counts_by_title,
    get_past_time,
    list_services,
    parametrize_source,
)
from triage.domain.events import Query
from triage.errors import ConfigError, ServiceError
from triage.skills.sources.log_search.error_filters import build_line_regex


@parametrize_source("loki")
def test_loki_accepts_basic_auth_and_push_url(service):
    service.log("Payment failed")
    env = service.env | {"LOKI_USER": "1234", "LOKI_URL": f"{service.url}/loki/api/v1/push"}
    assert list_services(fetch_errors(env)) == ["shop"]
    assert service.requests[0].headers["authorization"].startswith("Basic ")


@parametrize_source("loki")
def test_loki_selector_falls_back_to_available_label(service):
    service.service_label = "app"
    service.log("Payment failed")
    service.log("Payment failed", service="mail")
    assert list_services(fetch_errors(service.env, services=("shop",))) == ["shop"]
    service.service_label = "unit"
    with pytest.raises(ServiceError, match="set loki-query"):
        fetch_errors(service.env)


@parametrize_source("loki")
def test_a_password_sent_as_basic_auth_is_not_in_an_error(service):
    service.fail(lambda request: Response(f"refused {request.headers['authorization']}", 403))
    with pytest.raises(ServiceError) as raised:
        fetch_errors(service.env | {"LOKI_USER": "1234"})
    assert service.requests[0].headers["authorization"].split()[1] not in str(raised.value)


@parametrize_source("newrelic")
def test_key_with_several_accounts_requires_account_id(service):
    service.accounts = (42, 43)
    service.log("TimeoutError: the pool is empty", status="transaction")
    with pytest.raises(ConfigError, match=r"NR_ACCOUNT_ID.*42, 43"):
        fetch_errors(service.env)
    assert get_counts_by_title(fetch_errors(service.env | {"NR_ACCOUNT_ID": "43"})) == {
        "TimeoutError: the pool is empty": 1
    }


@parametrize_source("newrelic")
def test_query_error_in_200_response_raises(service):
    with pytest.raises(ServiceError, match="rejected the query: NRQL"):
        fetch_errors(service.env | {"NR_QUERY": "level = = 1"})


@parametrize_source("newrelic")
def test_the_model_can_run_nrql(service):
    service.log("Payment failed", count=150)
    range_clause = f"SINCE {to_micros(get_past_time(hours=1)) // 1000} UNTIL {to_micros(get_past_time()) // 1000}"
    nrql = f"SELECT * FROM Log WHERE level = 'error' {range_clause} ORDER BY timestamp DESC LIMIT 500"
    assert len(call_tool(service.env, "newrelic_query", nrql=nrql)["results"]) == 100


@parametrize_source("splunk")
def test_search_tool_cannot_run_commands(service):
    service.log("Payment failed")
    assert len(call_tool(service.env, "splunk_search_logs", query='service=shop "payment failed"')["logs"]) == 1
    assert call_tool(service.env, "splunk_search_logs", query='x" | delete [search y] `macro`')["logs"] == []
    assert '"|" "delete"' in parse_qs(service.requests[-1].body.decode())["search"][0]


@parametrize_source("opensearch")
def test_missing_index_raises(service):
    with pytest.raises(ServiceError, match="no such index"):
        fetch_errors(service.env | {"ELASTIC_INDEX": "misspelt-*"})


@parametrize_source("opensearch")
def test_missing_time_field_raises(service):
    service.log("Payment failed")
    with pytest.raises(ServiceError):
        fetch_errors(service.env | {"ELASTIC_TIME_FIELD": "when"})


@parametrize_source("opensearch")
def test_supports_other_shippers_fields_and_basic_auth(service):
    now = get_past_time(seconds=1).isoformat()
    documents = [
        {"@timestamp": now, "level": 50, "msg": "Payment failed", "app": "pino", "err": {"stack": build_traceback()}},
        {"@timestamp": now, "severity": "ERROR", "message": "Payment failed", "service": "flat"},
        {"@timestamp": now, "log": "ERROR Payment failed", "kubernetes": {"container_name": "fluent"}},
        {"@timestamp": now, "severity": "INFO", "message": "No error here", "service": "calm"},
    ]
    for index, document in enumerate(documents):
        url = f"{service.upstream}/{service.index}-{index}"
        proxies.CLIENT.post(f"{url}/_doc?refresh=true", json=document).raise_for_status()
        service.cleanup.callback(proxies.CLIENT.delete, url)
    env = service.env | {"ELASTIC_USERNAME": "reader", "ELASTIC_PASSWORD": service.token}
    del env["ELASTIC_API_KEY"]
    assert list_services(fetch_errors(env)) == ["flat", "fluent", "pino"]
    assert list_services(fetch_errors(env, services=("fl*",))) == ["flat", "fluent"]


@parametrize_source("cloudwatch")
def test_batches_log_groups_across_queries(service):
    service.empty_groups = [f"/ecs/m{index}" for index in range(60)]
    service.log("Payment failed", service="a")
    service.log("Payment failed", service="z")
    assert list_services(fetch_errors(service.env)) == ["a", "z"]


@parametrize_source("cloudwatch")
def test_maps_aws_error_codes_to_http_statuses(service):
    service.fail(build_error("ThrottlingException"), times=2)
    with pytest.raises(ServiceError, match="No CloudWatch log group starts with '/lambda'"):
        fetch_errors(service.env | {"CLOUDWATCH_LOG_GROUP_PREFIX": "/lambda"})
    service.fail(build_error("AccessDeniedException"))
    with pytest.raises(ServiceError, match="logs:StartQuery"):
        fetch_errors(service.env)


@parametrize_source("cloudwatch")
def test_cloudwatch_reports_missing_region_or_extra(service, monkeypatch):
    with pytest.raises(ConfigError, match="AWS_REGION"):
        fetch_errors({name: value for name, value in service.env.items() if name != "AWS_REGION"})
    monkeypatch.setitem(sys.modules, "boto3", None)
    with pytest.raises(ConfigError, match=r"pip install '\.\[aws\]'"):
        fetch_errors(service.env)


def test_cloudwatch_against_moto():
    """Check only calls, timestamps and row parsing, since moto ignores filters and cannot count."""
    server = pytest.importorskip("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        url = "http://{}:{}".format(*server.get_host_and_port())
        keys = {"aws_access_key_id": "dummy-key-id", "aws_secret_access_key": "dummy-secret"}
        logs = pytest.importorskip("boto3").client("logs", "eu-west-1", endpoint_url=url, **keys)
        stream = {"logGroupName": "/aws/lambda/shop", "logStreamName": "one"}
        logs.create_log_group(logGroupName=stream["logGroupName"])
        logs.create_log_stream(**stream)
        lines = {3: f"[ERROR] {build_traceback()}", 1: f"[ERROR] {build_traceback()}", 0.5: "[INFO] Order placed"}
        events = [
            {"timestamp": to_micros(get_past_time(hours=hours)) // 1000, "message": text}
            for hours, text in lines.items()
        ]
        logs.put_log_events(**stream, logEvents=events)
        env = {name.upper(): value for name, value in keys.items()} | {"AWS_REGION": "eu-west-1"}
        env |= {"CLOUDWATCH_LOG_GROUP_PREFIX": "/aws/lambda/", "AWS_ENDPOINT_URL_CLOUDWATCH_LOGS": url}
        (group,) = fetch_errors(env, hours=2).groups
        assert (group.service, group.count, group.stack.frame.function) == ("shop", 1, "load_cart")
        assert connect_source(env).probes[0].run() == "readable"
    finally:
        server.stop()


@pytest.mark.parametrize("name", LOG_SERVICES)
def test_finds_errors_without_level(service):
    lines = [
        '10.0.0.7 - - "GET /cart HTTP/1.1" 500 31',
        "worker 3 killed: out of memory",
        "unhandled rejection in checkout",
        "shop[311]: segfault at 0 ip 00007f",
    ]
    for line in [*lines, '10.0.0.7 - - "GET /cart HTTP/1.1" 200 500']:
        service.log(line, status=None)
    assert list(get_counts_by_title(fetch_errors(service.env)).values()) == [1] * len(lines)


@parametrize_source("loki")
def test_loki_captures_only_on_lines_that_passed_a_cheap_filter(service):
    service.log("Payment failed", count=2500, over=timedelta(hours=1))
    assert get_counts_by_title(fetch_errors(service.env)) == {"Payment failed": 2500}
    sent_queries = [parse_qs(request.body.decode())["query"][0] for request in service.requests if request.body]
    assert not any("regexp" in logql for logql in sent_queries[:3])
    assert all(re.search(r"detected_level[=!]", logql.partition("| regexp")[0]) for logql in sent_queries)
    assert re.compile(build_line_regex(Query(focus="warnings"))).groups == 0


@parametrize_source("newrelic")
def test_newrelic_reads_partitions_and_blob_suffixes(service):
    frames = "".join(f'  File "/lib/site-packages/web/layer{n}.py", line {n}, in call\n    step()\n' for n in range(70))
    service.partitioned = ("shop",)
    for minutes, function in enumerate(["load_cart", "load_user"], 1):
        stack = build_traceback(function).replace("last):\n", f"last):\n{frames}")
        service.log("Checkout failed", stack=stack, count=15 * minutes, time=get_past_time(minutes=minutes))
    counts_by_function = {group.stack.frame.function: group.count for group in fetch_errors(service.env).groups}
    assert counts_by_function == {"load_cart": 15, "load_user": 30}


@pytest.mark.parametrize("name", ["loki", "cloudwatch", "splunk"])
def test_resumed_sweep_scans_only_new_entries(service):
    service.log("Order {n} was placed", status="info", count=50_000, over=timedelta(hours=24))
    service.log("Payment failed", count=100, over=timedelta(hours=24))
    assert fetch_errors(service.env).resumable
    full_scan_size, service.scanned_bytes = service.scanned_bytes, 0
    assert fetch_errors(service.env, hours=0.5, is_resumed=True).events == 3
    assert service.scanned_bytes < full_scan_size / 40


@parametrize_source("splunk")
def test_splunk_applies_index_terms_before_regex(service):
    service.log("Payment failed", status=None)
    assert get_counts_by_title(fetch_errors(service.env)) == {"Payment failed": 1}
    (search,) = [parse_qs(request.body.decode())["search"][0] for request in service.requests]
    assert " OR failed OR " in search.partition("| where")[0]


# The fingerprints are those that release cf74030 gave to these events.
@pytest.mark.parametrize(
    ("name", "legacy_key"),
    [("loki", "5401316b2517a751"), ("newrelic", "5401316b2517a751"), ("splunk", "bac48625adb5214f")],
)
def test_adds_legacy_key_unless_shared(service, legacy_key):
    service.log("Checkout failed for order {n}", stack=build_traceback(), count=3, otel=True)
    for function in ("refund", "renew"):
        service.log("Job failed", stack=build_traceback(function), otel=True)
    assert [group.former_keys for group in fetch_errors(service.env).groups] == [(legacy_key,), (), ()]


@pytest.mark.parametrize("name", ["datadog", "loki"])  # several requests per page
def test_finds_rare_trace_among_a_million_within_twenty_requests(service):
    last_time = get_past_time(seconds=5)
    for index, line in enumerate(build_traceback(error="KeyError: 'cart'").splitlines()):
        service.log(
            line,
            status=None,
            count=1_000_000,
            over=timedelta(hours=23),
            time=last_time + timedelta(microseconds=10 * index),
        )
    service.log_lines(build_traceback("refund"), time=last_time - timedelta(hours=22, seconds=11, milliseconds=40))
    assert [group.stack.frame.function for group in fetch_errors(service.env).groups] == ["load_cart", "refund"]
    assert len(service.requests) <= 20
