"""The metadata block that records a bug's location on its ticket, so that a fix can start from the ticket alone.

Trackers store it, so format changes must be additive. It is a fenced block of `name: value` lines:

    sweny record 1
    type: KeyError
    message: 'name'
    at: shop/users.py:2 in display_name
    fix: feasible
"""

import re
from collections import defaultdict
from collections.abc import Sequence

lazy from markdown_it import MarkdownIt

from triage import logs
from triage.domain.events import Frame, Stack
from triage.domain.text import ZERO_WIDTH_SPACE, to_single_line
from triage.evidence.locate import list_in_app_frames
from triage.features.tickets.templates import parse_issue_sections
from triage.outputs.markdown import format_code_block
from triage.runtime.findings import Finding
from triage.runtime.step import StepData

HEADER = "sweny record 1"
EFFORT = "**Effort:**"
NO_FIX = "No fix is attempted."
_EFFORT_LINE = re.compile(r"^\**Effort:\**", re.MULTILINE)  # Jira returns it without bold markup
_MAX_VALUE_LENGTH = 300
_FRAME = re.compile(r"(?P<file>.+?):(?P<line>\d{1,9}|\?)(?: in (?P<function>.+))?")  # shop/users.py:2 in greet
_SHORT_ID = re.compile(r"[A-Z][\w-]*-[A-Z0-9]+")  # SHOP-API-4F
UNKNOWN = "Not established."  # the placeholder for an empty section in older tickets


class TicketRecord(StepData):
    stack: Stack | None = None
    root_cause: str = ""
    fix_approach: str = ""
    fixable: bool = False
    closes: list[str] = []  # ids that a PR references to resolve the error at its source
    repository: str = ""  # the repository that filed it, since several may share a tracker


def format_record(finding: Finding, closes: Sequence[str], repository: str = "") -> str:
    """Format the record as Markdown. The cause and approach stay under their headings, where users can edit them."""
    fields = _serialize_stack(finding.stack) if finding.stack else []
    fields += [("source id", short_id) for short_id in closes]
    fields.append(("repository", repository))
    fields.append(("fix", "feasible" if finding.is_feasible else "not attempted"))
    lines = [f"{name}: {to_single_line(value, _MAX_VALUE_LENGTH)}" for name, value in fields if value]
    return format_code_block("\n".join([HEADER, *lines]), "text")


def escape_record_headers(text: str) -> str:
    """Escape `HEADER` in untrusted `text`, so that it cannot be parsed as a record."""
    return text.replace(HEADER, HEADER.replace(" ", f"{ZERO_WIDTH_SPACE} ", 1))


def parse_ticket_record(body: str) -> TicketRecord:
    """Parse the record in `body`. Without one, fall back to the headings and the stack trace."""
    sections = parse_issue_sections(body)
    recommendation_text = sections.get("Recommended fix", "").replace(ZERO_WIDTH_SPACE, "")
    approach, *effort = _EFFORT_LINE.split(recommendation_text, maxsplit=1)
    effort_text = "".join(effort)
    record = TicketRecord(
        root_cause=sections.get("Root cause", "").replace(ZERO_WIDTH_SPACE, ""),
        fix_approach=approach.partition(NO_FIX)[0].strip().removeprefix(UNKNOWN),
    )
    if fields := _parse_fields(body):
        record.stack = _deserialize_stack(fields)
        record.fixable = fields["fix"] == ["feasible"]
        record.repository = " ".join(fields["repository"])
        record.closes = [short_id for short_id in fields["source id"] if _SHORT_ID.fullmatch(short_id)]
    else:
        record.stack = logs.parse_stack(sections.get("Sample", "")) or logs.parse_stack(body)
        record.fixable = effort_text.strip().startswith(("simple", "moderate")) and NO_FIX not in effort_text
    return record


def _serialize_stack(stack: Stack) -> list[tuple[str, str]]:
    fields = [("type", stack.exception_type), ("message", stack.message), ("language", stack.language)]
    fields.append(("cause type", stack.cause_type or ""))
    fields += [("cause", cause) for cause in stack.causes[-3:]]
    for frame in list_in_app_frames(stack):
        location = f"{frame.file}:{frame.line or '?'}"
        fields.append(("at", f"{location} in {frame.function}" if frame.function else location))
    return fields


def _parse_fields(body: str) -> dict[str, list[str]]:
    """Return the record's values by field name, or an empty mapping if `body` has no record."""

    fields: dict[str, list[str]] = defaultdict(list)
    blocks = [token.content.split("\n") for token in MarkdownIt().parse(body) if token.type == "fence"]
    lines = next((block[1:] for block in blocks if block[0].strip() == HEADER), [])
    for line in lines:
        name, _, value = line.replace(ZERO_WIDTH_SPACE, "").partition(": ")
        fields[name].append(value.strip())
    return fields


def _deserialize_stack(fields: dict[str, list[str]]) -> Stack | None:
    frames = []
    for match in filter(None, map(_FRAME.fullmatch, fields["at"])):
        line = int(match["line"]) if match["line"].isdigit() else None
        frames.append(Frame(match["file"], line, match["function"]))
    if not (frames or fields["type"]):
        return None
    return Stack(
        exception_type=" ".join(fields["type"]),
        message=" ".join(fields["message"]),
        frames=tuple(frames),
        language=" ".join(fields["language"]),
        cause_type=" ".join(fields["cause type"]) or None,
        causes=tuple(fields["cause"]),
    )
