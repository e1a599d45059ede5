"""Parses user-written YAML into plain JSON data, and records the line number of every key and item."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from triage.errors import ConfigError

MAX_BYTES = 1_000_000
MAX_DEPTH = 50
MAX_VALUES = 50_000  # an alias counts as all the values that it expands to

KeyPath = tuple[str | int, ...]

# YAML 1.2 types, so `no`, `on`, dates and 10:30 stay strings. So does 007, which is more often an ID than a number.
_CONSTANTS = {"": None, "~": None, "null": None, "true": True, "false": False}
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,18})")
_FLOAT = re.compile(r"[-+]?[0-9]{0,18}\.[0-9]+([eE][-+]?[0-9]{1,2})?")
_TOO_DEEP_MESSAGE = f"The file nests more than {MAX_DEPTH} levels deep: flatten it."
_NO_BREAK_SPACE = re.compile(r"(?m)^[ -]*+(?:[\w-]++:)?\xa0")
_NO_BREAK_SPACE_MESSAGE = (
    "This line has a no-break space, as text copied from a web page can: type plain spaces instead."
)
_TEXT_TAGS = ("!", "tag:yaml.org,2002:str")
_PLAIN_TAGS = (None, *(f"tag:yaml.org,2002:{kind}" for kind in ("map", "seq", "int", "float", "bool", "null")))


class YamlError(ConfigError):
    def __init__(self, name: str, reason: str, line: int | None = None, code: str = "PARSE") -> None:
        super().__init__(f"{name}:{line}: {reason}" if line else f"{name}: {reason}")
        self.reason = reason
        self.line = line
        self.code = code


@dataclass(frozen=True)
class YamlDocument:
    name: str
    data: Any  # None for an empty file
    lines: dict[KeyPath, int] = field(default_factory=dict, repr=False)

    def get_line_number(self, *path: str | int) -> int:
        """Return the line number of the key or item at `path`, or else of its nearest ancestor."""
        while path and path not in self.lines:
            path = path[:-1]
        return self.lines.get(path, 1)


def read_yaml(path: Path) -> YamlDocument:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        _check_size(len(content), str(path))
        return load_yaml(content.decode("utf-8-sig"), str(path))
    except OSError as error:
        raise YamlError(str(path), f"Cannot read the file: {error.strerror}.", code="IO") from error
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise YamlError(str(path), "This is not UTF-8 text: save the file as UTF-8.", line, "IO") from error


def load_yaml(text: str, name: str) -> YamlDocument:
    _check_size(len(text), name)
    try:
        return _Reader(text, name).read_document()
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        if match := _NO_BREAK_SPACE.search(text):
            raise YamlError(name, _NO_BREAK_SPACE_MESSAGE, text.count("\n", 0, match.start()) + 1) from error
        raise YamlError(name, _describe_syntax_error(error, text), mark.line + 1 if mark else None) from error
    except (yaml.YAMLError, UnicodeError) as error:
        raise YamlError(name, "The file has a control character: remove it, and save the file as UTF-8.") from error


def _check_size(size: int, name: str) -> None:
    if size > MAX_BYTES:
        raise YamlError(name, f"The file is over the limit of {MAX_BYTES:,} bytes: shorten it.", code="IO")


def _describe_syntax_error(error: yaml.MarkedYAMLError, text: str) -> str:
    mark, context_mark = error.problem_mark, error.context_mark
    if mark and text[mark.index : mark.index + 1] == "\t":
        return "YAML does not allow a tab here: indent with spaces."
    if mark and text.startswith("```", mark.index):
        return "This is a Markdown fence, not YAML: remove the lines of ```."
    # libyaml reads ahead, so it can hit its limit before MAX_DEPTH
    if "nesting depth" in str(error.problem):
        return _TOO_DEEP_MESSAGE
    context = f" {error.context} from line {context_mark.line + 1}" if error.context and context_mark else ""
    return f"Not valid YAML ({error.problem}{context}): check the indentation, and quote text that contains : # * or [."


def _parse_scalar(text: str) -> Any:
    if text.lower() in _CONSTANTS:
        return _CONSTANTS[text.lower()]
    if _INTEGER.fullmatch(text):
        return int(text)
    return float(text) if _FLOAT.fullmatch(text) else text


class _Reader:
    """Builds data from parser events, so that limits are checked before a large or deep value is built."""

    def __init__(self, text: str, name: str) -> None:
        self.events: Iterator[Any] = yaml.parse(text, Loader=getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        self.name = name
        self.lines: dict[KeyPath, int] = {}
        self.anchors: dict[str | None, Any] = {}
        self.count = 0
        self.line = 1

    def read_document(self) -> YamlDocument:
        data = None
        for event in self.events:
            if isinstance(event, yaml.NodeEvent):
                start_line = self.line = event.start_mark.line + 1 if event.start_mark else 1
                parsed = self.read_value(event, ())
                if data is not None and parsed is not None:
                    raise YamlError(
                        self.name, "A second document starts here: remove the '---' line above.", start_line
                    )
                data = data if parsed is None else parsed
        return YamlDocument(self.name, data, self.lines)

    def build_error(self, reason: str) -> YamlError:
        return YamlError(self.name, reason, self.line)

    def read_event_until(self, end: type[yaml.Event]) -> yaml.NodeEvent | None:
        event: yaml.NodeEvent = next(self.events)
        self.line = event.start_mark.line + 1 if event.start_mark else self.line
        return None if isinstance(event, end) else event

    def check_limits(self, depth: int) -> None:
        self.count += 1
        if depth > MAX_DEPTH:
            raise self.build_error(_TOO_DEEP_MESSAGE)
        if self.count > MAX_VALUES:
            raise self.build_error(f"The file has over {MAX_VALUES:,} values, including expanded aliases: shorten it.")

    def read_value(self, event: yaml.NodeEvent, path: KeyPath) -> Any:
        self.lines.setdefault(path, self.line)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise self.build_error(f"*{event.anchor} matches no complete anchor above it: if it is text, quote it.")
            return self.copy_value(self.anchors[event.anchor], len(path))
        self.check_limits(len(path))
        tag = getattr(event, "tag", None)
        if tag not in _PLAIN_TAGS + _TEXT_TAGS:
            raise self.build_error(f"The tag {tag} is not supported: remove it or, if it is text, quote it.")
        parsed: Any
        if isinstance(event, yaml.ScalarEvent):
            # a map's only key, parsed as a string
            if not event.style and re.match(r"[\w-]+:\xa0", event.value):
                raise YamlError(
                    self.name, _NO_BREAK_SPACE_MESSAGE, event.start_mark.line + 1 if event.start_mark else self.line
                )
            parsed = event.value if event.style or tag in _TEXT_TAGS else _parse_scalar(event.value)
        else:
            parsed = self.read_mapping(path) if isinstance(event, yaml.MappingStartEvent) else self.read_sequence(path)
        self.anchors[event.anchor] = parsed
        return parsed

    def copy_value(self, value: Any, depth: int) -> Any:
        self.check_limits(depth)
        if isinstance(value, dict):
            return {key: self.copy_value(item, depth + 1) for key, item in value.items()}
        if isinstance(value, str):
            self.count += len(value) // 100
        return [self.copy_value(item, depth + 1) for item in value] if isinstance(value, list) else value

    def read_sequence(self, path: KeyPath) -> list[Any]:
        items: list[Any] = []
        while event := self.read_event_until(yaml.SequenceEndEvent):
            items.append(self.read_value(event, (*path, len(items))))
        return items

    def read_mapping(self, path: KeyPath) -> dict[str, Any]:
        result: dict[str, Any] = {}
        bases: list[Any] = []  # highest precedence first
        while key := self.read_event_until(yaml.MappingEndEvent):
            if not isinstance(key, yaml.ScalarEvent):
                raise self.build_error(
                    "A key must be plain text: if this is a value that starts with { or [, quote it."
                )
            if key.value.startswith("\xa0"):  # as indentation, it would silently move the key
                raise self.build_error(_NO_BREAK_SPACE_MESSAGE)
            key_path = (*path, key.value)
            if key.value in result:
                raise self.build_error(
                    f"The key {key.value!r} is already on line {self.lines[key_path]}: keep one of them."
                )
            self.lines[key_path] = self.line
            value = self.read_value(next(self.events), key_path)
            if key.value == "<<":  # GitLab pipelines repeat this key, and the last one has precedence
                bases = (value if isinstance(value, list) else [value]) + bases
            else:
                result[key.value] = value
        for base in bases:
            if not isinstance(base, dict):
                raise YamlError(self.name, "'<<' merges maps only: give it an alias of one.", self.lines[*path, "<<"])
            result = base | result
        return result
