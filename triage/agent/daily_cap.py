"""Checks that a model request is within `max-daily-cost-usd`."""

from dataclasses import dataclass
from datetime import date, timedelta

from triage.agent.options import MAX_DAILY_COST
from triage.domain.claims import InsufficientEvidence

_HEADROOM = 1.25  # a run reserves more than it needs, so that not every request requires a save


@dataclass(frozen=True)
class DailySpending:
    """The spending of one UTC day. All amounts are in dollars."""

    day: date
    cap: float
    total: float  # in memory: the costs and reservations of all runs, including `run_reserved`
    run_reserved: float = 0.0
    run_spent: float = 0.0
    save_failure: str | None = None  # the reason that memory cannot store a reservation


@dataclass(frozen=True)
class WithinDailyCap:
    additional_reservation: float  # memory must store this before the request is sent


def check_daily_cap(spending: DailySpending, max_cost: float) -> WithinDailyCap | InsufficientEvidence:
    """Decide whether a request that costs up to `max_cost` fits under the cap, and how much it must reserve."""
    other_runs = spending.total - spending.run_reserved
    required = spending.run_spent + max_cost
    if other_runs + required >= spending.cap:
        # The weekday makes the message differ each day, so that the team is notified each day.
        return InsufficientEvidence(
            f"today's ${spending.cap:g} cannot pay for another model request "
            f"(${other_runs + spending.run_spent:.2f} is spent or reserved): "
            f"wait until {spending.day + timedelta(days=1):%A} (UTC), or raise `{MAX_DAILY_COST.name}`."
        )
    if required <= spending.run_reserved:
        return WithinDailyCap(0.0)
    if spending.save_failure:
        return InsufficientEvidence(
            f"a model request was not sent, because its cost cannot be reserved under `{MAX_DAILY_COST.name}`. "
            f"{spending.save_failure}"
        )
    if other_runs + required * _HEADROOM < spending.cap:
        required *= _HEADROOM
    return WithinDailyCap(required - spending.run_reserved)
