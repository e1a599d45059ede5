"""Generates action.yml, and the reference in docs/configuration.md, from the option declarations."""

import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from triage.action import OUTPUTS
from triage.domain.options import Option
from triage.settings import group_options_by_section, list_all_options
from triage.skills.trackers import github

ROOT = Path(__file__).resolve().parent.parent


def render_action() -> str:
    """Return the text of action.yml.

    Inputs have no defaults: the runner passes a default as if the user had set it, which would override `.sweny.yml`.
    """
    inputs = {option.name: {"description": _describe_option(option)} for option in list_all_options()}
    inputs[github.TOKEN.name]["default"] = "${{ github.token }}"
    document = {
        "name": "sweny-triage",
        "description": "Sweeps production errors, files one ticket for each new bug and opens a PR with a proven fix.",
        "branding": {"icon": "alert-triangle", "color": "orange"},
        "inputs": inputs,
        "outputs": {name: {"description": description} for name, description in OUTPUTS.items()},
        "runs": {"using": "docker", "image": "Dockerfile"},
    }
    return "# Written by `make generate`: do not edit.\n" + yaml.safe_dump(document, sort_keys=False, width=110)


def render_option_reference() -> str:
    sections = []
    for title, options in group_options_by_section().items():
        rows = [
            (_format_option_name(option), ", ".join(f"`{name}`" for name in option.env), _escape_description(option))
            for option in options
        ]
        sections.append(f"### {title}\n\n{_format_table(('Option', 'Variable', 'Meaning'), rows)}")
    return "\n".join(sections)


def render_output_table() -> str:
    return _format_table(("Output", "Meaning"), [(f"`{name}`", description) for name, description in OUTPUTS.items()])


def render_configuration_page() -> str:
    page = (ROOT / "docs/configuration.md").read_text()
    blocks = {"options": render_option_reference(), "outputs": render_output_table()}
    return re.sub(
        r"(?s)(<!-- generated: (\w+) -->\n).*?(<!-- end -->)",
        lambda match: f"{match[1]}\n{blocks[match[2]]}\n{match[3]}",
        page,
    )


def _describe_option(option: Option[Any]) -> str:
    default = str(option.default).lower() if isinstance(option.default, bool) else option.default
    return option.help if default is None else f"{option.help} Default: `{default}`."


def _format_option_name(option: Option[Any]) -> str:
    return f"`{option.name}`" + ("" if option.trust == "plain" else f" ({option.trust})")


def _escape_description(option: Option[Any]) -> str:
    """Return the description of `option` with Markdown escaped, except in its code spans."""
    return re.sub(
        r"`[^`]*`|([*<\[\\])", lambda match: f"\\{match[1]}" if match[1] else match[0], _describe_option(option)
    )


def _format_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |\n" for line in lines)


def main(check_only: bool) -> None:
    for name, text in {"action.yml": render_action(), "docs/configuration.md": render_configuration_page()}.items():
        if not check_only:
            (ROOT / name).write_text(text)
        elif (ROOT / name).read_text() != text:
            sys.exit(f"{name} is out of date: run `make generate`.")


if __name__ == "__main__":
    main("--check" in sys.argv)
