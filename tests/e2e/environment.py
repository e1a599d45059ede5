"""The end-to-end test environment: fake services over real HTTP, a real git remote, and runners for sweny.

e2e.log_bug()                       # the repository's real bug, in Datadog
run = e2e.run_sweep()               # the installed `sweny triage --json`, in a clone
run = e2e.run_action(stage="true")  # entrypoint.py, in a fresh shallow clone, with INPUT_* variables
assert run.path[-1] == "notify" and e2e.github.issues and e2e.slack.messages

`e2e.env` is the environment of every run, `e2e.script` the model (see `scripted_model.py`), and `e2e.repo` the clone.
"""

import json
import os
import re
import subprocess
from contextlib import ExitStack, chdir, contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cached_property
from itertools import count

from click.testing import CliRunner

from tests import fork_server
from tests.e2e import app
from tests.e2e.scripted_model import ScriptedModel
from tests.fakes.chat import FakeSlack
from tests.fakes.datadog import FakeDatadog
from tests.fakes.github import FakeGitHub
from tests.fakes.gitserver import GitServer
from tests.fakes.model import FakeModel
from tests.support import ROOT, SWENY, commit_files, run_git
from triage.cli import main
from triage.settings import list_all_options


@dataclass
class Run:
    code: int
    out: str
    err: str
    document: dict | None = None  # The JSON result, if it is not in `out`
    outputs: dict = field(default_factory=dict)  # The Action's outputs
    summary: str = ""

    @cached_property
    def json(self):
        assert self.document or self.out, self.err
        return self.document or json.loads(self.out)

    @property
    def path(self):
        return [step["node"] for step in self.json["trace"]["steps"]]

    @property
    def requests(self):
        return self.json["usage"]["requests"]

    def get_node_data(self, node):
        return self.json["results"][node]["data"]

    def list_writes(self, type=None, status="filed"):
        return [
            write for write in self.json["safe_outputs"] if type in (None, write["type"]) and write["status"] == status
        ]

    def assert_exit(self, code):
        """Assert that the exit code is `code`, unless that is None, and that sweny printed no traceback."""
        assert code in (None, self.code), f"exit {self.code}\n{self.err}\n{self.out[-3000:]}"
        assert not re.search(r'File ".*/triage/', self.err), self.err
        return self


class E2EEnvironment:
    """The fake services, the git remote and a clone, with methods that run sweny against them."""

    def __init__(self, directory, stack):
        self.directory = directory
        self.enter = stack.enter_context
        self.git = self.enter(GitServer(directory / "server", FakeGitHub.token))
        self.github = self.enter(FakeGitHub(self.git.path, server_url=self.git.url))
        self.datadog = self.enter(FakeDatadog())
        self.slack = self.enter(FakeSlack())
        self.script = ScriptedModel()
        self.model = self.enter(FakeModel(lambda turn: self.script(turn)))
        self.env = self.github.env | self.datadog.env | self.slack.env | self.model.env
        self.env["SWENY_SANDBOX"] = "off"  # so that these run anywhere; the sandbox's own tests turn it on
        self._numbers = count(1)
        self.repo = directory / "repo"
        self.push(app.FILES, "Greet users")
        run_git(self.repo, "remote", "add", "origin", self.git.remote)

    def add_fake(self, fake):
        """Start `fake` and add its variables to the environment of every run."""
        self.env |= self.enter(fake).env
        return fake

    def remove_fakes(self, *fakes):
        self.env = {name: value for name, value in self.env.items() if not any(name in fake.env for fake in fakes)}

    def push(self, files, message="Change"):
        """Commit `files` in the clone, push to the remote's main, and return the commit id."""
        sha = commit_files(self.repo, files, message)
        run_git(self.repo, "push", "-q", str(self.git.path), "HEAD:main")
        return sha

    def clone(self):
        """Return the path of a new clone of depth 1, as actions/checkout creates it."""
        directory = self.directory / f"job-{next(self._numbers)}" / "shop"
        run_git(self.directory, "clone", "-q", "--depth=1", f"file://{self.git.path}", str(directory))
        run_git(directory, "remote", "set-url", "origin", self.git.remote)
        return directory

    def run_remote_git(self, *args):
        return run_git(self.git.path, *args)

    @property
    def branches(self):
        return self.run_remote_git("for-each-ref", "--format=%(refname:short)", "refs/heads").split()

    def log_bug(self, **details):
        """Log the repository's real bug, which the scripted model can fix."""
        self.datadog.log("GET /hello failed", stack=app.capture_real_trace(), **{"count": 3} | details)

    def log_error(self, function, kind="ValueError", message="bad value", **details):
        """Log an error with a stack trace. Each `function` produces a separate group."""
        self.datadog.log(f"{kind}: {message}", stack=app.make_trace(function, kind, message), **{"count": 3} | details)

    def start_command(self, *args, env=None, cwd=None):
        """Start the installed command and return its process."""
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        variables = os.environ | self.env | (env or {})
        return subprocess.Popen([SWENY, *map(str, args)], cwd=cwd or self.repo, env=variables, **pipes)

    def run_command(self, *args, env=None, cwd=None, code=0):
        process = fork_server.run_script(SWENY, args, cwd=cwd or self.repo, env=os.environ | self.env | (env or {}))
        return Run(process.returncode, process.stdout, process.stderr).assert_exit(code)

    def run_sweep(self, *args, **details):
        return self.run_command("triage", "--json", *args, **details)

    def sweep_in_process(self, *args, env=None, cwd=None, code=0):
        """Run a sweep in this process, which is faster and shares the simulated clock with the fakes."""
        with chdir(cwd or self.repo):
            process = CliRunner().invoke(
                main, ["triage", "--json", *args], env=self.env | (env or {}), catch_exceptions=False
            )
        return Run(process.exit_code, process.stdout, process.stderr).assert_exit(code)

    def build_job_env(self, workspace, **inputs):
        """Return the Action's environment. Options become inputs, except for variables that the runner sets."""
        event = workspace.parent / "event.json"
        event.write_text(json.dumps({"repository": {"private": not self.github.public}}))
        runner_variables = ("GITHUB_REPOSITORY", "GITHUB_API_URL", "GITHUB_SERVER_URL")
        option_names = {
            variable: option.name
            for option in list_all_options()
            for variable in option.variables
            if variable not in runner_variables
        }
        input_values = {
            option_names[variable]: value for variable, value in self.env.items() if variable in option_names
        }
        input_values |= {name.replace("_", "-"): value for name, value in inputs.items()}
        return {
            **{variable: value for variable, value in self.env.items() if variable not in option_names},
            **{f"INPUT_{option.name.upper()}": input_values.pop(option.name, "") for option in list_all_options()},
            "GITHUB_ACTIONS": "true",
            "GITHUB_RUN_ID": "42",
            "GITHUB_WORKSPACE": str(workspace),
            "GITHUB_EVENT_PATH": str(event),
            "GITHUB_OUTPUT": str(workspace.parent / "output"),
            "GITHUB_STEP_SUMMARY": str(workspace.parent / "summary"),
        }

    def run_action(self, *, workspace=None, env=None, code=0, **inputs):
        workspace = workspace or self.clone()
        variables = os.environ | self.build_job_env(workspace, **inputs) | (env or {})
        process = fork_server.run_script(ROOT / "entrypoint.py", cwd=workspace, env=variables)
        return load_job_result(Run(process.returncode, process.stdout, process.stderr).assert_exit(code), workspace)


def get_past_time(**duration):
    return datetime.now(UTC) - timedelta(**duration)


def wait_for_run(process):
    out, err = process.communicate()
    return Run(process.returncode, out, err)


def load_job_result(run, workspace):
    """Add the Action's outputs, step summary and JSON result to `run`, and return it."""
    output, summary = workspace.parent / "output", workspace.parent / "summary"
    run.outputs = {
        name: value for name, _, value in re.findall(r"(?s)([\w-]+)<<(\w+)\n(.*?)\n\2\n", output.read_text())
    }
    run.summary = summary.read_text() if summary.exists() else ""
    if "result-path" in run.outputs:
        run.document = json.loads((workspace / run.outputs["result-path"]).read_text())
    return run


@contextmanager
def open_environment(directory):
    with ExitStack() as stack:
        yield E2EEnvironment(directory, stack)


def write_bug_log(directory, release):
    """Write a log file with one recent event of the repository's bug in `release`, and return its path."""
    event = {"level": "error", "service": "shop", "message": "GET /hello failed", "stack": app.capture_real_trace()}
    event |= {"time": get_past_time(seconds=1).isoformat(), "release": release}
    log = directory / "app.log"
    log.write_text(json.dumps(event) + "\n")
    return log
