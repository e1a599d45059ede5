"""Reads a commit's CI results on GitLab, including the failed jobs of child pipelines."""

from dataclasses import replace

from triage.domain.reviews import Check, CheckState
from triage.domain.tools import Json
from triage.skills.trackers.gitlab.client import GitLabClient

_STATES: dict[str, CheckState] = {
    "success": "passed",
    "skipped": "passed",
    "failed": "failed",
    "manual": "awaiting_approval",
    "canceled": "cancelled",
    "canceling": "cancelled",
}


def list_checks(client: GitLabClient, commit: str, *, expand_triggers: bool, **filters: object) -> list[Check]:
    """List the statuses of `commit`: its jobs, and the results that other CI services reported.

    The statuses omit a child pipeline's jobs, and include its trigger job, which has no log. With `expand_triggers`,
    replace each failed trigger job with the jobs that caused its failure.
    """
    statuses = list(client.iter_items(f"/repository/commits/{commit}/statuses", **filters))
    trigger_jobs: dict[int, Json] = {}
    if expand_triggers:
        # Older GitLab versions do not return `pipeline_id`.
        pipeline_ids = {status.get("pipeline_id") for status in statuses if _get_state(status) == "failed"}
        for pipeline_id in filter(None, pipeline_ids):
            trigger_jobs |= {job["id"]: job for job in _list_failed_jobs(client, pipeline_id, "bridges")}

    checks = []
    for status in statuses:
        if status["id"] in trigger_jobs:
            checks += _expand_trigger_job(client, trigger_jobs[status["id"]])
        else:
            checks.append(_parse_check(status, status["target_url"] or "", status["description"] or ""))
    return checks


def _expand_trigger_job(client: GitLabClient, trigger_job: Json) -> list[Check]:
    """Return the failed downstream jobs, named "trigger / job", or else `trigger_job` with the reason it failed."""
    trigger_check = replace(_parse_check(trigger_job, trigger_job["web_url"]), job="")
    pipeline = trigger_job["downstream_pipeline"]
    if pipeline is None:
        return [replace(trigger_check, summary=f"No pipeline was triggered: {trigger_job['failure_reason']}.")]

    checks = []
    # Another project's logs are not read: replies could quote them to users who have no access to that project.
    if pipeline["status"] == "failed" and pipeline["project_id"] == trigger_job["pipeline"]["project_id"]:
        for job in _list_failed_jobs(client, pipeline["id"], "jobs"):
            checks.append(_parse_check(job, job["web_url"]))
        for job in _list_failed_jobs(client, pipeline["id"], "bridges"):
            checks += _expand_trigger_job(client, job)
    if checks:
        return [replace(check, name=f"{trigger_check.name} / {check.name}") for check in checks]

    # GitLab also fails a trigger job when its pipeline is cancelled.
    state: CheckState = "cancelled" if _STATES.get(pipeline["status"]) == "cancelled" else "failed"
    summary = f"The downstream pipeline {pipeline['web_url']} has status {pipeline['status']}."
    return [replace(trigger_check, state=state, summary=summary)]


def _list_failed_jobs(client: GitLabClient, pipeline_id: int, endpoint: str) -> list[Json]:
    """List failed jobs, oldest first. `endpoint` is "jobs" for ordinary jobs, or "bridges" for trigger jobs."""
    jobs = client.iter_items(f"/pipelines/{pipeline_id}/{endpoint}")
    return sorted((job for job in jobs if _get_state(job) == "failed"), key=lambda job: job["id"])


def _parse_check(job: Json, url: str, summary: str = "") -> Check:
    return Check(job["name"], _get_state(job), url, summary, str(job["id"]))


def _get_state(job: Json) -> CheckState:
    state = _STATES.get(job["status"], "pending")
    if job["allow_failure"] and state in ("failed", "awaiting_approval"):
        return "passed"
    return state
