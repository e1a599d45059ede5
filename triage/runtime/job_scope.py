"""Restricts a job with a `service-filter` to its own tickets, since other jobs have other notifiers and settings."""

from triage.cases.job_scope import is_job_responsible
from triage.memory.checkpoints import compute_checkpoint_key
from triage.runtime.context import RunContext


def list_job_keys(run: RunContext) -> list[str]:
    return sorted(compute_checkpoint_key(source, run.query) for source in run.sources)


def is_in_job_scope(ticket: str, run: RunContext) -> bool:
    if not (run.query.services and run.sources):
        return True
    checkpoints = run.ticket_index.memory.document.checkpoints
    return is_job_responsible(run.ticket_index.entries[ticket], list_job_keys(run), checkpoints)
