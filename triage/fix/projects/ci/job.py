"""A CI job, in the form that GitHub Actions and GitLab CI have in common."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from triage.sandbox.services import Service

DUMMY_SECRET = "sweny-test"


@dataclass(frozen=True)
class JobStep:
    script: str
    directory: str = "."
    env: Mapping[str, str] = field(default_factory=dict)
    uses_matrix: bool = False  # the matrix changes its script, so this job may run only a part of the tests


@dataclass
class Job:
    """One job, with one combination from its matrix."""

    file: str
    name: str
    image: str | None = None
    versions: dict[str, str] = field(default_factory=dict)  # by language or tool
    version_files: dict[str, str] = field(default_factory=dict)  # paths, by language or tool
    allows_failure: bool = False
    env: dict[str, str] = field(default_factory=dict)
    services: list[Service] = field(default_factory=list)
    steps: list[JobStep] = field(default_factory=list)
