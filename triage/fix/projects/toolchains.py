"""Selects a project's toolchain version, by the same rule for every language.

Each source of evidence, from the most reliable to the least, removes the candidates that it does not accept. A source
that would remove them all is ignored. The newest candidate that remains is selected.
"""

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from triage.fix.projects import version_files
from triage.fix.projects.directory import ProjectDirectory, flatten_list, format_scalar, get_table
from triage.fix.projects.shell_text import expand_variables
from triage.fix.projects.version_ranges import NEWEST, Version, VersionRange, parse_range

_MISE_FILES = ("mise.toml", ".mise.toml", "mise/config.toml", ".mise/config.toml", ".config/mise.toml")
# For each file that is not just a version, a pattern that captures the version. {names} are the tool's names.
_PIN_PATTERNS = {
    ".tool-versions": r"^(?:{names})[ \t]+(\S+)",
    ".sdkmanrc": r"^java *= *(\S+)",
    "system.properties": r"^java\.runtime\.version *= *(\S+)",
    "Pipfile": r"""^python_(?:full_)?version *= *["']([^"']+)""",
    "Gemfile.lock": r"^RUBY VERSION\s+ruby (\S+)",
    "package.json": r'"volta": *\{[^{}]*"node": *"([^"]+)',
    "rust-toolchain.toml": r"""^channel *= *["']([^"']+)""",
}
_FIRST_LINE = r"^[ \t]*([^#\s][^#\n]*)"
_NODE_LTS_NAMES = {
    "erbium": "12",
    "fermium": "14",
    "gallium": "16",
    "hydrogen": "18",
    "iron": "20",
    "jod": "22",
    "krypton": "24",
    "lithium": "26",
    "-2": "22",
    "-1": "24",
}


def _normalize_node_version(text: str) -> str:
    return _NODE_LTS_NAMES.get(text.lower().removeprefix("lts/").removeprefix("lts-"), text)


def _normalize_java_version(text: str) -> str:
    """Reduce "temurin-21.0.2" or "1.8" to a major version. Before 17, only long-term releases have images."""
    match = re.match(r"(?:[a-z][\w-]*-)?(?:1\.)?(\d\d?)", text)
    if not match:
        return text
    return str(next((release for release in (8, 11, 17) if release >= int(match[1])), match[1]))


def _remove_implementation_name(text: str) -> str:
    return re.sub(r"^(c?python|pypy|ruby)[-@]?", "", text)


@dataclass(frozen=True)
class Toolchain:
    names: str  # a pattern for its names in version managers and in image names
    releases: tuple[Version, ...]  # the candidates, oldest first, in addition to those that a project names
    pin_files: tuple[str, ...]
    read_requirements: Callable[[ProjectDirectory], Iterable[str]]
    read_hints: Callable[[ProjectDirectory], Iterable[str]] = lambda _directory: ()
    normalize_version: Callable[[str], str] = _remove_implementation_name
    enforces_requirements: bool = True  # its installer fails on a version that the manifest does not accept

    @property
    def default(self) -> Version:
        return self.releases[-1]

    def parse_pin(self, text: str) -> VersionRange | None:
        """Return the release series that `text` names. None for an alias such as "latest", which excludes none."""
        return parse_range(self.normalize_version(text.strip()), len(self.default))

    def find_image_version(self, image: str) -> str:
        """Return the version in the tag of an official `image`, or an empty string."""
        match = re.search(rf"(?:^|/)(?:{self.names}):(?:\S*(?:jdk|temurin)-?(?=\d))?([^-@\s]+)", image)
        return match[1] if match else ""

    def read_pin(self, directory: ProjectDirectory, path: str) -> str:
        """Return the version in the pin file at `path`, or an empty string."""
        if path.endswith(_MISE_FILES):
            for name, value in get_table(directory.read_toml(path), "tools").items():
                if re.fullmatch(self.names, name) and (versions := flatten_list(value)):
                    return format_scalar(get_table(versions[0]).get("version", versions[0]))
            return ""
        pattern = _PIN_PATTERNS.get(posixpath.basename(path), _FIRST_LINE).replace("{names}", self.names)
        match = re.search(pattern, directory.read(path), re.MULTILINE)
        return match[1] if match else ""


PYTHON_TOOLCHAIN = Toolchain(
    names="python",
    releases=tuple((3, minor) for minor in range(6, 16)),
    pin_files=(".python-version", "runtime.txt", "Pipfile"),
    read_requirements=version_files.read_python_requirements,
    read_hints=version_files.read_python_hints,
)
TOOLCHAINS = {
    "python": PYTHON_TOOLCHAIN,
    "node": Toolchain(
        names="node|nodejs",
        releases=((14,), (16,), (18,), (20,), (22,), (24,), (26,)),
        pin_files=(".nvmrc", ".node-version", "package.json"),
        read_requirements=version_files.read_node_requirements,
        read_hints=version_files.read_node_hints,
        normalize_version=_normalize_node_version,
        enforces_requirements=False,
    ),
    "ruby": Toolchain(
        names="ruby",
        releases=((2, 7), (3, 0), (3, 1), (3, 2), (3, 3), (3, 4), (4, 0), (4, 1)),
        pin_files=(".ruby-version", "Gemfile.lock"),
        read_requirements=version_files.read_ruby_requirements,
        read_hints=version_files.read_ruby_hints,
    ),
    "java": Toolchain(
        names="java|openjdk|eclipse-temurin|amazoncorretto|(?:maven|gradle)(?=:\\S*(?:jdk|temurin)-?\\d)",
        releases=((8,), (11,), (17,), (21,), (25,)),
        pin_files=(".java-version", ".sdkmanrc", "system.properties"),
        read_requirements=version_files.read_java_requirements,
        read_hints=version_files.read_java_hints,
        normalize_version=_normalize_java_version,
        enforces_requirements=False,
    ),
    # The newest Go and Rust compile all older code, and the tag "1" follows them.
    "go": Toolchain(
        names="go|golang",
        releases=((1, NEWEST),),
        pin_files=(".go-version",),
        read_requirements=version_files.read_go_requirements,
    ),
    "rust": Toolchain(
        names="rust",
        releases=((1, NEWEST),),
        pin_files=("rust-toolchain.toml", "rust-toolchain"),
        read_requirements=version_files.read_rust_requirements,
    ),
}


@dataclass(frozen=True)
class VersionSelector:
    """Reads one project's files once, and selects a version for any CI job."""

    toolchain: Toolchain
    directory: ProjectDirectory

    def select_version(self, ci_range: VersionRange | None = None, hints: Sequence[VersionRange] = ()) -> Version:
        """Return the version for a job that uses `ci_range`. `hints` apply before those of the project's files."""
        pins = [*filter(None, [ci_range]), *self._pins]
        if self.toolchain.enforces_requirements:
            declared_ranges = [*self._requirements, *pins, *self._deployed_versions]
        else:
            declared_ranges = [*pins, *self._requirements, *self._deployed_versions]
        releases = self.toolchain.releases
        precision = len(self.toolchain.default)
        named_versions = [
            version
            for version_range in declared_ranges
            for version in version_range.list_named_versions()
            if len(version) >= precision
        ]
        candidates = {*releases, *named_versions, *(version[:precision] for version in named_versions)}
        filters: list[Callable[[Version], bool]] = [
            *(version_range.accepts for version_range in declared_ranges),
            lambda version: version in releases,
            lambda version: len(version) == precision,  # a patch release is used only if it is required
            *(version_range.accepts for version_range in (*hints, *self._hints)),
        ]
        for accepts in filters:
            candidates = set(filter(accepts, candidates)) or candidates
        return max(candidates)

    @cached_property
    def _requirements(self) -> list[VersionRange]:
        return list(filter(None, map(parse_range, self.toolchain.read_requirements(self.directory))))

    @cached_property
    def _pins(self) -> list[VersionRange]:
        paths = (*self.toolchain.pin_files, *_MISE_FILES, ".tool-versions")
        texts = [self.toolchain.read_pin(parent, path) for parent in self.directory.walk_up() for path in paths]
        return list(filter(None, map(self.toolchain.parse_pin, texts)))

    @cached_property
    def _deployed_versions(self) -> list[VersionRange]:
        texts = map(self.toolchain.find_image_version, _list_base_images(self.directory))
        return list(filter(None, map(self.toolchain.parse_pin, texts)))

    @cached_property
    def _hints(self) -> list[VersionRange]:
        """The hints, those that accept newer releases first, so that one outdated dependency does not overrule them."""
        hints = filter(None, map(parse_range, dict.fromkeys(self.toolchain.read_hints(self.directory))))
        newest_first = self.toolchain.releases[::-1]
        return sorted(hints, key=lambda hint: list(map(hint.accepts, newest_first)), reverse=True)


def _list_base_images(directory: ProjectDirectory) -> Iterator[str]:
    for parent in directory.walk_up():
        dockerfile = parent.read("Dockerfile")
        arguments = dict(re.findall(r"""(?im)^ARG +(\w+)=["']?([^"'\s]+)""", dockerfile))
        for image in re.findall(r"(?im)^FROM +(?:--\S+ +)?(\S+)", dockerfile):
            yield expand_variables(image, arguments)
