"""Fetches the state that `cases.policy` needs: of a PR, a closed ticket, a deployment or a release."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from triage.cases import transitions
from triage.cases.policy import (
    MAX_VERIFICATION_DURATION,
    MERGED_STAGES,
    OLD_RELEASE_TIMEOUT,
    Action,
    CaseContext,
    get_fix_time,
    get_pending_actions,
)
from triage.domain import general_options
from triage.domain.clock import now
from triage.domain.events import Group
from triage.domain.tickets import Comment, Deploy, PullRequest
from triage.features.tickets.metadata_block import parse_ticket_record
from triage.features.tickets.release_evidence import (
    MergedFix,
    classify_releases,
    find_fix_deployment,
    list_releases_since,
    list_service_names,
)
from triage.features.tickets.verdict_markers import parse_verdict_events
from triage.memory import checkpoints
from triage.memory.schema import Case, IndexedTicket
from triage.outputs.pull_requests import get_first_branch, parse_first_branch
from triage.runtime.context import RunContext

_MAX_ADOPTIONS_PER_SWEEP = 10
# A verdict may wait for a late deployment, and then for a whole verification period.
_MERGE_ADOPTION_WINDOW = OLD_RELEASE_TIMEOUT + MAX_VERIFICATION_DURATION


def get_ticket_actions(ticket: str, run: RunContext, groups: Sequence[Group] = ()) -> set[Action]:
    """Return the pending actions of `ticket` from the current state, without making a request."""
    indexed_ticket = run.ticket_index.entries.get(ticket)
    return (
        get_pending_actions(indexed_ticket, build_case_context(ticket, run, groups), now()) if indexed_ticket else set()
    )


def build_case_context(ticket: str, run: RunContext, groups: Sequence[Group] = ()) -> CaseContext:
    context = CaseContext(groups, run.settings[general_options.REOPEN_GRACE], run.state.releases.get(ticket, "unknown"))
    case = run.ticket_index.entries[ticket].case
    document = run.ticket_index.memory.document
    if case is None or case.stage != "merged":
        return context
    run_keys = [checkpoints.compute_checkpoint_key(source, run.query) for source in run.sources]
    return replace(context, read_until=checkpoints.get_verdict_checkpoint(document, case.checkpoint_keys, run_keys))


def update_fix(ticket: str, run: RunContext, groups: Sequence[Group] = ()) -> None:
    """Fetch and record changes to the fix of `ticket` since the last sweep."""
    if "watch_pr" in get_ticket_actions(ticket, run):
        _poll_pull_request(ticket, run)
    if has_unchecked_closing(run.ticket_index.entries[ticket]):
        closed_ticket = run.ticket_index.fetch_ticket(ticket)
        if closed_ticket:
            run.ticket_index.apply_event(ticket, transitions.record_closing, closed_ticket)
    case = run.ticket_index.entries[ticket].case
    if case and case.fix.merged_at and _should_check_deployment(ticket, case, run):
        fix = MergedFix(case.fix.commit, case.fix.merged_at, list_service_names(case, groups, run))
        deployment = find_fix_deployment(fix, run)
        if isinstance(deployment, Deploy):
            run.ticket_index.apply_event(ticket, transitions.record_deployment, deployment)


def _poll_pull_request(ticket: str, run: RunContext) -> None:
    if ticket in run.state.tracked_pull_requests:
        return
    run.state.tracked_pull_requests[ticket] = None  # so that a request which fails is not repeated
    case = run.ticket_index.entries[ticket].case
    assert case
    pull_request_id = case.fix.pull_request_id
    pull_request = run.state.tracked_pull_requests[ticket] = run.code_host.get_pull_request(pull_request_id)
    if pull_request is None or pull_request.state != "open":
        run.ticket_index.apply_event(ticket, transitions.record_poll_result, pull_request_id, pull_request)


def has_unchecked_closing(indexed_ticket: IndexedTicket) -> bool:
    """Return whether the ticket must be fetched, since a list response omits whether a merge closed it."""
    case = indexed_ticket.case
    if case is None or indexed_ticket.state not in ("closed", "fixed") or case.stage in (*MERGED_STAGES, "in_review"):
        return False
    return case.checked_closing != indexed_ticket.closed_at


def _should_check_deployment(ticket: str, case: Case, run: RunContext) -> bool:
    """Return True during the grace period, and once more when the verdict is due."""
    fix = case.fix
    if case.stage != "merged" or fix.deployed_at or not (fix.commit and fix.merged_at):
        return False
    return now() < fix.merged_at + run.settings[general_options.REOPEN_GRACE] or "confirm" in get_ticket_actions(
        ticket, run
    )


def update_release(ticket: str, groups: Sequence[Group], run: RunContext) -> None:
    """Classify the releases of the events since the fix, if the result could change the pending actions."""
    indexed_ticket = run.ticket_index.entries[ticket]
    fix_time = get_fix_time(indexed_ticket)
    if fix_time is None or ticket in run.state.releases:
        return
    actions_if_deployed = get_pending_actions(
        indexed_ticket, replace(build_case_context(ticket, run, groups), release="has_fix"), now()
    )
    if not (list_releases_since(fix_time, groups) and actions_if_deployed & {"reopen", "report_back"}):
        return
    if commit := _find_fix_commit(ticket, run):
        case = indexed_ticket.case
        fix = MergedFix(commit, fix_time, list_service_names(case, groups, run))
        run.state.releases[ticket], deployment = classify_releases(fix, groups, run)
        if deployment and case and case.stage == "merged" and not case.fix.deployed_at:
            run.ticket_index.apply_event(ticket, transitions.record_deployment, deployment)


def _find_fix_commit(ticket: str, run: RunContext) -> str | None:
    case = run.ticket_index.entries[ticket].case
    if case and case.stage in MERGED_STAGES and case.fix.commit:
        return case.fix.commit
    closed_ticket = run.ticket_index.fetch_ticket(ticket)
    if closed_ticket and closed_ticket.fix_commit:
        return closed_ticket.fix_commit
    # In any other stage, the PR is not the fix for which the ticket was closed.
    pull_request = (
        run.code_host.get_pull_request(case.fix.pull_request_id)
        if case and case.stage in MERGED_STAGES and case.fix.pull_request_id
        else None
    )
    return pull_request.merge_commit if pull_request else None


def adopt_unsaved_tickets(run: RunContext) -> None:
    """Create a case for each new ticket whose run could not save one. Its body records whether a fix is feasible."""
    ticket_index = run.ticket_index
    for ticket_id in ticket_index.stored.unsaved[:_MAX_ADOPTIONS_PER_SWEEP]:
        ticket = ticket_index.fetch_ticket(ticket_id)
        if ticket and not ticket_index.entries[ticket_id].case:
            is_fixable = run.writes_fixes and parse_ticket_record(ticket.body).fixable
            event = transitions.record_fix_planned if is_fixable else transitions.record_no_fix_planned
            ticket_index.apply_event(ticket_id, event)
        ticket_index.mark_adopted(ticket_id)


def adopt_pull_requests(run: RunContext) -> None:
    """Create a case for each ticket that has a bot PR. This runs once, after memory is lost or upgraded."""
    ticket_index = run.ticket_index
    tickets_by_branch = {
        get_first_branch(ticket): ticket
        for ticket, indexed_ticket in ticket_index.entries.items()
        # a reopening creates an empty case
        if not (indexed_ticket.case and (indexed_ticket.case.entered_at or indexed_ticket.case.first_event))
    }
    pull_requests_by_ticket = defaultdict(list)
    if tickets_by_branch:
        for pull_request in [*_list_recent_merges(run), *run.code_host.list_pull_requests()]:
            if ticket := tickets_by_branch.get(parse_first_branch(pull_request) or ""):
                pull_requests_by_ticket[ticket].append(pull_request)
    for ticket, pull_requests in pull_requests_by_ticket.items():
        has_merge = any(pull_request.state == "merged" for pull_request in pull_requests)
        comments = _fetch_comments(ticket, run) if has_merge else []
        history = [(item, parse_verdict_events(ticket, item.id, comments)) for item in pull_requests]
        ticket_index.apply_event(ticket, transitions.record_adoption, history)
        run.state.tracked_pull_requests[ticket] = pull_requests[-1]
    ticket_index.mark_prs_adopted()


def _fetch_comments(ticket: str, run: RunContext) -> list[Comment]:
    """Return the comments of `ticket`, or an empty list if it was deleted or moved."""
    tracker_ticket = run.ticket_index.fetch_ticket(ticket)
    if tracker_ticket is None or tracker_ticket.state == "moved":
        return []
    return run.ticket_index.tracker.list_comments(ticket)


def _list_recent_merges(run: RunContext) -> list[PullRequest]:
    """List recently merged PRs, oldest first. Those merged before an upgrade get no verdict and are omitted."""
    since = max(filter(None, (now() - _MERGE_ADOPTION_WINDOW, run.ticket_index.stored.upgraded_at)))
    merged = run.code_host.list_merged_pull_requests()
    return [
        pull_request for pull_request in reversed(merged) if pull_request.merged_at and pull_request.merged_at > since
    ]
