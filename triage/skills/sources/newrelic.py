"""The New Relic source: logs and APM transaction errors, read with NRQL."""

import json
import re
from base64 import b64decode
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from triage.domain.events import Record
from triage.domain.log_fields import EXCEPTION_TYPE_FIELDS
from triage.domain.options import (
    Option,
    make_choice_parser,
    make_secret_option,
    make_url_option,
    parse_positive_int,
    parse_text,
)
from triage.domain.tools import Json, Tool, build_parameter_schema
from triage.errors import ConfigError, ServiceError
from triage.http import Api
from triage.skills.base import Connection, Skill, SkillContext
from triage.skills.sources import queries
from triage.skills.sources.log_search.dialect import SEARCHABLE_STACK_FIELDS, SearchHit, SearchScope, get_stack_fields
from triage.skills.sources.log_search.error_filters import TERMINATION_REGEX, build_line_regex
from triage.skills.sources.log_search.patterns import FrequentPattern, build_glob_regex
from triage.skills.sources.log_search.source import LogSearchSource
from triage.skills.sources.queries import from_millis, get_first_field, get_present_fields, quote_string

API_KEY = make_secret_option("newrelic-api-key", "A New Relic user key.", "NR_API_KEY")
ACCOUNT = Option(
    "newrelic-account-id", "The New Relic account. Default: the only one.", parse_positive_int, env=("NR_ACCOUNT_ID",)
)
REGION = Option(
    "newrelic-region", "us, eu or jp.", make_choice_parser("us", "eu", "jp"), "us", ("NR_REGION",), "guarded"
)
API_URL = make_url_option("newrelic-api-url", "NerdGraph's URL. Default: the region's.", "NR_API_URL")
QUERY = Option("newrelic-query", "An NRQL condition that events must also meet.", parse_text, env=("NR_QUERY",))

_NRQL = "query($id: Int!, $q: Nrql!) { actor { account(id: $id) { nrql(query: $q, timeout: 25) { results } } } }"
# Queries have a length limit, so only the common field names are searched.
_SERVICES = ("service.name", "entity.name", "appName", "service")
_ENVIRONMENTS = ("environment", "env", "deployment.environment.name", "deployment.environment")
_LEVELS = ("level", "log.level", "levelname", "level_name", "record.level.name", "severity.text")
_TEXTS = ("message", "msg", "error.class", "error.message")
_STACKS = ("error.stack", "err.stack", "exception.stacktrace", "stack_trace", "stack", "exc_info")

MAX_QUERY_LENGTH = 4096
QUERY_LENGTH_MARGIN = 500  # a pattern's size is only an estimate
MAX_VALUE_LENGTH = 4094  # New Relic stores the rest of a value in a blob
MAX_BLOBS_PER_QUERY = 20  # New Relic's limit
MAX_BLOB_QUERIES = 5


def _match_regex(name: str, regex: str) -> str:
    return f"`{name}` RLIKE r'{regex}'"


def _match_unset(names: tuple[str, ...]) -> str:
    return "(" + " AND ".join(f"`{name}` IS NULL" for name in names) + ")"


def _build_name_filter(names: tuple[str, ...], globs: list[str]) -> str:
    return (
        "(" + " OR ".join([*(_match_regex(name, build_glob_regex(globs)) for name in names), _match_unset(names)]) + ")"
    )


def _build_pattern_filter(pattern: FrequentPattern) -> str:
    """Build a condition for `pattern` that is never null, since `NOT` would then drop the event too."""
    terms = []
    for name, value in pattern.labels.items():
        text = quote_string(value, "'")
        equals = f"IN ({text}, {value})" if value.isdecimal() else f"= {text}"
        terms.append(f"`{name}` IS NOT NULL AND `{name}` {equals}")
    for name, text_pattern in pattern.texts.items():
        terms.append(
            f"`{name}` IS NOT NULL AND {_match_regex(name, text_pattern.regex)}"
            if text_pattern.template
            else f"`{name}` IS NULL"
        )
    return f"({' AND '.join(terms)})"


def _build_severity_filter(scope: SearchScope) -> str:
    levels = queries.get_level_names(scope.query)
    names = [level for level in levels if not level.isdecimal()]
    numbers = [level for level in levels if level.isdecimal()]
    alternatives = [_match_regex(name, build_glob_regex(names)) for name in _LEVELS]
    alternatives += [f"`level` IN ({', '.join(numbers)})", "`error.class` IS NOT NULL"]
    if not scope.by_level_only:
        # a warning may contain a crash
        has_no_clear_level = f"({_match_unset(_LEVELS)} OR {_match_regex('level', '(?i:warn.*)')})"
        alternatives.append(
            f"({has_no_clear_level} AND {_match_regex('message', f'(?s).*(?:{build_line_regex(scope.query)}).*')})"
        )
        alternatives.append(_match_regex("message", f"(?s).*{TERMINATION_REGEX}.*"))
    return f"({' OR '.join(alternatives)})"


def _build_where_clause(scope: SearchScope) -> str:
    query, terms = scope.query, ["`error.expected` IS NOT TRUE"]
    if query.focus != "all" and not scope.required_pattern:  # the pattern includes its level
        terms.append(_build_severity_filter(scope))
    if globs := queries.get_service_globs(query):
        terms.append(_build_name_filter(_SERVICES, globs))
    if environments := queries.get_environment_globs(query):
        terms.append(_build_name_filter(_ENVIRONMENTS, environments))
    if scope.extra_filter:
        terms.append(f"({scope.extra_filter})")
    terms += [f"NOT {_build_pattern_filter(pattern)}" for pattern in scope.excluded_patterns]
    if scope.required_pattern:
        terms.append(_build_pattern_filter(scope.required_pattern))
    return f"WHERE {' AND '.join(terms)} SINCE {scope.start} UNTIL {scope.end}"


def _parse_hit(event: Json, full_values: dict[str, str]) -> SearchHit:
    """Parse `event`. `full_values` replace its truncated values in the record; queries match the truncated ones."""
    texts = {name: get_first_field(event, [name]) for name in _TEXTS} | get_stack_fields(event, _STACKS)
    fields = event | full_values
    if texts["error.class"] and not texts["message"]:  # an APM error
        fields["message"] = f"{texts['error.class']}: {texts['error.message']}"
    is_plain_line = get_present_fields(event, (*_TEXTS, *SEARCHABLE_STACK_FIELDS, *EXCEPTION_TYPE_FIELDS)).keys() == {
        "message"
    }
    record = Record(
        fields["message"] if is_plain_line else _unflatten_event(fields),
        from_millis(event["timestamp"]),
        service=get_first_field(event, _SERVICES) or None,
        level=get_first_field(event, _LEVELS) or ("error" if texts["error.class"] else None),
        environment=get_first_field(event, _ENVIRONMENTS) or None,
        release=get_first_field(event, ["service.version", "tags.releaseTag"]) or None,
        stream=str(get_present_fields(event, (*_SERVICES, "hostname", "pod_name", "filePath"))),
    )
    tags = get_present_fields(event, event.keys() - texts.keys())
    has_only_message = get_present_fields(event, ("message", "error.class", "error.stack", "stack")).keys() == {
        "message"
    }
    legacy_record = replace(record, body=texts["message"]) if has_only_message and not is_plain_line else None
    return SearchHit(record, get_present_fields(event, _SERVICES + _ENVIRONMENTS + _LEVELS), texts, tags, legacy_record)


def _unflatten_event(event: Json) -> Json:
    """Rebuild the logged JSON. New Relic stores objects as dotted names, and lists as text."""
    root: Json = {}
    for name, value in sorted(event.items(), reverse=True):  # `a.b` before `a`, so `a` cannot replace it
        *parents, leaf_name = name.split(".")
        node = root
        for parent in parents:
            node = node.setdefault(parent, {})
        if isinstance(value, str) and value.startswith(('["', "[{")):
            value = queries.parse_json_fields(f'{{"list": {value}}}').get("list", value)
        node.setdefault(leaf_name, value)
    return root | get_present_fields(event, ["message", *_LEVELS])


def _find_truncated_field(event: Json) -> str | None:
    """Return the name of the stack or message field that is truncated in `event`, if any."""
    for name, value in get_present_fields(event, (*SEARCHABLE_STACK_FIELDS, "message")).items():
        if len(value) >= MAX_VALUE_LENGTH:
            return name
    return None


def _compute_signature(event: Json) -> str:
    """Return a signature that is equal for events whose searchable fields differ only in numbers."""
    return re.sub(r"\d+", "0", str(get_present_fields(event, (*_SERVICES, *_TEXTS, *SEARCHABLE_STACK_FIELDS))))


@dataclass
class NewRelicDialect:
    api: Api
    account: int | None
    blob_query_count: int = 0
    suffixes_by_signature: dict[str, str] = field(default_factory=dict)
    max_exclusion_length: int = 0  # what the latest query's other filters leave
    name = "New Relic"

    def fetch_hits(self, scope: SearchScope) -> list[SearchHit]:
        self.max_exclusion_length = (
            MAX_QUERY_LENGTH
            - QUERY_LENGTH_MARGIN
            - len(self._from_clause + _build_where_clause(replace(scope, excluded_patterns=())))
        )
        nrql = f"SELECT * {self._from_clause} {_build_where_clause(scope)} ORDER BY timestamp DESC LIMIT {scope.limit}"
        events = self._run_nrql(nrql, scope.problems)
        # Entries read at all levels are only context, so truncated values suffice.
        suffixes = {} if scope.query.focus == "all" else self._read_blobs(events, scope)
        hits = []
        for event in events:
            full_values = {}
            if name := _find_truncated_field(event):
                suffix = suffixes.get((event["timestamp"], event[name]))
                full_values[name] = event[name] + (
                    self.suffixes_by_signature.get(_compute_signature(event), "") if suffix is None else suffix
                )
            hits.append(_parse_hit(event, full_values))
        return hits

    def count_hits(self, scope: SearchScope) -> list[tuple[int, int]]:
        where_clause = _build_where_clause(scope)
        nrql = f"SELECT count(*) {self._from_clause} {where_clause} TIMESERIES {scope.bucket_seconds} seconds"
        return [(row["beginTimeSeconds"] * 1000, row["count"]) for row in self._run_nrql(nrql, scope.problems)]

    @cached_property
    def _from_clause(self) -> str:
        """The FROM clause. A partition moves its logs from `Log` to a separate event type."""
        response = self._post_graphql(_NRQL, id=self._get_account_id(), q="SHOW EVENT TYPES SINCE 1 week ago")
        partitions = sorted(set(re.findall(r'"(Log_\w+)"', json.dumps(response.get("data")))))
        return f"FROM {', '.join(['Log', *partitions, 'TransactionError'])}"

    def _read_blobs(self, events: list[Json], scope: SearchScope) -> dict[tuple[int, str], str]:
        """Fetch the suffix of each truncated value, keyed by timestamp and prefix. Fetch one per signature first."""
        truncated_events = [event for event in events if _find_truncated_field(event)]
        representatives = {_compute_signature(event): event for event in truncated_events}
        pending = sorted(truncated_events, key=lambda event: representatives[_compute_signature(event)] is not event)
        suffixes: dict[tuple[int, str], str] = {}
        while pending and self.blob_query_count < MAX_BLOB_QUERIES:
            name = str(_find_truncated_field(pending[0]))
            batch = [event for event in pending if _find_truncated_field(event) == name][:MAX_BLOBS_PER_QUERY]
            pending = [event for event in pending if event not in batch]
            suffixes |= self._fetch_blobs(name, [event["timestamp"] for event in batch], scope)
            for event in batch:
                self.suffixes_by_signature.setdefault(
                    _compute_signature(event), suffixes.get((event["timestamp"], event[name]), "")
                )
        if pending:
            scope.notes.append("New Relic truncated long values in too many events, so counts come from a sample.")
        return suffixes

    def _fetch_blobs(self, name: str, times: list[int], scope: SearchScope) -> dict[tuple[int, str], str]:
        self.blob_query_count += 1
        blob = f"newrelic.ext.{name}"
        condition = f"timestamp IN ({', '.join(map(str, times))}) AND length(`{name}`) >= {MAX_VALUE_LENGTH}"
        range_clause = f"SINCE {min(times)} UNTIL {max(times) + 1} LIMIT {MAX_BLOBS_PER_QUERY}"
        rows = self._run_nrql(
            f"SELECT timestamp, `{name}`, blob(`{blob}`) {self._from_clause} WHERE {condition} {range_clause}",
            scope.problems,
        )
        return {(row["timestamp"], row[name]): b64decode(row.get(blob) or "").decode(errors="replace") for row in rows}

    def run_query(self, nrql: str) -> Json:
        problems: list[str] = []
        results = self._run_nrql(nrql, problems)[:100]
        return {"results": results} | queries.pick_fields({"incomplete": problems}, "incomplete")

    def _run_nrql(self, nrql: str, problems: list[str]) -> list[Json]:
        response = self._post_graphql(_NRQL, id=self._get_account_id(), q=nrql)
        account = ((response.get("data") or {}).get("actor") or {}).get("account") or {}
        if not account.get("nrql"):
            raise self._build_query_error(response)
        problems += [
            f"New Relic returned partial results: {error['message']}" for error in response.get("errors") or ()
        ]
        return list(account["nrql"]["results"])

    def _get_account_id(self) -> int:
        if self.account is None:
            response = self._post_graphql("{ actor { accounts { id } } }")
            if response.get("errors"):
                raise self._build_query_error(response)
            ids = [account["id"] for account in response["data"]["actor"]["accounts"]]
            if len(ids) != 1:
                raise ConfigError(f"Set {ACCOUNT.label}: the key can read these accounts: {ids}.")
            self.account = ids[0]
        return self.account

    def _post_graphql(self, query: str, **variables: Any) -> Any:
        return self.api.request("POST", json={"query": query, "variables": variables}, repeatable=True).json()

    def _build_query_error(self, response: Json) -> ServiceError:
        reasons = "; ".join(error["message"] for error in response.get("errors") or ()) or "check NR_ACCOUNT_ID"
        return ServiceError(f"New Relic rejected the query: {self.api.redact(reasons)[:300]}")


def connect(context: SkillContext) -> Connection:
    settings = context.settings
    domain = "newrelic.com" if settings[REGION] == "us" else f"{settings[REGION]}.newrelic.com"
    api = context.create_api(
        "New Relic",
        settings.get(API_URL) or f"https://api.{domain}/graphql",
        "NR_API_KEY must be a user key, not a licence key, and NR_REGION must be the account's",
        headers={"api-key": settings[API_KEY]},
    )
    dialect = NewRelicDialect(api, settings.get(ACCOUNT))
    logs = LogSearchSource(dialect, settings.get(QUERY) or "", context.redact)
    tools = (
        logs.build_search_tool("newrelic_search_logs", "an NRQL condition, such as message LIKE '%timed out%'"),
        Tool(
            "newrelic_query",
            "Run an NRQL query on New Relic's events or metrics.",
            build_parameter_schema({"nrql": {"type": "string", "pattern": r"^\s*(SELECT|select|FROM|from)\s"}}),
            dialect.run_query,
            truncation_hint="Select fewer attributes, aggregate, or lower the LIMIT.",
        ),
    )
    return queries.build_connection(
        "New Relic", logs, tools, (logs.build_probe("NRQL queries"),), hosts=(f"one.{domain}",)
    )


SKILL = Skill("newrelic", "New Relic", (API_KEY, ACCOUNT, REGION, API_URL, QUERY), {"source": ((API_KEY,),)}, connect)
