"""User-supplied input: a log file, a command's output, or a single alert."""

import json
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.sources.support import build_traceback, connect_source, get_counts_by_title, get_past_time
from triage.domain.events import Query
from triage.errors import ConfigError, DeadlineError, ServiceError

LOG = f"2020-01-02 03:04:05,000 ERROR Checkout failed\n{build_traceback()}\n2020-01-02 03:04:06,000 INFO Order placed\n"
FIRING = {"status": "firing", "labels": {"alertname": "HighErrorRate", "service": "shop", "severity": "warning"}}
SENTRY_FRAME = {"abs_path": "/app/cart.py", "lineno": 12, "function": "load_cart", "in_app": True}
SENTRY_EVENT = {
    "title": "KeyError: 'cart'",
    "issue_id": "1",
    "tags": [["environment", "production"]],
    "exception": {"values": [{"type": "KeyError", "value": "'cart'", "stacktrace": {"frames": [SENTRY_FRAME]}}]},
}
ALARM = {"AlarmName": "shop-5xx", "NewStateValue": "ALARM", "NewStateReason": "Threshold crossed: 7 > 5"}


def fetch_local_input(directory, timeout=60, query=None, **settings):
    env = {f"SWENY_{name.upper()}": value for name, value in settings.items()}
    return connect_source(env, timeout, directory).source.fetch(
        query or Query(get_past_time(hours=24), get_past_time())
    )


def fetch_alert(value, **query):
    return fetch_local_input(Path(), query=Query(get_past_time(hours=24), get_past_time(), **query), alert=value)


@pytest.mark.parametrize("setting", [{"log_file": "app.log"}, {"log_command": "cat app.log >&2"}], ids=str)
def test_reads_entire_log_unless_time_range_is_set(tmp_path, setting):
    (tmp_path / "app.log").write_text(LOG)
    (group,) = fetch_local_input(tmp_path, **setting).groups
    assert group.stack.frame.function == "load_cart"
    assert fetch_local_input(tmp_path, time_range="24h", **setting).groups == []


@pytest.mark.parametrize("wrap", [lambda logs: logs, lambda logs: {"logs": logs}], ids=["array", "object"])
def test_parses_json_log_file(tmp_path, wrap):
    common = {
        "timestamp": "2020-01-02T03:04:05Z",
        "message": "Payment failed",
        "attributes": {"stack": build_traceback()},
    }
    logs = [{"service": "shop", "level": "error"}, {"service": "shop", "status": "error"}]
    logs += [{"service": "mail", "level": "error"}, {"service": "shop", "level": "info"}]
    (tmp_path / "logs.json").write_text(json.dumps(wrap([common | log for log in logs]), indent=2))
    (group,) = fetch_local_input(tmp_path, query=Query(services=("shop",)), log_file="logs.json").groups
    assert (group.count, group.stack.exception_type) == (2, "KeyError")


def test_a_missing_file_fails_the_check(tmp_path):
    with pytest.raises(ConfigError, match=r"gone\.log cannot be read"):
        connect_source({"SWENY_LOG_FILE": "gone.log"}, directory=tmp_path).probes[0].run()


def test_command_receives_time_range(tmp_path):
    start, end = get_past_time(hours=2).replace(microsecond=0), get_past_time(hours=1).replace(microsecond=0)
    command = 'echo "$SWENY_START ERROR Payment failed"; echo "$SWENY_END ERROR Payment failed"'
    (group,) = fetch_local_input(tmp_path, query=Query(start, end), log_command=command).groups
    assert (group.first_seen, group.last_seen) == (start, end)


def test_failing_command_raises_redacted_error(tmp_path):
    assert get_counts_by_title(fetch_local_input(tmp_path, log_command="true")) == {}
    secret = "a-secret-" + "0123456789"
    with pytest.raises(ServiceError, match="status 3: denied for") as raised:
        fetch_local_input(tmp_path, log_command="echo denied for $SWENY_BOT_TOKEN; exit 3", bot_token=secret)
    assert secret not in str(raised.value)


def test_non_log_output_fails_probe(tmp_path):
    connection = connect_source({"SWENY_LOG_COMMAND": "echo No resources found"}, directory=tmp_path)
    assert [tool.name for tool in connection.tools] == ["log_command_search"]
    with pytest.raises(ServiceError, match="looks like a log"):
        connection.probes[0].run()


def test_timeout_kills_command_and_children(tmp_path):
    with pytest.raises(DeadlineError, match="must not follow"):
        fetch_local_input(tmp_path, timeout=0.3, log_command="(sleep 0.6; touch survived) & sleep 60")
    time.sleep(0.7)
    assert not (tmp_path / "survived").exists()


@pytest.mark.parametrize(
    ("payload", "title", "service"),
    [
        ("Checkout is down", "Checkout is down", None),
        ("[FIRING:1] Checkout is down", "Checkout is down", None),
        (build_traceback(), "KeyError in load_cart", None),
        ({"status": "firing", "alerts": [FIRING, FIRING | {"status": "resolved"}]}, "HighErrorRate", "shop"),
        ({"action": "alert", "client_payload": {"alerts": [FIRING]}}, "HighErrorRate", "shop"),
        ({"Type": "Notification", "Message": json.dumps(ALARM)}, "shop-5xx", None),
        ({"title": "Load is high", "alert_id": "7", "tags": "env:prod,service:shop"}, "Load is high", "shop"),
        ({"event": {"data": {"title": "Site is down", "service": {"summary": "shop"}}}}, "Site is down", "shop"),
        ({"action": "triggered", "data": {"event": SENTRY_EVENT}}, "KeyError in load_cart", None),
        ({"message": "Payment failed", "service": "shop", "stack": build_traceback()}, "KeyError in load_cart", "shop"),
        ({"message": "Payment failed", "error": {"stack": build_traceback()}}, "KeyError in load_cart", None),
        ({"check": "disk", "value": "full"}, "disk", None),
    ],
    ids=lambda value: str(value)[:25],
)
def test_alert_fingerprint_ignores_text_formatting(payload, title, service):
    text = payload if isinstance(payload, str) else json.dumps(payload, indent=2)
    (group,) = fetch_alert(text).groups
    assert (group.count, group.service) == (1, service)
    assert title in group.title
    assert group.level in ("warning", "error")
    for variant in (
        text.replace("\n", "\r\n"),
        text.replace("\n", "\r"),
        f"```json\n{text}\n```",
        f"\ufeff{text}\n",
        f"\n  {text}\n\n",
    ):
        assert fetch_alert(variant).groups[0].fingerprints == group.fingerprints


def test_an_alarm_keeps_its_fingerprint_when_its_reason_changes():
    changed_alarm = ALARM | {"NewStateReason": "No data was received"}
    assert (
        fetch_alert(json.dumps(ALARM)).groups[0].fingerprints
        == fetch_alert(json.dumps(changed_alarm)).groups[0].fingerprints
    )


@pytest.mark.parametrize(
    "payload",
    [
        {"alerts": [FIRING | {"status": "resolved"}]},
        ALARM | {"NewStateValue": "OK"},
        {"title": "Load is high", "alert_transition": "Recovered"},
    ],
)
def test_resolved_alert_produces_no_group(payload):
    source_result = fetch_alert(json.dumps(payload))
    assert (source_result.groups, source_result.notes) == ([], ["The alert is already resolved."])


def test_excludes_alert_from_other_service_or_environment():
    staging = json.dumps({"labels": FIRING["labels"] | {"env": "staging"}})
    assert "staging" in fetch_alert(staging).notes[0]
    assert fetch_alert(staging, environment="staging", services=("mail",)).groups == []
    assert len(fetch_alert(staging, environment="staging").groups) == 1


@pytest.mark.parametrize("payload", ["null", "{}", "[]", '{"alerts": []}'])
def test_rejects_empty_payload(payload):
    with pytest.raises(ConfigError, match="contains no alert"):
        fetch_alert(payload)


def test_rejects_truncated_json():
    with pytest.raises(ConfigError, match=r"not valid JSON.*line 1"):
        fetch_alert(json.dumps(FIRING)[:-9])


def test_importing_sources_loads_no_heavy_modules():
    code = "import sys, triage.skills.sources; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"httpx", "boto3", "botocore", "msgspec", "pydantic", "triage.logs"} & set(modules)


@pytest.mark.parametrize("provider", ["honeycomb", "vercel", "opsgenie"])
def test_rejects_unsupported_provider_with_hint(provider):
    with pytest.raises(ConfigError, match=r"log-command.*alert.*mcp-servers-json"):
        connect_source({"SWENY_OBSERVABILITY_PROVIDER": provider})
