"""The job that `sweny init` writes, under GitLab's rules for stages and pipeline variables."""

import re
import shlex
import textwrap

import pytest
import yaml

from tests.support import ROOT, commit_files, run_sweny

JOB_PATH = ".gitlab/sweny-triage.yml"
DEFAULT_BRANCH = {"CI_COMMIT_BRANCH": "main", "CI_DEFAULT_BRANCH": "main"}


def run_init(directory, files):
    """Return the command's output and the job."""
    commit_files(directory, files)
    result = run_sweny("init", "--source-control-provider=gitlab", "--observability-provider=datadog", cwd=directory)
    assert result.returncode == 0, result.stderr
    assert {name: (directory / name).read_text() for name in files} == files
    return result.stdout, yaml.safe_load((directory / JOB_PATH).read_text())["sweny-triage"]


def find_matching_rule(rules, variables):
    """Evaluate `rules:if` expressions that use `==`, `&&` and `||`."""

    def evaluate_comparison(comparison):
        left, right = (
            variables.get(operand[1:]) if operand.startswith("$") else operand.strip('"')
            for operand in comparison.split(" == ")
        )
        return left == right

    for rule in rules:
        if any(all(map(evaluate_comparison, term.split(" && "))) for term in rule["if"].split(" || ")):
            return rule
    return None


def parse_include_rules(output):
    (include,) = yaml.safe_load(textwrap.dedent(re.search(r"(?m)^ +include:\n(     .*\n)+", output)[0]))["include"]
    assert include["local"] == JOB_PATH
    return include["rules"]


@pytest.mark.parametrize(
    ("pipeline", "expected_stage"),
    [
        ("lint: {script: make}", "test"),
        ("stages: [build, test]", "test"),
        ("stages: [build, verify, deploy]", "build"),
        ("stages: [.pre, verify, .post]", "verify"),
        (".early: &early [lint]\nstages: [*early, deploy]", "lint"),
        (".early: {names: [lint]}\nstages: [!reference [.early, names], deploy]", "lint"),
        ("stages: ['no: #1 🚀']", "no: #1 🚀"),
        ("stages: ['on']", "on"),
        (".a: &a {stages: [first]}\n.b: &b {stages: [last]}\n<<: *a\n<<: *b", "last"),
        ("include: ci/*.yml", "package"),
        ("include: [{local: /ci/stages.yml}]\nstages: [verify]", "verify"),
        ("spec:\n  inputs:\n    first: {default: a}\n---\nstages: ['$[[ inputs.first ]]', verify]", "verify"),
    ],
)
def test_job_uses_a_stage_that_the_pipeline_declares(tmp_path, pipeline, expected_stage):
    output, job = run_init(tmp_path, {".gitlab-ci.yml": pipeline, "ci/stages.yml": "stages: [package]"})
    assert job.get("stage", "test") == expected_stage
    assert "could not be determined" not in output


@pytest.mark.parametrize("pipeline", ["include: {project: acme/ci, file: all.yml}", "stages: [", "stages: [.pre]"])
def test_unknown_stages_are_reported(tmp_path, pipeline):
    output, job = run_init(tmp_path, {".gitlab-ci.yml": pipeline})
    assert job["stage"] == "test"
    assert "`stages` could not be determined" in output


@pytest.mark.parametrize(
    "variables",
    [{}, {"CI_PIPELINE_SOURCE": "web"}, {"CI_PIPELINE_SCHEDULE_DESCRIPTION": "Nightly"}],
)
def test_other_pipelines_neither_load_nor_run_the_job(tmp_path, variables):
    output, job = run_init(tmp_path, {".gitlab-ci.yml": "stages: [build]"})
    assert find_matching_rule(parse_include_rules(output), DEFAULT_BRANCH | variables) is None
    assert find_matching_rule(job["rules"], DEFAULT_BRANCH | variables) is None


def test_printed_schedules_start_the_job_without_pipeline_variables(tmp_path):
    output, job = run_init(tmp_path, {".gitlab-ci.yml": "stages: [build]"})
    assert "--variable" not in output
    preview, sweep = map(shlex.split, re.findall(r"glab schedule create .*", output))
    assert "--active=false" in preview and "--active=false" not in sweep
    for command, expected_variables in ((preview, {"SWENY_STAGE": "true"}), (sweep, None)):
        variables = DEFAULT_BRANCH | {"CI_PIPELINE_SCHEDULE_DESCRIPTION": command[command.index("--description") + 1]}
        assert find_matching_rule(parse_include_rules(output), variables)
        assert find_matching_rule(job["rules"], variables).get("variables") == expected_variables
        assert find_matching_rule(job["rules"], variables | {"CI_COMMIT_BRANCH": "feature"}) is None


def test_pipeline_variable_also_starts_job(tmp_path):
    output, job = run_init(tmp_path, {".gitlab-ci.yml": "stages: [build]"})
    for rules in (parse_include_rules(output), job["rules"]):
        assert find_matching_rule(rules, DEFAULT_BRANCH | {"SWENY_RUN": "true"})


@pytest.mark.parametrize(
    ("workflow", "is_reported"), [("{rules: [{if: $CI_COMMIT_TAG}]}", True), ("{name: CI}", False)]
)
def test_workflow_rules_are_reported(tmp_path, workflow, is_reported):
    output, _ = run_init(tmp_path, {".gitlab-ci.yml": f"workflow: {workflow}"})
    assert ("`workflow:rules`" in output) == is_reported


def test_job_image_has_the_project_python(tmp_path):
    _, job = run_init(tmp_path, {".gitlab-ci.yml": "stages: [build]"})
    assert job["image"] == "python:" + (ROOT / ".python-version").read_text().strip()
