"""Investigates a batch of groups in one model conversation: builds the prompt and validates the findings."""

from collections import Counter
from collections.abc import Sequence
from functools import partial

from triage.domain import general_options
from triage.domain.events import Group
from triage.domain.hashing import compute_digest
from triage.domain.text import to_single_line
from triage.domain.tickets import SEVERITIES, Severity, Ticket
from triage.domain.tools import Json
from triage.engine import NodeCall
from triage.errors import ToolError
from triage.evidence import EvidenceBundle, SimilarTickets, build_bundles, describe_candidates
from triage.evidence.source_details import fetch_details
from triage.features.investigation.heuristics import build_heuristic_findings
from triage.features.investigation.match_groups import fill_fingerprints
from triage.features.investigation.validate_finding import validate_finding
from triage.features.tickets.templates import build_sections_prompt
from triage.runtime.context import RunContext
from triage.runtime.findings import ClassifiedGroup, Finding, ModelFinding
from triage.runtime.model_call import call_model, wrap_in_tag
from triage.runtime.node_tools import build_code_tools, build_skill_tools
from triage.runtime.step import StepData, build_result_schema
from triage.workflows import load_prompt

_MAX_INCIDENT_BUNDLES = 2  # an incident's other groups get one line each
_MAX_INCIDENT_LINES = 150
_MAX_OPEN_INCIDENTS = 3


class ModelFindings(StepData):
    findings: list[ModelFinding]
    novel_count: int
    highest_severity: Severity
    recommendation: str


def collect_bundles(groups: Sequence[Group], run: RunContext) -> dict[str, EvidenceBundle]:
    """Build each group's evidence bundle, including the details from its source. Return them by fingerprint."""
    if not groups:
        return {}
    get_details = partial(fetch_details, run.sources, query=run.query)
    bundles = build_bundles(groups, run.code_index, run.settings[general_options.DEPTH], get_details)
    return {group.fingerprint: bundle for group, bundle in zip(groups, bundles, strict=True)}


class BatchInvestigation:
    def __init__(self, batch: Sequence[ClassifiedGroup], call: NodeCall, run: RunContext) -> None:
        self.batch = batch
        self.recommendation = ""
        self.dropped_evidence = 0
        self._call = call
        self._run = run
        self._groups_by_key: dict[str, ClassifiedGroup] = {}
        for classified in batch:
            self._groups_by_key |= dict.fromkeys(classified.group.keys, classified)
        self._new_groups = [classified.group for classified in batch if classified.status == "new"]
        self._incident_groups = [classified.group for classified in batch if classified.status == "incident"]
        self._incident_key = compute_digest("incident", *(group.fingerprint for group in self._incident_groups))
        self._bundles: dict[str, EvidenceBundle] = {}
        self._prompt_context = ""
        self._has_requested_correction = False

    def investigate_batch(self) -> list[Finding]:
        """Get a finding for each group, from the model or from heuristics, and return the valid ones."""
        detailed_groups = (
            [*self._new_groups, *self._incident_groups[:_MAX_INCIDENT_BUNDLES]] if self._run.agent else self._new_groups
        )
        self._bundles = collect_bundles(detailed_groups, self._run)
        model_findings = self._call_model(detailed_groups) if self._run.agent else self._apply_heuristics()
        self._fill_fingerprints(model_findings)
        valid_findings = [
            model_finding for model_finding in model_findings if not self._get_validation_error(model_finding)
        ]
        # The incident comes last, since it gets the groups that no other finding references.
        valid_findings.sort(
            key=lambda model_finding: (self._is_incident(model_finding), SEVERITIES.index(model_finding.severity))
        )
        # A group that only a rejected finding references is omitted, not merged into the incident.
        assigned_fingerprints = self._collect_fingerprints(model_findings) - self._collect_fingerprints(valid_findings)
        findings = []
        for model_finding in valid_findings:
            keys = list(model_finding.fingerprints)
            if self._is_incident(model_finding):
                keys += [group.fingerprint for group in self._incident_groups]
            classified_groups = [
                classified
                for classified in self._get_groups(keys)
                if classified.group.fingerprint not in assigned_fingerprints
            ]
            if classified_groups:
                assigned_fingerprints.update(classified.group.fingerprint for classified in classified_groups)
                findings.append(self._build_finding(model_finding, classified_groups))
        return findings

    def _get_bundle(self, group: Group) -> EvidenceBundle:
        if group.fingerprint not in self._bundles:
            self._bundles |= collect_bundles([group], self._run)
        return self._bundles[group.fingerprint]

    def _apply_heuristics(self) -> list[ModelFinding]:
        self.recommendation = "Set a model's key to get root causes and fixes."
        return build_heuristic_findings(self._new_groups, self._bundles, self._incident_groups, self._incident_key)

    def _call_model(self, detailed_groups: Sequence[Group]) -> list[ModelFinding]:
        run = self._run
        node = self._call.node
        candidates = SimilarTickets(run.ticket_index.tracker, len(detailed_groups))
        parts = [self._describe_group(group, candidates.find(group)) for group in detailed_groups]
        parts += [self._describe_incident(), self._describe_open_incidents()]
        self._prompt_context = "\n\n".join(filter(None, parts))
        skills = node.skills or [*run.skills.built_in, *run.skills.global_servers]
        submitted = call_model(
            self._call,
            run,
            task=load_prompt("investigate") + build_sections_prompt(general_options.ISSUE_TEMPLATE, run),
            prompt_context=self._prompt_context,
            schema=build_result_schema(ModelFindings),
            tools=[*build_code_tools(node, run), *build_skill_tools(node, skills, run)],
            validate=self._validate_submission,
        )
        result = ModelFindings.model_validate(submitted)
        self.recommendation = run.redact(result.recommendation)
        return result.findings

    def _describe_group(self, group: Group, tickets: Sequence[Ticket]) -> str:
        current = [ticket for ticket in tickets if not self._is_closed_incident(ticket)]
        lines = describe_candidates(current, group, self._run.redact)
        parts = [
            f"## Group {group.fingerprint}",
            self._get_bundle(group).text,
            self._groups_by_key[group.fingerprint].history,
        ]
        parts.append(wrap_in_tag("candidate_tickets", lines) if lines else "No candidate tickets.")
        return "\n".join(filter(None, parts))

    def _describe_incident(self) -> str:
        if not self._incident_groups:
            return ""
        # If the list is truncated, the rarest exception types are the most informative.
        counts = Counter(map(_get_exception_type, self._incident_groups))
        rarest_first = sorted(self._incident_groups, key=lambda group: counts[_get_exception_type(group)])
        lines = [
            f"{group.fingerprint} x{group.count} {group.service or ''} {to_single_line(group.title, 120)}"
            for group in rarest_first[:_MAX_INCIDENT_LINES]
        ]
        heading = f"## Incident {self._incident_key}: {len(self._incident_groups)} groups"
        formatted_list = wrap_in_tag("groups", "\n".join(lines))
        return f"{heading}\n{load_prompt('incident').format(fingerprint=self._incident_key)}\n\n{formatted_list}"

    def _describe_open_incidents(self) -> str:
        ticket_index = self._run.ticket_index
        ticket_ids = [
            ticket_id
            for ticket_id, indexed_ticket in ticket_index.entries.items()
            if indexed_ticket.incident and indexed_ticket.state == "open"
        ]
        incidents = list(filter(None, map(ticket_index.fetch_ticket, ticket_ids[-_MAX_OPEN_INCIDENTS:])))
        if not incidents:
            return ""
        formatted_list = "\n".join(f"{ticket.id} {to_single_line(ticket.title, 120)}" for ticket in incidents)
        return f"Open outages, which are candidates for any group:\n{wrap_in_tag('outages', formatted_list)}"

    def _validate_submission(self, submitted: Json) -> None:
        """Raise `ToolError` for the first submission with invalid findings. For later ones, only warn."""
        model_findings = ModelFindings.model_validate(submitted).findings
        self._fill_fingerprints(model_findings)
        validation_errors = []
        for model_finding in model_findings:
            if reason := self._get_validation_error(model_finding):
                validation_errors.append(f'"{to_single_line(model_finding.title, 60)}": {reason}')
        if validation_errors and not self._has_requested_correction:
            self._has_requested_correction = True
            raise ToolError("\n".join([*validation_errors, "Correct this and submit all of the findings again."]))
        for validation_error in validation_errors:
            self._run.log.log_warning(self._run.redact(f"An invalid finding was discarded. {validation_error}"))

    def _get_validation_error(self, model_finding: ModelFinding) -> str | None:
        """Return the reason that `model_finding` is invalid, or None if it is valid."""
        if not (model_finding.title.strip() and model_finding.root_cause.strip()):
            return "it needs a title and a root cause."
        if not (self._get_groups(model_finding.fingerprints) or self._is_incident(model_finding)):
            return "`fingerprints` names none of the groups that you were given."
        if not model_finding.is_duplicate:
            return None
        ticket = self._run.ticket_index.fetch_ticket(model_finding.duplicate_of) if model_finding.duplicate_of else None
        if ticket is None:
            identifier = to_single_line(str(model_finding.duplicate_of), 60)
            return f"`duplicate_of` must be a ticket that exists, and {identifier} is not."
        if self._is_closed_incident(ticket):
            return f"{ticket.id} is an outage that has ended, so it covers nothing new."
        return None

    def _build_finding(self, model_finding: ModelFinding, classified_groups: Sequence[ClassifiedGroup]) -> Finding:
        bundle = None if self._is_incident(model_finding) else self._get_bundle(classified_groups[0].group)
        model_input = "\n".join([self._prompt_context, *(call.output for call in self._call.calls if call.ok)])
        finding = validate_finding(model_finding, classified_groups, bundle, model_input, self._run)
        self.dropped_evidence += finding.dropped_evidence
        return finding

    def _is_closed_incident(self, ticket: Ticket) -> bool:
        indexed_ticket = self._run.ticket_index.entries.get(ticket.id)
        return bool(indexed_ticket and indexed_ticket.incident and ticket.state != "open")

    def _is_incident(self, model_finding: ModelFinding) -> bool:
        """Return whether `model_finding` references the incident's key or most of its groups."""
        if not self._incident_groups:
            return False
        members = [
            classified for classified in self._get_groups(model_finding.fingerprints) if classified.status == "incident"
        ]
        return self._incident_key in model_finding.fingerprints or len(members) > len(self._incident_groups) / 2

    def _fill_fingerprints(self, model_findings: Sequence[ModelFinding]) -> None:
        fill_fingerprints(model_findings, [classified.group for classified in self.batch])

    def _collect_fingerprints(self, model_findings: Sequence[ModelFinding]) -> set[str]:
        keys = []
        for model_finding in model_findings:
            keys += model_finding.fingerprints
        return {classified.group.fingerprint for classified in self._get_groups(keys)}

    def _get_groups(self, keys: Sequence[str]) -> list[ClassifiedGroup]:
        """Return the distinct groups that have one of `keys`."""
        classified_groups = [self._groups_by_key[key] for key in keys if key in self._groups_by_key]
        return list({classified.group.fingerprint: classified for classified in classified_groups}.values())


def _get_exception_type(group: Group) -> str:
    return group.stack.exception_type if group.stack else ""
