"""Decides the pending actions of a ticket. Every function is pure, and `get_pending_actions` is the entry point.

Steps build the `CaseContext`, and perform the actions through the gate.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

from triage.cases.duplicates import is_untracked_past_deadline
from triage.cases.error_stopped_claim import MIN_EXPECTED_EVENTS
from triage.domain.events import Group
from triage.memory.schema import Case, IndexedTicket, PendingNotification, Stage, StoredCommand
from triage.memory.ticket_index import get_fallback_keys, get_lookup_keys, get_stored_keys

Action = Literal[
    "plus_one",  # comment that the error continues
    "reopen",
    "report_back",  # comment that the error recurred after its merged fix
    "report_old_release",  # comment that a release that predates the fix still fails
    "investigate",  # reinvestigate, with the failed fix as context
    "announce",  # notify the team
    "fix",
    "give_up",  # comment on why there is no fix, and how to resume
    "open_pr",
    "watch_pr",
    "confirm",  # check the evidence, and report whether the error has stopped
    "report_unconfirmed",  # report that the error did not recur, but was too rare for a verdict
    "take_command",  # process a `/sweny` command
    "answer_command",  # reply with the outcome of a `/sweny fix`, or that it is queued
]
# Whether the events since a fix come from a release that contains it.
ReleaseRelation = Literal["has_fix", "before_fix", "unknown"]

HOUR = timedelta(hours=1)
DAY = timedelta(days=1)
PLUS_ONE_DELAYS = (timedelta(0), DAY, 7 * DAY)  # before the first +1, the second, and later ones
TEAM_COMMENT_DELAY = 7 * DAY  # after a team comment, since a +1 would appear to be a reply to it
ATTEMPT_DELAYS = (timedelta(0), HOUR, 4 * HOUR)  # after each aborted paid attempt
MAX_ATTEMPTS = 4
TRANSIENT_FAILURE_DELAYS = (timedelta(0), timedelta(0), HOUR / 4, HOUR / 2, HOUR)  # after each service failure
MAX_TRANSIENT_FAILURES = 170  # about a week of hourly retries
MAX_FAILED_FIXES = 2  # after this many ineffective merged fixes, the ticket is left to maintainers
NOTIFICATION_TTL = 7 * DAY
ROLLOUT_DURATION = HOUR  # after a deployment, the old release may still be running
OLD_RELEASE_TIMEOUT = 7 * DAY  # after a fix, until an old release that still fails is reported
MIN_ERROR_FREE_DURATION = DAY  # so that nightly jobs have run once
MAX_VERIFICATION_DURATION = 14 * DAY
MERGED_STAGES: tuple[Stage, ...] = ("merged", "confirmed", "unconfirmed")


@dataclass(frozen=True)
class CaseContext:
    groups: Sequence[Group] = ()  # the ticket's groups in this sweep
    grace_period: timedelta = DAY  # how long a merged fix may take to be deployed
    release: ReleaseRelation = "unknown"
    read_until: datetime | None = None  # the error's sources have been read completely up to this time


def get_pending_actions(indexed_ticket: IndexedTicket, context: CaseContext, timestamp: datetime) -> set[Action]:
    """Return the actions that are pending for `indexed_ticket` at `timestamp`."""
    if indexed_ticket.state in ("moved", "deleted"):
        return set()
    actions = _get_event_actions(indexed_ticket, context, timestamp)
    if indexed_ticket.case:
        actions |= _get_stage_actions(indexed_ticket, indexed_ticket.case, context, timestamp)
        if any(
            is_notification_due(notification, timestamp)
            for notification in indexed_ticket.case.pending_notifications.values()
        ):
            actions.add("announce")
    if is_ignored(indexed_ticket, timestamp):
        actions &= {"watch_pr"}
    if indexed_ticket.locked:
        actions.discard("report_old_release")
        return actions - {"plus_one", "report_back", "investigate", "give_up", "confirm", "report_unconfirmed"}
    if any(command.verb == "fix" and command.state == "new" for command in indexed_ticket.commands.values()):
        actions.discard("fix")  # until the command is taken, so that the fix uses its guidance
    return actions | _get_command_actions(indexed_ticket, timestamp)


def _get_command_actions(indexed_ticket: IndexedTicket, timestamp: datetime) -> set[Action]:
    """Return the actions for commands. Each gets one final reply, after at most one reply that it is queued."""
    actions: set[Action] = set()
    for command in indexed_ticket.commands.values():
        if is_command_due(command, timestamp):
            actions.add("take_command")
        elif command.state == "taken" and (is_fix_settled(indexed_ticket, timestamp) or not command.has_wait_reply):
            actions.add("answer_command")
    if indexed_ticket.case and indexed_ticket.case.dropped_requests:
        actions.add("answer_command")
    return actions


def is_command_due(command: StoredCommand, timestamp: datetime) -> bool:
    return command.state == "new" and (command.next_try is None or timestamp >= command.next_try)


def is_fix_settled(indexed_ticket: IndexedTicket, timestamp: datetime) -> bool:
    """Return whether no run will write the ticket's fix or open its PR."""
    if indexed_ticket.state != "open" or is_ignored(indexed_ticket, timestamp):
        return True
    return indexed_ticket.case is None or indexed_ticket.case.stage not in ("fix_owed", "pushed")


def is_ignored(indexed_ticket: IndexedTicket, timestamp: datetime) -> bool:
    return indexed_ticket.ignored_until is not None and timestamp < indexed_ticket.ignored_until


def _get_event_actions(indexed_ticket: IndexedTicket, context: CaseContext, timestamp: datetime) -> set[Action]:
    """Return the actions that the events in `context.groups` require."""
    if not context.groups:
        return set()
    actions: set[Action] = set()
    is_closed = indexed_ticket.state in ("closed", "fixed") and not indexed_ticket.incident
    has_merged_fix = (
        indexed_ticket.state != "dismissed"
        and indexed_ticket.case is not None
        and indexed_ticket.case.stage in MERGED_STAGES
    )
    if (is_closed or has_merged_fix) and _has_recurred(indexed_ticket, context, timestamp):
        if is_closed:
            actions.add("reopen")
        actions.add("report_back" if has_merged_fix else "plus_one")
    elif (is_closed or has_merged_fix) and _is_old_release_report_due(indexed_ticket, context):
        actions.add("report_old_release")
    elif _needs_plus_one(indexed_ticket, context.groups, timestamp):
        actions.add("plus_one")
    if indexed_ticket.case is None or not indexed_ticket.case.fix.branch:
        return actions  # a user's fix is not reinvestigated
    if "report_back" in actions or (indexed_ticket.case.stage == "back" and indexed_ticket.state == "open"):
        actions.add("investigate")
    return actions


def _get_stage_actions(
    indexed_ticket: IndexedTicket, case: Case, context: CaseContext, timestamp: datetime
) -> set[Action]:
    """Return the next action for `case.stage`, if one is due."""
    if case.stage == "in_review":
        return {"watch_pr"}
    if case.stage == "merged" and indexed_ticket.state != "dismissed":
        # A user's ticket may have no linked error.
        return _get_verdict_actions(case, context, timestamp) if indexed_ticket.linked_at else set()
    if indexed_ticket.state != "open":
        return set()
    if case.stage == "fix_failed":
        return {"give_up"}
    if case.stage not in ("fix_owed", "pushed") or (case.fix.next_try and timestamp < case.fix.next_try):
        return set()
    if case.fix.transient_failures >= MAX_TRANSIENT_FAILURES:
        return {"give_up"}
    if case.stage == "pushed":
        return {"open_pr"}
    return {"fix"} if case.fix.attempts < MAX_ATTEMPTS else {"give_up"}


def _has_recurred(indexed_ticket: IndexedTicket, context: CaseContext, timestamp: datetime) -> bool:
    """Return whether there are events after both the closing of the ticket and the rollout of its fix, if any."""
    ends = [indexed_ticket.closed_at]
    if fix_time := get_fix_time(indexed_ticket):
        if context.release == "before_fix":
            return False
        ends.append(
            fix_time
            if context.release == "has_fix"
            else _get_rollout_end(indexed_ticket.case, fix_time, context.grace_period)
        )
    return _has_unreported_events(indexed_ticket, context.groups, max(filter(None, ends), default=None), timestamp)


def _is_old_release_report_due(indexed_ticket: IndexedTicket, context: CaseContext) -> bool:
    """Return whether an old release fails after OLD_RELEASE_TIMEOUT, and no comment covers such an event yet."""
    fix_time = get_fix_time(indexed_ticket)
    last_event = get_last_seen(context.groups)
    if context.release != "before_fix" or not (fix_time and last_event):
        return False
    reported_until = indexed_ticket.seen_until or indexed_ticket.last_reported_at or fix_time
    return reported_until <= fix_time + OLD_RELEASE_TIMEOUT < last_event


def get_fix_time(indexed_ticket: IndexedTicket) -> datetime | None:
    """Return when the fix was merged. A user who closes a ticket is assumed to have merged one by then."""
    if indexed_ticket.case and indexed_ticket.case.stage in MERGED_STAGES:
        return indexed_ticket.case.fix.merged_at
    return indexed_ticket.closed_at if indexed_ticket.state in ("closed", "fixed") else None


def _get_rollout_end(case: Case | None, merged_at: datetime, grace_period: timedelta) -> datetime:
    if case and case.stage in MERGED_STAGES and case.fix.deployed_at:
        return max(case.fix.deployed_at, min(case.fix.deployed_at + ROLLOUT_DURATION, merged_at + grace_period))
    return merged_at + grace_period


def _needs_plus_one(indexed_ticket: IndexedTicket, groups: Sequence[Group], timestamp: datetime) -> bool:
    if any(_is_unmarked(indexed_ticket, group) for group in groups):
        return True
    if not is_plus_one_due(indexed_ticket, timestamp):
        return False
    is_untracked = any(is_untracked_past_deadline(indexed_ticket, group, timestamp) for group in groups)
    if (indexed_ticket.state == "open" or is_untracked) and _has_unreported_events(
        indexed_ticket, groups, indexed_ticket.last_reported_at, timestamp
    ):
        return True
    return bool(list_unwritten_keys(indexed_ticket, groups))


def is_plus_one_due(indexed_ticket: IndexedTicket, timestamp: datetime) -> bool:
    if indexed_ticket.last_team_comment_at and timestamp - indexed_ticket.last_team_comment_at < TEAM_COMMENT_DELAY:
        return False
    return (
        not indexed_ticket.plus_ones
        or timestamp - indexed_ticket.plus_ones[-1] >= PLUS_ONE_DELAYS[len(indexed_ticket.plus_ones)]
    )


def _has_unreported_events(
    indexed_ticket: IndexedTicket, groups: Sequence[Group], since: datetime | None, timestamp: datetime
) -> bool:
    """Return whether there are events after `since` that no comment on the ticket reports."""
    last_event = get_last_seen(groups)
    if since and since > timestamp:
        return False
    if since and last_event and last_event <= since:
        return False
    if indexed_ticket.seen_count is None:
        return not (indexed_ticket.last_reported_at and has_unreliable_timestamps(groups, timestamp))
    return last_event != indexed_ticket.seen_until or sum(group.count for group in groups) > indexed_ticket.seen_count


def _is_unmarked(indexed_ticket: IndexedTicket, group: Group) -> bool:
    """Return whether no key of `group` is linked. New ids of a linked template are frequent, and wait for a +1."""
    keys = get_lookup_keys(group)
    if group.template:
        keys = (group.template, *group.former_keys)
    return not any(indexed_ticket.has_key(key) for key in keys)


def list_unwritten_keys(indexed_ticket: IndexedTicket, groups: Sequence[Group]) -> list[str]:
    """List the unlinked keys of `groups`. Skip a group whose template or fallback key is linked."""
    linked_keys = indexed_ticket.keys
    unwritten = []
    for group in groups:
        if linked_keys.isdisjoint((group.template, *get_fallback_keys(group))):
            unwritten += [key for key in get_stored_keys(group) if key not in linked_keys]
    return unwritten


def get_last_seen(groups: Sequence[Group]) -> datetime | None:
    return max((group.last_seen for group in groups if group.last_seen), default=None)


def has_unreliable_timestamps(groups: Sequence[Group], timestamp: datetime) -> bool:
    """Return whether timestamps are missing or ahead of UTC, so that only the last sweep identifies new events."""
    last_event = get_last_seen(groups)
    return last_event is None or last_event > timestamp


@dataclass(frozen=True)
class ErrorFreePeriod:
    """The interval after a fix in which the sources were read and contained no event."""

    start: datetime
    end: datetime
    expected_event_count: float  # at the baseline rate

    @property
    def duration(self) -> timedelta:
        return self.end - self.start


def get_error_free_period(case: Case, context: CaseContext) -> ErrorFreePeriod | None:
    """Return None until the sources have been read, and the fix is deployed or its grace period has ended."""
    fix = case.fix
    if not (fix.merged_at and context.read_until):
        return None
    if not fix.deployed_at and context.read_until < fix.merged_at + context.grace_period:
        return None
    start = max(filter(None, (fix.merged_at, fix.deployed_at, case.last_event)))
    if not case.baseline_start:
        return ErrorFreePeriod(start, context.read_until, 0)
    count_duration = max(fix.merged_at - case.baseline_start, HOUR)
    return ErrorFreePeriod(
        start, context.read_until, case.baseline_count * ((context.read_until - start) / count_duration)
    )


def _get_verdict_actions(case: Case, context: CaseContext, timestamp: datetime) -> set[Action]:
    if case.fix.next_try and timestamp < case.fix.next_try:
        return set()
    period = get_error_free_period(case, context)
    if period is None or period.duration < MIN_ERROR_FREE_DURATION:
        return set()
    if period.expected_event_count >= MIN_EXPECTED_EVENTS:
        return {"confirm"}
    return {"report_unconfirmed"} if period.duration >= MAX_VERIFICATION_DURATION else set()


def is_notification_due(notification: PendingNotification, timestamp: datetime) -> bool:
    if timestamp - notification.since > NOTIFICATION_TTL:
        return False
    return notification.next_try is None or timestamp >= notification.next_try
