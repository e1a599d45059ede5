import html
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.engine.support import build_edge, build_node, build_workflow
from triage.domain.text import to_single_line
from triage.engine import render_mermaid
from triage.errors import ConfigError


def test_highlights_visited_path():
    nodes = {"a": build_node("n"), "end": build_node(name="End"), "x y": build_node(name="Other")}
    workflow = build_workflow(nodes, [build_edge("a", "x y", "a.n > 0", max_iterations=2), build_edge("a", "end")])
    assert [line.strip() for line in render_mermaid(workflow, "lr", ["a", "end"]).splitlines()] == [
        "flowchart LR",
        'n_a(["A node"])',
        'n_end["End"]',
        'n2["Other"]',
        'n_a -->|"a.n #62; 0 (max 2)"| n2',
        "n_a --> n_end",
        "classDef taken stroke:#2da44e,stroke-width:3px",
        "class n_a,n_end taken",
        "linkStyle 1 stroke:#2da44e,stroke-width:3px",
    ]
    with pytest.raises(ConfigError, match="TB"):
        render_mermaid(workflow, "sideways")


@given(st.text('aé"`<>[]|#;%&\n\\ '))
def test_escapes_node_names(name):
    _, line = render_mermaid(build_workflow({"a": build_node(name="x" + name)})).splitlines()
    label = re.fullmatch(r' +n_a\(\["([^"`<>|%&]*)"\]\)', line)[1]
    assert html.unescape(label.replace("#", "&#")) == to_single_line("x" + name, 200)
