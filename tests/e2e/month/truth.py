"""The ground truth of the simulated month, independent of what the product can observe."""

import re
from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Literal

from tests.e2e import app

# Each bug is in a service of its own, whose name is also the title of its ticket.
SERVICES = [app.make_word(index) * 2 for index in range(11)]
FIXABLE_SERVICES = SERVICES[:3]
TWICE_FIXED_SERVICE = SERVICES[0]  # the first fix of its bug has no effect
LOW_SEVERITY_SERVICE = SERVICES[3]
PRE_BURST_SERVICE = SERVICES[9]  # fails only just before a burst
BURST_SERVICE = SERVICES[10]  # logs the burst, whose errors have low severity
CONSTANT_VERSION = "v1.0.0"
BINDING_DAILY_CAP_USD = 2  # pays for about four model requests


def get_now():
    return datetime.now(UTC)


def find_service(text):
    """Return the first service in `text`. Later ones belong to errors that occurred at the same time."""
    return re.search("|".join(SERVICES), text)[0]


@dataclass(frozen=True)
class Event:
    time: datetime
    is_logged: bool
    is_selected: bool  # by the filters of the scheduled sweeps
    commit: str  # the commit that production was running
    version: str | None  # the version in the logged event


@dataclass
class Bug:
    service: str
    active_rounds: range
    versioning: Literal["none", "constant", "commit"]  # the version that its events carry
    required_fix_count: int = 1
    fix_commits: list[str] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    logging_intervals: list[tuple[datetime, datetime]] = field(default_factory=list)
    is_logging: bool = True
    is_excluded: bool = False  # by the filters of the scheduled sweeps
    review_count: int = 0  # of its fixes, by the model

    @property
    def is_fixable(self):
        return self.service in FIXABLE_SERVICES

    @property
    def severity(self):
        return "low" if self.service in (LOW_SEVERITY_SERVICE, BURST_SERVICE) else "high"

    @property
    def logged_times(self):
        return [event.time for event in self.events if event.is_logged]

    def list_events_after(self, start):
        return [event for event in self.events if event.time > start]


@dataclass
class Truth:
    bugs: dict[str, Bug]
    commits: dict[str, datetime]  # the history of main, oldest first
    deployments: list[tuple[datetime, str]]  # the successful ones to production, oldest first
    daily_cap_usd: float
    spending_usd: Counter = field(default_factory=Counter)  # by UTC date and by the number of memory losses
    memory_losses: list[datetime] = field(default_factory=list)
    failing_services: set[str] = field(default_factory=set)  # the fakes that fail during the current sweep
    service_filters: list[list[str]] = field(default_factory=list)  # of the current sweep's runs
    # The start, end and selected services of each log search by a sweep with no fault.
    queries: list[tuple[datetime, datetime, set[str]]] = field(default_factory=list)
    burst_interval: tuple[datetime, datetime] | None = None
    count_bucket_size: timedelta = timedelta()  # the largest of the current sweep's count queries
    has_had_failure: bool = False  # an outage or a kill
    closing_times: dict[int, datetime] = field(default_factory=dict)  # by ticket: its latest closing or transfer

    @property
    def head_commit(self):
        return next(reversed(self.commits))

    @property
    def production_commit(self):
        return self.deployments[-1][1]

    @property
    def is_cap_binding(self):
        return self.daily_cap_usd == BINDING_DAILY_CAP_USD

    @property
    def spent_today_usd(self):
        return self.spending_usd[get_now().date(), len(self.memory_losses)]

    def record_cost(self, cost_usd):
        """Add to today's total. The total is stored in memory alone, so it restarts when memory is deleted."""
        self.spending_usd[get_now().date(), len(self.memory_losses)] += cost_usd

    def has_query_gap(self, services, start, end):
        """Return whether some time between `start` and `end` is in no query that selected all of `services`."""
        covered_until = start
        for query_start, query_end in sorted(query[:2] for query in self.queries if query[2].issuperset(services)):
            if query_start <= covered_until:
                covered_until = max(covered_until, query_end)
        return covered_until < end

    def resolve_commit(self, prefix):
        (commit,) = [commit for commit in self.commits if commit.startswith(prefix)]
        return commit

    def contains_commit(self, release, commit):
        history = list(self.commits)
        return history.index(release) >= history.index(commit)

    def get_last_named_commit(self, bug):
        """Return the commit that the version of the last logged event of `bug` resolves to."""
        version = [event.version for event in bug.events if event.is_logged][-1]
        return next(iter(self.commits)) if version == CONSTANT_VERSION else version

    def is_fixed_in_production(self, bug):
        deployed_fixes = [commit for commit in bug.fix_commits if self.contains_commit(self.production_commit, commit)]
        return len(deployed_fixes) >= bug.required_fix_count
