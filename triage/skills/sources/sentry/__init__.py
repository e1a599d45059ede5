"""The Sentry and GlitchTip source: unresolved issues, each with the stack of its latest event."""

from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any
from urllib.parse import quote

from triage.domain.activity import Activity
from triage.domain.clock import from_iso
from triage.domain.error_details import ErrorDetails
from triage.domain.events import Group, Query, Record, SourceResult, Variant
from triage.domain.hashing import compute_digest
from triage.domain.options import Option, make_secret_option, make_url_option, parse_bool, parse_list, parse_text
from triage.domain.tools import Json, Tool, build_parameter_schema
from triage.errors import ServiceError
from triage.http import Api, make_rate_limit_parser, translate_schema_errors
from triage.redact.personal_fields import redact_personal_fields
from triage.skills.base import Connection, Probe, Skill, SkillContext
from triage.skills.sources import queries
from triage.skills.sources.activity import build_activity_query, summarize_activity
from triage.skills.sources.alert_records import prefix_with_level
from triage.skills.sources.queries import build_source_result, get_first_field, pick_fields
from triage.skills.sources.request_context import build_requests
from triage.skills.sources.sentry.events import build_event_details, format_trace_lines, get_event_tags
from triage.skills.sources.sentry.issues import (
    ALL_PROJECTS,
    GlitchTipClient,
    SentryClient,
    SentryIssue,
    SentryIssueList,
    describe_exceeded_limits,
)
from triage.skills.sources.sentry.stacks import build_event_stack
lazy from triage.logs.frames import get_outer_callers
lazy from triage.logs.variants import compute_variant_fingerprint

TOKEN = make_secret_option("sentry-auth-token", "A Sentry token with event:read.", "SENTRY_AUTH_TOKEN")
ORG = Option("sentry-org", "The Sentry organization's slug.", parse_text, env=("SENTRY_ORG",))
PROJECT = Option(
    "sentry-project", "Sentry projects, as a comma list. Default: all.", parse_list, env=("SENTRY_PROJECT",)
)
BASE_URL = make_url_option(
    "sentry-base-url",
    "The URL of Sentry or GlitchTip.",
    "SENTRY_BASE_URL",
    "SENTRY_URL",
    default="https://sentry.io",
)
QUERY = Option("sentry-query", "A Sentry search that issues must also match.", parse_text, env=("SENTRY_QUERY",))
VALUES = Option(
    "sentry-values",
    "Show the model the values of local variables and request data, and not only their names and types.",
    parse_bool,
    "false",
    trust="guarded",
)

MAX_TOOL_RESULTS = 25
_SUMMARY_FIELDS = (
    "id",
    "shortId",
    "title",
    "culprit",
    "level",
    "substatus",
    "count",
    "userCount",
    "firstSeen",
    "lastSeen",
)
_GLITCHTIP_REJECTION_STATUS = 422  # for Sentry's parameters; Sentry itself returns 400


def _build_record(issue: SentryIssue) -> Record:
    payload, stack = issue.payload, build_event_stack(issue.event)
    trace = format_trace_lines(issue.event) or [payload.get("culprit") or ""]
    first_seen_ever = get_first_field(payload, ["lifetime.firstSeen"])  # `firstSeen` is only the first within the range
    link = get_first_field(payload, ["permalink"])
    return Record(
        prefix_with_level(payload.get("level") or "error", payload["title"], *trace),
        issue.last_seen,
        payload["project"]["slug"],
        release=get_event_tags(issue.event).get("release"),
        count=issue.count,
        first_seen=issue.first_seen,
        first_seen_ever=from_iso(first_seen_ever) if first_seen_ever else None,
        stack=stack,
        # titles alone would merge distinct issues
        identity=None if stack and stack.frame else _get_identity(issue),
        external_id=f"sentry:{issue.id}",
        url=link if link.startswith("http") else None,
        closes=payload.get("shortId"),
    )


def _get_identity(issue: SentryIssue) -> str:
    return f"sentry issue {issue.id}"


def _get_external_key(issue: SentryIssue) -> str:
    return compute_digest("external", f"sentry:{issue.id}")


def _compute_signature(group: Group) -> tuple[str, ...]:
    """Return the failing line and the outer callers, which distinguish two bugs with the same fingerprint."""

    if not group.stack or not group.stack.frame:
        return ()
    return (*(group.stack.frame.source or "").split(), *get_outer_callers(group.stack))


def _build_distinct_records(issues: list[SentryIssue], query: Query) -> list[Record]:
    """Build a record per issue. If issues share a fingerprint, as through a common helper, the oldest keeps it.

    The others are identified by their id, unless they also share its signature.
    """
    signatures: dict[str, tuple[str, ...]] = {}  # of the oldest issue with each fingerprint
    any_level = replace(query, focus="all", ignore=())
    records = []
    for issue in sorted(issues, key=lambda issue: (len(issue.id), issue.id)):
        record = _build_record(issue)
        for group in build_source_result([replace(record, external_id=None)], any_level, str).groups:
            if signatures.setdefault(group.fingerprint, _compute_signature(group)) != _compute_signature(group):
                record = replace(record, identity=_get_identity(issue))
            records.append(record)
    return records


def _set_single_variant(group: Group, issues: list[SentryIssue], is_separated: bool) -> None:
    """Make the signature the variant of `group`, for sweeps that do not see the other issues with its fingerprint.

    If `is_separated`, also add that variant's fingerprint, so that both kinds of sweep find the ticket.
    """

    if not group.stack or not group.stack.frame:
        return
    key = compute_digest("variant", *_compute_signature(group))
    aliases = tuple(map(_get_external_key, issues))
    group.variants = {key: Variant(group.count, group.samples[0], group.last_seen, aliases)}
    if is_separated:
        group.fingerprints = tuple(sorted({*group.fingerprints, compute_variant_fingerprint(group, key)}))


def _get_closable_ids(group: Group, issues: list[SentryIssue]) -> tuple[str, ...]:
    """Return the short ids of the issues with the investigated issue's title. A fix may not resolve the others."""
    investigated = next((issue for issue in issues if issue.payload.get("shortId") == group.closes[0]), issues[0])
    same_title = [issue for issue in issues if issue.payload["title"].split() == investigated.payload["title"].split()]
    return tuple(issue.payload["shortId"] for issue in same_title if issue.payload.get("shortId"))


@dataclass
class SentrySource:
    api: Api
    client: SentryClient
    show_values: bool
    issues: list[SentryIssue] = field(default_factory=list)  # of the latest fetch and its backfill
    can_count_activity = True

    @translate_schema_errors("Sentry")
    def fetch(self, query: Query) -> SourceResult:
        issue_list = self._collect_issues(query)
        previous_issues = self.issues if query.is_backfill else []
        self.issues = issue_list.issues
        # The range is already applied, and an issue that recurs during the run would now fall outside it.
        query = replace(query, start=None, end=None)
        records = _build_distinct_records(issue_list.issues, query)
        identities = {record.identity for record in records}
        source_result = build_source_result(records, query, self.api.redact)
        for group in source_result.groups:
            issues = self._get_group_issues(group)
            group.sampled = any(issue.sampled for issue in issues)
            _set_single_variant(group, issues, is_separated=any(_get_identity(issue) in identities for issue in issues))
            if isinstance(self.client, GlitchTipClient):
                group.closes = ()  # GlitchTip does not resolve issues from commits
            elif len(group.closes) > 1:
                group.closes = _get_closable_ids(group, issues)
        self.issues = previous_issues + issue_list.issues
        source_result.unread = issue_list.unread
        source_result.notes += map(self.api.redact, issue_list.notes + describe_exceeded_limits(issue_list))
        source_result.problems += dict.fromkeys(issue_list.problems)
        if issue_list.is_filtered and not (issue_list.issues or query.is_resumed):
            source_result.no_data_reason = "filtered"
        return source_result

    @translate_schema_errors("Sentry")
    def count_activity(self, query: Query, service: str | None) -> Activity:
        """Count the events of the project `service` or, if it has none, its sessions."""
        activity = summarize_activity(self.fetch(build_activity_query(query, service)), service)
        if service and not activity.entry_count:
            activity = Activity(self.client.count_sessions(service, query))
        return replace(activity, is_error_only=True)

    def _collect_issues(self, query: Query) -> SentryIssueList:
        try:
            return self.client.collect_issues(query)
        except ServiceError as error:
            if error.status != _GLITCHTIP_REJECTION_STATUS:
                raise
        self.client = GlitchTipClient(self.api, self.client.projects, self.client.extra_filter)
        return self.client.collect_issues(query)

    def _get_group_issues(self, group: Group) -> list[SentryIssue]:

        return [issue for issue in self.issues if _get_external_key(issue) in group.fingerprints]

    @translate_schema_errors("Sentry")
    def fetch_details(self, group: Group, query: Query) -> ErrorDetails:
        issue = max(self._get_group_issues(group), key=lambda issue: issue.count, default=None)
        if not issue:
            return ErrorDetails()
        redact = self.api.redact
        details = build_event_details(issue.event, redact, show_values=self.show_values)
        facts = {"Sentry's issueId": issue.id, **details.attributes}
        try:
            failing = build_requests(
                [get_event_tags(event) for event in self.client.sample_events(issue, query)], redact
            )
            if release := get_first_field(self.api.get(self.client.get_issue_path(issue.id)), ["firstRelease.version"]):
                facts["first release"] = redact(release)
        except ServiceError:
            failing = ()  # the event that the sweep fetched is still useful
        return replace(
            details,
            attributes=facts,
            failing_requests=failing,
            user_count=int(issue.payload.get("userCount") or 0) or None,
        )

    def list_issues(self, project: str | None = None, query: str = "is:unresolved") -> list[Json]:
        issues = self.client.search_issues((project,) if project else (), query=query, limit=MAX_TOOL_RESULTS)
        return [pick_fields(issue, *_SUMMARY_FIELDS) for issue in islice(issues, MAX_TOOL_RESULTS)]

    def get_issue(self, issueId: str) -> Json:
        issue = self.api.get(self.client.get_issue_path(issueId))
        releases = queries.get_present_fields(issue, ["firstRelease.version", "lastRelease.version"])
        return {"status": issue["status"]} | pick_fields(issue, *_SUMMARY_FIELDS, "permalink") | releases

    def get_issue_events(self, issueId: str) -> list[Json]:
        tag_names = ("release", "environment", "transaction", "server_name", "runtime", "handled")
        events = []
        for event in self.client.list_events(issueId, 3, full="true"):
            stack = "\n".join(format_trace_lines(event))
            events.append(
                pick_fields(event, "dateCreated", "title")
                | pick_fields(get_event_tags(event), *tag_names)
                | {"stack": stack}
            )
        return events

    def search_events(self, fields: list[str], project: str | None = None, query: str = "") -> Any:
        projects = project or list(self.client.projects) or ALL_PROJECTS
        params = {"field": fields, "query": query, "project": projects, "dataset": "errors"}
        return redact_personal_fields(
            self.api.get("events/", statsPeriod="24h", per_page=MAX_TOOL_RESULTS, **params)["data"]
        )


def _build_tools(source: SentrySource) -> tuple[Tool, ...]:
    issue = build_parameter_schema(
        {"issueId": {"type": "string", "pattern": r"^[\w-]+$", "description": "its id or short id"}}
    )
    search = {"project?": "string: its slug", "query?": "string: a Sentry search"}
    columns = {"fields": "string[]: columns, such as title, release and count()"}
    truncation_hint = "Give a project or a narrower query."
    return (
        Tool(
            "sentry_list_issues",
            "List up to 25 Sentry issues.",
            build_parameter_schema(search),
            source.list_issues,
            truncation_hint=truncation_hint,
        ),
        Tool("sentry_get_issue", "A Sentry issue's counts, dates and releases.", issue, source.get_issue),
        Tool("sentry_get_issue_events", "A Sentry issue's latest events, with stacks.", issue, source.get_issue_events),
        Tool(
            "sentry_search_events",
            "Search or count the last day's events in Sentry.",
            build_parameter_schema(columns | search),
            source.search_events,
            truncation_hint="Ask for fewer fields, or narrow the query.",
        ),
    )


def connect(context: SkillContext) -> Connection:
    settings = context.settings
    api = context.create_api(
        "Sentry",
        f"{settings[BASE_URL].removesuffix('/api/0')}/api/0/organizations/{quote(settings[ORG], safe='')}/",
        "SENTRY_AUTH_TOKEN needs event:read, which an organization token lacks: use an internal integration's",
        headers=queries.build_bearer_headers(settings[TOKEN]),
        rate_limit=make_rate_limit_parser("x-sentry-rate-limit-reset", "epoch seconds"),
    )
    projects = tuple(name for name in settings.get(PROJECT) or () if name != ALL_PROJECTS)
    source = SentrySource(api, SentryClient(api, projects, settings.get(QUERY) or ""), settings[VALUES])
    host = queries.get_hostname(settings[BASE_URL])
    hosts = (host, f"{settings[ORG]}.sentry.io") if f".{host}".endswith(".sentry.io") else (host,)
    probe = Probe("event:read", queries.build_request_check(source.list_issues))
    return queries.build_connection("Sentry", source, _build_tools(source), (probe,), hosts=hosts)


SKILL = Skill("sentry", "Sentry", (TOKEN, ORG, PROJECT, BASE_URL, QUERY, VALUES), {"source": ((TOKEN, ORG),)}, connect)
