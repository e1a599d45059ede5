"""Checks that the messages quoted in docs/troubleshooting.md exist in the source."""

import ast
import re

from tests.support import ROOT


def test_quoted_messages_exist_in_source():
    texts = []
    for path in ROOT.glob("triage/**/*.py"):
        texts += [node.value for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Constant)]
    source_text = "\n".join(text for text in texts if isinstance(text, str)).replace("`", "")
    first_cells = re.findall(r"(?m)^\| ([^|]+) \|", (ROOT / "docs/troubleshooting.md").read_text())
    quoted_messages = [message for cell in first_cells for message in re.findall("`([^`]+)`", cell)]
    assert len(quoted_messages) > 40
    missing_messages = [
        message for message in quoted_messages if not all(part in source_text for part in re.split(r" \d+ ", message))
    ]
    assert missing_messages == []
