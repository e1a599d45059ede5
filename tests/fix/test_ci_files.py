"""Tests which settings are read from GitHub Actions and GitLab CI files, and which are ignored."""

import random

import pytest

from tests.fix.support import find_checkout
from tests.support import run_git
from triage.domain.events import ServiceInfo
from triage.domain.options import Settings
from triage.fix.projects.ci.github_expressions import evaluate_condition, interpolate
from triage.fix.projects.command_categories import CommandCategory, classify_call
from triage.fix.projects.resolve import list_projects, resolve_project

WORKFLOW_PATH = ".github/workflows/ci.yml"
API = {"api/pyproject.toml": '[project]\nname = "api"\n', "api/app.py": "", "api/tests/test_app.py": ""}
WEB = {
    "package.json": '{"packageManager": "pnpm@9.1.0+sha512.ab"}',
    "pnpm-workspace.yaml": "",
    "web/package.json": '{"name": "@x/web", "scripts": {"test": "jest", "build": "tsc"}, "dependencies": {"ui": "*"}}',
    "web/src/a.ts": "",
    "ui/package.json": '{"name": "ui", "main": "dist/index.js", "scripts": {"build": "tsc"}}',
    "ui/src/b.ts": "",
}
GITHUB = """\
on: {pull_request: }
env:
  MODE: test
  PIP_INDEX_URL: https://packages.invalid
jobs:
  lint:
    runs-on: ubuntu-latest
    steps: [{run: pip install ruff && ruff check}]
  browser:
    runs-on: ubuntu-latest
    steps: [{run: "pnpm --filter @x/web test:e2e"}]
  api:
    runs-on: ${{ matrix.os }}
    strategy:
      matrix:
        os: [windows-latest, ubuntu-latest]
        python: ["3.10", "3.12", "3.14-dev"]
        include: [{os: ubuntu-latest, extra: pg}]
    defaults: {run: {working-directory: api}}
    services:
      db:
        image: postgres:16
        env: {POSTGRES_PASSWORD: "${{ secrets.DB_PASSWORD }}"}
        ports: ["5433:5432"]
        options: >-
          --health-cmd "pg_isready -q" --privileged
    steps:
      - uses: ./.github/actions/python
        with: {version: "${{ matrix.python }}"}
      - run: |
          sudo apt-get install -y libpq-dev
          pip install \\
            ".[${{ matrix.extra }}]"  # with the driver
          pip install private --token ${{ secrets.INDEX }}
          echo "DATA=$GITHUB_WORKSPACE/data" >> $GITHUB_ENV
      - if: runner.os == 'Windows'
        run: pip install pywin32
      - run: alembic upgrade head && ./deploy.sh
      - run: pytest -x --cov=api 2>&1 | tee log
        env:
          DATABASE_URL: postgres://postgres:${{ secrets.DB_PASSWORD }}@localhost:5433/postgres
          STRIPE_KEY: key-${{ secrets.STRIPE }}
          REGION: ${{ vars.REGION || 'eu' }}
  web:
    uses: ./.github/workflows/node.yml
    with: {folder: web}
"""
GITHUB_PARTS = {
    ".github/actions/python/action.yml": """\
inputs: {version: {default: "3.9"}}
runs:
  using: composite
  steps: [{uses: actions/setup-python@v5, with: {python-version: "${{ inputs.version }}"}}]
""",
    ".github/workflows/node.yml": """\
on: {workflow_call: {inputs: {folder: {type: string}, node: {default: 20.x}}}}
jobs:
  unit:
    runs-on: ubuntu-latest
    steps:
      - {uses: actions/setup-node@v4, with: {node-version: "${{ inputs.node }}"}}
      - run: pnpm install --frozen-lockfile && pnpm -r build
      - {run: pnpm run unit, working-directory: "${{ inputs.folder }}"}
""",
}
GITLAB = """\
include: [{local: /ci/base.yml}, {template: Security/SAST.gitlab-ci.yml}]
variables: &variables
  POSTGRES_DB: shop
  POSTGRES_PASSWORD: $DB_PASSWORD
deploy:
  environment: production
  script: [cd api, pytest smoke]
test:
  extends: [.python]
  parallel: {matrix: [{VERSION: ["3.11", "3.12"]}]}
  services: [{name: postgres:16-alpine, alias: db}, docker:dind]
  variables:
    <<: *variables
    DATABASE_URL: postgres://postgres:$POSTGRES_PASSWORD@db/${POSTGRES_DB}
    TOKEN: $CI_JOB_TOKEN
  script:
    - !reference [.steps, install]
    - python -m pytest tests
"""
GITLAB_BASE = """\
.python:
  image: python:$VERSION-slim
  before_script: [apt-get install -y gcc, cd api]
.steps:
  install: [pip install poetry, poetry install]
"""


def build_tree(directory, files):
    run_git(directory, "init", "-q")
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(text.encode())
    return find_checkout(directory).tree


def infer_project(directory, files, path="api/app.py", services=(), **settings):
    parsed_settings = Settings({name.replace("_", "-"): value for name, value in settings.items()})
    return resolve_project(build_tree(directory, files), parsed_settings, services, path)


def build_single_job(*commands):
    steps = "".join(f"      - run: {command}\n" for command in commands)
    return {WORKFLOW_PATH: f"on: push\njobs:\n  test:\n    runs-on: ubuntu-latest\n    steps:\n{steps}"}


@pytest.mark.parametrize("workflow_text", [GITHUB, "\ufeff" + GITHUB.replace("\n", "\r\n")], ids=["plain", "windows"])
def test_reads_version_steps_env_and_services_from_github_job(tmp_path, workflow_text):
    api = infer_project(tmp_path, API | WEB | GITHUB_PARTS | {WORKFLOW_PATH: workflow_text})
    assert (api.image, api.suite) == ("python:3.12", "cd api && pytest --cov=api")
    assert api.migrate == "cd api && alembic upgrade head"
    assert [step for step in api.setup if "install" in step] == ['cd api && pip install -e ".[pg]"']
    assert api.env == {
        "MODE": "test",
        "DATA": "$SWENY_ROOT/data",
        "DATABASE_URL": "postgres://postgres:sweny-test@localhost:5433/postgres",
        "REGION": "eu",
    }
    [database] = api.services
    assert (database.image, database.port, database.health_command) == ("postgres:16", 5433, "pg_isready -q")
    assert database.env["POSTGRES_PASSWORD"] == "sweny-test"
    assert (api.fallback.suite, api.fallback.services) == ("cd api && python3 -m pytest", api.services)


def test_matches_job_per_project_through_reusable_workflow(tmp_path):
    projects = list_projects(build_tree(tmp_path, API | WEB | GITHUB_PARTS | {WORKFLOW_PATH: GITHUB}), Settings(), ())
    api, web = sorted(projects, key=lambda resolved_project: resolved_project.directory)
    assert api.services and not web.services
    assert (web.image, web.build, web.suite) == ("node:20", "pnpm -r build", "cd web && pnpm run unit")
    assert web.setup[:2] == ("npm install -g pnpm@9.1.0", "pnpm install --frozen-lockfile")


def test_resolves_gitlab_includes_extends_and_references(tmp_path):
    api = infer_project(tmp_path, API | {".gitlab-ci.yml": GITLAB, "ci/base.yml": GITLAB_BASE})
    assert (api.image, api.suite) == ("python:3.12", "cd api && python -m pytest tests")
    assert "cd api && poetry install" in api.setup
    assert api.env["DATABASE_URL"] == "postgres://postgres:sweny-test@db/shop" and "TOKEN" not in api.env
    [database] = api.services
    assert database.host_names == ["db", "postgres"] and database.env["POSTGRES_DB"] == "shop"


def test_detects_compose_database_as_service(tmp_path):
    compose = "services:\n  app: {build: .}\n  db: {image: 'postgres:${PG:-15}', ports: ['127.0.0.1:5440:5432']}\n"
    resolved_project = infer_project(
        tmp_path, API | build_single_job("docker compose up -d", "pytest api") | {"compose.yaml": compose}
    )
    assert [(service.image, service.port) for service in resolved_project.services] == [("postgres:15", 5440)]


@pytest.mark.parametrize(
    "commands",
    [
        ["cd api && tox -e py312"],
        ["cd api && pytest tests/unit", "cd api && pytest tests/db"],
        ["cd api && pytest --splits 4 --group 1"],
        ["cd api && pytest --token ${{ secrets.KEY }}"],
        ["cd api && pytest $(cat chosen.txt)"],
        ["cd api && make test"],
        ["pytest web"],
    ],
)
def test_unusable_test_step_falls_back_to_manifest_suite(tmp_path, commands):
    makefile = {"api/Makefile": "test:\n\tdocker compose run api pytest\n"}
    resolved_project = infer_project(tmp_path, API | WEB | makefile | build_single_job(*commands))
    assert resolved_project.suite == "cd api && python3 -m pytest"
    assert any("pip install -q -e" in step for step in resolved_project.setup)


def test_workspace_member_builds_imported_packages_without_ci(tmp_path):
    web = infer_project(tmp_path, WEB, "web/src/a.ts")
    assert (web.setup, web.build) == (("npm install -g pnpm@9.1.0", "pnpm install"), "cd ui && pnpm run build")
    uses_dist = infer_project(tmp_path, {"web/a.test.js": "require('./dist/a')"}, "web/src/a.ts")
    assert uses_dist.build == "(cd ui && pnpm run build) && (cd web && pnpm run build)"


def test_service_map_overrides_options_and_ci_file(tmp_path):
    url = "postgresql://me:p%40ss@localhost:6000/mine"
    service = ServiceInfo("api", paths=("api/",), test_command="make check", test_env={"DATABASE_URL": url})
    settings = {"test_command": "other", "test_services": ("postgres:17",), "test_image": "ours"}
    resolved_project = infer_project(tmp_path, API | build_single_job("pytest api"), services=[service], **settings)
    assert (
        (resolved_project.suite, resolved_project.image)
        == (resolved_project.fallback.suite, resolved_project.fallback.image)
        == ("make check", "ours")
    )
    [database] = resolved_project.services
    assert database.port == 6000
    assert database.env == {"POSTGRES_USER": "me", "POSTGRES_PASSWORD": "p@ss", "POSTGRES_DB": "mine"}


@pytest.mark.parametrize(
    ("call", "category"),
    [
        ("CI=1 uv run --group dev coverage run -m pytest -m 'not e2e'", CommandCategory("test", "python")),
        ("python -Wa manage.py test", CommandCategory("test", "python")),
        ("yarn workspace web test:unit", CommandCategory("test", "node")),
        ("npx turbo run test", CommandCategory("test", "node")),
        ("bundle exec rails db:schema:load", CommandCategory("migrate", "ruby")),
        ("npx prisma migrate deploy", CommandCategory("migrate", "node")),
        ("./scripts/init_db.sh", CommandCategory("migrate")),
        ("yarn --immutable", CommandCategory("install", "node")),
        ("npm run test:types", None),
        ("npm run build:docs", None),
        ("npm publish", None),
        ("make deploy", None),
        ("./gradlew build -x test", None),
        ("tox -e lint", None),
        ("cp .env.example .env", CommandCategory("files")),
        ("cp config/database.ci.yml config/database.yml", CommandCategory("files")),
        ("cp hosts /etc/hosts", None),
    ],
)
def test_classifies_command(call, category):
    assert classify_call(call) == category


def test_evaluates_github_expressions():
    contexts = {"matrix": {"db": {"name": "pg"}, "n": 3}}
    assert interpolate("${{ matrix.db.name == 'PG' && format('{0}:16', matrix.db.name) || '' }}", contexts) == "pg:16"
    assert interpolate("${{ fromJSON('[1, 2]') }}", contexts) == [1, 2]
    assert evaluate_condition("!startsWith(matrix.db.name, 'my') && matrix.n >= 3", contexts)
    assert evaluate_condition("steps.cache.outputs.cache-hit != 'true'", contexts)
    assert not evaluate_condition("${{ matrix.coverage }}", contexts) and not evaluate_condition("failure()", contexts)


def test_reports_invalid_ci_file(tmp_path):
    assert (
        f"{WORKFLOW_PATH}:2: YAML does not allow a tab"
        in infer_project(tmp_path, API | {WORKFLOW_PATH: "jobs:\n\ttest: {}\n"}).origin
    )


def test_corrupt_ci_file_still_yields_suite(tmp_path):
    tree = build_tree(
        tmp_path, API | GITHUB_PARTS | {WORKFLOW_PATH: "", ".gitlab-ci.yml": "", "ci/base.yml": GITLAB_BASE}
    )
    rng = random.Random(1)
    for _ in range(100):
        for name, text in {WORKFLOW_PATH: GITHUB, ".gitlab-ci.yml": GITLAB}.items():
            lines = text.splitlines()
            index = rng.randrange(len(lines))
            replacement = rng.choice(
                ["", "[]", "{}", "1.5", "[[a]]", "{a: b}", "'${{ x( }}'", '"\'"', "${{ secrets.A }}"]
            )
            lines[index] = f"{lines[index].partition(':')[0]}: {replacement}"
            (tmp_path / name).write_text("\n".join(lines))
        assert "pytest" in resolve_project(tree, Settings(), (), "api/app.py").suite


@pytest.mark.parametrize("prefix", ["./", "$/"])
def test_reads_local_actions_and_workflows_with_either_prefix(tmp_path, prefix):
    files = API | WEB | GITHUB_PARTS | {WORKFLOW_PATH: GITHUB.replace("uses: ./", f"uses: {prefix}")}
    assert infer_project(tmp_path, files).image == "python:3.12"
    web = infer_project(tmp_path, files, "web/src/a.ts")
    assert (web.image, web.suite) == ("node:20", "cd web && pnpm run unit")


def test_parallel_steps_use_job_defaults(tmp_path):
    workflow = """\
on: push
jobs:
  test:
    defaults: {run: {working-directory: api}}
    services: {db: {image: "postgres:16"}}
    steps:
      - parallel:
          - {uses: actions/setup-python@v7, with: {python-version: "3.12"}}
          - {run: pip install pywin32, if: runner.os == 'Windows'}
      - {run: pip install -r ci.txt, id: install, background: true}
      - wait: install
      - wait-all:
      - parallel:
          - run: ruff check
          - {run: pytest tests, env: {MODE: test}}
"""
    api = infer_project(tmp_path, API | {WORKFLOW_PATH: workflow})
    assert (api.image, api.suite, api.env) == ("python:3.12", "cd api && pytest tests", {"MODE": "test"})
    assert [step for step in api.setup if "install" in step] == ["cd api && pip install -r ci.txt"]
    assert [service.image for service in api.services] == ["postgres:16"]
