"""Assigns a ticket's pending actions to one job of a matrix. A job is identified by its checkpoint keys."""

from collections.abc import Collection, Mapping
from datetime import timedelta

from triage.memory.schema import IndexedTicket, SourceCheckpoint

TAKEOVER_DELAY = timedelta(days=2)  # longer than the interval of a daily schedule


def is_job_responsible(
    ticket: IndexedTicket, job_keys: Collection[str], checkpoints: Mapping[str, SourceCheckpoint]
) -> bool:
    """Return whether the job filed the ticket or sees its error, or else no job that does is still running."""
    owner_keys = {*ticket.case.filed_by, *ticket.case.checkpoint_keys} if ticket.case else set()
    if not owner_keys or not owner_keys.isdisjoint(job_keys):
        return True
    read_times = {key: checkpoint.until for key, checkpoint in checkpoints.items() if checkpoint.until}
    job_times = [read_times[key] for key in job_keys if key in read_times]
    owner_times = [read_times[key] for key in owner_keys if key in read_times]
    # A job saves its first checkpoint only when its sweep ends. Until then, its writes show when it ran.
    if not owner_times and ticket.case:
        owner_times = [notification.since for notification in ticket.case.pending_notifications.values()]
    owner_active_at = max(filter(None, (ticket.filed_at, *owner_times)), default=None)
    if owner_active_at is None:
        return True
    return bool(job_times) and max(job_times) - owner_active_at > TAKEOVER_DELAY
