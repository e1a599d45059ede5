"""Finds the formatters and linters that a project's CI runs, and converts each to its autofix form."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import replace

from triage.fix.projects import python
from triage.fix.projects.ci.files import read_ci_file
from triage.fix.projects.ci.job import Job
from triage.fix.projects.ci.project_settings import is_usable, read_task_script
from triage.fix.projects.ci.shell import ShellCommand, list_calls, list_job_commands
from triage.fix.projects.command_categories import split_unwrapped
from triage.fix.projects.directory import ProjectDirectory, flatten_list, format_scalar, get_table, is_inside
from triage.fix.projects.discovery import ProjectRoot
from triage.fix.projects.project import StyleTool, prefix_cd
from triage.fix.projects.shell_text import split_tokens

MAX_TOOLS = 6
_MAX_DEPTH = 3

# By language: command prefix -> autofix option.
_TOOLS = {
    "python": {"ruff check": "--fix", "ruff format": "", "black": "", "isort": "", "flake8": "", "pycodestyle": ""},
    "node": {
        "prettier": "--write",
        "eslint": "--fix",
        "standard": "--fix",
        "xo": "--fix",
        "biome check": "--write",
        "biome format": "--write",
        "biome lint": "--write",
    },
    "go": {"gofmt": "-w", "go fmt": "", "go vet": ""},
    "rust": {"cargo fmt": "", "cargo clippy": ""},
    "ruby": {"rubocop": "--autocorrect", "standardrb": "--fix"},
}
_LAUNCHERS = {"node": "npx --no-install ", "ruby": "bundle exec "}
_PRE_COMMIT_HOOKS = {"ruff": "ruff check", "ruff-check": "ruff check", "ruff-format": "ruff format"}
# Options with which a tool only reports, or fails even though it fixed everything.
_CHECK_ONLY_OPTIONS = ("--check", "--check-only", "--diff", "--list-different", "--no-fix", "--exit-non-zero-on-fix")
_SHORT_OPTIONS = {"prettier": ("-c", "-l", "-w"), "isort": ("-c",), "gofmt": ("-l", "-d")}
_PACKAGE_SCRIPT = re.compile(r"(?:npm|pnpm|yarn|bun)(?: run(?:-script)?)?(?: -\S+)* (?P<name>[\w:-]+)")
# Matches: "scripts/lint.sh" and "check_format.py"
_CUSTOM_CHECK = re.compile(r"(?<![a-z])(lint|format|fmt|style)(?![a-z])[^/]*$")
_MAKE_VARIABLE = re.compile(r"\$[({](\w+)[)}]")  # $(sources)
_EMPTY_OUTPUT_TEST = re.compile(r'test -z "?\$\(([^()|]+)[|)]')  # test -z "$(gofmt -l .)"
_PIN_FILES = re.compile(r"pyproject\.toml|uv\.lock|poetry\.lock|[\w./-]*requirements[\w./-]*\.txt")


def find_style_tools(root: ProjectRoot, jobs: list[Job]) -> tuple[StyleTool, ...]:
    """Return the distinct style tools that `jobs` run for `root`, in the order of the CI files."""
    tools_by_command: dict[str, StyleTool] = {}
    for job in jobs:
        for command in list_job_commands(job):
            is_related = is_inside(root.directory.path, command.directory) or is_inside(
                command.directory, root.directory.path
            )
            for call in command.calls if is_related else ():
                for tool in _iter_tools(call, command, job, root, depth=0):
                    tools_by_command.setdefault(tool.command, tool)
    return tuple(tools_by_command.values())[:MAX_TOOLS]


def _iter_tools(call: str, command: ShellCommand, job: Job, root: ProjectRoot, depth: int) -> Iterator[StyleTool]:
    """Yield the tools that `call` runs, directly or through `make`, a package script or pre-commit."""
    if inner_call := _EMPTY_OUTPUT_TEST.match(call):
        call = inner_call[1]
    tokens = split_unwrapped(call)
    if not tokens or depth > _MAX_DEPTH or not is_usable(replace(command, text=call)):
        return
    if tool := _match_known_tool(tokens, command.directory, job, root):
        yield tool
    elif tokens[:2] == ["pre-commit", "run"]:
        yield from _iter_pre_commit_tools(command, job, root, depth)
    elif custom_check := _match_custom_check(tokens, ProjectDirectory(root.directory.tree, command.directory)):
        inner_tools = [
            _iter_tools(nested_call, command, job, root, depth + 1)
            for nested_call in _list_inner_calls(call, command, root)
        ]
        yield from [tool for tools in inner_tools for tool in tools] or [custom_check]
    elif tokens[0] == "make" or _PACKAGE_SCRIPT.match(" ".join(tokens)):
        for nested_call in _list_inner_calls(call, command, root):
            yield from _iter_tools(nested_call, command, job, root, depth + 1)


def _list_inner_calls(call: str, command: ShellCommand, root: ProjectRoot) -> list[str]:
    """Return the calls in the package script, recipe or script file that `call` runs."""
    directory = ProjectDirectory(root.directory.tree, command.directory)
    if script := _PACKAGE_SCRIPT.match(" ".join(split_unwrapped(call))):
        scripts = get_table(directory.read_json("package.json"), "scripts")
        names = [f"{prefix}{script['name']}" for prefix in ("pre", "", "post")]
        return list_calls("\n".join(format_scalar(scripts.get(name)) for name in names))
    text = read_task_script(call, command, root).replace("\t@", "\t")
    if split_unwrapped(call)[0] == "make":
        text = _MAKE_VARIABLE.sub(lambda variable: _read_make_variable(variable[1], directory), text)
    return list_calls(text)


def _read_make_variable(name: str, directory: ProjectDirectory) -> str:
    """Return the literal value of Makefile variable `name`, or ".": a computed one is usually a file list."""
    literal = re.search(rf"(?m)^{name} *[:?]?= *([^$#\\\n]*)$", directory.read("Makefile"))
    return literal[1] if literal else "."


def _match_custom_check(tokens: list[str], directory: ProjectDirectory) -> StyleTool | None:
    """Return a tool for a repository script whose name indicates a style check, or None."""
    if any(_CUSTOM_CHECK.search(token) and token.removeprefix("./") in directory.files for token in tokens[:2]):
        return StyleTool(prefix_cd(directory.path, shlex.join(tokens)))
    return None


def _match_known_tool(
    tokens: list[str], directory: str, job: Job, root: ProjectRoot, pin: str = ""
) -> StyleTool | None:
    language, program = root.language.name, tokens[0]
    for prefix, fix_option in _TOOLS.get(language, {}).items():
        name = prefix.split()
        if tokens[: len(name)] != name or "--version" in tokens:
            continue
        removed_options = (*_CHECK_ONLY_OPTIONS, *_SHORT_OPTIONS.get(program, ()), fix_option)
        arguments = [token for token in tokens[len(name) :] if token not in removed_options]
        fix_command = shlex.join(filter(None, (*name, fix_option, *arguments)))
        command = prefix_cd(directory, _LAUNCHERS.get(language, "") + fix_command)
        if language != "python":
            return StyleTool(command)
        if pin := pin or _find_pinned_version(program, job, ProjectDirectory(root.directory.tree, directory)):
            return StyleTool(
                f'PATH="$HOME/tools/bin:$PATH"; {command}', python.build_install_command(f"{program}=={pin}")
            )
        return StyleTool(command, f"command -v {program} || {{ {python.build_install_command(program)}; }}")
    return None


def _find_pinned_version(program: str, job: Job, directory: ProjectDirectory) -> str:
    """Return the version of `program` that the project pins, since other versions may format differently."""
    texts = [step.script for step in job.steps]
    texts += [directory.read(name) for name in directory.files if _PIN_FILES.fullmatch(name)]
    # Matches: ruff==0.6.9, and a lock file's two lines name = "ruff" and version = "0.6.9"
    pin = re.search(rf'(?<![\w-]){program}(?: ?== ?|"\nversion = ")(\d+(?:\.\d+)+)', "\n".join(texts))
    return pin[1] if pin else ""


def _iter_pre_commit_tools(command: ShellCommand, job: Job, root: ProjectRoot, depth: int) -> Iterator[StyleTool]:
    """Yield the tools behind the pre-commit hooks, to be called directly: pre-commit downloads hooks at run time."""
    for source in flatten_list(
        read_ci_file(ProjectDirectory(root.directory.tree), ".pre-commit-config.yaml").get("repos")
    ):
        version = re.fullmatch(r"v?(\d+(?:\.\d+)+)", format_scalar(get_table(source).get("rev")))
        for hook in map(get_table, flatten_list(get_table(source).get("hooks"))):
            if hook_command := format_scalar(hook.get("entry")):  # a local hook
                call = hook_command if hook.get("pass_filenames") is False else f"{hook_command} ."
                yield from _iter_tools(call, replace(command, directory="."), job, root, depth + 1)
                continue
            name = format_scalar(hook.get("id"))
            tokens = [
                *split_tokens(_PRE_COMMIT_HOOKS.get(name, name)),
                *map(format_scalar, flatten_list(hook.get("args"))),
                ".",
            ]
            if tool := _match_known_tool(tokens, ".", job, root, version[1] if version else ""):
                yield tool
