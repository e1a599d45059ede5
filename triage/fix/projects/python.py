"""The defaults for a Python project. Everything is installed into one environment, `~/venv`."""

import configparser
import re
import shlex
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from triage.fix.change import is_test
from triage.fix.projects.command_categories import CommandCategory, classify_call
from triage.fix.projects.directory import ProjectDirectory, flatten_list, get_table
from triage.fix.projects.project import Project, prefix_cd

TOOLS = ("uv", "poetry", "pipenv", "pdm")
_TEST_GROUPS = ("test", "tests", "testing")
_LOCK_FILES = {"uv.lock": "uv", "poetry.lock": "poetry", "pdm.lock": "pdm", "Pipfile.lock": "pipenv"}
_TEST_FILE = re.compile(r"(^|/)test[^/]*\.py$|_test\.py$")
_IMPORTS_PYTEST = re.compile(r"^\s*(?:import|from) .*\bpytest", re.MULTILINE)
_PYTEST_FILE = re.compile(r"(^|/)test_[^/]*\.py$|_test\.py$")
# Matches: requirements.txt, dev-requirements.txt, requirements/test.txt and tests/requirements.txt
_REQUIREMENTS = re.compile(r"(tests?/)?((dev|tests?)[-_])?requirements([-_./](dev|tests?|testing|base|local))?\.txt")
# Matches a line of tox.ini that applies to some environments only: "django42,py311: Django<5"
_TOX_CONDITION = re.compile(r"[\w{},!.-]+:\s")


def build_default_project(directory: ProjectDirectory, version: str) -> Project:
    installs = _list_install_steps(directory)
    if not installs and _is_unittest_only(directory):
        return Project(
            "Python",
            f"python:{version}-slim",
            directory.path,
            suite=prefix_cd(directory.path, _build_unittest_command(directory)),
        )
    steps = ["pip install -q -I pytest", *installs, *list_wrapper_setup_steps(directory)]
    setup = (build_venv_command(version), *(prefix_cd(directory.path, step) for step in steps))
    # The full image, since installs need git and a compiler.
    return Project(
        "Python",
        f"python:{version}",
        directory.path,
        setup,
        suite=prefix_cd(directory.path, _infer_suite_command(directory)),
        env=_read_tox_env(directory),
    )


def build_venv_command(version: str) -> str:
    """Return the command that creates `~/venv` with Python `version`, or with python3 if that is not installed."""
    arguments = "-m venv --system-site-packages ~/venv"
    series = ".".join(version.split(".")[:2])
    return f"python{series} {arguments} 2>/dev/null || python3 {arguments}"


def build_install_command(name: str) -> str:
    """Return the command that installs tool `name` into `~/tools`, where a lock file sync cannot remove it."""
    return f"python3 -m venv ~/tools && ~/tools/bin/pip install -q {name}"


def list_wrapper_setup_steps(directory: ProjectDirectory) -> list[str]:
    """Return the steps that let `tox` and `hatch run` work offline. The suite does not need them, so they may fail."""
    steps = []
    if _read_tox_settings(directory):
        steps.append(f"{build_install_command('tox')} && tox -q --notest || true")
    if _read_hatch_environments(directory):
        steps.append(f"{build_install_command('hatch')} || true")
    return steps


def _list_install_steps(directory: ProjectDirectory) -> list[str]:
    manifest = directory.read_toml("pyproject.toml")
    if manifest is None:
        manifest = {"project": {}}
    groups = _select_test_groups(get_table(manifest, "dependency-groups"))
    extras = _select_test_groups(get_table(manifest, "project", "optional-dependencies"))
    if manager := _detect_package_manager(directory, manifest):
        return [build_install_command(manager), _build_sync_command(manager, groups, extras)]
    pip_arguments = [f"-r {shlex.quote(name)}" for name in directory.files if _REQUIREMENTS.fullmatch(name)]
    tox = _read_tox_settings(directory)
    environments = _read_hatch_environments(directory)
    if "setup.py" in directory.files or "project" in manifest or "build-system" in manifest:
        # Matches the name of an extra in setup.py or setup.cfg: '"tests": [' and 'dev ='
        declared_names = re.findall(
            r"""(?m)(?:^|["'(,]) *(\w+)["']?\]? *[:=]""", directory.read("setup.py") + directory.read("setup.cfg")
        )
        extras = (extras or _select_test_groups(declared_names)) + _parse_tool_list(tox.get("extras"))
        for environment in environments:
            extras += _parse_tool_list(environment.get("features"))
        pip_arguments.append("-e " + shlex.quote(f".[{','.join(dict.fromkeys(extras or _TEST_GROUPS))}]"))
    groups += _parse_tool_list(tox.get("dependency_groups"))
    dependencies = _parse_tool_list(tox.get("deps"))
    for environment in environments:
        groups += _parse_tool_list(environment.get("dependency-groups"))
        dependencies += _parse_tool_list(environment.get("dependencies")) + _parse_tool_list(
            environment.get("extra-dependencies")
        )
    if groups:
        pip_arguments.append("-I pip")  # older pip versions do not support --group
        pip_arguments.append(" ".join(f"--group {shlex.quote(group)}" for group in dict.fromkeys(groups)))
    if dependencies:
        pip_arguments.append(" ".join(map(_format_pip_argument, dict.fromkeys(dependencies))))
    return [f"pip install -q {arguments}" for arguments in pip_arguments]


def _select_test_groups(names: Collection[str]) -> list[str]:
    """Return the extras or groups to install. `dev` is only a fallback: it often has linters that fail to build."""
    return [name for name in _TEST_GROUPS if name in names] or [name for name in names if name == "dev"]


def _detect_package_manager(directory: ProjectDirectory, manifest: dict[str, Any]) -> str | None:
    for lock_file, manager in _LOCK_FILES.items():
        if lock_file in directory.files:
            return manager
    if "pyproject.toml" in directory.files and directory.find_nearest_with("uv.lock"):  # a member of a workspace
        return "uv"
    return "poetry" if "poetry" in get_table(manifest, "tool") else None


def _build_sync_command(manager: str, groups: list[str], extras: list[str]) -> str:
    if manager == "uv":
        options = [f"--group {name}" for name in groups] + [f"--extra {name}" for name in extras]
        return " ".join(["uv sync -q --frozen --inexact", *options])
    commands = {
        "poetry": "poetry install -n --all-extras --all-groups",
        "pdm": "pdm install -G :all",
        "pipenv": "pipenv sync --dev",
    }
    return commands[manager]


def _read_hatch_environments(directory: ProjectDirectory) -> list[dict[str, Any]]:
    """Return the environments in which Hatch would run tests."""
    environments = get_table(directory.read_toml("hatch.toml"), "envs") or get_table(
        directory.read_toml("pyproject.toml"), "tool", "hatch", "envs"
    )
    return [get_table(environments, name) for name in ("default", "hatch-test", *_TEST_GROUPS) if name in environments]


def _read_tox_settings(directory: ProjectDirectory) -> dict[str, Any]:
    """Return the settings that all tox environments share."""
    ini = configparser.ConfigParser(interpolation=None, strict=False)
    with suppress(configparser.Error):
        ini.read_string(directory.read("tox.ini"))
    if ini.has_section("testenv"):
        return dict(ini["testenv"])
    pyproject_settings = get_table(directory.read_toml("pyproject.toml"), "tool", "tox", "env_run_base")
    return get_table(directory.read_toml("tox.toml"), "env_run_base") or pyproject_settings


def _read_tox_env(directory: ProjectDirectory) -> dict[str, str]:
    """Return `DJANGO_SETTINGS_MODULE` from the tox settings, which are often the only place that sets it."""
    settings = _read_tox_settings(directory)
    match = re.search(r"DJANGO_SETTINGS_MODULE\W+([\w.]+)", str(settings.get("setenv") or settings.get("set_env")))
    return {"DJANGO_SETTINGS_MODULE": match[1]} if match else {}


def _parse_tool_list(value: Any) -> list[str]:
    """Return the items of a tox or Hatch list, except those with substitutions or conditions."""
    values = []
    for item in flatten_list(value):
        for line in str(item).replace("{toxinidir}/", "").splitlines():
            text = line.partition(" #")[0].strip()
            if text and "{" not in text and not _TOX_CONDITION.match(text):
                values.append(text)
    return values


def _format_pip_argument(dependency: str) -> str:
    if dependency.startswith("-"):  # such as "-r requirements.txt"
        return shlex.join(dependency.split())
    return shlex.quote(dependency)


def _infer_suite_command(directory: ProjectDirectory) -> str:
    config_text = "".join(directory.read(name) for name in ("pyproject.toml", "pytest.ini", "setup.cfg", "tox.ini"))
    if "DJANGO_SETTINGS_MODULE" not in config_text and (site_directory := _find_django_directory(directory)):
        return prefix_cd(site_directory, "python3 manage.py test")
    if command := _read_tox_command(directory):
        return command
    if "python_files" not in config_text and _has_only_unittest_file_names(directory):
        return "python3 -m pytest -o 'python_files=test*.py *_test.py'"
    return "python3 -m pytest"


def _has_only_unittest_file_names(directory: ProjectDirectory) -> bool:
    """Return True if all tests are in files such as tests.py, which unittest discovers and pytest does not."""
    tests = [name for name in directory.files if _TEST_FILE.search(name)]
    return bool(tests) and not any(map(_PYTEST_FILE.search, tests))


def _find_django_directory(directory: ProjectDirectory) -> str | None:
    """Return the directory that contains Django's manage.py: `directory` itself, or a direct child."""
    if "manage.py" in directory.files:
        return "."
    for name in directory.files:
        if re.fullmatch(r"[^/]+/manage\.py", name) and not is_test(name) and "django" in directory.read(name):
            site_directory = name.partition("/")[0]
            return None if re.match(r"example|demo|sandbox", site_directory) else site_directory
    return None


def _read_tox_command(directory: ProjectDirectory) -> str | None:
    """Return the test command that tox would run, or None if it calls pytest."""
    commands = str(_read_tox_settings(directory).get("commands", ""))
    commands = re.sub(r"\{posargs:?([^{}]*)\}", r"\1", commands).replace("{envpython}", "python")
    tests = [
        command for command in _parse_tool_list(commands) if classify_call(command) == CommandCategory("test", "python")
    ]
    if tests and not re.search(r"py\.?test", commands):
        return tests[0]
    return None


def _is_unittest_only(directory: ProjectDirectory) -> bool:
    tests = (directory.read(name) for name in directory.files if _TEST_FILE.search(name))
    return all("unittest" in text and not _IMPORTS_PYTEST.search(text) for text in tests)


def _build_unittest_command(directory: ProjectDirectory) -> str:
    for tests in ("tests", "test"):
        if any(name.startswith(f"{tests}/") for name in directory.files):
            if f"{tests}/__init__.py" not in directory.files:
                return f"python3 -m unittest discover -s {tests}"
            break
    return "python3 -m unittest discover"
