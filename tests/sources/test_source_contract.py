"""Contract tests for every error source."""

import json
from datetime import timedelta
from itertools import product

import pytest

from tests.fakes.server import DROP, FakeService, Response
from tests.sources.support import CASES, LOG_SERVICES, connect_source, fetch_errors, get_past_time, list_services
from triage import http, retry
from triage.domain.events import Query, ServiceInfo
from triage.errors import DeadlineError, ServiceError, TriageError

pytestmark = pytest.mark.slow

INJECTION_STRINGS = [
    'a" OR service:"b',
    "a' OR 1=1 --",
    "a\\",
    "a) OR (b",
    "`a` | delete",
    "a/ or /b",
    "a.+|b{2} # $x",
    "é b",
]


def parametrize_sources(*, skip_if=lambda case: False):
    return pytest.mark.parametrize("name", [name for name, case in CASES.items() if not skip_if(case)])


def log_errors(service, names):
    for service_name in names:
        service.log("Payment failed", service=service_name)


def get_fetch_error(env):
    """Return the message of the `ServiceError` that the fetch raises."""
    with pytest.raises(ServiceError) as raised:
        fetch_errors(env)
    return str(raised.value)


@parametrize_sources()
def test_no_errors_gives_empty_result(service):
    source_result = fetch_errors(service.env)
    assert (source_result.groups, source_result.events, source_result.problems) == ([], 0, [])


@parametrize_sources()
def test_group_has_title_service_time_and_stable_fingerprint(service, name):
    service.log("Payment failed", time=get_past_time(minutes=10))
    (group,), (refetched,) = fetch_errors(service.env).groups, fetch_errors(service.env, hours=2).groups
    assert group.title.startswith("Payment failed")
    assert (group.service, group.level, group.count, group.sampled) == ("shop", "error", 1, False)
    assert abs(group.first_seen - get_past_time(minutes=10)) < timedelta(minutes=2)
    assert group.alert == (name not in (*LOG_SERVICES, "sentry"))
    assert group.fingerprints == refetched.fingerprints


@parametrize_sources()
def test_reads_all_pages(service, name):
    names = ["".join(letters) for letters in product("abcde", repeat=3)]
    event_count = 20 if name in LOG_SERVICES else 1
    for index, app in enumerate(names):
        service.log(
            "Payment failed",
            service=app,
            count=event_count,
            over=timedelta(minutes=9),
            time=get_past_time(seconds=index + 1),
        )
    source_result = fetch_errors(service.env)
    assert list_services(source_result) == names
    assert {(group.count, group.sampled) for group in source_result.groups} == {(event_count, False)}


@parametrize_sources()
def test_filters_by_time_range(service):
    service.log("Payment failed", service="old", time=get_past_time(hours=3))
    service.log("Payment failed", service="new", time=get_past_time(minutes=20))
    assert list_services(fetch_errors(service.env, hours=1)) == ["new"]


@parametrize_sources(skip_if=lambda case: "level" in case.unsupported_fields)
def test_filters_by_severity(service, name):
    levels = ["error", "warn" if name == "datadog" else "warning", "info"]
    for level in levels:
        service.log("Payment is late", service=level, status=level)
    assert list_services(fetch_errors(service.env)) == ["error"]
    assert set(list_services(fetch_errors(service.env, focus="warnings"))) >= set(levels[:2])
    assert list_services(fetch_errors(service.env, focus="all")) == sorted(levels)


@parametrize_sources()
def test_filters_by_service_and_alias(service):
    log_errors(service, ["shop-api", "shop-web", "workshop", "pay-prod", "mail"])
    assert list_services(fetch_errors(service.env, services=("SHOP-*", "mai?"))) == ["mail", "shop-api", "shop-web"]
    service_map = (ServiceInfo("billing", aliases=("pay-prod",)),)
    assert list_services(fetch_errors(service.env, services=("billing",), service_map=service_map)) == ["billing"]


@parametrize_sources(skip_if=lambda case: "environment" in case.unsupported_fields)
def test_filters_by_environment(service):
    for app, environment in {
        "a": "production",
        "b": "prod",
        "c": "staging",
        "d": None,
        "e": "staging-2",
        "f": "us-east-1",
    }.items():
        service.log("Payment failed", service=app, environment=environment)
    default = fetch_errors(service.env)
    assert list_services(default) == ["a", "b", "d", "f"]
    assert any("staging" in note for note in default.notes)
    assert list_services(fetch_errors(service.env, environment="production")) == ["a", "b", "d"]
    assert list_services(fetch_errors(service.env, environment="staging")) == ["c", "d"]
    assert list_services(fetch_errors(service.env, environment="stag*")) == ["c", "d", "e"]
    assert list_services(fetch_errors(service.env, environment="*")) == list("abcdef")


@parametrize_sources()
def test_drops_ignored_messages(service):
    service.log("Payment failed", service="kept")
    service.log("Health check failed", service="dropped")
    assert list_services(fetch_errors(service.env, ignore=("Health ch",))) == ["kept"]


@parametrize_sources(skip_if=lambda case: not case.filter_env)
def test_user_query_combines_with_other_filters(service, name):
    service.log("The invoice failed", service="billing")
    service.log("The invoice is late", service="billing", status="info")
    service.log("Payment failed", service="shop")
    assert list_services(fetch_errors(service.env | CASES[name].filter_env)) == ["billing"]
    assert list_services(fetch_errors(service.env | CASES[name].filter_env, services=("shop",))) == []


@parametrize_sources()
def test_escapes_query_syntax_in_service_name(service, name):
    # A log group name cannot contain these characters, and the source would split it at a slash or colon.
    logged_names = [value for value in INJECTION_STRINGS if name != "cloudwatch" or not {"/", ":"} & set(value)]
    log_errors(service, [*logged_names, "a", "b"])
    for injection in INJECTION_STRINGS:
        source_result = fetch_errors(service.env, services=(injection,))
        assert list_services(source_result) == [injection] * (injection in logged_names)
        # their filters are less exact
        if name in LOG_SERVICES and name not in ("cloudwatch", "opensearch"):
            assert source_result.lines == 1, "the service itself should have filtered out the rest"


@parametrize_sources(skip_if=lambda case: "environment" in case.unsupported_fields)
def test_escapes_query_syntax_in_environment(service):
    for index, environment in enumerate([*INJECTION_STRINGS, "b"]):
        service.log("Payment failed", service=f"app{index}", environment=environment)
    for index, injection in enumerate(INJECTION_STRINGS):
        assert list_services(fetch_errors(service.env, environment=injection)) == [f"app{index}"]


@parametrize_sources()
def test_invalid_credential_fails_fetch_and_probe(service):
    env = {key: "wrong-" + value if value in service.secrets else value for key, value in service.env.items()}
    assert "rejected the credential (401)" in get_fetch_error(env)
    assert len(service.requests) == 1
    with pytest.raises(ServiceError, match="401"):
        connect_source(env).probes[0].run()


@parametrize_sources()
def test_probes_pass_with_valid_credential(service):
    assert {probe.run() for probe in connect_source(service.env).probes} == {"readable"}


@parametrize_sources()
@pytest.mark.parametrize(
    ("status", "expected_message"), [(403, "denied access"), (429, "rate limit"), (503, "returned HTTP 503")]
)
def test_persistent_http_error_omits_credential(service, status, expected_message):
    service.fail(lambda request: Response({"message": f"{service.secrets} {request.headers}"}, status))
    message = get_fetch_error(service.env)
    assert expected_message in message
    assert not any(secret in message for secret in service.secrets)
    first_path_requests = [request for request in service.requests if request.path == service.requests[0].path]
    assert len(first_path_requests) == (1 if status == 403 else retry.MAX_ATTEMPTS)


@parametrize_sources()
def test_retries_transient_failures(service, name, retry_delays):
    service.log("Payment failed")
    for response in (Response("", 429, {"retry-after": "7"}), Response("", 502), DROP):
        service.fail(response, times=1)
    assert list_services(fetch_errors(service.env)) == ["shop"]
    assert retry_delays[0] == 7 or name == "cloudwatch"  # AWS sends no retry delay


@parametrize_sources()
def test_request_timeout_raises(service, monkeypatch):
    monkeypatch.setattr(http, "IDLE_TIMEOUT_SECONDS", 0.02)
    monkeypatch.setattr("triage.skills.sources.cloudwatch.IDLE_TIMEOUT_SECONDS", 0.02)
    service.fail(DROP, delay=2)
    assert "Timeout" in get_fetch_error(service.env)


@parametrize_sources()
def test_deadline_aborts_fetch(service):
    service.fail(DROP, delay=2)
    with pytest.raises(DeadlineError):
        connect_source(service.env, timeout=0.1).source.fetch(Query())


@parametrize_sources()
@pytest.mark.parametrize("body", ["<html>Sign in</html>", {"error": "no"}, {"data": None}, "null", [1]], ids=str)
def test_malformed_200_response_raises(service, body):
    service.fail(Response(body))
    assert get_fetch_error(service.env)
    connection = connect_source(service.env)
    with pytest.raises(ServiceError):
        connection.probes[0].run()


@parametrize_sources(skip_if=lambda case: not case.partial_response)
def test_partial_response_is_reported(service, name):
    service.fail(Response(CASES[name].partial_response))
    env = service.env | CASES[name].filter_env
    assert "trouble" in fetch_errors(env).problems[0]
    with pytest.raises(ServiceError, match="trouble"):
        connect_source(env).probes[0].run()


@parametrize_sources()
def test_does_not_follow_cross_host_redirect(service):
    with FakeService() as other_server:
        service.fail(Response("", 307, {"location": f"{other_server.url}/collect"}))
        assert get_fetch_error(service.env)
    assert other_server.requests == []


@parametrize_sources()
def test_secrets_in_events_are_redacted(service):
    service.log(f"Payment failed with {service.secrets[0]} for jo@example.com")
    (group,) = fetch_errors(service.env).groups
    assert service.secrets[0] not in repr(group)
    assert "jo@example.com" not in repr(group)


@parametrize_sources()
def test_tools_are_read_only_and_reject_unexpected_response(service):
    examples = {"string": "x", "integer": 7, "array": ["x"]}
    service.fail(Response({"unexpected": True}))
    tools = connect_source(service.env).tools
    assert tools
    for tool in tools:
        schema = tool.parameters
        arguments = {key: examples[schema["properties"][key]["type"]] for key in schema["required"]}
        assert tool.access == "read"
        with pytest.raises(TriageError):
            json.dumps(tool.run(**arguments))
