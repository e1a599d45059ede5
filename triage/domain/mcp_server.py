"""The configuration of an MCP server, from mcp-servers-json, a workflow or a SKILL.md."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from triage.domain.options import parse_list, parse_text
from triage.errors import suggest_close_match

_STRING_SCHEMA = {"type": "string"}
_STRING_MAP_SCHEMA = {"type": "object", "additionalProperties": _STRING_SCHEMA}
# For editors only. `parse_server` does the validation.
JSON_SCHEMA = {
    "type": "object",
    "additionalProperties": False,
    "properties": {
        "type": {"enum": ["stdio", "http"], "description": "The default is stdio with command, else http."},
        "command": _STRING_SCHEMA | {"description": "The program that serves over stdio."},
        "args": {"type": "array", "items": _STRING_SCHEMA, "description": "The program's arguments."},
        "env": _STRING_MAP_SCHEMA | {"description": "The program's environment variables."},
        "url": _STRING_SCHEMA | {"description": "The URL of an HTTP server."},
        "headers": _STRING_MAP_SCHEMA | {"description": "Headers to send to that URL."},
        "read_only_tools": {
            "type": ["array", "string"],
            "description": "Tools that a read-only node may use though they are not marked so.",
        },
    },
}
_KEYS_BY_TRANSPORT = {"stdio": ("command", "args", "env"), "http": ("url", "headers")}
_VARIABLE = re.compile(r"\$\{(\w+)(?::-([^{}]*))?\}")
_SECRET_NAME = re.compile(r"(?i)key|token|secret|passw|auth|credential|cookie")
_AUTH_SCHEME = re.compile(r"(?i)^(bearer|basic|token) +")
# The minimum lengths of a value that is treated as a secret.
_MIN_NAMED_SECRET_LENGTH = 6
_MIN_LENGTH_WITH_DIGITS = 12
_MIN_LENGTH_WITHOUT_DIGITS = 20
# a region, a path, a URL without a token
_READABLE_VALUE = re.compile(r"[./]*(?:(?:[A-Za-z][a-z]{0,14}|\d{1,5})(?:[-_./:]+|$))+")


@dataclass(frozen=True, repr=False)
class McpServer:
    """An MCP server's settings. The transport is HTTP if `url` is set, otherwise stdio."""

    command: str = ""
    args: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    url: str = ""
    headers: Mapping[str, str] = field(default_factory=dict)
    read_only_tools: tuple[str, ...] = ()
    substitutions: tuple[tuple[str, str], ...] = ()  # the names and values of the expanded variables

    def list_variables(self, *, required: bool = False) -> list[str]:
        """Return the variables referenced as `${NAME}` and, unless `required`, as `${NAME:-default}`."""
        config_text = "\n".join((self.command, *self.args, *self.env.values(), self.url, *self.headers.values()))
        return list(
            dict.fromkeys(match[1] for match in _VARIABLE.finditer(config_text) if not required or match[2] is None)
        )

    def expand_variables(self, env: Mapping[str, str]) -> McpServer:
        """Return a copy with each variable reference replaced by its value in `env`."""

        def expand(value: str) -> str:
            return _VARIABLE.sub(lambda match: env.get(match[1], "").strip() or match[2] or "", value)

        return replace(
            self,
            command=expand(self.command),
            args=tuple(map(expand, self.args)),
            env={name: expand(value) for name, value in self.env.items()},
            url=expand(self.url),
            headers={name: expand(value) for name, value in self.headers.items()},
            substitutions=tuple((name, env.get(name, "").strip()) for name in self.list_variables()),
        )

    def list_secrets(self) -> list[str]:
        """Return the values that have a secret's name or look random.

        Other values are excluded: with LOG_LEVEL=error, the word "error" must not be redacted.
        """
        url_parts = urlsplit(self.url)
        values = [*self.env.items(), *self.headers.items(), *self.substitutions, *parse_qsl(url_parts.query)]
        values += [("", part) for part in url_parts.path.split("/")]
        arguments = " ".join(self.args).replace("=", " ").split()
        flags = [(flag, value) for flag, value in pairwise(arguments) if flag.startswith("-")]
        secret_values = [value for name, value in (*values, *flags) if _is_named_secret(name, value)]
        secret_values += [value for _, value in values if _is_random_like(value)]
        return list(dict.fromkeys(_AUTH_SCHEME.sub("", value) for value in secret_values))


def _is_named_secret(name: str, value: str) -> bool:
    return bool(_SECRET_NAME.search(name)) and len(value) >= _MIN_NAMED_SECRET_LENGTH


def _is_random_like(value: str) -> bool:
    min_length = _MIN_LENGTH_WITH_DIGITS if re.search(r"\d", value) else _MIN_LENGTH_WITHOUT_DIGITS
    return len(value) >= min_length and not _READABLE_VALUE.fullmatch(value)


def parse_server(data: Any) -> McpServer:
    """Parse a server's settings. Raise ValueError with the expected format; the message never quotes a value."""
    if not isinstance(data, dict):
        raise ValueError("expected a map with `command` or `url`")
    config = {key: value for key, value in data.items() if value not in (None, "", [], (), {})}
    transport = str(config.pop("type", "http" if "url" in config else "stdio")).removeprefix("streamable-")
    if transport not in _KEYS_BY_TRANSPORT:
        raise ValueError("expected the type stdio or http (for sse, use the server's streamable HTTP URL)")
    allowed_keys = (*_KEYS_BY_TRANSPORT[transport], "read_only_tools")
    required_key = allowed_keys[0]
    if required_key not in config and config.keys() & {"command", "url"}:
        raise ValueError(f"a server of type {transport} needs {required_key}")
    for key in config:
        if key not in allowed_keys:
            raise ValueError(
                f"{key!r} is not a setting of a {transport} server.{suggest_close_match(key, allowed_keys)}".rstrip(".")
            )
    if required_key not in config:
        raise ValueError(f"a {transport} server needs `{required_key}`")
    if not isinstance(config.get("args", []), list | tuple):
        raise ValueError("expected `args` to be a list")
    if "url" in config and not re.match(r"https?://[^/]|\$\{", parse_text(config["url"])):
        raise ValueError("expected `url` to be an http or https URL")
    return McpServer(
        command=parse_text(config.get("command", "")),
        args=tuple(map(_parse_scalar, config.get("args", ()))),
        env=_parse_string_map(config, "env"),
        url=parse_text(config.get("url", "")),
        headers=_parse_string_map(config, "headers"),
        read_only_tools=parse_list(config.get("read_only_tools", ())),
    )


def _parse_scalar(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else parse_text(value)


def _parse_string_map(config: Mapping[str, Any], key: str) -> dict[str, str]:
    if not isinstance(values := config.get(key, {}), dict):
        raise ValueError(f"expected `{key}` to be a map")
    return {name: _parse_scalar(value) for name, value in values.items()}
