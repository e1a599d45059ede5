"""A harness that builds an agent from environment variables, as a run does."""

from contextlib import nullcontext
from dataclasses import dataclass, field

from tests.fakes.model import call
from triage.agent import OPTIONS, RunBudget, TranscriptFile, create_agent
from triage.agent.options import MAX_DAILY_COST
from triage.domain.agent import Limits, Prompt, Transcript
from triage.domain.clock import Deadline, now
from triage.domain.options import Settings
from triage.domain.tools import Tool, build_parameter_schema
from triage.memory.cost_ledger import DailyCostLedger
from triage.memory.transaction import Memory
from triage.redact import Redactor

SCHEMA = build_parameter_schema({"cause": "string"})
SECRET = "hunter2-" + 'very"secret'


def parse_settings(env):
    return Settings(
        {
            option.name: option.parse(env[name])
            for option in OPTIONS
            for name in reversed(option.variables)
            if name in env
        }
    )


class InProcessStore:
    location = "this process"
    text = None

    def read(self):
        return self.text

    def compare_and_swap(self, text):
        self.text = text
        return True

    def lock(self):
        return nullcontext(True)


def open_memory(spent_today=0.0):
    memory = Memory(InProcessStore(), print, writable=True)
    memory.change(lambda document: document.spending.update({now().date(): spent_today}))
    return memory


def create_budget(env, memory=None):
    settings = parse_settings(env)
    return RunBudget(settings, DailyCostLedger(memory or open_memory(), settings[MAX_DAILY_COST]))


def build_tool(name, run, access="read", **fields):
    return Tool(name, f"The {name} tool.", build_parameter_schema(fields), run, access, "Name fewer lines.")


def build_script(*responses):
    """Return a model script that gives `responses` in order, and then repeats the last."""
    queue = list(responses)
    return lambda turn: queue.pop(0) if len(queue) > 1 else queue[0]


@dataclass
class AgentHarness:
    env: dict
    timeout_seconds: float = 600
    spent_today: float = 0.0
    transcript_file: TranscriptFile | None = None
    transcript: Transcript = field(default_factory=Transcript)

    def __post_init__(self):
        settings = parse_settings(self.env)
        self.memory = open_memory(self.spent_today)
        self.budget = create_budget(self.env, self.memory)
        self.agent = create_agent(
            settings, self.env, Deadline(self.timeout_seconds), Redactor([SECRET]), self.budget, self.transcript_file
        )

    def run(self, *tools, schema=SCHEMA, user="Why did it fail?", review=None, turns=10, **limits):
        prompt = Prompt("You find causes.", user)
        return self.agent.run(prompt, tools, schema, Limits(turns, **limits), self.transcript, review)


def assert_sweep_opens_proven_pr(e2e):
    """Run a sweep through the installed command. The model reads one file, so that a request includes history."""
    original_investigate = e2e.script.investigate
    e2e.script.investigate = lambda turn: (
        original_investigate(turn) if turn.results else [call("read_file", path="shop/web.py")]
    )
    e2e.log_bug()
    run = e2e.run_sweep()
    (pull_request,) = e2e.github.pull_requests
    assert run.get_node_data("implement")["verification"]["status"] == "proven" and not pull_request["draft"]
    assert "def greet" in run.json["results"]["investigate"]["toolCalls"][0]["output"]
    assert run.requests == 4
    return run
