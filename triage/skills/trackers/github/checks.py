"""Reads a commit's CI results on GitHub: check runs, commit statuses, and workflows that await approval."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from urllib.parse import quote

from triage.domain.reviews import Check, CheckState
from triage.domain.tools import Json
from triage.http import iter_pages
from triage.skills.trackers.github.client import GitHubClient
from triage.skills.trackers.responses import PAGE_SIZE

_CONCLUSIONS: dict[str, CheckState] = {
    "success": "passed",
    "neutral": "passed",
    "skipped": "passed",
    "action_required": "awaiting_approval",
    "cancelled": "cancelled",
    "stale": "cancelled",
}
_STATUSES: dict[str, CheckState] = {"success": "passed", "pending": "pending"}
# A run triggered by these events, possibly sweny's own, is listed among a PR's checks but tests none of its code.
_REVIEW_EVENTS = ("pull_request_review", "pull_request_review_comment")
_NO_RESULT = ("skipped", "cancelled", "action_required")  # conclusions of a workflow run that tested nothing


def list_ref_checks(client: GitHubClient, ref: str) -> list[Check]:
    """List the check runs of Actions and Apps, the latest in each check suite, and other CI services' statuses."""
    runs = _iter_nested_items(client, f"/commits/{ref}/check-runs", "check_runs", "checks: read")
    statuses = _iter_nested_items(client, f"/commits/{ref}/status", "statuses", "statuses: read")
    return [*map(_parse_check_run, runs), *map(_parse_status, statuses)]


def apply_workflow_runs(checks: Sequence[Check], client: GitHubClient, commit: str) -> list[Check]:
    """Add the workflows that await approval, which have no jobs yet. Drop review-triggered and superseded jobs."""
    result = list(checks)
    runs = list(_iter_nested_items(client, "/actions/runs", "workflow_runs", "actions: read", head_sha=commit))
    for run in runs:
        if run.get("event") in _REVIEW_EVENTS or any(_is_superseding(other, run) for other in runs):
            result = [check for check in result if not check.url.startswith(f"{run['html_url']}/")]
        elif "action_required" in (run["status"], run["conclusion"]):
            result.append(Check(run["name"] or "", "awaiting_approval", run["html_url"]))
    return result


def _is_superseding(run: Json, previous_run: Json) -> bool:
    """Return whether `run` replaces the result of `previous_run`, whose check runs GitHub continues to list.

    Job names do not decide this, since two workflows may each have a job of the same name.
    """
    has_same_trigger = all(run[field] == previous_run[field] for field in ("workflow_id", "event"))
    return has_same_trigger and run["id"] > previous_run["id"] and run["conclusion"] not in _NO_RESULT


def probe_ci_access(client: GitHubClient) -> str:
    """Raise `ServiceError` for the first missing permission. Job logs need the same permission as workflow runs."""
    branch = quote(f"heads/{client.details['default_branch']}")
    list_ref_checks(client, branch)
    next(_iter_nested_items(client, "/actions/runs", "workflow_runs", "actions: read", head_sha="0" * 40), None)
    return "checks, statuses and job logs"


def _iter_nested_items(client: GitHubClient, path: str, key: str, permission: str, **params: str) -> Iterator[Json]:
    """Iterate over a paginated list whose items are under `key` in each response."""
    api = replace(client.api, hint=f"the token needs `{permission}`")

    def fetch_page(page: int | None) -> tuple[list[Json], int | None]:
        items = api.get(client.path + path, per_page=PAGE_SIZE, page=page, **params)[key]
        next_page = (page or 1) + 1
        return items, next_page if len(items) == PAGE_SIZE else None

    return iter_pages(fetch_page)


def _parse_check_run(run: Json) -> Check:
    state = _CONCLUSIONS.get(run["conclusion"], "failed") if run["conclusion"] else "pending"
    output = run.get("output") or {}
    summary = "\n\n".join(output[part] for part in ("title", "summary", "text") if output.get(part))
    is_job = (run.get("app") or {}).get("slug") == "github-actions"  # a job and its check run share an id
    return Check(run["name"], state, run.get("html_url") or "", summary, str(run["id"]) if is_job else "")


def _parse_status(status: Json) -> Check:
    state = _STATUSES.get(status["state"], "failed")
    return Check(status["context"], state, status.get("target_url") or "", status.get("description") or "")
