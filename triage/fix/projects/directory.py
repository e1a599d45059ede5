"""Reads the files of one directory of the repository."""

import json
import posixpath
import tomllib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any

from triage.errors import ToolError
from triage.git.files import Tree


@dataclass(frozen=True)
class ProjectDirectory:
    """A directory of the repository. File names are relative to `path`."""

    tree: Tree
    path: str = "."

    @cached_property
    def files(self) -> list[str]:
        prefix = f"{self.path}/".removeprefix("./")
        return [name.removeprefix(prefix) for name in self.tree.list_files() if name.startswith(prefix)]

    def read(self, name: str) -> str:
        """Return the text of the file `name`, or an empty string if it is missing."""
        try:
            return self.tree.read(posixpath.join(self.path, name)).replace("\r\n", "\n")
        except ToolError:
            return ""

    def read_json(self, name: str) -> dict[str, Any] | None:
        return self._parse(name, json.loads)

    def read_toml(self, name: str) -> dict[str, Any] | None:
        return self._parse(name, tomllib.loads)

    def walk_up(self) -> Iterator[ProjectDirectory]:
        """Yield this directory and then each ancestor."""
        yield self
        for parent in PurePosixPath(self.path).parents:
            yield ProjectDirectory(self.tree, str(parent))

    def find_nearest_with(self, name: str) -> ProjectDirectory | None:
        """Return this directory or its nearest ancestor that contains the file `name`, such as a workspace root."""
        return next((directory for directory in self.walk_up() if name in directory.files), None)

    def _parse(self, name: str, loads: Callable[[str], Any]) -> dict[str, Any] | None:
        """Return an empty dict for a missing file, and None for an invalid one, which its installer will report."""
        text = self.read(name)
        try:
            return dict(loads(text)) if text else {}
        except ValueError, TypeError, RecursionError:
            return None


def get_table(data: Any, *keys: str) -> dict[str, Any]:
    """Return the dict at the path `keys` in `data`, or an empty dict for any other value: input is not validated."""
    for key in keys:
        data = data.get(key) if isinstance(data, dict) else None
    return data if isinstance(data, dict) else {}


def flatten_list(value: Any) -> list[Any]:
    """Flatten `value`, which may be None, a single item or nested lists, into one list."""
    if value is None:
        return []
    if not isinstance(value, list):
        return [value]
    return [item for part in value for item in flatten_list(part)]


def format_scalar(value: Any) -> str:
    """Format a YAML scalar as a CI service would."""
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else str(value)


def is_inside(path: str, directory: str) -> bool:
    """Return True if `path` is `directory` or is below it."""
    path, directory = posixpath.normpath(path), posixpath.normpath(directory)
    return directory in (".", path) or path.startswith(f"{directory}/")
