"""A fork server that runs the command, or the Action, in a separate process with the libraries preloaded.

Imports take most of a short run's time. The server imports them once, and forks for each run. The child has its own
arguments, environment, working directory, streams and exit code. `E2EEnvironment.start`, the docs tests and the image
tests use a cold start.
"""

import atexit
import gc
import importlib
import json
import os
import pkgutil
import queue
import runpy
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

ROOT = Path(__file__).resolve().parent.parent
LIBRARIES = ("anthropic.resources.messages", "genai_prices.data", "github", "httpx", "jsonschema", "rich.table")
NOT_PRELOADED = ("triage.agent.claude_code", "triage.agent.gpt", "triage.logs.vectorized", "triage.skills.custom.mcp")
STARTUP_VARIABLE_PREFIXES = ("PYTHON", "LANG", "LC_")  # the interpreter reads these before any of our code runs
RETRY_DELAY_SCALE = 0.01  # multiplies each retry delay

_idle_servers = queue.SimpleQueue()


def run_script(script, args=(), *, cwd=None, env, stdin=None):
    """Run the Python `script` like `subprocess.run`, capturing its output as text."""
    command = [str(script), *map(str, args)]
    if any(name.startswith(STARTUP_VARIABLE_PREFIXES) and os.environ.get(name) != value for name, value in env.items()):
        return subprocess.run([sys.executable, *command], cwd=cwd, env=env, input=stdin, capture_output=True, text=True)
    with tempfile.TemporaryDirectory() as directory:
        streams = [Path(directory, name) for name in ("in", "out", "err")]
        for path, text in zip(streams, (stdin or "", "", ""), strict=True):
            path.write_text(text)
        variables = {name: str(value) for name, value in env.items()}
        request = {"argv": command, "cwd": str(cwd or Path.cwd()), "env": variables, "streams": list(map(str, streams))}
        server = _acquire_server()
        print(json.dumps(request), file=server.stdin, flush=True)
        exit_code = int(server.stdout.readline())
        _idle_servers.put(server)
        return subprocess.CompletedProcess(command, exit_code, streams[1].read_text(), streams[2].read_text())


def _acquire_server():
    try:
        return _idle_servers.get_nowait()
    except queue.Empty:
        server = subprocess.Popen(
            [sys.executable, "-P", __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        atexit.register(server.terminate)
        return server


def _serve():
    """Fork for each request and print the child's exit code. Return only in the child, with its request."""
    import triage

    for module in pkgutil.walk_packages(triage.__path__, "triage."):
        if not module.name.startswith(NOT_PRELOADED):
            importlib.import_module(module.name)
    for name in LIBRARIES:
        importlib.import_module(name)
    gc.freeze()
    for line in iter(sys.stdin.readline, ""):
        if (child_pid := os.fork()) == 0:
            return json.loads(line)
        print(os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1]), flush=True)
    sys.exit()


def _run_request(request):
    for descriptor, path in enumerate(request["streams"]):
        file_descriptor = os.open(path, os.O_WRONLY | os.O_APPEND if descriptor else os.O_RDONLY)
        os.dup2(file_descriptor, descriptor)
        os.close(file_descriptor)
    os.chdir(request["cwd"])
    os.environ.clear()
    os.environ.update(request["env"])
    time.tzset()
    tempfile.tempdir = None
    sys.modules["triage.retry"].time = SimpleNamespace(sleep=lambda seconds: time.sleep(seconds * RETRY_DELAY_SCALE))
    sys.argv = request["argv"]
    try:
        runpy.run_path(sys.argv[0], run_name="__main__")
    except SystemExit as exit_error:
        # A normal exit would spend 0.1 s unloading the libraries.
        atexit._run_exitfuncs()
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(exit_error.code or 0)


if __name__ == "__main__":
    _run_request(_serve())
