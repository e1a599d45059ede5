"""Status text for tickets and deferred errors, shared by `sweny report` and `sweny why`."""

from datetime import datetime, timedelta

from triage.cases.policy import Action
from triage.domain.text import pluralize
from triage.memory.schema import IndexedTicket

ACTION_LABELS: dict[Action, str] = {
    "plus_one": "a +1",
    "reopen": "a reopening",
    "report_old_release": "a report that an old release still fails",
    "report_back": "the verdict on its fix",
    "investigate": "a new investigation",
    "announce": "a team notification",
    "fix": "a fix",
    "give_up": "the reason why it has no fix",
    "open_pr": "the PR for its pushed branch",
    "watch_pr": "a check of its PR",
    "confirm": "the verdict on its fix",
    "report_unconfirmed": "the verdict on its fix",
    "take_command": "a reply to a command",
    "answer_command": "a reply to a command",
}


def get_stage_start(indexed_ticket: IndexedTicket) -> datetime | None:
    """Return the time at which `indexed_ticket` reached its current stage."""
    reached_at = indexed_ticket.case.entered_at.get(indexed_ticket.case.stage) if indexed_ticket.case else None
    return reached_at or indexed_ticket.filed_at


def format_duration(span: timedelta) -> str:
    """Format `span` in a single unit: minutes, hours or days."""
    if span < timedelta(minutes=1):
        return "under a minute"
    if span < timedelta(minutes=90):
        return pluralize(round(span / timedelta(minutes=1)), "minute")
    if span < timedelta(hours=48):
        return pluralize(round(span / timedelta(hours=1)), "hour")
    return pluralize(round(span / timedelta(days=1)), "day")
