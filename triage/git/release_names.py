"""Resolves the release name in an event, such as `shop@2.9.0` or `1a2b3c4`, to a commit."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from triage.git.repository import Mirror

# Matches the end of: 1a2b3c4  shop-1a2b3c4  v2.9.0-3-g1a2b3c4
_COMMIT_HASH = re.compile(r"(?<![^\W_])g?([0-9a-f]{7,64})$")
# Matches: 2.9.0  v2.9.0-rc.1  shop@2.9.0+77  @acme/shop@2.9.0  services/shop/v2.9.0  shop-2.9.0
_VERSIONED_NAME = re.compile(r"(?i)(?:(?P<package>.*?)[@/_-])??v?(?P<version>\d+(?:\.\d+)+[^+@/]*)(?:\+.*)?")
_REPOSITORY_WIDE_PREFIXES = ("", "release", "releases", "rel", "version")


@dataclass(frozen=True)
class ResolvedRelease:
    commit: str  # a hash that is taken from the name may be abbreviated, and may not exist
    is_tag: bool


def resolve_release(name: str, service_names: Collection[str], mirror: Mirror | None) -> ResolvedRelease | None:
    """Resolve `name` by its commit hash or its tag. Raise GitError if origin's tags are needed and cannot be listed."""
    hash_match = _COMMIT_HASH.search(name)
    by_hash = ResolvedRelease(hash_match[1], is_tag=False) if hash_match else None
    if by_hash and not by_hash.commit.isdigit():  # digits alone are more often a date or a build number
        return by_hash
    if mirror is None or not re.search(r"\d", name):  # a tag such as `latest` moves
        return by_hash
    commit = find_tagged_commit(name, service_names, mirror.checkout.tags)
    commit = commit or find_tagged_commit(name, service_names, mirror.remote_tags)
    return ResolvedRelease(commit, is_tag=True) if commit else by_hash


def find_tagged_commit(name: str, service_names: Collection[str], tags: Mapping[str, str]) -> str | None:
    """Return the commit in `tags` of the release `name`, or None. Another package's tag never matches."""
    package, version = _split_name(name)
    if name in tags and (package or not version):
        return tags[name]
    if not version:
        build_name = name.rpartition("@")[2]
        return tags.get(build_name) or tags.get(f"v{build_name}")
    commits_by_package: dict[str, str] = {}
    for tag, commit in tags.items():
        tag_package, tag_version = _split_name(tag)
        if tag_version == version:
            commits_by_package.setdefault(tag_package, commit)
    packages = (*filter(None, (package, *map(str.lower, service_names))), *_REPOSITORY_WIDE_PREFIXES)
    return next(filter(None, map(commits_by_package.get, packages)), None)


def has_version_tag(commit: str, tags: Mapping[str, str]) -> bool:
    return any(tagged_commit == commit and _VERSIONED_NAME.fullmatch(tag) for tag, tagged_commit in tags.items())


def _split_name(name: str) -> tuple[str, str]:
    """Return the package, without its scope or directory, and the version. Each is empty if `name` lacks it."""
    match = _VERSIONED_NAME.fullmatch(name.lower())
    if match is None:
        return "", ""
    package = (match["package"] or "").rpartition("/")[2]
    return package.removesuffix("-parent"), match["version"]  # Maven tags a multi-module project by its parent
