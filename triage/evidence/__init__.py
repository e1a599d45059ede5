"""Collects evidence about an error before a model request, and verifies the model's citations."""

from triage.evidence.bundle import EvidenceBundle, build_bundle, build_bundles
from triage.evidence.citations import check_evidence, check_fixing_commit
from triage.evidence.code_index import CodeIndex
from triage.evidence.locate import Location, resolve_stack
from triage.evidence.similar_tickets import SimilarTickets, describe_candidates
from triage.evidence.trend import describe_trend

__all__ = [
    "CodeIndex",
    "EvidenceBundle",
    "Location",
    "SimilarTickets",
    "build_bundle",
    "build_bundles",
    "check_evidence",
    "check_fixing_commit",
    "describe_candidates",
    "describe_trend",
    "resolve_stack",
]
