"""Describes why a group is deferred. Every view uses this wording."""

from triage.features.gather import scheduler, variants
from triage.memory.schema import DeferReason

# Each completes "It waits for", for an error that has no ticket or verdict yet.
DEFER_REASONS: dict[DeferReason, str] = {
    "queued": f"its turn: a sweep investigates {scheduler.MAX_GROUPS_PER_SWEEP} errors, most severe first",
    "backlog": f"its turn in the backlog, which gets {scheduler.MAX_BACKLOG_TICKETS_PER_DAY} tickets a day",
    "backing_off": "a retry: previous investigations produced no ticket or verdict",
    "claimed": "another run, which is filing it",
    "outage": "the next sweep, since a sweep handles one incident",
    "unfinished": "the next sweep: the last one did not finish it",
    "reopening": "its ticket to be reopened",
    "variant_limit": (
        f"the weekly limit to reset: a known error gets {variants.MAX_INVESTIGATIONS_PER_WEEK} variant investigations"
    ),
}
