"""Defines a skill's declaration, the context that it receives and the connection that it returns."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from triage.domain.clock import Deadline
from triage.domain.events import ServiceInfo
from triage.domain.options import Option, Settings
from triage.domain.protocols import CodeHost, Documents, Notifier, Source, Tracker
from triage.domain.tools import Tool
from triage.http import Api
from triage.redact import Redactor

Role = Literal["source", "tracker", "code_host", "notifier", "tools"]
RequiredOptions = Mapping[Role, tuple[tuple[Option[Any], ...], ...]]


@dataclass(frozen=True)
class SkillContext:
    settings: Settings
    deadline: Deadline
    redact: Redactor
    root: Path  # the working directory
    output_dir: Path
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    # the roles it was selected for
    roles: frozenset[Role] = frozenset({"source", "tracker", "code_host", "notifier"})
    # every connection's `hosts`, added after all are created
    link_hosts: set[str] = field(default_factory=set)
    warn: Callable[[str], None] = lambda _: None  # reports a service feature that was skipped
    services: tuple[ServiceInfo, ...] = ()  # the service map

    def create_api(self, name: str, base_url: str, hint: str, **details: Any) -> Api:
        return Api(name, base_url, self.deadline, self.redact, hint, **details)


@dataclass(frozen=True)
class Probe:
    """A check for `sweny check`. `run` writes nothing; it returns a status, or raises an error with a hint."""

    label: str
    run: Callable[[], str]


@dataclass(frozen=True)
class Connection:
    source: Source | None = None
    tracker: Tracker | None = None
    code_host: CodeHost | None = None
    notifier: Notifier | None = None
    documents: Documents | None = None
    tools: tuple[Tool, ...] = ()
    probes: tuple[Probe, ...] = ()
    hosts: tuple[str, ...] = ()  # links to these hosts are preserved in our output


@dataclass(frozen=True)
class Skill:
    """A service integration. Its module has no heavy top-level imports, and `connect` makes no request.

    `required_options` maps each supported role to alternative sets of options, any one of which is sufficient ("tools"
    is for a credential that serves no other role). A secret that belongs to no complete set is a configuration error.
    The sets in `required_options_if_named` apply only when the user names this provider.
    """

    id: str
    title: str
    options: tuple[Option[Any], ...]
    required_options: RequiredOptions
    connect: Callable[[SkillContext], Connection]
    required_options_if_named: RequiredOptions = field(default_factory=dict)
    aliases: tuple[str, ...] = ()  # other provider names, such as "github-issues"
    is_local: bool = False  # writes only to this machine
