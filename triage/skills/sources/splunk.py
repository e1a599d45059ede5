"""The Splunk source, which uses one-shot searches."""

import re
from dataclasses import dataclass, replace
from typing import Any

from triage.domain.events import Query, Record
from triage.domain.options import Option, make_secret_option, make_url_option, parse_list, parse_text
from triage.domain.tools import Json
from triage.http import Api
from triage.skills.base import Connection, Skill, SkillContext
from triage.skills.sources import queries
from triage.skills.sources.log_search.dialect import SearchHit, SearchScope
from triage.skills.sources.log_search.error_filters import (
    ANY_SERVER_STATUS,
    build_line_or_termination_regex,
    get_search_terms,
    get_termination_terms,
)
from triage.skills.sources.log_search.patterns import FrequentPattern, build_glob_regex, escape_regex
from triage.skills.sources.log_search.source import LogSearchSource
from triage.skills.sources.queries import from_millis, get_first_field, quote_string


def _parse_indexes(value: Any) -> tuple[str, ...]:
    if not all(re.fullmatch(r"[\w*-]+", name) for name in parse_list(value)):
        raise ValueError("expected index names, as a comma list")
    return parse_list(value)


URL = make_url_option("splunk-url", "The URL of Splunk's REST API, usually on port 8089.", "SPLUNK_URL")
TOKEN = make_secret_option("splunk-token", "A Splunk authentication token.", "SPLUNK_TOKEN")
INDEX = Option("splunk-index", "Splunk indexes, as a comma list.", _parse_indexes, "*", ("SPLUNK_INDEX",))
# Guarded, since a search can pipe to commands that write or send data.
QUERY = Option(
    "splunk-query", "A Splunk search that events must also match.", parse_text, None, ("SPLUNK_QUERY",), "guarded"
)

# The dotted names are those that Splunk's OpenTelemetry collector sends beside the line.
_SERVICES = ("service", "service.name")
_ENVIRONMENTS = ("environment", "deployment.environment.name", "deployment.environment")
_LEVELS = ("level", "otel.log.severity.text")
_LABELS = _SERVICES + _ENVIRONMENTS + _LEVELS
_EXCEPTION = ("exception.type", "exception.message", "exception.stacktrace")


def _build_field_condition(names: tuple[str, ...], regex: str) -> str:
    """Build a condition on the first of the fields `names` that is set.

    Every value is passed as a regular expression, in which a macro's backtick can be escaped.
    """
    fields = [f"'{name}'" if "." in name else name for name in names]
    return f'match(coalesce({", ".join(fields)}, ""), {quote_string(regex)})'


def _build_pattern_filter(pattern: FrequentPattern) -> str:
    terms = [_build_field_condition((name,), f"^{escape_regex(value)}$") for name, value in pattern.labels.items()]
    terms += [_build_field_condition((name,), text_pattern.regex) for name, text_pattern in pattern.texts.items()]
    return f"({' AND '.join(terms)})"


def _build_indexed_terms(query: Query) -> str:
    """Build index terms, so that regular expressions run only on events with a selected level or search term."""
    levels = queries.get_level_names(query)
    if not levels:
        return ""
    terms = [f"{name}={quote_string(level)}" for name in _LEVELS for level in levels]
    terms += map(_convert_term, (*get_search_terms(query), *get_termination_terms()))
    return f"({' OR '.join(dict.fromkeys(terms))})"


def _convert_term(term: str) -> str:
    """Convert a Lucene `term`. Splunk has no `?` and splits at punctuation, so `*.go` is reduced to its last word."""
    if term == ANY_SERVER_STATUS:
        return "50* OR 52*"
    if re.search(r"[.:-]", term):
        return str(re.findall(r"[\w*]+", term)[-1])
    return term


def _build_conditions(scope: SearchScope) -> list[str]:
    query, conditions = scope.query, []
    for names, globs in (
        (_SERVICES, queries.get_service_globs(query)),
        (_ENVIRONMENTS, queries.get_environment_globs(query)),
    ):
        if globs:
            conditions.append(_build_field_condition(names, f"^{build_glob_regex([*globs, ''])}$"))
    if levels := queries.get_level_names(query):
        by_level = _build_field_condition(_LEVELS, f"^{build_glob_regex(levels)}$")
        conditions.append(f"{by_level} OR {_build_field_condition(('_raw',), build_line_or_termination_regex(query))}")
    conditions += [f"NOT {_build_pattern_filter(pattern)}" for pattern in scope.excluded_patterns]
    if scope.required_pattern:
        conditions.append(_build_pattern_filter(scope.required_pattern))
    return conditions


def _sanitize_search(search: str) -> str:
    """Quote each term of the model's `search`, so that it cannot run a command such as `delete` or `sendemail`."""
    matches = re.findall(r'(\w+=)?(?:"([^"]*)"|(\S+))', search.replace("`", " "))
    return " ".join(name + quote_string(phrase or word) for name, phrase, word in matches)


def _parse_hit(row: Json) -> SearchHit:
    line = row.get("_raw", "")  # Splunk omits an empty field
    labels = queries.get_present_fields(row, _LABELS)
    exception = queries.get_present_fields(row, _EXCEPTION)
    tags = queries.get_present_fields(row, ["host", "source"])
    is_plain = not queries.parse_json_fields(line)  # a JSON line contains its own exception
    record = Record(
        {"message": line} | exception if exception and is_plain else line,
        from_millis(float(row["epoch"]) * 1000),
        service=get_first_field(labels, _SERVICES) or None,
        level=get_first_field(labels, _LEVELS) or None,
        environment=get_first_field(labels, _ENVIRONMENTS) or None,
        stream=str(tags),
    )
    texts = {"_raw": line, "exception.stacktrace": exception.get("exception.stacktrace", "")}
    legacy_record = replace(record, body=line, service=labels.get("service"))
    return SearchHit(record, labels, texts, tags, None if legacy_record == record else legacy_record)


@dataclass(frozen=True)
class SplunkDialect:
    api: Api
    indexes: tuple[str, ...]
    name = "Splunk"
    max_exclusion_length = 8000

    def fetch_hits(self, scope: SearchScope) -> list[SearchHit]:
        columns = " ".join(("epoch", "_raw", "host", "source", *_LABELS, *_EXCEPTION))
        return [
            _parse_hit(row)
            for row in self._run_search(scope, f"head {scope.limit} | eval epoch=_time | table {columns}")
        ]

    def count_hits(self, scope: SearchScope) -> list[tuple[int, int]]:
        rows = self._run_search(
            scope, f"eval epoch=floor(_time/{scope.bucket_seconds})*{scope.bucket_seconds} | stats count by epoch"
        )
        return [(int(float(row["epoch"])) * 1000, int(row["count"])) for row in rows]

    def _run_search(self, scope: SearchScope, final_commands: str) -> list[Json]:
        indexes = " OR ".join(f"index={quote_string(name)}" for name in self.indexes)
        # The user's search comes last, since it may pipe to other commands.
        search = " ".join(filter(None, [f"search ({indexes})", _build_indexed_terms(scope.query), scope.extra_filter]))
        form = {
            "search": " | ".join(
                [search, *(f"where {condition}" for condition in _build_conditions(scope)), final_commands]
            ),
            "earliest_time": f"{scope.start / 1000:.3f}",
            "latest_time": f"{scope.end / 1000:.3f}",
            "exec_mode": "oneshot",
            "output_mode": "json",
            "count": 0,
        }
        response = self.api.request("POST", "/services/search/v2/jobs", data=form, repeatable=True).json()
        reasons = [
            message["text"] for message in response.get("messages", ()) if message["type"] in ("WARN", "ERROR", "FATAL")
        ]
        scope.problems.extend(f"Splunk returned partial results: {reason}" for reason in reasons)
        return list(response["results"])


def connect(context: SkillContext) -> Connection:
    settings = context.settings
    hint = "SPLUNK_TOKEN must be an authentication token, not an event collector's, whose role may search"
    api = context.create_api("Splunk", settings[URL], hint, headers=queries.build_bearer_headers(settings[TOKEN]))
    logs = LogSearchSource(
        SplunkDialect(api, settings[INDEX]),
        settings.get(QUERY) or "",
        context.redact,
        resumable=True,
        uses_term_search=True,
    )
    tool = logs.build_search_tool(
        "splunk_search_logs", 'words, "phrases" and field=value terms that must all match', _sanitize_search
    )
    return queries.build_connection("Splunk", logs, (tool,), (logs.build_probe("search"),))


SKILL = Skill("splunk", "Splunk", (URL, TOKEN, INDEX, QUERY), {"source": ((URL, TOKEN),)}, connect)
