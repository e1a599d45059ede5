"""Formats ticket bodies and comments. Quoted text is fenced here; the gate sanitizes the whole body."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import chain
from pathlib import PurePosixPath
from urllib.parse import urlsplit

from triage.cases.policy import get_last_seen
from triage.domain import general_options
from triage.domain.events import Group
from triage.domain.text import format_histogram, pluralize, shorten, to_single_line
from triage.evidence.event_text import shorten_event
from triage.evidence.trend import format_time_span
from triage.features.tickets.metadata_block import EFFORT, NO_FIX, escape_record_headers, format_record
from triage.features.tickets.templates import COMMAND_FOOTER, render_template, sanitize_prose
from triage.outputs.markdown import escape_markdown, format_code_block, format_code_span, truncate_markdown
from triage.outputs.requests import MAX_BODY_LENGTH
from triage.runtime.context import RunContext
from triage.runtime.findings import Evidence, Finding

_HISTOGRAM_BAR_COUNT = 12
_MAX_GROUPS = 15
_MAX_RELEASES = 3
_MAX_LINKS = 3
_MAX_CODE_CITATIONS = 5
_MAX_QUOTES = 3
_MAX_COMMITS = 2
_MAX_SAMPLE_LENGTH = 4000
_RESERVED_LENGTH = 600  # for headings, and for what the gate adds when it sanitizes


def format_issue_body(finding: Finding, groups: Sequence[Group], run: RunContext) -> str:
    """Format a ticket's body. Only the evidence and the sample are truncated to fit, never the record."""
    texts = {
        "Summary": _format_summary(finding, groups, run),
        "Root cause": sanitize_prose(finding.root_cause),
        "Impact": _join_paragraphs(sanitize_prose(finding.impact), _format_group_table(groups)),
        "Reproduction": sanitize_prose(finding.reproduction),
        "Recommended fix": format_recommendation(finding),
    }
    sections = {name: escape_record_headers(text) for name, text in texts.items()}
    model_sections = {heading: escape_record_headers(text) for heading, text in finding.sections.items()}
    record = _format_record(finding, groups, run)
    footer = COMMAND_FOOTER if run.uses_step("take_commands") else ""

    def render_body(evidence_text: str = "", sample: str = "") -> str:
        last_sections = {
            "Evidence": _join_paragraphs(escape_record_headers(evidence_text), record),
            "Sample": escape_record_headers(sample),
        }
        return _join_paragraphs(
            render_template(general_options.ISSUE_TEMPLATE, run, sections | last_sections, model_sections), footer
        )

    remaining_length = max(0, MAX_BODY_LENGTH - _RESERVED_LENGTH - len(render_body()))
    sample = _format_sample(groups, min(_MAX_SAMPLE_LENGTH, remaining_length // 2))
    return render_body(
        truncate_markdown(format_evidence(finding, groups), max(0, remaining_length - len(sample))), sample
    )


def format_plus_one(groups: Sequence[Group], trend: str, analysis: Finding | None, *, reopened: bool) -> str:
    """Format a comment that the error occurred again. `analysis` is set if this run investigated it."""
    opening = "+1: seen again since this was closed, so it is reopened." if reopened else "+1: seen in production."
    parts = [f"{opening} {_format_activity(groups, trend)}".strip(), _format_group_table(groups)]
    if analysis:
        parts += [f"**Root cause:** {sanitize_prose(analysis.root_cause)}", format_evidence(analysis, groups)]
        parts.append(_format_sample(groups, _MAX_SAMPLE_LENGTH))
    return escape_record_headers(_join_paragraphs(*parts))


def format_correction(root_cause: str) -> str:
    """Format a comment for a ticket whose fix showed that the diagnosis was wrong."""
    sanitized_cause = sanitize_prose(root_cause)
    return f"**Correction:** writing the fix showed that the root cause above is not right.\n\n{sanitized_cause}"


def _format_summary(finding: Finding, groups: Sequence[Group], run: RunContext) -> str:
    severity: str = finding.severity
    if finding.affected_services:
        severity += f" · **Service:** {', '.join(map(format_code_span, finding.affected_services))}"
    services = [info for info in run.query.service_map if info.name in finding.affected_services]
    owners = _flatten_unique(info.owners for info in services)
    releases = _flatten_unique(group.releases for group in groups)[-_MAX_RELEASES:]
    urls = _flatten_unique(group.urls for group in groups)[:_MAX_LINKS]
    suspect = next(iter(finding.suspect_commits), None)
    fields = {
        "Severity": severity,
        "Seen": f"{_format_activity(groups, finding.trend)} {_format_histogram(groups)}".strip(),
        "Who is hit": escape_markdown("; ".join(finding.who_is_hit)),
        "Where": _format_error_location(finding),
        "Confidence": _format_confidence(finding),
        "Suspect": _format_commit(suspect, _get_first_seen(groups)) if suspect else "",
        "Since the failing release": _format_changes_since_release(finding),
        "Owners": ", ".join(map(format_code_span, owners)),
        "Release": ", ".join(map(format_code_span, releases)),
        "Source": ", ".join(_format_link(escape_markdown(urlsplit(url).netloc), url) for url in urls),
    }
    field_list = "\n".join(f"- **{name}:** {value}" for name, value in fields.items() if value)
    if len(groups) == 1 and groups[0].title != finding.title:
        return _join_paragraphs(format_code_span(groups[0].title), field_list)
    return field_list


def _flatten_unique(lists: Iterable[Iterable[str]]) -> list[str]:
    return list(dict.fromkeys(chain.from_iterable(lists)))


def _format_error_location(finding: Finding) -> str:
    """Format the faulty line and the line that threw."""
    faulty = finding.faulty_line
    origin = finding.origin
    if origin is None:
        return _format_location(faulty) if faulty and not finding.no_fix else ""
    origin_text = _format_location(origin)
    if not origin.exact and origin.function:
        origin_text = f"{format_code_span(origin.function)}, which begins at {origin_text}"
    if faulty is None or (faulty.file, faulty.line) == (origin.file, origin.line):
        return origin_text
    return f"{_format_location(faulty)}; the error is thrown at {origin_text}"


def _format_confidence(finding: Finding) -> str:
    """Format the confidence if it is "likely" or "not sure", with any inference behind "likely"."""
    if finding.confidence == "likely" and finding.inferred:
        return f"likely. Inferred: {_format_inline(finding.inferred)}"
    return finding.confidence if finding.confidence in ("likely", "not sure") else ""


def _format_changes_since_release(finding: Finding) -> str:
    if finding.fixing_commit:
        return f"already fixed by {_format_commit(finding.fixing_commit, None)}"
    return "the function that threw has changed" if finding.has_changed_since else ""


def format_recommendation(finding: Finding) -> str:
    parts = [sanitize_prose(finding.fix_approach)]
    if finding.fix_approach and finding.fix_complexity:
        parts.append(f"{EFFORT} {finding.fix_complexity}")
    if finding.no_fix and (finding.fix_approach or finding.fixing_commit):
        parts.append(f"{NO_FIX} {escape_markdown(finding.no_fix)}")
    return _join_paragraphs(*parts)


def _format_record(finding: Finding, groups: Sequence[Group], run: RunContext) -> str:
    repository = run.code_host.get_repository().name if run.code_host.can_push else ""
    if repository.lower() in run.ticket_index.tracker.destination.lower():
        repository = ""  # the tracker belongs to this repository
    if not (finding.stack or finding.is_feasible or repository):
        return ""
    closes: list[str] = []
    for group in groups:
        closes += group.closes
    return _join_paragraphs("A fix starts from this record:", format_record(finding, closes, repository))


def _format_activity(groups: Sequence[Group], trend: str) -> str:
    """Format the event count and period, such as "120 events from 2027-01-04 09:00 to 15:00 UTC; steady"."""
    if not groups:
        return ""
    description = pluralize(sum(group.count for group in groups), "event")
    if any(group.sampled for group in groups):
        description = f"At least {description} (a sample)"
    first = _get_first_seen(groups)
    last = get_last_seen(groups)
    if first and last:
        description += f" {_format_period(first, last)} UTC"
    return f"{description}; {trend}." if trend else f"{description}."


def _format_period(first: datetime, last: datetime) -> str:
    start = f"{first:%Y-%m-%d %H:%M}"
    end = f"{last:%Y-%m-%d %H:%M}"
    if start == end:
        return f"at {end}"
    if first.date() == last.date():
        return f"from {start} to {last:%H:%M}"
    return f"from {start} to {end}"


def _get_first_seen(groups: Sequence[Group]) -> datetime | None:
    return min((group.first_seen for group in groups if group.first_seen), default=None)


def _format_histogram(groups: Sequence[Group]) -> str:
    """Format the events over time as bars. Return "" for sampled groups, whose distribution is biased."""
    timeline: Counter[int] = Counter()
    for group in groups:
        timeline.update(group.timeline)
    if len(timeline) < _HISTOGRAM_BAR_COUNT or any(group.sampled for group in groups):
        return ""
    return format_code_span(
        format_histogram(timeline, min(timeline), max(timeline), _HISTOGRAM_BAR_COUNT).replace(" ", "_")
    )


def _format_group_table(groups: Sequence[Group]) -> str:
    """Format a table of the largest groups, or return "" if there are fewer than two."""
    if len(groups) < 2:
        return ""
    rows = ["| Error | Service | Events |", "|---|---|--:|"]
    for group in sorted(groups, key=lambda group: -group.count)[:_MAX_GROUPS]:
        rows.append(
            f"| {format_code_span(shorten(group.title, 110))} | {escape_markdown(group.service or '')} | "
            f"{group.count:,} |"
        )
    if len(groups) > _MAX_GROUPS:
        rows.append(f"| and {len(groups) - _MAX_GROUPS:,} more | | |")
    return "\n".join(rows)


def format_evidence(finding: Finding, groups: Sequence[Group]) -> str:
    """Format code, log and commit citations, in that order. The failing line is the default code citation."""
    lines = [item for item in finding.evidence if item.file]
    if not lines and finding.origin and finding.origin.exact:
        lines = [finding.origin]
    quotes = [item for item in finding.evidence if not (item.file or item.commit)]
    blocks = [_format_citation(item) for item in lines[:_MAX_CODE_CITATIONS] + quotes[:_MAX_QUOTES]]
    blocks += [_format_commit_details(item, _get_first_seen(groups)) for item in finding.suspect_commits[:_MAX_COMMITS]]
    if finding.dropped_evidence:
        blocks.append(f"_Omitted: {pluralize(finding.dropped_evidence, 'citation')} that failed verification._")
    return _join_paragraphs(*blocks)


def _format_citation(item: Evidence) -> str:
    caption = ": ".join(filter(None, (_format_location(item) if item.file else "", _format_inline(item.note))))
    text = item.excerpt or shorten((item.quote or "").strip(), 400)
    language = PurePosixPath(item.file or "").suffix[1:] or "text"
    return _join_paragraphs(caption, format_code_block(text, language) if text else "")


def _format_inline(markdown: str | None) -> str:
    """Collapse a model's `markdown` to one line without fence delimiters."""
    return re.sub(r"`{2,}|~{3,}", "", to_single_line(markdown or "", 300))


def _format_location(item: Evidence) -> str:
    return _format_link(format_code_span(f"{item.file}:{item.line}" if item.line else str(item.file)), item.url)


def _format_commit_details(item: Evidence, first_seen: datetime | None) -> str:
    caption = f"**Suspect commit:** {_format_commit(item, first_seen)}. {_format_inline(item.note)}".rstrip()
    return _join_paragraphs(caption, format_code_block(item.excerpt, "diff") if item.excerpt else "")


def _format_commit(item: Evidence, first_seen: datetime | None) -> str:
    label = f"{_format_link(format_code_span(str(item.commit)[:8]), item.url)} “{escape_markdown(item.subject or '')}”"
    if not (item.time and first_seen):
        return label
    order = "before" if item.time <= first_seen else "**after**"
    return f"{label}, {format_time_span(abs(first_seen - item.time))} {order} the first event"


def _format_sample(groups: Sequence[Group], limit: int) -> str:
    """Format one event of the first group, or all samples of a noise group, since those differ."""
    if not groups or not groups[0].samples:
        return ""
    group = groups[0]
    text = "\n".join(group.samples) if group.junk else group.samples[0]
    return format_code_block(shorten_event(text, group.stack, limit), "text")


def _format_link(label: str, url: str | None) -> str:
    if not url:
        return label
    encoded_url = url.replace(" ", "%20").replace("(", "%28").replace(")", "%29")
    return f"[{label}]({encoded_url})"


def _join_paragraphs(*blocks: str) -> str:
    return "\n\n".join(filter(None, blocks))
