"""The claim "the fix is deployed"."""

from collections.abc import Sequence, Set
from dataclasses import dataclass
from itertools import takewhile
from operator import attrgetter

from triage.domain.claims import InsufficientEvidence
from triage.domain.tickets import Deploy


@dataclass(frozen=True)
class DeploymentEvidence:
    deployments: Sequence[Deploy]  # the successful ones to this service's production environments
    commits_with_fix: Set[str]  # those of their commits that are known to contain the fix


def claim_fix_deployed(evidence: DeploymentEvidence) -> Deploy | InsufficientEvidence:
    """Return the deployment since which every production environment has run the fix."""
    first_deployments = []
    for environment, deployments in group_by_environment(evidence.deployments).items():
        with_fix = list(takewhile(lambda deployment: deployment.sha in evidence.commits_with_fix, deployments))
        if not with_fix:
            return InsufficientEvidence(f"the latest deployment to {environment} is not known to contain the fix")
        first_deployments.append(with_fix[-1])
    if not first_deployments:
        return InsufficientEvidence("the code host lists no successful deployment to this service's production")
    return max(first_deployments, key=attrgetter("time"))


def group_by_environment(deployments: Sequence[Deploy]) -> dict[str, list[Deploy]]:
    """Return each environment's deployments, most recent first."""
    by_environment: dict[str, list[Deploy]] = {}
    for deployment in sorted(deployments, key=attrgetter("time"), reverse=True):
        by_environment.setdefault(deployment.environment.lower(), []).append(deployment)
    return by_environment
