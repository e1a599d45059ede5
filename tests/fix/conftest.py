import tempfile
from contextlib import ExitStack, closing

import pytest

from tests.fakes.gitserver import GitServer
from tests.fix.support import SHOP, TOKEN, build_sandbox_options, create_workspace
from tests.support import commit_files


@pytest.fixture
def server(tmp_path):
    with GitServer(tmp_path / "server", TOKEN) as server:
        yield server


@pytest.fixture(autouse=True)
def temp_directory(tmp_path, monkeypatch):
    """Redirect the product's temporary files to a directory of this test."""
    (tmp_path / "temp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temp"))
    return tmp_path / "temp"


@pytest.fixture(params=["bubblewrap", "container"])
def sandbox(request):
    return request.param


@pytest.fixture
def open_workspace(temp_directory):
    """Yield a workspace factory, and assert that closing the workspaces leaves no file."""
    with ExitStack() as stack:

        def open_and_track_workspace(repo, options, server=None, env=None):
            return stack.enter_context(closing(create_workspace(repo, options, server, env)))

        yield open_and_track_workspace
    assert not list(temp_directory.iterdir())


@pytest.fixture
def open_copy(tmp_path, open_workspace):
    def create_working_copy(sandbox="bubblewrap", files=SHOP, language="python", **options):
        commit_files(tmp_path / "repo", files)
        options = build_sandbox_options(sandbox, language) | {
            name.replace("_", "-"): value for name, value in options.items()
        }
        return open_workspace(tmp_path / "repo", options).get_working_copy()

    return create_working_copy
