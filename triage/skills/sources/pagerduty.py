"""The PagerDuty source: incidents that are open, or that were created in the time range."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import chain, islice
from typing import Any
from urllib.parse import parse_qs

from triage.domain.clock import from_iso, to_iso
from triage.domain.events import Query, Record, SourceResult
from triage.domain.options import Option, make_secret_option, make_url_option, parse_text
from triage.domain.tools import Json, Tool, build_parameter_schema
from triage.http import Api, iter_pages, make_rate_limit_parser, translate_schema_errors
from triage.skills.base import Connection, Probe, Skill, SkillContext
from triage.skills.sources import queries
from triage.skills.sources.alert_records import build_alert_record
from triage.skills.sources.queries import build_source_result, get_first_field


def _parse_filters(value: Any) -> dict[str, list[str]]:
    filters = parse_qs(parse_text(value))
    if not filters or set(filters) - {"service_ids[]", "team_ids[]", "user_ids[]", "urgencies[]"}:
        raise ValueError("expected service_ids[], team_ids[], user_ids[] or urgencies[], as in a URL")
    return filters


TOKEN = make_secret_option(
    "pagerduty-api-token", "A PagerDuty REST API key.", "PAGERDUTY_API_KEY", "PAGERDUTY_API_TOKEN"
)
API_URL = make_url_option(
    "pagerduty-api-url", "PagerDuty's API URL.", "PAGERDUTY_API_URL", default="https://api.pagerduty.com"
)
QUERY = Option(
    "pagerduty-query", "Filters for incidents, such as team_ids[]=P1A2B3C.", _parse_filters, env=("PAGERDUTY_QUERY",)
)


def _parse_incident(incident: Json, end: datetime) -> Record:
    """Convert `incident` to a record. It has no rule, so its title, with variable parts masked, identifies it."""
    created_at = min(from_iso(incident["created_at"]), end)
    return build_alert_record(
        None,
        incident["title"],
        created_at if incident["status"] == "resolved" else end,
        severity=get_first_field(incident, ["urgency"]),
        service=get_first_field(incident, ["service.summary"]) or None,
        first_seen=created_at,
        url=incident.get("html_url"),
    )


@dataclass(frozen=True)
class PagerDutySource:
    api: Api
    extra_filters: dict[str, list[str]]

    def fetch(self, query: Query) -> SourceResult:
        start, end = queries.get_time_range(query)
        open_incidents = self._list_incidents({"statuses[]": ["triggered", "acknowledged"], "date_range": "all"})
        resolved = self._list_incidents({"statuses[]": ["resolved"], "since": to_iso(start), "until": to_iso(end)})
        with translate_schema_errors("PagerDuty"):
            incidents = {incident["id"]: incident for incident in chain(open_incidents, resolved)}
            records = [_parse_incident(incident, end) for incident in incidents.values()]
        return build_source_result(records, query, self.api.redact, alerts=True)

    def _list_incidents(self, filters: Json) -> Iterator[Json]:
        def fetch_page(offset: int | None) -> tuple[list[Json], int | None]:
            response = self.api.get(
                "/incidents", offset=offset, limit=100, time_zone="UTC", **filters, **self.extra_filters
            )
            return response["incidents"], (offset or 0) + len(response["incidents"]) if response["more"] else None

        return iter_pages(fetch_page)

    def list_recent_incidents(self, **times: str) -> list[Json]:
        since, until = map(to_iso, queries.parse_tool_time_range(times))
        incidents = self._list_incidents({"since": since, "until": until, "sort_by": "created_at:desc"})
        fields = ("title", "status", "urgency", "created_at", "resolved_at", "service.summary", "html_url")
        return [queries.get_present_fields(incident, fields) for incident in islice(incidents, 50)]


def connect(context: SkillContext) -> Connection:
    settings = context.settings
    headers = {"authorization": f"Token token={settings[TOKEN]}", "accept": "application/vnd.pagerduty+json;version=2"}
    hint = "PAGERDUTY_API_KEY must be a REST API key, not an integration key"
    limit = make_rate_limit_parser("ratelimit-reset", "seconds")
    api = context.create_api("PagerDuty", settings[API_URL], hint, headers=headers, rate_limit=limit)
    source = PagerDutySource(api, settings.get(QUERY) or {})
    tool = Tool(
        "pagerduty_list_incidents",
        "List up to 50 PagerDuty incidents, newest first.",
        build_parameter_schema(queries.TIME_PARAMETERS),
        source.list_recent_incidents,
        truncation_hint="Shorten the time range.",
    )
    return queries.build_connection(
        "PagerDuty",
        source,
        (tool,),
        (Probe("incidents.read", queries.build_request_check(source.list_recent_incidents)),),
    )


SKILL = Skill("pagerduty", "PagerDuty", (TOKEN, API_URL, QUERY), {"source": ((TOKEN,),)}, connect)
