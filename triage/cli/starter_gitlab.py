"""Fits the starter job into a project's GitLab pipeline, and lists the steps that start it."""

from typing import Any

from triage.fix.projects.ci.files import GITLAB_FILE
from triage.fix.projects.directory import flatten_list, get_table

DEFAULT_STAGE = "test"
# Schedules are identified by description, because a project may forbid pipeline variables.
SWEEP_SCHEDULE = "sweny-triage"
PREVIEW_SCHEDULE = "sweny-preview"

_CONDITIONS = (
    f'$CI_PIPELINE_SCHEDULE_DESCRIPTION == "{SWEEP_SCHEDULE}"',
    f'$CI_PIPELINE_SCHEDULE_DESCRIPTION == "{PREVIEW_SCHEDULE}"',
    '$SWENY_RUN == "true"',
)


def find_stage(pipeline: dict[str, Any]) -> str | None:
    """Return a stage of `pipeline` that can run the job alone, or None if its stages are unknown."""
    if "stages" not in pipeline:
        # An included file of another project may declare the stages. An unreadable file gives an empty `pipeline`.
        return DEFAULT_STAGE if pipeline and "include" not in pipeline else None
    # GitLab creates no pipeline whose only jobs are in .pre or .post. `$[[` starts an interpolated input.
    stages = [str(stage) for stage in flatten_list(pipeline["stages"]) if stage not in (".pre", ".post")]
    stages = [stage for stage in stages if "$[[" not in stage]
    return DEFAULT_STAGE if DEFAULT_STAGE in stages else next(iter(stages), None)


def list_include_steps(pipeline: dict[str, Any], job_path: str) -> list[str]:
    """List the edits that add the job at `job_path` to an existing `pipeline`."""
    # With these rules no other pipeline loads the job, so a wrong or renamed stage cannot invalidate one.
    include_lines = [
        "include:",
        f"  - local: {job_path}",
        "    rules:",
        *(f"      - if: {condition}" for condition in _CONDITIONS),
    ]
    steps = [
        f"In {GITLAB_FILE}, add this entry to `include`. Its rules keep the job out of your other pipelines:"
        + "".join(f"\n     {line}" for line in include_lines),
        "Your other jobs, deploys included, also run in these pipelines: exclude them with `rules` or `except`.",
    ]
    if find_stage(pipeline) is None:
        steps.append(
            f"The pipeline's `stages` could not be determined. If `{DEFAULT_STAGE}` is not one of them, "
            f"change `stage` in {job_path}."
        )
    if "rules" in get_table(pipeline, "workflow"):
        steps.append("Check that `workflow:rules` allows scheduled pipelines on the default branch.")
    return steps


def list_schedule_steps(cron: str) -> list[str]:
    """List the commands that preview a sweep and then schedule it."""
    create_command = f"glab schedule create --cron '{cron}' --ref DEFAULT_BRANCH --description"
    return [
        "Push, then preview a run that files nothing. `glab schedule list` shows the ID:"
        f"\n     {create_command} {PREVIEW_SCHEDULE} --active=false"
        "\n     glab schedule run ID",
        f"Start the sweeps:\n     {create_command} {SWEEP_SCHEDULE}",
    ]
