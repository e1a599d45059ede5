"""Datadog's logs, Error Tracking, monitors and metrics. Requests are checked against the vendor's contract."""

import re
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from functools import cache

from tests.fakes.contracts import check_contract
from tests.fakes.log_store import (
    QUOTED,
    SECOND,
    Log,
    LogService,
    QueryError,
    flatten_fields,
    format_iso,
    parse_boolean_query,
    to_micros,
    unquote,
)
from tests.fakes.server import Response, route

VALUE = rf"{QUOTED}|(?:[\w.*?]|\\-)+"
PERMISSIONS = {
    "/api/v2/logs": "logs_read_data",
    "/api/v2/error-tracking": "error_tracking_read",
    "/api/v2/spans": "apm_read",
    "/api/v1/monitor": "monitors_read",
    "/api/v1/query": "timeseries_query",
}


# The status remapper goes by a level's first letters, so SEVERE is "ok" and pino's 50 is "info".
STATUSES = {"emerg": "emergency", "f": "emergency", "a": "alert", "c": "critical", "e": "error", "w": "warn"}
STATUSES |= {"n": "notice", "d": "debug", "t": "debug", "v": "debug", "o": "ok", "s": "ok"}


@cache
def to_stored_log(log):
    """Return `log` as Datadog stores it: a JSON line is parsed, and any other line has the status "info"."""
    custom = dict(log.parsed) or ({"level": log.status} if log.status else {})
    message = next((custom.pop(name) for name in ("message", "msg", "log") if isinstance(custom.get(name), str)), "")
    level = str(custom.get("severity") or custom.get("level") or "").lower()
    return {
        "message": message if log.parsed else log.message,
        "status": next((status for start, status in STATUSES.items() if level.startswith(start)), "info"),
        "host": "web-1",
        "tags": [f"env:{log.environment}"] if log.environment else [],
        "attributes": custom | ({"error": {"stack": log.stack}} if log.stack else {}),
    } | ({"service": log.service} if log.service else {})


@cache
def _get_searchable_fields(log):
    stored_log = to_stored_log(log)
    fields = {"service": log.service, "status": stored_log["status"], "env": log.environment}
    return fields | flatten_fields(stored_log["attributes"], "@")


def _build_field_predicate(name, values):
    fold = str if name.startswith("@") else str.lower  # Datadog stores tags in lower case
    values = [value for value in re.findall(VALUE, values) if value != "OR"]

    def matches_value(actual, value):
        return actual == fold(unquote(value)) if value[0] == '"' else fnmatchcase(actual, value.replace("\\", ""))

    def matches_log(log):
        actual = _get_searchable_fields(log).get(name)
        return actual is not None and any(matches_value(fold(str(actual)), value) for value in values)

    return matches_log


@cache
def _tokenize(text):
    return re.findall(r"\w+(?:\.\w+)*", text.lower())


@cache
def _get_free_text(log):
    """Return the tokens that a free-text search covers: the message and three attributes."""
    attributes = [
        str(_get_searchable_fields(log).get(name, "")) for name in ("@title", "@error.message", "@error.stack")
    ]
    return " ".join(["", *_tokenize(" ".join([to_stored_log(log)["message"], *attributes])), ""])


def _build_phrase_predicate(text):
    phrase = " ".join(["", *_tokenize(unquote(text)), ""])
    return lambda log: phrase in _get_free_text(log)


def _build_term_predicate(text):
    pattern = re.compile(" " + re.escape(text.lower()).replace(r"\*", r"\S*").replace(r"\?", r"\S") + " ")
    return lambda log: bool(pattern.search(_get_free_text(log)))


@cache
def parse_query(query):
    terms = {
        rf"(@?[\w.]+):({VALUE}|\((?:{VALUE})(?: OR (?:{VALUE}))*\))": _build_field_predicate,
        f"({QUOTED})": _build_phrase_predicate,
        r"\*$": lambda: lambda log: True,
        r"([\w.*?]+)": _build_term_predicate,
    }
    return parse_boolean_query(query, terms)


class FakeDatadog(LogService):
    """`log(...)` adds logs, `add_issue(...)` an Error Tracking issue and `add_monitor(...)` a monitor."""

    api_key = "dd-api-" + "0123456789abcdef"
    app_key = "dd-app-" + "fedcba9876543210"
    secrets = (api_key, app_key)

    def __init__(self):
        super().__init__()
        self.permissions = set(PERMISSIONS.values())
        self.issues = []
        self.monitors = []
        self.spans_by_issue = {}
        self.page_size = 1000
        self.flex_services = set()  # services whose logs are only in Flex storage

    @property
    def env(self):
        return {"DD_API_KEY": self.api_key, "DD_APP_KEY": self.app_key, "DD_API_URL": self.url}

    def add_issue(self, kind, message, *, service="shop", count=1, environment=None, **attributes):
        seen_at = to_micros(datetime.now(UTC)) // 1000 - 1000
        defaults = {"error_type": kind, "error_message": message, "service": service, "state": "OPEN"}
        self.issues.append((defaults | {"first_seen": seen_at, "last_seen": seen_at} | attributes, count, environment))

    def add_monitor(self, name, *, status="Alert", tags=("service:shop",), muted=False):
        monitor = {"id": len(self.monitors) + 1, "name": name, "status": status, "tags": list(tags), "muted": muted}
        triggered = int(datetime.now(UTC).timestamp()) - 60
        self.monitors.append(monitor | {"query": "avg(last_5m):avg:load{*} > 4", "last_triggered_ts": triggered})

    def check_request(self, request):
        keys = request.headers.get("dd-api-key"), request.headers.get("dd-application-key")
        if keys != (self.api_key, self.app_key):
            return Response({"errors": ["Unauthorized"]}, 401)
        if not any(
            request.path.startswith(path) and permission in self.permissions for path, permission in PERMISSIONS.items()
        ):
            return Response({"errors": ["Forbidden"]}, 403)
        try:
            if request.path.startswith("/api/v2/logs"):
                parse_query(request.json["filter"]["query"])
        except QueryError as error:
            return Response({"errors": [f"invalid_argument({error})"]}, 400)
        if request.path.startswith("/api/v2/spans"):  # not in the OpenAPI document
            return None
        return check_contract(self, f"datadog-{request.path.split('/')[2]}", request)

    def _parse_scope(self, request):
        criteria = request.json["filter"]
        matches, in_flex = parse_query(criteria["query"]), criteria.get("storage_tier") == "flex"

        def matches_log(log):
            is_in_tier = bool(self.flex_services) if in_flex else log.service not in self.flex_services
            return is_in_tier and matches(log)

        return matches_log, int(criteria["from"]) * 1000, (int(criteria["to"]) + 1) * 1000

    @route("POST", "/api/v2/logs/events/search")
    def search_logs(self, request):
        page = request.json.get("page", {})
        start = int(page.get("cursor", 0))
        end = start + min(page.get("limit", 10), self.page_size)
        events = self.list_newest(*self._parse_scope(request), end + 1)
        data = [
            {"type": "log", "attributes": to_stored_log(log) | {"timestamp": format_iso(time)}}
            for time, log in events[start:end]
        ]
        return {"data": data, "meta": {"status": "done"} | ({"page": {"after": str(end)}} if events[end:] else {})}

    @route("POST", "/api/v2/logs/analytics/aggregate")
    def aggregate_logs(self, request):
        step = int(request.json["compute"][0]["interval"].removesuffix("m")) * 60 * SECOND
        points = [
            {"time": format_iso(time), "value": count}
            for time, count in self.compute_histogram(*self._parse_scope(request), step)
        ]
        return {"data": {"buckets": [{"by": {}, "computes": {"c0": points}}]}, "meta": {"status": "done"}}

    @route("POST", "/api/v2/error-tracking/issues/search")
    def search_issues(self, request):
        criteria = request.json["data"]["attributes"]
        predicate, data, included = parse_query(criteria["query"]), [], []
        for number, (issue, count, environment) in enumerate(self.issues):
            log = Log(issue["error_message"], issue["service"], "error", None, environment)
            if predicate(log) and issue["last_seen"] >= criteria["from"] and len(data) < 100:
                key = {"id": f"issue-{number}"}
                data.append(key | {"type": "error_tracking_search_result", "attributes": {"total_count": count}})
                included.append(key | {"type": "issue", "attributes": issue})
        return {"data": data} | ({"included": included} if included and request.query.get("include") else {})

    @route("POST", "/api/v2/spans/events/search")
    def search_spans(self, request):
        issue = re.match(rf"@issue\.id:({QUOTED})", request.json["data"]["attributes"]["filter"]["query"])[1]
        return {"data": [{"type": "spans", "attributes": span} for span in self.spans_by_issue.get(unquote(issue), ())]}

    @route("GET", "/api/v1/monitor/search")
    def search_monitors(self, request):
        query, page, size = request.query["query"], int(request.query["page"]), int(request.query["per_page"])
        monitors = [monitor for monitor in self.monitors if monitor["status"].lower() in query]
        monitors = [monitor for monitor in monitors if not (monitor["muted"] and "muted:false" in query)]
        metadata = {"page": page, "page_count": -(-len(monitors) // size), "total_count": len(monitors)}
        return {"monitors": monitors[page * size : (page + 1) * size], "metadata": metadata}

    @route("GET", "/api/v1/monitor")
    def list_monitors(self, request):
        monitors = [monitor for monitor in self.monitors if request.query.get("name", "") in monitor["name"]]
        return [monitor | {"overall_state": monitor["status"], "options": {"silenced": {}}} for monitor in monitors]

    @route("GET", "/api/v1/query")
    def query_metrics(self, request):
        if "{" not in request.query["query"]:
            return {"status": "error", "error": "Error parsing query", "series": []}
        times = range(int(request.query["from"]), int(request.query["to"]), 300)
        points = [[time * 1000.0, 9.0 if number == 7 else 1.0] for number, time in enumerate(times)]
        return {"status": "ok", "series": [{"expression": request.query["query"], "pointlist": points}]}
