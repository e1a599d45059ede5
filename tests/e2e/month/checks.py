"""The condition under which each statement is true. Each check takes the message and its pattern's named groups."""

import re
from bisect import bisect_left
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from itertools import pairwise

from tests.e2e import app
from tests.e2e.month.truth import get_now

MINUTE = timedelta(minutes=1)  # the precision of printed times
HOUR = timedelta(hours=1)
WEEK = timedelta(days=7)
REOPEN_GRACE = timedelta(hours=24)  # the documented default
UNITS = {"min": MINUTE, "h": HOUR, "hour": HOUR, "day": 24 * HOUR, "days": 24 * HOUR}


def parse_time(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def parse_count(text):
    return int(text.replace(",", ""))


def parse_duration(text):
    """Return the duration and its unit, which is also its precision."""
    amount, unit = text.split()
    return int(amount) * UNITS[unit], UNITS[unit]


def count_between(sorted_times, start, end):
    return max(0, bisect_left(sorted_times, end) - bisect_left(sorted_times, start))


def find_fix_commit(message, fix):
    """Return the commit of `fix`, which is "#7", "the fix `3f9c2ab`" or "the fix"."""
    if fix.startswith("#"):
        return message.github.find_pull_request(fix)["merge_commit"]
    return message.truth.resolve_commit(fix.split("`")[1]) if "`" in fix else message.bug.fix_commits[-1]


def contains_number(text, number):
    return re.search(rf"#{number}\b", text) is not None


def list_pull_requests(message):
    return [item for item in message.github.pull_requests if item["title"].endswith(message.bug.service)]


# Tickets and +1 comments


def check_error_type(message, error_type):
    return error_type == ("KeyError" if message.bug.is_fixable else "ValueError")


def check_excerpt(message, text):
    """Check that a sample, a record or a test's output shows no other bug's exception."""
    return all(check_error_type(message, error_type) for error_type in re.findall(r"\w+Error\b", text))


def check_subject(message, severity, service):
    return (severity, service) == (message.bug.severity, message.bug.service)


def check_fixable(message):
    return message.bug.is_fixable


def check_unfixable(message):
    return not message.bug.is_fixable


def check_reopened(message):
    closed_at = message.truth.closing_times[message.ticket["number"]]
    return message.ticket["state"] == "open" and message.bug.logged_times[-1] > closed_at


def check_activity(message, is_lower_bound, count, start, end, direction, is_new, age):
    times = message.bug.logged_times
    first = parse_time(start)
    last = parse_time(f"{start[:10]} {end}" if end and len(end) < len(start) else end or start)
    # For events that Datadog only counted, the period starts with the bucket that contains the first one.
    start_precision = MINUTE + message.truth.count_bucket_size
    if not (count_between(times, first, first + start_precision) and count_between(times, last, last + MINUTE)):
        return False
    min_count = 0 if is_lower_bound else count_between(times, first + MINUTE, last)
    if not min_count <= parse_count(count) <= count_between(times, first, last + MINUTE):
        return False
    if age:
        duration, precision = parse_duration(age)
        return abs(get_now() - times[-1] - duration) <= precision
    if is_new:
        return not count_between(times, first - 6 * HOUR, first) and get_now() - first < HOUR
    middle = first + (last - first) / 2
    early_count, late_count = count_between(times, first, middle), count_between(times, middle, last + MINUTE)
    is_steady = max(early_count, late_count) <= 3 * min(early_count, late_count) + 10
    return {"rising": late_count > early_count, "falling": late_count < early_count, "steady": is_steady}.get(
        direction, True
    )


def check_version_count(message, count, version):
    return int(count) <= sum(event.version == version for event in message.bug.events if event.is_logged)


def check_versions(message, versions):
    return all(check_version_count(message, 1, version) for version in re.findall(r"`(.+?)`", versions))


# Pull requests


def check_changed_files(message):
    """Check that the latest PR contains the scripted fix and test, which are known to pass and to break no test."""
    head = message.github.get_head_commit(list_pull_requests(message)[-1])
    return check_fixable(message) and _list_changed_files(message.github, head) == [app.FIX["path"], app.TEST["path"]]


@lru_cache(maxsize=16)
def _list_changed_files(github, commit):
    return github.run_git("diff", "--name-only", "main", commit).split()


def check_base_commit(message, commit):
    return any(candidate.startswith(commit) for candidate in message.truth.commits)


def check_reviewed(message):
    return message.bug.review_count > 0


def check_earlier_failure(message):
    return message.truth.has_had_failure or message.truth.is_cap_binding


def check_ready_for_review(message):
    return not message.ticket["draft"]


def check_ticket_number(message, number):
    ticket = message.github.find_issue(number) or message.github.removed_issues[int(number)]
    return ticket["title"].endswith(message.bug.service)


# Verdicts


def is_release_with_fix(message, release, fix):
    """Return whether production ran `release`, if one is named, and that it contains `fix`."""
    truth = message.truth
    fix_commit = find_fix_commit(message, fix)
    if not release:
        return fix_commit in message.bug.fix_commits
    commit = truth.resolve_commit(release)
    return any(commit == deployed for _, deployed in truth.deployments) and truth.contains_commit(commit, fix_commit)


def check_stopped(message, duration, release, fix, expected):
    """Require that the error really stopped, logged or not, and that the logs could have shown otherwise."""
    bug = message.bug
    length, precision = parse_duration(duration)
    shortest_gap = min(later - earlier for earlier, later in pairwise(bug.logged_times))
    return (
        is_release_with_fix(message, release, fix)
        and not bug.list_events_after(get_now() - length)
        and any(end > get_now() - length for _, end in bug.logging_intervals)
        and 0 < parse_count(expected) <= 1.1 * (length + precision) / shortest_gap
    )


def check_not_confirmed(message, duration, release, fix):
    return is_release_with_fix(message, release, fix)


def check_logging_gap(message, time=None):
    bug = message.bug
    if time:
        return bug.logging_intervals[-1][1] < parse_time(time) + HOUR
    start = min(bug.logged_times[-1], message.truth.commits[bug.fix_commits[-1]])
    logged = sum((end - max(begin, start) for begin, end in bug.logging_intervals if end > start), timedelta())
    return logged < get_now() - start - MINUTE


def check_excluded(message):
    return any(message.bug.service not in services for services in message.truth.service_filters)


def check_memory_was_lost(message):
    return bool(message.truth.memory_losses)


def find_last_event(message, is_reopened, last_event):
    """Return the latest logged event if the statement gives its time and the ticket's state correctly."""
    event = [event for event in message.bug.events if event.is_logged][-1]
    is_time_correct = timedelta() <= event.time - parse_time(last_event) < MINUTE
    return event if is_time_correct and (not is_reopened or message.ticket["state"] == "open") else None


def check_recurred_with_fix(message, fix, is_reopened, last_event, release=None):
    event = find_last_event(message, is_reopened, last_event)
    fix_commit = find_fix_commit(message, fix)
    return (
        event and is_release_with_fix(message, release, fix) and message.truth.contains_commit(event.commit, fix_commit)
    )


def check_recurred_late(message, fix, is_reopened, last_event):
    event = find_last_event(message, is_reopened, last_event)
    return event and event.time > message.truth.commits[find_fix_commit(message, fix)] + REOPEN_GRACE - MINUTE


def check_old_release(message, last_event, version):
    event = find_last_event(message, None, last_event)
    return event and event.version == version and has_old_release_event(message)


def has_old_release_event(message):
    """Return whether the last event came over a week after a fix, with the name of a release that lacks that fix."""
    truth = message.truth
    last_time = message.bug.logged_times[-1]
    named_commit = truth.get_last_named_commit(message.bug)
    return any(
        last_time > truth.commits[commit] + WEEK and not truth.contains_commit(named_commit, commit)
        for commit in message.bug.fix_commits
    )


def check_failed_fixes(message, count):
    last_time = message.bug.events[-1].time
    return sum(message.truth.commits[commit] < last_time for commit in message.bug.fix_commits) >= int(count)


# Chat


def check_audience(message, severity=None):
    """Check that a notification reaches the team that owns the service, with the severity that the model gave."""
    return message.bug.service in message.audience and (not severity or severity.lower() == message.bug.severity)


def check_ticket_announcement(message, severity, service):
    return check_audience(message, severity) and message.ticket["title"] == service


def check_reopening_announcement(message, severity):
    return check_audience(message, severity) and message.ticket["state_reason"] in (
        "reopened",
        "completed",
        "duplicate",
    )


def check_pull_request_announcement(message, number):
    return check_audience(message) and check_ticket_number(message, number) and "branch" in message.ticket


def check_fix_announcement(message):
    return check_audience(message) and not message.bug.list_events_after(get_now() - 24 * HOUR)


def check_old_release_announcement(message, severity):
    return check_audience(message, severity) and has_old_release_event(message)


def check_spike(message, error_type, old, new):
    """Check that some hour had the new rate. A spike of a low-severity error has no link that names its service."""
    for bug in [message.bug] if message.bug else message.truth.bugs.values():
        times = bug.logged_times
        peak_count = max((count_between(times, start, start + HOUR) for start in times), default=0)
        if parse_count(old) < parse_count(new) <= peak_count:
            return True
    return False


def check_never_read(message, start, end):
    truth = message.truth
    first, last = parse_time(start), parse_time(end) + MINUTE
    if truth.burst_interval and first <= truth.burst_interval[1] and truth.burst_interval[0] - HOUR <= last:
        return True
    return any(truth.has_query_gap(services, first + MINUTE, last - MINUTE) for services in truth.service_filters)


def check_empty_selection(message):
    bugs = message.truth.bugs
    return any(not any(bugs[service].is_logging for service in services) for services in message.truth.service_filters)


def check_transferred(message, number):
    is_transferred = int(number) in message.github.removed_issues
    return (
        is_transferred
        and check_audience(message)
        and message.bug.logged_times[-1] > message.truth.closing_times[int(number)]
    )


def check_daily_cap(message, cap, spent):
    """Check that the cap is the configured one, and that it can bind. `spent` includes other runs' reservations."""
    return int(cap) == message.truth.daily_cap_usd >= float(spent) and message.truth.is_cap_binding


def create_outage_check(service):
    def check_outage(message):
        # A PR and its delayed announcement keep the failure that made it a draft.
        return service in message.truth.failing_services or (message.bug and message.truth.has_had_failure)

    return check_outage
