"""The Grafana Loki source."""

import math
import re
from dataclasses import dataclass, field, replace
from typing import Any

from triage.domain.events import Record
from triage.domain.options import Option, make_secret_option, make_url_option, parse_text
from triage.domain.tools import Json
from triage.errors import ServiceError
from triage.http import Api
from triage.skills.base import Connection, Skill, SkillContext
from triage.skills.sources import queries
from triage.skills.sources.log_search.dialect import EmptyResultCache, SearchHit, SearchScope, take_newest
from triage.skills.sources.log_search.error_filters import TERMINATION_REGEX, build_line_or_termination_regex
from triage.skills.sources.log_search.patterns import FrequentPattern, build_glob_regex
from triage.skills.sources.log_search.source import LogSearchSource
from triage.skills.sources.queries import from_millis, get_first_field, quote_string

URL = make_url_option("loki-url", "Loki's URL.", "LOKI_URL")
API_KEY = make_secret_option("loki-api-key", "Loki's bearer token, or the password of loki-user.", "LOKI_API_KEY")
USER = Option("loki-user", "The user for Basic auth, as on Grafana Cloud.", parse_text, env=("LOKI_USER",))
ORG_ID = Option("loki-org-id", "The Loki tenant.", parse_text, env=("LOKI_ORG_ID",))
QUERY = Option(
    "loki-query", 'A LogQL log query, such as {namespace="shop"}. Default: all.', parse_text, env=("LOKI_QUERY",)
)

_SERVICES = ("service_name", "service", "app", "container", "job")
_ENVIRONMENTS = ("deployment_environment_name", "deployment_environment", "environment", "env")
_LEVELS = ("level", "severity_text", "detected_level")
_LOW_LEVELS = ("trace", "debug", "info")
_UNNAMED = "unknown_service"
# OpenTelemetry's attributes become structured metadata, with underscores for dots. The line is only the message.
_EXCEPTION_LABELS = ("exception_type", "exception_message", "exception_stacktrace")
# Loki's response mixes each entry's metadata with its stream's labels. These differ between the lines of one stream.
_PER_ENTRY_LABEL = re.compile(r"level|severity|^(?:exception|code|trace|span|log_record)_|time|^flags$|^logtag$")


def _build_mismatch_filters(pattern: FrequentPattern) -> list[str]:
    """Build label filters, one of which matches an entry whose labels or exception differ from `pattern`."""
    terms = [f"{name}!={quote_string(value)}" for name, value in pattern.labels.items()]
    return terms + [f"{name}!~{quote_string(pattern.texts[name].regex)}" for name in _EXCEPTION_LABELS]


def _build_exclusion(pattern: FrequentPattern) -> str:
    """Build stages that drop `pattern`. `or` cannot join line and label filters, so the match is captured in a label.

    Capturing is slow, so these stages come last, after the other filters.
    """
    capture = quote_string(f"(?P<sweny>{pattern.texts['line'].regex})")
    label_filter = " or ".join(["sweny=" + quote_string(""), *_build_mismatch_filters(pattern)])
    return f"| regexp {capture} | {label_filter} | drop sweny"


def _build_inclusion(pattern: FrequentPattern) -> str:
    terms = [f"{name}={quote_string(value)}" for name, value in pattern.labels.items()]
    terms += [f"{name}=~{quote_string(pattern.texts[name].regex)}" for name in _EXCEPTION_LABELS]
    return f"| {' and '.join(terms)} |~ {quote_string(pattern.texts['line'].regex)}"


def _build_name_filter(names: tuple[str, ...], globs: list[str]) -> str:
    matchers = [f"{name}=~{quote_string(build_glob_regex(globs))}" for name in names]
    unset = " and ".join(f'{name}=""' for name in names)
    return f"| {' or '.join(matchers)} or ({unset})"


def _build_severity_filters(scope: SearchScope) -> list[str]:
    """Build the stages of a page's queries: one by level, one by search terms and one for process terminations.

    A single query would have to capture on every line, which is tens of times slower than all three.
    """
    levels = queries.get_level_names(scope.query)
    if not levels:
        return [""]
    by_level = "| " + " or ".join(f"{name}=~{quote_string(build_glob_regex(levels))}" for name in _LEVELS)
    if scope.by_level_only:
        return [by_level]
    no_known_level = " and ".join(f"{name}!~{quote_string(build_glob_regex(levels + _LOW_LEVELS))}" for name in _LEVELS)
    is_info = " or ".join(f"{name}=~{quote_string(build_glob_regex(['info']))}" for name in _LEVELS)
    by_terms = f"| {no_known_level} |~ {quote_string(build_line_or_termination_regex(scope.query))}"
    return [by_level, by_terms, f"| {is_info} |~ {quote_string(TERMINATION_REGEX)}"]


def _parse_hit(labels: dict[str, str], nanos: str, line: str) -> SearchHit:
    service = get_first_field(labels, _SERVICES)
    level = get_first_field(labels, _LEVELS)
    exception = {name: labels.get(name, "") for name in _EXCEPTION_LABELS}
    attributes = {name.replace("_", "."): value for name, value in exception.items() if value}
    stream = {name: value for name, value in sorted(labels.items()) if not _PER_ENTRY_LABEL.search(name)}
    record = Record(
        {"message": line} | attributes if attributes else line,
        from_millis(int(nanos) // 1000 / 1000),
        service=None if service in ("", _UNNAMED) else service,
        level=None if level in ("", "unknown") else level,
        environment=get_first_field(labels, _ENVIRONMENTS) or None,
        release=labels.get("service_version"),
        stream=str(stream),
    )
    service_label = [name for name in _SERVICES if labels.get(name)][:1]
    exact_labels = queries.get_present_fields(labels, (*service_label, *_ENVIRONMENTS, *_LEVELS))
    tags = {name: value for name, value in labels.items() if name not in exception}
    return SearchHit(
        record, exact_labels, {"line": line} | exception, tags, replace(record, body=line) if attributes else None
    )


@dataclass
class LokiDialect:
    api: Api
    labels: list[str] = field(default_factory=list)
    empty_results: EmptyResultCache = field(default_factory=EmptyResultCache)
    name = "Loki"
    max_exclusion_length = 4000

    def fetch_hits(self, scope: SearchScope) -> list[SearchHit]:
        selector = self._build_selector(scope)
        if not selector:
            return []
        time_range = {"start": scope.start * 10**6, "end": scope.end * 10**6}
        hits = {}
        for severity in _build_severity_filters(scope):
            if self.empty_results.is_known_empty(severity, scope):
                continue
            logql = _build_logql(selector, severity, scope)
            data = self._query_range(scope, query=logql, limit=scope.limit, direction="backward", **time_range)
            if data["resultType"] != "streams":
                raise ServiceError("Loki returned a metric result: give a log query, not a metric query.")
            if not data["result"]:
                self.empty_results.record_empty(severity, scope)
            for stream in data["result"]:
                for nanos, line, *_ in stream["values"]:
                    hits[nanos, line, str(stream["stream"])] = _parse_hit(stream["stream"], nanos, line)
        return take_newest(list(hits.values()), scope.limit)

    def count_hits(self, scope: SearchScope) -> list[tuple[int, int]]:
        """Count hits per bucket. A point covers the step before it; `offset` undoes Loki's alignment to the step."""
        steps = math.ceil((scope.end - scope.start) / (scope.bucket_seconds * 1000))
        step = (scope.end - scope.start) // steps
        offset = step - (scope.end - 1) % step
        last_point = scope.end - 1 + offset
        logs = _build_logql(self._build_selector(scope), "", scope)  # the pattern includes its level
        logql = f"sum(count_over_time({logs} [{step}ms] offset {offset}ms))"
        time_range = {"start": (last_point - (steps - 1) * step) * 10**6, "end": last_point * 10**6}
        data = self._query_range(scope, query=logql, step=f"{step}ms", **time_range)
        points = [point for series in data["result"] for point in series["values"]]
        return [(round(time * 1000) - offset - step + 1, int(float(count))) for time, count in points]

    def _query_range(self, scope: SearchScope, **form: Any) -> Json:
        response = self.api.request("POST", "/query_range", data=form, repeatable=True).json()
        scope.problems.extend(f"Loki returned partial results: {reason}" for reason in response.get("warnings") or ())
        return dict(response["data"])

    def _build_selector(self, scope: SearchScope) -> str:
        """Build the stream selector. Return "" if Loki has no streams in the time range.

        A selector must name a label. Loki 3 gives every stream `service_name`, and older shippers give most a `job`.
        """
        if scope.extra_filter:
            return scope.extra_filter
        if not self.labels:
            response = self.api.get("/labels", start=scope.start * 10**6, end=scope.end * 10**6)
            if response["status"] != "success":
                raise ServiceError("Loki could not list its labels: set loki-query to a selector.")
            self.labels = response.get("data") or []
        if not self.labels:
            return ""
        globs = queries.get_service_globs(scope.query)
        if "service_name" in self.labels and globs:
            return f"{{service_name=~{quote_string(build_glob_regex([*globs, _UNNAMED]))}}}"
        for label in ("service_name", "job", *_SERVICES):
            if label in self.labels:
                return f'{{{label}=~".+"}}'
        raise ServiceError(f"Loki has none of the labels {', '.join(_SERVICES)}: set loki-query to a selector.")


def _build_logql(selector: str, severity: str, scope: SearchScope) -> str:
    """Build a log query, with the cheapest stages first."""
    stages = [selector]
    if globs := queries.get_service_globs(scope.query):
        stages.append(_build_name_filter(_SERVICES, [*globs, _UNNAMED]))
    if environments := queries.get_environment_globs(scope.query):
        stages.append(_build_name_filter(_ENVIRONMENTS, environments))
    if severity:
        stages.append(severity)
    if scope.required_pattern:
        stages.append(_build_inclusion(scope.required_pattern))
    return " ".join([*stages, *map(_build_exclusion, scope.excluded_patterns)])


def connect(context: SkillContext) -> Connection:
    settings = context.settings
    key, user, tenant = settings.get(API_KEY), settings.get(USER), settings.get(ORG_ID)
    api = context.create_api(
        "Loki",
        settings[URL].removesuffix("/push").removesuffix("/loki/api/v1") + "/loki/api/v1",
        "check LOKI_API_KEY, LOKI_USER (which Grafana Cloud needs) and LOKI_ORG_ID",
        headers=queries.build_bearer_headers(None if user else key) | ({"x-scope-orgid": tenant} if tenant else {}),
        auth=(user, key or "") if user else None,
    )
    logs = LogSearchSource(LokiDialect(api), settings.get(QUERY) or "", context.redact, resumable=True)
    tool = logs.build_search_tool("loki_search_logs", 'a LogQL log query, such as {service_name="shop"} |= "timed out"')
    return queries.build_connection("Loki", logs, (tool,), (logs.build_probe("logs:read"),))


SKILL = Skill("loki", "Loki", (URL, API_KEY, USER, ORG_ID, QUERY), {"source": ((URL,),)}, connect)
