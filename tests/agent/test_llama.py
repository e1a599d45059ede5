"""Tests each wire format against a real llama.cpp server, whose tiny model is also a real example of a weak model.

Requires `llama-server` on PATH, and in TEST_GGUF a model such as HuggingFaceTB/SmolLM2-135M-Instruct.
Its chat template must list tools, and parse a call as `<tool_call>[{"name": ..., "arguments": ...}]</tool_call>`.
"""

import os
import socket
import subprocess
import time
from contextlib import suppress
from dataclasses import replace

import httpx
import pytest

from tests.agent.support import AgentHarness, build_tool
from tests.support import require_program, require_shared_path
from triage.domain.agent import AgentError, CredentialError

pytestmark = pytest.mark.optional
KEY = "dummy-key"


@pytest.fixture(scope="module")
def llama():
    weights = os.environ.get("TEST_GGUF") or pytest.skip("needs a model in TEST_GGUF")
    template = os.environ.get("TEST_CHAT_TEMPLATE") or require_shared_path("tools/chatml-tools.jinja")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    command = [
        require_program("llama-server"),
        "--model",
        weights,
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
        "--offline",
    ]
    command += ["--jinja", "--chat-template-file", template, "--api-key", KEY]
    command += ["--ctx-size", "8192", "--parallel", "1", "--threads", "1", "--temp", "0"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while not is_healthy(f"http://127.0.0.1:{port}"):
                assert server.poll() is None, "llama-server did not start"
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


def is_healthy(url):
    with suppress(httpx.TransportError):
        return httpx.get(f"{url}/health").is_success


@pytest.fixture(params=["claude", "codex", "openai-compatible"])
def env(request, llama):
    keys = {"ANTHROPIC_API_KEY": KEY, "OPENAI_API_KEY": KEY}
    base_urls = {"ANTHROPIC_BASE_URL": llama, "OPENAI_BASE_URL": f"{llama}/v1"}
    return keys | base_urls | {"SWENY_AGENT": request.param, "SWENY_MODEL": "local"}


def test_tool_call_round_trips_and_missing_result_fails(env):
    harness = AgentHarness(env)
    harness.agent = replace(harness.agent, service=replace(harness.agent.service, max_output_tokens=50))
    # A model this small can only copy: it repeats this call, and then generates unrelated text.
    example = '<tool_call>[{"name": "read_file", "arguments": {"path": "app.py"}}]</tool_call>\n'
    with pytest.raises(AgentError, match="no result in 2 turns"):
        harness.run(build_tool("read_file", lambda path: "print(1/0)", path="string"), user=example * 3, turns=2)
    assert (harness.transcript.calls[0].tool, harness.transcript.calls[0].input) == ("read_file", {"path": "app.py"})
    assert harness.transcript.usage.requests == 2
    assert harness.transcript.usage.input_tokens > harness.transcript.usage.cached_tokens > 250


def test_context_overflow_raises_plain_agent_error(env):
    with pytest.raises(AgentError, match="context size") as failure:
        AgentHarness(env).run(user="word " * 9000)
    assert type(failure.value) is AgentError


def test_invalid_key_raises_credential_error(env):
    with pytest.raises(CredentialError, match="rejected the credential"):
        AgentHarness(env | {"ANTHROPIC_API_KEY": "wrong", "OPENAI_API_KEY": "wrong"}).agent.probe()
