"""The `notify` step: reports completed writes, spikes and failures to the team. An idle sweep sends nothing."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from triage.cases.policy import TRANSIENT_FAILURE_DELAYS
from triage.domain.clock import now
from triage.domain.hashing import compute_digest
from triage.domain.messages import Link, Message, MessageItem
from triage.domain.text import pluralize
from triage.engine import NodeCall
from triage.errors import TriageError
from triage.features.gather.read_sources import Notice
from triage.features.gather.spikes import find_baseline_rate, record_baseline_rate
from triage.features.notifications import outbox
from triage.features.notifications.outbox import CaseNotification, build_links, list_pending_notifications
from triage.memory.schema import Case, PendingNotification
from triage.outputs.markdown import sanitize_title
from triage.retry import get_backoff_delay
from triage.runtime.context import RunContext
from triage.runtime.findings import Finding, Spike
from triage.runtime.step import Step, StepData

_MAX_TITLE_CHARS = 200
_MAX_DETAIL_CHARS = 600


class NotifyInput(StepData):
    findings: list[Finding] = []
    spikes: list[Spike] = []
    notices: list[Notice] = []
    recommendation: str = ""


class NotifyOutput(StepData):
    headline: str | None
    sent_to: list[str]


@dataclass(frozen=True)
class _MessageLine:
    item: MessageItem
    noun: str | None  # the category that the headline counts it under
    delivered_to: Sequence[str] = ()  # the notifiers that already delivered it


def _notify(step_input: NotifyInput, call: NodeCall, run: RunContext) -> tuple[NotifyOutput, tuple[()]]:
    return send_notifications(run, step_input, run.log.errors), ()


def send_critical_notifications(run: RunContext, step_input: NotifyInput) -> None:
    """Send pending notifications now if any is critical, instead of after a fix that may take half an hour."""
    if run.uses_step("notify"):
        notifications = list_pending_notifications(run, step_input.findings)
        if any(notification.item.severity == "critical" for notification in notifications):
            _lock_and_deliver(
                run,
                notifications,
                NotifyInput(findings=step_input.findings, recommendation=step_input.recommendation),
                (),
            )


def send_notifications(run: RunContext, step_input: NotifyInput, failures: Sequence[str]) -> NotifyOutput:
    """Send all pending notifications. The run also calls this after a node fails."""
    return _lock_and_deliver(run, list_pending_notifications(run, step_input.findings), step_input, failures)


def _lock_and_deliver(
    run: RunContext, notifications: list[CaseNotification], step_input: NotifyInput, failures: Sequence[str]
) -> NotifyOutput:
    """Lock `notifications` before delivery, so that only one of two concurrent runs sends each."""
    keys = {_get_lock_key(notification) for notification in notifications if notification.ticket and run.notifiers}
    with run.ticket_index.memory.lock_keys(keys) as holds_lock:
        acquired = []
        for notification in notifications:
            run.state.attempted_notifications.add((notification.ticket, notification.kind))
            if notification.write_result:
                notification.write_result.is_notified = True
            if not notification.ticket or (
                holds_lock({_get_lock_key(notification)}) and _get_pending_state(notification, run)
            ):
                acquired.append(notification)
        return _deliver(run, acquired, step_input, failures)


def _deliver(
    run: RunContext, notifications: Sequence[CaseNotification], step_input: NotifyInput, failures: Sequence[str]
) -> NotifyOutput:
    memory = run.ticket_index.memory
    state = run.state
    failures = [
        text
        for text in failures
        if not (outbox.was_failure_reported_today(memory, text) or text in state.attempted_messages)
    ]
    notices = [notice for notice in step_input.notices if not outbox.was_notice_sent(memory, notice.key)]
    notices = [notice for notice in notices if notice.text not in state.attempted_messages]
    spikes = [spike for spike in step_input.spikes if not _is_spike_reported(spike, run)]
    lines = [_build_notification_line(notification, run) for notification in notifications]
    if step_input.recommendation and run.agent and any(notification.was_investigated for notification in notifications):
        lines.append(_MessageLine(MessageItem("Recommendation", step_input.recommendation), None))
    lines += [_MessageLine(_build_spike_item(spike), "spike") for spike in spikes]
    lines += [_MessageLine(MessageItem("Warning", notice.text), "warning") for notice in notices]
    lines += [_MessageLine(MessageItem("Problem", failure), "problem") for failure in failures]
    if not lines:
        return NotifyOutput(headline=None, sent_to=[])
    state.attempted_messages.update(failures, (notice.text for notice in notices))
    message = _build_message(lines, run)
    run.log.messages.append(message)
    sent_to = [] if run.previewing else [name for name in run.notifiers if _send_to_notifier(name, lines, run)]
    for notification in notifications:
        if notification.ticket:
            _record_delivery(notification, sent_to, run)
    if sent_to or run.previewing:
        outbox.record_reported_failures(memory, failures)
    if sent_to or run.previewing or not run.notifiers:
        outbox.record_sent_notices(memory, [notice.key for notice in notices])
        for spike in spikes:
            record_baseline_rate(memory, spike.fingerprints, spike.per_hour)
    return NotifyOutput(headline=message.headline, sent_to=sent_to)


def _get_lock_key(notification: CaseNotification) -> str:
    return compute_digest("news", notification.ticket, notification.kind)


def _get_pending_state(notification: CaseNotification, run: RunContext) -> PendingNotification | None:
    indexed_ticket = run.ticket_index.entries.get(notification.ticket)
    return (
        indexed_ticket.case.pending_notifications.get(notification.kind)
        if indexed_ticket and indexed_ticket.case
        else None
    )


def _build_notification_line(notification: CaseNotification, run: RunContext) -> _MessageLine:
    pending = _get_pending_state(notification, run)
    item = replace(notification.item, slack_channel=_find_slack_channel(notification.ticket, run))
    return _MessageLine(item, notification.noun, tuple(pending.delivered_to) if pending else ())


def _find_slack_channel(ticket: str, run: RunContext) -> str | None:
    """Return the Slack channel of the ticket's service in the service map, or None."""
    indexed_ticket = run.ticket_index.entries.get(ticket)
    if not (
        indexed_ticket
        and indexed_ticket.case
        and indexed_ticket.case.service
        and any(service.slack_channel for service in run.query.service_map)
    ):
        return None
    if "slack" not in run.notifiers:
        run.log.log_warning("The service map names a slack-channel, but Slack is not set up: set slack-bot-token.")
        return None
    try:
        services = run.workspace.base_services
    except TriageError as error:
        run.log.log_warning(
            f"The base branch's service map could not be read, so no service has its own channel. {error}"
        )
        return None
    return next(
        (
            service.slack_channel
            for service in services
            if compute_digest("service", service.name) == indexed_ticket.case.service
        ),
        None,
    )


def _record_delivery(notification: CaseNotification, sent_to: Sequence[str], run: RunContext) -> None:
    """Record the delivery. `notification` stays pending for each notifier that did not deliver it."""
    timestamp = now()

    def apply(case: Case) -> None:
        pending = case.pending_notifications.pop(notification.kind, None)
        if pending and not run.notifiers.keys() <= {*pending.delivered_to, *sent_to}:
            pending.delivered_to = sorted({*pending.delivered_to, *sent_to})
            pending.attempts += 1
            pending.next_try = timestamp + get_backoff_delay(pending.attempts, TRANSIENT_FAILURE_DELAYS)
            case.pending_notifications[notification.kind] = pending

    run.ticket_index.change_case(notification.ticket, apply)


def _is_spike_reported(spike: Spike, run: RunContext) -> bool:
    baseline = find_baseline_rate(run.ticket_index.memory.document, spike.fingerprints)
    return baseline is not None and baseline.per_hour == spike.per_hour


def _send_to_notifier(name: str, lines: Sequence[_MessageLine], run: RunContext) -> bool:
    """Send the undelivered `lines` to the notifier `name`. After a failure, it is skipped for the rest of the run."""
    undelivered_lines = [line for line in lines if name not in line.delivered_to]
    if name in run.state.failed_notifiers or not undelivered_lines:
        return False
    try:
        run.notifiers[name].send(_build_message(undelivered_lines, run))
    except TriageError as error:
        run.state.failed_notifiers.add(name)
        run.log.log_error(f"The notifier {name} failed. {error}")
        return False
    return True


def _build_message(lines: Sequence[_MessageLine], run: RunContext) -> Message:
    counts = Counter(line.noun for line in lines if line.noun)
    return Message(
        f"sweny: {', '.join(pluralize(count, noun) for noun, count in counts.items())}",
        tuple(_sanitize_item(line.item, run) for line in lines),
        (Link("Run", run.job_url),) if run.job_url else (),
    )


def _build_spike_item(spike: Spike) -> MessageItem:
    detail = f"Up from {spike.usual_per_hour:,} to {spike.per_hour:,} events an hour."
    return MessageItem(f"Spiking: {spike.title}", detail, links=build_links(spike.ticket or "", spike.url))


def _sanitize_item(item: MessageItem, run: RunContext) -> MessageItem:
    title = sanitize_title(run.redact(item.title), _MAX_TITLE_CHARS)
    return replace(item, title=title, detail=sanitize_title(run.redact(item.detail), _MAX_DETAIL_CHARS))


STEP = Step(NotifyInput, NotifyOutput, _notify, access="write")
