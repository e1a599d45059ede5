"""Decides whether a workflow's `safe_outputs` turn the run into a staged one."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from triage.engine.restrictions import SafeOutputs

_AUTHORED_OBJECTS = ("comment", "review", "issue", "pull_request")  # of an event, most specific first


def get_staging_reason(policy: SafeOutputs, env: Mapping[str, str]) -> str | None:
    """Return why `policy` forbids this run to write, or None if it may."""
    if policy.staged:
        return "safe_outputs.staged is true"
    if not (policy.trusted_actors or policy.trusted_associations):
        return None
    actor = env.get("GITHUB_ACTOR", "")
    if not actor:
        return "safe_outputs requires a trusted actor, but GITHUB_ACTOR is not set"
    if actor.casefold() in map(str.casefold, policy.trusted_actors):
        return None
    if _read_association(actor, env) in policy.trusted_associations:
        return None
    return f"the actor {actor} matches neither safe_outputs.trusted_actors nor trusted_associations"


def read_job_event(env: Mapping[str, str]) -> Any:
    """Return the payload of the event that triggered the job. Raise `OSError` or `ValueError` if it is unreadable."""
    return json.loads(Path(env.get("GITHUB_EVENT_PATH", "")).read_bytes())


def _read_association(actor: str, env: Mapping[str, str]) -> Any:
    try:
        event = read_job_event(env)
        authored = next(event[key] for key in _AUTHORED_OBJECTS if key in event)
        # A user who labels a maintainer's issue does not inherit that maintainer's association.
        author = authored.get("user", {}).get("login", actor)
        return authored["author_association"] if author == actor else None
    except OSError, ValueError, LookupError, TypeError, AttributeError, StopIteration:
        return None
