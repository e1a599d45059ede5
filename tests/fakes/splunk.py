"""Splunk's one-shot searches, with the part of SPL that filters events and counts them."""

import re
from decimal import Decimal
from functools import cache
from urllib.parse import parse_qsl

from tests.fakes.log_store import (
    QUOTED,
    SECOND,
    LogService,
    QueryError,
    compile_regex,
    parse_boolean_query,
    split_pipeline,
    unquote,
)
from tests.fakes.server import Response, route


def _build_row(log):
    fields = {"_raw": log.line, "index": "main", "host": "web-1", "source": f"/var/log/{log.service}.log"}
    if log.otel:
        fields |= {"_raw": log.message, "service.name": log.service, "otel.log.severity.text": log.status}
        fields |= {"deployment.environment.name": log.environment} | log.exception
    else:
        level = str(log.status or log.parsed.get("level") or "")
        fields |= {"service": log.service, "level": level, "environment": log.environment}
    return {name: value for name, value in fields.items() if value}


def _matches_value(actual, expected):
    return expected == "*" or (actual or "").lower() == expected.lower()


def _build_term_predicate(pattern):
    """Return a predicate that matches whole segments of an event, delimited by punctuation, case-insensitively."""
    segments = re.compile(rf"(?<![^\W_]){pattern}(?![^\W_])", re.IGNORECASE)
    return lambda row: segments.search(row.get("_raw", ""))


@cache
def _parse_filter(command):
    name, _, text = command.partition(" ")
    if name == "search":
        terms = {
            rf"([\w.]+)=({QUOTED})": lambda field, value: lambda row: _matches_value(row.get(field), unquote(value)),
            f"({QUOTED})": lambda phrase: _build_term_predicate(re.escape(unquote(phrase))),
            r"([\w*]+)": lambda word: _build_term_predicate(word.replace("*", r"\S*")),
        }
        return parse_boolean_query(text, terms)
    if name != "where":
        raise QueryError(f"Unknown search command {name!r}.")
    return parse_boolean_query(
        text, {rf"""match\(coalesce\(((?:(?:\w+|'[\w.]+'), )+)""\), ({QUOTED})\)""": _build_match_predicate}
    )


def _build_match_predicate(names, pattern):
    names, pattern = re.findall(r"[\w.]+", names), compile_regex(unquote(pattern))
    return lambda row: pattern.search(next((row[name] for name in names if name in row), ""))


class FakeSplunk(LogService):
    token = "splunk-" + "0123456789abcdef"
    secrets = (token,)

    @property
    def env(self):
        return {"SPLUNK_URL": self.url, "SPLUNK_TOKEN": self.token, "SPLUNK_INDEX": "main"}

    def check_request(self, request):
        if request.headers.get("authorization") != f"Bearer {self.token}":
            return Response({"messages": [{"type": "WARN", "text": "call not properly authenticated"}]}, 401)
        return None

    @route("POST", "/services/search/v2/jobs")
    def search(self, request):
        form = dict(parse_qsl(request.body.decode()))
        assert (form["exec_mode"], form["output_mode"], form["count"]) == ("oneshot", "json", "0")
        try:
            return {"messages": [], "results": self._run_query(form)}
        except QueryError as error:
            return Response({"messages": [{"type": "FATAL", "text": str(error)}]}, 400)

    def _run_query(self, form):
        if "`" in form["search"]:
            raise QueryError("The search specifies a macro that cannot be found.")
        commands = split_pipeline(form["search"])
        is_count_query = commands[-1] == "stats count by epoch"
        filters = list(map(_parse_filter, commands[: -2 if is_count_query else -3]))
        start, end = (int(Decimal(form[name]) * SECOND) for name in ("earliest_time", "latest_time"))
        scope = lambda log: all(predicate(_build_row(log)) for predicate in filters), start, end
        if is_count_query:
            step = int(re.fullmatch(r"eval epoch=floor\(_time/(\d+)\)\*\1", commands[-2])[1]) * SECOND
            return [{"epoch": str(time // SECOND), "count": str(n)} for time, n in self.compute_histogram(*scope, step)]
        events = self.list_newest(*scope, int(commands[-3].removeprefix("head ")))
        return [_build_row(log) | {"epoch": f"{Decimal(time) / SECOND:.6f}"} for time, log in events]
