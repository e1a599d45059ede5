"""Finds the existing tests that are nearest to some source files."""

import os
import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from triage.domain.syntax_tree import detect_language
from triage.fix.change import is_test
from triage.fix.source_file import SourceFile
from triage.git.files import Tree

MAX_EXAMPLE_LINES = 60
_TEST_IN_NAME = re.compile(r"^tests?\b|^test_|[-_.](test|spec)\b|Tests?\.\w+$")
_SUPPORT_FILE = re.compile(
    r"(?i)fixtures?/|testdata/|__mocks__/|conftest|__init__|helper|setup|utils?\.|\.d\.ts$|-d\.ts$"
)


def find_nearby_tests(sources: Sequence[str], files: Sequence[str]) -> list[str]:
    """Return the test files in `files`, sorted by proximity to any of `sources`, nearest first."""
    tests = [path for path in files if is_test(path) and detect_language(path) and _has_tests(path)]
    return sorted(
        tests, key=lambda test: max(_score_proximity(test, source) for source in sources or [""]), reverse=True
    )


def extract_test_example(path: str, tree: Tree) -> str:
    """Return the start of the test file `path`, plus the lines around its first assertion if that comes later."""
    text = tree.read(path)
    lines = text.split("\n")
    if len(lines) <= MAX_EXAMPLE_LINES:
        return text.rstrip()
    first_assertion = min((node.start_point[0] for node in SourceFile(path, text).list_assertions()), default=0)
    half = MAX_EXAMPLE_LINES // 2
    if first_assertion < MAX_EXAMPLE_LINES:
        return "\n".join([*lines[:MAX_EXAMPLE_LINES], "…"])
    assertion_context = lines[first_assertion - half * 2 // 3 : first_assertion + half // 3]
    return "\n".join([*lines[:half], "…", *assertion_context, "…"])


def _has_tests(path: str) -> bool:
    return bool(_TEST_IN_NAME.search(PurePosixPath(path).name)) or not _SUPPORT_FILE.search(path)


def _score_proximity(test: str, source: str) -> tuple[bool, int, bool, int]:
    """Return a sort key: same language, then shared directory depth, then file name, then shared path tokens."""
    test_path, source_path = PurePosixPath(test), PurePosixPath(source)
    same_language = _get_language_family(test) == _get_language_family(source)
    shared_depth = len(PurePosixPath(os.path.commonpath([test_path, source_path])).parts)
    has_source_name = source_path.stem.strip("_").lower() in test_path.stem.lower()
    shared_tokens = set(re.findall(r"[a-z]+", test.lower())) & set(re.findall(r"[a-z]+", source.lower()))
    return same_language, shared_depth, has_source_name, len(shared_tokens)


def _get_language_family(path: str) -> str | None:
    language = detect_language(path)
    return "javascript" if language in ("typescript", "tsx") else language
