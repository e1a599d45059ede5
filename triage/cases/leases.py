"""The lease, attempt count and backoff of a fix, and of a task on an open PR.

`next_try` is the end of the lease while a run is working, and the end of the backoff delay after a failure.
"""

from collections.abc import Callable
from datetime import datetime, timedelta

from triage.cases.policy import ATTEMPT_DELAYS, TRANSIENT_FAILURE_DELAYS, Action, CaseContext, get_pending_actions
from triage.domain.clock import now
from triage.domain.hashing import compute_digest
from triage.memory.schema import Case, Fix, ReviewProgress
from triage.memory.ticket_index import TicketIndex
from triage.retry import get_backoff_delay

type LeaseState = Fix | ReviewProgress


def acquire_lease(
    ticket_index: TicketIndex,
    ticket: str,
    lock_key: str,
    max_duration: timedelta,
    *,
    is_available: Callable[[], bool],
    start_work: Callable[[Case], LeaseState],
) -> bool:
    """Exclude other runs for `max_duration`. Return False unless `is_available` is true while `lock_key` is held.

    `start_work` counts the attempt and returns the state to lease. Both are saved at once, so a killed run counts too.
    """
    expires_at = now() + max_duration

    def store_lease(case: Case) -> None:
        start_work(case).next_try = expires_at

    with ticket_index.memory.lock_keys({lock_key}) as holds_lock:
        if not (holds_lock({lock_key}) and is_available()):
            return False
        ticket_index.change_case(ticket, store_lease)
    return True


def record_aborted_attempt(state: LeaseState, timestamp: datetime, *, paid: bool) -> None:
    """Schedule the retry of an attempt that had no result. An unpaid one counts as a transient failure instead."""
    if paid:
        state.next_try = timestamp + get_backoff_delay(state.attempts, ATTEMPT_DELAYS)
    else:
        state.attempts = max(0, state.attempts - 1)
        record_transient_failure(state, timestamp)


def record_transient_failure(state: LeaseState, timestamp: datetime) -> None:
    state.transient_failures += 1
    state.next_try = timestamp + get_backoff_delay(state.transient_failures, TRANSIENT_FAILURE_DELAYS)


def reset_attempts(state: LeaseState) -> None:
    state.attempts = 0
    state.transient_failures = 0


def acquire_fix_lease(ticket_index: TicketIndex, ticket: str, action: Action, max_duration: timedelta) -> bool:
    """Lease the fix of `ticket`. Return False if another run holds the lease, or `action` is no longer pending."""

    def is_pending() -> bool:
        indexed_ticket = ticket_index.entries.get(ticket)
        return indexed_ticket is not None and action in get_pending_actions(indexed_ticket, CaseContext(), now())

    def start_work(case: Case) -> Fix:
        if action == "fix":
            case.fix.attempts += 1
        return case.fix

    lock_key = compute_digest("fix", ticket)
    return acquire_lease(ticket_index, ticket, lock_key, max_duration, is_available=is_pending, start_work=start_work)


def record_aborted_fix(case: Case, timestamp: datetime, *, paid: bool) -> None:
    record_aborted_attempt(case.fix, timestamp, paid=paid)


def record_transient_fix_failure(case: Case, timestamp: datetime) -> None:
    record_transient_failure(case.fix, timestamp)
