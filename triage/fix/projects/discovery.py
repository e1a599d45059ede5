"""Finds the repository's projects by their manifests, and the one that a file belongs to."""

import posixpath
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath

from triage.fix.change import is_test
from triage.fix.projects import node
from triage.fix.projects.directory import ProjectDirectory, is_inside
from triage.fix.projects.languages import LANGUAGES, NODE, PYTHON, Language
from triage.fix.projects.toolchains import TOOLCHAINS, VersionSelector
from triage.git.files import Tree

_AUXILIARY_DIRECTORY = re.compile(r"(^|/)[_.]?(docs?|examples?|demos?|benchmarks?|fixtures|vendor|third_party)(/|$)")


@dataclass(frozen=True)
class ProjectRoot:
    """A directory that contains a project in `language`."""

    language: Language
    directory: ProjectDirectory
    has_manifest: bool = True

    @property
    def depth(self) -> int:
        return len(PurePosixPath(self.directory.path).parts)

    def contains_source(self, path: str) -> bool:
        return path.endswith(self.language.extensions) and is_inside(path, self.directory.path)

    @cached_property
    def sources(self) -> list[str]:
        return [name for name in self.directory.files if name.endswith(self.language.extensions)]

    @cached_property
    def version_selector(self) -> VersionSelector:
        return VersionSelector(TOOLCHAINS[self.language.name], self.directory)

    @cached_property
    def test_count(self) -> int:
        return len([name for name in self.sources if is_test(name)])

    @property
    def has_tests(self) -> bool:
        return self.test_count > 0 or (self.language is NODE and bool(node.get_script(self.directory, "test")))


def find_project_root(tree: Tree, path: str | None) -> ProjectRoot | None:
    """Return the project that contains `path`, or the repository's main project if `path` is None or in none."""
    roots = _list_manifest_roots(tree)
    if path:
        owner = _find_owner(roots, path) or _find_owner(_list_implicit_roots(tree), path)
        if owner:
            return owner
    return _find_main_root(tree, roots)


def list_tested_roots(tree: Tree) -> list[ProjectRoot]:
    """Return the projects in which a fix could be proven: those that have source files and tests."""
    roots = _list_manifest_roots(tree)
    tested_roots = []
    for root in roots:
        is_auxiliary = is_test(f"{root.directory.path}/") or _AUXILIARY_DIRECTORY.search(root.directory.path)
        if is_auxiliary or not root.has_tests:
            continue
        sources = (posixpath.normpath(posixpath.join(root.directory.path, name)) for name in root.sources)
        owns_code = any(_find_owner(roots, path) is root and not _is_tool_config(path) for path in sources)
        if owns_code:
            tested_roots.append(root)
    for root in _list_implicit_roots(tree):
        unowned = [path for path in root.sources if not any(other_root.contains_source(path) for other_root in roots)]
        tests = [path for path in unowned if is_test(path)]
        if (
            tests
            and len(tests) < len(unowned)
            and not any(existing_root.language is root.language for existing_root in tested_roots)
        ):
            tested_roots.append(root)
    if not tested_roots and (main_root := _find_main_root(tree, roots)):
        tested_roots.append(main_root)
    return tested_roots


def _is_tool_config(path: str) -> bool:
    """Return True for a file like eslint.config.js, which does not make a workspace root a separate project."""
    return ".config." in path or posixpath.basename(path).startswith(".")


def _list_manifest_roots(tree: Tree) -> list[ProjectRoot]:
    roots_by_key = {}
    for path in tree.list_files():
        directory, name = posixpath.split(path)
        for language in LANGUAGES:
            if name in language.manifests:
                roots_by_key[language, directory] = ProjectRoot(language, ProjectDirectory(tree, directory or "."))
    for path in tree.list_files():
        directory, name = posixpath.split(path)
        # Django's manage.py marks a project only if no manifest above it does.
        if name == "manage.py" and not any(
            existing_root.language is PYTHON and existing_root.contains_source(path)
            for existing_root in roots_by_key.values()
        ):
            roots_by_key[PYTHON, directory] = ProjectRoot(PYTHON, ProjectDirectory(tree, directory or "."))
    return list(roots_by_key.values())


def _list_implicit_roots(tree: Tree) -> list[ProjectRoot]:
    return [ProjectRoot(language, ProjectDirectory(tree), has_manifest=False) for language in (PYTHON, NODE)]


def _find_owner(roots: list[ProjectRoot], path: str) -> ProjectRoot | None:
    """Return the nearest project of `path` that has tests. A package with none is tested by its enclosing project."""
    owners = [root for root in roots if root.contains_source(path)]
    if not owners:
        return None
    owners.sort(key=lambda root: root.depth)
    if owners[0].language.builds_from_root:
        return owners[0]
    nearest = owners[-1]
    if nearest.language is NODE and not node.has_test_command(nearest.directory):
        enclosing_roots = [root for root in owners if root.language is NODE and node.has_test_command(root.directory)]
        if enclosing_roots and nearest.has_tests:
            return enclosing_roots[-1]
    if nearest.has_tests or nearest.language.compiled:
        return nearest
    for outer in reversed(owners[:-1]):
        tests = [name for name in outer.sources if is_test(name)]
        inner_directories = [root.directory.path for root in roots if root.depth > outer.depth]
        for name in tests:
            test = posixpath.join(outer.directory.path, name)
            if not any(is_inside(test, directory) for directory in inner_directories):
                return outer
    return nearest


def _find_main_root(tree: Tree, roots: list[ProjectRoot]) -> ProjectRoot | None:
    """Return the outermost project with the most tests, using the source file count to break ties."""
    depth = min((root.depth for root in roots if not is_test(root.directory.path)), default=0)
    candidates = [root for root in roots if root.depth == depth]
    if depth > 0 or not candidates:  # a docs directory's manifest should not win
        candidates += _list_implicit_roots(tree)
    best = max(candidates, key=lambda root: (root.test_count, root.has_manifest, len(root.sources)))
    return best if best.has_manifest or best.sources else None
