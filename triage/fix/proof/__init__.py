"""Decides whether a fix is proven, from test runs that the model does not control. Start with `checks.py`."""

from triage.fix.proof.bisect import find_fixing_commit, find_introducing_commit
from triage.fix.proof.candidate import FixCandidate
from triage.fix.proof.checks import prove_fix
from triage.fix.proof.observed_input import is_input_observed
from triage.fix.proof.result import Proof

__all__ = ["FixCandidate", "Proof", "find_fixing_commit", "find_introducing_commit", "is_input_observed", "prove_fix"]
