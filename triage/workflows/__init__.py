"""The built-in workflows, and the prompts of their steps."""

from pathlib import Path

from triage.errors import suggest_close_match

_PACKAGE_DIRECTORY = Path(__file__).parent
BUILT_IN_WORKFLOWS = {name: _PACKAGE_DIRECTORY / f"{name}.yml" for name in ("triage", "implement", "follow-up")}


def resolve_workflow_path(name: str, directory: Path = Path()) -> Path:
    """Return the file of the built-in workflow `name`, or else `name` as a path relative to `directory`."""
    return BUILT_IN_WORKFLOWS.get(name, directory / name)


def load_prompt(name: str) -> str:
    return (_PACKAGE_DIRECTORY / "prompts" / f"{name}.md").read_text().strip()


def get_workflow_name_error(name: str, directory: Path) -> str | None:
    """Return an error message if `name` is neither a built-in workflow nor a file relative to `directory`."""
    if resolve_workflow_path(name, directory).is_file():
        return None
    suggestion = suggest_close_match(name, BUILT_IN_WORKFLOWS)
    return f"then names {name!r}, which is neither a built-in workflow nor a file.{suggestion}"
