"""Reads the toolchain version ranges, as text, from each language's manifests and lock files.

A *requirement* is a range that the project declares. A *hint* is inferred, such as from the age of a lock file.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from triage.fix.projects.directory import ProjectDirectory, flatten_list, format_scalar, get_table
from triage.fix.projects.version_ranges import parse_version

_MIN_HINTED_PYTHON_MINOR = 9  # the Poetry and pip options that setup uses need Python 3.9
_PYTHON_LOCK_FILES = ("uv.lock", "poetry.lock", "pdm.lock", "pylock.toml")
# Matches the package, ABI and platform of: numpy-2.2.0-cp313-cp313-manylinux2014_x86_64.whl
_WHEEL = re.compile(r"""["/]([\w.]+)-[\w.!+]+-[\w.]+-(\w+)-([\w.]+)\.whl""")
# Matches the year of a calendar version: certifi==2024.2.2
_CALENDAR_PIN = re.compile(r"(?im)^(?:certifi|pytz|tzdata) *== *(20\d\d)\.")
_PYTHON_3_0_YEAR = 2012  # extrapolated from the yearly releases: 3.12 was the newest for most of 2024
# Matches the range in package-lock.json and in pnpm-lock.yaml: engines: {node: '>=18'}
_LOCKED_ENGINE = re.compile(r"""\bengines"?: *\{[^{}]{0,200}?\bnode"?: *["']?([^"',}\n]+)""")
# Matches the major version in package-lock.json, yarn.lock and pnpm-lock.yaml.
_LOCKED_NODE_TYPES = re.compile(
    r"""@types/node(?:[@/]|(?:@[^\n]{0,200}|": \{)\n +"?version"?:? "?)(\d\d?)\.\d+\.\d+['":\n]"""
)
_MIN_HINTED_NODE_MAJOR = 22  # libraries keep @types/node at the oldest Node that they support; their tools need more
# For each Bundler release, the newest Ruby of its time.
_RUBY_BY_BUNDLER = {
    (2, 1): "2.7",
    (2, 2): "3.0",
    (2, 3): "3.1",
    (2, 4): "3.2",
    (2, 5): "3.3",
    (2, 7): "3.4",
    (4, 0): "4.0",
}
# From each Gradle release on, the Java versions that can run it.
_JAVA_BY_GRADLE = {(9, 1): ">=17", (9, 0): ">=17 <=24", (8, 5): "<=21", (7, 3): "<=17", (5, 0): "<=11", (0, 0): "8"}
_MAVEN_LEVEL = re.compile(
    r"<(?:(?:maven\.compiler\.)?(?:release|source|target)|java\.version)>\s*(?:1\.)?(\d{1,2})\s*<"
)
# Matches: jvmToolchain(17), JavaLanguageVersion.of(21) and sourceCompatibility = JavaVersion.VERSION_1_8
_GRADLE_LEVEL = re.compile(
    r"(?:jvmToolchain|JavaLanguageVersion\.of|(?:source|target)Compatibility|options\.release(?:\.set)?)"
    r"""[ =('"]+(?:JavaVersion\.VERSION_)?(?:1[._])?(\d{1,2})\b"""
)


def read_python_requirements(directory: ProjectDirectory) -> Iterator[str]:
    manifest = directory.read_toml("pyproject.toml")
    yield format_scalar(get_table(manifest, "project").get("requires-python"))
    yield format_scalar(get_table(manifest, "tool", "poetry", "dependencies").get("python"))
    yield from re.findall(r"""python_requires *= *["']([^"']+)""", directory.read("setup.py"))
    yield from re.findall(r"(?m)^python_requires *= *(.+)", directory.read("setup.cfg"))
    # A uv workspace's lock file has the intersection of its members' ranges.
    yield from re.findall(r'(?m)^requires-python = "(.+)"', _read_nearest(directory, "uv.lock"))


def read_python_hints(directory: ProjectDirectory) -> Iterator[str]:
    manifests = "".join(map(directory.read, ("pyproject.toml", "setup.py", "setup.cfg")))
    names = [name for name in directory.files if re.fullmatch(r"requirements[\w/-]*\.txt", name)]
    requirements = "\n".join(map(directory.read, names))
    minors_by_source: list[Iterable[int]] = [
        map(int, re.findall(r"Language :: Python :: 3\.(\d\d?)\b", manifests)),
        # Matches the header that pip-compile or `uv pip compile` writes.
        map(int, re.findall(r"(?im)^#.*(?:with python|--python-version)[ =]3\.(\d\d?)\b", requirements)),
        [int(year) - _PYTHON_3_0_YEAR for year in _CALENDAR_PIN.findall(requirements)],
    ]
    for name in _PYTHON_LOCK_FILES:
        minors_by_source += _list_wheel_minors(_read_nearest(directory, name))
    for minors in minors_by_source:
        if newest := max(minors, default=None):
            yield f"<3.{max(newest, _MIN_HINTED_PYTHON_MINOR) + 1}"


def _list_wheel_minors(lock_file: str) -> list[list[int]]:
    """Return the Python 3 minor versions of the Linux wheels of each package that has no portable wheel."""
    minors_by_package = defaultdict(list)
    portable_packages = set()
    for package, abi, platform in _WHEEL.findall(lock_file):
        if abi in ("none", "abi3"):
            portable_packages.add(package.lower())
        elif "linux" in platform and (minor := re.match(r"cp3(\d\d?)", abi)):
            minors_by_package[package.lower()].append(int(minor[1]))
    return [minors for package, minors in minors_by_package.items() if package not in portable_packages]


def read_node_requirements(directory: ProjectDirectory) -> Iterator[str]:
    for parent in directory.walk_up():
        manifest = parent.read_json("package.json")
        for runtime in map(get_table, flatten_list(get_table(manifest, "devEngines").get("runtime"))):
            if runtime.get("name") == "node":
                yield format_scalar(runtime.get("version"))
        yield format_scalar(get_table(manifest, "engines").get("node"))


def read_node_hints(directory: ProjectDirectory) -> Iterator[str]:
    lock_files = "".join(
        _read_nearest(directory, name) for name in ("package-lock.json", "pnpm-lock.yaml", "yarn.lock")
    )
    yield from _LOCKED_ENGINE.findall(lock_files)
    if majors := _LOCKED_NODE_TYPES.findall(lock_files):
        yield f"<={max(*map(int, majors), _MIN_HINTED_NODE_MAJOR)}"
    if re.search(r'"lockfileVersion": *1\b', lock_files):  # npm 6 wrote it, and last came with Node 14
        yield "<=14"


def read_ruby_requirements(directory: ProjectDirectory) -> Iterator[str]:
    declarations = re.findall(r"(?m)^ *ruby[ (]([^#\n]+)", directory.read("Gemfile"))
    for name in directory.files:
        if name.endswith(".gemspec") and "/" not in name:
            declarations += re.findall(r"required_ruby_version *=([^#\n]+)", directory.read(name))
    for declaration in declarations:
        literals = re.findall(r"""["']([<>=~! ]*\d+\.[\d.]+)["']""", declaration.partition("engine")[0])
        # A declaration with no literal version reads the pin file, as in: ruby file: ".ruby-version"
        yield ",".join(literals) or directory.read(".ruby-version").strip().removeprefix("ruby-")


def read_ruby_hints(directory: ProjectDirectory) -> Iterator[str]:
    for bundler in re.findall(r"BUNDLED WITH\s+(\d\d?\.\d\d?)", directory.read("Gemfile.lock")):
        versions = [ruby for release, ruby in _RUBY_BY_BUNDLER.items() if parse_version(bundler) <= release]
        yield from versions[:1]


def read_java_requirements(directory: ProjectDirectory) -> Iterator[str]:
    wrapper = directory.read("gradle/wrapper/gradle-wrapper.properties")
    if "pom.xml" not in directory.files and (gradle := re.search(r"gradle-(\d\d?\.\d\d?)", wrapper)):
        yield next(java for release, java in _JAVA_BY_GRADLE.items() if parse_version(gradle[1]) >= release)
    if level := _find_java_level(directory):
        yield f">={level}"


def read_java_hints(directory: ProjectDirectory) -> Iterator[str]:
    """Prefer the oldest JDK that compiles the sources: newer ones break annotation processors and mocking libraries."""
    if level := _find_java_level(directory):
        yield from (f"<={release}" for release in (8, 11, 17, 21, 25) if release >= level)


def _find_java_level(directory: ProjectDirectory) -> int | None:
    """Return the highest language level among the build's modules."""
    levels = []
    for name in directory.files:
        if posixpath.basename(name) == "pom.xml" and "src/" not in name:
            levels += _MAVEN_LEVEL.findall(_read_pom(directory, name))
        elif name.endswith((".gradle", ".gradle.kts")) and "src/test" not in name:
            levels += _GRADLE_LEVEL.findall(directory.read(name))
    return max(map(int, levels), default=None)


def _read_pom(directory: ProjectDirectory, name: str) -> str:
    """Return the file without its comments, and with its numeric properties substituted."""
    text = re.sub(r"(?s)<!--.*?(-->|\Z)", "", directory.read(name))
    properties = dict(re.findall(r"<([\w.-]+)>([\d.]+)</", text))
    return re.sub(r"\$\{([\w.-]+)\}", lambda reference: properties.get(reference[1], ""), text)


def read_go_requirements(directory: ProjectDirectory) -> Iterator[str]:
    for version in re.findall(r"(?m)^go +(\S+)", directory.read("go.mod")):
        yield f">={version}"


def read_rust_requirements(directory: ProjectDirectory) -> Iterator[str]:
    for version in re.findall(r'(?m)^rust-version *= *"(.+)"', directory.read("Cargo.toml")):
        yield f">={version}"


def _read_nearest(directory: ProjectDirectory, name: str) -> str:
    parent = directory.find_nearest_with(name)
    return parent.read(name) if parent else ""
