"""The events of a month: production's errors, deployments, and what users do to tickets and filters."""

import json
from datetime import datetime, timedelta

from tests.e2e import app
from tests.e2e.month.truth import (
    BURST_SERVICE,
    CONSTANT_VERSION,
    FIXABLE_SERVICES,
    PRE_BURST_SERVICE,
    SERVICES,
    TWICE_FIXED_SERVICE,
    Bug,
    Event,
    Truth,
    get_now,
)
from tests.fakes.log_store import from_micros
from tests.fakes.tracker_state import format_now as format_now
from triage.skills.sources.log_search import paging

ROUND_COUNT = 30
EVENTS_PER_ROUND = 20
INFO_LOGS_PER_HOUR = 4
BURST_DURATION = timedelta(minutes=30)
USER_TICKET_TITLE = "Reported by support"


def create_truth(rng, initial_commit, daily_cap_usd):
    bugs = {}
    for service in SERVICES:
        start = rng.randrange(ROUND_COUNT // 2)
        length = 2 * ROUND_COUNT if service in FIXABLE_SERVICES else rng.choice([1, 1, 5, ROUND_COUNT, 2 * ROUND_COUNT])
        rounds = range(0) if service in (PRE_BURST_SERVICE, BURST_SERVICE) else range(start, start + length)
        bugs[service] = Bug(service, rounds, rng.choice(["none", "constant", "commit"]))
    bugs[TWICE_FIXED_SERVICE].required_fix_count = 2
    return Truth(bugs, {initial_commit: get_now()}, [(get_now(), initial_commit)], daily_cap_usd)


class Scenario:
    """Applies each event both to the fakes and to `truth`."""

    def __init__(self, e2e, advance_clock, rng, truth):
        self.e2e = e2e
        self.github = e2e.github
        self.advance_clock = advance_clock
        self.rng = rng
        self.truth = truth
        e2e.run_remote_git("tag", CONSTANT_VERSION, "main")
        self.run_production(-1, hours=24)

    # Production

    def run_production(self, round_index, hours):
        """Advance the clock by `hours`, and log what the services did in that time."""
        start = get_now()
        for ticket in self.github.issues:
            if ticket["closed_at"]:
                self.truth.closing_times[ticket["number"]] = datetime.fromisoformat(ticket["closed_at"])
        duration = timedelta(hours=hours)
        self.advance_clock(hours=hours)
        for bug in self.truth.bugs.values():
            if bug.is_logging:
                count = int(hours * INFO_LOGS_PER_HOUR)
                self.e2e.datadog.log("Served", service=bug.service, status="info", count=count, over=duration)
                bug.logging_intervals.append((start, get_now()))
            if round_index in bug.active_rounds and not self.truth.is_fixed_in_production(bug):
                self._raise_errors(bug, EVENTS_PER_ROUND, get_now(), duration * 0.9)

    def log_burst(self):
        """Log more pages than a sweep may query, just after the only events of another bug."""
        start = get_now() - BURST_DURATION
        self._raise_errors(self.truth.bugs[PRE_BURST_SERVICE], EVENTS_PER_ROUND, start, timedelta(minutes=15))
        error_count = 2 * paging.MAX_QUERIES - 2
        event_count = paging.PAGE_SIZE * 11 // 10  # of each error
        step = BURST_DURATION / error_count
        for index in range(error_count):
            details = {"count": event_count, "time": start + (index + 0.9) * step, "over": step * 0.8}
            self.e2e.log_error(app.make_word(100 + index), "OperationalError", service=BURST_SERVICE, **details)
        self.truth.burst_interval = (start, get_now())

    def toggle_logging(self):
        bug = self.truth.bugs[self.rng.choice(SERVICES[:5])]
        bug.is_logging = not bug.is_logging

    def _raise_errors(self, bug, count, end, duration):
        commit = self.truth.production_commit
        line = {"level": "error", "message": "GET /hello failed", "stack": app.capture_real_trace()}
        if not bug.is_fixable:
            line |= {"message": "ValueError: bad value", "stack": app.make_trace("load")}
        version = {"none": None, "commit": commit, "constant": CONSTANT_VERSION}[bug.versioning]
        if version:
            line["version"] = version
        datadog = self.e2e.datadog
        last_time = end - timedelta(seconds=1)
        datadog.log(json.dumps(line), service=bug.service, status=None, count=count, time=last_time, over=duration)
        _, times = datadog.series[-1] if bug.is_logging else datadog.series.pop()
        bug.events += [Event(from_micros(time), bug.is_logging, not bug.is_excluded, commit, version) for time in times]

    # Commits and deployments

    def merge_pull_requests(self, probability):
        for pull_request in self.github.pull_requests:
            if pull_request["state"] == "open" and self.rng.random() < probability:
                print(f"{get_now():%m-%d %H:%M} merge #{pull_request['number']}")
                self.github.merge(pull_request, self._commit_fix(pull_request["title"].split()[-1]))

    def deploy_to_production(self, *, is_recorded=True):
        if self.truth.production_commit != self.truth.head_commit:
            self.truth.deployments.append((get_now(), self.truth.head_commit))
            if is_recorded:
                self.github.add_deploy(self.truth.head_commit)

    def deploy_without_record(self):
        self.deploy_to_production(is_recorded=False)

    def fail_deployment(self):
        state = self.rng.choice(["FAILURE", "ERROR", "WAITING"])
        self.github.add_deploy(self.truth.head_commit, statuses=[(state, format_now())])

    def deploy_outside_production(self):
        self.github.add_deploy(self.truth.head_commit, self.rng.choice(["staging", "github-pages", "pr-12"]))

    def _commit_fix(self, service):
        """Add a commit to main. It keeps the tree, because all fixable services share one faulty file."""
        commit = self.github.run_git("commit-tree", "main^{tree}", "-p", "main", "-m", f"Fix {service}").strip()
        self.github.run_git("update-ref", "refs/heads/main", commit)
        self.truth.commits[commit] = get_now()
        self.truth.bugs[service].fix_commits.append(commit)
        return commit

    # Users

    def close_ticket(self):
        """Close a ticket as completed: with no fix, with a fix that it does not link, or through its fix."""
        if ticket := self._choose_open_ticket():
            kind = self.rng.choice(["no fix", "unlinked fix", "linked fix"])
            commit = None if kind == "no fix" else self._commit_fix(ticket["title"])
            self.github.close(ticket, fix_commit=commit if kind == "linked fix" else None)

    def close_ticket_as_duplicate(self):
        if ticket := self._choose_open_ticket():
            self.github.close_as_duplicate(ticket, self.github.add_issue(f"{USER_TICKET_TITLE}: {ticket['title']}"))

    def close_user_tickets(self):
        """Close the originals of duplicates as completed, with no fix."""
        for ticket in self.github.issues:
            if ticket["author"] == "person" and ticket["state"] == "open":
                self.github.close(ticket)

    def transfer_ticket(self):
        if ticket := self._choose_open_ticket():
            self.github.transfer(ticket)
            self.truth.closing_times[ticket["number"]] = get_now()

    def toggle_exclusion(self):
        """Remove a service from the `service-filter` of the scheduled sweeps, or restore the one that was removed."""
        excluded_bug = next((bug for bug in self.truth.bugs.values() if bug.is_excluded), None)
        if excluded_bug:
            excluded_bug.is_excluded = False
        else:
            self.truth.bugs[self.rng.choice(SERVICES[:5])].is_excluded = True

    def delete_memory(self, memory_ref):
        memory_ref.delete()
        self.truth.memory_losses.append(get_now())

    def _choose_open_ticket(self):
        tickets = [ticket for ticket in self.github.issues if ticket["state"] == "open" and ticket["author"] == "us"]
        return self.rng.choice(tickets) if tickets else None

    def apply_random_events(self):
        self.merge_pull_requests(0.3)
        probabilities = {
            self.close_ticket: 0.1,
            self.close_ticket_as_duplicate: 0.04,
            self.close_user_tickets: 0.1,
            self.transfer_ticket: 0.04,
            self.toggle_logging: 0.08,
            self.toggle_exclusion: 0.05,
            self.fail_deployment: 0.2,
            self.deploy_outside_production: 0.3,
            self.deploy_to_production: 0.25,
            self.deploy_without_record: 0.1,
        }
        for apply_event, probability in probabilities.items():
            if self.rng.random() < probability:
                print(f"{get_now():%m-%d %H:%M} {apply_event.__name__}")  # pytest shows this if the seed fails
                apply_event()
