"""Splits a CI job's scripts into commands, each with its working directory and environment variables."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from triage.fix.projects.ci.job import Job, JobStep
from triage.fix.projects.project import ROOT_VARIABLE
from triage.fix.projects.shell_text import expand_variables, split_tokens

# Matches: echo "MODE=test" >> $GITHUB_ENV
_GITHUB_ENV_WRITE = re.compile(r"""echo +["']?(\w+)=(.*?)["']? *>> *"?\$\{?GITHUB_ENV""")


@dataclass(frozen=True)
class ShellCommand:
    text: str  # the whole statement, with any pipe, redirection or `if` around it
    calls: tuple[str, ...]  # the plain calls of programs in it
    directory: str
    env: dict[str, str]
    uses_matrix: bool


def list_job_commands(job: Job) -> list[ShellCommand]:
    commands: list[ShellCommand] = []
    job_env = dict(job.env)
    for step in job.steps:
        commands += _iter_step_commands(step, job_env)
    return commands


def list_calls(script: str) -> list[str]:
    """Return every program call in `script`."""
    return list(_iter_calls(_parse(script)))


@cache
def _load_bash_grammar() -> Language:
    return Language(tree_sitter_bash.language())


def _parse(script: str) -> Node:
    joined = re.sub(r" *\\\n\s*", " ", script)
    return Parser(_load_bash_grammar()).parse(f"{joined}\n".encode(errors="replace")).root_node


def _get_node_text(node: Node) -> str:
    return (node.text or b"").decode().strip()


def _iter_step_commands(step: JobStep, job_env: dict[str, str]) -> Iterator[ShellCommand]:
    """Yield the commands of `step`, tracking `cd` and `export`. Writes to `$GITHUB_ENV` update `job_env`."""
    env = job_env | dict(step.env)
    previous_directory = directory = _resolve_directory(".", step.directory)
    for statement in _iter_statements(_parse(step.script)):
        text = _get_node_text(statement)
        tokens = split_tokens(text)
        if statement.type in ("declaration_command", "variable_assignment"):
            for name, equals, value in (token.partition("=") for token in tokens):
                if equals:
                    env = env | {name: value if "'" in text else expand_variables(value, env)}
        elif env_write := _GITHUB_ENV_WRITE.match(text):
            job_env[env_write[1]] = expand_variables(env_write[2], env)
        elif tokens in (["popd"], ["cd", "-"]):
            directory, previous_directory = previous_directory, directory
        elif len(tokens) == 2 and tokens[0] in ("cd", "pushd"):
            directory, previous_directory = _resolve_directory(directory, expand_variables(tokens[1], env)), directory
        elif statement.type == "subshell":
            yield from _iter_step_commands(JobStep(text[1:-1], directory, env, step.uses_matrix), job_env)
        else:
            yield ShellCommand(text, tuple(_iter_calls(statement)), directory, env, step.uses_matrix)


def _resolve_directory(directory: str, target: str) -> str:
    if target.startswith(ROOT_VARIABLE):
        directory, target = ".", target.removeprefix(ROOT_VARIABLE).lstrip("/")
    return posixpath.normpath(posixpath.join(directory, target))


def _iter_statements(script: Node) -> Iterator[Node]:
    """Yield the statements of `script` in order, splitting `a && b` into two."""
    stack = [script]
    while stack:
        node = stack.pop()
        is_chain = node.type == "list" and any(child.type == "&&" for child in node.children)
        if node is script or is_chain:
            stack += reversed(node.named_children)
        elif node.type != "comment" and not node.has_error:
            yield node


def _iter_calls(statement: Node) -> Iterator[str]:
    stack = [statement]
    while stack:
        node = stack.pop()
        if node.type == "command":
            yield _get_node_text(node)
        else:
            stack += reversed(node.named_children)
