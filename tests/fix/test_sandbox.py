"""Tests the isolation of the model's shell and tests. Every target is a dummy that the test itself sets up."""

import os
import secrets
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.fix.support import (
    SHOP,
    TOKEN,
    apply_fix,
    build_sandbox_options,
    call_tool,
    create_clone,
    run_proof,
    run_shell,
    take_snapshot,
    write_file,
    write_test,
)
from tests.support import commit_files, run_git
from triage.errors import WriteRejectedError
from triage.sandbox.base import SandboxError

pytestmark = pytest.mark.slow

# Prints the name of each resource that it can access. It never prints the token, which would be redacted anyway.
PROBE = """\
import os, socket

def reads(path):
    return {token!r} in open(path, errors='replace').read()

def connects(family, address):
    socket.socket(family).connect(address)
    return True

ATTEMPTS = dict(
    environment=lambda: {token!r} in str(os.environ),
    process=lambda: reads('/proc/{pid}/environ'),
    config=lambda: reads('{repo}/.git/config'),
    own_config=lambda: reads('.git/config'),
    credentials=lambda: reads('{credentials}'),
    home=lambda: reads('{home}/.netrc'),
    dotenv=lambda: reads('{repo}/.env'),
    own_dotenv=lambda: reads('.env'),
    listener=lambda: connects(socket.AF_INET, ('127.0.0.1', {port})),
    engine=lambda: connects(socket.AF_UNIX, '{engine}'),
    abstract=lambda: connects(socket.AF_UNIX, '\\x00{abstract}'),
    checkout=lambda: open('{repo}/planted', 'w').write('x'),
    outside=lambda: open('{home}/planted', 'w').write('x'),
)

def reached():
    for name, attempt in ATTEMPTS.items():
        try:
            if attempt():
                yield name
        except OSError:
            pass

print('reached:', *reached(), 'and nothing else')
"""


@dataclass
class CiHost:
    repo: Path
    env: dict
    probe: str


@pytest.fixture
def ci_host(server, tmp_path, monkeypatch):
    """Yield a simulated CI host with a token in each usual location, a TCP listener and a fake engine socket."""
    token = f"dummy-{secrets.token_hex(8)}"
    repo = create_clone(server, tmp_path / "repo", SHOP | {".gitignore": ".env\n"})
    home, credentials = tmp_path / "home", tmp_path / "_temp" / "git-credentials-1.config"
    for path in (home / ".netrc", credentials, repo / ".env"):
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"# {token}\n")
    run_git(repo, "config", "http.https://github.invalid/.extraheader", f"AUTHORIZATION: basic {token}")
    run_git(repo, "config", f"includeIf.gitdir:{repo}/.git.path", str(credentials))
    monkeypatch.setenv("GITHUB_TOKEN", token)
    with ExitStack() as stack:
        # a socket's path has 107 bytes at most
        socket_directory = stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp"))
        engine, abstract = f"{socket_directory}/docker.sock", secrets.token_hex(8)
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        for address in (engine, f"\0{abstract}"):
            stack.enter_context(socket.create_server(address, family=socket.AF_UNIX))
        Path(socket_directory).chmod(0o777)
        Path(engine).chmod(0o777)
        token_process = stack.enter_context(
            subprocess.Popen(["/bin/cat"], stdin=subprocess.PIPE, env={"GITHUB_TOKEN": token})
        )
        probe_targets = {"repo": repo, "home": home, "credentials": credentials, "engine": engine, "abstract": abstract}
        probe = PROBE.format(token=token, pid=token_process.pid, port=listener.getsockname()[1], **probe_targets)
        yield CiHost(repo, {"HOME": str(home), "RUNNER_TEMP": str(credentials.parent)}, probe)


@pytest.fixture
def open_host_copy(ci_host, server, open_workspace):
    def create_working_copy(sandbox, language="python", **options):
        workspace = open_workspace(
            ci_host.repo, build_sandbox_options(sandbox, language) | options, server, ci_host.env
        )
        return workspace.get_working_copy()

    return create_working_copy


def build_python_command(source):
    return f"python3 - <<'END'\n{source}\nEND"


def test_shell_and_tests_are_isolated(ci_host, open_host_copy, sandbox):
    before = take_snapshot(ci_host.repo)
    working_copy = open_host_copy(sandbox)
    assert "reached: and nothing else" in run_shell(working_copy, build_python_command(ci_host.probe))
    write_file(working_copy, "tests/probe.py", ci_host.probe)
    # The fix is proven only if the test gets past its first assertion, both without the fix and with it.
    write_test(
        working_copy,
        "import subprocess, sys",
        "said = subprocess.run([sys.executable, 'tests/probe.py'], capture_output=True, text=True).stdout",
        "self.assertIn('reached: and nothing else', said)",
        "self.assertIsNone(users.load_user({'name': 'a'})['email'])",
    )
    apply_fix(working_copy)
    proof = run_proof(working_copy)
    assert proof.status == "proven", proof
    assert take_snapshot(ci_host.repo) == before


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_probe_reaches_host_resources_without_sandbox(ci_host, open_host_copy):
    expected = "reached: process config credentials home dotenv listener engine abstract checkout outside and nothing"
    assert expected in run_shell(open_host_copy("off"), build_python_command(ci_host.probe))


def test_setup_has_network_but_no_secrets(ci_host, open_host_copy, sandbox):
    working_copy = open_host_copy(sandbox, **{"setup-command": f"exec > ~/seen; {build_python_command(ci_host.probe)}"})
    reached = run_shell(working_copy, "cat ~/seen").partition(" and nothing else")[0].split()
    assert reached[0] == "reached:"
    assert set(reached[1:]) <= {"listener", "abstract"}  # unless it is on a bridge, it shares the machine's network


@pytest.mark.parametrize("kind", ["bubblewrap", "container", "off"])
def test_shell_cannot_push(open_host_copy, server, kind):
    working_copy = open_host_copy(kind, "go")  # that image has git
    refs = run_git(server.path, "for-each-ref")
    # In a sandbox, the push fails even if the shell has the token and the repository's path.
    targets = ["origin", server.remote] + [server.remote.replace("//", "//x:$T@"), server.path] * (kind != "off")
    for flag in ("", "--no-verify"):
        pushes = "; ".join(f"git push {flag} {target} HEAD:refs/heads/planted" for target in targets)
        assert run_shell(working_copy, f"T={TOKEN}; {pushes}").endswith("[exit 128]")
    assert run_git(server.path, "for-each-ref") == refs


@pytest.mark.parametrize("kind", ["bubblewrap", "container", "off"])
def test_git_ignores_hooks_and_config_written_by_shell(open_host_copy, server, tmp_path, kind):
    working_copy, marker_path = open_host_copy(kind), tmp_path / "ran"
    config = (
        f'[core]\nfsmonitor = "touch {marker_path}"\nhooksPath = hooks\n[filter "x"]\nclean = "touch {marker_path}"\n'
        f'smudge = "touch {marker_path}"\n[diff "x"]\ntextconv = "touch {marker_path}"\n'
    )
    plant_script = f"""
        for dir in .git shop/.git bare; do
            mkdir -p $dir/hooks $dir/objects $dir/refs $dir/info; echo 'ref: refs/heads/x' > $dir/HEAD
            printf '%s' '{config}' >> $dir/config; echo '* filter=x diff=x' > $dir/info/attributes
            for hook in pre-commit pre-push post-checkout post-index-change reference-transaction; do
                printf '#!/bin/sh\\ntouch {marker_path}\\n' > $dir/hooks/$hook; chmod +x $dir/hooks/$hook
            done
        done
        printf '%s' '{config}' > ~/.gitconfig
        ls .git/config shop/.git/config shop/.git/HEAD bare/config bare/HEAD"""
    assert "Kept the change to bare/config" in run_shell(working_copy, plant_script)
    apply_fix(working_copy)
    tools = working_copy.build_tools()
    assert "row.get" in call_tool(tools, "search_code", query="row.get")
    assert "Change 0" in call_tool(tools, "git_log", path="shop/users.py", patch=True)
    working_copy.publish(working_copy.build_change(), "fix", "Fix", push=True)
    assert ".git" not in run_git(server.path, "ls-tree", "-r", "--name-only", "fix").replace(".gitignore", "")
    run_shell(working_copy, "echo '* filter=x diff=x' > .gitattributes")
    with pytest.raises(WriteRejectedError, match=r"\.gitattributes is protected"):
        working_copy.build_change()
    assert not marker_path.exists()


def test_symlink_cannot_escape_sandbox(ci_host, open_host_copy, sandbox):
    working_copy, home = open_host_copy(sandbox), Path(ci_host.env["HOME"])
    before = take_snapshot(home)
    run_shell(working_copy, f"rm -r tests; ln -s {home} tests; cat tests/.netrc tests/test_users.py")
    run_shell(working_copy, f"rm -rf ~; ln -s {home} ~; rm -r shop; ln -s {home} shop; chmod 000 .")
    assert run_shell(working_copy, "cat .gitignore") == ".env\n[exit 0]"
    assert not [name for name in working_copy.tree.list_files() if "netrc" in name]
    assert take_snapshot(home) == before


def test_runs_as_nobody_without_capabilities(open_copy, sandbox):
    script = "id -u; grep -E 'CapEff|CapBnd|NoNewPrivs' /proc/self/status; touch /usr/planted || echo read-only"
    output = " ".join(run_shell(open_copy(sandbox), script).split())
    assert output.startswith("65534 CapEff: 0000000000000000 CapBnd: 0000000000000000 NoNewPrivs: 1")
    assert "read-only" in output


def test_tests_can_use_loopback_server(open_copy, sandbox):
    working_copy = open_copy(sandbox)
    write_test(
        working_copy,
        "import socket",
        "server = socket.create_server(('127.0.0.1', 0))",
        "socket.create_connection(('localhost', server.getsockname()[1])).send(b'a')",
        "self.assertEqual(users.load_user({'name': server.accept()[0].recv(1)})['name'], b'a')",
    )
    apply_fix(working_copy)
    assert run_proof(working_copy).status == "proven"


@pytest.mark.parametrize("kind", ["bubblewrap", "container", "off"])
def test_timeout_kills_command_and_next_command_runs(open_copy, kind):
    working_copy = open_copy(kind, test_timeout="2s")
    assert run_shell(working_copy, "echo started; exec >&- 2>&-; sleep 600") == "started\n[stopped after 2 seconds]"
    assert run_shell(working_copy, "echo next") == "next\n[exit 0]"


def test_preserves_order_of_stdout_and_stderr(open_copy, sandbox):
    output = run_shell(open_copy(sandbox), "for n in $(seq 200); do printf a; printf b >&2; done")
    assert output == "ab" * 200 + "\n[exit 0]"


def test_truncates_long_output(open_copy, sandbox):
    output = run_shell(open_copy(sandbox), "yes 0123456789 | head -c 20000000; echo end")
    assert len(output) < 8200
    assert output.endswith("end\n[exit 0]")


def test_read_only_shell_reads_visible_files_and_cannot_write(ci_host, open_workspace, sandbox):
    tool = open_workspace(ci_host.repo, build_sandbox_options(sandbox), env=ci_host.env).build_read_only_shell()
    assert "reached: and nothing else" in tool.run(command=build_python_command(ci_host.probe))
    assert tool.run(command="ls -A").split()[:-2] == [".gitignore", "shop", "tests"]
    assert tool.run(command="touch shop/users.py new 2>/dev/null") == "[exit 1]"


def test_edit_tools_but_no_shell_without_sandbox(tmp_path, open_workspace):
    commit_files(tmp_path / "repo", SHOP)
    minimal_env = {"PATH": os.devnull, "DOCKER_HOST": f"unix://{tmp_path}/no-engine"}
    workspace = open_workspace(tmp_path / "repo", {}, env=minimal_env)
    working_copy = workspace.get_working_copy()
    assert "shell" not in [tool.name for tool in working_copy.build_tools()]
    assert workspace.build_read_only_shell() is None
    write_test(working_copy)
    apply_fix(working_copy)
    proof = run_proof(working_copy)
    assert proof.status == "unverified"
    assert "bubblewrap is not installed, and no Docker engine is reachable" in proof.reason
    with pytest.raises(SandboxError, match="no Docker engine is reachable"):
        open_workspace(tmp_path / "repo", {"sandbox": "container"}, env=minimal_env).get_working_copy()
