"""Reserves the cost of each model request in shared memory, so that concurrent and killed runs keep the daily cap."""

from collections import defaultdict
from datetime import date
from functools import partial

from triage.agent.daily_cap import DailySpending, WithinDailyCap, check_daily_cap
from triage.domain.claims import InsufficientEvidence
from triage.domain.clock import now
from triage.memory.schema import MemoryDocument
from triage.memory.transaction import Memory


class DailyCostLedger:
    """One run's `Ledger`. A request counts against the UTC day on which it is sent."""

    def __init__(self, memory: Memory, daily_cap: float, *, is_preview: bool = False) -> None:
        self._memory = memory
        self._daily_cap = daily_cap
        self._is_preview = is_preview
        self._request_day = now().date()
        self._reserved: defaultdict[date, float] = defaultdict(float)
        self._spent: defaultdict[date, float] = defaultdict(float)
        self._save_failure: str | None = None

    def refresh(self) -> None:
        self._memory.load()

    def check_cost(self, max_cost: float) -> WithinDailyCap | InsufficientEvidence:
        return check_daily_cap(self._get_spending(self._memory.document, now().date()), max_cost)

    def reserve_cost(self, max_cost: float) -> bool:
        day = self._request_day = now().date()
        claim = check_daily_cap(self._get_spending(self._memory.document, day), max_cost)
        if isinstance(claim, InsufficientEvidence):
            return False
        # A preview writes nothing, so it is only checked against the total that it has read.
        if self._is_preview or not claim.additional_reservation:
            return True
        return self._save_reservation(day, max_cost)

    def record_cost(self, cost: float) -> None:
        self._spent[self._request_day] += cost

    def settle_reservations(self) -> None:
        """Replace this run's reservations with its actual costs. The caller saves memory."""
        for day in {*self._reserved, *self._spent}:
            if difference := self._spent[day] - self._reserved[day]:
                self._memory.change(partial(_add_cost, day=day, cost=difference))
            self._reserved[day] = self._spent[day]

    def _save_reservation(self, day: date, max_cost: float) -> bool:
        amount = 0.0

        def reserve(document: MemoryDocument) -> None:
            # If another run saves first, this is replayed on its document. So the check and the write are atomic.
            nonlocal amount
            claim = check_daily_cap(self._get_spending(document, day), max_cost)
            amount = claim.additional_reservation if isinstance(claim, WithinDailyCap) else 0.0
            _add_cost(document, day, amount)

        is_saved = False
        self._memory.change(reserve)
        try:
            is_saved = self._memory.save()
        finally:
            if not is_saved:  # `reserve` is still pending, so a later save would store it
                self._memory.change(lambda document: _add_cost(document, day, -amount))
        if not is_saved:
            self._save_failure = self._memory.describe_save_failure()
            return False
        self._reserved[day] += amount
        return amount > 0

    def _get_spending(self, document: MemoryDocument, day: date) -> DailySpending:
        return DailySpending(
            day,
            self._daily_cap,
            total=document.spending.get(day, 0.0),
            run_reserved=self._reserved.get(day, 0.0),
            run_spent=self._spent.get(day, 0.0),
            save_failure=self._save_failure,
        )


def _add_cost(document: MemoryDocument, day: date, cost: float) -> None:
    total = round(document.spending.pop(day, 0.0) + cost, 8)
    if total > 0:
        document.spending[day] = total
