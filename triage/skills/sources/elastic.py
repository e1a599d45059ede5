"""The Elasticsearch and OpenSearch source."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import quote

from triage.domain.events import Record
from triage.domain.log_fields import ENVIRONMENT_FIELDS, LEVEL_FIELDS, SERVICE_FIELDS
from triage.domain.options import Option, make_secret_option, make_url_option, parse_text
from triage.domain.tools import Json
from triage.http import Api
from triage.skills.base import Connection, Skill, SkillContext
from triage.skills.sources import queries
from triage.skills.sources.log_search.dialect import SEARCHABLE_STACK_FIELDS, SearchHit, SearchScope, get_stack_fields
from triage.skills.sources.log_search.error_filters import WARNING_TRACE_TERMS, get_search_terms, get_termination_terms
from triage.skills.sources.log_search.patterns import ANY_TEXT, ANY_TOKEN, ANY_TOKENS, FrequentPattern, TextPattern
from triage.skills.sources.log_search.source import LogSearchSource
from triage.skills.sources.queries import get_first_field, get_present_fields

URL = make_url_option("elastic-url", "The URL of Elasticsearch or OpenSearch.", "ELASTIC_URL")
API_KEY = make_secret_option("elastic-api-key", "An Elasticsearch API key, encoded.", "ELASTIC_API_KEY")
USERNAME = Option("elastic-username", "The user for Basic auth.", parse_text, env=("ELASTIC_USERNAME",))
PASSWORD = make_secret_option("elastic-password", "The password of elastic-username.", "ELASTIC_PASSWORD")
INDEX = Option("elastic-index", "The indexes or data streams with logs.", parse_text, "logs-*", ("ELASTIC_INDEX",))
TIME_FIELD = Option(
    "elastic-time-field", "The field with an event's time.", parse_text, "@timestamp", ("ELASTIC_TIME_FIELD",)
)
QUERY = Option("elastic-query", "A Lucene query that events must also match.", parse_text, env=("ELASTIC_QUERY",))


def _add_resource_fields(names: tuple[str, ...], *attributes: str) -> tuple[str, ...]:
    """Return `names` plus the fields for `attributes` in the OpenTelemetry mappings of Elasticsearch and OpenSearch."""
    for attribute in attributes:
        data_prepper_name = attribute.replace(".", "@")
        names += (
            f"resource.attributes.{attribute}",
            f"resource.{attribute}",
            f"resource.attributes.{data_prepper_name}",
        )
    return names


_SERVICES = _add_resource_fields(SERVICE_FIELDS, "service.name")
_ENVIRONMENTS = _add_resource_fields(ENVIRONMENT_FIELDS, "deployment.environment.name", "deployment.environment")
_RELEASES = _add_resource_fields(("service.version",), "service.version")
_LEVELS = (*LEVEL_FIELDS, "severity_text", "severityText", "severity.text", "severity")
_WARNINGS = ("warn", "WARN", "Warn", "warning", "WARNING", "Warning")
_MESSAGES = ("message", "msg", "body", "body.text", "log")
_TEXTS = (*_MESSAGES, "error.type", "error.message")
_STACKS = (*SEARCHABLE_STACK_FIELDS, "attributes.exception.stacktrace")
_STREAMS = ("host.name", "container.id", "kubernetes.pod.name", "kubernetes.pod_name", "log.file.path")
_POSSIBLE_OBJECT_FIELDS = ("service", "app", "application", "log", "exception", "body", "severity")


def _match_all(*clauses: Json, must_not: Iterable[Json] = ()) -> Json:
    return {"bool": {"filter": clauses, "must_not": list(must_not)}}


def _match_any(*clauses: Json) -> Json:
    return {"bool": {"should": clauses, "minimum_should_match": 1}}


def _match_exists(name: str) -> Json:
    return {"exists": {"field": name}}


def _match_phrase(phrase: str, *names: str) -> Json:
    return {"multi_match": {"query": phrase, "type": "phrase", "fields": names, "lenient": True}}


def _match_terms(terms: Iterable[str], names: Iterable[str]) -> Json:
    """Build a clause for any of `terms`. Without OR, a keyword field would be searched for them as one value."""
    return {"query_string": {"query": " OR ".join(dict.fromkeys(terms)), "fields": list(names), "lenient": True}}


def _match_wildcard(name: str, pattern: str) -> Json:
    return {"wildcard": {name: {"value": pattern, "case_insensitive": True}}}


def _build_name_filter(names: tuple[str, ...], globs: list[str]) -> Json:
    """Match `globs` or an unset field, whether it is mapped as keyword, as text with a keyword subfield, or as text."""
    clauses = []
    for glob in globs:
        pattern = glob.replace("\\", "\\\\")
        clauses += [_match_wildcard(name + suffix, pattern) for name in names for suffix in ("", ".keyword")]
        clauses.append(_match_phrase(glob, *names))
    return _match_any(*clauses, _match_unset(names))


def _match_unset(names: Iterable[str]) -> Json:
    """Match unset `names`. An object exists if any of its fields does, so test the keyword subfield of `service`."""
    leaves = [f"{name}.keyword" if name in _POSSIBLE_OBJECT_FIELDS else name for name in names]
    return _match_all(must_not=map(_match_exists, leaves))


def _match_text_pattern(name: str, text_pattern: TextPattern, absent_terms: tuple[str, ...]) -> Json:
    if not text_pattern.template:
        return _match_unset([name])
    escaped = re.sub(r"[\\*?]", r"\\\g<0>", text_pattern.template)
    pattern = re.sub(f"[{ANY_TOKEN}{ANY_TOKENS}{ANY_TEXT}]", "*", escaped)
    keyword_clause = {"wildcard": {f"{name}.keyword": pattern}}
    if not text_pattern.phrases:
        return keyword_clause
    # Phrases also match a longer text. Exclude that by the keyword subfield or, without one, by `absent_terms`.
    longer_text_clauses = [_match_all(_match_exists(f"{name}.keyword"), must_not=[keyword_clause])]
    if absent_terms:
        longer_text_clauses.append(_match_terms(absent_terms, [name]))
    phrases = [_match_phrase(phrase, name, f"{name}.text") for phrase in text_pattern.phrases]
    return _match_any(_match_all(*phrases, must_not=longer_text_clauses), {"wildcard": {name: pattern}})


def _match_label(name: str, value: str) -> Json:
    keyword_differs = _match_all(_match_exists(f"{name}.keyword"), must_not=[{"term": {f"{name}.keyword": value}}])
    return _match_all(_match_phrase(value, name), must_not=[keyword_differs])


def _build_pattern_filter(frequent_pattern: FrequentPattern) -> Json:
    labels = [_match_label(name, value) for name, value in frequent_pattern.labels.items()]
    return _match_all(
        *labels,
        *(
            _match_text_pattern(name, text_pattern, frequent_pattern.absent_terms)
            for name, text_pattern in frequent_pattern.texts.items()
        ),
    )


def _build_filters(scope: SearchScope) -> list[Json]:
    query, clauses = scope.query, []
    if spellings := queries.get_level_spellings(query):
        alternatives = [_match_terms(spellings, _LEVELS)]
        if not scope.by_level_only:
            error_clause = _match_any(
                _match_terms(get_search_terms(query), _TEXTS), _match_all(must_not=[_match_unset(_STACKS)])
            )
            alternatives += [
                _match_all(error_clause, _match_unset(_LEVELS)),
                _match_terms(get_termination_terms(), _MESSAGES),
            ]
            alternatives.append(
                _match_all(_match_terms(_WARNINGS, _LEVELS), _match_terms(WARNING_TRACE_TERMS, _MESSAGES))
            )
        clauses.append(_match_any(*alternatives))
    if globs := queries.get_service_globs(query):
        clauses.append(_build_name_filter(_SERVICES, globs))
    if environments := queries.get_environment_globs(query):
        clauses.append(_build_name_filter(_ENVIRONMENTS, environments))
    return clauses


def _parse_hit(raw_hit: Json) -> SearchHit:
    source = raw_hit["_source"]
    record = Record(
        source,
        queries.from_millis(raw_hit["sort"][0]),
        service=get_first_field(source, _SERVICES) or None,
        level=get_first_field(source, _LEVELS) or None,
        environment=get_first_field(source, _ENVIRONMENTS) or None,
        release=get_first_field(source, _RELEASES) or None,
        stream=str(get_present_fields(source, _SERVICES + _STREAMS)),
    )
    texts = {name: get_first_field(source, [name]) for name in _TEXTS} | get_stack_fields(source, _STACKS)
    is_named_by_resource = record.service and not get_first_field(source, SERVICE_FIELDS)
    legacy_record = replace(record, service=None) if is_named_by_resource else None
    return SearchHit(
        record, get_present_fields(source, _SERVICES + _ENVIRONMENTS + _LEVELS), texts, legacy_record=legacy_record
    )


@dataclass(frozen=True)
class ElasticDialect:
    api: Api
    time_field: str
    name = "Elasticsearch"
    max_exclusion_length = 6000

    def fetch_hits(self, scope: SearchScope) -> list[SearchHit]:
        order = [{self.time_field: {"order": "desc", "numeric_type": "date"}}, {"_doc": "desc"}]
        return [_parse_hit(hit) for hit in self._search(scope, size=scope.limit, sort=order)["hits"]["hits"]]

    def count_hits(self, scope: SearchScope) -> list[tuple[int, int]]:
        histogram = {"field": self.time_field, "fixed_interval": f"{scope.bucket_seconds}s", "min_doc_count": 1}
        response = self._search(scope, size=0, aggs={"events": {"date_histogram": histogram}})
        return [(bucket["key"], bucket["doc_count"]) for bucket in response["aggregations"]["events"]["buckets"]]

    def _search(self, scope: SearchScope, **body: Any) -> Any:
        clauses = [{"range": {self.time_field: {"gte": scope.start, "lt": scope.end, "format": "epoch_millis"}}}]
        extra_clauses = (
            [{"query_string": {"query": scope.extra_filter, "default_operator": "AND"}}] if scope.extra_filter else []
        )
        pattern_clauses = [_build_pattern_filter(scope.required_pattern)] if scope.required_pattern else []
        body["query"] = _match_all(
            *clauses,
            *_build_filters(scope),
            *extra_clauses,
            *pattern_clauses,
            must_not=map(_build_pattern_filter, scope.excluded_patterns),
        )
        # By default, a pattern that matches no index returns an empty result instead of an error.
        params = {"allow_no_indices": "false", "track_total_hits": "false"}
        response = self.api.request("POST", params=params, json=body, repeatable=True).json()
        reasons = [
            get_first_field(failure, ["reason.reason", "reason.type"])
            for failure in response["_shards"].get("failures", ())
        ]
        if response["timed_out"]:
            reasons.append("the search timed out")
        scope.problems.extend(f"Elasticsearch returned partial results: {reason}" for reason in reasons)
        return response


def connect(context: SkillContext) -> Connection:
    settings = context.settings
    key = settings.get(API_KEY)
    api = context.create_api(
        "Elasticsearch",
        f"{settings[URL]}/{quote(settings[INDEX].replace(' ', ''), safe='*,:')}/_search",
        "check ELASTIC_API_KEY, or ELASTIC_USERNAME and ELASTIC_PASSWORD, which need `read` on ELASTIC_INDEX",
        headers={"authorization": f"ApiKey {key}"} if key else {},
        auth=(settings[USERNAME], settings[PASSWORD]) if settings.is_set(PASSWORD) else None,
    )
    logs = LogSearchSource(
        ElasticDialect(api, settings[TIME_FIELD]), settings.get(QUERY) or "", context.redact, uses_term_search=True
    )
    tool = logs.build_search_tool("elastic_search_logs", 'a Lucene query, such as service.name:shop AND "timed out"')
    return queries.build_connection("Elasticsearch", logs, (tool,), (logs.build_probe("read on the index"),))


SKILL = Skill(
    "elastic",
    "Elasticsearch",
    (URL, API_KEY, USERNAME, PASSWORD, INDEX, TIME_FIELD, QUERY),
    {"source": ((URL,),)},
    connect,
    aliases=("elasticsearch", "opensearch"),
)
