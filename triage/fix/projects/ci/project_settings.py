"""Derives a project's sandbox settings from its CI job."""

import re
import shlex
from dataclasses import replace

from triage.fix.projects import node, python
from triage.fix.projects.ci.job import Job
from triage.fix.projects.ci.match import JobMatch, find_best_match, matches_category
from triage.fix.projects.ci.shell import ShellCommand, list_calls
from triage.fix.projects.ci.started_services import find_started_services
from triage.fix.projects.ci.versions import select_version
from triage.fix.projects.command_categories import CommandKind, classify_call, strip_wrappers
from triage.fix.projects.directory import ProjectDirectory, is_inside
from triage.fix.projects.discovery import ProjectRoot
from triage.fix.projects.languages import NODE, PYTHON
from triage.fix.projects.project import Project, join_commands, prefix_cd
from triage.fix.projects.shell_text import UNKNOWN_VALUE, expand_variables, split_tokens

# Variables that set tool directories, network access or output style. The sandbox sets these itself.
_MACHINE_VARIABLE = re.compile(
    r"""HOME | PATH | CI | TMPDIR | VIRTUAL_ENV | PYTEST_ADDOPTS | GO(PATH|PROXY|CACHE|MODCACHE|TOOLCHAIN)
      | (SWENY|PIP|UV|POETRY|PIPENV|PDM|HATCH|TOX|NPM_CONFIG|YARN|PNPM|COREPACK|GRADLE|MAVEN|RUSTC|RUSTUP|GEM)_\w+
      | CARGO_HOME | BUNDLE_(PATH|APP_CONFIG) | \w*_PROXY | \w*COLORS?""",
    re.VERBOSE | re.IGNORECASE,
)
# These create their own environments or reports, or run a subset of the tests. The manifests' suite is used instead.
_UNSUITABLE_SUITE = re.compile(r"^(tox|nox|hatch|mvn|gradle|\./(mvn|gradle)w)|--(shard|splits?|partition|changed)\b")
_UNSUPPORTED_IN_SANDBOX = re.compile(r"\b(docker|sudo|curl|wget|install|tox|nox|hatch)\b")
_OFFICIAL_IMAGE = re.compile(r"(?:docker\.io/)?(?:library/)?(python|node|ruby):(\d+(?:\.\d+)?)")
_SYSTEM_PACKAGES = re.compile(r"\b(apt(-get)?|apk) ")
# Matches the project itself among what pip installs: " ." and " '.[test]'"
_LOCAL_PACKAGE = re.compile(r"""(?<!-e)(?<!--editable) (?=["']?\.(/[\w/-]*)?(\[|["']?( |$)))""")
# A proof needs every test's result, and needs no race detector or coverage threshold.
_REMOVED_OPTION = re.compile(r" (-x|--exitfirst|--maxfail[= ]\d+|--fail-?fast|-race|--cov-fail-under[= ]\S+)(?= |$)")
_RUNTIME_DOWNLOAD = re.compile(r"\b(uvx|uv tool|pipx|dlx) |\buv run .*--(with|isolated)\b")
# Matches: "pip install -U pip wheel" and "npm install -g pnpm"
_TOOL_INSTALL = re.compile(
    r"""pip3?\ install (\ -\S+ | \ (pip|setuptools|wheel|uv|poetry|pipenv|pdm)([=<>~]\S*)?)+ $
      | \ (-g|--global)\ """,
    re.VERBOSE,
)
_PYTHON_INSTALLER = re.compile(r"\b(pip3?|uv|poetry|pipenv|pdm) ")
_DEFAULT_NODE_SUITE = re.compile(r"(npm|pnpm|yarn) (run )?test")
_UV_RUN = re.compile(r"\buv run( --(extra|group|package|project|directory|python) \S+| -p \S+| -\S+)*")


def infer_project_from_ci(root: ProjectRoot, jobs: list[Job]) -> Project | None:
    """Build a project from the job that tests `root`, with the manifests as a fallback. Return None if no job does."""
    match = find_best_match(root, jobs)
    if match is None:
        return None
    job = match.job
    version = select_version(root, job, jobs)
    default_project = root.language.build_default_project(root.directory, version)
    file_steps = [f"({step}\n) || true" for step in _list_steps(match, "files", root)]
    migrate = join_commands(_list_steps(match, "migrate", root))
    fallback = replace(
        default_project,
        setup=(*file_steps, *default_project.setup),
        migrate=migrate,
        env={**default_project.env, **_collect_env(match)},
        services=tuple(job.services or find_started_services(root.directory.tree, match.preceding_commands)),
        origin=f"the manifests and the job {job.name} in {job.file}",
    )
    build = default_project.build
    if not root.language.compiled:
        build = join_commands(_list_steps(match, "build", root)) or build
    suite = _extract_suite_command(match, root)
    installs = _list_install_steps(match, root, default_project, version)
    tools = _list_tool_installs([*installs, build, migrate, suite or default_project.suite], match, root)
    tools = [tool for tool in tools if not any(step.endswith(tool) for step in installs)]
    setup = [*file_steps, *tools, *installs]
    if suite:
        setup += _list_readiness_steps(match)
    return replace(
        fallback,
        image=_select_image(match) or default_project.image,
        setup=tuple(dict.fromkeys(setup)),
        build=build,
        suite=suite or default_project.suite,
        origin=f"the job {job.name} in {job.file}",
        fallback=fallback,
    )


def _list_steps(match: JobMatch, kind: CommandKind, root: ProjectRoot) -> list[str]:
    """Return the job's commands of `kind` that precede its tests, each prefixed with its working directory."""
    steps = []
    for command in match.preceding_commands:
        calls = [call for call in command.calls if _is_step_call(call, kind, command, root)]
        if calls and is_usable(command) and all(_is_safe_call(call, kind) for call in command.calls):
            steps.append(prefix_cd(command.directory, command.text))
    return steps


def _is_step_call(call: str, kind: CommandKind, command: ShellCommand, root: ProjectRoot) -> bool:
    category = classify_call(call)
    # `_list_tool_installs` replaces corepack
    if category is None or category.kind != kind or "corepack" in call:
        return False
    if category.language is None and kind == "build" and root.language is not NODE and "build" in call:
        return False  # it makes a package to publish, which no test imports
    if category.language is None and kind in ("install", "build"):
        is_in_ancestor = is_inside(root.directory.path, command.directory)
        return is_in_ancestor and not re.search(r"\b(docker|sudo)\b", read_task_script(call, command, root))
    return matches_category(call, kind, root)


def _is_safe_call(call: str, kind: CommandKind) -> bool:
    """Return True if `call` is safe to run in the same `if` or pipeline as a recognised call of `kind`."""
    category = classify_call(call)
    if category:
        return category.kind == kind
    return call.partition(" ")[0] in ("cat", "echo", "test", "true", "exit", "sleep", "grep", "tee", "cd")


def is_usable(command: ShellCommand) -> bool:
    """Return True if `command` runs inside the repository and needs no secret or other CI-only value."""
    if command.directory.startswith(("..", "/", "~")) or UNKNOWN_VALUE in command.directory + command.text:
        return False
    loop_variables = re.findall(r"\bfor (\w+) in\b", command.text)
    known_env = command.env | dict.fromkeys(["HOME", "PWD", *loop_variables], "")
    return UNKNOWN_VALUE not in expand_variables(command.text, known_env)


def _collect_env(match: JobMatch) -> dict[str, str]:
    """Return the test command's variables, plus those of the recognised steps before it."""
    env: dict[str, str] = {}
    for command in match.preceding_commands:
        if any(classify_call(call) for call in command.calls):
            env.update(command.env)
    env.update(match.test.env)
    usable_env = {}
    for name, value in env.items():
        if UNKNOWN_VALUE not in value and not _MACHINE_VARIABLE.fullmatch(name):
            usable_env[name] = value
    return usable_env


def _list_install_steps(match: JobMatch, root: ProjectRoot, default_project: Project, version: str) -> list[str]:
    steps = _list_steps(match, "install", root)
    if root.language.compiled:
        return [*steps, *default_project.setup]
    # With tox or Hatch, or in a job for a whole repository, the job's own steps may not install this project.
    only_tools = all(_TOOL_INSTALL.search(step) for step in steps)
    if only_tools or not match.is_project_specific or re.match(r"tox|nox|hatch", strip_wrappers(match.call)):
        return list(default_project.setup)
    if root.language is not PYTHON:
        return steps
    steps = [_make_editable(step) for step in steps]
    # A script's installs are unknown, and so are the requirements of the manifests' suite.
    if not _extract_suite_command(match, root) or not all(_PYTHON_INSTALLER.search(step) for step in steps):
        steps += default_project.setup[1:]
    return [python.build_venv_command(version), *steps]


def _make_editable(install: str) -> str:
    """Rewrite `install` to use the sandbox's virtual environment, with the project installed as editable."""
    install = re.sub(r" --(system|user|no-editable)\b(?!-)", "", install)
    if "pip" in install:
        before, pip, arguments = install.partition("pip")
        return before + pip + _LOCAL_PACKAGE.sub(" -e ", arguments)
    return install


def _list_tool_installs(commands: list[str], match: JobMatch, root: ProjectRoot) -> list[str]:
    """Return the steps that install the package managers that `commands` call. In CI an action installs them."""
    programs = {call.partition(" ")[0] for command in commands for call in list_calls(command)}
    if root.language is PYTHON:
        return [python.build_install_command(name) for name in python.TOOLS if name in programs]
    if root.language is NODE:
        versions = match.job.versions
        return [
            node.build_install_command(name, root.directory, versions.get(name))
            for name in node.TOOLS
            if name in programs
        ]
    return []


def _extract_suite_command(match: JobMatch, root: ProjectRoot) -> str | None:
    """Return the job's test command if it runs all of the project's tests and works in the sandbox."""
    test = replace(match.test, text=match.call)
    if not match.runs_all_tests or test.uses_matrix or not is_usable(test):
        return None
    if _UNSUITABLE_SUITE.search(strip_wrappers(match.call)) or _RUNTIME_DOWNLOAD.search(match.call):
        return None
    if _DEFAULT_NODE_SUITE.fullmatch(match.call):  # the manifests give the same command, without any linter
        return None
    category = classify_call(match.call)
    if category and category.language is None:
        script = read_task_script(match.call, test, root)
        if not script or _UNSUPPORTED_IN_SANDBOX.search(script):
            return None
        inner_categories = [classify_call(call) for call in list_calls(script.replace("\t@", ""))]
        if any(
            inner_category
            and inner_category.kind == "test"
            and inner_category.language not in (None, root.language.name)
            for inner_category in inner_categories
        ):
            return None  # it tests other projects too, which are not set up
    return prefix_cd(test.directory, _REMOVED_OPTION.sub("", match.call))


def read_task_script(call: str, command: ShellCommand, root: ProjectRoot) -> str:
    """Return the `make` recipe or repository script that `call` runs, or an empty string if it is unknown."""
    directory = ProjectDirectory(root.directory.tree, command.directory)
    program, *arguments = strip_wrappers(call).split()
    if program != "make":
        return "".join(directory.read(token) for token in [program, *arguments[:1]])
    recipe = ""
    for target in arguments:
        # Matches the target's line, and the indented lines under it.
        rule = re.search(rf"(?m)^{re.escape(target)} *:.*\n(\t.*\n?)*", directory.read("Makefile"))
        if rule:
            recipe += rule[0]
    return recipe


def _list_readiness_steps(match: JobMatch) -> list[str]:
    """Return the last setup steps, which fetch what `uv run` would and fail if the suite's program is missing."""
    steps = []
    program = next(token for token in split_tokens(match.call) if "=" not in token)
    if uv_run := _UV_RUN.search(match.call):
        steps.append(f"{uv_run[0]} true")
    steps.append(f"command -v {shlex.quote(program)} >/dev/null || {{ echo 'not found'; exit 127; }}")
    return [prefix_cd(match.test.directory, step) for step in steps]


def _select_image(match: JobMatch) -> str | None:
    """Return the job's image. Setup cannot add system packages, so if the job does, use the full official image."""
    image = match.job.image
    if not image or UNKNOWN_VALUE in image:
        return None
    official_match = _OFFICIAL_IMAGE.match(image)
    if official_match and any(_SYSTEM_PACKAGES.search(command.text) for command in match.preceding_commands):
        return f"{official_match[1]}:{official_match[2]}"
    return image
