"""Converts alerts to records. An alert has no stack, so its rule and restart-stable labels identify it."""

import re
from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime
from typing import Any

from triage.domain.events import Record
from triage.skills.sources import queries
from triage.skills.sources.queries import get_first_field

SERVICE_LABELS = ("service", "service_name", "app", "application", "job")
ENVIRONMENT_LABELS = ("environment", "env", "deployment_environment")

# These exporters report on other programs, so an alert's `job` and `service` do not name the failing workload.
_EXPORTER = re.compile(r"kube-state-metrics|kubelet|cadvisor|kube-rbac-proxy")
_WORKLOAD_LABELS = ("deployment", "statefulset", "daemonset", "cronjob", "container", "namespace")

_LEVELS = {"warning": "warning", "warn": "warning", "low": "warning", "info": "info", "none": "info"}
# Matches labels for the instance, the current severity, and those that the monitoring system adds.
_UNSTABLE_LABEL = re.compile(
    r"(^|_)(instance|pod|node|host|hostname|replica|replicaset|ip|uid|id|hash|version|revision|image)(_name)?$"
    r"|^(__.*|severity|alertstate|prometheus|monitor)$"
)


def build_alert_record(
    rule: str | None, title: str, last_seen: datetime, *, severity: str = "", detail: str = "", **record_fields: Any
) -> Record:
    """Build a record identified by `rule`, or by `title` if it is None. `record_fields` are passed to `Record`."""
    return Record(
        prefix_with_level(_LEVELS.get(severity.lower(), "error"), title, detail),
        last_seen,
        identity=rule,
        **record_fields,
    )


def prefix_with_level(level: str, *lines: str) -> str:
    """Prefix `lines` with `level`, so that a title such as "INFO: the queue is stuck" is not parsed as info-level."""
    return f"{level.upper()}: " + "\n".join(lines).strip()


def parse_labelled_alert(alert: Mapping[str, Any], started_at: datetime | None, last_seen: datetime) -> Record:
    """Parse an alert in the format that Prometheus, Alertmanager and Grafana share."""
    labels, annotations = alert["labels"], alert.get("annotations") or {}
    name = get_first_field(labels, ["alertname"]) or "Alert"
    stable_labels = sorted(f"{key}={value}" for key, value in labels.items() if not _UNSTABLE_LABEL.search(key))
    detail = [get_first_field(annotations, ["description"]), *(f"{key}: {value}" for key, value in labels.items())]
    summary = get_first_field(annotations, ["summary", "message"])
    record = build_alert_record(
        " ".join(stable_labels),
        f"{name}: {summary}" if summary else name,
        last_seen,
        severity=get_first_field(labels, ["severity"]),
        detail="\n".join(filter(None, detail)),
        first_seen=started_at and min(started_at, last_seen),
        url=alert.get("generatorURL") or None,
    )
    return apply_service_labels(record, labels)


def apply_service_labels(record: Record, labels: Mapping[str, Any]) -> Record:
    """Return `record` with the service and the environment from `labels`."""
    service, environment = get_first_field(labels, SERVICE_LABELS), get_first_field(labels, ENVIRONMENT_LABELS)
    record = replace(record, service=service or None, environment=environment or None)
    if not _EXPORTER.search(service):
        return record
    names = queries.get_present_fields(labels, _WORKLOAD_LABELS).values()
    workload = next((name for name in names if not _EXPORTER.search(name)), service)
    return replace(record, service=workload, former_service=service)


def parse_tags(tags: Any) -> dict[str, str]:
    """Parse `tags`, given as "name:value" strings or as pairs."""
    items = tags.split(",") if isinstance(tags, str) else tags or ()
    pairs = [tag.split(":", 1) if isinstance(tag, str) else tag for tag in items]
    return dict(pair for pair in pairs if isinstance(pair, list) and len(pair) == 2)
