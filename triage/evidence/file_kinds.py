"""Classifies files by path."""

import posixpath
import re
from collections.abc import Sequence

JAVASCRIPT_SUFFIXES = (".js", ".mjs", ".cjs", ".jsx", ".ts", ".mts", ".cts", ".tsx", ".vue", ".svelte")
JVM_SUFFIXES = (".java", ".kt", ".scala", ".groovy")

_NOT_PRODUCTION = re.compile(
    r"""
    (?:^|/) (?:_?tests?|__tests__|testdata|spec|docs?|fixtures) /                         # tests/cart.py
    | ^ (?:benchmarks?|examples?) /                                                        # not com/example/Cart.java
    | (?:^|/) (?:node_modules|vendor|dist) /                                               # dist/cart.js
    | (?:^|/) (?:test_|conftest\.) [^/]* $                                                 # test_cart.py
    | (?:[._](?:test|spec|min|d)|Tests?) \.\w+ $                                           # cart.spec.ts
    | \. (?:md|rst|log|map|snap|svg|s?css|less) $                                          # theme.css
    | (?:^|/) \. [^/]                                                                      # .github/ci.yml, .eslintrc
    | (?:^|/) (?:eslint|prettier|stylelint|commitlint|jest|vitest|playwright)\.config\.    # eslint.config.mjs
    | (?:^|/) (?:tox|mypy|pytest|ruff|biome|renovate|codecov|mkdocs|checkstyle|phpcs|phpstan|noxfile
                 |[jt]sconfig[\w.]*|azure-pipelines|bitbucket-pipelines) \.\w+ $           # ruff.toml
    | (?:^|/) (?:Jenkinsfile|LICENSE|CHANGELOG|CHANGES) [^/]* $
    """,
    re.VERBOSE,
)
_MANIFEST = re.compile(
    r"package\.json|pyproject\.toml|setup\.(?:py|cfg)|requirements[\w.-]*\.(?:txt|in)|Pipfile|go\.mod|Gemfile"
    r"|.*\.gemspec|Cargo\.toml|composer\.json|pom\.xml|build\.gradle(?:\.kts)?|.*\.csproj"
)
_LOCK_FILE = re.compile(r".*\.lock|.*-lock\.(?:json|yaml)|go\.sum")
_SETTINGS = re.compile(r"\.(?:conf|cfg|ini|json|properties|toml|ya?ml)$|(?:^|/)(?:config|settings)\w*[./]")
_DATA_SUFFIXES = (".csv", ".sql", ".graphql", ".proto", ".prisma", ".html", ".erb", ".j2", ".xml")


def is_production(path: str) -> bool:
    """Return True unless `path` is a test, documentation, generated, CI, lint, style or dependency file."""
    return not _NOT_PRODUCTION.search(path) and not is_dependency_file(path)


def is_manifest(path: str) -> bool:
    """Return True if `path` marks the root of a project, as package.json does."""
    return bool(_MANIFEST.fullmatch(posixpath.basename(path)))


def is_dependency_file(path: str) -> bool:
    return is_manifest(path) or bool(_LOCK_FILE.fullmatch(posixpath.basename(path)))


def is_settings(path: str) -> bool:
    return bool(_SETTINGS.search(path))


def is_data(path: str) -> bool:
    """Return True for a settings or data file, which code in any language may read."""
    return is_settings(path) or path.endswith(_DATA_SUFFIXES)


def get_language_suffixes(path: str) -> tuple[str, ...]:
    """Return the suffixes of the files that the code in `path` can call."""
    for family in (JAVASCRIPT_SUFFIXES, JVM_SUFFIXES):
        if path.endswith(family):
            return family
    return (posixpath.splitext(path)[1] or path,)


def count_shared_directories(left: Sequence[str], right: Sequence[str]) -> int:
    """Return the number of trailing directory names that `left` and `right` have in common."""
    count = 0
    for left_name, right_name in zip(reversed(left), reversed(right), strict=False):
        if left_name != right_name:
            break
        count += 1
    return count
