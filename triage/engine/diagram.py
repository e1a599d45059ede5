"""Renders a workflow as a Mermaid flowchart."""

import re
from collections.abc import Sequence
from itertools import pairwise

from triage.domain.text import to_single_line
from triage.engine.model import Workflow
from triage.errors import ConfigError

DIRECTIONS = ("TB", "TD", "BT", "LR", "RL")
_HIGHLIGHT_STYLE = "stroke:#2da44e,stroke-width:3px"


def render_mermaid(
    workflow: Workflow, direction: str = "TB", visited_nodes: Sequence[str] = (), *, show_conditions: bool = True
) -> str:
    """Render `workflow` as a flowchart, highlighting `visited_nodes`, the nodes that a run visited in order."""
    if direction.upper() not in DIRECTIONS:
        raise ConfigError(f"The direction must be one of {', '.join(DIRECTIONS)}, not {direction!r}.")
    mermaid_ids = {key: _build_mermaid_id(key, index) for index, key in enumerate(workflow.nodes)}
    lines = [f"flowchart {direction.upper()}"]
    for key, node in workflow.nodes.items():
        node_shape = f"[{_escape_label(node.name.strip() or key)}]"
        if key == workflow.entry:
            node_shape = f"({node_shape})"
        lines.append(mermaid_ids[key] + node_shape)
    for edge in workflow.edges:
        text = edge.condition
        if edge.max_iterations:
            text = f"{text} (max {edge.max_iterations})"
        arrow = "-->"
        if text and show_conditions:
            arrow += f"|{_escape_label(text)}|"
        lines.append(f"{mermaid_ids[edge.from_]} {arrow} {mermaid_ids[edge.to]}")
    if visited_nodes:
        lines.append(f"classDef taken {_HIGHLIGHT_STYLE}")
        lines.append(f"class {','.join(mermaid_ids[key] for key in dict.fromkeys(visited_nodes))} taken")
    transitions = set(pairwise(visited_nodes))
    link_indexes = [str(index) for index, edge in enumerate(workflow.edges) if (edge.from_, edge.to) in transitions]
    if link_indexes:
        lines.append(f"linkStyle {','.join(link_indexes)} {_HIGHLIGHT_STYLE}")
    return "\n    ".join(lines) + "\n"


def _build_mermaid_id(node_id: str, index: int) -> str:
    if re.fullmatch(r"\w+", node_id, re.ASCII):
        return f"n_{node_id}"  # the prefix keeps an id such as `end` from being read as a keyword
    return f"n{index}"


def _escape_label(text: str) -> str:
    """Quote `text`, replacing each character that is special in Mermaid, HTML or Markdown with its code."""
    escaped = re.sub(r"""["#$%&*:;<>@\\`|~]""", lambda match: f"#{ord(match[0])};", to_single_line(text, 200))
    return f'"{escaped or " "}"'
