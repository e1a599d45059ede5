"""Determines what blocks a ticket or an error, and its exit condition. Every view uses this wording.

These functions are pure. `features/tickets/blocker_evidence.py` collects their evidence.
"""

from dataclasses import dataclass
from datetime import datetime

from triage.cases.duplicates import get_untracked_deadline
from triage.cases.policy import is_ignored
from triage.domain.clock import format_minute
from triage.memory.schema import MAX_IGNORE_PERIOD, Case, FixLimits, IndexedTicket, Stage

_DAILY_CAP_RATIO = 0.95  # sweeps stop short of the daily cap, since a request's maximum cost has to fit
_REQUEST_FIX = "Comment `/sweny fix` to request a fix."


@dataclass(frozen=True)
class Blocker:
    reason: str  # completes "It waits for"
    exit_condition: str  # sentences that say what ends the wait

    def describe(self) -> str:
        return f"Waits for {self.reason}. {self.exit_condition}"


@dataclass(frozen=True)
class BlockerEvidence:
    ticket: IndexedTicket
    timestamp: datetime
    limits: FixLimits
    original: str = ""  # the id of the ticket that covers this one's errors, if this one is a duplicate
    open_prs: tuple[str, ...] = ()  # those that count towards `max-open-prs`, by id
    spent_today_usd: float = 0.0
    fixes_ahead: tuple[str, ...] = ()  # the ids of tickets whose pending fixes have a higher priority


_STAGE_BLOCKERS: dict[Stage, Blocker] = {
    "open": Blocker("a maintainer: sweny has no fix planned", _REQUEST_FIX),
    "fix_failed": Blocker("sweny to report why its fix failed", "The next sweep comments on the ticket."),
    "given_up": Blocker("a maintainer: sweny gave up on a fix", _REQUEST_FIX),
    "merged": Blocker(
        "production to show whether the fix worked",
        "The verdict follows once the fix is deployed and at least a day of logs has been read.",
    ),
    "back": Blocker(
        "a new investigation: the error recurred after its fix", "A sweep with a model does it at the next event."
    ),
}


def find_blocker(evidence: BlockerEvidence) -> Blocker | None:
    """Return what blocks the ticket's next step, or None if it has no next step."""
    ticket = evidence.ticket
    case = ticket.case or Case()
    if suppression := _find_suppression(evidence):
        return suppression
    pull_request = case.fix.pull_request_id or "its PR"
    if case.stage == "in_review":
        slot = " Until then it counts towards `max-open-prs`." if case.fix.branch else ""
        return Blocker(f"a review of {pull_request}", f"Merge or close it.{slot}")
    if ticket.state != "open" and case.stage != "merged":
        return None
    if ticket.incident and case.stage == "open":
        exit_condition = "Once the ticket is closed, errors that continue count as new."
        return Blocker("a maintainer to resolve the incident", exit_condition)
    if case.stage == "declined":
        return Blocker(f"a maintainer: {pull_request} was closed", _REQUEST_FIX)
    if case.stage == "back" and not case.fix.branch:
        return Blocker("a maintainer: the error recurred after their fix", _REQUEST_FIX)
    if case.stage == "merged" and not ticket.linked_at:
        return None  # no error is linked to it, so it gets no verdict
    if case.stage in ("merged", "fix_failed", "back") and ticket.locked:
        exit_condition = "Its next step is a comment, which a locked ticket rejects."
        return Blocker("a maintainer to unlock the ticket", exit_condition)
    if case.stage in ("fix_owed", "pushed"):
        return _find_fix_blocker(case, evidence)
    return _STAGE_BLOCKERS.get(case.stage)


def is_daily_cap_reached(spent_usd: float, cap_usd: float) -> bool:
    return spent_usd >= _DAILY_CAP_RATIO * cap_usd


def _find_suppression(evidence: BlockerEvidence) -> Blocker | None:
    """Return the blocker of a ticket on which sweny does not act, whatever its stage."""
    ticket = evidence.ticket
    if ticket.state == "deleted":
        return Blocker("its error to recur: the ticket was deleted", "The error is then investigated again.")
    if ticket.ignored_until and is_ignored(ticket, evidence.timestamp):
        exit_condition = "Comment `/sweny investigate` or `/sweny fix` there to end that."
        if ticket.last_command_at and ticket.ignored_until - ticket.last_command_at < MAX_IGNORE_PERIOD:
            exit_condition += f" Otherwise it ends at {format_minute(ticket.ignored_until)}."
        return Blocker("`/sweny ignore` to end", exit_condition)
    if evidence.original:
        exit_condition = f"{evidence.original} gets the +1s, and is reopened if the error continues after it is done."
        return Blocker(f"{evidence.original}, of which it is a duplicate", exit_condition)
    deadline = get_untracked_deadline(ticket)
    warning = f" From {format_minute(deadline)}, a sweep that sees the error warns the team." if deadline else ""
    forget = "run `sweny memory forget` with its id to have the error investigated again"
    if ticket.state == "moved":
        return Blocker(
            "a maintainer: it was transferred to where sweny cannot follow it", f"When it is done, {forget}.{warning}"
        )
    if ticket.is_duplicate:
        exit_condition = f"Link it to an original in this tracker, reopen it, or close it as not planned.{warning}"
        return Blocker("a maintainer: it is a duplicate of a ticket that sweny cannot identify", exit_condition)
    if ticket.state == "dismissed":
        return Blocker("a maintainer: it was closed as not planned", f"Reopen it, or {forget}.")
    return None


def _find_fix_blocker(case: Case, evidence: BlockerEvidence) -> Blocker:
    limits = evidence.limits
    step = "sweny to write a fix" if case.stage == "fix_owed" else "sweny to open the PR for its branch"
    if case.stage == "fix_owed":
        if not limits.writes_fixes:
            exit_condition = "Set a model's key, and run a workflow that has an `implement` node and allows PRs."
            return Blocker("a sweep that writes fixes: the last one could not", exit_condition)
        if len(evidence.open_prs) >= limits.max_open_prs:
            reason = f"a PR slot: `max-open-prs` is {limits.max_open_prs}"
            if not evidence.open_prs:
                return Blocker(reason, "Raise `max-open-prs`.")
            reason += f", reached by {', '.join(evidence.open_prs)}"
            return Blocker(reason, "Merge or close a PR, or raise `max-open-prs`.")
        if is_daily_cap_reached(evidence.spent_today_usd, limits.max_daily_cost_usd):
            reason = f"budget: ${evidence.spent_today_usd:.2f} of today's ${limits.max_daily_cost_usd:g} is spent"
            return Blocker(reason, "The cap resets at midnight UTC. To continue now, raise `max-daily-cost-usd`.")
    if case.fix.next_try and evidence.timestamp < case.fix.next_try:
        exit_condition = "An attempt is running or was aborted, and no other starts before then."
        return Blocker(f"{step}, from {format_minute(case.fix.next_try)}", exit_condition)
    if evidence.fixes_ahead:
        return Blocker(step, f"A sweep attempts one fix, and {evidence.fixes_ahead[0]} is first in the queue.")
    return Blocker(step, "The next sweep attempts it.")
