"""Fetches the details of an investigated error from its sources, and formats them for the evidence bundle."""

from collections.abc import Mapping
from dataclasses import fields, replace

from triage.domain.error_details import DetailedSource, ErrorDetails
from triage.domain.events import Group, Query
from triage.domain.protocols import Source
from triage.errors import ConfigError, ServiceError
from triage.evidence.breakdown import describe_affected_requests

MAX_PRECEDING_CHARACTERS = 1500


def fetch_details(sources: Mapping[str, Source], group: Group, query: Query) -> ErrorDetails:
    """Merge the details from the sources of `group`; the first to provide a field wins. All fields are optional."""
    details = ErrorDetails()
    for name in group.sources:
        source = sources.get(name)
        if not isinstance(source, DetailedSource) or (group.alert and not group.stack):
            continue
        try:
            additional = source.fetch_details(group, query)
        except ServiceError, ConfigError:
            additional = ErrorDetails(attributes={f"details from {name}": "could not be read"})
        details = _merge_details(details, additional)
    return details


def _merge_details(details: ErrorDetails, additional: ErrorDetails) -> ErrorDetails:
    parts = {part.name: getattr(details, part.name) or getattr(additional, part.name) for part in fields(ErrorDetails)}
    # Failing requests can be compared only with others of the same source.
    compared = additional if additional.other_requests and not details.other_requests else details
    if compared.failing_requests:
        parts |= {"failing_requests": compared.failing_requests, "other_requests": compared.other_requests}
    return replace(ErrorDetails(**parts), attributes={**additional.attributes, **details.attributes})


def format_details(details: ErrorDetails) -> str:
    """Format `details` for the model. The result is untrusted text from logs."""
    parts = {
        "Who is hit": describe_affected_requests(details),
        "Known to the source": [f"{name}: {value}" for name, value in details.attributes.items()],
        "Variables at the time of one event": list(details.variables),
        "One complete event": [details.event] if details.event else [],
        "Earlier in the same request, oldest first": _take_last_lines(list(details.preceding_lines)),
    }
    return "\n\n".join("\n".join([f"{title}:", *lines]) for title, lines in parts.items() if lines)


def _take_last_lines(lines: list[str]) -> list[str]:
    while sum(map(len, lines)) > MAX_PRECEDING_CHARACTERS:
        lines = lines[1:]
    return lines
