"""Renders the starter job's file for GitHub Actions or GitLab CI."""

import json
import re
from collections.abc import Mapping
from importlib import metadata, resources
from pathlib import Path

from triage.cli import starter_gitlab
from triage.cli.starter import StarterPlan
from triage.errors import ConfigError
from triage.yamlfile import YamlError, read_yaml

PLACEHOLDER = "YOUR_ORG/sweny-triage@v1"

_EVENT_TRIGGERS = """\
  # These triggers only reduce latency. Each sweep polls for comments, reviews and failed checks too.
  issue_comment: # zizmor: ignore[dangerous-triggers] sweny checks the commenter's permission
    types: [created]
  pull_request_review:
    types: [submitted]
"""
_WORKFLOW_RUN_TRIGGER = """\
  workflow_run: # zizmor: ignore[dangerous-triggers] the job never checks out the PR's code
    workflows: {names}
    types: [completed]
"""
_JOB_CONDITION = """\
    if: >-
      github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
      || (contains(github.event.comment.body, '/sweny') && github.event.sender.type != 'Bot')
      || (contains(github.event.pull_request.head.ref, '-sweny-fix') && !github.event.pull_request.head.repo.fork)
      || (contains(github.event.workflow_run.head_branch, '-sweny-fix')
      && github.event.workflow_run.conclusion == 'failure')
"""
_FOLLOW_UP_ON_EVENT = (
    "${{ github.event_name != 'schedule' && github.event_name != 'workflow_dispatch' && 'follow-up' || '' }}"
)


def render_github_workflow(plan: StarterPlan, action: str, cron: str, root: Path) -> str:
    inputs = dict(plan.provider_inputs)
    for stored_input in plan.stored_inputs:
        context = "secrets" if stored_input.kind == "secret" else "vars"
        inputs[stored_input.option.name] = f"${{{{ {context}.{stored_input.name} }}}}"
    triggers, job_condition = "", ""
    if plan.github_roles:
        triggers, job_condition = _EVENT_TRIGGERS, _JOB_CONDITION
        inputs["workflow"] = _FOLLOW_UP_ON_EVENT
        if names := _find_pr_workflows(root):
            triggers += _WORKFLOW_RUN_TRIGGER.format(names=json.dumps(names, ensure_ascii=False))
    fields = {
        "CRON": cron,
        "WAKE": triggers,
        "WAKE_IF": job_condition,
        "ISSUES": "write" if "tracker" in plan.github_roles else "read",
        "PULLS": "write" if "code_host" in plan.github_roles else "read",
        "ACTION": action,
        "INPUTS": "".join(f"{name}: {value}\n          " for name, value in inputs.items()),
    }
    return _render_template("starter_github.yml", fields)


def render_gitlab_job(plan: StarterPlan, action: str, stage: str) -> str:
    """Render the GitLab CI job. Secrets are omitted, because every job inherits the project's CI/CD variables."""
    variables = [
        f"    SWENY_{name.upper().replace('-', '_')}: {value}\n" for name, value in plan.provider_inputs.items()
    ]
    package = f"{action}[all]"
    if not action.startswith("./"):
        repository, _, ref = action.partition("@")
        package = f"sweny-triage[all] @ git+https://github.com/{repository}@{ref}"
    fields = {
        "SWEEP_SCHEDULE": starter_gitlab.SWEEP_SCHEDULE,
        "PREVIEW_SCHEDULE": starter_gitlab.PREVIEW_SCHEDULE,
        "STAGE": json.dumps(stage, ensure_ascii=False),
        "VARIABLES": "".join(variables),
        "PACKAGE": package,
    }
    return _render_template("starter_gitlab.yml", fields)


def resolve_action_ref(uses: str | None) -> str:
    """Return `uses` if set, else the running commit if sweny was installed from GitHub, else `PLACEHOLDER`."""
    if uses:
        if not re.fullmatch(r"[\w.-]+/[\w./-]+@[\w./-]+|\./[\w./-]*", uses, re.ASCII):
            raise ConfigError(
                f"--uses is {uses!r}: expected OWNER/REPO@REF, or ./DIRECTORY for a copy in this repository."
            )
        return uses
    source = json.loads(metadata.distribution("sweny-triage").read_text("direct_url.json") or "{}")
    repository = re.search(r"[/@]github\.com/([\w-]+/[\w.-]+?)(\.git)?/?$", source.get("url", ""))
    if repository and "vcs_info" in source:
        return f"{repository[1]}@{source['vcs_info']['commit_id']}"
    return PLACEHOLDER


def _find_pr_workflows(root: Path) -> list[str]:
    """Return the names of workflows run on PRs, escaped for `workflow_run`, which ignores unlisted workflows."""
    names = []
    for path in sorted(root.glob(".github/workflows/*.y*ml")):
        try:
            workflow = read_yaml(path).data
        except YamlError:
            continue  # GitHub does not run it either
        events = workflow.get("on") if isinstance(workflow, dict) else None
        events = [events] if isinstance(events, str) else events
        if isinstance(events, list | dict) and "pull_request" in events:
            name = str(workflow.get("name") or path.relative_to(root))
            names.append(re.sub(r"[*+?!\[\]\\]", r"\\\g<0>", name))  # the names are patterns
    return names


def _render_template(template: str, fields: Mapping[str, str]) -> str:
    text = resources.files(__package__).joinpath(template).read_text()
    return re.sub(r"<([A-Z_]+)>", lambda match: fields[match[1]], text)
