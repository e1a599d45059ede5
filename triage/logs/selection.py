"""Filters events by service and environment, and formats the warning for a source without data."""

import re
from fnmatch import fnmatchcase
from functools import lru_cache

from triage.domain.events import NoDataReason, Query

PRODUCTION_NAMES = ("prod", "production", "prd", "live")
NON_PRODUCTION_NAMES = (
    *("staging", "stage", "stg", "preprod", "nonprod", "preproduction", "nonproduction", "acceptance", "integration"),
    *("dev", "devel", "develop", "development", "local", "localhost", "debug"),
    *("test", "tests", "testing", "tst", "loadtest", "qa", "uat", "ci"),
    *("preview", "review", "pr", "sandbox", "demo"),
)
# Matches the separator in: pre-prod, non_production
_SEPARATOR_BEFORE_PROD = re.compile(r"(?<=pre|non)[^a-z](?=prod)")


def resolve_service_name(name: str, query: Query) -> str:
    """Return the service map's canonical name for `name`, which may be an alias that one source uses."""
    for service in query.service_map:
        if any(fnmatchcase(name.lower(), alias.lower()) for alias in (service.name, *service.aliases)):
            return service.name
    return name


def matches_service(name: str | None, query: Query) -> bool:
    """Return whether `service-filter` matches `name` or its canonical name. A missing name always matches."""
    if not name or not query.services:
        return True
    names = (name.lower(), resolve_service_name(name, query).lower())
    globs = [*query.services, *(resolve_service_name(glob, query) for glob in query.services)]
    return any(fnmatchcase(candidate, glob.lower()) for candidate in names for glob in globs)


def matches_environment(name: str | None, query: Query) -> bool:
    """Return whether `query` selects the environment `name`. By default, all but non-production ones match."""
    if not name:
        return True
    if not query.environment:
        return not is_non_production(name)
    name, selected = name.lower(), query.environment.lower()
    if name in PRODUCTION_NAMES and selected in PRODUCTION_NAMES:
        return True
    return fnmatchcase(name, selected)


@lru_cache(maxsize=256)
def is_non_production(name: str) -> bool:
    """Return True for `staging-2` and `pr-314`, but not for `us-east-1` or the ambiguous `dev-portal-prod`."""
    tokens = _tokenize_environment(name)
    return tokens.isdisjoint(PRODUCTION_NAMES) and not tokens.isdisjoint(NON_PRODUCTION_NAMES)


def _tokenize_environment(name: str) -> set[str]:
    return set(re.findall(r"[a-z]+", _SEPARATOR_BEFORE_PROD.sub("", name.lower())))


def format_no_data_warning(source: str, reason: NoDataReason) -> str:
    """Return the warning, with a hint, for a `source` that has no data for `reason`."""
    if reason == "filtered":
        return f"The filters excluded every event of the source {source}: check `service-filter` and `environment`."
    if reason == "unchanged":
        return f"The source {source} has no data: its files have not changed for a day. Check the job that writes them."
    return (
        f"The source {source} has no logs in the time range: "
        "check that logs reach it, and that its settings and query point to them."
    )
