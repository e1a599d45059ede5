"""Runs a workflow. For each node: checks requirements, runs attempts and evals, writes outputs and selects an edge."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from triage.domain.agent import AgentError, BudgetError, CredentialError
from triage.domain.tools import Json, ToolCall
from triage.engine.host import Host, NodeCall, NodeOutcome, NodeResult, RunResult
from triage.engine.json_paths import find_failed_checks
from triage.engine.model import (
    Cascade,
    DocumentSource,
    Evaluator,
    Node,
    Reflection,
    Rule,
    Workflow,
    normalize_tool_name,
)
from triage.engine.model_advisor import ModelAdvisor
from triage.engine.routing import select_edge
from triage.errors import ConfigError, DeadlineError, TriageError

MAX_STEPS = 200
# set only by the engine, so a model cannot forge them
RESERVED_FIELDS = ("evals", "safe_outputs", "fail_soft")
_FATAL_ERRORS = (BudgetError, CredentialError, ConfigError, DeadlineError)  # `on_fail: continue` does not cover these
Emit = Callable[[str, Json], None]


def execute_workflow(
    workflow: Workflow, input: Json, host: Host, emit: Emit, *, dry_run: bool = False, result: RunResult | None = None
) -> RunResult:
    """Run `workflow` from its entry node, updating `result` as it progresses. A failed node fails the run."""
    result = result or RunResult()
    result.context = {"input": input}
    run = _Execution(workflow, host, emit, dry_run, result)
    emit("workflow:start", {"workflow": workflow.id, "name": workflow.name, "workflow_type": workflow.workflow_type})
    node_id: str | None = workflow.entry
    try:
        while node_id:
            result.failed_node = node_id  # cleared when the run succeeds
            run.visit_node(node_id, workflow.nodes[node_id])
            node_id = run.select_next_node(node_id)
        result.failed_node = next(iter(run.deferred_errors), None)
        if not run.deferred_errors:
            result.status = "success"
    except TriageError as error:
        result.error = str(error)
    finally:
        result.error = " ".join(filter(None, (*run.deferred_errors.values(), result.error))) or None
        emit("workflow:end", {"workflow": workflow.id, "status": result.status, "error": result.error})
    return result


@dataclass
class _Execution:
    workflow: Workflow
    host: Host
    emit: Emit
    dry_run: bool
    result: RunResult
    edge_counts: Counter[int] = field(default_factory=Counter)  # by the edge's id()
    judge_count: int = 0
    deferred_errors: dict[str, str] = field(default_factory=dict)  # of nodes with `on_fail: continue`, by id

    def visit_node(self, node_id: str, node: Node) -> None:
        """Run one node, record its result, and add its data to the context."""
        previous_visits = [step for step in self.result.steps if step["node"] == node_id]
        iteration = len(previous_visits) + 1
        step = {"node": node_id, "status": "failed", "iteration": iteration}
        self.result.steps.append(step)
        node_result = NodeResult()
        self.result.results[node_id] = node_result
        details = {"node": node_id, "name": node.name or node_id, "iteration": iteration}
        self.emit("node:enter", details)
        try:
            with self.host.limit_spending(f"the node {node_id}", node.budget):
                node_result.status = self.run_node(node_id, node, node_result)
        except TriageError as error:
            node_result.data["error"] = str(error)
            self.emit("node:exit", details | {"status": "failed", "error": str(error)})
            if node.on_fail == "halt" or isinstance(error, _FATAL_ERRORS):
                raise
            self.deferred_errors[node_id] = str(error)
            # Data that failed its evals must not reach later nodes.
            data = _build_default_fields(node) | {
                key: node_result.data[key] for key in ("evals", "error") if key in node_result.data
            }
        else:
            step["status"] = node_result.status
            self.emit("node:exit", details | {"status": node_result.status})
            self.deferred_errors.pop(node_id, None)  # a later visit in a cycle has succeeded
            data = node_result.data
        self.result.context.pop(node_id, None)  # so that the latest data comes last
        self.result.context[node_id] = data

    def run_node(self, node_id: str, node: Node, node_result: NodeResult) -> str:
        """Check the node's requirements, run it and write its outputs. Return its status."""
        if node.requires and (unmet_checks := find_failed_checks(node.requires, self.result.context)):
            reason = f"The node {node_id} has unmet requirements: {'; '.join(unmet_checks)}."
            if node.requires.on_fail == "fail":
                raise TriageError(reason)
            node_result.data = _build_default_fields(node) | {"skipped_reason": reason}
            self.warn(node_id, reason)
            return "skipped"
        try:
            outcome = self.run_with_retries(node_id, node, node_result)
        except AgentError as error:
            # `fail_soft` never applies once the node has produced output for its evals.
            if not node.fail_soft or "evals" in node_result.data or isinstance(error, BudgetError | CredentialError):
                raise
            node_result.data = _build_default_fields(node) | {"fail_soft": True, "error": str(error)}
            self.warn(node_id, str(error))
            return "success"
        if node.outputs or outcome.requests:
            node_result.data["safe_outputs"] = self.host.write_outputs(node_id, node, outcome.requests)
        return "success"

    def warn(self, node_id: str, message: str) -> None:
        self.emit("node:warning", {"node": node_id, "message": message})

    def run_with_retries(self, node_id: str, node: Node, node_result: NodeResult) -> NodeOutcome:
        """Run the node until an outcome passes every eval, and return it. Discard the output requests of failed
        attempts.
        """
        feedback = None
        attempt = 0
        while True:
            call = self.build_call(node_id, node, feedback)
            try:
                outcome = self.host.run_node(call)
            finally:
                node_result.tool_calls += call.calls
            node_result.data = {key: value for key, value in outcome.data.items() if key not in RESERVED_FIELDS}
            node_result.data |= _build_default_fields(node)
            failures = self.run_evals(call, outcome, node_result.data.get("evals", {}))
            if not failures:
                return outcome
            attempt += 1
            if not node.retry or attempt > node.retry.max:
                raise TriageError(f"The node {node_id} failed its evals, so no output was written: {failures}")
            self.emit("node:retry", {"node": node_id, "attempt": attempt, "reason": failures})
            advice = self.get_retry_advice(node.retry.instruction, failures, call, outcome)
            feedback = f"Your last attempt failed these checks, so no output was written: {failures}\n{advice}"

    def build_call(self, node_id: str, node: Node, feedback: str | None) -> NodeCall:
        """Build the input of one attempt at `node`."""
        rules, inherit_rules = _merge_sources(self.workflow.rules, node.rules)
        background, inherit_background = _merge_sources(self.workflow.context, node.context)
        context = dict(self.result.context)
        agent_results = {
            key: data for key, data in context.items() if key != "input" and not self.workflow.nodes[key].uses
        }
        if self.workflow.has_bounded_context:
            for key, data in agent_results.items():
                if (self.workflow.nodes[key].output or {}).get("properties"):
                    context[key] = agent_results[key] = _filter_declared_fields(self.workflow.nodes[key], data)
        # fields that a model added beyond its schema must not be mistaken for a step's result
        if node.uses:
            for key, data in agent_results.items():
                context[key] = _filter_declared_fields(self.workflow.nodes[key], data)
        return NodeCall(
            node_id,
            node,
            context,
            rules=rules,
            background=background,
            model=node.model or self.workflow.model,
            feedback=feedback,
            inherit_rules=inherit_rules,
            inherit_background=inherit_background,
            agent_results=agent_results,
        )

    def run_evals(self, call: NodeCall, outcome: NodeOutcome, eval_results: Json) -> str:
        """Fill in `eval_results` and return the failures as text. Skip the paid judges once an eval has failed."""
        failures: list[str] = []
        for evaluator in sorted(call.node.eval, key=lambda evaluator: evaluator.kind == "judge"):
            if evaluator.rule and evaluator.kind != "judge":
                calls = call.calls + outcome.alias_calls
                reason = "; ".join(
                    find_failed_checks(evaluator.rule, outcome.data) + _find_unmet_call_rules(evaluator.rule, calls)
                )
                passed = not reason
            elif failures:
                break
            else:
                passed, reason = self.run_judge(evaluator, call, outcome)
            eval_results[evaluator.name] = {"pass": passed, "reason": reason}
            if not passed:
                failures.append(f"[{evaluator.name}] {reason.rstrip('.')}.")
        return " ".join(failures)

    def run_judge(self, evaluator: Evaluator, call: NodeCall, outcome: NodeOutcome) -> tuple[bool, str]:
        if self.judge_count == self.workflow.judge_budget:
            raise TriageError(f"The eval {evaluator.name} would exceed judge_budget ({self.judge_count}): raise it.")
        self.judge_count += 1
        model = evaluator.model or call.node.judge_model or self.workflow.judge_model
        return ModelAdvisor(self.host, call.id, model).judge_outcome(evaluator, call, outcome)

    def get_retry_advice(
        self, instruction: str | Reflection | None, failures: str, call: NodeCall, outcome: NodeOutcome
    ) -> str:
        if isinstance(instruction, Reflection):
            try:
                return ModelAdvisor(self.host, call.id, call.model).generate_advice(
                    instruction.reflect, failures, call, outcome
                )
            except BudgetError, CredentialError:
                raise
            except AgentError as error:
                self.warn(call.id, f"Retrying without advice. {error}")
        if isinstance(instruction, str):
            return instruction
        return "Fix these failures."

    def select_next_node(self, node_id: str) -> str | None:
        """Return the id of the node that follows `node_id`, or None to end the run."""
        workflow = self.workflow
        edges = [edge for edge in workflow.edges if edge.from_ == node_id]
        edges = [edge for edge in edges if self.edge_counts[id(edge)] != edge.max_iterations]
        if self.dry_run and any(edge.when for edge in edges):
            return None
        advisor = ModelAdvisor(self.host, node_id, workflow.nodes[node_id].model or workflow.model)
        edge = select_edge(edges, workflow, self.result.context, advisor)
        if edge is None:
            return None
        if len(self.result.steps) == MAX_STEPS:
            raise TriageError(f"The run reached the limit of {MAX_STEPS} steps: lower max_iterations on its loops.")
        self.edge_counts[id(edge)] += 1
        if edge.condition:
            reason = edge.condition
        elif len(edges) == 1:
            reason = "only path"
        else:
            reason = "no condition held"
        self.result.edges.append({"from": node_id, "to": edge.to, "reason": reason})
        self.emit("route", {"node": node_id} | self.result.edges[-1])
        return edge.to


def _build_default_fields(node: Node) -> Json:
    """Return the initial values of the engine's fields, so that an edge condition can always read them."""
    evals = {evaluator.name: {"pass": False, "reason": "not checked"} for evaluator in node.eval}
    defaults = {"evals": evals, "safe_outputs": [], "fail_soft": False}
    return {name: defaults[name] for name in node.added_fields if name in defaults}


def _filter_declared_fields(node: Node, data: Json) -> Json:
    names = (*(node.output or {}).get("properties", ()), *node.added_fields)
    return {name: value for name, value in data.items() if name in names}


def _merge_sources(*levels: Cascade | None) -> tuple[tuple[DocumentSource, ...], bool]:
    """Return the merged documents of the workflow and the node, and whether the run's documents are inherited."""
    sources: list[DocumentSource] = []
    inherit = True
    for level in filter(None, levels):
        if level.only:
            sources = []
            inherit = False
        sources += level.sources
    return tuple(sources), inherit


def _find_unmet_call_rules(rule: Rule, calls: list[ToolCall]) -> list[str]:
    """Return a message for each tool call requirement of `rule` that `calls` does not meet."""
    called_tools = {call.tool for call in calls}
    successful_tools = {call.tool for call in calls if call.ok}
    failures = []
    for tool in map(normalize_tool_name, rule.all_tools_called):
        if tool not in successful_tools:
            failures.append(f"{tool} must be called successfully")
    alternatives = [normalize_tool_name(tool) for tool in rule.any_tool_called]
    if alternatives and successful_tools.isdisjoint(alternatives):
        failures.append(f"one of {', '.join(alternatives)} must be called successfully")
    for tool in map(normalize_tool_name, rule.no_tool_called):
        if tool in called_tools:
            failures.append(f"{tool} must not be called")
    return failures
