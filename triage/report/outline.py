"""Builds the content of a run report, shared by the terminal and the step summary."""

from collections import Counter
from collections.abc import Iterator

from triage.domain import general_options
from triage.domain.messages import Message
from triage.domain.text import pluralize, to_single_line
from triage.features.gather.read_sources import SourceHealth
from triage.features.tickets.review_cases import PendingAction
from triage.outputs.requests import WriteResult
from triage.report.blocks import Block, Cell, Excerpt, ReportSection, Row, Table
from triage.report.record import Report
from triage.report.status_text import ACTION_LABELS
from triage.runtime.findings import Finding, Spike

_MAX_ROWS = 30
_MAX_SECONDARY_ROWS = 10
_WRITE_LABELS = {
    "issue": "new issue",
    "pr": "pull request",
    "pr_update": "PR update",
    "issue_state": "reopened issue",
    "comment": "comment",
}


def format_headline(report: Report) -> str:
    write_counts = ", ".join(
        pluralize(report.write_counts[kind], noun) for kind, noun in _WRITE_LABELS.items() if report.write_counts[kind]
    )
    write_summary = f"{'Staged' if report.previewing else 'Filed'} {write_counts}." if write_counts else ""
    if report.failures:
        failed_nodes = [
            workflow_run.result.failed_node
            for workflow_run in report.runs
            if workflow_run.result.error and workflow_run.result.failed_node
        ]
        location = f" at {failed_nodes[0]}" if failed_nodes else ""
        state = "Cancelled" if report.cancelled else "Failed"
        return f"{state}{location}. {write_summary or 'Nothing was filed.'}"
    if report.settings[general_options.DRY_RUN]:
        return f"Dry run: {_summarize_findings(report) or 'nothing was written'}."
    proof = report.get_latest_field("verification")
    if isinstance(proof, dict) and proof.get("status") == "failed":
        return f"{write_summary} The fix failed its proof, so there is no PR.".strip()
    if report.write_counts.keys() - {"comment"}:
        return write_summary
    if findings_summary := _summarize_findings(report):
        return f"{findings_summary[:1].upper()}{findings_summary[1:]}. {write_summary}".strip()
    return write_summary or "Done. Nothing was filed."


def _summarize_findings(report: Report) -> str:
    groups = report.groups
    if groups is None:
        return ""
    if not groups:
        return "no errors found"
    known_count = sum(1 for finding in report.findings if finding.is_duplicate)
    new_count = sum(1 for finding in report.findings if finding.is_fileable)
    by_status = Counter(classified_group["status"] for classified_group in groups)
    low_count = by_status["low"] + len(report.findings) - known_count - new_count
    deferred_count = report.deferred_count
    parts = [
        f"{number:,} {label}"
        for number, label in ((known_count, "known"), (low_count, "low"), (deferred_count, "deferred"))
        if number
    ]
    prefix = "nothing filed" if deferred_count else "nothing new"
    if new_count:
        prefix = pluralize(new_count, "new finding")
    return f"{prefix} ({', '.join(parts)})" if parts else prefix


def build_sections(report: Report) -> list[ReportSection]:
    parts = {
        "Findings": _list_findings(report),
        "Spiking": _list_spikes(report),
        "Results": _list_agent_summaries(report),
        "Previews" if report.previewing else "Writes": _list_writes(report),
        "Fix": _list_fix_results(report),
        "Pending actions": _list_pending_actions(report),
        "Pending fixes": _list_pending_fixes(report),
        "Skipped": _list_skipped_groups(report),
        "Notifications": _list_notifications(report),
        "Sources": _list_sources(report),
        "Cost": _list_costs(report),
    }
    return [ReportSection(title, blocks) for title, section_blocks in parts.items() if (blocks := list(section_blocks))]


def _list_findings(report: Report) -> Iterator[Block]:
    findings = report.findings
    rows: list[Row] = []
    for finding in findings[:_MAX_ROWS]:
        title = Cell(report.get_ticket_title(finding.duplicate_of) or finding.title, note=_format_cause(finding))
        rows.append((finding.severity, title, finding.count, finding.trend, _build_ticket_cell(finding, report)))
    if rows:
        yield Table(("Severity", "Finding", "Events", "Trend", "Ticket"), rows)
    yield from _list_recommendation(report)
    if len(findings) > _MAX_ROWS:
        yield Cell(f"And {len(findings) - _MAX_ROWS:,} more, which the JSON result lists.")
    if dropped := report.get_latest_field("dropped_evidence"):
        yield Cell(f"{pluralize(dropped, 'piece')} of cited evidence could not be verified, and went unused.")


def _list_recommendation(report: Report) -> Iterator[Block]:
    recommendation = report.get_latest_field("recommendation")
    if (
        isinstance(recommendation, str)
        and report.usage.requests
        and any(not finding.known for finding in report.findings)
    ):
        yield Cell(f"Recommendation: {to_single_line(recommendation, 1000)}")


def _format_cause(finding: Finding) -> str:
    return "" if finding.known else to_single_line(finding.root_cause, 300)


def _build_ticket_cell(finding: Finding, report: Report) -> Cell:
    if finding.is_duplicate:
        write_types = {
            write.type for write in report.receipts if write.succeeded and write.identifier == finding.duplicate_of
        }
        note = "known, +1" if "comment" in write_types else "known"
        if "issue_state" in write_types:
            note = "reopened"
        return Cell(finding.duplicate_of or "", finding.url, note)
    write_result = next(
        (write for write in report.receipts if write.matches_finding(finding.fingerprints, finding.title)), None
    )
    if write_result is None or not write_result.identifier:
        return Cell("not filed", note="".join(finding.fingerprints[:1]))
    return Cell(write_result.identifier, write_result.url, "new" if write_result.succeeded else "known")


def _list_spikes(report: Report) -> Iterator[Block]:
    if spikes := report.parse_list_field("spikes", Spike)[:_MAX_ROWS]:
        rows: list[Row] = [
            (
                report.get_ticket_title(spike.ticket) or spike.title,
                spike.usual_per_hour,
                spike.per_hour,
                Cell(spike.ticket or "judged low", spike.url),
            )
            for spike in spikes
        ]
        yield Table(("Error", "Baseline per hour", "Now", "Ticket"), rows)


def _list_agent_summaries(report: Report) -> Iterator[Block]:
    """Yield the summary of each agent node."""
    for name, outcome in report.result.results.items():
        node = report.workflow.nodes[name]
        if not node.uses and isinstance(summary := outcome.data.get("summary"), str):
            yield Cell(node.name, note=to_single_line(summary, 1000))


def _list_writes(report: Report) -> Iterator[Block]:
    """Yield the writes that the findings table does not already show."""
    visible_findings = report.findings[:_MAX_ROWS]
    rows: list[Row] = [
        (
            write.status,
            Cell(f"{write.noun} {write.identifier}".strip(), write.url),
            Cell(write.title, note=write.reason or _describe_branch(write)),
        )
        for write in report.receipts
        if not (
            write.succeeded
            and any(write.matches_finding(finding.fingerprints, finding.title) for finding in visible_findings)
        )
    ]
    if rows:
        yield Table(("Status", "Write", "Title"), rows)
    for write_result in report.receipts:
        name = f"{write_result.noun} {write_result.identifier}".strip()
        if write_result.body:
            yield Excerpt(f"The {name}: {write_result.title}", write_result.body, "markdown", essential=True)
        if write_result.diff:
            yield Excerpt(f"The {name}'s diff", write_result.diff, "diff", essential=True)


def _describe_branch(write_result: WriteResult) -> str:
    return f"branch {write_result.branch}" if write_result.branch else ""


def _list_fix_results(report: Report) -> Iterator[Block]:
    proof = report.get_latest_field("verification")
    if not isinstance(proof, dict) or "status" not in proof:
        return
    yield Cell(f"{str(proof['status']).capitalize()}. {proof.get('reason', '')}")
    for title, name in (("Without the fix", "before"), ("With the fix", "after"), ("The suite", "suite")):
        if proof.get(name):
            yield Excerpt(title, str(proof[name]), essential=proof["status"] == "failed")
    if other_tickets := report.get_latest_field("other_tickets"):
        yield Cell("A run opens one PR, so the others wait for later sweeps. To fix one now:")
        for ticket in other_tickets:
            yield Cell(f"sweny implement {ticket.lstrip('#')}", command=True)


def _list_pending_actions(report: Report) -> Iterator[Block]:
    """Yield the actions that were pending when the follow-up started."""
    rows: list[Row] = [
        (Cell(pending_action.ticket, pending_action.url), ACTION_LABELS[pending_action.action])
        for pending_action in report.parse_list_field("owed", PendingAction)
    ]
    if rows:
        yield Table(("Ticket", "Action"), rows[:_MAX_ROWS])


def _list_pending_fixes(report: Report) -> Iterator[Block]:
    rows: list[Row] = []
    for ticket, blocker in report.pending_fixes.items():
        rows.append((ticket, Cell(blocker.reason, note=blocker.exit_condition)))
    if rows:
        yield Table(("Ticket", "Waits for"), rows[:_MAX_SECONDARY_ROWS])
    if len(rows) > _MAX_SECONDARY_ROWS:
        yield Cell(f"And {len(rows) - _MAX_SECONDARY_ROWS:,} more, which the JSON result lists.")


def _list_skipped_groups(report: Report) -> Iterator[Block]:
    """Yield the deferred and low-severity groups, with the fingerprints that `sweny memory` accepts."""
    omitted_keys = set(report.get_latest_field("left_out") or ())
    rows: list[Row] = []
    for classified_group in sorted(
        report.groups or (), key=lambda classified_group: classified_group["status"] == "low"
    ):
        group, fingerprint = classified_group["group"], classified_group["group"]["fingerprints"][0]
        if classified_group["status"] in ("waiting", "low") or fingerprint in omitted_keys:
            reason = (
                "it got no finding, and will be retried" if fingerprint in omitted_keys else classified_group["reason"]
            )
            rows.append((group["title"], group["count"], reason, fingerprint))
    if rows:
        yield Table(("Error", "Events", "Reason", "Fingerprint"), rows[:_MAX_SECONDARY_ROWS])
    if len(rows) > _MAX_SECONDARY_ROWS:
        yield Cell(f"And {len(rows) - _MAX_SECONDARY_ROWS:,} more, which the JSON result lists.")


def _list_notifications(report: Report) -> Iterator[Block]:
    if report.previewing or "console" in (report.settings.get(general_options.NOTIFIERS) or ()):
        for message in report.journal.messages:
            yield Excerpt(message.headline, _format_message(message), essential=True)


def _format_message(message: Message) -> str:
    lines = []
    for item in message.items:
        lines += [f"- [{item.severity}] {item.title}" if item.severity else f"- {item.title}"]
        lines += [f"  {line}" for line in (item.detail, *(link.url for link in item.links)) if line]
    return "\n".join(lines)


def _list_sources(report: Report) -> Iterator[Block]:
    if sources := report.parse_list_field("sources", SourceHealth):
        rows: list[Row] = [
            (source_health.name, source_health.status, source_health.events, " ".join(source_health.notes))
            for source_health in sources
        ]
        yield Table(("Source", "Status", "Events", "Notes"), rows)


def _list_costs(report: Report) -> Iterator[Block]:
    usage_by_node = {node: usage for node, usage in report.journal.usage.items() if usage.requests}
    if len(usage_by_node) > 1:
        usage_by_node["total"] = report.usage
    rows: list[Row] = [
        (
            node,
            node_usage.requests,
            node_usage.input_tokens,
            node_usage.cached_tokens,
            node_usage.output_tokens,
            _format_cost(node_usage.cost_usd),
        )
        for node, node_usage in usage_by_node.items()
    ]
    if rows:
        yield Table(("Node", "Requests", "Tokens in", "Of those cached", "Tokens out", "Cost"), rows)


def _format_cost(amount: float) -> str:
    return f"${amount:.4f}" if amount else "price unknown"


def format_footer(report: Report) -> str:
    usage = report.usage
    usage_text = (
        f"{pluralize(usage.requests, 'model request')}, {_format_cost(usage.cost_usd)}" if usage.requests else ""
    )
    return f"{usage_text or 'No model request'}, {report.seconds:.{1 if report.seconds >= 1 else 2}f} s."
