"""Parses the environment variables and service images for tests, from the options or the service map."""

import re
from typing import Any

from triage.domain.options import parse_lines, parse_list, parse_text


def parse_variables(value: Any) -> dict[str, str]:
    """Parse a map, or text with one NAME=value per line."""
    if isinstance(value, dict):
        pairs = [(str(name), _parse_variable_value(name, variable_value)) for name, variable_value in value.items()]
    else:
        pairs = [_parse_assignment(line) for line in parse_lines(value) if not line.startswith("#")]
    for name, variable_value in pairs:
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) or "\0" in variable_value:
            raise ValueError(f"expected environment variables, but {name!r} has an invalid name or value")
    return dict(pairs)


def parse_images(value: Any) -> tuple[str, ...]:
    for image in parse_list(value):
        if not re.fullmatch(r"[a-z0-9][\w./:@-]*", image, re.ASCII):
            raise ValueError(f"expected images such as postgres:16, but {image!r} is not one")
    return parse_list(value)


def _parse_variable_value(name: str, value: Any) -> str:
    if isinstance(value, float):  # YAML has already parsed 3.10 as 3.1
        raise ValueError(f"expected quotes around the value of {name}")
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str):
        return value
    return "" if value is None else parse_text(value)


def _parse_assignment(line: str) -> tuple[str, str]:
    name, equals, value = line.partition("=")
    if not equals:
        raise ValueError("expected one NAME=value per line")
    value = value.strip()
    quoted_match = re.fullmatch(r"""(["'])(.*)\1""", value)
    return name.strip(), quoted_match[2] if quoted_match else value
