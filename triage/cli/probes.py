"""Probes every dependency of a run, without writing."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from triage import preflight
from triage.cli.check_fixes import check_fixes
from triage.cli.probe_result import ProbeResult
from triage.domain import general_options
from triage.domain.options import Settings
from triage.domain.protocols import Reviews
from triage.domain.run_log import RunLog
from triage.domain.text import pluralize
from triage.errors import ConfigError, ServiceError, TriageError
from triage.logs.selection import format_no_data_warning
from triage.runtime.context import RunContext
from triage.runtime.prepare import load_run_documents
from triage.skills.base import Probe
from triage.startup import Startup
from triage.threads import map_concurrently

_DEFAULT_TIMEOUT = "2m"  # an interactive check should not wait for a rate limit to reset
_SETUP = "Setup"
_FIND_EVENTS = "find events"


class DegradedError(TriageError):
    """A run would continue with reduced functionality."""


def run_all_probes(settings: Settings, *, fixes: bool) -> list[ProbeResult]:
    """Run every probe and return the results. Raise only if `settings` are too invalid to reach any service."""
    if not fixes:
        default_values = {general_options.TIMEOUT.name: general_options.TIMEOUT.parse(_DEFAULT_TIMEOUT)}
        settings = replace(settings, values={**default_values, **settings.values})
    with ExitStack() as cleanup:
        startup = Startup(settings, RunLog(), cleanup)
        try:
            run = startup.build_run_context(is_check=True)
        except TriageError as error:
            results = _run_concurrently(_build_skill_probes(startup, None))
            results.append(ProbeResult(_SETUP, "start a run", "failed", str(error)))
        else:
            results = _run_concurrently(_build_skill_probes(startup, run) | _build_general_probes(run))
            if run.agent or fixes:
                results += check_fixes(run, run_commands=fixes)
    return [replace(result, detail=startup.context.redact(result.detail)) for result in _deduplicate_failures(results)]


def _deduplicate_failures(results: list[ProbeResult]) -> list[ProbeResult]:
    """Drop failures with a repeated detail: one invalid token fails many probes with the same hint."""
    unique_results = []
    seen_details = set()
    for result in results:
        if result.status in ("ok", "untried") or result.detail not in seen_details:
            unique_results.append(result)
        seen_details.add(result.detail)
    return unique_results


def _run_concurrently(subjects: dict[str, Sequence[Probe]]) -> list[ProbeResult]:
    by_subject = map_concurrently(lambda pair: _probe_subject(*pair), list(subjects.items()))
    return [result for results in by_subject for result in results]


def _probe_subject(subject: str, probes: Sequence[Probe]) -> list[ProbeResult]:
    results: list[ProbeResult] = []
    for probe in probes:
        if probe.label == _FIND_EVENTS and any(result.status == "failed" for result in results):
            continue
        try:
            results.append(ProbeResult(subject, probe.label, "ok", probe.run()))
        except DegradedError as error:
            results.append(ProbeResult(subject, probe.label, "warning", str(error)))
        except TriageError as error:
            results.append(ProbeResult(subject, probe.label, "failed", str(error)))
    return results


def _build_skill_probes(startup: Startup, run: RunContext | None) -> dict[str, Sequence[Probe]]:
    subjects: dict[str, Sequence[Probe]] = {}
    for choice in startup.choices:
        probes = list(startup.connections[choice.skill.id].probes)
        if run and choice.skill.id in run.sources:
            probes.append(Probe(_FIND_EVENTS, partial(_probe_events, run, choice.skill.id)))
        roles = ", ".join(choice.roles).replace("_", " ")
        subjects[f"{choice.skill.title}: {roles} ({choice.reason})"] = probes
    return subjects


def _probe_events(run: RunContext, source: str) -> str:
    """Run the sweep's query, because a valid credential is not enough if the filters exclude every event."""
    result = run.sources[source].fetch(run.query)
    if result.no_data_reason:
        raise DegradedError(format_no_data_warning(source, result.no_data_reason))
    return "the sweep's query succeeded"


def _build_general_probes(run: RunContext) -> dict[str, Sequence[Probe]]:
    """Return the probes that are not specific to a skill, by subject."""
    node_skills = [name for node in run.workflow.nodes.values() for name in node.skills if name in run.skills.custom]
    servers = [
        name for name in dict.fromkeys((*run.skills.global_servers, *node_skills)) if run.skills.custom[name].server
    ]
    return {
        "Model": [Probe("send a request", run.agent.probe if run.agent else _warn_no_model)],
        "MCP servers": [Probe(name, partial(_probe_server, run, name)) for name in servers],
        "Repository": list(_build_repository_probes(run)),
        _SETUP: [
            Probe("workflow", partial(_probe_workflow, run)),
            Probe("privacy", partial(_probe_privacy, run)),
        ],
    }


def _warn_no_model() -> str:
    raise DegradedError("There is no model, so errors are judged by rules and no fix is written: set a model's key.")


def _probe_server(run: RunContext, name: str) -> str:
    offered, withheld = run.skills.servers.list_tools(run.skills.custom[name], read_only=True)
    if withheld:
        raise DegradedError(" ".join(withheld))
    return pluralize(len(offered), "read tool")


def _build_repository_probes(run: RunContext) -> Iterator[Probe]:
    yield Probe("read memory", partial(_probe_memory, run))
    if run.code_host.can_push or run.settings.get(general_options.MEMORY) == "git":
        yield Probe("push to origin", partial(_probe_push, run))
    if run.code_host.reviews and run.agent and run.uses_step("answer_reviews"):
        yield Probe("read the checks of PRs", partial(_probe_checks, run.code_host.reviews))


def _probe_checks(reviews: Reviews) -> str:
    try:
        return reviews.probe_checks()
    except ServiceError as error:
        raise DegradedError(f"A check that fails on a PR of sweny's will not be repaired. {error}") from error


def _probe_memory(run: RunContext) -> str:
    run.ticket_index.memory.load()
    if run.log.warnings:
        raise DegradedError(" ".join(run.log.warnings))
    return "readable"


def _probe_push(run: RunContext) -> str:
    if run.workspace.origin is None:
        raise ConfigError("There is no git repository here: run this in a clone.")
    # Dry-run the deletion of an unused ref: the server checks access and receives no data.
    run.workspace.origin.push("", "refs/sweny/check", "--dry-run")
    return "allowed"


def _probe_workflow(run: RunContext) -> str:
    preflight.check_setup(run)
    templates = filter(None, map(run.settings.get, (general_options.ISSUE_TEMPLATE, general_options.PR_TEMPLATE)))
    documents = [*load_run_documents("rules", run.input, run), *load_run_documents("context", run.input, run)]
    document_count = len([*documents, *map(run.library.load, templates), *preflight.resolve_sources(run)])
    return f"{run.workflow.name}, with {pluralize(document_count, 'document')}"


def _probe_privacy(run: RunContext) -> str:
    preflight.check_public_exposure(run)
    return "allow-public is set" if run.settings[general_options.ALLOW_PUBLIC] else "nothing would be public"
