"""Scripts for agent nodes, judges and routers, and helpers that write and run a workflow file."""

import json
import re
from itertools import pairwise

import yaml

from tests.e2e import app
from tests.e2e.scripted_model import ScriptedModel
from tests.fakes.model import call, submit


def get_node_name(turn):
    """Return the name of the agent node that sent `turn`, or else the kind of engine request."""
    if match := re.search(r'You are the step "(.*?)"', turn.system):
        return match[1]
    return next(field for field in ("choice", "verdict", "advice") if field in turn.schema["properties"])


def parse_context(turn):
    return json.loads(re.search(r"(?s)<data>\n(.*)\n</data>", turn.prompt)[1])


def emit_output(type, **fields):
    return call("emit_output", type=type, **fields)


def fix_with_assertion(turn):
    """Return a fix whose test fails on an assertion, which a bug without a stack trace requires."""
    assert "must fail on an assertion" in turn.prompt
    edit, _, submission = ScriptedModel().implement(turn)
    check = 'try: greet({})\n        except KeyError: self.fail("No greeting")\n'
    content = app.TEST["content"].replace("self.assertEqual", f"{check}        self.assertEqual")
    return [edit, call("write_file", path=app.TEST["path"], content=content), submission]


def script_nodes(e2e, replies):
    """Install `replies` as the model's script, and return a dict that collects the turns by node name.

    `replies` maps a node name to a function of the turn or to a list of tool calls. A list without a submission is
    followed by an empty one.
    """
    turns = {}

    def respond(turn):
        name = get_node_name(turn)
        turns.setdefault(name, []).append(turn)
        reply = replies.get(name, [])
        if callable(reply):
            return reply(turn)
        submissions = [tool_call for tool_call in reply if tool_call.name == "submit_result"]
        tool_calls = [tool_call for tool_call in reply if tool_call not in submissions]
        return tool_calls if tool_calls and turn.number == 1 else submissions or [submit()]

    e2e.script.other = respond
    return turns


def write_workflow(e2e, nodes, edges=None, **fields):
    """Write a workflow file and return its name. Nodes are named by id, and run in order unless `edges` is set."""
    nodes = {id: node if "uses" in node else {"name": id, "instruction": "Do it."} | node for id, node in nodes.items()}
    ids = list(nodes)
    edges = [{"from": a, "to": b} for a, b in pairwise(ids)] if edges is None else edges
    document = {"id": "w", "name": "W", "entry": ids[0], "nodes": nodes, "edges": edges} | fields
    (e2e.repo / "w.yml").write_text(yaml.safe_dump(document, sort_keys=False))
    return "w.yml"


def run_workflow_file(e2e, file, *args, **options):
    return e2e.run_command("workflow", "run", file, "--json", *args, **options)
