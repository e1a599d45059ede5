"""Validates a model's finding: verifies its citations, and adds the counts, the origin and the ticket."""

import re
from collections.abc import Sequence
from dataclasses import replace

from triage.domain.claims import InsufficientEvidence
from triage.domain.events import Frame, Group
from triage.domain.tools import Json
from triage.evidence import EvidenceBundle, check_evidence, check_fixing_commit
from triage.evidence.attribution import CommitEvidence, attribute_error
from triage.evidence.file_kinds import JAVASCRIPT_SUFFIXES, is_production
from triage.evidence.history import get_history
from triage.memory.group_state import collect_stored_keys
from triage.runtime.context import RunContext
from triage.runtime.findings import ClassifiedGroup, Evidence, Finding, ModelFinding, to_citations

_NOT_SURE = "not sure"
# Hexadecimal with a digit and a letter, and not part of a path, a UUID or a file name.
_COMMIT_ID = re.compile(r"(?<![\w/.-])(?=[a-f]*\d)(?=\d*[a-f])[0-9a-f]{7,40}(?![\w/-]|\.\w)")


def validate_finding(
    model_finding: ModelFinding,
    classified_groups: Sequence[ClassifiedGroup],
    bundle: EvidenceBundle | None,
    model_input: str,
    run: RunContext,
) -> Finding:
    """Convert `model_finding` about `classified_groups` into a finding that can be filed.

    `bundle` is the first group's, or None for an incident. `model_input` is all the text that the model received.
    """
    redacted_fields = {name: run.redact(value) for name, value in model_finding if isinstance(value, str)}
    finding = Finding.model_validate(model_finding.model_dump() | redacted_fields)
    groups = [classified.group for classified in classified_groups]
    finding.fingerprints = collect_stored_keys(groups)
    finding.affected_services = (
        sorted({group.service for group in groups if group.service}) or model_finding.affected_services
    )
    finding.count = sum(group.count for group in groups)
    finding.trend = classified_groups[0].trend
    finding.incident = bundle is None
    if finding.root_cause.lstrip("*_ ").lower().startswith(_NOT_SURE):
        finding.confidence = "not sure"
    elif finding.inferred and finding.confidence != _NOT_SURE:
        finding.confidence = "likely"
    finding.evidence, finding.dropped_evidence = _verify_citations(
        to_citations(model_finding.evidence), run, model_input, bundle
    )
    if bundle is None:
        finding.no_fix = "It is an outage."
    else:
        finding.who_is_hit = list(bundle.affected_requests)
        _add_origin(finding, groups[0], bundle, run)
        _add_history(finding, bundle, run)
        finding.no_fix = _get_fix_blocker(finding, groups[0], run)
    _filter_suspect_commits(finding, groups, bundle or EvidenceBundle(""), run)
    if run.agent:
        finding.root_cause = _remove_unverified_ids(finding.root_cause, model_input, run)
        finding.fix_approach = finding.fix_approach and _remove_unverified_ids(finding.fix_approach, model_input, run)
    _add_ticket(finding, classified_groups, run)
    return finding


def _verify_citations(
    citations: list[Json], run: RunContext, model_input: str, bundle: EvidenceBundle | None
) -> tuple[list[Evidence], int]:
    """Return the valid `citations` and the number of invalid ones."""
    valid_citations, dropped_count = check_evidence(citations, run.code_index, model_input, bundle)
    return [Evidence.model_validate(item) for item in valid_citations], dropped_count


def _add_origin(finding: Finding, group: Group, bundle: EvidenceBundle, run: RunContext) -> None:
    """Set the stack of `finding` and the repository location that the error came from."""
    finding.stack = bundle.stack
    if not bundle.locations:
        _add_origin_from_citation(finding, group, run)
        return
    location = bundle.locations[0]
    origins, _ = _verify_citations([{"file": location.path, "line": location.line}], run, "", None)
    if origins:
        finding.origin = origins[0].model_copy(update={"function": location.function, "exact": location.is_exact})


def _add_origin_from_citation(finding: Finding, group: Group, run: RunContext) -> None:
    """For a JavaScript bundle without a source map, use the first line that the model cited as the origin."""
    stack = group.stack
    if not (stack and stack.frame and stack.frame.file.partition("?")[0].endswith(JAVASCRIPT_SUFFIXES)):
        return
    cited_line = finding.faulty_line
    if (
        cited_line
        and cited_line.file
        and cited_line.line
        and cited_line.file.endswith(JAVASCRIPT_SUFFIXES)
        and is_production(cited_line.file)
    ):
        function = run.code_index.get_outline(cited_line.file).get_function_name(cited_line.line)
        finding.origin = cited_line.model_copy(update={"function": function})
        finding.stack = replace(stack, frames=(Frame(cited_line.file, cited_line.line, function),))


def _add_history(finding: Finding, bundle: EvidenceBundle, run: RunContext) -> None:
    """Add the suspect commits, and check the commit that the model says has already fixed the error."""
    finding.suspects, _ = _verify_citations([{"commit": commit.sha} for commit in bundle.suspects], run, "", bundle)
    finding.has_changed_since = bundle.has_changed_since
    if not finding.already_fixed_by:
        return
    fix = check_fixing_commit(finding.already_fixed_by, run.code_index, bundle)
    if not fix:
        finding.already_fixed_by = None
        return
    finding.fixing_commit = Evidence.model_validate(fix)
    finding.already_fixed_by = fix["commit"]
    # The model may cite the fix as its evidence, which must not make it a suspect.
    finding.evidence = [item for item in finding.evidence if item.commit != fix["commit"]]


def _filter_suspect_commits(finding: Finding, groups: Sequence[Group], bundle: EvidenceBundle, run: RunContext) -> None:
    """Leave in `finding.evidence` only the commits that `attribute_error` accepts."""
    cited_shas = {item.commit for item in finding.suspect_commits}
    blamed_sha = bundle.failing_line_commit.sha if bundle.failing_line_commit else None
    if blamed_sha and blamed_sha not in cited_shas:
        finding.evidence += _verify_citations(
            [{"commit": blamed_sha, "note": "It wrote the failing line."}], run, "", bundle
        )[0]
    first_event_at = min(filter(None, (group.first_seen_ever or group.first_seen for group in groups)), default=None)
    history = get_history(run.code_index)
    release = bundle.last_failing_commit
    for item in finding.suspect_commits:
        assert item.commit and item.time
        evidence = CommitEvidence(
            item.commit,
            item.time,
            first_event_at,
            has_model=run.agent is not None,
            is_cited=item.commit in cited_shas,
            wrote_failing_line=item.commit == blamed_sha,
            is_missing_from_release=bool(history and release and not history.contains(release, item.commit)),
        )
        if isinstance(attribute_error(evidence), InsufficientEvidence):
            finding.evidence.remove(item)
            finding.dropped_evidence += evidence.is_cited


def _remove_unverified_ids(text: str, model_input: str, run: RunContext) -> str:
    """Replace each commit-like id in `text` that is neither in `model_input` nor a commit of the repository."""

    def check_id(match: re.Match[str]) -> str:
        if match[0] in model_input or _verify_citations([{"commit": match[0]}], run, "", None)[0]:
            return match[0]
        return "(unverified id)"

    return _COMMIT_ID.sub(check_id, text)


def _get_fix_blocker(finding: Finding, group: Group, run: RunContext) -> str | None:
    if other_repository := run.code_index.find_external_repository(group.service):
        return f"The service {group.service} lives in {other_repository}."
    if run.workspace.mirror is None:
        return "There is no git repository here."
    if finding.already_fixed_by:
        return f"The base branch already has the fix, in {finding.already_fixed_by[:8]}: it needs a deploy."
    if finding.stack and not finding.origin:
        return "Its frames do not map to a file of this repository."
    if finding.confidence == _NOT_SURE:
        return "The cause is not established."
    return None


def _add_ticket(finding: Finding, classified_groups: Sequence[ClassifiedGroup], run: RunContext) -> None:
    """Set the ticket that already covers `finding`. A known error stays a duplicate whatever the model returns."""
    reference = next((classified.ticket for classified in classified_groups if classified.ticket), None)
    if reference is None and finding.is_duplicate:
        reference = finding.duplicate_of
    ticket = run.ticket_index.fetch_ticket(reference) if reference else None
    finding.is_duplicate = ticket is not None
    finding.duplicate_of = ticket.id if ticket else None
    finding.url = ticket.url if ticket else ""
