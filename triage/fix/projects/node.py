"""The defaults for a Node project, which may be a member of a workspace."""

import posixpath
import re
import shlex
from typing import Any

from triage.fix.change import is_test
from triage.fix.projects.command_categories import UNRELATED_TASK
from triage.fix.projects.directory import ProjectDirectory, get_table, is_inside
from triage.fix.projects.project import Project, join_commands, prefix_cd

TOOLS = ("pnpm", "yarn", "bun")
_LOCK_FILES = {
    "pnpm-lock.yaml": "pnpm",
    "yarn.lock": "yarn",
    "package-lock.json": "npm",
    "npm-shrinkwrap.json": "npm",
    "bun.lock": "bun",
    "bun.lockb": "bun",
}
_PNPM_FOR_LOCK_FILE = {"5": "7", "6": "8", "9": "10"}
_BUILD_DIRECTORIES = ("dist", "build", "lib", "out")
_BUILT_IN_RUNNER = "node --test"
_TEST_PREPARATION = re.compile(r"build|compile|tsc|generate|migrat|seed|setup|prepare|db")
_MAX_SCANNED_TESTS = 300


def build_default_project(directory: ProjectDirectory, version: str) -> Project:
    root = _find_workspace_root(directory)
    manager = _detect_package_manager(root)
    setup = []
    if manager != "npm":
        setup.append(build_install_command(manager, directory))
    if install := _infer_install_command(root, manager):
        setup.append(prefix_cd(root.path, install))
    suite = prefix_cd(directory.path, _infer_suite_command(directory, manager))
    return Project(
        "Node",
        f"node:{version}",
        directory.path,
        tuple(setup),
        _infer_build_command(directory, root, manager),
        suite=suite,
    )


def build_install_command(manager: str, directory: ProjectDirectory, version: str | None = None) -> str:
    """Return the command that installs `manager`, at the version that the project pins."""
    root = _find_workspace_root(directory)
    pin = re.match(rf"{manager}@(\d[\w.-]*)", str(_read_manifest(root).get("packageManager")))
    if pin:
        version = pin[1]
    if manager == "yarn":
        version = version or "1"  # Yarn 1 delegates to a newer Yarn that the repository contains
        manager = "yarn" if version.startswith("1") else "@yarnpkg/cli-dist"
    if manager == "pnpm" and not version:
        lock_format = re.search(r"lockfileVersion: *['\"]?(\d+)", root.read("pnpm-lock.yaml"))
        version = _PNPM_FOR_LOCK_FILE.get(lock_format[1]) if lock_format else None
    return f"npm install -g {shlex.quote(f'{manager}@{version}') if version else manager}"


def get_script(directory: ProjectDirectory, name: str) -> str:
    return str(get_table(_read_manifest(directory), "scripts").get(name) or "")


def has_test_command(directory: ProjectDirectory) -> bool:
    """Return True if the package has a test script or a runner. In many workspaces only the root does."""
    return _infer_suite_command(directory, "npm") != _BUILT_IN_RUNNER


def get_package_name(directory: ProjectDirectory) -> str:
    return str(_read_manifest(directory).get("name") or "")


def _read_manifest(directory: ProjectDirectory) -> dict[str, Any]:
    return directory.read_json("package.json") or {}


def _list_dependencies(directory: ProjectDirectory) -> list[str]:
    manifest = _read_manifest(directory)
    return [*get_table(manifest, "dependencies"), *get_table(manifest, "devDependencies")]


def _find_workspace_root(directory: ProjectDirectory) -> ProjectDirectory:
    """Return the directory in which the dependencies of `directory` are installed."""
    for candidate in directory.walk_up():
        if "workspaces" in _read_manifest(candidate) or "pnpm-workspace.yaml" in candidate.files:
            return candidate
        # an install there would exclude this directory
        if any(name in candidate.files for name in _LOCK_FILES):
            break
    return directory


def _detect_package_manager(root: ProjectDirectory) -> str:
    pinned = str(_read_manifest(root).get("packageManager")).partition("@")[0]
    if pinned in ("npm", *TOOLS):
        return pinned
    for name, manager in (_LOCK_FILES | {"pnpm-workspace.yaml": "pnpm"}).items():
        if name in root.files:
            return manager
    return "npm"


def _infer_install_command(root: ProjectDirectory, manager: str) -> str:
    if manager != "npm":
        return f"{manager} install"  # they respect the lock file, since CI is set
    if "package-lock.json" in root.files or "npm-shrinkwrap.json" in root.files:
        return "npm ci || npm install"
    is_invalid = root.read_json("package.json") is None
    if is_invalid or _list_dependencies(root) or "workspaces" in _read_manifest(root):
        return "npm install --no-package-lock"
    return ""


def _infer_suite_command(directory: ProjectDirectory, manager: str) -> str:
    test_script = get_script(directory, "test")
    if test_script and "no test specified" not in test_script:
        if test_only_command := _find_test_only_command(directory, manager):
            return test_only_command
        return "bun run test" if manager == "bun" else f"{manager} test"
    for runner in ("vitest", "jest", "mocha"):
        if runner in _list_dependencies(directory):
            return f"npx {runner}"
    return _BUILT_IN_RUNNER


def _find_test_only_command(directory: ProjectDirectory, manager: str) -> str | None:
    """Return a command for only the tests, if the `test` script also runs linters, type checks or an audit."""
    hooks = f"{get_script(directory, 'pretest')} {get_script(directory, 'posttest')}".strip()
    if hooks and (_TEST_PREPARATION.search(hooks) or not _is_static_check(hooks)):
        return None
    test_calls = [call.strip() for call in get_script(directory, "test").split("&&") if not _is_static_check(call)]
    script_match = re.fullmatch(r"(?:npm|pnpm|yarn) run (?:--silent |-s )?([\w:-]+)", " && ".join(test_calls))
    if script_match:
        return f"{manager} run {script_match[1]}"
    if hooks and manager == "npm":
        return "npm test --ignore-scripts"  # skips `pretest` and `posttest`
    return None


def _is_static_check(command: str) -> bool:
    return bool(UNRELATED_TASK.search(command)) or "audit" in command


def _infer_build_command(directory: ProjectDirectory, root: ProjectDirectory, manager: str) -> str:
    """Return the command that builds the imported workspace packages, then this one if its tests need the output."""
    members = {}
    for name in root.files:
        if posixpath.basename(name) == "package.json" and not is_test(name):
            member = ProjectDirectory(root.tree, posixpath.normpath(posixpath.join(root.path, name, "..")))
            members[get_package_name(member)] = member
    to_build = [
        member
        for member in _list_imported_members(directory, members, {directory.path})
        if _has_built_entry_point(member)
    ]
    if _needs_build_for_tests(directory):
        to_build.append(directory)
    commands = [prefix_cd(member.path, f"{manager} run build") for member in to_build if get_script(member, "build")]
    return join_commands(commands)


def _list_imported_members(
    directory: ProjectDirectory, members: dict[str, ProjectDirectory], visited_paths: set[str]
) -> list[ProjectDirectory]:
    """Return the workspace `members` that `directory` depends on, in dependency order."""
    imported = []
    for name in _list_dependencies(directory):
        member = members.get(name)
        if member and member.path not in visited_paths:
            visited_paths.add(member.path)
            imported += [*_list_imported_members(member, members, visited_paths), member]
    return imported


def _list_build_directories(directory: ProjectDirectory) -> list[str]:
    """Return the conventional build output directories, except those that contain the project's sources."""
    sources = [name for name in _BUILD_DIRECTORIES[1:] if any(is_inside(file, name) for file in directory.files)]
    return [name for name in _BUILD_DIRECTORIES if name not in sources]


def _has_built_entry_point(directory: ProjectDirectory) -> bool:
    entry_points = str([_read_manifest(directory).get(key) for key in ("main", "module", "exports", "bin")])
    return any(f"{name}/" in entry_points for name in _list_build_directories(directory))


def _needs_build_for_tests(directory: ProjectDirectory) -> bool:
    test_script = get_script(directory, "test")
    if "build" in get_script(directory, "pretest") or "run build" in test_script:  # the test script runs the build
        return False
    # Matches: '../dist/index.js' and join(__dirname, '..', 'dist')
    patterns = [rf"""(\./|['"])({"|".join(_list_build_directories(directory))})['"/]"""]
    if _has_built_entry_point(directory):
        # Matches: require('..') and from 'its-own-name'
        patterns.append(rf"""(require\(|from )['"](\.\.(/\.\.)*/?|{re.escape(get_package_name(directory))})['"]""")
    build_import_pattern = re.compile("|".join(patterns))
    if any(f"{name}/" in test_script for name in _list_build_directories(directory)):
        return True
    tests = [name for name in directory.files if is_test(name)][:_MAX_SCANNED_TESTS]
    return any(build_import_pattern.search(directory.read(name)) for name in tests)
