"""The data models that the triage steps exchange."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Literal

from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from triage.domain.events import Group, Stack
from triage.domain.tickets import SEVERITIES, Severity
from triage.domain.tools import Json
from triage.runtime.step import StepData

_HIGH_SEVERITY_EVENT_COUNT = 100


class ClassifiedGroup(StepData):
    """A group and its classification. Those with status "new" or "incident" are investigated."""

    status: Literal["new", "incident", "known", "low", "waiting"]
    group: Group
    trend: str = ""
    ticket: str | None = None
    url: str = ""
    reason: str = ""
    history: str = ""  # for the model: what is already known of this error, redacted and quoted
    parent_keys: tuple[str, ...] = ()  # set when the group is one variant of a known error: that error's keys

    @property
    def is_investigated(self) -> bool:
        return self.status in ("new", "incident")


class Spike(StepData):
    title: str
    fingerprints: list[str]
    usual_per_hour: int
    per_hour: int
    ticket: str | None = None
    url: str = ""


class Evidence(StepData):
    """A line of code, a commit or a quote from the logs."""

    file: str | None = None
    line: int | None = None
    commit: str | None = None
    quote: str | None = Field(default=None, description="Copied exactly from the source or a log.")
    note: str | None = Field(default=None, description="What it shows.")
    subject: SkipJsonSchema[str | None] = None
    url: SkipJsonSchema[str | None] = None
    time: SkipJsonSchema[datetime | None] = None  # of a commit
    # the code around a line, or the relevant part of a commit's diff
    excerpt: SkipJsonSchema[str | None] = None
    function: SkipJsonSchema[str | None] = None  # the function that contains the line
    exact: SkipJsonSchema[bool] = True  # if False, only the function is known, and `line` is its first line


class ModelFinding(StepData):
    title: str
    root_cause: str
    severity: Severity
    is_duplicate: bool
    duplicate_of: str | None = None
    fingerprints: list[str] = Field(default=[], description="Of the error groups that this finding covers.")
    affected_services: list[str] = []
    confidence: Literal["sure", "likely", "not sure"] | None = None
    inferred: str | None = Field(default=None, description="If likely: what you inferred and did not see.")
    already_fixed_by: str | None = Field(default=None, description="A commit that production lacks, which fixes it.")
    impact: str | None = None
    reproduction: str | None = None
    fix_approach: str | None = None
    fix_complexity: Literal["simple", "moderate", "complex"] | None = None
    evidence: list[Evidence] = []
    sections: dict[str, str] = Field(default={}, description="Only if asked for: text by heading.")


class Finding(ModelFinding):
    """A model's finding after validation, with the fields that code adds."""

    url: str = ""  # of `duplicate_of`
    count: int = 0
    trend: str = ""
    incident: bool = False
    known: bool = False  # generated without an investigation, for an error that already has a ticket
    stack: Stack | None = None  # the main error's, with the repository's paths and lines
    who_is_hit: list[str] = []  # attributes that distinguish the failing requests; untrusted log text
    origin: Evidence | None = None  # the line that threw or logged
    suspects: list[Evidence] = []  # candidates for bisection, which are never published
    has_changed_since: bool = False  # the function that threw has changed since the failing release
    fixing_commit: Evidence | None = None  # `already_fixed_by`, once verified
    dropped_evidence: int = 0
    no_fix: str | None = None  # the reason that it gets a ticket but no fix

    @property
    def faulty_line(self) -> Evidence | None:
        """The first cited line of code."""
        return next((citation for citation in self.evidence if citation.file), None)

    @property
    def suspect_commits(self) -> list[Evidence]:
        """The commits that a ticket may name. Only verified commits have a `time`, so an agent node's are excluded."""
        return [citation for citation in self.evidence if citation.commit and citation.time]

    @property
    def is_fileable(self) -> bool:
        return not self.is_duplicate and self.severity != "low"

    @property
    def is_feasible(self) -> bool:
        """True if a fix can be written for the finding, whichever ticket it belongs to."""
        has_approach = bool((self.fix_approach or "").strip())
        return has_approach and self.fix_complexity in ("simple", "moderate") and not self.no_fix

    @property
    def is_fixable(self) -> bool:
        return self.is_fileable and self.is_feasible


def sort_by_severity(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: (SEVERITIES.index(finding.severity), -finding.count))


def get_finding_groups(finding: ModelFinding, classified_groups: Sequence[ClassifiedGroup]) -> list[Group]:
    """Return the groups of `finding` in the order of its fingerprints, so that the first is its main error."""
    return select_groups(finding, index_groups(classified_groups))


def index_groups(classified_groups: Sequence[ClassifiedGroup]) -> dict[str, Group]:
    groups: dict[str, Group] = {}
    for classified in classified_groups:
        groups |= dict.fromkeys(classified.group.keys, classified.group)
    return groups


def select_groups(finding: ModelFinding, groups_by_key: Mapping[str, Group]) -> list[Group]:
    groups = [groups_by_key[key] for key in finding.fingerprints if key in groups_by_key]
    return list({group.fingerprint: group for group in groups}.values())


def to_citations(evidence: Iterable[Evidence]) -> list[Json]:
    citation_fields = {"file", "line", "commit", "quote", "note"}
    return [citation.model_dump(exclude_none=True, include=citation_fields) for citation in evidence]


def estimate_severity(group: Group) -> Severity:
    """Estimate the severity of `group` without a model."""
    is_error = group.level in ("error", "fatal")
    if group.level == "fatal" or (is_error and group.count >= _HIGH_SEVERITY_EVENT_COUNT):
        return "high"
    if group.stack or group.alert or (is_error and not group.junk):
        return "medium"
    return "low"
