"""Fetches the state of a bot-authored PR: a summary first, and the details only if its hash has changed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from triage.cases.policy import is_ignored
from triage.domain.clock import now
from triage.domain.hashing import compute_digest
from triage.domain.protocols import Reviews
from triage.domain.reviews import Check, Discussion
from triage.domain.tickets import PullRequest
from triage.errors import ServiceError
from triage.features.commands.parser import collect_reply_keys
from triage.features.reviews.policy import PullRequestContext, compute_state_hash, is_recheck_due
from triage.features.reviews.progress import ReviewProgressStore
from triage.features.reviews.requests import (
    ReviewRequest,
    list_bot_comments,
    list_unanswered_requests,
    parse_ticket_request,
)
from triage.fix import options as fix_options
from triage.git.branches import Branches, UnrelatedHistoriesError
from triage.outputs.pull_request_body import ProofRecord, hash_sources, parse_proof_record
from triage.outputs.pull_requests import get_first_branch, parse_first_branch
from triage.runtime.context import RunContext

_ACCESS_DENIED_STATUSES = (403, 404)


@dataclass(frozen=True)
class ReviewSnapshot:
    """The complete state of one PR at `read_at`."""

    ticket: str
    context: PullRequestContext
    discussion: Discussion
    state_hash: str
    read_at: datetime

    @property
    def pull_request(self) -> PullRequest:
        return self.context.pull_request


def fetch_snapshot(ticket: str, pull_request: PullRequest, reviews: Reviews, run: RunContext) -> ReviewSnapshot | None:
    """Fetch a snapshot of `pull_request`. Return None if it is idle and unchanged, or not bot-authored."""
    read_at = now()
    progress_store = ReviewProgressStore(run.ticket_index, ticket)
    record = parse_proof_record(pull_request.body)
    context = PullRequestContext(
        pull_request, blocked=record.blocked, ignored=is_ignored(run.ticket_index.entries[ticket], read_at)
    )
    if pull_request.state == "open":
        context = replace(
            context,
            pull_request=replace(pull_request, conflicts=_has_conflicts(pull_request, run)),
            checks=_fetch_checks(pull_request, reviews, run, detailed=False),
            conditions=_hash_recheck_conditions(record, run),
        )
    state_hash = compute_state_hash(context)
    is_due = is_recheck_due(context.conditions, progress_store.progress, read_at, blocked=context.blocked)
    if state_hash == progress_store.progress.idle_state_hash and not (
        is_due or progress_store.ticket_requests or progress_store.progress.fixed_by
    ):
        return None
    if not is_bot_pull_request(pull_request, ticket, reviews):
        progress_store.record_idle_state(state_hash)
        return None

    discussion = reviews.get_discussion(pull_request)
    requests = [
        request for request in list_unanswered_requests(discussion) if reviews.can_run_commands(request.comment.author)
    ]
    context = replace(context, requests=requests, replies=list_bot_comments(discussion))
    if pull_request.state == "open":
        checks = _fetch_checks(pull_request, reviews, run, detailed=True)
        has_failed_check = any(check.state == "failed" for check in checks)
        context = replace(
            context,
            requests=[*requests, *_load_ticket_requests(ticket, collect_reply_keys(context.replies), run)],
            commits=reviews.list_commits(pull_request),
            checks=checks,
            base_checks=reviews.list_base_checks(pull_request) if has_failed_check else (),
        )
    return ReviewSnapshot(ticket, context, discussion, state_hash, read_at)


def is_bot_pull_request(pull_request: PullRequest, ticket: str, reviews: Reviews) -> bool:
    """Return True if the bot opened the PR for `ticket`. The branch name or the account alone does not prove it."""
    return parse_first_branch(pull_request) == get_first_branch(ticket) and reviews.is_opened_by_bot(pull_request)


def _load_ticket_requests(ticket: str, replied_keys: set[str], run: RunContext) -> list[ReviewRequest]:
    """Return the unanswered `/sweny fix` requests forwarded from `ticket`, and remove the others from memory."""
    progress_store = ReviewProgressStore(run.ticket_index, ticket)
    comment_ids = list(progress_store.ticket_requests)
    if not comment_ids:
        return []
    comments = [comment for comment in run.ticket_index.tracker.list_comments(ticket) if comment.id in comment_ids]
    pending = [
        request for request in map(parse_ticket_request, comments) if request and request.key not in replied_keys
    ]
    progress_store.record_answers(replied_keys)
    progress_store.remove_ticket_requests(set(comment_ids) - {request.comment.id for request in pending})
    return pending


def _fetch_checks(pull_request: PullRequest, reviews: Reviews, run: RunContext, *, detailed: bool) -> Sequence[Check]:
    """List the PR's checks. If access is denied, warn and return none, so that reviews still get replies."""
    try:
        return reviews.list_checks(pull_request, detailed=detailed)
    except ServiceError as error:
        if error.status not in _ACCESS_DENIED_STATUSES:
            raise
        run.log.log_warning(f"Checks cannot be read, so a failed one is not repaired. {error}")
        return ()


def _has_conflicts(pull_request: PullRequest, run: RunContext) -> bool:
    """Return whether `pull_request` conflicts with its base.

    The host computes mergeability asynchronously, and may never report it for a busy base. Git then computes it.
    """
    if pull_request.conflicts is not None:
        return pull_request.conflicts
    mirror = run.workspace.origin
    if mirror is None or mirror.checkout.head is None:  # without a checkout, a merge would fetch the full history
        return False
    if not pull_request.base:  # the host's response omitted it
        return False
    head = mirror.fetch_branch(pull_request.branch)
    base = mirror.fetch_branch(pull_request.base)
    try:
        return bool(head and base and Branches(mirror, run.code_host).merge_commits(head, base).conflicts)
    except UnrelatedHistoriesError:
        return True


def _hash_recheck_conditions(record: ProofRecord, run: RunContext) -> str:
    """Hash the inputs that could change a recheck's result. The checkout represents the base, to save a request."""
    checkout = run.workspace.origin.checkout if run.workspace.origin else None
    if checkout is None or not record.test_command:
        return ""
    if record.blocked:
        settings = [repr(run.settings.get(option)) for option in fix_options.OPTIONS]
        return compute_digest(checkout.head or "", *settings)
    if checkout.head is None:
        return ""
    current_hash = hash_sources(checkout.git, checkout.head, record.sources)
    return "" if current_hash == record.sources_hash else current_hash
