import json
import os
import subprocess
import sys
from contextlib import closing

import pytest

pytest.importorskip("mcp")

from tests.fakes.server import FakeService, Response
from tests.skills.support import WIKI, is_running
from tests.skills.wiki_server import TOKEN
from triage.domain.clock import Deadline
from triage.domain.options import Settings
from triage.errors import ConfigError, DeadlineError, ServiceError, ToolError
from triage.redact import Redactor
from triage.skills.custom import mcp
from triage.skills.custom.mcp import McpServerPool
from triage.skills.custom.skill_files import parse_inline_skill

ENV = {"PATH": os.environ["PATH"], "WIKI_TOKEN": TOKEN, "GITHUB_TOKEN": "not-for-the-wiki"}
STDIO = WIKI | {"env": {"WIKI_TOKEN": "${WIKI_TOKEN}", "LEVEL": "error"}}


def build_skill(server, name="wiki"):
    return parse_inline_skill(name, {"mcp": server}, ENV, Settings())


def build_http_config(url, token="${WIKI_TOKEN}"):
    return {"url": url, "headers": {"Authorization": f"Bearer {token}"}}


def open_server_pool(timeout=120):
    return closing(McpServerPool(Deadline(timeout), Redactor(), ENV))


def get_tools(servers, server, name="wiki"):
    return {tool.name: tool for tool in servers.list_tools(build_skill(server, name), read_only=False)[0]}


@pytest.fixture(scope="module")
def url():
    with subprocess.Popen([WIKI["command"], *WIKI["args"], "http"], stdout=subprocess.PIPE, text=True) as process:
        yield f"http://127.0.0.1:{process.stdout.readline().strip()}/mcp"
        process.kill()


@pytest.fixture(scope="module", params=["stdio", "http"])
def wiki(request):
    server = STDIO if request.param == "stdio" else build_http_config(request.getfixturevalue("url"))
    with open_server_pool() as servers:
        yield servers, server


def test_tools_are_listed_and_called(wiki, tmp_path):
    tools = get_tools(*wiki)
    search = tools["wiki_search"]
    assert (search.description, search.parameters["required"], search.access) == ("Search the wiki.", ["query"], "read")
    assert search.run(query="café") == "A page about café"
    assert tools["wiki_pages_count"].run() == "3"
    tools["wiki_publish"].run(path=str(tmp_path / "page"), text="Hello")
    assert (tools["wiki_publish"].access, (tmp_path / "page").read_text()) == ("write", "Hello")


def test_read_only_node_gets_annotated_or_allowlisted_tools(wiki):
    servers, server = wiki
    available, withheld = servers.list_tools(build_skill(server), read_only=True)
    assert {tool.name for tool in available} == {"wiki_search", "wiki_environment", "wiki_hang", "wiki_crash"}
    assert len(withheld) == 2 and "add 'pages.count' to the server's read_only_tools" in withheld[0]
    available, withheld = servers.list_tools(build_skill(server | {"read_only_tools": ["pages.count"]}), read_only=True)
    assert "wiki_pages_count" in {tool.name for tool in available}
    assert [message.split()[0] for message in withheld] == ["wiki_publish"]
    with pytest.raises(ConfigError, match=r"Did you mean 'pages\.count'"):
        servers.list_tools(build_skill(server | {"read_only_tools": "page.count"}), read_only=True)


def test_server_tool_error_raises_tool_error(wiki):
    with pytest.raises(ToolError, match="Give a query"):
        get_tools(*wiki)["wiki_search"].run(query="")


def test_session_survives_call_timeout(wiki, monkeypatch):
    tools = get_tools(*wiki)
    with monkeypatch.context() as patch, pytest.raises(ServiceError, match="failed in hang"):
        patch.setattr(mcp, "CALL_SECONDS", 0.2)
        tools["wiki_hang"].run()
    assert tools["wiki_search"].run(query="x") == "A page about x"


def test_server_gets_only_configured_secrets_and_is_stopped(monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", ENV["GITHUB_TOKEN"])
    with open_server_pool() as servers:
        server_env = json.loads(get_tools(servers, STDIO)["wiki_environment"].run())
        assert is_running(server_env["pid"])
    assert (server_env["WIKI_TOKEN"], server_env["LEVEL"]) == ("[redacted]", "error")
    assert "GITHUB_TOKEN" not in server_env
    assert not is_running(server_env["pid"])


def test_crash_error_includes_stderr():
    with open_server_pool() as servers, pytest.raises(ServiceError, match=r"Out of pages, with \[redacted\]"):
        get_tools(servers, STDIO)["wiki_crash"].run()


def test_unresponsive_server_is_stopped_at_deadline(tmp_path):
    server = {"command": "sh", "args": ["-c", f"echo $$ > {tmp_path}/pid; exec sleep 600"]}
    with open_server_pool(timeout=2) as servers, pytest.raises(DeadlineError):
        get_tools(servers, server)
    assert not is_running((tmp_path / "pid").read_text())


@pytest.mark.parametrize(
    ("server", "error", "expected_message"),
    [
        ({"command": "no-such-program"}, ServiceError, "wiki did not start.*no-such-program"),
        ({"command": sys.executable, "args": ["-c", "exit('No licence')"]}, ServiceError, "stderr: No licence"),
        (WIKI | {"env": {"KEY": "${UNSET}"}}, ConfigError, "needs UNSET"),
    ],
)
def test_startup_error_includes_cause(server, error, expected_message):
    with open_server_pool() as servers, pytest.raises(error, match=expected_message):
        get_tools(servers, server)


def test_rejected_token_reports_401(url):
    with open_server_pool() as servers, pytest.raises(ServiceError, match="401"):
        get_tools(servers, build_http_config(url, "wrong"))


def test_does_not_follow_cross_host_redirect():
    with FakeService() as first, FakeService() as other, open_server_pool() as servers:
        first.fail(Response(status=307, headers={"location": f"{other.url}/mcp"}))
        with pytest.raises(ServiceError, match="did not start"):
            get_tools(servers, build_http_config(f"{first.url}/mcp"))
    assert first.requests and not other.requests


def test_tool_names_are_unique_short_identifiers(url):
    with open_server_pool() as servers:
        names = list(get_tools(servers, build_http_config(url), name="1 wiki/" * 9))
    assert len(set(names)) == 6
    assert all(len(name) <= mcp.MAX_NAME and name.isidentifier() for name in names)
