"""Stores the progress of an open PR: its lease, its rechecks and its last idle state."""

from collections.abc import Callable, Collection
from datetime import timedelta

from triage.cases import leases, transitions
from triage.domain.clock import now
from triage.domain.hashing import compute_digest
from triage.features.commands.parser import compute_answer_key
from triage.features.reviews.policy import ReviewTask, can_start
from triage.memory.schema import Case, ReviewProgress
from triage.memory.ticket_index import TicketIndex


class ReviewProgressStore:
    def __init__(self, ticket_index: TicketIndex, ticket: str) -> None:
        self._ticket_index = ticket_index
        self._ticket = ticket
        self.lock_key = compute_digest("pull", ticket)

    @property
    def progress(self) -> ReviewProgress:
        return self._ticket_index.cases[self._ticket].fix.review_progress

    @property
    def ticket_requests(self) -> list[str]:
        """The ids of the ticket's comments that request a revision of the PR."""
        return self._ticket_index.cases[self._ticket].fix.ticket_requests

    def remove_ticket_requests(self, comment_ids: Collection[str]) -> None:
        def remove(case: Case) -> None:
            case.fix.ticket_requests = [comment for comment in case.fix.ticket_requests if comment not in comment_ids]

        self._ticket_index.change_case(self._ticket, remove)

    def record_answers(self, answer_keys: Collection[str]) -> None:
        """Stop tracking the forwarded requests that have a reply on the PR."""

        def remove_answered(case: Case) -> None:
            case.forwarded_requests = [
                comment_id
                for comment_id in case.forwarded_requests
                if compute_answer_key(self._ticket, comment_id) not in answer_keys
            ]

        self._ticket_index.change_case(self._ticket, remove_answered)

    def acquire_lease(self, task: ReviewTask, max_duration: timedelta) -> bool:
        """Lease the PR for `task`. Return False if another run holds the lease, or a backoff delay is in effect."""

        def start_task(case: Case) -> ReviewProgress:
            progress = case.fix.review_progress
            if progress.task != task.key:
                progress.task = task.key
                leases.reset_attempts(progress)
            progress.attempts += 1
            return progress

        return leases.acquire_lease(
            self._ticket_index,
            self._ticket,
            self.lock_key,
            max_duration,
            is_available=lambda: can_start(task, self.progress, now()),
            start_work=start_task,
        )

    def record_completion(self, key: str) -> None:
        def release_lease(progress: ReviewProgress) -> None:
            if progress.task == key:
                progress.task = ""
                progress.next_try = None
                leases.reset_attempts(progress)

        self._update_progress(release_lease)
        self.record_answers({key})

    def record_aborted_attempt(self, key: str, *, paid: bool) -> None:
        """Schedule a retry of the task `key`, unless another task has replaced it."""
        timestamp = now()

        def schedule_retry(progress: ReviewProgress) -> None:
            if progress.task == key:
                leases.record_aborted_attempt(progress, timestamp, paid=paid)

        self._update_progress(schedule_retry)

    def record_recheck(self, conditions: str) -> None:
        timestamp = now()

        def increment(progress: ReviewProgress) -> None:
            progress.conditions_hash = conditions
            progress.rechecked_at = timestamp
            progress.rechecks += 1

        self._update_progress(increment)

    def record_proof(self, *, proven: bool, draft: bool) -> None:
        def store_proof(case: Case) -> None:
            case.fix.proof = "proven" if proven else "unverified"
            case.fix.draft = draft

        self._ticket_index.change_case(self._ticket, store_proof)

    def record_idle_state(self, state_hash: str) -> None:
        def store_hash(progress: ReviewProgress) -> None:
            progress.idle_state_hash = state_hash

        self._update_progress(store_hash)

    def record_closing(self, fixed_by: str) -> None:
        """Save `fixed_by` immediately, so that a later run can close the PR if this one stops after its reply."""
        self._update_progress(lambda progress: setattr(progress, "fixed_by", fixed_by))
        self._ticket_index.memory.save()

    def record_closed(self, fixed_by: str) -> None:
        """Replace the case's fix with `fixed_by`, a commit on the base branch."""
        self._ticket_index.apply_event(self._ticket, transitions.record_external_fix, fixed_by)

    def request_new_fix(self) -> None:
        self._ticket_index.apply_event(self._ticket, transitions.record_fix_restart)

    def _update_progress(self, change: Callable[[ReviewProgress], object]) -> None:
        self._ticket_index.change_case(self._ticket, lambda case: change(case.fix.review_progress))
