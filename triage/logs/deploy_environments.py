"""Decides whether a code host's deployment environment runs the service that is swept."""

import re
from collections.abc import Collection

from triage.domain.events import Query
from triage.logs.selection import PRODUCTION_NAMES, matches_environment

# Tokens that may accompany a production name without naming another service or stage.
_QUALIFIERS = {
    *("deploy", "deployment", "release", "env", "environment"),
    *("us", "eu", "uk", "ap", "ca", "sa", "au", "europe", "asia", "australia"),
    *("east", "west", "north", "south", "central", "northeast", "northwest", "southeast", "southwest"),
}
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])")


def matches_deploy_environment(name: str, service_names: Collection[str], query: Query) -> bool:
    """Return whether a deployment to the environment `name` reaches the service in the environment of `query`."""
    if not query.environment or query.environment.lower() in ("*", *PRODUCTION_NAMES):
        return is_service_production(name, service_names)
    return bool(name) and matches_environment(name, query)


def is_service_production(name: str, service_names: Collection[str]) -> bool:
    """Return True only if `name` has a production token and all others are qualifiers or parts of a service name."""
    tokens = _tokenize(name)
    for service_tokens in map(_tokenize, ("", *service_names)):
        remaining_tokens = tokens - (service_tokens - {*PRODUCTION_NAMES}) - _QUALIFIERS
        if service_tokens <= tokens and remaining_tokens and remaining_tokens <= {*PRODUCTION_NAMES}:
            return True
    return False


def _tokenize(name: str) -> set[str]:
    return set(re.findall(r"[^\W\d_]+", _CAMEL_CASE_BOUNDARY.sub(" ", name).lower()))
