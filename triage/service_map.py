"""Reads the service map: each service's names, paths and owners, and how it is tested."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from triage.domain import general_options
from triage.domain.events import ServiceInfo
from triage.domain.options import Settings, parse_list, parse_text
from triage.domain.test_environment import parse_images, parse_variables
from triage.errors import ConfigError, suggest_close_match
lazy from triage.yamlfile import read_yaml

# Each key sets the `ServiceInfo` field of the same name.
_PARSERS: dict[str, Callable[[Any], Any]] = {
    "paths": parse_list,
    "owners": parse_list,
    "aliases": parse_list,
    "repository": parse_text,
    "labels": parse_list,
    "linear-team": parse_text,
    "jira-project": parse_text,
    "slack-channel": parse_text,
    "test-image": parse_text,
    "setup-command": parse_text,
    "build-command": parse_text,
    "test-command": parse_text,
    "test-env": parse_variables,
    "test-services": parse_images,
}
_KEYS = (*_PARSERS, "observability", "description")


def find_service_map(settings: Settings, root: Path) -> Path | None:
    """Return the service map's path, or None if the default file is missing. Raise if a configured one is missing."""
    name = settings[general_options.SERVICE_MAP]
    for path in (Path(name), root / name):
        if path.exists():
            return path
    if name != general_options.SERVICE_MAP.default:
        raise ConfigError(f"The service map {name} does not exist: correct service-map-path.")
    return None


def read_service_map(settings: Settings, root: Path) -> tuple[ServiceInfo, ...]:
    path = find_service_map(settings, root)
    return read_services(path, settings[general_options.SERVICE_MAP]) if path else ()


def read_services(path: Path, name: str) -> tuple[ServiceInfo, ...]:
    """Parse the service map at `path`. `name` is its display name in error messages."""

    document = read_yaml(path)
    services = document.data.get("services") if isinstance(document.data, dict) else None
    if not isinstance(services, dict):
        raise ConfigError(f"{name} needs a `services` map, from each name to its paths and owners.")
    service_infos = []
    for service_name, fields in services.items():
        try:
            service_infos.append(_parse_service(service_name, fields or {}))
        except ValueError as error:
            raise ConfigError(
                f"{name}:{document.get_line_number('services', service_name)}: service {service_name}: {error}"
            ) from None
    return tuple(service_infos)


def _parse_service(name: str, fields: Any) -> ServiceInfo:
    if not isinstance(fields, dict) or not isinstance(fields.get("observability") or {}, dict):
        raise ValueError("expected a map with paths, owners and an observability map.")
    values = {}
    for key, value in fields.items():
        if key not in _KEYS:
            raise ValueError(f"{key!r} is not one of {', '.join(_KEYS)}.{suggest_close_match(key, _KEYS)}")
        if key in _PARSERS and value:
            try:
                values[key.replace("-", "_")] = _PARSERS[key](value)
            except ValueError as error:
                raise ValueError(f"{key}: {error}.") from None
    for names in (fields.get("observability") or {}).values():
        values["aliases"] = (*values.get("aliases", ()), *parse_list(names or ()))
    return ServiceInfo(name, **values)
