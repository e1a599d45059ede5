"""Tests the selection of a project's toolchain version."""

import json
import random

import pytest

from tests.fix.test_ci_files import WORKFLOW_PATH, infer_project

PYTHON = {"requirements.txt": ""}
NODE = {"package.json": "{}"}
RUBY = {"Gemfile": ""}
GRADLE_WRAPPER = "gradle/wrapper/gradle-wrapper.properties"
MAVEN = "maven:3-eclipse-temurin-"


def build_pyproject(requirement, *classified_versions):
    classifiers = [f"Programming Language :: Python :: {version}" for version in classified_versions]
    return {"pyproject.toml": f"[project]\nrequires-python = {json.dumps(requirement)}\nclassifiers = {classifiers}\n"}


def build_package(requirement, **fields):
    return {"package.json": json.dumps({"engines": {"node": requirement}, **fields})}


def build_npm_lock(*requirements):
    packages = {f"node_modules/p{index}": {"engines": {"node": text}} for index, text in enumerate(requirements)}
    return {"package-lock.json": json.dumps({"lockfileVersion": 3, "packages": packages}, indent=2)}


def build_uv_lock(*wheels):
    return {"uv.lock": "".join(f'{{ url = "https://packages.invalid/a/{wheel}.whl" }},\n' for wheel in wheels)}


def build_workflow(inputs, command="pytest", job_fields=""):
    steps = f"[{{uses: actions/setup@v1, with: {{{inputs}}}}}, {{run: {command}}}]"
    return {WORKFLOW_PATH: f"on: push\njobs:\n  test:\n    {job_fields}\n    steps: {steps}\n"}


def build_matrix(versions, job_fields=""):
    fields = f"strategy: {{matrix: {{python: {versions}}}}}\n    {job_fields}"
    return build_workflow("python-version: '${{ matrix.python }}'", job_fields=fields)


def get_image(directory, files, path=None):
    return infer_project(directory, files, path).image


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (build_pyproject(">=3.15"), "python:3.15"),
        (build_pyproject(">=3.9"), "python:3.15"),
        (build_pyproject(">=3.16"), "python:3.16"),
        (build_pyproject(">= 3.9, < 3.13"), "python:3.12"),
        (build_pyproject(">=3.9,<=3.12"), "python:3.11"),  # the image's 3.12.x is greater than 3.12
        (build_pyproject("~=3.11.2"), "python:3.11"),
        (build_pyproject("~=3.11"), "python:3.15"),
        (build_pyproject("==3.12.*"), "python:3.12"),
        (build_pyproject("==3.12.4"), "python:3.12.4"),
        (build_pyproject(">=3.10,!=3.15.*,!=3.14.1,<4"), "python:3.14"),
        ({"pyproject.toml": '[tool.poetry.dependencies]\npython = "~3.11"'}, "python:3.11"),
        ({"setup.py": "setup(python_requires='>=3.7, <3.11')", "test_a.py": ""}, "python:3.10"),
        ({"setup.py": "", "setup.cfg": "[options]\npython_requires = <3.12\n"}, "python:3.11"),
        (build_package(">=26"), "node:26"),
        (build_package("^20.19.0 || ^22.12.0"), "node:22"),
        (build_package(">=18 <24"), "node:22"),
        (build_package("18 - 20"), "node:20"),
        (build_package("20.11.1"), "node:20.11.1"),
        ({"Gemfile": 'ruby "4.0.1"'}, "ruby:4.0.1"),  # Bundler rejects any other patch release
        ({"Gemfile": 'ruby file: ".ruby-version"', ".ruby-version": "ruby-3.3.6\n"}, "ruby:3.3.6"),
        ({"Gemfile": "ruby '>= 3.1', '< 3.4' # not 3.4"}, "ruby:3.3"),
        ({"Gemfile": "ruby File.read(version_file).chomp", ".ruby-version": "3.4.2"}, "ruby:3.4.2"),
        ({"Gemfile": "ruby '~> 3.2'"}, "ruby:3.4"),
        (RUBY | {"a.gemspec": 's.required_ruby_version = Gem::Requirement.new("~> 3.2.0")'}, "ruby:3.2"),
        ({"pom.xml": "<maven.compiler.release>25</maven.compiler.release>"}, f"{MAVEN}25"),
        ({"pom.xml": "<jdk>17</jdk><release>${jdk}</release><!-- <release>21</release> -->"}, f"{MAVEN}17"),
        ({"pom.xml": "<java.version>1.7</java.version>"}, f"{MAVEN}8"),
        ({"pom.xml": "<release>27</release>"}, f"{MAVEN}27"),
        ({"settings.gradle": "", "app/build.gradle.kts": "kotlin { jvmToolchain(17) }"}, "gradle:jdk17"),
        ({"build.gradle": "sourceCompatibility = JavaVersion.VERSION_1_8"}, "gradle:jdk8"),
        ({"build.gradle": "", GRADLE_WRAPPER: "distributionUrl=gradle-8.14.3-bin.zip"}, "gradle:jdk21"),
        ({"build.gradle": "sourceCompatibility = 8", GRADLE_WRAPPER: "gradle-9.1.0-bin.zip"}, "gradle:jdk17"),
        ({"go.mod": "go 1.22\n"}, "golang:1"),
    ],
)
def test_manifest_range_limits_version(tmp_path, files, expected):
    assert get_image(tmp_path, files) == expected


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (PYTHON | {".python-version": "# not 3.9\n3.12.1\n3.11\n"}, "python:3.12"),
        (PYTHON | {".python-version": "3.16"}, "python:3.16"),
        (PYTHON | {"mise.toml": '[tools]\npython = ["3.12", "3.11"]'}, "python:3.12"),
        (PYTHON | {"runtime.txt": "python-3.11.4"}, "python:3.11"),
        (PYTHON | {"Dockerfile": "ARG V=3.12\nFROM node:20\nFROM python:${V}-slim"}, "python:3.12"),
        ({"Pipfile": '[requires]\npython_version = "3.10"'}, "python:3.10-slim"),
        (build_pyproject(">=3.14") | {"Dockerfile": "FROM python:3.9"}, "python:3.15"),
        (NODE | {".nvmrc": "lts/iron"}, "node:20"),
        (NODE | {".nvmrc": "lts/-1"}, "node:24"),
        (NODE | {".nvmrc": "v23.1.0"}, "node:23"),
        (NODE | {".tool-versions": "python 3.12\nnodejs 22.1.0 # LTS"}, "node:22"),
        (NODE | {".mise.toml": '[tools]\nnode = {version = "24"}'}, "node:24"),
        (build_package(">=18", volta={"node": "20.1.0"}), "node:20"),
        (RUBY | {".ruby-version": "3.3.6"}, "ruby:3.3"),
        (RUBY | {".ruby-version": "jruby-9.4.8.0"}, "ruby:4.1"),
        (RUBY | {"Gemfile.lock": "RUBY VERSION\n   ruby 3.2.2p53\n"}, "ruby:3.2"),
        ({"pom.xml": "", ".sdkmanrc": "java=17.0.9-tem"}, f"{MAVEN}17"),
        ({"pom.xml": "", ".tool-versions": "java temurin-21.0.2+13.0.LTS"}, f"{MAVEN}21"),
        ({"go.mod": "go 1.22\n", "Dockerfile": "FROM golang:1.24-alpine"}, "golang:1.24"),
        ({"Cargo.toml": "", "rust-toolchain.toml": '[toolchain]\nchannel = "1.85"'}, "rust:1.85"),
    ],
)
def test_pin_selects_version(tmp_path, files, expected):
    assert get_image(tmp_path, files) == expected


def test_nearest_pin_takes_precedence(tmp_path):
    files = {".python-version": "3.11", "api/mise.toml": 'tools.python = "3.13"', "api/requirements.txt": ""}
    assert get_image(tmp_path, files, "api/app.py") == "python:3.13"


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (PYTHON | build_workflow("python-version: 3.x"), "python:3.15"),
        (PYTHON | build_workflow("python-version: 3.10"), "python:3.10"),
        (PYTHON | build_workflow("python-version: '>=3.9 <3.13'"), "python:3.12"),
        (PYTHON | build_workflow('python-version: "3.13\\n3.12\\n"'), "python:3.12"),
        (PYTHON | build_workflow("python-version-file: ci/version") | {"ci/version": "3.11"}, "python:3.11"),
        (build_pyproject("<3.14") | build_workflow("python-version-file: pyproject.toml"), "python:3.13"),
        (PYTHON | build_workflow("python-version: '3.12'") | {".python-version": "3.11"}, "python:3.12"),
        (PYTHON | build_workflow("python-version: '3.12'", "./unknown"), "python:3.12"),
        (PYTHON | build_matrix("['3.11', '3.12', pypy3.13, 3.14t, 3.15.0-preview1, '3.16']"), "python:3.12"),
        (PYTHON | build_matrix("['3.11', '3.12']") | {".python-version": "3.11"}, "python:3.11"),
        (PYTHON | build_matrix("['3.14', '3.15']", "continue-on-error: ${{ matrix.python == '3.15' }}"), "python:3.14"),
        (NODE | build_workflow("node-version: lts/*", "npm test"), "node:26"),
        (NODE | build_workflow("node-version: latest", "npm test"), "node:26"),
        (build_package("24.x") | build_workflow("node-version-file: package.json", "npm test"), "node:24"),
        (build_package("14.x") | build_workflow("node-version: 22", "npm test"), "node:22"),
        ({"Gemfile": 'ruby "3.3.6"'} | build_workflow("ruby-version: 3.3", "bundle exec rspec"), "ruby:3.3.6"),
        ({"pom.xml": "<release>8</release>"} | build_workflow("java-version: 21", "mvn test"), f"{MAVEN}21"),
        ({"go.mod": "go 1.18\n"} | build_workflow("go-version: 1.20", "go test ./..."), "golang:1.20"),
        ({"go.mod": "go 1.24.2\n"} | build_workflow("go-version: 1.22", "go test ./..."), "golang:1"),
    ],
)
def test_ci_selects_version(tmp_path, files, expected):
    assert get_image(tmp_path, files) == expected


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (build_pyproject(">=3.9", "3", "3.9", "3.12"), "python:3.12"),
        (build_pyproject(">=3.5", "2.7", "3.6"), "python:3.9"),
        (build_pyproject(">=3.13", "3.12"), "python:3.15"),
        (
            build_pyproject(">=3.9")
            | build_uv_lock(
                "numpy-2.0.2-cp312-cp312-manylinux2014_x86_64",
                "numpy-2.2.0-cp313-cp313-manylinux2014_x86_64",
                "lxml-6.0.2-cp314-cp314-manylinux2014_x86_64",
                "tomli-2.1.0-cp311-cp311-manylinux2014_x86_64",
                "tomli-2.1.0-py3-none-any",
                "bcrypt-4.0.0-cp39-abi3-manylinux2014_x86_64",
                "pywin32-306-cp310-cp310-win_amd64",
            ),
            "python:3.13",
        ),
        ({"requirements.txt": "# This file is autogenerated by pip-compile with Python 3.11\n"}, "python:3.11"),
        ({"requirements.txt": "certifi==2024.2.2\npytz==2021.1\n"}, "python:3.12"),
        ({"requirements.txt": "certifi>=2022.1.1\n"}, "python:3.15"),
        (build_package(">=16") | build_npm_lock("^14 || ^16", ">=20", "20.x || 22.x", "0.10.x"), "node:22"),
        (NODE | {"pnpm-lock.yaml": "  a@1:\n    engines: {node: ^20 || ^24, npm: '>=8'}\n"}, "node:24"),
        (NODE | {"yarn.lock": '"@types/node@*":\n  version "16.0.0"\n'}, "node:22"),
        (NODE | {"yarn.lock": '"@types/node@npm:*":\n  version: 24.1.0\n'}, "node:24"),
        (NODE | {"pnpm-lock.yaml": "  '@types/node@25.0.3':\n"}, "node:24"),
        (NODE | {"package-lock.json": '"node_modules/@types/node": {\n  "version": "24.1.0",'}, "node:24"),
        (NODE | {"package-lock.json": '{"lockfileVersion": 1}'}, "node:14"),
        (RUBY | {"Gemfile.lock": "BUNDLED WITH\n   2.4.10\n"}, "ruby:3.2"),
    ],
)
def test_open_range_selects_newest_known_supported_version(tmp_path, files, expected):
    assert get_image(tmp_path, files) == expected


def test_venv_uses_pinned_version_if_ci_sets_none(tmp_path):
    files = build_pyproject("==3.12.4") | build_workflow("cache: pip", "pip install -e . && pytest")
    assert infer_project(tmp_path, files, None).setup[0].startswith("python3.12 -m venv")


def test_malformed_version_gives_valid_image(tmp_path):
    rng = random.Random(4)
    tokens = [">=", "<", "^", "~", "~>", "!=", "||", ",", " ", " - ", "3", "3.12", "0", ".", "*", "x", "$(id)", "lts/"]
    tokens += ["9" * 5000, "\n", "²"]
    for _ in range(60):
        text = "".join(rng.choices(tokens, k=rng.randint(1, 6)))
        image = get_image(tmp_path, build_pyproject(text) | {".python-version": text})
        assert image.removeprefix("python:").replace(".", "").isdecimal(), text


def test_allow_failure_job_does_not_select_version(tmp_path):
    pipeline = """\
next: {image: "python:3.15", allow_failure: true, script: [pytest]}
stable: {image: "python:3.14", script: [pytest]}
"""
    assert get_image(tmp_path, PYTHON | {".gitlab-ci.yml": pipeline}) == "python:3.14"
