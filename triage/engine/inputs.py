"""Validates a run's input against the workflow's `inputs`."""

from triage.domain.tools import Json
from triage.engine.model import Workflow
from triage.errors import ConfigError, suggest_close_match


def resolve_input(workflow: Workflow, run_input: Json) -> Json:
    """Validate `run_input` and return it with defaults applied. Undeclared keys pass through."""
    if not isinstance(run_input, dict):
        raise ConfigError('The input must be a JSON object, such as {"name": "value"}.')
    resolved = dict(run_input)
    error_messages = []
    for name, declaration in workflow.inputs.items():
        if run_input.get(name) is not None:
            if error_message := declaration.find_error(run_input[name]):
                error_messages.append(f"The input {name!r} {error_message}.")
        elif declaration.required:
            misspelled_keys = [
                key for key in run_input if key not in workflow.inputs and suggest_close_match(key, [name])
            ]
            hint = "".join(f", not {key!r}" for key in misspelled_keys)
            error_messages.append(
                f"The workflow needs the input {name!r} ({declaration.type}){hint}: give it with --input."
            )
        elif declaration.default is not None:
            resolved[name] = declaration.default
    if error_messages:
        raise ConfigError(" ".join(error_messages))
    return resolved
