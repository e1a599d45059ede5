"""New Relic's NerdGraph, with the part of NRQL that filters events and counts them."""

import json
import re
from base64 import b64encode
from functools import cache

from tests.fakes.log_store import (
    SECOND,
    LogService,
    QueryError,
    compile_regex,
    flatten_fields,
    parse_boolean_query,
    unquote,
)
from tests.fakes.server import Response, route

NAME = r"`?([\w.]+)`?"
STRING = r"'(?:\\.|[^'\\])*'"
NRQL = (
    r"SELECT (?:\*|count\(\*\)) FROM (?P<types>\w+(?:, \w+)*) WHERE (?P<where>.*)"
    r" SINCE (?P<start>\d+) UNTIL (?P<end>\d+)"
    r" (?:ORDER BY timestamp DESC LIMIT (?P<limit>\d+)|TIMESERIES (?P<step>\d+) seconds)"
)


BLOBS = r"SELECT timestamp, `(\S+)`, blob\(`newrelic\.ext\.\1`\) FROM .* WHERE timestamp IN \(([\d, ]+)\) .* LIMIT 20"
MAX_VALUE_LENGTH = 4094


def _build_attributes(log):
    """Return the full attributes of `log`. The status "transaction" marks an APM error. A JSON line is parsed."""
    if log.status == "transaction":
        kind, _, message = log.message.partition(": ")
        return {"appName": log.service, "error.class": kind, "error.message": message}
    if log.otel:
        fields = {"message": log.message, "service.name": log.service, "severity.text": log.status} | log.exception
        fields["deployment.environment.name"] = log.environment
    else:
        fields = flatten_fields(log.parsed) or {"message": log.message, "level": log.status, "error.stack": log.stack}
        fields |= {"entity.name": log.service, "environment": log.environment}
    return {name: json.dumps(value) if isinstance(value, list) else value for name, value in fields.items() if value}


@cache
def _build_event(log):
    return {
        name: value[:MAX_VALUE_LENGTH] if isinstance(value, str) else value
        for name, value in _build_attributes(log).items()
    }


def _build_predicate(name, check):
    return lambda event: isinstance(event.get(name), str) and bool(check(event[name]))


def _parse_condition(text):
    terms = {
        rf"{NAME} IS NOT TRUE": lambda name: lambda event: event.get(name) is not True,
        rf"{NAME} IS (NOT )?NULL": lambda name, negated: lambda event: (name in event) == bool(negated),
        rf"{NAME} RLIKE r'([^']*)'": lambda name, pattern: _build_predicate(name, compile_regex(pattern).fullmatch),
        rf"{NAME} LIKE '%([\w ]*)%'": lambda name, substring: _build_predicate(name, lambda value: substring in value),
        rf"{NAME} IN \(([\d', ]+)\)": lambda name, items: lambda event: repr(event.get(name)) in items.split(", "),
        rf"{NAME} = ({STRING})": lambda name, literal: _build_predicate(name, unquote(literal).__eq__),
    }
    predicate = parse_boolean_query(text, terms)
    return lambda log: predicate(_build_event(log))


class FakeNewRelic(LogService):
    key = "NRAK-" + "0123456789ABCDEF"
    secrets = (key,)
    accounts = (42,)
    partitioned = ()  # services whose logs a rule moves to the partition Log_Shop

    @property
    def env(self):
        return {"NR_API_KEY": self.key, "NR_API_URL": f"{self.url}/graphql"}

    def check_request(self, request):
        if request.headers.get("api-key") != self.key:
            return Response({"errors": [{"message": "Invalid API key"}]}, 401)
        return None

    @route("POST", "/graphql")
    def handle_graphql(self, request):
        if "accounts" in request.json["query"]:
            return {"data": {"actor": {"accounts": [{"id": account} for account in self.accounts]}}}
        try:
            return {"data": {"actor": {"account": {"nrql": {"results": self._run_query(**request.json["variables"])}}}}}
        except QueryError as error:
            return {"data": {"actor": {"account": {"nrql": None}}}, "errors": [{"message": f"NRQL: {error}"}]}

    def _get_event_type(self, log):
        if log.status == "transaction":
            return "TransactionError"
        return "Log_Shop" if log.service in self.partitioned else "Log"

    def _query_blobs(self, name, times):
        rows = []
        for time in set(times):
            for _, log in self.list_newest(lambda log: name in _build_event(log), time * 1000, (time + 1) * 1000, 20):
                overflow = b64encode(_build_attributes(log)[name][MAX_VALUE_LENGTH:].encode()).decode()
                rows.append({"timestamp": time, name: _build_event(log)[name], f"newrelic.ext.{name}": overflow})
        return rows[:20]

    def _run_query(self, id, q):
        if q.startswith("SHOW EVENT TYPES"):
            return [{"eventType": name} for name in sorted({self._get_event_type(log) for log, _ in self.series})]
        if blobs := re.fullmatch(BLOBS, q):
            return self._query_blobs(blobs[1], map(int, blobs[2].split(", ")))
        match = re.fullmatch(NRQL, q, re.S)
        if id not in self.accounts or not match or len(q.encode()) > 4096:
            raise QueryError("not an account of this key, not valid, or over 4 KB")
        matches_condition, start, end = (
            _parse_condition(match["where"]),
            int(match["start"]) * 1000,
            int(match["end"]) * 1000,
        )

        def matches_log(log):
            return self._get_event_type(log) in match["types"].split(", ") and matches_condition(log)

        if match["limit"]:
            events = self.list_newest(matches_log, start, end, min(int(match["limit"]), 5000))
            return [_build_event(log) | {"timestamp": time // 1000} for time, log in events]
        step = int(match["step"]) * SECOND
        if (end - start) / step > 366:
            raise QueryError("a TIMESERIES may have 366 buckets")
        points = self.compute_histogram(matches_log, start, end, step, start)
        return [{"beginTimeSeconds": time // SECOND, "count": count} for time, count in points]
