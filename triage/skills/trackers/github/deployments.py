"""Lists successful deployments. A deployment is only a request: its outcome is in its statuses."""

from operator import attrgetter

from triage.domain.clock import from_iso
from triage.domain.tickets import Deploy
from triage.domain.tools import Json
from triage.skills.trackers.github.client import GitHubClient

# REST needs one more request per deployment for its statuses. They expire in 90 days, except `latestStatus`.
DEPLOYMENTS_QUERY = """query($owner: String!, $name: String!) {
  repository(owner: $owner, name: $name) {
    deployments(first: 100, orderBy: {field: CREATED_AT, direction: DESC}) { nodes {
      commitOid environment createdAt
      latestStatus { state createdAt }
      statuses(first: 100) { nodes { state createdAt } }
    } }
  }
}"""
# INACTIVE is no outcome: a successful deployment gets that status when a later one replaces it.
_OUTCOMES = ("SUCCESS", "FAILURE", "ERROR")


def list_successful_deploys(client: GitHubClient) -> list[Deploy]:
    """Return those among the 100 latest deployments that succeeded, most recent success first."""
    nodes = client.run_graphql(DEPLOYMENTS_QUERY, **client.owner_and_name)["repository"]["deployments"]["nodes"]
    deploys = filter(None, map(_parse_successful_deploy, nodes))
    return sorted(deploys, key=attrgetter("time"), reverse=True)


def _parse_successful_deploy(node: Json) -> Deploy | None:
    statuses = [node["latestStatus"], *node["statuses"]["nodes"]]
    outcomes = [status for status in statuses if status and status["state"] in _OUTCOMES]
    outcome = max(outcomes, key=lambda status: status["createdAt"], default=None)
    if outcome is None or outcome["state"] != "SUCCESS":
        return None
    return Deploy(
        node["commitOid"],
        node["environment"] or "",
        time=from_iso(outcome["createdAt"]),
        requested_at=from_iso(node["createdAt"]),
    )
