"""Tests the pinned requirements, and the package as installed outside this checkout."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
import zipfile

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support import ROOT, commit_files

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
RUNTIME, GROUPS = PROJECT["project"]["dependencies"], PROJECT["dependency-groups"]
EXTRAS = [line for lines in PROJECT["project"]["optional-dependencies"].values() for line in lines]
CLAUDE_CODE = [line for line in EXTRAS if line.startswith("claude-agent-sdk")]
EXPECTED_REQUIREMENTS = {
    "build": GROUPS["build"],
    "runtime": RUNTIME,
    "image": RUNTIME + [line for line in EXTRAS if line not in CLAUDE_CODE],
    "claude-code": CLAUDE_CODE,
    "dev": RUNTIME + EXTRAS + GROUPS["dev"],
    "ci": RUNTIME + EXTRAS + GROUPS["dev"] + GROUPS["services"],
}


def read_pins(name):
    """Return the (package, version) pins, asserting that each has hashes and that no line has an index or URL."""
    text = (ROOT / f"requirements/{name}.txt").read_text().replace("\\\n", "")
    lines = [line for line in text.splitlines() if not line.lstrip().startswith("#")]
    matches = [re.fullmatch(r"([\w.-]+)==([\w.]+)( ;[^/]+?)?( +--hash=sha256:\w{64})+", line) for line in lines]
    assert all(matches)
    return {(canonicalize_name(match[1]), match[2]) for match in matches}


@pytest.mark.parametrize("name", EXPECTED_REQUIREMENTS)
def test_pins_are_hashed_current_and_match_ci(name):
    pinned = read_pins(name)
    assert pinned <= read_pins("ci")
    for requirement in map(Requirement, EXPECTED_REQUIREMENTS[name]):
        versions = [version for package, version in pinned if package == canonicalize_name(requirement.name)]
        is_satisfied = versions and all(version in requirement.specifier for version in versions)
        assert is_satisfied or requirement.name == "sweny-triage", f"{requirement}: run `make requirements`"


def run_command(*command, cwd, **env):
    result = subprocess.run(list(map(str, command)), cwd=cwd, env=os.environ | env, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def source_repository(tmp_path_factory):
    """Create a repository with the current build inputs, including uncommitted changes."""
    directory = tmp_path_factory.mktemp("source")
    shutil.copytree(ROOT / "triage", directory / "triage")
    commit_files(
        directory,
        {name: (ROOT / name).read_text() for name in (".gitignore", "pyproject.toml", "README.md", "LICENSE")},
    )
    return directory


@pytest.fixture(scope="module")
def wheel(source_repository, tmp_path_factory):
    """Build the wheel from the source distribution, which checks that too."""
    directory = tmp_path_factory.mktemp("dist")
    run_command(sys.executable, "-m", "build", "--no-isolation", "--outdir", directory, cwd=source_repository)
    return next(directory.glob("*.whl"))


def test_wheel_contains_exactly_the_package_files(source_repository, wheel):
    wheel_files = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    files = [path for path in (source_repository / "triage").rglob("*") if path.is_file() and path.suffix != ".pyc"]
    assert wheel_files == {str(path.relative_to(source_repository)) for path in files}


@pytest.fixture
def venv_bin(tmp_path):
    """Create a virtual environment that shares the installed dependencies, without the checkout or a network."""
    venv.create(tmp_path / "venv", symlinks=True)
    site = next((tmp_path / "venv/lib").glob("python*/site-packages"))
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return tmp_path / "venv/bin"


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_demo_runs_from_installed_package(origin, source_repository, wheel, venv_bin, tmp_path):
    install_target = wheel if origin == "wheel" else f"git+{source_repository.as_uri()}"
    flags = ["--ignore-installed", "--no-deps", "--no-index", "--no-build-isolation"]
    run_command(venv_bin / "python", "-m", "pip", "install", *flags, install_target, cwd=tmp_path)
    package_path = run_command(venv_bin / "python", "-c", "import triage; print(triage.__file__)", cwd=tmp_path)
    assert package_path.startswith(str(tmp_path))
    assert "LOCAL-1" in run_command(venv_bin / "sweny", "demo", cwd=tmp_path, TMPDIR=str(tmp_path))
    run_command(venv_bin / "sweny", "init", "--observability-provider=sentry", cwd=tmp_path)
