"""Sentry's issues and events. Requests are checked against the vendor's contract."""

import re
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from functools import partial
from urllib.parse import parse_qsl

from tests.fakes.contracts import check_contract
from tests.fakes.log_store import QUOTED, LogService, QueryError, format_iso, parse_boolean_query, to_micros, unquote
from tests.fakes.server import Response, route

ORG = "/api/0/organizations/acme"
_PROMOTED_TO_TAGS = ("environment", "level", "release", "transaction", "server_name")
VALUE = rf"{QUOTED}|[\w.*-]+"


def _build_field_predicate(status, negated, name, values):
    def matches_log(log):
        if name == "environment" and '""' in values and values != '""':  # in a list, "" becomes IS NOT NULL
            return bool(log.environment)
        if name == "environment" and negated and not log.environment:  # and NULL is neither in a list nor out of it
            return False
        actual = {"is": status, "level": log.status or "error", "environment": log.environment or ""}.get(name)
        patterns = [unquote(value) if value[0] == '"' else value for value in re.findall(VALUE, values)]
        return bool(negated) != any(fnmatchcase(actual or "", pattern.replace("[", "[[]")) for pattern in patterns)

    return matches_log


def parse_query(query, status="unresolved"):
    terms = {
        rf"(!?)([\w.]+):({VALUE}|\[(?:{VALUE})(?:,(?:{VALUE}))*\])": partial(_build_field_predicate, status),
        rf"({QUOTED}|\w+)": lambda text: lambda log: text.strip('"').lower() in log.message.lower(),
    }
    return parse_boolean_query(query, terms) if query else lambda log: True


def _build_exception(stack):
    """Build the exception that an SDK sends for a Python or Node trace: the throwing frame is last."""
    python = re.findall(r'File "(.+)", line (\d+), in (\S+)', stack)
    node = [(path, line, name) for name, path, line in re.findall(r"at (\S+) \((.+):(\d+):\d+\)", stack)]
    frames = [
        {
            "absPath": path,
            "filename": path.rpartition("/")[2],
            "lineNo": int(line),
            "function": name,
            "inApp": not re.search(r"site-packages|node_modules|/lib/python|^node:", path),
            "vars": {"card_holder": "Private Person"},
        }
        for path, line, name in python or node[::-1]
    ]
    kind, _, value = stack.strip().splitlines()[-1 if python else 0].partition(": ")
    return {"type": kind, "value": value, "stacktrace": {"frames": frames} if frames else None}


class FakeSentry(LogService):
    """`log(...)` adds events, as for `FakeDatadog`. The service is the project; similar events form one issue."""

    token = "sntryu_" + "0123456789abcdef"
    secrets = (token,)
    page_size = 100
    accepts_slugs = True  # of projects; a self-hosted server from before mid-2026 takes only ids

    def __init__(self):
        super().__init__()
        self.sdk_events = {}  # keyed by the log that represents each event
        self.status = "unresolved"  # of every issue
        self.session_counts = {}  # by project and environment

    def add_sdk_event(self, event, **details):
        """Add `event` in an SDK's format. It forms a separate issue."""
        title = event.get("message") or "{type}: {value}".format(**event["exception"]["values"][-1])
        self.log(title, environment=event["environment"], **details)
        self.sdk_events[self.series[-1][0]] = event

    def _render_event(self, time, log, full):
        event = _build_event(time, log, full)
        if sdk_event := self.sdk_events.get(log):
            event |= {
                "tags": _render_tags(sdk_event),
                "user": sdk_event.get("user"),
                "platform": sdk_event.get("platform", "other"),
            }
            event |= {"entries": _render_entries(sdk_event)} if full else {}
        return event

    @property
    def env(self):
        return {"SENTRY_AUTH_TOKEN": self.token, "SENTRY_ORG": "acme", "SENTRY_BASE_URL": self.url}

    def check_request(self, request):
        if request.headers.get("authorization") != f"Bearer {self.token}":
            return Response({"detail": "Invalid token"}, 401)
        try:
            parse_query(request.query.get("query"))
        except QueryError as error:
            return Response({"detail": f"Error parsing search query: {error}"}, 400)
        is_in_contract = request.path not in (f"{ORG}/events/", f"{ORG}/sessions/")
        return check_contract(self, "sentry", request) if is_in_contract else None

    def _select_issues(self, request):
        """Return the (log, times) pairs that `request` selects, by issue ID."""
        query, ids, series_by_issue = request.query, {}, {}
        for log, _ in self.series:
            ids.setdefault(_get_grouping_key(log), str(len(ids) + 1))
        start = to_micros(datetime.fromisoformat(query["start"])) if "start" in query else 0
        end = to_micros(datetime.fromisoformat(query["end"]) if "end" in query else datetime.now(UTC))
        for log, times in self.select_series(parse_query(query.get("query"), self.status), start, end):
            if times:
                series_by_issue.setdefault(ids[_get_grouping_key(log)], []).append((log, times))
        return series_by_issue

    def _render_issue(self, key, runs):
        log = runs[0][0]
        project = log.service or "default"
        first_seen = min(
            times[0] for other_log, times in self.series if _get_grouping_key(other_log) == _get_grouping_key(log)
        )
        return {
            "id": key,
            "shortId": f"{project.upper()}-{key}",
            "title": _get_title(log),
            "culprit": "",
            "permalink": f"{self.url}/organizations/acme/issues/{key}/",
            "level": log.status or "error",
            "status": self.status,
            "substatus": "new",
            "project": {"id": "2", "slug": project},
            "count": str(sum(len(times) for _, times in runs)),
            "firstSeen": format_iso(min(times[0] for _, times in runs)),
            "lastSeen": format_iso(max(times[-1] for _, times in runs)),
            "filtered": None,
            "lifetime": {"firstSeen": format_iso(first_seen)},
            "userCount": 2,
        }

    @route("GET", f"{ORG}/issues/")
    def list_issues(self, request):
        projects = re.findall(r"(?:^|&)project=([^&]*)", request.query_string)
        if not self.accepts_slugs and not all(name.lstrip("-").isdigit() for name in projects):
            return Response({"detail": "Invalid project parameter. Values must be numbers."}, 400)
        issues = [self._render_issue(*pair) for pair in self._select_issues(request).items()]
        issues = [issue for issue in issues if {"-1", issue["project"]["slug"]} & set(projects or ["-1"])]
        issues.sort(key=lambda issue: issue["firstSeen"], reverse=True)
        start = int(request.query.get("cursor", "0:0:0").split(":")[1])
        end = start + min(int(request.query.get("limit", 100)), self.page_size)
        has_more = str(end < len(issues)).lower()
        links = [f'<{self.url}>; rel="previous"; results="false"; cursor="0:0:1"']
        links += [f'<{self.url}>; rel="next"; results="{has_more}"; cursor="0:{end}:0"']
        return Response(issues[start:end], headers={"link": ", ".join(links)})

    @route("GET", rf"{ORG}/issues/(?:[\w-]+-)?(\d+)/")
    def get_issue(self, request, key):
        runs = self._select_issues(request).get(key)
        if not runs:
            return Response({"detail": "The requested resource does not exist"}, 404)
        return self._render_issue(key, runs) | {"firstRelease": {"version": "shop@1.7.0"}}

    @route("GET", rf"{ORG}/issues/(?:[\w-]+-)?(\d+)/events/")
    def list_events(self, request, key):
        size = int(request.query.get("per_page", 100))
        events = [(time, log) for log, times in self._select_issues(request).get(key, []) for time in times[-size:]]
        events.sort(key=lambda pair: pair[0], reverse=True)
        return [self._render_event(time, log, request.query.get("full") == "true") for time, log in events[:size]]

    @route("GET", rf"{ORG}/issues/(\d+)/events/latest/")
    def get_latest_event(self, request, key):
        log, times = max(self._select_issues(request)[key], key=lambda run: run[1][-1])
        return self._render_event(times[-1], log, True)

    @route("GET", f"{ORG}/events/")
    def search_events(self, request):
        issues = [self._render_issue(*pair) for pair in self._select_issues(request).items()]
        return {"data": [{"title": issue["title"], "count()": int(issue["count"])} for issue in issues]}

    @route("GET", f"{ORG}/sessions/")
    def list_sessions(self, request):
        assert (request.query["field"], request.query["groupBy"]) == ("sum(session)", "environment")
        groups = [
            {"by": {"environment": environment}, "totals": {"sum(session)": count}}
            for (project, environment), count in self.session_counts.items()
            if project == request.query["project"]
        ]
        return {"groups": groups}


class FakeGlitchTip(FakeSentry):
    """GlitchTip has its own parameter validation, counts over an issue's lifetime, and does not filter events."""

    def check_request(self, request):
        query = request.query
        if query.get("sort", "count").lstrip("-") not in ("last_seen", "first_seen", "count", "priority"):
            return Response({"detail": [{"type": "literal_error", "loc": ["query", "sort"]}]}, 422)
        if not query.get("project", "1").lstrip("-").isdigit():
            return Response({"detail": [{"type": "int_parsing", "loc": ["query", "project"]}]}, 422)
        assert not {"start", "end"} & query.keys(), "these would mean first seen"
        return None

    @route("GET", f"{ORG}/issues/")
    def list_issues(self, request):
        issues = [
            self._render_issue(*pair) | {"permalink": "Not implemented"}
            for pair in self._select_issues(request).items()
        ]
        issues = [{name: value for name, value in issue.items() if name != "lifetime"} for issue in issues]
        return [] if "project" in request.query else sorted(issues, key=lambda issue: issue["lastSeen"], reverse=True)

    @route("GET", r"/api/0/issues/(\d+)/events/")
    def list_events(self, request, key):
        events = [(time, log) for log, times in self._select_issues(request)[key] for time in times]
        events.sort(key=lambda pair: pair[0], reverse=True)
        rendered = [self._render_event(time, log, True) for time, log in events[: int(request.query["limit"])]]
        return [{"date_created": event.pop("dateCreated")} | event for event in rendered]


def _render_tags(sdk_event):
    promoted = {name: sdk_event[name] for name in _PROMOTED_TO_TAGS if name in sdk_event}
    user = {"user": f"id:{sdk_event['user']['id']}"} if "user" in sdk_event else {}
    return [{"key": key, "value": value} for key, value in (sdk_event.get("tags", {}) | promoted | user).items()]


def _render_entries(sdk_event):
    """Convert the parts of an SDK's event to the API's entries and field names."""
    names = {"abs_path": "absPath", "lineno": "lineNo", "colno": "colNo", "in_app": "inApp"}

    def serialize_frame(frame):
        context = [[frame["lineno"], frame["context_line"]]] if "context_line" in frame else []
        renamed = {names.get(name, name): value for name, value in frame.items() if name != "context_line"}
        return renamed | {"context": context, "inApp": bool(frame.get("in_app"))}  # ingestion turns null into false

    def serialize_stacktrace(stacktrace):
        return stacktrace and {"frames": list(map(serialize_frame, stacktrace["frames"]))}

    def serialize_container(container):
        stacktrace = serialize_stacktrace(container.get("stacktrace"))
        return container | {"stacktrace": stacktrace, "threadId": container.get("thread_id")}

    parts = {
        "stacktrace": serialize_stacktrace(sdk_event.get("stacktrace")),
        "breadcrumbs": sdk_event.get("breadcrumbs"),
    }
    for kind in ("exception", "threads"):
        if kind in sdk_event:
            # Go sends a bare list
            containers = sdk_event[kind] if isinstance(sdk_event[kind], list) else sdk_event[kind]["values"]
            parts[kind] = {"values": list(map(serialize_container, containers))}
    if request := sdk_event.get("request"):
        parts["request"] = request | {"query": parse_qsl(request["query_string"])}
    return [{"type": kind, "data": data} for kind, data in parts.items() if data]


def _get_grouping_key(log):
    return log.service, log.status, re.sub(r"\b7\d\d\d\b", "", log.stack or log.message)


def _get_title(log):
    return "{type}: {value}".format(**_build_exception(log.stack)) if log.stack else log.message


def _build_event(time, log, full):
    tags = [{"key": "environment", "value": log.environment}] if log.environment else []
    entries = [{"type": "exception", "data": {"values": [_build_exception(log.stack)]}}] if log.stack else []
    event = {
        "title": _get_title(log),
        "dateCreated": format_iso(time),
        "tags": tags,
        "user": {"name": "Private Person"},
    }
    event["platform"] = "python" if 'File "' in (log.stack or "") else "node"
    return event | ({"entries": entries} if full else {})
