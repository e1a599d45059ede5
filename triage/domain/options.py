"""Option declarations and parsers. Flags, Action inputs, variables, `.sweny.yml` keys and the docs derive from them."""

import json
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, Literal, cast
from urllib.parse import urlsplit

from triage.errors import ConfigError, suggest_close_match


@dataclass(frozen=True, eq=False)
class Option[Value]:
    """An option's declaration. `parse` takes text or a YAML value, and raises ValueError with the expected format."""

    name: str
    help: str
    parse: Callable[[Any], Value]
    default: Any = None  # unparsed, as a user would write it
    env: tuple[str, ...] = ()  # in addition to SWENY_<NAME>
    # "secret": never a flag or in `.sweny.yml`, and redacted everywhere. "guarded": a URL, or anything that runs
    # outside the sandbox; the Action rejects it in `.sweny.yml`, since the checkout may be untrusted.
    trust: Literal["plain", "guarded", "secret"] = "plain"

    @property
    def variables(self) -> tuple[str, ...]:
        return (f"SWENY_{self.name.upper().replace('-', '_')}", *self.env)

    @property
    def label(self) -> str:
        """The option's name for messages, with its first environment variable."""
        return f"{self.name} ({self.env[0]})" if self.env else self.name


@dataclass(frozen=True)
class Settings:
    """Parsed values and their origins, by option name."""

    values: Mapping[str, Any] = field(default_factory=dict, repr=False)
    origins: Mapping[str, str] = field(default_factory=dict)

    def is_set(self, option: Option[Any]) -> bool:
        return option.name in self.values

    def get[T](self, option: Option[T]) -> T | None:
        if self.is_set(option):
            return cast(T, self.values[option.name])
        return None if option.default is None else option.parse(option.default)

    def __getitem__[T](self, option: Option[T]) -> T:
        value = self.get(option)
        if value is None:
            raise ConfigError(f"Set {option.label}: {option.help}")
        return value


def parse_text(value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise ValueError("expected text")
    return str(value).strip()


def parse_bool(value: Any) -> bool:
    normalized = str(value).strip().lower()
    if normalized not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise ValueError("expected true or false")
    return normalized in ("true", "yes", "on", "1")


def parse_positive_int(value: Any) -> int:
    if not re.fullmatch(r"[0-9]+", str(value).strip()) or int(value) < 1:
        raise ValueError("expected an integer of 1 or more")
    return int(value)


def parse_dollars(value: Any) -> float:
    amount = str(value).strip().removeprefix("$")
    if not re.fullmatch(r"[0-9]*\.?[0-9]+", amount) or not 0 < float(amount) < math.inf:
        raise ValueError("expected an amount above zero, such as 5 or 0.50")
    return float(amount)


def parse_duration(value: Any) -> timedelta:
    match = re.fullmatch(r"([0-9]{1,4}) ?([smhdw])", str(value).strip().lower())
    if not match:
        raise ValueError("expected a duration such as 90s, 15m, 24h, 7d or 2w")
    return timedelta(seconds=int(match[1]) * {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}[match[2]])


def parse_url(value: Any) -> str:
    parts = urlsplit(parse_text(value))
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("expected an http or https URL")
    return parse_text(value).rstrip("/")


def parse_lines(value: Any) -> tuple[str, ...]:
    """Parse a list, or text with one item per line. Items may contain commas."""
    items = value if isinstance(value, list | tuple) else parse_text(value).splitlines()
    return tuple(line for line in map(parse_text, items) if line)


def parse_list(value: Any) -> tuple[str, ...]:
    """Parse a list, or text separated by commas or newlines."""
    parts = []
    for line in parse_lines(value):
        parts += line.split(",")
    return parse_lines(parts)


def parse_patterns(value: Any) -> tuple[str, ...]:
    for pattern in parse_lines(value):
        try:
            re.compile(pattern)
        except re.error as error:
            raise ValueError(f"expected regular expressions, but {pattern!r} is not one: {error}") from error
    return parse_lines(value)


def parse_mapping(value: Any) -> dict[str, Any]:
    """Parse a YAML map, or a JSON object as text."""
    try:
        parsed = json.loads(value) if isinstance(value, str) else value
    except json.JSONDecodeError as error:
        raise ValueError(f"expected a JSON object ({error})") from error
    if not isinstance(parsed, dict):
        raise ValueError("expected a JSON object")
    return parsed


def make_choice_parser[T](*allowed: T) -> Callable[[Any], T]:
    by_name = {str(choice): choice for choice in allowed}

    def parse(value: Any) -> T:
        # YAML reads an unquoted `off` as false
        normalized = "off" if value is False else str(value).strip().lower()
        if normalized not in by_name:
            raise ValueError(
                f"expected one of {', '.join(by_name)}.{suggest_close_match(normalized, by_name)}".rstrip(".")
            )
        return by_name[normalized]

    return parse


def make_secret_option(name: str, help: str, *env: str) -> Option[str]:
    return Option(name, help, parse_text, env=env, trust="secret")


def make_url_option(name: str, help: str, *env: str, default: str | None = None) -> Option[str]:
    return Option(name, help, parse_url, default, env, "guarded")
