"""Tokenizes shell text and expands its variables, without running a shell."""

import re
import shlex

from triage.fix.projects.project import ROOT_VARIABLE

UNKNOWN_VALUE = "\ue000"  # a placeholder for a value that only the CI service has, such as a secret
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)\})")
_ROOT_VARIABLES = {"GITHUB_WORKSPACE": ROOT_VARIABLE, "CI_PROJECT_DIR": ROOT_VARIABLE, "SWENY_ROOT": ROOT_VARIABLE}


def expand_variables(text: str, env: dict[str, str]) -> str:
    """Expand the variables in `text`, using `UNKNOWN_VALUE` for values that are known only at run time."""
    known_env = env | _ROOT_VARIABLES
    if "$(" in text or "`" in text:
        return UNKNOWN_VALUE
    return _VARIABLE.sub(lambda match: known_env.get(match[1] or match[2], UNKNOWN_VALUE), text)


def split_tokens(text: str) -> list[str]:
    """Split the command line `text` into tokens. Return an empty list if its quotes are unbalanced."""
    try:
        return shlex.split(text)
    except ValueError:
        return []
