"""The workflow format's JSON Schema and docs page. `python -m tests.engine.reference` regenerates the schema."""

import json
import re

from tests.support import ROOT
from triage.engine import Workflow
from triage.yamlfile import load_yaml

SCHEMA_PATH = ROOT / "docs/workflow.schema.json"
DOCS_PAGE = (ROOT / "docs/workflows.md").read_text()
# The page's first example, and a copy that adds the keys that it omits.
EXAMPLE = load_yaml(re.search(r"```yaml\n(.*?)```", DOCS_PAGE, re.S)[1], "workflows.md").data
FULL_EXAMPLE = EXAMPLE | {
    "skills": {"wiki": {"instruction": "Search first.", "mcp": {"command": "wiki", "args": ["-q"], "env": {"A": "b"}}}},
    "context": {"only": True, "sources": [{"url": "https://example.com/a"}]},
    "safe_outputs": {"max": 3, "allow": ["issue"]},
}


def render_schema():
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema"} | Workflow.model_json_schema()
    return json.dumps(schema, indent=2) + "\n"


if __name__ == "__main__":
    SCHEMA_PATH.write_text(render_schema())
