"""Opens a PR: checks the working copy's change, commits it, pushes it and creates the pull request."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import ClassVar

from triage.cases import transitions
from triage.domain.hashing import compute_digest
from triage.domain.protocols import CodeHost
from triage.domain.run_log import RunLog
from triage.domain.tickets import NewPullRequest, PullRequest, Ticket
from triage.errors import ServiceError, WriteRejectedError
from triage.fix.change import Change
from triage.fix.proof import Proof
from triage.fix.working_copy import BranchExistsError, WorkingCopy
from triage.fix.workspace import Workspace
from triage.git.branches import Branches, UnrelatedHistoriesError
from triage.memory.schema import Fix
from triage.memory.ticket_index import TicketIndex
from triage.outputs.pull_request_body import format_draft_notice, format_test_runs
from triage.outputs.requests import PullRequestRequest, TextSanitizer, WriteFunction, WriteResult
from triage.outputs.routing import OwnerRouter, Owners
from triage.outputs.tickets import TicketWriter, write_idempotently

_MAX_BRANCHES = 5
_BOT_BRANCH = re.compile(r"(?P<first>.+-sweny-fix)(-\d+)?")  # 7-sweny-fix, eng-456-sweny-fix-2
_SHORT_ID = re.compile(r"[A-Z][A-Z0-9_-]{0,60}-[A-Z0-9]{1,12}")  # SHOP-API-4F


@dataclass(frozen=True)
class PullRequestPolicy:
    labels: tuple[str, ...]
    auto_merge: bool
    staged: bool
    shares_numbers: bool  # "#7" in a PR means the tracker's ticket 7
    max_open: int
    again: bool = False  # a PR that a user closed does not block a new one


class PullRequestWriter:
    output_types: ClassVar[tuple[str, ...]] = (PullRequestRequest.type,)

    def __init__(
        self,
        host: CodeHost,
        ticket_index: TicketIndex,
        tickets: TicketWriter,
        workspace: Workspace,
        sanitizer: TextSanitizer,
        router: OwnerRouter,
        run_log: RunLog,
        policy: PullRequestPolicy,
    ) -> None:
        self._host = host
        self._ticket_index = ticket_index
        self._tracker = ticket_index.tracker
        self._tickets = tickets
        self._workspace = workspace
        self._sanitizer = sanitizer
        self._router = router
        self._run_log = run_log
        self._policy = policy
        self._history_by_ticket: dict[str, list[PullRequest]] = {}

    def find_blocking_pr(self, ticket: str) -> PullRequest | None:
        """Return any open PR for `ticket`, or a sweny PR that a user closed.

        If there is none, raise `WriteRejectedError` when the limit on open PRs is reached.
        """
        open_pull_requests = self._host.list_pull_requests()
        bot_pr_ids = [pull_request.id for pull_request in open_pull_requests if parse_first_branch(pull_request)]
        is_limit_reached = len(bot_pr_ids) >= self._policy.max_open
        self._ticket_index.record_blocking_prs(bot_pr_ids if is_limit_reached else [])
        for pull_request in open_pull_requests:
            if _matches_ticket(pull_request, ticket):
                return pull_request
        case = self._ticket_index.cases.get(ticket)
        is_fix_requested = self._policy.again or bool(case and case.fix.is_requested)
        for pull_request in self._list_previous_prs(ticket):
            if pull_request.state == "open":
                return pull_request
            if (
                pull_request.state == "closed"
                and not is_fix_requested
                and not was_closed_by_bot(pull_request, self._host)
            ):
                return pull_request
        if is_limit_reached:
            raise WriteRejectedError(f"{len(bot_pr_ids)} of our PRs are waiting for review: {', '.join(bot_pr_ids)}.")
        return None

    def mark_in_progress(self, ticket: str) -> None:
        if not self._policy.staged:
            with self._warn_on_failure(f"{ticket} could not be moved to in progress"):
                self._tracker.set_board_state(ticket, "in_progress")

    def clear_in_progress(self, ticket: str) -> None:
        if not self._policy.staged:
            with self._warn_on_failure(f"{ticket} could not be moved out of in progress"):
                self._tracker.reset_board_state(ticket)

    @contextmanager
    def open_session(self, requests: Sequence[PullRequestRequest]) -> Iterator[WriteFunction]:
        yield self._execute_request

    def _execute_request(self, request: PullRequestRequest, write_result: WriteResult) -> None:
        ticket = self._tickets.get_ticket(request.ticket) if request.ticket else None
        if ticket:
            subject = self._sanitizer.sanitize_title(request.title.removeprefix(f"[{ticket.id}]"))
            write_result.title = f"[{ticket.id}] {subject}"
            name = ticket.id
        else:
            write_result.title = self._sanitizer.sanitize_title(request.title)
            name = compute_digest(write_result.title)[:8]
        write_result.title = request.title_prefix + write_result.title
        if ticket and request.pushed_fix:
            self._publish_pushed_fix(request, request.pushed_fix, ticket, write_result)
        else:
            self._publish_change(request, ticket, name, write_result)

    def is_pushed(self, fix: Fix) -> bool:
        """Return whether the branch of `fix` contains exactly the proven tree, on a commit that its base still has."""
        mirror = self._workspace.mirror
        tip = self._find_branch_tip(fix)
        if not (mirror and tip and mirror.git("rev-parse", f"{tip}^{{tree}}") == fix.tree):
            return False
        base_tip = self._workspace.find_branch_tip(self._resolve_base(fix))
        if base_tip is None:
            return False
        try:
            merge_base = Branches(mirror, self._host).find_merge_base(tip, base_tip)
        except UnrelatedHistoriesError:
            return False
        # After a rewrite of the base, a PR from this branch would restore the removed commits.
        return merge_base in (tip, mirror.git("rev-parse", f"{tip}^"))

    def _resolve_base(self, fix: Fix) -> str:
        """Return the branch that `fix` was written on, or the current base branch if that was renamed or deleted."""
        return fix.base if self._workspace.find_branch_tip(fix.base) else self._workspace.get_base_branch()

    def _find_branch_tip(self, fix: Fix) -> str | None:
        mirror = self._workspace.mirror
        ref = f"refs/heads/{fix.branch}"
        if mirror is None:
            return None
        return mirror.fetch_if_present(ref) if self._host.can_push else mirror.checkout.resolve_commit(ref)

    def _publish_change(
        self, request: PullRequestRequest, ticket: Ticket | None, name: str, write_result: WriteResult
    ) -> None:
        """Push the working copy's change, and open its PR."""
        working_copy = self._workspace.edited_copy
        if working_copy is None:
            raise WriteRejectedError("No node has changed any code.")
        change = working_copy.build_change()
        proof = self._workspace.proofs.get(change.tree)
        if proof and proof.status == "failed":
            raise WriteRejectedError(f"The fix failed its proof. {proof.reason}")
        if blocking_pr := self.find_blocking_pr(name):
            write_result.identifier = blocking_pr.id
            write_result.url = blocking_pr.url
            if ticket:
                self._ticket_index.apply_event(ticket.id, transitions.record_pull_request, blocking_pr)
            raise WriteRejectedError(describe_blocking_pr(blocking_pr))
        draft_reasons = list_draft_reasons(proof, change)
        owners = self._router.find_owners(None, change.files)
        body = self._build_body(request, ticket, draft_reasons, owners, write_result)
        if self._policy.staged:
            write_result.status = "staged"
            write_result.branch = get_first_branch(name)
            write_result.body = body
            write_result.diff = self._sanitizer.redact(change.diff)
            return
        fix = Fix(tree=change.tree, base=working_copy.base, draft=write_result.draft, proof="unverified")
        if proof and proof.status == "proven":
            fix.proof = "proven"
        write_result.branch = self._push_change(working_copy, change, name, write_result.title, fix if ticket else None)
        pull_request = self._open_pull_request(request, ticket, body, working_copy.base, write_result)
        self._router.request_reviews(pull_request, owners)
        self._merge_if_safe(
            pull_request, ticket, [*draft_reasons, *change.risks, *request.risks, *(proof.risks if proof else ())]
        )

    def _publish_pushed_fix(
        self, request: PullRequestRequest, fix: Fix, ticket: Ticket, write_result: WriteResult
    ) -> None:
        """Open the PR for a branch that a previous run pushed. It is never auto-merged: its risks were not stored."""
        draft_reasons = []
        if fix.proof != "proven":
            draft_reasons.append("This change is not proven.")
        elif fix.draft:
            draft_reasons.append("This change requires manual review.")
        owners = self._router.find_owners(None, self._list_changed_files(fix))
        body = self._build_body(request, ticket, draft_reasons, owners, write_result)
        write_result.branch = fix.branch
        if self._policy.staged:
            write_result.status = "staged"
            write_result.body = body
        else:
            pull_request = self._open_pull_request(request, ticket, body, self._resolve_base(fix), write_result)
            self._router.request_reviews(pull_request, owners)

    def _list_changed_files(self, fix: Fix) -> list[str]:
        """Return the files that the pushed `fix` changes."""
        mirror = self._workspace.mirror
        tip = self._find_branch_tip(fix)
        if mirror is None or tip is None:
            return []
        return mirror.git.run_and_split("diff-tree", "-r", "-z", "--name-only", "--no-commit-id", tip)

    def _build_body(
        self,
        request: PullRequestRequest,
        ticket: Ticket | None,
        draft_reasons: list[str],
        owners: Owners,
        write_result: WriteResult,
    ) -> str:
        write_result.owners = list(owners.names)
        write_result.draft = bool(draft_reasons)
        write_result.reason = " ".join(draft_reasons)
        body = self._sanitizer.sanitize_body(format_draft_notice(draft_reasons) + request.body) + format_test_runs(
            self._sanitizer.sanitize_body(request.collapsed_body)
        )
        if request.record and self._host.reviews:
            body += request.record.format_line(self._sanitizer.redact)
        return (
            body + self._router.format_pull_request_mention(owners) + self._format_closing_lines(ticket, request.closes)
        )

    def _open_pull_request(
        self, request: PullRequestRequest, ticket: Ticket | None, body: str, base: str, write_result: WriteResult
    ) -> PullRequest:
        labels = tuple(dict.fromkeys((*self._policy.labels, *request.labels)))
        new_pull_request = NewPullRequest(
            write_result.title, body, write_result.branch, base, write_result.draft, labels
        )

        def find_pull_request() -> PullRequest | None:
            return next(iter(self._host.list_pull_requests(new_pull_request.branch)), None)

        pull_request = write_idempotently(lambda: self._host.open_pull_request(new_pull_request), find_pull_request)
        write_result.status = "filed"
        write_result.identifier = pull_request.id
        write_result.url = pull_request.url
        if ticket:
            self._ticket_index.apply_event(ticket.id, transitions.record_pull_request, pull_request)
            self._ticket_index.enqueue_notification(ticket.id, "pr")
            write_result.notification_ticket = ticket.id
            with self._warn_on_failure(f"{ticket.id} could not be moved to review"):
                self._tracker.set_board_state(ticket.id, "in_review")
        return pull_request

    def _list_previous_prs(self, ticket: str) -> list[PullRequest]:
        """Return the PRs of all branches of `ticket`. Each is queried, since a pushed branch may have no PR."""
        if ticket in self._tickets.filed:
            return []
        if ticket not in self._history_by_ticket:
            pull_requests: list[PullRequest] = []
            for branch in _list_branch_names(ticket):
                pull_requests += self._host.list_pull_requests(branch)
            self._history_by_ticket[ticket] = pull_requests
        return self._history_by_ticket[ticket]

    def _push_change(self, working_copy: WorkingCopy, change: Change, name: str, title: str, fix: Fix | None) -> str:
        """Push to the first free branch. A ticket's `fix` is saved first, so that a later run can open its PR."""
        used_branches = {pull_request.branch for pull_request in self._list_previous_prs(name)}
        for branch in _list_branch_names(name):
            if branch in used_branches:
                continue
            if fix:
                self._ticket_index.apply_event(name, transitions.record_push, fix.model_copy(update={"branch": branch}))
                self._ticket_index.memory.save()
            try:
                working_copy.publish(change, branch, title, push=self._host.can_push)
            except BranchExistsError:
                continue
            return branch
        raise WriteRejectedError(
            f"{_MAX_BRANCHES} branches named {get_first_branch(name)} exist already: delete the old ones."
        )

    def _format_closing_lines(self, ticket: Ticket | None, closes: tuple[str, ...]) -> str:
        lines = [self._format_ticket_reference(ticket)] if ticket else []
        lines += [f"Fixes {short_id}" for short_id in closes if _SHORT_ID.fullmatch(short_id)]
        return "".join(f"\n\n{line}" for line in lines)

    def _format_ticket_reference(self, ticket: Ticket) -> str:
        if not ticket.id.startswith("#"):
            return f"Fixes {ticket.id} ({ticket.url})" if ticket.url else f"Fixes {ticket.id}"
        if self._policy.shares_numbers:
            return f"Fixes {ticket.id}"
        return f"Ticket: {ticket.url}"

    def _merge_if_safe(self, pull_request: PullRequest, ticket: Ticket | None, risks: list[str]) -> None:
        if not self._policy.auto_merge:
            return
        if ticket and not ticket.trusted:
            risks.append("The ticket's author is not a collaborator.")
        if risks:
            self._run_log.log_progress(f"{pull_request.id} waits for review instead of merging. {' '.join(risks)}")
            return
        with self._warn_on_failure(f"Auto-merge could not be turned on for {pull_request.id}"):
            self._host.enable_auto_merge(pull_request)

    @contextmanager
    def _warn_on_failure(self, message: str) -> Iterator[None]:
        try:
            yield
        except ServiceError as error:
            self._run_log.log_warning(f"{message}. {error}")


def describe_blocking_pr(pull_request: PullRequest) -> str:
    if pull_request.state == "open":
        return f"{pull_request.id} is already open for this ticket."
    return (
        f"A user closed the previous fix, {pull_request.id}, so no other is opened unless it is requested: "
        "comment `/sweny fix`, or add --again."
    )


def was_closed_by_bot(pull_request: PullRequest, host: CodeHost) -> bool:
    """Return whether a bot, such as a stale-PR bot, closed `pull_request`. That is not a rejection of the fix."""
    return host.reviews is not None and host.reviews.get_closer(pull_request).bot


def get_first_branch(ticket: str) -> str:
    """Return the branch name of the first fix for `ticket`. Later fixes append a number."""
    return f"{re.sub(r'[^a-z0-9]+', '-', ticket.lower()).strip('-')}-sweny-fix"


def parse_first_branch(pull_request: PullRequest) -> str | None:
    """Return the branch of a sweny PR without its number suffix, or None for any other PR."""
    match = _BOT_BRANCH.fullmatch(pull_request.branch)
    return match["first"] if match else None


def _list_branch_names(ticket: str) -> list[str]:
    first = get_first_branch(ticket)
    return [first, *(f"{first}-{number}" for number in range(2, _MAX_BRANCHES + 1))]


def _matches_ticket(pull_request: PullRequest, ticket: str) -> bool:
    """Return whether the branch, title or body of `pull_request` indicates that it fixes `ticket`."""
    name = re.escape(ticket)
    # Linear and Jira name a branch after its ticket. A number alone is ambiguous.
    if re.search(rf"(?i)^{get_first_branch(ticket)}|(^|/){name}\b", pull_request.branch):
        return True
    reference = rf"\S+/issues/{ticket[1:]}|{name}" if ticket.startswith("#") else name
    fix_reference = re.compile(rf"(?i)^\W*{name}\b|\b(fix|clos|resolv)\w*:? ({reference})\b")  # "[#7] …" or "Fixes #7"
    return bool(fix_reference.search(pull_request.title) or fix_reference.search(pull_request.body))


def list_draft_reasons(proof: Proof | None, change: Change) -> list[str]:
    """Return the reasons to open `change` as a draft."""
    if proof is None:
        return ["No test of this change was run by sweny.", *change.draft_reasons]
    if proof.status != "proven":
        return [proof.reason, *change.draft_reasons]
    return list(change.draft_reasons)
