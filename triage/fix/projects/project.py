"""A part of the repository that is set up and tested as a unit."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field

from triage.sandbox.services import Service

ROOT_VARIABLE = "$SWENY_ROOT"  # in a variable's value, the root of the repository's copy
_PROGRAMS = {
    "Python": "python3",
    "Node": "node",
    "Go": "go",
    "Rust": "cargo",
    "Maven": "mvn",
    "Gradle": "java",
    "Ruby": "ruby",
}


@dataclass(frozen=True)
class StyleTool:
    """A formatter or a linter that CI runs."""

    command: str  # with its autofix option, if it has one
    install: str = ""  # after setup, with network; it may fail


@dataclass(frozen=True)
class Project:
    """The commands that set up and test a project. Each starts at the repository root."""

    name: str  # of its toolchain
    image: str
    directory: str = "."
    setup: tuple[str, ...] = ()  # once, with network; one that fails does not stop the others
    build: str = ""  # after setup, and again after edits
    migrate: str = ""  # runs each time the services have started
    suite: str = ""
    style: tuple[StyleTool, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict, hash=False)
    # set by the user; not passed to setup
    user_env: Mapping[str, str] = field(default_factory=dict, hash=False)
    services: tuple[Service, ...] = ()
    has_user_image: bool = False  # a user who sets an image expects a container
    origin: str = "the manifests"
    fallback: Project | None = None  # used if this project's setup fails

    @property
    def program(self) -> str | None:
        """The program that a machine needs to test this project without a container."""
        return _PROGRAMS.get(self.name)


UNKNOWN_PROJECT = Project("unknown", "python:3.15-slim")


def prefix_cd(directory: str, command: str) -> str:
    """Return `command` prefixed with a `cd` to `directory`."""
    if not command or directory == ".":
        return command
    return f"cd {shlex.quote(directory)} && {command}"


def join_commands(commands: list[str]) -> str:
    """Join `commands` into one that runs each from the same directory and stops at the first failure."""
    if len(commands) == 1:
        return commands[0]
    return " && ".join(f"({command}\n)" if "\n" in command else f"({command})" for command in commands)


def format_exports(env: Mapping[str, str]) -> str:
    """Return shell lines that export `env`. Values are quoted, and only `ROOT_VARIABLE` is expanded."""
    lines = []
    for name, value in env.items():
        if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            parts = [shlex.quote(part) for part in value.split(ROOT_VARIABLE)]
            quoted_root = f'"{ROOT_VARIABLE}"'
            lines.append(f"export {name}={quoted_root.join(parts)}\n")
    return "".join(lines)
