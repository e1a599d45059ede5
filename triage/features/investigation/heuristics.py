"""Builds findings from heuristics, without a model, for `agent: none`."""

from collections import Counter
from collections.abc import Mapping, Sequence

from triage.domain.events import Group
from triage.domain.text import pluralize
from triage.evidence import EvidenceBundle
from triage.outputs.markdown import format_code_span
from triage.runtime.findings import ModelFinding, estimate_severity

_HEURISTIC_NOTICE = "Judged by rules, without a model"
_MAX_OUTLIERS = 5  # groups that are separated from an incident


def build_heuristic_findings(
    groups: Sequence[Group], bundles: Mapping[str, EvidenceBundle], incident_groups: Sequence[Group], incident_key: str
) -> list[ModelFinding]:
    """Build a finding for each of `groups`, and one for the incident if there is one."""
    outliers = _find_outliers(incident_groups)
    findings = [
        _build_finding(group, bundles.get(group.fingerprint, EvidenceBundle(""))) for group in (*groups, *outliers)
    ]
    if incident_groups:
        findings.append(
            ModelFinding(
                title=f"Outage: {pluralize(len(incident_groups) - len(outliers), 'new error')} began within minutes",
                root_cause=f"{_HEURISTIC_NOTICE}: errors that begin together usually share one cause.",
                severity="high",
                is_duplicate=False,
                fingerprints=[incident_key],
            )
        )
    return findings


def _find_outliers(incident_groups: Sequence[Group]) -> list[Group]:
    """Return the groups that are probably separate bugs. An incident repeats the same few exception types."""
    group_counts = Counter(group.stack.exception_type for group in incident_groups if group.stack)
    outliers = [group for group in incident_groups if group.stack and group_counts[group.stack.exception_type] == 1]
    return outliers[:_MAX_OUTLIERS]


def _build_finding(group: Group, bundle: EvidenceBundle) -> ModelFinding:
    return ModelFinding(
        title=group.title,
        root_cause=f"{_HEURISTIC_NOTICE}: {_describe_origin(group, bundle)}",
        severity=estimate_severity(group),
        is_duplicate=False,
        fingerprints=[group.fingerprint],
    )


def _describe_origin(group: Group, bundle: EvidenceBundle) -> str:
    location = bundle.locations[0] if bundle.locations else None
    stack = group.stack
    if stack is None or stack.frame is None:
        if location is None:
            return "nothing in the error shows which code it comes from."
        return f"the message is logged at {_format_location(location.path, location.line)}. Its cause was not traced."
    if location is None:
        origin = _format_location(stack.frame.file, stack.frame.line)
    else:
        origin = _format_location(location.path, location.line if location.is_exact else None)
        if location.function:
            origin = f"{format_code_span(location.function)}, at {origin}"
    return f"{format_code_span(stack.exception_type or 'the error')} is thrown from {origin}. The cause may be earlier."


def _format_location(file: str, line: int | None) -> str:
    return format_code_span(f"{file}:{line}" if line else file)
