"""Formats the ticket comments that report a case's progress."""

from collections.abc import Sequence
from datetime import timedelta

from triage.cases.error_stopped_claim import ErrorStopped
from triage.cases.policy import MAX_FAILED_FIXES, CaseContext, ErrorFreePeriod, get_last_seen
from triage.domain.claims import InsufficientEvidence
from triage.domain.events import Group
from triage.domain.text import pluralize, shorten, to_single_line
from triage.domain.tickets import Comment, Ticket
from triage.features.tickets.templates import sanitize_prose
from triage.memory.markers import split_footer
from triage.memory.schema import Case, Fix
from triage.outputs.markdown import escape_markdown, format_code_block, format_code_span
from triage.runtime.findings import Finding
from triage.runtime.run_state import FixAttempt

UNCONFIRMED_LABEL = "Not confirmed:"
_MAX_DIFF_LENGTH = 8000
_REVISED_CAUSE_LABEL = "**Root cause, on a second look:**"
_REVISED_APPROACH_LABEL = "**Recommended fix:**"
_REVISED_EVIDENCE_LABEL = "**Evidence:**"


def format_recurrence(
    case: Case, groups: Sequence[Group], context: CaseContext, analysis: Finding | None, *, reopened: bool
) -> str:
    """Format the verdict on a fix after which the error recurred."""
    last_event = get_last_seen(groups)
    deployed_at = case.fix.deployed_at
    limitation = ""
    if context.release == "has_fix":
        timing = f"in a release that has {_format_fix_name(case.fix)}"
    elif deployed_at and last_event and last_event > deployed_at:
        release = f"{_format_release(case.fix)}, which has " if case.fix.release else ""
        timing = f"after the deployment of {release}{_format_fix_name(case.fix)}"
    else:
        timing = f"after the grace period of {_format_fix_name(case.fix)}"
        limitation = " No deployment or release shows that the failing code had that fix."
    opening = f"Still happening {timing}, so this is reopened." if reopened else f"Still happening {timing}."
    opening += limitation
    if last_event:
        opening += f" The last event was at {last_event:%Y-%m-%d %H:%M} UTC."
    return f"{opening}\n\n{format_revised_cause(analysis)}" if analysis else opening


def format_old_release_report(groups: Sequence[Group]) -> str:
    """Format the report that the latest event of `groups` names a release that predates the fix."""
    last_event, release = max((time, name) for group in groups for name, time in group.releases.items() if time)
    return (
        f"Still happening over a week after the fix. The last event, at {last_event:%Y-%m-%d %H:%M} UTC, "
        f"names the release {format_code_span(release)}, which predates the fix. "
        "Either that release is still running, or deployments do not update its name."
    )


def format_revised_cause(analysis: Finding) -> str:
    parts = [f"{_REVISED_CAUSE_LABEL} {sanitize_prose(analysis.root_cause)}"]
    if analysis.fix_approach:
        parts.append(f"{_REVISED_APPROACH_LABEL} {sanitize_prose(analysis.fix_approach)}")
    return "\n\n".join(parts)


def format_reinvestigation(analysis: Finding, evidence: str) -> str:
    """Format the reply to `/sweny investigate`."""
    if not evidence:
        return format_revised_cause(analysis)
    return f"{format_revised_cause(analysis)}\n\n{_REVISED_EVIDENCE_LABEL}\n\n{evidence}"


def parse_revised_analysis(comments: Sequence[Comment]) -> tuple[str, str] | None:
    """Return the cause and approach from the latest `format_revised_cause` comment. They override the ticket's."""
    for comment in reversed(comments):
        text, _ = split_footer(comment.body)
        _, label, rest = text.partition(_REVISED_CAUSE_LABEL)
        if label and comment.trusted:
            cause, _, approach = rest.partition(_REVISED_EVIDENCE_LABEL)[0].partition(_REVISED_APPROACH_LABEL)
            return cause.strip(), approach.strip()
    return None


def format_fix_limit_notice(ticket: str, *, offers_command: bool) -> str:
    hint = _format_retry_hint(ticket, offers_command=offers_command)
    return f"{MAX_FAILED_FIXES} merged fixes did not end this error, so no other is written. {hint}"


def format_verdict(case: Case, period: ErrorFreePeriod, claim: ErrorStopped | InsufficientEvidence) -> str:
    """Format the verdict on a fix since which no sweep has seen the error."""
    fix = case.fix
    if case.last_event and case.last_event > max(filter(None, (fix.merged_at, fix.deployed_at))):
        since = f"since {case.last_event:%Y-%m-%d %H:%M} UTC, with {_format_fix_name(fix)} merged"
    elif fix.deployed_at:
        since = f"since release {_format_release(fix)}, which has {_format_fix_name(fix)}"
    else:
        since = f"since {_format_fix_name(fix)} was merged"
    absence = f"none in {_format_duration(period.duration)} {since}"
    if isinstance(claim, InsufficientEvidence):
        return f"{UNCONFIRMED_LABEL} {escape_markdown(claim.reason)}. Events that sweeps saw: {absence}."
    return (
        f"The error has stopped: {absence}, where about {_round_estimate(claim.expected_event_count):,} were expected."
    )


def format_fix_failure(ticket: str, case: Case, attempt: FixAttempt | None, *, offers_command: bool) -> str:
    """Format the reason that `ticket` has no PR. `attempt` is set if this run attempted the fix."""
    if attempt and attempt.reason:
        reason = escape_markdown(to_single_line(attempt.reason, 1000))
    elif case.stage == "pushed":
        reason = (
            f"The fix is on the branch {format_code_span(case.fix.branch)}, and for a week its PR could not be opened."
        )
    elif case.fix.proof == "failed":
        reason = "The fix that was written failed its proof."
    elif case.stage == "fix_failed":
        reason = "The attempt gave no change that could be proposed."
    else:
        attempt_count = case.fix.attempts + case.fix.transient_failures
        reason = f"{pluralize(attempt_count, 'attempt')} aborted. The sweep logs have the cause."
    parts = [f"No fix is proposed. {reason}"]
    if attempt and attempt.diff:
        parts += ["The change that was tried:", format_code_block(shorten(attempt.diff, _MAX_DIFF_LENGTH), "diff")]
    return "\n\n".join([*parts, _format_retry_hint(ticket, offers_command=offers_command)])


def format_deferred_pr_body(ticket: Ticket, root_cause: str, fix: Fix) -> str:
    """Format the body of a PR for a branch that a previous run pushed."""
    if fix.proof == "proven":
        proof = "**Proven.** Before it pushed this change, sweny saw its test fail without the fix and pass with it."
    else:
        proof = "**Not proven.**"
    return (
        f"## Root cause\n\n{root_cause or f'See {ticket.id}.'}\n\n## Proof\n\n{proof} "
        "That run could not open the PR, so its log has the details."
    )


def _format_retry_hint(ticket: str, *, offers_command: bool) -> str:
    comment_hint = "comment `/sweny fix` with any guidance, or " if offers_command else ""
    return f"To try again, {comment_hint}run {format_code_span('sweny implement ' + ticket.lstrip('#'))}."


def _format_fix_name(fix: Fix) -> str:
    if fix.pull_request_id:
        return fix.pull_request_id
    return f"the fix {format_code_span(fix.commit[:7])}" if fix.commit else "the fix"


def _format_release(fix: Fix) -> str:
    return format_code_span(fix.release[:7])


def _format_duration(duration: timedelta) -> str:
    if duration < timedelta(days=3):
        return pluralize(duration // timedelta(hours=1), "hour")
    return pluralize(duration.days, "day")


def _round_estimate(estimate: float) -> int:
    """Round `estimate` to two significant digits."""
    return round(float(f"{estimate:.2g}"))
