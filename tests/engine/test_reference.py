import json
import re
from typing import get_args

import pytest
from jsonschema import Draft202012Validator

from tests.engine.reference import DOCS_PAGE, EXAMPLE, FULL_EXAMPLE, SCHEMA_PATH, render_schema
from tests.engine.support import ScriptedHost, build_document, build_node, validate_document
from tests.support import ROOT
from triage.domain.options import Settings
from triage.engine import NodeOutcome, resolve_input
from triage.engine.problems import ProblemCode
from triage.features.registry import STEPS
from triage.skills.custom.skill_files import discover_skills, parse_inline_skill
from triage.yamlfile import load_yaml, read_yaml

PUBLISHED_SCHEMA = json.loads(SCHEMA_PATH.read_text())


def test_published_schema_is_current():
    assert SCHEMA_PATH.read_text() == render_schema(), "Run: python -m tests.engine.reference"


def test_schema_and_docs_describe_every_key():
    for definition in (PUBLISHED_SCHEMA, *PUBLISHED_SCHEMA["$defs"].values()):
        for key, schema in definition.get("properties", {}).items():  # a type alias has none
            assert schema["description"]
            assert re.search(rf"`[^`\n]*\b{key}\b[^`\n]*`", DOCS_PAGE), key


def test_schema_accepts_built_in_workflows_and_shorthands():
    built_in = [read_yaml(path).data for path in (ROOT / "triage/workflows").glob("*.yml")]
    shorthand_document = build_document(
        {"a": build_node(skills="github", outputs="pr", rules="x", context={"only": True, "sources": "y"})}
    )
    for data in (*built_in, FULL_EXAMPLE, shorthand_document):
        Draft202012Validator(PUBLISHED_SCHEMA).validate(data)


@pytest.mark.parametrize(
    "node", [build_node(modle="x"), build_node(outputs=["isue"]), build_node(permissions="all"), {"name": "A"}]
)
def test_schema_rejects_invalid_nodes(node):
    assert not Draft202012Validator(PUBLISHED_SCHEMA).is_valid(build_document({"a": node}))


def test_documented_yaml_blocks_are_valid():
    _, *fragments = re.findall(r"```yaml\n(.*?)```", DOCS_PAGE, re.S)
    assert fragments
    for fragment in fragments:
        validation = validate_document(EXAMPLE | load_yaml(fragment, "workflows.md").data)
        assert validation.render() == ""
        for name, skill in validation.workflow.skills.items():
            assert parse_inline_skill(name, skill.model_dump(exclude_defaults=True), {}, Settings()).required_variables


def test_documented_skill_loads(tmp_path):
    (tmp_path / ".sweny/skills/a").mkdir(parents=True)
    (tmp_path / ".sweny/skills/a/SKILL.md").write_text(re.search(r"```markdown\n(.*?)```", DOCS_PAGE, re.S)[1])
    assert discover_skills(tmp_path, {}, Settings())["house-style"].instruction.startswith("Start each title")


@pytest.mark.parametrize("name", STEPS)
def test_docs_list_step_inputs_and_outputs(name):
    step, row = STEPS[name], re.search(rf"(?m)^\| `{name}` \|.*", DOCS_PAGE.split("## Built-in steps")[1])[0]
    *_, inputs_cell, outputs_cell, permissions_cell, _ = row.split("|")
    assert set(re.findall(r"`(\w+)`", inputs_cell)) == set(step.input_type.model_fields)
    assert set(re.findall(r" `(\w+)`", inputs_cell)) == set(step.info.required_fields)
    assert set(re.findall(r"`(\w+)`", outputs_cell)) == set(step.info.fields)
    assert ("permissions: write" in permissions_cell) == (step.access == "write") and ", ".join(
        step.outputs
    ) in permissions_cell


def test_docs_list_every_problem_code():
    documented_codes = re.findall(
        r"`([A-Z][A-Z_]+)`", DOCS_PAGE.partition("| Error | Cause |")[2].partition("## Limits")[0]
    )
    assert set(documented_codes) == set(get_args(ProblemCode))


def test_documented_example_runs():
    validation = validate_document(EXAMPLE)
    assert validation.render() == ""
    host = ScriptedHost(
        [{"verdict": "yes"}],
        collect=[{"errors": [{"title": "KeyError"}], "total": 1}],
        review=[{"complete": False}, {"complete": True}],
        report=[NodeOutcome({}, ["digest"])],
    )
    host.run(validation.workflow, resolve_input(validation.workflow, {}))
    assert (host.visited_nodes, host.written_outputs) == (
        ["collect", "review", "collect", "review", "report"],
        ["digest"],
    )
