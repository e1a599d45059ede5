"""Drops groups of correlated lines, which only repeat a failure that a trace already reports.

A server often reports one failure three times: its trace, a line with the same exception, and an access line with
status 500. A group is dropped only if traces of its service account for all of its events, so a 500 without a trace
remains a separate error.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable
from datetime import timedelta
from typing import NamedTuple

from triage.domain.events import Group
from triage.logs.frames import get_short_type
from triage.logs.grouping.masks import WILDCARD, get_message_tokens

MAX_TRACES = 200  # per service; only the largest are compared
TIME_TOLERANCE = timedelta(seconds=5)  # between a trace and its correlated line
SECONDS_PER_MINUTE = 60
MIN_QUOTED_TOKENS = 3

_STATUS_500 = re.compile(
    r"""\b(?:GET|HEAD|POST|PUT|PATCH|DELETE)\b .* (?<![\w.]) 500 (?![\w.])      # "GET /cart HTTP/1.1" 500
    | (?<![\w.]) 500\ (?:GET|HEAD|POST|PUT|PATCH|DELETE)\ /                     # Tornado
    | ^\W* (?:Completed\ 500|Internal\ Server\ Error)                           # Rails and Django
    """,
    re.VERBOSE,
)
_OUTBOUND_CALL = re.compile(r"(?i)upstream|returned|responded|\bgot\b|client|failed|error:|<\*>/")
_CRASH_EXIT = re.compile(
    r"""\(exit\ status\ [12];\ not\ expected\)     # supervisord
    | exited\ with\ code\ \[[12]\]                # pm2
    | \.\.\.\ .*\ FAIL$                           # Laravel's queue worker
    """,
    re.VERBOSE,
)
# Matches: INIT_REPORT Init Duration: 91 ms  Phase: init  Status: error  Error Type: Runtime.ImportModuleError
_LAMBDA_SUMMARY = re.compile(r"^(?:INIT_)?REPORT .*\sStatus: error\b|^Runtime\.\w+$")
# Gunicorn and uWSGI log a worker's timeout, and then that it was killed.
_WORKER_TIMEOUT = re.compile(r"WORKER TIMEOUT|HARAKIRI ON WORKER")
_WORKER_KILLED = re.compile(r"was sent SIG(?:KILL|ABRT)|died, killed by signal 9")
_REQUEST_FRAME = re.compile(
    r"(?i)http|[wa]sgi|servlet|controller|rout(?:e|er|ing)|views?\b|middleware|handler|express|flask|django|AspNet"
    r"|request|bottle|tornado|sanic|sinatra|/rack|/koa|fastify| application$"
)


class _Message(NamedTuple):
    group: Group
    text: str


def drop_correlated_groups(groups: list[Group], get_message: Callable[[Group], str]) -> list[Group]:
    """Return `groups`, which are sorted largest first, without the correlated ones.

    `get_message` returns one unmasked message of a group.
    """
    traces, messages = defaultdict(list), defaultdict(list)
    for group in groups:
        if group.stack and group.stack.frames:
            traces[group.service].append(group)
        elif not (group.alert or group.urls or group.closes) and group.level in ("error", "fatal"):
            messages[group.service].append(_Message(group, get_message(group)))
    correlated_ids: set[int] = set()
    for service in traces.keys() & messages.keys():
        largest_traces = traces[service][:MAX_TRACES]
        for find in (_find_500_responses, _find_quoted_exceptions, _find_crash_exits, _find_failed_db_commands):
            correlated_ids.update(map(id, find(messages[service], largest_traces)))
    for service_traces in traces.values():
        correlated_ids.update(map(id, _find_rethrown_traces(service_traces[:MAX_TRACES])))
    for service, service_messages in messages.items():
        for find in (_find_lambda_summaries, _find_worker_timeouts):
            correlated_ids.update(map(id, find(service_messages, traces[service][:MAX_TRACES])))
    return [group for group in groups if id(group) not in correlated_ids]


def _find_500_responses(messages: list[_Message], traces: list[Group]) -> list[Group]:
    """Return the groups that report status 500 and that `traces` account for."""
    groups_by_format = defaultdict(list)  # a server and its proxy may each report the same request
    for group, text in messages:
        before_route = group.title.partition("/")[0]
        if _STATUS_500.search(text) and not _OUTBOUND_CALL.search(_strip_route(group.title)):
            groups_by_format[re.sub("[A-Z]{3,}", "", before_route)].append(group)
    request_traces = list(filter(_is_request_trace, traces))
    correlated = []
    for responses in groups_by_format.values():
        event_count = sum(group.count for group in responses)
        equal_count_traces = [[trace] for trace in traces if trace.count == event_count and trace.last_seen]
        # Some servers write each access line twice.
        doubled_traces = request_traces * 2 if event_count == 2 * sum(trace.count for trace in request_traces) else []
        if any(
            _has_matching_events(causes, responses) for causes in (request_traces, doubled_traces, *equal_count_traces)
        ):
            correlated += responses
        else:
            correlated += [
                response
                for response in responses
                if any(_matches_one_to_one(response, trace) for trace in request_traces)
            ]
    return correlated


def _find_quoted_exceptions(messages: list[_Message], traces: list[Group]) -> list[Group]:
    """Return the groups that quote the exception of a trace and occur with it."""
    quotes = [(quote, trace) for trace in traces if (quote := _get_exception_quote(trace))]
    correlated = []
    for group, text in messages[:MAX_TRACES]:
        normalized = " ".join(get_message_tokens(text, failure=True))
        if _has_matching_events([trace for quote, trace in quotes if normalized.endswith(quote)], [group]):
            correlated.append(group)
    return correlated


def _find_crash_exits(messages: list[_Message], traces: list[Group]) -> list[Group]:
    """Return the groups in which a process manager reports the exit after a crash."""
    exits = [group for group, text in messages if _CRASH_EXIT.search(text)]
    return [group for group in exits if _has_matching_events(traces, [group])]


def _find_failed_db_commands(messages: list[_Message], traces: list[Group]) -> list[Group]:
    """Return the groups in which Entity Framework logs the SQL command before throwing."""
    commands = [group for group, text in messages if text.startswith("Failed executing DbCommand")]
    causes = [trace for trace in traces if commands and _has_frame_with_prefix("Microsoft.EntityFrameworkCore.", trace)]
    return commands if _has_matching_events(causes, commands) else []


def _find_rethrown_traces(traces: list[Group]) -> list[Group]:
    """Return the traces that a library logged before rethrowing to the application, which also logged them."""
    app_traces, library_traces = defaultdict(list), []
    for trace in traces:
        assert trace.stack
        signature = (trace.stack.exception_type, trace.stack.frames[0], _get_exception_quote(trace))
        if trace.stack.frame:
            app_traces[signature].append(trace)
        elif trace.stack.exception_type:
            library_traces.append((signature, trace))
    return [trace for signature, trace in library_traces if _has_matching_events(app_traces[signature], [trace])]


def _has_frame_with_prefix(prefix: str, trace: Group) -> bool:
    assert trace.stack
    return any((frame.function or "").startswith(prefix) for frame in trace.stack.frames)


def _find_lambda_summaries(messages: list[_Message], traces: list[Group]) -> list[Group]:
    """Return the groups in which Lambda summarizes a failure that its runtime logged, with or without a trace."""
    summaries = [group for group, text in messages if _LAMBDA_SUMMARY.search(text)]
    if not summaries:
        return []
    causes = [group for group, text in messages if "Runtime" in text and not _LAMBDA_SUMMARY.search(text)]
    return [group for group in summaries if _has_matching_events([*causes, *traces], [group])]


def _find_worker_timeouts(messages: list[_Message], traces: list[Group]) -> list[Group]:
    """Return the redundant reports of a worker timeout. A trace is preferred, since it shows where the worker hung."""
    timeouts = [group for group, text in messages if _WORKER_TIMEOUT.search(text)]
    if not timeouts:
        return []
    kills = [group for group, text in messages if _WORKER_KILLED.search(text)]
    aborted = [trace for trace in traces if _has_frame_with_prefix("handle_abort", trace)]
    correlated = kills if _has_matching_events(timeouts, kills) else []
    return correlated + timeouts if _has_matching_events(aborted, timeouts) else correlated


def _get_exception_quote(trace: Group) -> str:
    """Return the text that identifies a quotation of this exception, or "" if its message has no tokens."""
    assert trace.stack
    message = get_message_tokens(trace.stack.message.partition("\n")[0], failure=True)
    if len(message) - message.count(WILDCARD) >= MIN_QUOTED_TOKENS:
        return " ".join(message)
    return " ".join((get_short_type(trace.stack.exception_type), *message)) if message else ""


def _strip_route(title: str) -> str:
    return re.sub(r"(?<=[ \"'=])/\S*|Internal Server Error:?| error='.*", "", title)


def _is_request_trace(trace: Group) -> bool:
    assert trace.stack
    return any(_REQUEST_FRAME.search(f"{frame.file} {frame.function}") for frame in trace.stack.frames)


def _matches_one_to_one(group: Group, trace: Group) -> bool:
    return (
        group.count == trace.count
        and bool(group.last_seen and trace.last_seen)
        and _has_matching_events([trace], [group])
    )


def _has_matching_events(traces: list[Group], correlated: list[Group]) -> bool:
    """Return whether `traces` have an event for each `correlated` event, at about the same time if both have times."""
    if not correlated or sum(group.count for group in correlated) > sum(group.count for group in traces):
        return False
    if not all(group.last_seen for group in (*traces, *correlated)):
        return True
    first = min(trace.first_seen for trace in traces if trace.first_seen) - TIME_TOLERANCE
    last = max(trace.last_seen for trace in traces if trace.last_seen) + TIME_TOLERANCE
    if not all(first <= time <= last for group in correlated for time in (group.first_seen, group.last_seen) if time):
        return False
    available_counts, required_counts = _count_by_minute(traces), _count_by_minute(correlated)
    for minute, unmatched_count in sorted(required_counts.items()):
        for nearby_minute in (minute - SECONDS_PER_MINUTE, minute, minute + SECONDS_PER_MINUTE):
            matched_count = min(unmatched_count, available_counts[nearby_minute])
            available_counts[nearby_minute] -= matched_count
            unmatched_count -= matched_count
        if unmatched_count:
            return False
    return True


def _count_by_minute(groups: list[Group]) -> Counter[int]:
    counts: Counter[int] = Counter()
    for group in groups:
        counts.update(group.timeline)
    return counts
