"""Runs a workflow, from the settings to its report. Every entry point calls this module."""

import os
import signal
import sys
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import TextIO

from triage import preflight
from triage.domain import general_options
from triage.domain.ci_environment import is_github_job
from triage.domain.options import Settings
from triage.domain.run_log import Listener, RunLog
from triage.domain.text import to_safe_json
from triage.domain.tools import Json
from triage.engine import RunResult, execute_workflow, resolve_input
from triage.errors import ConfigError, DeadlineError, TriageError
from triage.features.autofix.implement import record_attempt
from triage.features.commands.take_commands import warn_unanswered_commands
from triage.features.gather.record_reads import record_reads
from triage.features.notifications.notify import NotifyInput, send_notifications
from triage.features.registry import STEPS, TriageHost
from triage.features.tickets.blocker_evidence import get_blockers, list_pending_fixes
from triage.features.update_cases import reply_after_failure
from triage.report import annotations, summary
from triage.report.known_tickets import load_known_tickets
from triage.report.progress import Progress
from triage.report.record import Report, WorkflowRun
from triage.runtime.context import RunContext
from triage.runtime.step import parse_step_input
from triage.startup import Startup
lazy from triage.report import terminal

_FINALIZE_SECONDS = 60.0
_FINALIZE_SECONDS_IF_CANCELLED = 5.0  # a runner kills a cancelled job after about 10 s


def run_and_report(
    settings: Settings, *, as_json: bool = False, stream: bool = False, log: TextIO | None = None
) -> Report:
    """Run the workflow. Results go to standard output, and progress to `log`, or else to standard error."""
    log = log or sys.stderr
    in_job = is_github_job(os.environ)
    with closing(Progress(log, verbose=settings[general_options.VERBOSE], in_job=in_job)) as progress:
        listeners: list[Listener] = [progress, _print_event] if stream else [progress]
        report = run_workflow(settings, listeners)
    if as_json:
        print(to_safe_json(report.as_json(), None if stream else 2), flush=True)
    elif report.result.context.keys() - {"input", "prepare"} or not report.failures:
        terminal.show_report(report, log if stream else sys.stdout)
    for failure in report.failures:
        progress.show_alert("error", report.redact(failure))
    if in_job:
        print(*annotations.format_annotations(report), sep="\n", file=log, flush=True)
    if path := os.environ.get("GITHUB_STEP_SUMMARY"):
        with Path(path).open("a") as file:
            file.write(summary.render_report(report))
    return report


def run_workflow(settings: Settings, listeners: Sequence[Listener] = ()) -> Report:
    """Run the workflow. Raise `ConfigError` if it cannot start. Later failures and cancellation go in the report."""
    start_time = time.monotonic()
    run_log = RunLog(list(listeners))
    with _handle_cancel_signals(), ExitStack() as cleanup:
        run = Startup(settings, run_log, cleanup).build_run_context()
        preflight.check_setup(run)
        report = Report(run.workflow, RunResult(), run.gate.write_results, run_log, run.settings, run.redact)
        _log_run_setup(run)
        with ExitStack() as budgets:
            _execute_workflows(run, report, budgets)
        run.deadline.reset(_FINALIZE_SECONDS_IF_CANCELLED if report.cancelled else _FINALIZE_SECONDS)
        with suppress(KeyboardInterrupt):
            _finalize_run(run, report)
            report.tickets = load_known_tickets(report, run)
            report.pending_fixes = get_blockers(list_pending_fixes(run), run)
    report.seconds = time.monotonic() - start_time
    return report


def _log_run_setup(run: RunContext) -> None:
    """Log the enabled skills and model, and warn about settings that have no effect."""
    skills: list[Json] = []
    for choice in run.skills.choices:
        skills.append({"id": choice.skill.id, "title": choice.skill.title, "roles": choice.roles, "why": choice.reason})
    for server in run.skills.global_servers:
        skills.append({"id": server, "title": server, "roles": ["tools"], "why": "mcp-servers-json"})
    run.log.emit("skills:resolved", {"skills": skills, "model": run.agent.name if run.agent else None})
    if unused_options := [option.name for option in general_options.IGNORED_OPTIONS if run.settings.is_set(option)]:
        run.log.log_warning(f"{', '.join(unused_options)}: no effect in this implementation, and safe to remove.")
    notifiers = run.settings.get(general_options.NOTIFIERS) or ()
    if "github-summary" in notifiers and "GITHUB_STEP_SUMMARY" not in run.env:
        run.log.log_warning("github-summary is written only in GitHub Actions, so this run prints its report alone.")
    for warning in run.workflow_warnings:
        run.log.log_warning(warning)


def _execute_workflows(run: RunContext, report: Report, budgets: ExitStack) -> None:
    """Run the workflow, then those that its `then` leads to. A failed source does not block pending actions."""
    host = TriageHost(run)
    with _capture_failure(report.result, run, report):
        preflight.check_public_exposure(run)
        preflight.check_auto_merge(run)
        run.ticket_index.memory.load()
        _execute_workflow(run.input, report.result, host, run, budgets)
    if host.config_error and not (report.receipts or report.usage.input_tokens):
        raise host.config_error
    result = report.result
    for index, file in enumerate(run.workflows[1:], start=1):
        if report.cancelled or not result.steps or not _has_time_left(run):
            return
        next_run = WorkflowRun(file.workflow, RunResult())
        report.chained_runs.append(next_run)
        with _capture_failure(next_run.result, run, report):
            _record_workflow_end(result, run)
            _notify_failures(run, report)
            run.state.workflow_index = index
            run.gate.restrict_writes(file.workflow.safe_outputs.max, file.workflow.safe_outputs.allow)
            _execute_workflow(resolve_input(file.workflow, run.input), next_run.result, host, run, budgets)
        result = next_run.result


def _execute_workflow(
    workflow_input: Json, result: RunResult, host: TriageHost, run: RunContext, budgets: ExitStack
) -> None:
    # A workflow's budget also covers the workflows that its `then` leads to.
    budgets.enter_context(host.limit_spending(f"the workflow {run.workflow.id}", run.workflow.budget))
    sources = preflight.resolve_sources(run)

    def emit(kind: str, details: Json) -> None:
        run.log.emit(kind, details)
        if kind == "workflow:start":
            run.log.emit("sources:resolved", {"sources": sources})

    execute_workflow(
        run.workflow, workflow_input, host, emit, dry_run=run.settings[general_options.DRY_RUN], result=result
    )


@contextmanager
def _capture_failure(result: RunResult, run: RunContext, report: Report) -> Iterator[None]:
    """Store any exception that stops a workflow in `result.error`, so that the run can still be finalized."""
    try:
        yield
    except KeyboardInterrupt:
        report.cancelled = True
        result.error = "The run was cancelled."
    except TriageError as error:
        if isinstance(error, ConfigError) and result is report.result:
            raise
        result.error = str(error)
    except Exception as error:  # noqa: BLE001 - otherwise the cost would go unrecorded and recur at each sweep
        run.log.log_progress(run.redact(traceback.format_exc()))
        result.error = run.redact(f"Internal error in sweny. Please report it as a bug: {error!r}")


def _has_time_left(run: RunContext) -> bool:
    try:
        run.deadline.get_remaining_seconds()
    except DeadlineError:
        return False
    return True


def _record_workflow_end(result: RunResult, run: RunContext) -> None:
    """Record in memory the workflow's source reads and its fix attempt."""
    if result.error:
        failed_node = run.workflow.nodes.get(result.failed_node or "")
        run.state.is_aborted = True
        run.state.model_failed |= bool(failed_node and (not failed_node.uses or STEPS[failed_node.uses].calls_model))
    record_reads(run)
    record_attempt(run, aborted=bool(result.error))


def _finalize_run(run: RunContext, report: Report) -> None:
    """Save the results and costs to memory, and send the notifications that an aborted workflow could not."""
    memory = run.ticket_index.memory
    run_log = run.log
    has_used_model = report.usage.input_tokens > 0
    run.spending.settle_reservations()
    try:
        _record_workflow_end(report.runs[-1].result, run)
        if not report.result.error:  # after an error, memory may not have been loaded
            warn_unanswered_commands(run)
        if has_used_model and not run.previewing and not memory.save():
            run_log.log_error(
                f"This run paid for a model and cannot save its results. {memory.describe_save_failure()}"
            )
        failure = report.runs[-1].result.error
        if failure and not (report.cancelled or run.settings[general_options.DRY_RUN]):
            reply_after_failure(run, failure)
        _notify_failures(run, report)
    except TriageError as error:
        run_log.log_error(str(error))
    # A first run that failed without side effects does not create the memory document.
    has_side_effects = report.receipts or has_used_model or (run_log.messages and run.notifiers)
    if has_side_effects or not (report.result.error and memory.is_new):
        try:
            memory.save()
        except TriageError as error:
            run_log.log_error(str(error))


def _notify_failures(run: RunContext, report: Report) -> None:
    """Notify the team if the run has failures. Other notifications are left to the workflow's own nodes."""
    if report.failures and not report.cancelled and not run.settings[general_options.DRY_RUN]:
        send_notifications(run, _read_notify_input(report.result.context), report.failures)


def _read_notify_input(context: Json) -> NotifyInput:
    try:
        return parse_step_input(NotifyInput, context)
    except TriageError:
        return NotifyInput()


@contextmanager
def _handle_cancel_signals() -> Iterator[None]:
    """Raise `KeyboardInterrupt` on SIGINT and SIGTERM, which a runner sends in that order to cancel a job.

    PID 1 in a container has no default action for either signal.
    """
    previous_handlers = {
        name: signal.signal(name, signal.default_int_handler) for name in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield
    finally:
        for name, handler in previous_handlers.items():
            signal.signal(name, handler)


def _print_event(kind: str, details: Json) -> None:
    print(to_safe_json({"type": kind} | details), flush=True)
