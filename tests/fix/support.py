import os
import time
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import docker
import pytest

from tests.support import commit_files, require_program, run_git
from triage.domain.clock import Deadline
from triage.domain.events import Frame
from triage.domain.general_options import BASE_BRANCH
from triage.domain.options import Settings
from triage.domain.tickets import GitCredential, Repository
from triage.fix.error_match import ErrorSignature
from triage.fix.options import OPTIONS
from triage.fix.proof import prove_fix
from triage.fix.workspace import Workspace
from triage.git.repository import Checkout, Mirror
from triage.redact import Redactor

TOKEN = "dummy-" + "push-token-4711"


def find_checkout(directory):
    return Checkout.find(directory, Deadline(300), Redactor([TOKEN]))


def create_mirror(directory, server=None, token=TOKEN):
    credential = GitCredential(server.url, "x-access-token", token) if server and token else None
    return Mirror(find_checkout(directory), credential, Deadline(300), Redactor([TOKEN]))


def create_clone(server, directory, *versions, depth=None):
    """Push a commit for each dict of files in `versions`, and return a clone whose origin requires the token."""
    seed = directory.with_name("seed")
    for index, files in enumerate(versions):
        commit_files(seed, files, f"Change {index}")
    run_git(seed, "push", "-q", str(server.path), "main")
    run_git(seed, "clone", "-q", *([f"--depth={depth}"] if depth else []), f"file://{server.path}", str(directory))
    run_git(directory, "remote", "set-url", "origin", server.remote)
    return directory


def take_snapshot(directory):
    return {path: (path.lstat().st_uid, path.is_file() and path.read_bytes()) for path in directory.rglob("*")}


def change_owner(directory, uid=1001):
    for path in [directory, *directory.rglob("*")]:
        os.lchown(path, uid, uid)


def call_tool(tools, name, **arguments):
    return next(tool for tool in tools if tool.name == name).run(**arguments)


SHOP = {
    "shop/__init__.py": "",
    "shop/users.py": "def load_user(row):\n    return {'name': row['name'], 'email': row['email']}\n",
    "tests/test_users.py": (
        "import unittest\nfrom shop.users import load_user\n\n\nclass Users(unittest.TestCase):\n"
        "    def test_name(self):\n        self.assertEqual(load_user({'name': 'a', 'email': 'b'})['name'], 'a')\n"
    ),
}
KEY_ERROR = ErrorSignature("KeyError", Frame("/srv/app/shop/users.py", 7, "load_user"))
TEST_COMMAND = "python -m unittest tests.test_bug"


def write_test(working_copy, *lines):
    header = "import unittest\nfrom shop import users\n\n\nclass Bug(unittest.TestCase):\n    def test_bug(self):\n"
    body = lines or ["self.assertIsNone(users.load_user({'name': 'a'})['email'])"]
    write_file(working_copy, "tests/test_bug.py", header + "".join(f"        {line}\n" for line in body))


def write_file(working_copy, path, content):
    return call_tool(working_copy.build_tools(), "write_file", path=path, content=content)


def apply_fix(working_copy, old="row['email']", new="row.get('email')", path="shop/users.py"):
    return call_tool(working_copy.build_tools(), "edit_file", path=path, old=old, new=new)


def run_shell(working_copy, command):
    return call_tool(working_copy.build_tools(), "shell", command=command)


def run_proof(
    working_copy, command=TEST_COMMAND, signature=KEY_ERROR, files=("tests/test_bug.py",), previous_proof=None
):
    return prove_fix(
        working_copy, test_files=files, test_command=command, signature=signature, previous_proof=previous_proof
    )


def find_sleep_pids(sleep_duration):
    pids = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if (process / "cmdline").read_bytes() == f"sleep\0{sleep_duration}\0".encode():
                pids.append(process.name)
    return pids


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


def connect_docker():
    """Return a client of the test Docker engine. Never use the default socket, which may be a developer's."""
    if not os.environ.get("DOCKER_HOST"):
        pytest.skip("needs a Docker engine at DOCKER_HOST")
    return docker.from_env()


def build_sandbox_options(sandbox, language="python"):
    if sandbox == "bubblewrap":
        require_program("bwrap")
    if sandbox != "container":
        return {"sandbox": sandbox}
    image = "local/python:3.15-slim" if language == "python" else "local/toolchains"
    if not connect_docker().images.list(image):
        pytest.skip(f"needs the image {image}")
    return {"sandbox": sandbox, "test-image": image}


def build_sandbox_env(sandbox, language="python"):
    return {
        f"SWENY_{name.upper().replace('-', '_')}": value
        for name, value in build_sandbox_options(sandbox, language).items()
    }


def create_workspace(directory, options, server=None, env=None):
    """Create a workspace. With `server`, fixes start from its `main` and are pushed there; else they stay local."""
    known_options = (*OPTIONS, BASE_BRANCH)
    settings = Settings(
        {option.name: option.parse(options[option.name]) for option in known_options if option.name in options}
    )
    env = {"DOCKER_HOST": f"unix://{directory}/no-engine", **os.environ, **(env or {})}
    host = SimpleNamespace(
        can_push=server is not None,
        signer=None,
        get_git_identity=lambda: None,
        get_git_credential=lambda: server and GitCredential(server.url, "x-access-token", TOKEN),
        get_repository=lambda: Repository("acme/shop", server and "main"),
    )
    return Workspace(find_checkout(directory), host, settings, env, Deadline(300), Redactor([TOKEN]))
