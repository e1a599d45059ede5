"""The supported toolchains, with the default commands that their manifests imply."""

from collections.abc import Callable
from dataclasses import dataclass

from triage.fix.error_match import JS_EXTENSIONS
from triage.fix.projects import node, python
from triage.fix.projects.directory import ProjectDirectory
from triage.fix.projects.project import Project, prefix_cd


@dataclass(frozen=True)
class Language:
    name: str  # as a CI file's `setup-` action and official image spell it
    manifests: tuple[str, ...]
    extensions: tuple[str, ...]
    build_default_project: Callable[[ProjectDirectory, str], Project]  # takes the toolchain's version
    compiled: bool = False  # its test command also builds, which works offline only after the default setup
    builds_from_root: bool = False  # its modules are built from the outermost manifest


def _build_project(name: str, image: str, directory: ProjectDirectory, setup: list[str], suite: str) -> Project:
    steps = tuple(prefix_cd(directory.path, step) for step in setup)
    return Project(name, image, directory.path, steps, suite=prefix_cd(directory.path, suite))


def _build_go_project(directory: ProjectDirectory, version: str) -> Project:
    """Build the Go defaults. Setup compiles too, so that later runs are fast."""
    setup = ["go mod download", "go test -run '^$' ./..."]
    return _build_project("Go", f"golang:{version}", directory, setup, "go test -v ./...")


def _build_rust_project(directory: ProjectDirectory, version: str) -> Project:
    setup = ["cargo fetch", "cargo test --no-run"]
    return _build_project("Rust", f"rust:{version}", directory, setup, "cargo test --no-fail-fast")


def _build_maven_project(directory: ProjectDirectory, version: str) -> Project:
    """Build the Maven defaults. Setup runs the tests, since Maven and Gradle fetch their test runner only then."""
    setup = ["mvn -B -q test -Dmaven.test.failure.ignore"]
    return _build_project("Maven", f"maven:3-eclipse-temurin-{version}", directory, setup, "mvn -B -o test")


def _build_gradle_project(directory: ProjectDirectory, version: str) -> Project:
    gradle = "./gradlew" if "gradlew" in directory.files else "gradle"
    setup = [f"{gradle} testClasses", f"{gradle} test --continue || true"]
    suite = f"{gradle} --offline cleanTest test --continue"
    return _build_project("Gradle", f"gradle:jdk{version}", directory, setup, suite)


def _build_ruby_project(directory: ProjectDirectory, version: str) -> Project:
    if any(name.endswith("_spec.rb") for name in directory.files) and "rspec" in _read_gem_manifests(directory):
        suite = "bundle exec rspec"
    elif "bin/rails" in directory.files:
        suite = "bundle exec rails test"
    else:
        suite = "bundle exec rake test"
    return _build_project("Ruby", f"ruby:{version}", directory, ["bundle install"], suite)


def _read_gem_manifests(directory: ProjectDirectory) -> str:
    manifests = [name for name in directory.files if name.startswith("Gemfile") or name.endswith(".gemspec")]
    return "".join(map(directory.read, manifests))


PYTHON = Language(
    "python", ("pyproject.toml", "setup.py", "requirements.txt", "Pipfile"), (".py",), python.build_default_project
)
NODE = Language("node", ("package.json",), JS_EXTENSIONS, node.build_default_project)
_GRADLE_FILES = ("build.gradle", "build.gradle.kts", "settings.gradle", "settings.gradle.kts")
LANGUAGES = (
    PYTHON,
    NODE,
    Language("go", ("go.mod",), (".go",), _build_go_project, compiled=True),
    Language("rust", ("Cargo.toml",), (".rs",), _build_rust_project, compiled=True),
    Language("java", ("pom.xml",), (".java", ".kt"), _build_maven_project, compiled=True, builds_from_root=True),
    Language("java", _GRADLE_FILES, (".java", ".kt"), _build_gradle_project, compiled=True, builds_from_root=True),
    Language("ruby", ("Gemfile",), (".rb",), _build_ruby_project),
)
