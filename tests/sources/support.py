"""Every source with its fake server, and the data that the shared suites need about each."""

from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from tests.fakes import proxies
from tests.fakes.betterstack import FakeBetterStack, FakeIncidents
from tests.fakes.cloudwatch import FakeCloudWatch
from tests.fakes.datadog import FakeDatadog
from tests.fakes.loki import FakeLoki
from tests.fakes.newrelic import FakeNewRelic
from tests.fakes.pagerduty import FakePagerDuty
from tests.fakes.sentry import FakeSentry
from tests.fakes.splunk import FakeSplunk
from tests.support import make_skill_context
from triage.domain.events import Query
from triage.redact import Redactor
from triage.settings import list_all_options
from triage.skills import registry


def build_traceback(function="load_cart", error="KeyError: 'cart-{n}'", module="cart"):
    return (
        "Traceback (most recent call last):\n"
        '  File "/app/shop/views.py", line 31, in checkout\n'
        "    total = price(request)\n"
        f'  File "/app/shop/{module}.py", line 12, in {function}\n'
        "    return table[key]\n"
        f"{error}"
    )


# What sentry-sdk, @sentry/node, ddtrace, ecs-logging, pino and OpenTelemetry sent or wrote for small programs.
SDK_OUTPUT = Path(__file__).parent / "sdk_output"


def parametrize_source(name):
    """Parametrize tests with the source `name`, for the `service` fixture."""
    return pytest.mark.parametrize("name", [name])


def get_past_time(**duration):
    return datetime.now(UTC) - timedelta(**duration)


def connect_source(env, timeout=120, directory=Path()):
    """Connect to the single source that `env` configures, selected as in a real run."""
    values = {option: env[name] for option in list_all_options() for name in option.variables if name in env}
    context = make_skill_context(directory, values, timeout, env)
    secrets = [value for option, value in values.items() if option.trust == "secret"]
    context = replace(context, redact=Redactor([*secrets, *(env[name] for name in env if name.startswith("AWS_SE"))]))
    (skill,) = [
        selection.skill for selection in registry.select_skills(context.settings) if "source" in selection.roles
    ]
    return skill.connect(context)


def fetch_errors(env, hours=24, **query):
    return connect_source(env).source.fetch(Query(get_past_time(hours=hours), get_past_time(), **query))


def fetch_top_group_details(env, hours=24):
    """Return the largest group of a sweep, and its details."""
    source, query = connect_source(env).source, Query(get_past_time(hours=hours), get_past_time())
    group = source.fetch(query).groups[0]
    return group, source.fetch_details(group, query)


def call_tool(env, tool, /, **arguments):
    return next(candidate for candidate in connect_source(env).tools if candidate.name == tool).run(**arguments)


def get_counts_by_title(source_result):
    assert not source_result.problems
    return {group.title: group.count for group in source_result.groups}


def list_services(source_result):
    assert not source_result.problems
    return sorted(group.service or "" for group in source_result.groups)


@dataclass(frozen=True)
class SourceCase:
    server_class: type
    filter_env: dict = field(default_factory=dict)  # a user query that selects only the service `billing`
    partial_response: object = None  # an HTTP 200 body that reports a partial failure
    unsupported_fields: tuple = ()  # fields that its events cannot have


_ELASTIC_FILTER_ENV = {"ELASTIC_QUERY": "service.name:billing OR service.name:nobody"}
_SHARD_FAILED = {"timed_out": False, "_shards": {"failures": [{"reason": {"reason": "trouble"}}]}, "hits": {"hits": []}}
LOG_SERVICES = {
    "datadog": SourceCase(
        FakeDatadog,
        {"DD_QUERY": "service:billing OR service:nobody"},
        {"data": [], "meta": {"status": "done", "warnings": [{"detail": "trouble"}]}},
    ),
    "betterstack": SourceCase(
        FakeBetterStack,
        {"BETTERSTACK_QUERY": "raw LIKE '%billing%' OR raw = ''", "BETTERSTACK_TABLE_NAME": "t123.shop"},
        '{"micros": "1", "raw": "{}", "origin": "t"}\nCode: 241. DB::Exception: trouble\n',
    ),
    "loki": SourceCase(
        FakeLoki,
        {"LOKI_QUERY": '{service_name="billing"}'},
        {"status": "success", "warnings": ["trouble"], "data": {"resultType": "streams", "result": []}},
    ),
    "newrelic": SourceCase(
        FakeNewRelic,
        {"NR_QUERY": "entity.name = 'billing' OR entity.name = 'nobody'", "NR_ACCOUNT_ID": "42"},
        {"data": {"actor": {"account": {"nrql": {"results": []}}}}, "errors": [{"message": "trouble"}]},
    ),
    "opensearch": SourceCase(proxies.OpenSearch, _ELASTIC_FILTER_ENV, _SHARD_FAILED),
    "opensearch-ecs": SourceCase(proxies.OpenSearchWithEcs, _ELASTIC_FILTER_ENV, _SHARD_FAILED),
    "cloudwatch": SourceCase(
        FakeCloudWatch,
        {"CLOUDWATCH_QUERY": "@log like /billing/ or @log like /nobody/"},
        {"logGroups": [{"logGroupName": "/ecs/shop"}], "queryId": "1", "status": "trouble", "results": []},
    ),
    "splunk": SourceCase(
        FakeSplunk,
        {"SPLUNK_QUERY": 'service="billing"'},
        {"messages": [{"type": "WARN", "text": "trouble"}], "results": []},
    ),
}
CASES = LOG_SERVICES | {
    "sentry": SourceCase(FakeSentry, {"SENTRY_QUERY": "invoice"}),
    "prometheus": SourceCase(
        proxies.Prometheus,
        {"PROMETHEUS_QUERY": '{service="billing"}'},
        {"status": "success", "warnings": ["trouble"], "data": {"result": []}},
    ),
    "alertmanager": SourceCase(proxies.Alertmanager, {"ALERTMANAGER_QUERY": 'service="billing"'}),
    "pagerduty": SourceCase(
        FakePagerDuty, {"PAGERDUTY_QUERY": "team_ids[]=billing"}, unsupported_fields=("environment",)
    ),
    "betterstack-incidents": SourceCase(FakeIncidents, unsupported_fields=("level",)),
}
