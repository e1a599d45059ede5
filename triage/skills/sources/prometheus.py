"""The Prometheus source: alerts that fired in the time range, and a tool for metrics."""

from dataclasses import dataclass, replace
from typing import Any

from triage.domain.events import Query, Record, SourceResult
from triage.domain.options import Option, make_secret_option, make_url_option, parse_text
from triage.domain.tools import Json, Tool, build_parameter_schema
from triage.errors import ServiceError
from triage.http import Api, translate_schema_errors
from triage.skills.base import Connection, Probe, Skill, SkillContext
from triage.skills.sources import queries
from triage.skills.sources.alert_records import parse_labelled_alert
from triage.skills.sources.queries import build_source_result, from_millis

URL = make_url_option("prometheus-url", "Prometheus's URL.", "PROMETHEUS_URL")
TOKEN = make_secret_option("prometheus-token", "A bearer token for Prometheus.", "PROMETHEUS_TOKEN")
QUERY = Option(
    "prometheus-query",
    'Label matchers that alerts must match, such as team="shop".',
    parse_text,
    env=("PROMETHEUS_QUERY",),
)


@dataclass(frozen=True)
class PrometheusSource:
    api: Api
    extra_matchers: str

    def fetch(self, query: Query) -> SourceResult:
        """Read the ALERTS series, since the alerts endpoint returns only the current state."""
        start, end = (time.timestamp() for time in queries.get_time_range(query))
        step = max(15, int(end - start) // 1440)
        firing = f'max_over_time(ALERTS{{alertstate="firing",{self.extra_matchers.strip("{}")}}}[{step}s])'
        with translate_schema_errors("Prometheus"):
            response = self._query_range(firing, end - max(0, (end - start) // step - 1) * step, end, step)
            series_list = response["data"]["result"]
            active_alerts = self._fetch_active_alerts() if series_list else []
            records = [_build_record(series, active_alerts) for series in series_list]
        source_result = build_source_result(records, replace(query, start=None, end=None), self.api.redact, alerts=True)
        source_result.problems += [
            f"Prometheus returned partial results: {warning}" for warning in response.get("warnings", ())
        ]
        return source_result

    def _fetch_active_alerts(self) -> list[Json]:
        """Fetch the active alerts, which have their rule's summary. Metric stores such as Thanos may return 404."""
        response = self.api.request("GET", "/alerts", allow=(404,))
        return [] if response.status == 404 else list(response.json()["data"]["alerts"])

    def _query_range(self, promql: str, start: float, end: float, step: int) -> Any:
        since, until = (from_millis(round(seconds * 1000)).isoformat() for seconds in (start, end))
        response = self.api.get("/query_range", query=promql, start=since, end=until, step=f"{step}s")
        if response["status"] != "success":
            raise ServiceError(f"Prometheus rejected the query: {self.api.redact(response['error'])}")
        return response

    def query_metrics(self, query: str, **times: str) -> list[Json]:
        start, end = (time.timestamp() for time in queries.parse_tool_time_range(times))
        step = max(15, int(end - start) // 300)
        series_list = self._query_range(query, end - (end - start) // step * step, end, step)["data"]["result"]
        return [
            {"labels": series["metric"], "points": queries.reduce_series(series.get("values", ()))}
            for series in series_list
        ]


def _build_record(series: Json, active_alerts: list[Json]) -> Record:
    labels = {name: value for name, value in series["metric"].items() if name != "alertstate"}
    alert = next((alert for alert in active_alerts if alert["labels"].items() <= labels.items()), {})
    since, last_seen = (from_millis(series["values"][index][0] * 1000) for index in (0, -1))
    return parse_labelled_alert(alert | {"labels": labels}, since, last_seen)


def connect(context: SkillContext) -> Connection:
    settings = context.settings
    headers = queries.build_bearer_headers(settings.get(TOKEN))
    api = context.create_api("Prometheus", f"{settings[URL]}/api/v1", "check PROMETHEUS_TOKEN", headers=headers)
    source = PrometheusSource(api, settings.get(QUERY) or "")
    tool = Tool(
        "prometheus_query",
        "Read a PromQL expression over time.",
        build_parameter_schema(
            {"query": "string: such as sum(rate(http_requests_total[5m]))", **queries.TIME_PARAMETERS}
        ),
        source.query_metrics,
        truncation_hint="Add label matchers, or aggregate with sum or topk.",
    )
    probe = Probe("alerts and metrics", queries.build_request_check(lambda: source.fetch(Query())))
    return queries.build_connection("Prometheus", source, (tool,), (probe,))


SKILL = Skill("prometheus", "Prometheus", (URL, TOKEN, QUERY), {"source": ((URL,),)}, connect)
