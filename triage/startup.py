"""Builds a `RunContext` from the settings, for a run, `sweny check` and `sweny memory`.

This module makes no network request. `preflight` has the checks that can then reject the run.
"""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from triage import agent
from triage.agent.options import MAX_DAILY_COST
from triage.domain import general_options
from triage.domain.agent import Agent
from triage.domain.ci_environment import is_github_job
from triage.domain.clock import Deadline
from triage.domain.options import Settings
from triage.domain.protocols import CodeHost
from triage.domain.run_log import RunLog
from triage.domain.tools import Json
from triage.engine import Catalog, SkillInfo, Workflow, load_workflow, resolve_input
from triage.errors import ConfigError
from triage.features.commands.pending import CommandListener
from triage.features.registry import STEPS
from triage.features.reviews.writer import PullRequestUpdater
from triage.fix.workspace import Workspace
from triage.git.repository import Checkout
from triage.http import get_origin
from triage.memory.cost_ledger import DailyCostLedger
from triage.memory.stores import FileStore, GitStore, MemoryStore
from triage.memory.ticket_index import TicketIndex
from triage.memory.transaction import Memory
from triage.outputs.emit import TOOL_ALIASES
from triage.outputs.gate import Gate
from triage.outputs.pull_requests import PullRequestPolicy, PullRequestWriter
from triage.outputs.requests import TextSanitizer
from triage.outputs.routing import OwnerRouter
from triage.outputs.staging import get_staging_reason
from triage.outputs.tickets import TicketWriter
from triage.runtime.context import RunContext, Skills, WorkflowFile
from triage.service_map import read_service_map
from triage.settings import build_query, build_redactor
from triage.skills import notifiers, registry
from triage.skills.base import Connection, Role, SkillContext
from triage.skills.custom import skill_files
from triage.skills.custom.documents import DocumentLoader
from triage.skills.custom.mcp import McpServerPool
from triage.skills.trackers import github
from triage.workflows import BUILT_IN_WORKFLOWS, get_workflow_name_error, resolve_workflow_path

# Matches: git@github.com:acme/shop.git and https://github.com/acme/shop
_REMOTE_URL = re.compile(
    r"""(?:\w+://)? (?:[^@/]+@)?
        (?P<host>[^:/]+) (?::\d+)?
        [:/] (?P<repository>[\w-]+/[\w.-]+?) (?:\.git)? /?""",
    re.VERBOSE,
)


class Startup:
    """Constructs and connects the objects that a run needs."""

    def __init__(self, settings: Settings, run_log: RunLog, cleanup: ExitStack) -> None:
        """Connect the enabled skills. Raise `ConfigError` if a provider is unknown or incompletely configured."""
        redact = build_redactor(settings)
        deadline = Deadline(settings[general_options.TIMEOUT].total_seconds())
        self._checkout = Checkout.find(Path.cwd(), deadline, redact)
        self._root = self._checkout.root if self._checkout else Path.cwd()
        self._run_log = run_log
        self._cleanup = cleanup
        self.settings = _infer_repository(settings, self._checkout)
        output_dir = Path.cwd() / Path(settings[general_options.OUTPUT_DIR]).expanduser()
        self.context = SkillContext(
            self.settings, deadline, redact, Path.cwd(), output_dir, dict(os.environ), warn=run_log.log_warning
        )
        self.context = replace(self.context, services=read_service_map(self.settings, self._root))
        self.choices = registry.select_skills(self.settings)
        self.connections: dict[str, Connection] = {}  # by the skill's id
        for choice in self.choices:
            connection = choice.skill.connect(replace(self.context, roles=frozenset(choice.roles)))
            self.connections[choice.skill.id] = connection
            self.context.link_hosts.update(connection.hosts)

    def build_run_context(self, *, is_check: bool = False) -> RunContext:
        """Load and validate the workflows, and build the context that their nodes receive.

        With `is_check`, model requests reserve no spending, as in a preview.
        """
        settings = self.settings
        context = self.context
        path, workflow_input = _resolve_workflow_and_input(settings)
        if path in BUILT_IN_WORKFLOWS.values():  # built-in workflows name no custom skill, so skip SKILL.md discovery
            custom_skills = skill_files.load_configured_servers(settings, context.env)
        else:
            custom_skills = load_custom_skills(self._root, context.env, settings)
        workflows, warnings = _load_workflows(path, build_catalog(custom_skills))
        workflow = workflows[0].workflow
        if not general_options.is_preview(settings) and (reason := _find_staging_reason(workflows, context.env)):
            warnings.append(f"This run is staged and writes nothing: {reason}.")
            settings = self.settings = _override_setting(settings, general_options.STAGE.name, True, "safe_outputs")
        is_previewing = general_options.is_preview(settings)
        ticket_index = self.open_ticket_index(writable=not is_previewing)
        spending = DailyCostLedger(ticket_index.memory, settings[MAX_DAILY_COST], is_preview=is_previewing or is_check)
        budget = agent.RunBudget(settings, spending)
        query = build_query(settings, use_time_range=True, root=self._root)
        if self._checkout:
            query = replace(query, repository_files=self._checkout.tree.list_files)
        readers = [connection.documents for connection in self.connections.values() if connection.documents]
        return RunContext(
            workflows=workflows,
            workflow_warnings=warnings,
            input=resolve_input(workflow, workflow_input),
            settings=settings,
            env=context.env,
            deadline=context.deadline,
            redact=context.redact,
            log=self._run_log,
            query=query,
            sources=self._get_providers("source"),
            notifiers=self._get_providers("notifier"),
            code_host=self._code_host,
            ticket_index=ticket_index,
            gate=self._build_gate(workflows, ticket_index, staged=is_previewing),
            workspace=self._workspace,
            skills=self._build_skills(workflows, custom_skills),
            library=DocumentLoader(context, readers, self._root),
            agent=self._build_agent(workflows, budget, is_previewing=is_previewing),
            budget=budget,
            spending=spending,
            job_url=_get_job_url(context.env),
        )

    def open_ticket_index(self, *, writable: bool) -> TicketIndex:
        (tracker,) = self._get_providers("tracker").values()
        memory = Memory(self._build_memory_store(), self._run_log.log_warning, writable=writable)
        return TicketIndex(tracker, memory, [CommandListener()])

    def build_ticket_writer(self, ticket_index: TicketIndex, *, staged: bool) -> TicketWriter:
        labels = self.settings.get(general_options.ISSUE_LABELS) or ()
        reopen_grace = self.settings[general_options.REOPEN_GRACE]
        return TicketWriter(ticket_index, self._safe_text, self._router, labels, reopen_grace, staged=staged)

    def _get_providers(self, role: Role) -> dict[str, Any]:
        """Return the objects that implement `role`, by skill id."""
        providers = {}
        for choice in self.choices:
            provider = getattr(self.connections[choice.skill.id], role)
            if provider and role in choice.roles:
                providers[choice.skill.id] = provider
        return providers

    def _is_local(self, role: Role) -> bool:
        return all(choice.skill.is_local for choice in self.choices if role in choice.roles)

    @property
    def _code_host(self) -> CodeHost:
        code_host: CodeHost = self._get_providers("code_host").popitem()[1]
        return code_host

    @property
    def _safe_text(self) -> TextSanitizer:
        return TextSanitizer(self.context.redact, self.context.link_hosts)

    @cached_property
    def _workspace(self) -> Workspace:
        context = self.context
        workspace = Workspace(
            self._checkout, self._code_host, self.settings, context.env, context.deadline, context.redact
        )
        return self._cleanup.enter_context(closing(workspace))

    @property
    def _tracker_is_code_host(self) -> bool:
        return self._get_providers("tracker").keys() == self._get_providers("code_host").keys()

    @cached_property
    def _router(self) -> OwnerRouter:
        (tracker,) = self._get_providers("tracker").values()
        is_enabled = self.settings[general_options.ASSIGN] != "none"
        return OwnerRouter(
            self._workspace,
            self._code_host,
            tracker,
            self._run_log,
            is_enabled=is_enabled,
            tracker_is_code_host=self._tracker_is_code_host,
        )

    def _build_memory_store(self) -> MemoryStore:
        # A job's files are discarded before the next sweep. So are local tickets, and their memory must not persist.
        defaults_to_git = is_github_job(self.context.env) and not self._is_local("tracker")
        store_kind = self.settings.get(general_options.MEMORY)
        if store_kind == "git" or (store_kind is None and defaults_to_git):
            if self._workspace.origin:
                return GitStore(self._workspace.origin)
            if store_kind:
                raise ConfigError("memory is git, but there is no git repository here: run in a clone, or use file.")
        return FileStore(self.context.output_dir, self.context.deadline)

    def _build_gate(self, workflows: Sequence[WorkflowFile], ticket_index: TicketIndex, *, staged: bool) -> Gate:
        tickets = self.build_ticket_writer(ticket_index, staged=staged)
        policy = PullRequestPolicy(
            labels=self.settings[general_options.PR_LABELS],
            auto_merge=self.settings[general_options.REVIEW_MODE] == "auto",
            staged=staged,
            shares_numbers=self._tracker_is_code_host,
            max_open=self.settings[general_options.MAX_OPEN_PRS],
            again=self.settings[general_options.AGAIN],
        )
        pull_request_writer = PullRequestWriter(
            self._code_host,
            ticket_index,
            tickets,
            self._workspace,
            self._safe_text,
            self._router,
            self._run_log,
            policy,
        )
        updater = PullRequestUpdater(self._code_host, ticket_index, self._workspace, self._safe_text, staged=staged)
        limits = workflows[0].workflow.safe_outputs
        allowed = set(limits.allow)
        if "pr" in allowed and any("pr_update" in file.workflow.safe_outputs.allow for file in workflows):
            allowed.add("pr_update")  # a later workflow may update the PRs that the first one may open
        return Gate(tickets, pull_request_writer, [updater], self._run_log, limits.max, allowed)

    def _build_skills(
        self, workflows: Sequence[WorkflowFile], custom_skills: Mapping[str, skill_files.CustomSkill]
    ) -> Skills:
        context = self.context
        names: dict[str, tuple[str, ...]] = {}
        for choice in self.choices:
            for name in (choice.skill.id, *choice.skill.aliases):
                names[name] = (*names.get(name, ()), choice.skill.id)
        custom = dict(custom_skills)
        referenced_skills: set[str] = set()
        for file in workflows:
            for name, skill in file.workflow.skills.items():
                definition = skill.model_dump(exclude_defaults=True)
                custom[name] = skill_files.parse_inline_skill(name, definition, context.env, self.settings)
            referenced_skills.update(*(node.skills for node in file.workflow.nodes.values()))
        configured_servers = self.settings.get(skill_files.SERVERS) or ()
        return Skills(
            choices=self.choices,
            built_in=self.connections,
            ids_by_name=names,
            custom=custom,
            global_servers=tuple(name for name in configured_servers if name not in referenced_skills),
            servers=self._cleanup.enter_context(closing(McpServerPool(context.deadline, context.redact, context.env))),
        )

    def _build_agent(
        self, workflows: Sequence[WorkflowFile], budget: agent.RunBudget, *, is_previewing: bool
    ) -> Agent | None:
        """Return the agent, or None to use heuristics.

        Heuristics replace a missing API key only if the run writes to no remote tracker or notifier.
        """
        settings = self.settings
        context = self.context
        needed_by = next(filter(None, (_describe_model_requirement(file.workflow) for file in workflows)), None)
        if settings.get(agent.AGENT) == "none":
            if needed_by:
                raise ConfigError(f"{needed_by} needs a model, but agent is none: set an API key and unset agent.")
            return None
        is_model_selected = settings.is_set(agent.AGENT) or agent.has_credential(settings)
        if needed_by and not is_model_selected:
            raise ConfigError(f"{needed_by} needs a model: set ANTHROPIC_API_KEY, or another model's key.")
        if not (is_model_selected or settings.is_set(agent.MODEL)):
            has_no_remote_writes = is_previewing or (self._is_local("tracker") and self._is_local("notifier"))
            nodes = workflows[0].workflow.nodes.values()
            can_use_model = any(STEPS[node.uses].calls_model for node in nodes if node.uses)
            if has_no_remote_writes or not can_use_model:
                return None
        transcript = agent.TranscriptFile(context.output_dir, self._run_log, context.redact)
        return agent.create_agent(settings, context.env, context.deadline, context.redact, budget, transcript)


def load_custom_skills(root: Path, env: Mapping[str, str], settings: Settings) -> dict[str, skill_files.CustomSkill]:
    """Load the user's SKILL.md files and configured MCP servers, by name."""
    skills = skill_files.discover_skills(root, env, settings)
    if Path.cwd() != root:
        skills |= skill_files.discover_skills(Path.cwd(), env, settings)
    return skills | skill_files.load_configured_servers(settings, env)


def build_catalog(custom_skills: Mapping[str, skill_files.CustomSkill]) -> Catalog:
    """Build the catalog of the steps and skills that a workflow may reference."""
    built_in: list[str] = []
    for skill in registry.SKILLS:
        built_in += [skill.id, *skill.aliases]
    skills = {}
    for name in (*built_in, *custom_skills):
        tool_aliases = {tool: kind for tool, (kind, _) in TOOL_ALIASES.get(name, {}).items()}
        write_tools = dict.fromkeys(notifiers.WRITE_TOOLS.get(name, ()))
        problem = custom_skills[name].problem if name in custom_skills else None
        skills[name] = SkillInfo(tool_aliases | write_tools, problem)
    return Catalog({name: step.info for name, step in STEPS.items()}, skills)


def _load_workflows(first_path: Path, catalog: Catalog) -> tuple[list[WorkflowFile], list[str]]:
    """Load the workflow at `first_path` and each one that `then` leads to. Return them and their warnings."""
    paths = [first_path]
    workflows = []
    warnings = []
    for path in paths:  # the loop appends to `paths`
        directory = path.absolute().parent
        validation = load_workflow(
            path, replace(catalog, find_workflow_error=partial(get_workflow_name_error, directory=directory))
        )
        assert validation.workflow
        workflows.append(WorkflowFile(validation.workflow, directory))
        warnings += validation.format_lines()
        if name := validation.workflow.then:
            next_path = resolve_workflow_path(name, directory)
            if any(next_path.samefile(previous_path) for previous_path in paths):
                raise ConfigError(f"{path}: then leads back to {name}, so the run would never end: remove it.")
            paths.append(next_path)
    return workflows, warnings


def _resolve_workflow_and_input(settings: Settings) -> tuple[Path, Json]:
    workflow_input = dict(settings.get(general_options.INPUT) or {})
    default = "triage"
    if issue := settings.get(general_options.ISSUE):
        workflow_input["issue"] = issue
        default = "implement"
    path = resolve_workflow_path(settings.get(general_options.WORKFLOW) or default)
    if issue and path not in BUILT_IN_WORKFLOWS.values():
        workflow_input.setdefault("issueIdentifier", issue)  # SWEny's name for this input
    return path, workflow_input


def _infer_repository(settings: Settings, checkout: Checkout | None) -> Settings:
    """Default `repository` to the origin remote's, but only if the remote is on the configured GitHub host."""
    if settings.is_set(general_options.REPOSITORY) or checkout is None:
        return settings
    remote = _REMOTE_URL.fullmatch(checkout.origin or "")
    if not remote or remote["host"].lower().removeprefix("ssh.") != get_origin(github.resolve_urls(settings)[0])[1]:
        return settings
    return _override_setting(settings, general_options.REPOSITORY.name, remote["repository"], "the origin remote")


def _override_setting(settings: Settings, name: str, value: Any, source: str) -> Settings:
    return Settings({**settings.values, name: value}, {**settings.origins, name: source})


def _find_staging_reason(workflows: Sequence[WorkflowFile], env: Mapping[str, str]) -> str | None:
    return next(filter(None, (get_staging_reason(file.workflow.safe_outputs, env) for file in workflows)), None)


def _describe_model_requirement(workflow: Workflow) -> str | None:
    """Describe the first part of `workflow` that requires a model, or return None."""
    for name, node in workflow.nodes.items():
        if node.uses == "analyze":
            return "Fixing a ticket"
        if node.uses is None or any(evaluator.kind == "judge" for evaluator in node.eval):
            return f"The node {name}"
    natural_language_edges = [edge for edge in workflow.edges if isinstance(edge.when, str)]
    return f"The plain-language edge from {natural_language_edges[0].from_}" if natural_language_edges else None


def _get_job_url(env: Mapping[str, str]) -> str | None:
    server, repository, run_id = (env.get(f"GITHUB_{name}") for name in ("SERVER_URL", "REPOSITORY", "RUN_ID"))
    return f"{server}/{repository}/actions/runs/{run_id}" if server and repository and run_id else None
