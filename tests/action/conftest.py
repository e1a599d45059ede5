import fcntl
import shutil
from contextlib import ExitStack
from functools import partial

import pytest

from tests.action.runner import BASE_IMAGE, Job
from tests.e2e.conftest import e2e  # noqa: F401
from tests.fix import support
from tests.support import ROOT

IMAGE = "local/sweny-triage"
CONTEXT_FILES = ("Dockerfile", ".dockerignore", "LICENSE", "README.md", "action.yml", "entrypoint.py", "pyproject.toml")


@pytest.fixture(scope="session")
def engine():
    client = support.connect_docker()
    if not client.images.list(BASE_IMAGE):
        pytest.skip(f"needs the image {BASE_IMAGE}")
    return client


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    """Copy the files that the Action is built from."""
    context_directory = tmp_path_factory.mktemp("action")
    for name in CONTEXT_FILES:
        shutil.copy(ROOT / name, context_directory)
    for name in ("requirements", "triage"):
        shutil.copytree(ROOT / name, context_directory / name, ignore=shutil.ignore_patterns("__pycache__"))
    return context_directory


@pytest.fixture(scope="session")
def image(engine, source):
    with (ROOT / "Dockerfile").open() as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)  # a second pytest worker waits, and then uses the cached layers
        build_arguments = {"BASE_IMAGE": BASE_IMAGE}
        engine.images.build(path=str(source), tag=IMAGE, buildargs=build_arguments, network_mode="host", forcerm=True)
    return IMAGE


@pytest.fixture
def start_job(engine, image, e2e):  # noqa: F811
    with ExitStack() as exit_stack:
        yield partial(Job, engine, image, exit_stack, e2e)
