"""The Better Stack source: logs from the SQL API and incidents from the Uptime API, each with its own credential."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cached_property
from itertools import chain
from typing import Any

from triage.domain.activity import Activity
from triage.domain.clock import from_iso
from triage.domain.error_details import ErrorDetails
from triage.domain.events import Group, Query, Record, SourceResult
from triage.domain.options import (
    Option,
    make_secret_option,
    make_url_option,
    parse_list,
    parse_positive_int,
    parse_text,
    parse_url,
)
from triage.domain.tools import Json, Tool, build_parameter_schema
from triage.errors import ConfigError, ServiceError, ToolError
from triage.http import Api, iter_pages, translate_schema_errors
from triage.skills.base import Connection, Probe, Skill, SkillContext
from triage.skills.sources import queries
from triage.skills.sources.alert_records import apply_service_labels, build_alert_record
from triage.skills.sources.betterstack.clickhouse import ClickHouseDialect, validate_sql
from triage.skills.sources.log_search.source import LogSearchSource
from triage.skills.sources.queries import build_source_result, get_first_field, pick_fields


def _parse_tables(value: Any) -> tuple[str, ...]:
    """Parse table names. The web UI shows t123456.shop, and SQL needs t123456_shop."""
    if not all(re.fullmatch(r"t[0-9]+[._]\w+", name, re.ASCII) for name in parse_list(value)):
        raise ValueError("expected tables with their team, such as t123456.shop")
    return tuple(name.replace(".", "_") for name in parse_list(value))


def _parse_ids(value: Any) -> tuple[int, ...]:
    return tuple(map(parse_positive_int, parse_list(value)))


def _parse_endpoint(value: Any) -> str:
    return parse_url(value if "://" in parse_text(value) else f"https://{parse_text(value)}")


TOKEN = make_secret_option(
    "betterstack-api-token", "A Better Stack API token, for incidents and sources.", "BETTERSTACK_API_TOKEN"
)
SOURCE_ID = Option(
    "betterstack-source-id",
    "Log sources' ids, as a comma list. Default: all.",
    _parse_ids,
    env=("BETTERSTACK_SOURCE_ID",),
)
TABLE = Option(
    "betterstack-table-name",
    "Log tables, such as t123456.shop, as a comma list. Default: those of the sources.",
    _parse_tables,
    env=("BETTERSTACK_TABLE_NAME",),
)
ENDPOINT = Option(
    "betterstack-query-endpoint",
    "The host of Better Stack's SQL connection.",
    _parse_endpoint,
    env=("BETTERSTACK_QUERY_ENDPOINT",),
    trust="guarded",
)
USERNAME = Option(
    "betterstack-query-username", "The SQL connection's user.", parse_text, env=("BETTERSTACK_QUERY_USERNAME",)
)
PASSWORD = make_secret_option(
    "betterstack-query-password", "The SQL connection's password.", "BETTERSTACK_QUERY_PASSWORD"
)
# Guarded, since SQL can send data to another host.
QUERY = Option(
    "betterstack-query",
    "An SQL condition that logs must also meet.",
    parse_text,
    None,
    ("BETTERSTACK_QUERY",),
    "guarded",
)
TELEMETRY_URL = make_url_option(
    "betterstack-telemetry-url",
    "The URL of Better Stack's Telemetry API.",
    "BETTERSTACK_TELEMETRY_URL",
    default="https://telemetry.betterstack.com",
)
UPTIME_URL = make_url_option(
    "betterstack-uptime-url",
    "The URL of Better Stack's Uptime API.",
    "BETTERSTACK_UPTIME_URL",
    default="https://uptime.betterstack.com",
)

_SQL_OPTIONS = (ENDPOINT, USERNAME, PASSWORD)
_UNAUTHORIZED_STATUSES = (401, 403)  # a token may be valid only for Telemetry


def _list_resources(api: Api, path: str, **params: Any) -> Iterator[Json]:
    def fetch_page(page_number: int | None) -> tuple[list[Json], int | None]:
        response = api.get(path, page=page_number, per_page=50, **params)
        return response["data"], (page_number or 1) + 1 if get_first_field(response, ["pagination.next"]) else None

    return iter_pages(fetch_page)


def _summarize_source(source: Json) -> Json:
    """Return selected fields of `source`, since it also contains the ingest token."""
    attributes = source["attributes"]
    table = f"t{str(attributes['team_id']).removeprefix('t')}_{attributes['table_name']}"
    return {"id": source["id"], "table": table} | pick_fields(
        attributes, "name", "platform", "data_region", "logs_retention"
    )


def _parse_incident(incident: Json, end: datetime) -> Record:
    attributes = incident["attributes"]
    rule = get_first_field(incident, ["relationships.monitor.data.id", "relationships.heartbeat.data.id"])
    record = build_alert_record(
        f"betterstack {rule} {attributes['name']}",
        ": ".join(filter(None, [attributes["name"], attributes.get("cause")])),
        min(from_iso(attributes["resolved_at"]), end) if attributes.get("resolved_at") else end,
        detail=attributes.get("url") or "",
        first_seen=min(from_iso(attributes["started_at"]), end),
    )
    metadata = (attributes.get("metadata") or {}).items()
    return apply_service_labels(
        record, {key.lower(): values[0].get("value") for key, values in metadata if values and isinstance(values, list)}
    )


@dataclass
class BetterStackSource:
    context: SkillContext

    def fetch(self, query: Query) -> SourceResult:
        source_result = self.logs.fetch(query) if self.has_logs else SourceResult()
        if not self.has_logs:
            source_result.notes.append(f"Skipped Better Stack's logs, which need {ENDPOINT.label} and its credentials.")
        if not self.has_token or (self.has_logs and query.is_backfill):  # the main query listed every incident
            return source_result
        try:
            incident_result = build_source_result(self.list_incidents(query), query, self.context.redact, alerts=True)
        except ServiceError as error:
            if not self.has_logs:
                raise
            queries.record_failure(source_result, "Better Stack's incidents", error, _UNAUTHORIZED_STATUSES)
            return source_result
        return replace(
            source_result,
            no_data_reason=None if incident_result.groups else source_result.no_data_reason,
            groups=source_result.groups + incident_result.groups,
            events=source_result.events + incident_result.events,
            notes=source_result.notes + incident_result.notes,
        )

    @property
    def can_count_activity(self) -> bool:
        return self.has_logs

    def count_activity(self, query: Query, service: str | None) -> Activity:
        return self.logs.count_activity(query, service)

    def fetch_details(self, group: Group, query: Query) -> ErrorDetails:
        return self.logs.fetch_details(group, query) if self.has_logs else ErrorDetails()

    @translate_schema_errors("Better Stack")
    def list_incidents(self, query: Query) -> list[Record]:
        """List the open incidents and those in the time range. The API filters by day, in the team's time zone."""
        start, end = queries.get_time_range(query)
        days = {"from": (start - timedelta(days=1)).date(), "to": (end + timedelta(days=1)).date()}
        api = self._create_api(UPTIME_URL)
        results = (_list_resources(api, "/api/v3/incidents", **filters) for filters in ({"resolved": "false"}, days))
        return [_parse_incident(incident, end) for incident in {item["id"]: item for item in chain(*results)}.values()]

    @property
    def has_logs(self) -> bool:
        return self.context.settings.is_set(PASSWORD)

    @property
    def has_token(self) -> bool:
        return self.context.settings.is_set(TOKEN)

    @cached_property
    def logs(self) -> LogSearchSource:
        return LogSearchSource(
            self._clickhouse, self.context.settings.get(QUERY) or "", self.context.redact, resumable=True
        )

    @cached_property
    def _clickhouse(self) -> ClickHouseDialect:
        settings = self.context.settings
        hint = "check BETTERSTACK_QUERY_USERNAME, BETTERSTACK_QUERY_PASSWORD and the region of the endpoint"
        api = self.context.create_api(
            "Better Stack", settings[ENDPOINT], hint, auth=(settings[USERNAME], settings[PASSWORD])
        )
        return ClickHouseDialect(api, lambda: self._tables)

    @cached_property
    def _tables(self) -> tuple[str, ...]:
        if configured_tables := self.context.settings.get(TABLE):
            return configured_tables
        sources = list(map(self.get_source, self.context.settings.get(SOURCE_ID) or ())) or self.list_sources()
        if not sources:
            raise ServiceError("Better Stack lists no log source for this token: check BETTERSTACK_API_TOKEN's team.")
        return _parse_tables([source["table"] for source in sources])

    def _create_api(self, url: Option[str]) -> Api:
        settings = self.context.settings
        hint = "BETTERSTACK_API_TOKEN must be a global token, or a team's for Uptime (incidents) or Telemetry (sources)"
        return self.context.create_api(
            "Better Stack", settings[url], hint, headers=queries.build_bearer_headers(settings[TOKEN])
        )

    def list_sources(self, name: str = "") -> list[Json]:
        sources = map(_summarize_source, _list_resources(self._create_api(TELEMETRY_URL), "/api/v2/sources"))
        return [source for source in sources if name.lower() in source.get("name", "").lower()]

    def get_source(self, id: int) -> Json:
        return _summarize_source(self._create_api(TELEMETRY_URL).get(f"/api/v2/sources/{id}")["data"])

    def get_source_fields(self, table: str = "") -> Json:
        recent = "SELECT raw FROM logs WHERE dt > now() - INTERVAL 1 DAY LIMIT 1000"
        keys = f"SELECT arrayJoin(JSONExtractKeys(raw)) AS field, count() AS lines FROM ({recent})"
        return self.run_query(f"{keys} GROUP BY field ORDER BY lines DESC", table=table)

    def run_query(self, query: str, source_id: int | None = None, table: str = "") -> Json:
        try:
            tables = _parse_tables(table or (self.get_source(source_id)["table"] if source_id else ""))
        except ValueError as error:
            raise ToolError(f"table: {error}.") from error
        problems: list[str] = []
        rows = self._clickhouse.run_sql(f"SELECT * FROM ({validate_sql(query)}) LIMIT 100", problems, tables)
        return {"rows": rows} | pick_fields({"incomplete": problems}, "incomplete")


def _build_source_tools(service: BetterStackSource) -> list[Tool]:
    name_schema = build_parameter_schema({"name?": "string: part of the name"})
    return [
        Tool("betterstack_list_sources", "List Better Stack's log sources.", name_schema, service.list_sources),
        Tool(
            "betterstack_get_source",
            "A log source's table.",
            build_parameter_schema({"id": "integer"}),
            service.get_source,
        ),
    ]


def _build_log_tools(service: BetterStackSource) -> list[Tool]:
    table = {"table?": "string: such as t123456_shop; default: those that are swept"}
    query = {"query": "string: a ClickHouse SELECT from `logs`, which has dt and raw (a JSON line)"}
    return [
        service.logs.build_search_tool(
            "betterstack_search_logs", "a ClickHouse condition, such as raw LIKE '%timed out%'", validate_sql
        ),
        Tool(
            "betterstack_get_source_fields",
            "The JSON fields of recent logs in Better Stack.",
            build_parameter_schema(table),
            service.get_source_fields,
        ),
        Tool(
            "betterstack_query",
            "Run SQL on Better Stack's logs, for up to 100 rows.",
            build_parameter_schema(
                query | table | ({"source_id?": "integer: instead of table"} if service.has_token else {})
            ),
            service.run_query,
            truncation_hint="Select fewer columns, aggregate, or add a LIMIT.",
        ),
    ]


def connect(context: SkillContext) -> Connection:
    settings, service = context.settings, BetterStackSource(context)
    missing = [option.label for option in _SQL_OPTIONS if not settings.is_set(option)]
    if missing and any(map(settings.is_set, (*_SQL_OPTIONS, TABLE, SOURCE_ID, QUERY))):
        raise ConfigError(
            f"Better Stack's API token cannot read logs: create an SQL connection, and set {' and '.join(missing)}."
        )
    tools, probes = [], []
    if service.has_logs:
        tools += _build_log_tools(service)
        probes.append(service.logs.build_probe("SQL connection"))
    if service.has_token:
        tools += _build_source_tools(service)
        optional_statuses = _UNAUTHORIZED_STATUSES if service.has_logs else ()
        probes.append(
            Probe("incidents", queries.build_request_check(lambda: service.list_incidents(Query()), optional_statuses))
        )
    return queries.build_connection("Better Stack", service, tools, probes)


SKILL = Skill(
    "betterstack",
    "Better Stack",
    (TOKEN, SOURCE_ID, TABLE, *_SQL_OPTIONS, QUERY, TELEMETRY_URL, UPTIME_URL),
    {"source": ((TOKEN,), (*_SQL_OPTIONS, TABLE))},
    connect,
)
