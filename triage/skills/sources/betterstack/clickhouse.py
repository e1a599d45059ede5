"""The dialect for Better Stack's logs: ClickHouse tables with a timestamp, `dt`, and a JSON line, `raw`."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate

from triage.domain.events import Record
from triage.domain.log_fields import ENVIRONMENT_FIELDS, SERVICE_FIELDS
from triage.domain.tools import Json
from triage.errors import ServiceError, ToolError
from triage.http import Api
from triage.skills.sources import queries
from triage.skills.sources.log_search.dialect import SearchHit, SearchScope
from triage.skills.sources.log_search.error_filters import TERMINATION_REGEX, build_line_regex
from triage.skills.sources.log_search.patterns import FrequentPattern, build_glob_regex
from triage.skills.sources.queries import from_millis, get_first_field, quote_string

_STREAMS = ("host", "hostname", "kubernetes.pod_name", "container_name", "file")
_DEPTH_CHANGES = {"(": 1, ")": -1}
_STRING = r"'(?:\\.|[^'\\])*'"
_LOG_TABLE = r"\b(?:remote\(|s3Cluster\(primary, ?)t\d+_\w+\)"
_ALLOWED_FUNCTION = re.compile(
    r"(?i:select|from|where|and|or|not|in|as|on|by|join|all|union|having|over|when|then|else|between|distinct|cast"
    r"|(?:count|sum|avg|min|max|any|uniq)(?:If|Merge|Exact)?|if|coalesce|i?like|lower|upper|left|length|substring|trim"
    r"|concat|round|floor|now)|JSON\w+|to[A-Z]\w+|(?:quantile|position|replace|extract|parseDateTime|array)\w*"
    r"|match|empty|notEmpty|has|startsWith|endsWith|argM(?:in|ax)|topK|groupArray|groupUniqArray|dateDiff|multiIf"
)


def validate_sql(sql: str) -> str:
    """Return the model's `sql` if it calls only allowed functions. Table functions such as `url` can leak data."""
    sql = sql.strip().removesuffix(";")
    code = re.sub(_LOG_TABLE, " logs ", re.sub(_STRING, " 0 ", sql))
    depths = list(accumulate((_DEPTH_CHANGES.get(character, 0) for character in code), initial=0))
    if re.search(r"[^\w\s(),.*+=<>!%/|:\[\]-]|--|/[*/]", code, re.ASCII) or min(depths) < 0 or depths[-1]:
        raise ToolError("Give one SQL statement with balanced parentheses and no comments or quoted identifiers.")
    for name in re.findall(r"(\w+)\s*\(", code):
        if not _ALLOWED_FUNCTION.fullmatch(name):
            raise ToolError(f"{name}() is not allowed here: read from `logs`, with text, JSON and counting functions.")
    return sql


def _quote_sql(text: str) -> str:
    return quote_string(text, "'")


def _build_field_expression(names: Sequence[str]) -> str:
    """Build an expression for the first of `names` that a line has. A dotted name may be a single key or a path."""
    paths = dict.fromkeys(path for name in names for path in ((name,), tuple(name.split("."))))
    values = (f"JSONExtract(raw, {', '.join(map(_quote_sql, path))}, 'String')" for path in paths)
    return f"arrayFirst(value -> value != '' AND NOT startsWith(value, '{{'), [{', '.join(values)}])"


def _match_field(names: Sequence[str], globs: Sequence[str]) -> str:
    return f"match({_build_field_expression(names)}, {_quote_sql(f'^{build_glob_regex(globs)}$')})"


def _build_pattern_filter(pattern: FrequentPattern) -> str:
    return f"match(raw, {_quote_sql(pattern.texts['line'].regex)})"


def _build_where_clause(scope: SearchScope) -> str:
    query = scope.query
    terms = [f"dt >= fromUnixTimestamp64Milli({scope.start}) AND dt < fromUnixTimestamp64Milli({scope.end})"]
    if line_pattern := build_line_regex(query):
        is_low_level = _match_field(["level"], ["trace", "debug", "info"])
        terms.append(
            f"((match(raw, {_quote_sql(line_pattern)}) AND NOT {is_low_level}) "
            f"OR match(raw, {_quote_sql(TERMINATION_REGEX)}))"
        )
    if globs := queries.get_service_globs(query):
        terms.append(_match_field(SERVICE_FIELDS, [*globs, ""]))
    if environments := queries.get_environment_globs(query):
        terms.append(_match_field(ENVIRONMENT_FIELDS, [*environments, ""]))
    if scope.extra_filter:
        terms.append(f"({scope.extra_filter})")
    terms += [f"NOT {_build_pattern_filter(pattern)}" for pattern in scope.excluded_patterns]
    if scope.required_pattern:
        terms.append(_build_pattern_filter(scope.required_pattern))
    return " AND ".join(terms)


def _parse_hit(row: Json) -> SearchHit:
    fields = queries.parse_json_fields(row["raw"])
    record = Record(
        row["raw"],
        from_millis(int(row["micros"]) / 1000),
        get_first_field(fields, SERVICE_FIELDS) or None,
        stream=f"{row['origin']} {queries.get_present_fields(fields, _STREAMS)}",
    )
    return SearchHit(record, {}, {"line": row["raw"]})


@dataclass(frozen=True)
class ClickHouseDialect:
    api: Api
    get_tables: Callable[[], Sequence[str]]
    name = "Better Stack"
    max_exclusion_length = 20_000

    def fetch_hits(self, scope: SearchScope) -> list[SearchHit]:
        columns = "toUnixTimestamp64Micro(dt) AS micros, raw, origin"
        sql = f"SELECT {columns} FROM logs WHERE {_build_where_clause(scope)} ORDER BY dt DESC LIMIT {scope.limit}"
        return [_parse_hit(row) for row in self.run_sql(sql, scope.problems)]

    def count_hits(self, scope: SearchScope) -> list[tuple[int, int]]:
        columns = f"intDiv(toUnixTimestamp(dt), {scope.bucket_seconds}) AS bucket, count() AS events"
        rows = self.run_sql(
            f"SELECT {columns} FROM logs WHERE {_build_where_clause(scope)} GROUP BY bucket", scope.problems
        )
        return [(int(row["bucket"]) * scope.bucket_seconds * 1000, int(row["events"])) for row in rows]

    def run_sql(self, sql: str, problems: list[str], get_tables: Sequence[str] = ()) -> list[Json]:
        """Run `sql`, in which `logs` is the union of the recent and the archived rows of `tables`."""
        parts = [
            f"SELECT dt, raw, '{table}' AS origin FROM {table_expression}"
            for table in get_tables or self.get_tables()
            for table_expression in (f"remote({table}_logs)", f"s3Cluster(primary, {table}_s3) WHERE _row_type = 1")
        ]
        content = f"WITH logs AS ({' UNION ALL '.join(parts)}) {sql} FORMAT JSONEachRow"
        response = self.api.request("POST", content=content, headers={"content-type": "text/plain"}, repeatable=True)
        lines = [line for line in response.text.split("\n") if line.strip()]
        rows: list[Json] = []
        for line in lines:
            row = queries.parse_json_fields(line)
            # ClickHouse sends HTTP 200 with the first rows, so a later failure appears in the body.
            if not row or "DB::Exception" in str(row.get("exception")):
                reason = self.api.redact(" ".join(lines[len(rows) :]))[:300]
                if not rows:
                    raise ServiceError(f"Better Stack's response contains no log rows: {reason}")
                problems.append(f"Better Stack returned partial results: {reason}")
                break
            rows.append(row)
        return rows
