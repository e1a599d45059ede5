"""The claim "these events are from a release that is older than the fix"."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from operator import attrgetter

from triage.cases.policy import ROLLOUT_DURATION, ReleaseRelation
from triage.domain.claims import InsufficientEvidence


@dataclass(frozen=True)
class ObservedRelease:
    name: str
    last_event: datetime
    relation: ReleaseRelation  # of its commit to the fix
    is_tag: bool  # unlike a commit hash, a version can stay the same across deployments


@dataclass(frozen=True)
class OldReleaseEvidence:
    releases: Sequence[ObservedRelease]  # those with an event since the fix was merged
    last_event: datetime | None  # of all events, with or without a release
    untagged_deployment_time: datetime | None = None  # when the fix reached production without a new version tag


def claim_old_release(evidence: OldReleaseEvidence) -> ObservedRelease | InsufficientEvidence:
    """Return the release of the latest event, if every release in `evidence` predates the fix."""
    latest_release = max(evidence.releases, key=attrgetter("last_event"), default=None)
    if latest_release is None or latest_release.last_event != evidence.last_event:
        return InsufficientEvidence("the latest event names no release")
    deployment_time = evidence.untagged_deployment_time
    for release in evidence.releases:
        if release.relation != "before_fix":
            return InsufficientEvidence(f"release {release.name} does not resolve to a commit that predates the fix")
        if release.is_tag and deployment_time and release.last_event > deployment_time + ROLLOUT_DURATION:
            return InsufficientEvidence(f"the fix was deployed without a new version, so {release.name} may contain it")
    return latest_release
