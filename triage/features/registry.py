"""The step registry, and the engine's host, which runs nodes, queries the model and writes outputs."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from triage.agent.spending_limit import SpendingLimit
from triage.domain.agent import Limits, Prompt, Transcript
from triage.domain.tools import Json
from triage.engine import ModelQuestion, Node, NodeCall, NodeOutcome
from triage.engine.restrictions import Budget
from triage.errors import ConfigError
from triage.features import update_cases
from triage.features.autofix import analyze, create_pr, implement
from triage.features.commands import take_commands
from triage.features.gather import gather
from triage.features.investigation import investigate
from triage.features.notifications import notify
from triage.features.reviews import answer_reviews
from triage.features.tickets import create_issue, review_cases
from triage.runtime import prepare
from triage.runtime.agent_node import run_agent_node
from triage.runtime.context import RunContext
from triage.runtime.model_call import require_agent
from triage.runtime.step import Step

STEPS: Mapping[str, Step[Any]] = {
    "prepare": prepare.STEP,
    "gather": gather.STEP,
    "investigate": investigate.STEP,
    "create_issue": create_issue.CREATE_ISSUE,
    "skip": create_issue.SKIP,
    "analyze": analyze.STEP,
    "implement": implement.STEP,
    "create_pr": create_pr.STEP,
    "notify": notify.STEP,
    "review_cases": review_cases.STEP,
    "take_commands": take_commands.STEP,
    "answer_reviews": answer_reviews.STEP,
    "update_cases": update_cases.STEP,
}
_MAX_QUESTION_TURNS = 3


class TriageHost:
    def __init__(self, run: RunContext) -> None:
        self._run = run
        self.config_error: ConfigError | None = None  # some errors are detected only when a node runs

    def run_node(self, call: NodeCall) -> NodeOutcome:
        run = STEPS[call.node.uses].run if call.node.uses else run_agent_node
        try:
            return run(call, self._run)
        except ConfigError as error:
            self.config_error = error
            raise

    def ask_model(self, question: ModelQuestion) -> Json:
        return require_agent(self._run, f"A judge or plain-language edge of {question.node_id}").run(
            Prompt(question.system, question.prompt),
            (),
            question.schema,
            Limits(_MAX_QUESTION_TURNS, question.model, question.prefer_small_model, effort="low"),
            Transcript(usage=self._run.log.usage[question.node_id]),
        )

    def limit_spending(self, owner: str, budget: Budget | None) -> AbstractContextManager[None]:
        if budget is None:
            return nullcontext()
        return self._run.budget.apply_limit(SpendingLimit(owner, budget.tokens, budget.cost_usd))

    def write_outputs(self, node_id: str, node: Node, requests: list[Any]) -> list[Json]:
        write_results = self._run.gate.execute_requests(node_id, node.caps, requests, self._run.build_constraints(node))
        for write_result in write_results:
            self._run.log.log_progress(write_result.describe())
        results = [write_result.as_json() for write_result in write_results]
        return list(map(_convert_to_sweny_result, results)) if self._run.workflow.spec_version else results


def _convert_to_sweny_result(result: Json) -> Json:
    """Add the field names and status values that instructions written for SWEny expect in `result`."""
    status = "applied" if result["status"] == "filed" else result["status"]
    return result | {"ref": result["identifier"], "status": status}
