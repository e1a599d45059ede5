"""Invariants checked after each sweep, and after every service has been healthy for weeks."""

from collections import Counter

from tests.e2e.month import checks
from tests.e2e.month.truth import BURST_SERVICE, find_service, get_now
from tests.e2e.scripted_model import get_step_name, parse_groups
from triage.cases.policy import MAX_ATTEMPTS, MAX_FAILED_FIXES

MAX_INVESTIGATIONS = 8
VERDICT_CHECKS = (
    checks.check_stopped,
    checks.check_not_confirmed,
    checks.check_recurred_with_fix,
    checks.check_recurred_late,
)


def check_after_sweep(truth, github):
    ticket_counts = Counter(ticket["title"] for ticket in github.issues if ticket["author"] == "us")
    assert set(ticket_counts.values()) <= {1}, f"Duplicate tickets: {ticket_counts}"
    pull_request_counts = Counter(item["title"] for item in github.pull_requests if item["state"] == "open")
    assert set(pull_request_counts.values()) <= {1}, f"Duplicate PRs: {pull_request_counts}"
    assert truth.spent_today_usd <= truth.daily_cap_usd, f"${truth.spent_today_usd:.2f} was spent on {get_now():%F}"


def check_at_end(truth, e2e, oracle, last_runs):
    assert [run.code for run in last_runs] == [0] * len(last_runs), "A sweep still fails with no fault"
    # All fixable services may have stopped logging before their first error.
    if any(bug.is_fixable and bug.logged_times for bug in truth.bugs.values()):
        assert any(item["state"] == "merged" for item in e2e.github.pull_requests), "No fix was merged"
    request_counts = _count_conversations(e2e.model)
    for bug in truth.bugs.values():
        tickets = [
            item for item in (*e2e.github.removed_issues.values(), *e2e.github.issues) if item["title"] == bug.service
        ]
        if bug.service != BURST_SERVICE:
            assert request_counts["investigate", bug.service] <= _get_investigation_limit(bug), bug.service
        assert request_counts["implement", bug.service] <= MAX_ATTEMPTS * MAX_FAILED_FIXES, bug.service
        if bug.severity == "low" or not bug.logged_times:
            assert not tickets, f"{bug.service} must not have a ticket"
        if _requires_investigation(oracle, bug):
            assert request_counts["investigate", bug.service], f"{bug.service} was neither investigated nor reported"
            assert tickets or bug.severity == "low", f"{bug.service} was neither filed nor reported"
        if tickets:
            _check_ticket_at_end(truth, e2e.github, oracle, bug, tickets[-1])


def _get_investigation_limit(bug):
    """Return the limit for `bug`. A low verdict expires after a week, so each further week needs another one."""
    times = bug.logged_times
    expired_verdict_count = (times[-1] - times[0]) // checks.WEEK if times and bug.severity == "low" else 0
    return MAX_INVESTIGATIONS + expired_verdict_count


def _requires_investigation(oracle, bug):
    """Return whether `bug` has an event that the filters selected, outside of the intervals reported as unread."""
    if bug.is_excluded:
        return False  # its events may have been unread or deferred when the user excluded it
    times = [event.time for event in bug.events if event.is_logged and event.is_selected]
    for statement in oracle.statements:
        if statement.check is checks.check_never_read:
            start, end = (checks.parse_time(statement.values[name]) for name in ("start", "end"))
            times = [time for time in times if not start <= time <= end + checks.MINUTE]
    return bool(times)


def _check_ticket_at_end(truth, github, oracle, bug, ticket):
    """Check that the ticket is not stuck: whatever is pending on it waits for a user who has been notified."""
    name = f"#{ticket['number']} ({bug.service})"
    is_still_logged = bug.logged_times[-1] > get_now() - 24 * checks.HOUR and not bug.is_excluded
    if ticket["number"] in github.removed_issues:
        was_reported = oracle.list_messages_with(checks.check_transferred, bug=bug)
        assert was_reported or not is_still_logged, f"The error of the transferred ticket {name} continues unreported"
        return
    assert oracle.list_messages_with(checks.check_ticket_announcement, bug=bug), f"{name} was never announced"
    is_duplicate = ticket["state_reason"] == "duplicate"
    covering_ticket = ticket["duplicate_of"] if is_duplicate else ticket
    is_visible = covering_ticket["state"] == "open" or oracle.list_messages_with(checks.check_old_release, bug=bug)
    assert is_visible or not is_still_logged, f"{name} is closed, and its error continues unreported"
    if is_duplicate:
        return

    pull_requests = [item for item in github.pull_requests if item["title"] == f"[#{ticket['number']}] {bug.service}"]
    verdicts = [message.text for message in oracle.list_messages_with(*VERDICT_CHECKS, bug=bug)]
    for pull_request in pull_requests:
        if pull_request["state"] == "merged":
            pull_request_verdicts = [text for text in verdicts if checks.contains_number(text, pull_request["number"])]
            if not pull_request_verdicts and is_still_logged and _is_blocked_by_old_release(oracle, bug, pull_request):
                continue
            # Only "not confirmed" is provisional: the error can still turn out to continue.
            final_count = len(pull_request_verdicts) - (
                len(pull_request_verdicts) == 2 and _is_unconfirmed(oracle, bug, pull_request_verdicts[0])
            )
            assert final_count == 1, f"#{pull_request['number']} of {name} has these verdicts: {pull_request_verdicts}"
    # Pending fixes are stored in memory alone, so those of older tickets end with it.
    is_fix_expected = bug.is_fixable and checks.parse_time(ticket["created_at"]) > truth.memory_losses[-1]
    if is_fix_expected and ticket["state_reason"] is None:
        assert pull_requests, f"{name} never got a PR"


def _is_blocked_by_old_release(oracle, bug, pull_request):
    """Return whether the team was notified that events name a release without `pull_request`, and they still do."""
    merge_commit = pull_request["merge_commit"]
    report_times = [
        checks.parse_time(statement.values["last_event"])
        for statement in oracle.statements
        if statement.check is checks.check_old_release and statement.message.bug is bug
    ]
    was_reported = any(time > oracle.truth.commits[merge_commit] for time in report_times)
    return was_reported and not oracle.truth.contains_commit(oracle.truth.get_last_named_commit(bug), merge_commit)


def _is_unconfirmed(oracle, bug, text):
    return any(message.text == text for message in oracle.list_messages_with(checks.check_not_confirmed, bug=bug))


def _count_conversations(model):
    counts = Counter()
    for turn in model.turns:
        if turn.number == 1 and get_step_name(turn) == "investigate":
            counts.update(("investigate", find_service(text)) for text in parse_groups(turn).values())
        elif turn.number == 1 and get_step_name(turn) == "implement":
            counts["implement", find_service(turn.prompt)] += 1
    return counts
