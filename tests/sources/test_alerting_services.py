"""Prometheus, Alertmanager, PagerDuty and Better Stack's incidents, whose errors have no stack."""

from dataclasses import replace

import pytest

from tests.fakes.proxies import CLIENT, Alertmanager, wait_until
from tests.fakes.server import Response
from tests.sources.support import call_tool, fetch_errors, get_past_time, list_services, parametrize_source
from triage.domain.events import Query
from triage.errors import ServiceError
from triage.skills.sources.alert_records import parse_labelled_alert
from triage.skills.sources.queries import build_source_result

LABELS = {"service": "shop", "severity": "critical", "route": "/pay"}


def post_alerts(alertmanager, *alerts):
    CLIENT.post(f"{alertmanager.upstream}/api/v2/alerts", json=alerts).raise_for_status()


@parametrize_source("prometheus")
def test_rule_has_same_fingerprint_in_prometheus_and_alertmanager(service):
    annotations = {"summary": "Payments fail", "description": "Over 5% of them."}
    service.rules = [
        {
            "alert": "HighErrorRate",
            "expr": "vector(1)",
            "labels": LABELS | {"pod": "shop-1"},
            "annotations": annotations,
        },
        {"alert": "NotYet", "expr": "vector(1)", "for": "1h"},
        {"alert": "Watchdog", "expr": "vector(1)", "labels": {"severity": "none"}},
    ]
    wait_until(lambda: len(call_tool(service.env, "prometheus_query", query="ALERTS", **{"from": "1m"})) == 3)
    (group,) = fetch_errors(service.env).groups
    assert group.title == "HighErrorRate: Payments fail"
    assert "Over 5% of them." in group.samples[0]
    with Alertmanager() as manager:
        post_alerts(manager, {"labels": LABELS | {"alertname": "HighErrorRate", "pod": "shop-2", "prometheus": "main"}})
        assert fetch_errors(manager.env).groups[0].fingerprints == group.fingerprints


@parametrize_source("prometheus")
def test_accepts_basic_auth_in_url_and_rejects_invalid_query(service):
    env = {"PROMETHEUS_URL": service.url.replace("//", f"//reader:{service.token}@")}
    (series,) = call_tool(env, "prometheus_query", query="vector(2)")
    assert len(series["points"]) <= 30
    assert set(series["points"].values()) == {2}
    with pytest.raises(ServiceError, match="parse error") as raised:
        fetch_errors(env | {"PROMETHEUS_QUERY": "team="})
    assert service.token not in str(raised.value)


@parametrize_source("alertmanager")
def test_alert_fingerprint_uses_rule_and_stable_labels(service):
    alerts = [{"pod": "a", "instance": "x:1"}, {"pod": "b"}, {"route": "/cart"}, {"alertname": "Slow"}]
    annotations = [{"summary": f"{index} payments fail"} for index in range(4)]
    label_sets = [{"alertname": "HighErrorRate"} | LABELS | labels for labels in alerts]
    post_alerts(
        service,
        *(
            {"labels": labels, "annotations": annotation_set}
            for labels, annotation_set in zip(label_sets, annotations, strict=True)
        ),
    )
    assert [group.count for group in fetch_errors(service.env).groups] == [2, 1, 1]


@parametrize_source("alertmanager")
def test_excludes_silenced_and_inhibited_alerts(service):
    post_alerts(
        service, *({"labels": {"alertname": name, "service": name}} for name in ("ClusterDown", "PodDown", "Noisy"))
    )
    silence = {
        "matchers": [{"name": "alertname", "value": "Noisy", "isRegex": False}],
        "createdBy": "a",
        "comment": "b",
    }
    silence |= {"startsAt": get_past_time().isoformat(), "endsAt": get_past_time(hours=-1).isoformat()}
    CLIENT.post(f"{service.upstream}/api/v2/silences", json=silence).raise_for_status()
    wait_until(lambda: list_services(fetch_errors(service.env)) == ["ClusterDown"], timeout=10)
    assert call_tool(service.env, "alertmanager_list_alerts", matchers=['service="other"']) == []


@pytest.mark.parametrize("name", ["pagerduty", "betterstack-incidents"])
def test_includes_open_incident_of_any_age(service):
    service.log("Payments are down", service="open", status="open", time=get_past_time(days=60))
    service.log("Payments are down", service="over", time=get_past_time(days=60))
    assert list_services(fetch_errors(service.env)) == ["open"]


@pytest.mark.parametrize("name", ["pagerduty", "betterstack-incidents", "alertmanager", "sentry"])
def test_title_resembling_low_level_log_line_is_an_error(service):
    titles = [
        "INFO: the queue is stuck",
        "[WARN] Disk is full",
        "level=info msg=stuck",
        "  Indented",
        "[Triggered] shop: down",
    ]
    for index, title in enumerate(titles):
        service.log(title, service=f"app{index}")
    groups = sorted(fetch_errors(service.env).groups, key=lambda group: group.service)
    assert [group.title.removesuffix(": Status 500") for group in groups] == [title.strip() for title in titles]


@parametrize_source("pagerduty")
def test_pagerduty_tool_retries_and_limits_results(service, retry_delays):
    for index in range(60):
        service.log("Payments are down", service=f"app{index}")
    service.fail(Response("", 429, {"ratelimit-reset": "9"}), times=1)
    assert len(call_tool(service.env, "pagerduty_list_incidents")) == 50
    assert retry_delays == [9]


def test_kubernetes_alert_uses_workload_and_keeps_legacy_key():
    labels = {"alertname": "KubePodCrashLooping", "job": "kube-state-metrics", "namespace": "web", "container": "shop"}
    record = parse_labelled_alert({"labels": labels}, None, get_past_time())
    (group,) = build_source_result([record], Query(), str).groups
    (legacy_group,) = build_source_result(
        [replace(record, service="kube-state-metrics", former_service=None)], Query(), str
    ).groups
    assert group.service == "shop"
    assert legacy_group.fingerprint in group.former_keys
