import pytest

from tests.fix.support import SHOP, find_checkout
from tests.support import commit_files
from triage.domain.options import Settings
from triage.fix.projects.resolve import resolve_project

JEST_PACKAGE = '{"scripts": {"test": "jest"}, "devDependencies": {"jest": "29"}}'
PACKAGE = (
    '[project]\nname = "a"\n[project.optional-dependencies]\ntest = []\n[dependency-groups]\ndev = []\ndocs = []\n'
)
DJANGO = {"api/manage.py": "", "api/requirements.txt": "", "api/app/views.py": ""}
WEB = {
    "package.json": '{"workspaces": ["web"]}',
    "package-lock.json": "",
    "web/package.json": JEST_PACKAGE,
    "web/a.test.ts": "",
    "web/a.ts": "",
}


def commit_and_resolve(tmp_path, files, source_path=None, **settings):
    commit_files(tmp_path, files)
    parsed_settings = Settings({name.replace("_", "-"): value for name, value in settings.items()})
    return resolve_project(find_checkout(tmp_path).tree, parsed_settings, (), source_path)


@pytest.mark.parametrize(
    ("files", "image", "setup", "suite"),
    [
        (SHOP | {"docs/requirements.txt": ""}, "python:3.15-slim", "", "python3 -m unittest discover -s tests"),
        (
            {"requirements.txt": "", ".python-version": "\ufeff3.11.4\r\n"},
            "python:3.11",
            "-r requirements.txt",
            "pytest",
        ),
        ({"pyproject.toml": PACKAGE, "Dockerfile": "FROM python:3.12-slim"}, "python:3.12", "--group dev", "pytest"),
        ({"pyproject.toml": PACKAGE, "uv.lock": ""}, "python:3.15", "--inexact --group dev --extra test", "pytest"),
        ({"pyproject.toml": "[tool.poetry]"}, "python:3.15", "poetry install", "pytest"),
        ({"Pipfile": "", "Pipfile.lock": ""}, "python:3.15", "pipenv sync --dev", "pytest"),
        (DJANGO, "python:3.15", "cd api && ", "cd api && python3 manage.py test"),
        ({"package.json": JEST_PACKAGE, "package-lock.json": "", ".nvmrc": "v20"}, "node:20", "npm ci", "npm test"),
        (
            {"package.json": JEST_PACKAGE, "pnpm-lock.yaml": "", ".nvmrc": "lts/*"},
            "node:26",
            "pnpm install",
            "pnpm test",
        ),
        ({"package.json": '{"devDependencies": {"vitest": "3"}}'}, "node:26", "npm install", "npx vitest"),
        ({"package.json": f"\ufeff{JEST_PACKAGE}\r\n"}, "node:26", "npm install", "npm test"),
        ({"package.json": "{,"}, "node:26", "npm install", "node --test"),
        ({"pyproject.toml": "[project"}, "python:3.15", "pip install -q -e", "pytest"),
        ({"app.js": ""}, "node:26", "", "node --test"),
        ({"go.mod": "", "a.go": "", "a_test.go": "", "package.json": "{}"}, "golang:1", "go mod download", "./..."),
        ({"Cargo.toml": ""}, "rust:1", "--no-run", "--no-fail-fast"),
        ({"pom.xml": ""}, "maven:3-eclipse-temurin-25", "mvn", "mvn -B -o test"),
        ({"build.gradle.kts": ""}, "gradle:jdk25", "gradle test", "--offline cleanTest test --continue"),
        ({"Gemfile": ""}, "ruby:4.1", "bundle install", "rake test"),
        ({"README.md": ""}, "python:3.15-slim", "", ""),
    ],
)
def test_infers_defaults_from_manifests(tmp_path, files, image, setup, suite):
    project = commit_and_resolve(tmp_path, files)
    assert (project.image, bool(project.setup), bool(project.suite)) == (image, bool(setup), bool(suite))
    assert setup in "\n".join(project.setup)
    assert project.suite.endswith(suite)


@pytest.mark.parametrize(
    ("source_path", "setup", "suite"),
    [
        ("api/app/views.py", "cd api && pip install -q -r", "cd api && python3 manage.py test"),
        ("web/a.ts", "npm ci", "cd web && npm test"),
        ("jvm/core/A.java", "cd jvm && mvn", "cd jvm && mvn -B -o test"),
        ("notes.md", "npm ci", "node --test"),
    ],
)
def test_selects_project_that_contains_source_file(tmp_path, source_path, setup, suite):
    project = commit_and_resolve(tmp_path, DJANGO | WEB | {"jvm/pom.xml": "", "jvm/core/pom.xml": ""}, source_path)
    assert (project.setup[-1][: len(setup)], project.suite) == (setup, suite)


def test_user_settings_override_defaults_and_pip_gets_venv(tmp_path):
    project = commit_and_resolve(
        tmp_path, DJANGO, test_image="ours", setup_command="pip install -r x", test_command="make check"
    )
    assert (project.image, project.suite) == ("ours", "make check")
    venv_command, user_command = project.setup
    assert "-m venv" in venv_command and user_command == "pip install -r x"


@pytest.mark.parametrize(
    ("files", "source_path", "suite"),
    [
        ({"requirements.txt": "", "src/manage.py": "import django"}, "src/a.py", "cd src && python3 manage.py test"),
        ({"setup.py": "", "app/manage.py": "import flask"}, "app/a.py", "python3 -m pytest"),
        ({"setup.py": "", "tox.ini": "[testenv]\ncommands = django test {posargs:all}"}, "a.py", "django test all"),
        ({"package.json": JEST_PACKAGE, "lib/package.json": "{}", "lib/a.test.js": ""}, "lib/a.js", "npm test"),
        ({"package.json": '{"scripts": {"test": "npm run lint && npm run unit"}}'}, "a.js", "npm run unit"),
        (
            {"package.json": '{"scripts": {"pretest": "npm run lint", "test": "t"}}'},
            "a.js",
            "npm test --ignore-scripts",
        ),
    ],
)
def test_infers_suite_in_nonstandard_layouts(tmp_path, files, source_path, suite):
    assert commit_and_resolve(tmp_path, files, source_path).suite == suite
