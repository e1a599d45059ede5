"""A catalog, a scripted host and workflow builders for the engine's tests."""

from contextlib import nullcontext

import yaml

from triage.engine import Catalog, NodeOutcome, SkillInfo, StepInfo, check_workflow, execute_workflow
from triage.yamlfile import load_yaml

CATALOG = Catalog(
    steps={
        "gather": StepInfo(fields=("groups",)),
        "investigate": StepInfo(("groups",), ("findings", "novel_count", "highest_severity"), calls_model=True),
        "create_issue": StepInfo(("findings",), ("fixable_count",), outputs=("issue", "comment")),
        "notify": StepInfo(access="write"),
    },
    skills={
        "github": SkillInfo({"github_create_issue": "issue", "github_create_pr": "pr"}),
        "slack": SkillInfo({"slack_send_message": None}),
        "sentry": SkillInfo({}),
    },
)


def build_node(*fields, **keys):
    output = {"output": {"type": "object", "properties": {name: {} for name in fields}}} if fields else {}
    return {"name": "A node", "instruction": "Do it.", "permissions": "read"} | output | keys


def build_edge(source, target, expr=None, **keys):
    return {"from": source, "to": target} | ({"when": {"expr": expr}} if expr else {}) | keys


def build_document(nodes, edges=(), **keys):
    return {"id": "w", "name": "W", "entry": next(iter(nodes)), "nodes": nodes, "edges": list(edges)} | keys


def validate_document(data):
    text = data if isinstance(data, str) else yaml.safe_dump(data, sort_keys=False)
    return check_workflow(load_yaml(text, "w.yml"), CATALOG)


def build_workflow(nodes, edges=(), **keys):
    validation = validate_document(build_document(nodes, edges, **keys))
    assert validation.workflow, validation.render()
    return validation.workflow


class ScriptedHost:
    """Returns each node's replies in order, repeating the last. A reply is data, an outcome, error or function."""

    def __init__(self, model_responses=(), **replies):
        self.replies, self.model_responses = replies, list(model_responses)
        self.calls, self.questions, self.written_outputs, self.events = [], [], [], []

    def run_node(self, call):
        self.calls.append(call)
        queue = self.replies.get(call.id, [{}])
        reply = queue.pop(0) if len(queue) > 1 else queue[0]
        reply = _return_or_raise(reply(call) if callable(reply) else reply)
        return reply if isinstance(reply, NodeOutcome) else NodeOutcome(reply)

    def ask_model(self, question):
        self.questions.append(question)
        return _return_or_raise(self.model_responses.pop(0))

    def limit_spending(self, owner, budget):
        return nullcontext()

    def write_outputs(self, node_id, node, requests):
        self.written_outputs += requests
        return [{"identifier": f"#{request}"} for request in requests]

    def run(self, workflow, run_input=None, **options):
        return execute_workflow(workflow, run_input or {}, self, lambda *event: self.events.append(event), **options)

    @property
    def visited_nodes(self):
        return [call.id for call in self.calls]


def _return_or_raise(reply):
    if isinstance(reply, BaseException):
        raise reply
    return reply
