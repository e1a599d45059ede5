"""Formats workflow commands for the Actions runner. No other module does, and every argument is escaped."""

from collections.abc import Iterator

from triage.domain.text import sanitize_for_terminal, shorten
from triage.report.record import Report

_DATA_ESCAPES = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_PROPERTY_ESCAPES = _DATA_ESCAPES | str.maketrans({":": "%3A", ",": "%2C"})
_MAX_ANNOTATIONS = 10  # GitHub shows no more for a step


def format_command(name: str, text: str = "", **properties: object) -> str:
    property_text = ",".join(
        f"{key}={sanitize_for_terminal(str(value)).translate(_PROPERTY_ESCAPES)}" for key, value in properties.items()
    )
    escaped_text = shorten(sanitize_for_terminal(text), 4000).translate(_DATA_ESCAPES)
    return f"::{name}{' ' if property_text else ''}{property_text}::{escaped_text}"


def format_mask_command(secret: str) -> str:
    return f"::add-mask::{secret.translate(_DATA_ESCAPES)}"


def format_annotations(report: Report) -> Iterator[str]:
    """Yield a warning for each new finding, at the first source location in its verified evidence."""
    for finding in [finding for finding in report.findings if finding.is_fileable][:_MAX_ANNOTATIONS]:
        if evidence := next((citation for citation in finding.evidence if citation.file), None):
            yield format_command(
                "warning", finding.root_cause, file=evidence.file, line=evidence.line or 1, title=finding.title
            )
