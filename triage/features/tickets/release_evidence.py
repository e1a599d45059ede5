"""Collects the evidence for the claims "the fix is deployed" and "these events are from an old release"."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from triage.cases.deployment_claim import DeploymentEvidence, claim_fix_deployed, group_by_environment
from triage.cases.old_release_claim import ObservedRelease, OldReleaseEvidence, claim_old_release
from triage.cases.policy import ReleaseRelation, get_last_seen
from triage.domain.claims import InsufficientEvidence
from triage.domain.events import Group
from triage.domain.hashing import compute_digest
from triage.domain.tickets import Deploy
from triage.errors import ServiceError
from triage.git.command import GitError
from triage.git.release_names import ResolvedRelease, has_version_tag, resolve_release
from triage.logs.deploy_environments import matches_deploy_environment
from triage.memory.schema import Case
from triage.runtime.context import RunContext

_MAX_DEPLOYMENTS_LISTED = 100  # one page; previews can far outnumber production deployments
_MAX_DEPLOYMENTS_COMPARED = 10  # per environment
_MAX_RELEASES_COMPARED = 6


@dataclass(frozen=True)
class MergedFix:
    commit: str
    merged_at: datetime
    service_names: tuple[str, ...]


def list_service_names(case: Case | None, groups: Sequence[Group], run: RunContext) -> tuple[str, ...]:
    """Return the names of a ticket's service, from its events and the service map."""
    names = [group.service for group in groups if group.service]
    for service in run.query.service_map:
        if service.name in names or (case and case.service == compute_digest("service", service.name)):
            names += [service.name, *service.aliases]
    return tuple(dict.fromkeys(names))


def find_fix_deployment(fix: MergedFix, run: RunContext) -> Deploy | InsufficientEvidence:
    """Return the deployment since which the service's production has run `fix`."""
    deployments = [
        deployment
        for deployment in _list_deployments(run)
        if matches_deploy_environment(deployment.environment, fix.service_names, run.query)
    ]
    histories = group_by_environment(deployments).values()
    commits_with_fix = set()
    # Comparisons cost a request each, so they wait until every environment has been deployed to since the merge.
    if all(history[0].requested_at >= fix.merged_at for history in histories):
        for history in histories:
            for deployment in history[:_MAX_DEPLOYMENTS_COMPARED]:
                if deployment.requested_at < fix.merged_at or not _contains_commit(deployment.sha, fix.commit, run):
                    break
                commits_with_fix.add(deployment.sha)
    return claim_fix_deployed(DeploymentEvidence(deployments, commits_with_fix))


def list_releases_since(since: datetime, groups: Sequence[Group]) -> dict[str, datetime]:
    """Map each release that has an event after `since` to the time of its latest event."""
    last_events: dict[str, datetime] = {}
    for group in groups:
        for name, last_event in group.releases.items():
            if last_event and last_event > last_events.get(name, since):
                last_events[name] = last_event
    return last_events


def classify_releases(
    fix: MergedFix, groups: Sequence[Group], run: RunContext
) -> tuple[ReleaseRelation, Deploy | None]:
    """Return how the events since `fix` relate to it, and its deployment if that had to be looked up."""
    last_events = list_releases_since(fix.merged_at, groups)
    releases = []
    for name in sorted(last_events, key=last_events.__getitem__, reverse=True)[:_MAX_RELEASES_COMPARED]:
        resolved = _resolve_release(name, fix, run)
        relation = _compare_to_fix(resolved.commit, fix, run) if resolved else "unknown"
        if relation == "has_fix":
            return "has_fix", None
        releases.append(ObservedRelease(name, last_events[name], relation, is_tag=bool(resolved and resolved.is_tag)))
    deployment = None
    if any(release.is_tag and release.relation == "before_fix" for release in releases):
        deployment_claim = find_fix_deployment(fix, run)
        deployment = deployment_claim if isinstance(deployment_claim, Deploy) else None
    untagged_deployment_time = deployment.time if deployment and not _is_tagged(deployment, run) else None
    claim = claim_old_release(OldReleaseEvidence(releases, get_last_seen(groups), untagged_deployment_time))
    return "unknown" if isinstance(claim, InsufficientEvidence) else "before_fix", deployment


def _list_deployments(run: RunContext) -> list[Deploy]:
    if run.state.deploys is None:
        run.state.deploys = []
        with suppress(ServiceError):  # many tokens may not read deployments, and then reopen-grace applies
            run.state.deploys = run.code_host.list_deploys(_MAX_DEPLOYMENTS_LISTED)
    return run.state.deploys


def _resolve_release(name: str, fix: MergedFix, run: RunContext) -> ResolvedRelease | None:
    try:
        return resolve_release(name, fix.service_names, run.workspace.mirror)
    except GitError as error:
        run.log.log_warning(f"Could not list the repository's tags, so reopen-grace applies. {error}")
        return None


def _is_tagged(deployment: Deploy, run: RunContext) -> bool:
    mirror = run.workspace.mirror
    assert mirror  # a tag was resolved
    with suppress(GitError):
        return has_version_tag(deployment.sha, mirror.checkout.tags) or has_version_tag(
            deployment.sha, mirror.remote_tags
        )
    return False


def _compare_to_fix(commit: str, fix: MergedFix, run: RunContext) -> ReleaseRelation:
    """Return "unknown" for a commit on a diverged branch too, since the fix may have been cherry-picked there."""
    if fix.commit.startswith(commit):
        return "has_fix"
    if _contains_commit(fix.commit, commit, run):
        return "before_fix"
    return "has_fix" if _contains_commit(commit, fix.commit, run) else "unknown"


def _contains_commit(descendant: str, ancestor: str, run: RunContext) -> bool:
    """Return False if the comparison fails, so that the grace period applies and the sweep continues."""
    try:
        return run.code_host.contains_commit(descendant, ancestor)
    except ServiceError as error:
        run.log.log_warning(f"Could not determine whether a fix is deployed, so reopen-grace applies. {error}")
        return False
