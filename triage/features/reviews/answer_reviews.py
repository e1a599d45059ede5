"""The `answer_reviews` step: executes the next pending task on a bot-authored PR. The workflow repeats it."""

from dataclasses import replace
from datetime import timedelta

from triage.cases import transitions
from triage.domain import general_options
from triage.domain.agent import AgentError
from triage.domain.clock import now
from triage.domain.protocols import Reviews
from triage.domain.tickets import PullRequest
from triage.engine import NodeCall
from triage.errors import DeadlineError, ServiceError, TriageError, WriteRejectedError
from triage.features.commands.take_commands import execute_command
from triage.features.reviews import replies
from triage.features.reviews.policy import (
    MODEL_TASK_KINDS,
    ReviewTask,
    ReviewTaskKind,
    can_start,
    get_pending_tasks,
    has_exhausted_attempts,
    is_recheck_due,
    is_state_stable,
    is_watched,
)
from triage.features.reviews.progress import ReviewProgressStore
from triage.features.reviews.revise import Reviser
from triage.features.reviews.snapshot import ReviewSnapshot, fetch_snapshot
from triage.features.reviews.update_request import PullRequestUpdate
from triage.git.command import GitError
from triage.outputs.pull_requests import get_first_branch, was_closed_by_bot
from triage.runtime.context import RunContext
from triage.runtime.job_scope import is_in_job_scope
from triage.runtime.step import EmptyInput, Step, StepData

_SHUTDOWN_MARGIN = timedelta(minutes=2)


class PendingReviewTask(StepData):
    ticket: str
    pull: str
    url: str
    task: ReviewTaskKind


class AnswerReviewsOutput(StepData):
    pulls_owed: list[PendingReviewTask]  # only for the PRs that were read; a dry run reads all
    requested: bool  # an update was requested, so more tasks may be pending


def _answer_reviews(
    _: EmptyInput, call: NodeCall, run: RunContext
) -> tuple[AnswerReviewsOutput, list[PullRequestUpdate]]:
    output = AnswerReviewsOutput(pulls_owed=[], requested=False)
    reviews = run.code_host.reviews
    for ticket, case in run.ticket_index.cases.items():
        is_open = run.ticket_index.entries[ticket].state == "open"
        if (
            reviews is None
            or ticket in run.state.tickets_with_finished_pr
            or not is_watched(case, now(), ticket_is_open=is_open)
        ):
            continue
        if not is_in_job_scope(ticket, run):
            continue
        if not _has_update_capacity(call, run):
            break
        try:
            update = _get_next_update(ticket, reviews, output.pulls_owed, call, run)
        except DeadlineError:
            raise
        except TriageError as error:
            run.log.log_error(f"Pending tasks on {case.fix.pull_request_id} were deferred. {error}")
            update = None
        if update:
            output.requested = True
            return output, [update]
        run.state.tickets_with_finished_pr.add(ticket)
    return output, []


def _has_update_capacity(call: NodeCall, run: RunContext) -> bool:
    try:
        run.gate.check_caps(call.id, call.node.caps, "pr_update")
    except WriteRejectedError:
        return False
    return True


def _get_next_update(
    ticket: str, reviews: Reviews, pending_tasks: list[PendingReviewTask], call: NodeCall, run: RunContext
) -> PullRequestUpdate | None:
    """Append the PR's tasks to `pending_tasks`, and return the update of the first task that can run now."""
    pull_request = _fetch_pull_request(ticket, run)
    snapshot = fetch_snapshot(ticket, pull_request, reviews, run) if pull_request else None
    if snapshot is None:
        return None
    progress_store = ReviewProgressStore(run.ticket_index, ticket)
    tasks = get_pending_tasks(snapshot.context, progress_store.progress, now())
    pending_tasks += [
        PendingReviewTask(ticket=ticket, pull=snapshot.pull_request.id, url=snapshot.pull_request.url, task=task.kind)
        for task in tasks
    ]
    if tasks:
        run.log.log_progress(
            f"Pending on {snapshot.pull_request.id}: {', '.join(task.kind.replace('_', ' ') for task in tasks)}"
        )
    else:
        _handle_idle_pull_request(snapshot, progress_store, run)
    if run.settings[general_options.DRY_RUN]:
        return None
    for task in tasks:
        if task.key in run.state.attempted_pr_tasks or not can_start(task, progress_store.progress, now()):
            continue
        run.state.attempted_pr_tasks.add(task.key)
        if update := _execute_task(task, snapshot, reviews, call, run):
            del run.state.tracked_pull_requests[ticket]  # refetch it for its next task
            if len(tasks) == 1 and task.kind != "report":
                run.state.tickets_with_finished_pr.add(ticket)
            return update
    return None


def _fetch_pull_request(ticket: str, run: RunContext) -> PullRequest | None:
    """Return the PR of `ticket`, or None if it is missing, merged, or was opened by this run."""
    case = run.ticket_index.cases[ticket]
    if any(
        result.type == "pr" and result.succeeded and result.identifier == case.fix.pull_request_id
        for result in run.gate.write_results
    ):
        return None
    if ticket not in run.state.tracked_pull_requests:
        run.state.tracked_pull_requests[ticket] = run.code_host.get_pull_request(case.fix.pull_request_id)
    pull_request = run.state.tracked_pull_requests[ticket]
    if pull_request and case.stage == "declined" and pull_request.state != "closed":  # a user reopened it
        run.ticket_index.apply_event(ticket, transitions.record_pull_request, pull_request)
    return pull_request if pull_request and pull_request.state != "merged" else None


def _handle_idle_pull_request(snapshot: ReviewSnapshot, progress_store: ReviewProgressStore, run: RunContext) -> None:
    context = snapshot.context
    pull_request = snapshot.pull_request
    if is_recheck_due(context.conditions, progress_store.progress, now(), blocked=context.blocked):
        progress_store.record_recheck(context.conditions)  # no recheck is pending; avoid evaluating it on every sweep
    if is_state_stable(pull_request, snapshot.read_at):
        progress_store.record_idle_state(snapshot.state_hash)
    # Only the first fix is proposed again, to avoid a loop with a bot that closes every PR.
    is_first_fix = pull_request.branch == get_first_branch(snapshot.ticket)
    if pull_request.state == "closed" and is_first_fix and was_closed_by_bot(pull_request, run.code_host):
        progress_store.request_new_fix()


def _execute_task(
    task: ReviewTask, snapshot: ReviewSnapshot, reviews: Reviews, call: NodeCall, run: RunContext
) -> PullRequestUpdate | None:
    progress_store = ReviewProgressStore(run.ticket_index, snapshot.ticket)
    update = PullRequestUpdate(snapshot.ticket, snapshot.pull_request, task, reply="")
    if task.kind == "close":
        return replace(update, fixed_by=progress_store.progress.fixed_by)
    if task.kind == "command":
        assert task.request and task.request.command
        return replace(update, reply=execute_command(snapshot.ticket, task.request.command, task.request.comment, run))
    if task.pushed:
        reply, body_update = replies.build_late_report(task.pushed, snapshot.pull_request)
        return replace(update, reply=reply, body_update=body_update)
    if task.kind not in MODEL_TASK_KINDS:
        return replace(update, reply=replies.format_notice(task, snapshot.pull_request))
    if has_exhausted_attempts(task, progress_store.progress):
        return replace(update, reply=replies.ATTEMPTS_EXHAUSTED)
    return _execute_model_task(Reviser(task, snapshot, reviews, call, run), task, snapshot, run)


def _execute_model_task(
    reviser: Reviser, task: ReviewTask, snapshot: ReviewSnapshot, run: RunContext
) -> PullRequestUpdate | None:
    """Run a model task under a lease that excludes other runs. An aborted task is retried later."""
    if run.agent is None or run.state.model_failed:
        run.log.log_progress(f"The task on {snapshot.pull_request.id} is deferred to a run that has a model.")
        return None
    progress_store = ReviewProgressStore(run.ticket_index, snapshot.ticket)
    if not progress_store.acquire_lease(
        task, timedelta(seconds=run.deadline.get_remaining_seconds()) + _SHUTDOWN_MARGIN
    ):
        return None
    tokens_before = run.log.total_usage.input_tokens
    try:
        update = reviser.run_task()
    except BaseException as error:
        is_transient = isinstance(error, AgentError | ServiceError | GitError | DeadlineError | KeyboardInterrupt)
        has_used_tokens = run.log.total_usage.input_tokens > tokens_before
        progress_store.record_aborted_attempt(task.key, paid=has_used_tokens or not is_transient)
        run.state.model_failed |= isinstance(error, AgentError)
        raise
    finally:
        if task.kind == "recheck":
            progress_store.record_recheck(snapshot.context.conditions)
    if update is None:
        progress_store.record_completion(task.key)
    return update


STEP = Step(EmptyInput, AnswerReviewsOutput, _answer_reviews, calls_model=True, outputs=("pr_update",), access="write")
