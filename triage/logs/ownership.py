"""Separates in-app frames from those of unlisted libraries, using heuristics and the repository's file list.

Both only determine the innermost in-app frame. Its callers keep the classification from `libraries`, so a fingerprint
is the same with and without a repository whenever the two agree on that frame.
"""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise

from triage.domain.events import Frame, Stack
from triage.logs.libraries import GO_STANDARD_PACKAGES, OTP_APPLICATIONS, PYTHON_PACKAGES, is_library

FramePredicate = Callable[[Frame], bool]

# Matches a file installed by a package manager, and captures its path in the package's source tree.
_INSTALLED_FILE = re.compile(
    r""".*/(?: (?:site|dist)-packages | node_modules(?:/@[^/]+)? ) / (?P<path>[^/]+/.+)     # kiln/web.py
    | .*/gems/[^/]+-\d[^/]*/ (?P<gem>.+/.+)                                                 # lib/kiln/web.rb
    """,
    re.VERBOSE,
)
_PYTHON_PACKAGE = re.compile(r"(?:site|dist)-packages[/\\](\w+)[/\\]")
_GLOBAL_NODE_PACKAGE = re.compile(r"/lib/node_modules/(?!pm2/|npm/|yarn/|tsx/|ts-node/)(?!.*/node_modules/)")
_LAUNCHER = re.compile(r"/bin/[\w-]+$|^<string>$")  # /usr/local/bin/kiln
_DEPENDENCY_DIRECTORY = re.compile(r"(?:^|/)(?:node_modules|vendor|(?:site|dist)-packages)/")

_APP_JAR = re.compile(r"(?:classes|main|app)!?/?|!/|(?:app|application|.*-SNAPSHOT)\.jar!?/?")  # ~[classes/:na]
_REFLECTION = re.compile(r"(?:jdk\.internal|sun)\.reflect\.")
_ENTRY_POINT = re.compile(r"\.main$|\wController\.\w+$")
_SHARED_ROOTS = ("com.github", "io.github", "com.gitlab", "co.uk", "uk.co", "uk.gov", "br.com", "au.com", "jp.co")
_TOP_LEVEL_DOMAIN = re.compile(r"[a-z]{2,3}")


def mark_in_app_frames(frames: list[Frame], language: str, packages: Mapping[Frame, str]) -> list[Frame]:
    """Return `frames` with `in_app` set by heuristics on the entire stack. `packages` maps frames to their jars."""
    if language == "python":
        return _mark_installed_python_app(frames)
    if language == "java":
        return _mark_jvm_app(frames, packages)
    if language == "dotnet":  # libraries are shipped without the symbols that name files
        roots = {_get_namespace_root(frame) for frame in frames if frame.in_app and _has_app_symbols(frame)}
        return _unmark_inner_frames(frames, lambda frame: _get_namespace_root(frame) in roots)
    if language == "go":
        return _unmark_inner_frames(frames, lambda frame: not _is_go_standard_library(frame))
    if language == "elixir":
        return [replace(frame, in_app=_is_elixir_app_frame(frame, packages.get(frame, ""))) for frame in frames]
    if language == "node" and not any(frame.in_app for frame in frames):
        return _mark_matching_frames(frames, lambda frame: bool(_GLOBAL_NODE_PACKAGE.search(frame.file)))
    return frames


class RepositoryFiles:
    """Classifies frames using a repository's file list, which is loaded on first use."""

    def __init__(self, list_files: Callable[[], Collection[str]] | None) -> None:
        self._list_files = list_files

    def mark_in_app(self, stack: Stack) -> Stack:
        """Return `stack` with `in_app` corrected, or unchanged if none of its frames is in the repository."""
        if not self._list_files or not stack.frames:
            return stack
        frames = _mark_matching_frames(stack.frames, self._is_installed_copy)
        if stack.language in ("java", "dotnet"):
            roots = {_get_namespace_root(frame) for frame in frames if self._has_class(frame)}
            frames = _mark_matching_frames(frames, lambda frame: self._has_class(frame) and _can_be_in_app(frame))
            frames = _unmark_inner_frames(frames, lambda frame: _get_namespace_root(frame) in roots)
        elif stack.language in ("python", "ruby", "php", "go"):  # JavaScript often runs from build output
            directories = {
                _get_directory(frame.file) for frame in frames if frame.in_app and self._has_file(frame.file)
            }
            if directories:
                frames = _unmark_inner_frames(frames, lambda frame: self._is_in_repository(frame.file, directories))
        if tuple(frames) == stack.frames:
            return stack
        return replace(stack, frames=tuple(frames))

    @cached_property
    def _path_suffixes(self) -> set[str]:
        """Every suffix of the repository's paths: `a/b.py`, `b.py`, and the directory `a/`."""
        suffixes: set[str] = set()
        for path in self._list_files() if self._list_files else ():
            if _DEPENDENCY_DIRECTORY.search(path):
                continue
            parts = path.split("/")
            suffixes.update("/".join(parts[start:]) for start in range(len(parts)))
            suffixes.update(f"{directory}/" for directory in parts[:-1])
            suffixes.add(f"/{path}")
        return suffixes

    def _is_installed_copy(self, frame: Frame) -> bool:
        """Return whether `frame` is in an installed copy of a repository file."""
        match = None if frame.in_app else _INSTALLED_FILE.match(frame.file.replace("\\", "/"))
        if not match:
            return False
        path = match["path"] or match["gem"]
        # A project's `celery/__init__.py` or `redis/client.py` must not match the library of that name.
        if path.partition("/")[0] in PYTHON_PACKAGES or "node_modules" in frame.file:
            return f"/{path}" in self._path_suffixes or f"/src/{path}" in self._path_suffixes
        return path in self._path_suffixes

    def _has_class(self, frame: Frame) -> bool:
        """Return whether the source file of a JVM or .NET `frame` is in the repository."""
        name = frame.file.replace("\\", "/").rpartition("/")[2]
        *package, owner, _ = ["", "", *(frame.function or "").split(".")]
        if name.endswith(".java"):
            return "/".join([*package, name]).lstrip("/") in self._path_suffixes
        if not frame.in_app:
            return False
        return (name or f"{owner}.cs") in self._path_suffixes

    def _has_file(self, file: str) -> bool:
        *_, directory, name = ["", *file.replace("\\", "/").split("/")]
        return f"{directory}/{name}" in self._path_suffixes or f"/{name}" in self._path_suffixes

    def _is_in_repository(self, file: str, app_directories: set[str]) -> bool:
        """Return whether `file` is in a repository directory. Its name is ignored, since it may have been renamed."""
        directory = _get_directory(file)
        return directory in app_directories or f"{directory.rpartition('/')[2]}/" in self._path_suffixes


def _unmark_inner_frames(frames: Sequence[Frame], is_in_app: FramePredicate) -> list[Frame]:
    """Return `frames` with `in_app` cleared on the callees of the innermost frame that satisfies `is_in_app`."""
    for index, frame in enumerate(frames):
        if frame.in_app and is_in_app(frame):
            callees = [replace(inner, in_app=False) if inner.in_app else inner for inner in frames[:index]]
            return [*callees, *frames[index:]]
    return list(frames)


def _mark_matching_frames(frames: Sequence[Frame], is_in_app: FramePredicate) -> list[Frame]:
    """Return `frames` with `in_app` set on those that satisfy `is_in_app`."""
    return [replace(frame, in_app=True) if not frame.in_app and is_in_app(frame) else frame for frame in frames]


def _can_be_in_app(frame: Frame) -> bool:
    """Return False for library files and generated code, even in a class of the repository."""
    name = (frame.function or "").rpartition(".")[2]
    return not is_library(frame.file, name) and "$$" not in (frame.function or "")


def _get_directory(file: str) -> str:
    return file.replace("\\", "/").rpartition("/")[0]


def _mark_installed_python_app(frames: list[Frame]) -> list[Frame]:
    """If all code is installed, mark the outermost package that is not a known library as the application."""
    if any(frame.in_app and not _LAUNCHER.search(frame.file) for frame in frames):
        return frames
    for frame in reversed(frames):
        package = _get_python_package(frame)
        if package and not _is_known_python_package(package):
            return [replace(candidate, in_app=_get_python_package(candidate) == package) for candidate in frames]
    return frames


def _get_python_package(frame: Frame) -> str:
    match = _PYTHON_PACKAGE.search(frame.file)
    return match[1] if match else ""


def _is_known_python_package(package: str) -> bool:
    """Return whether `package` is a known library or a plugin named after one, such as `flask_cors`."""
    return package in PYTHON_PACKAGES or package.partition("_")[0] in PYTHON_PACKAGES


def _mark_jvm_app(frames: list[Frame], jars: Mapping[Frame, str]) -> list[Frame]:
    if not any(frame.in_app for frame in frames):
        return _mark_main_package(frames)
    roots = {_get_namespace_root(frame) for frame in frames if frame.in_app and _APP_JAR.fullmatch(jars.get(frame, ""))}
    if not roots:
        # Frameworks call the application by reflection. `main` methods and controllers are also in-app.
        for frame, caller in pairwise([*frames, Frame("")]):
            is_entry_point = _ENTRY_POINT.search(frame.function or "") or _REFLECTION.match(caller.function or "")
            if frame.in_app and is_entry_point:
                roots.add(_get_namespace_root(frame))
    return _unmark_inner_frames(frames, lambda frame: _get_namespace_root(frame) in roots)


def _mark_main_package(frames: list[Frame]) -> list[Frame]:
    """Mark the package of `main` as in-app, for a JVM program that is itself a known library."""
    for frame in frames:
        if frame.function and frame.function.endswith(".main"):
            package = ".".join(frame.function.split(".")[:3]) + "."
            return _mark_matching_frames(frames, lambda candidate: (candidate.function or "").startswith(package))  # noqa: B023
    return frames


def _get_namespace_root(frame: Frame) -> str:
    """Return the namespace prefix that identifies the frame's owner: `com.shop`, `io.github.shop` or `Shop`."""
    function = frame.function or ""
    parts = function.split(".")
    if function.startswith(_SHARED_ROOTS):
        return ".".join(parts[:3])
    if _TOP_LEVEL_DOMAIN.fullmatch(parts[0]) and parts[0] != "app":
        return ".".join(parts[:2])
    return parts[0] if len(parts) > 2 else ""  # classes without a package share one root


def _has_app_symbols(frame: Frame) -> bool:
    """Return whether `frame` has a source path outside `/_/`, the prefix of libraries that ship symbols."""
    return bool(frame.file) and not frame.file.startswith("/_/")


def _is_go_standard_library(frame: Frame) -> bool:
    """Return whether `frame` is in a standard package: `encoding/json.Unmarshal` is in `[src/]encoding/json`."""
    package = (frame.function or "").partition(".")[0]
    directory = _get_directory(frame.file)
    matches_package = directory == package or directory.endswith(f"/src/{package}")
    return matches_package and package.partition("/")[0] in GO_STANDARD_PACKAGES


def _is_elixir_app_frame(frame: Frame, application: str) -> bool:
    is_dependency = frame.file.startswith("deps/") or "/deps/" in frame.file or frame.file.endswith(".erl")
    return not is_dependency and application not in OTP_APPLICATIONS
