"""Detects the CI environment."""

from collections.abc import Mapping


def is_github_job(env: Mapping[str, str]) -> bool:
    return env.get("GITHUB_ACTIONS") == "true"
