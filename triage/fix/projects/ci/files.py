"""Reads a CI file's YAML."""

import posixpath
import re
from typing import Any

from triage.fix.projects.directory import ProjectDirectory, get_table
from triage.yamlfile import YamlError, load_yaml

GITHUB_WORKFLOW = re.compile(r"\.github/workflows/[^/]+\.ya?ml")
GITLAB_FILE = ".gitlab-ci.yml"
REFERENCE_TAG = "sweny-reference"
# GitLab declares a pipeline's inputs in a separate YAML document, before the jobs.
_SPEC_HEADER = re.compile(r"(?:#.*|---|\s)*+spec:(?s:.*?)\n---")


def read_ci_file(root: ProjectDirectory, name: str) -> dict[str, Any]:
    """Return the parsed YAML of the file `name`, or an empty dict if it is missing or invalid."""
    try:
        return _load_ci_file(root, name)
    except YamlError:
        return {}


def find_ci_file_error(root: ProjectDirectory) -> str | None:
    """Return the first CI file's parse error, with its file and line, or None if all are valid."""
    for name in root.files:
        if name == GITLAB_FILE or GITHUB_WORKFLOW.fullmatch(name):
            try:
                _load_ci_file(root, name)
            except YamlError as error:
                return str(error)
    return None


def _load_ci_file(root: ProjectDirectory, name: str) -> dict[str, Any]:
    text = root.read(posixpath.normpath(name).lstrip("/"))
    if header := _SPEC_HEADER.match(text):
        text = "\n" * text.count("\n", 0, header.end()) + text[header.end() :]  # errors keep their line numbers
    # Replace GitLab's `!reference [job, key]` tag with a plain list whose first item is `REFERENCE_TAG`.
    text = text.replace("!reference [", f"[{REFERENCE_TAG}, ")
    return get_table(load_yaml(text, name).data)
