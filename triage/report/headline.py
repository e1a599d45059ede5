"""Selects the most severe open problem of a run, which becomes the heading of its summary."""

from dataclasses import dataclass

from triage.domain.text import pluralize, to_single_line
from triage.domain.tickets import SEVERITIES
from triage.features.gather.read_sources import Notice
from triage.report.blocks import Tone
from triage.report.record import Report
from triage.runtime.findings import Finding, Spike

_MAX_TITLE_CHARACTERS = 140


@dataclass(frozen=True)
class TopProblem:
    tone: Tone
    text: str


def find_top_problem(report: Report) -> TopProblem | None:
    """Return the most severe open problem in `report`, or None.

    The order is: an incident or critical error, a spike, any other open error, deferred errors, and notices.
    """
    findings = [finding for finding in report.findings if _is_open(finding, report)]
    findings.sort(
        key=lambda finding: (not _is_incident(finding, report), SEVERITIES.index(finding.severity), -finding.count)
    )
    if findings and (_is_incident(findings[0], report) or findings[0].severity == "critical"):
        return TopProblem("urgent", _describe_findings(findings, report))
    if spikes := report.parse_list_field("spikes", Spike):
        spike = max(spikes, key=lambda spike: spike.per_hour)
        title = to_single_line(report.get_ticket_title(spike.ticket) or spike.title, _MAX_TITLE_CHARACTERS)
        return TopProblem("urgent", f"Spiking to {spike.per_hour:,} events an hour: {title}")
    if findings:
        return TopProblem("open", _describe_findings(findings, report))
    if deferred_count := report.deferred_count:
        return TopProblem("open", f"Not investigated yet: {pluralize(deferred_count, 'error')}")
    if notices := report.parse_list_field("notices", Notice):
        return TopProblem("open", notices[0].headline)
    return None


def _is_open(finding: Finding, report: Report) -> bool:
    ticket = report.tickets.get(finding.duplicate_of or "")
    return ticket.is_open if ticket else finding.is_fileable


def _is_incident(finding: Finding, report: Report) -> bool:
    ticket = report.tickets.get(finding.duplicate_of or "")
    return finding.incident or bool(ticket and ticket.is_incident)


def _describe_findings(sorted_findings: list[Finding], report: Report) -> str:
    finding = sorted_findings[0]
    kind = "outage" if _is_incident(finding, report) else finding.severity
    age = "Open" if finding.is_duplicate else "New"
    title = to_single_line(report.get_ticket_title(finding.duplicate_of) or finding.title, _MAX_TITLE_CHARACTERS)
    details = [finding.duplicate_of or "", pluralize(finding.count, "event") if finding.count else ""]
    text = f"{age}, {kind}: {title}"
    if any(details):
        text += f" ({', '.join(filter(None, details))})"
    if other_count := len(sorted_findings) - 1:
        text += f", and {other_count:,} more"
    return text
