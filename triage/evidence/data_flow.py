"""Traces the names on a failing line back to their definitions, since a cause is often far from its error."""

import heapq
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

from triage.domain.syntax_tree import Function
from triage.domain.text import strip_control_characters
from triage.evidence import file_kinds, line_patterns
from triage.evidence.code_index import CodeIndex, LineMatch
from triage.evidence.locate import Location
from triage.evidence.slices import MAX_SLICE_LINES, compute_slice, list_used_names, update_max_weights

MAX_HOPS = 4
NAMES_PER_HOP = 16
MAX_TRACED_FRAMES = 8
MAX_LOCATIONS_PER_NAME = 5  # a name with more locations is too ambiguous
MAX_MATCHES_PER_NAME = 40  # above this, only the linked files are read
MAX_NEARBY_FILES = 200  # searched in addition to the imported files
MAX_NEARBY_DATA_FILES = 30
MAX_FUNCTION_LINES = 40  # longer functions are truncated
MAX_EXIT_LINES = 4  # shown from the truncated part of a function
MAX_QUOTED_VALUES = 4  # per message
MAX_MODULES_PER_IMPORT = 2  # among the modules that share an imported name

# A weight from 0 to 1 measures how directly the failing line depends on something. Each step multiplies it.
MIN_WEIGHT = 0.1  # a dependency with a lower weight is dropped
ARGUMENT_CALLER_WEIGHT = 0.85  # a caller, when the failing line depends on an argument
OTHER_CALLER_WEIGHT = 0.6  # any other caller
MESSAGE_PART_WEIGHT = 0.4  # the line that logs another part of the message
CERTAIN_MATCH_WEIGHT = 0.8  # a definition in an imported file, or of a distinctive name
LIKELY_MATCH_WEIGHT = 0.6  # any other definition
AMBIGUITY_EXPONENT = 0.3  # a weight is divided by the definition count raised to this power
MEMBER_WEIGHT = 0.6  # a row of a table, or a field of a class
MESSAGE_NAME_WEIGHT = 0.8
QUOTED_VALUE_WEIGHT = 0.9  # a line that contains a value that the message quotes
QUOTED_WORD_WEIGHT = 0.5  # the same, if the value is a single word

_IMPLICIT_IMPORT_SUFFIXES = (*file_kinds.JVM_SUFFIXES, ".cs", ".php")  # a class named like its file needs no import
_CODE_IN_MESSAGE = re.compile(
    r"""
    \b [A-Z_]{3,40} \b                    # DATABASE_URL is not set
    | \b [a-z_]\w* (?:\.[a-z_]\w*)+       # cart.total is not a function
    | (?<=:[ ]) [a-z_]\w+ $               # no such column: weight
    """,
    re.VERBOSE,
)
_SERVICE_DIRECTORY = re.compile(r"(?:services|apps|functions|lambdas|cmd)/[^/]+/")

FileLine = tuple[str, int]


@dataclass(frozen=True)
class RelatedCode:
    path: str
    line_numbers: Sequence[int]
    weight: float


@dataclass
class CodeDependencies:
    """The code and the names that an error depends on, with their weights."""

    excerpts: list[RelatedCode] = field(default_factory=list)
    lines: dict[FileLine, float] = field(default_factory=dict)
    names: dict[str, float] = field(default_factory=dict)


def trace_dependencies(
    starts: Sequence[Location], message: str, code_index: CodeIndex, *, has_stack: bool
) -> CodeDependencies:
    """Return the code that `starts` depend on: the frames, innermost first, or else the lines that log `message`."""
    if not starts:
        return CodeDependencies()
    search = _DependencySearch(code_index, find_nearby_files([start.path for start in starts], code_index))
    weight = 1.0
    callee = None
    for start in starts[:MAX_TRACED_FRAMES]:
        if start.is_exact:
            needs_arguments = search.add_slice(start.path, start.line, weight, callee, find_callers=not has_stack)
        else:
            search.add_definition(start.path, start.line, weight)
            needs_arguments = True
        if has_stack:
            weight *= ARGUMENT_CALLER_WEIGHT if needs_arguments else OTHER_CALLER_WEIGHT
            callee = start.function
        else:
            weight *= MESSAGE_PART_WEIGHT
    search.add_message(strip_control_characters(message[:500]))
    for _ in range(MAX_HOPS):
        search.expand_names()
    return search.dependencies


def compute_definition_weight(name_weight: float, definition_count: int, *, is_certain: bool) -> float:
    """Return a definition's weight: less than `name_weight`, and lower if several definitions share the name."""
    share = CERTAIN_MATCH_WEIGHT if is_certain else LIKELY_MATCH_WEIGHT
    return float(name_weight * share / definition_count**AMBIGUITY_EXPONENT)


class _DependencySearch:
    def __init__(self, code_index: CodeIndex, nearby: Sequence[str]) -> None:
        self.dependencies = CodeDependencies()
        self._code_index = code_index
        self._nearby = nearby
        self._settings = list(filter(file_kinds.is_settings, nearby))
        # functions whose arguments matter, and whose callers are not in a stack
        self._pending_callees: dict[str, float] = {}
        self._visited_names: set[str] = set()

    def add_slice(self, path: str, number: int, weight: float, callee: str | None, *, find_callers: bool) -> bool:
        """Add the dependencies of line `number` within its function. Return True if they include a parameter."""
        outline = self._code_index.get_outline(path)
        call = line_patterns.find_call(callee, outline.lines[number - 1][:500]) if callee else None
        code_slice = compute_slice(outline, number, call)
        self._add_excerpt(
            path, {line_number: share * weight for line_number, share in code_slice.weights.items()}, {number: call}
        )
        function = outline.find_enclosing_function(number)
        if function is None or code_slice.required_names.isdisjoint(outline.get_parameters(function)):
            return False
        if find_callers and function.name:
            update_max_weights(self._pending_callees, [function.name], OTHER_CALLER_WEIGHT * weight)
        return True

    def add_definition(self, path: str, number: int, weight: float) -> None:
        outline = self._code_index.get_outline(path)
        function = outline.find_enclosing_function(number)
        if function and function.lines[0] == number:
            self._add_excerpt(path, dict.fromkeys(self._select_function_lines(path, function), weight))
        elif function:
            self.add_slice(path, number, weight, None, find_callers=True)
        else:  # a table or a class, whose methods are added only when referenced
            member_lines = [
                line_number
                for line_number in outline.get_block_lines(number)
                if not outline.find_enclosing_function(line_number)
            ]
            member_lines = [
                line_number for line_number in member_lines if outline.lines[line_number - 1].strip()[:1] not in "@#/}"
            ]
            update_max_weights(
                self._pending_callees, re.findall(r"\brecord (\w+)\(", outline.lines[number - 1]), weight
            )
            self._add_excerpt(
                path, dict.fromkeys(member_lines[:MAX_SLICE_LINES], MEMBER_WEIGHT * weight) | {number: weight}
            )

    def add_message(self, message: str) -> None:
        """Trace the values that `message` quotes: a key that code should have set, or a value that code did set."""
        quoted = re.findall(r"""['"`]([^'"`\n]{2,80})['"`]""", message)[:MAX_QUOTED_VALUES]
        quoted = [text for text in quoted if not re.match(r"(?:[a-z]+\.)+[A-Z]", text)]  # a library's type
        update_max_weights(self.dependencies.names, line_patterns.extract_names(" ".join(quoted)), 1.0)
        unquoted = " ".join(_CODE_IN_MESSAGE.findall(message))
        update_max_weights(self.dependencies.names, line_patterns.extract_names(unquoted), MESSAGE_NAME_WEIGHT)
        files = sorted({*self._nearby, *self._get_linked_files()})
        for value in quoted:
            matches = [match for match in self._code_index.search(value, files) if _has_as_text(match.line, value)]
            if len(matches) > MAX_LOCATIONS_PER_NAME:
                continue
            weight = QUOTED_WORD_WEIGHT if value.isidentifier() else QUOTED_VALUE_WEIGHT
            for match in filter(self._is_code, matches):
                self._add_excerpt(match.path, {match.line_number: weight / len(matches) ** 0.5})

    def expand_names(self) -> None:
        """Look up the highest-weighted unvisited names, and the callers of the pending functions."""
        names = self.dependencies.names
        callees = self._pending_callees
        pending_names = [
            name
            for name in names
            if name not in self._visited_names and names[name] * CERTAIN_MATCH_WEIGHT > MIN_WEIGHT
        ]
        selected_names = sorted(pending_names, key=lambda name: (-names[name], name))[:NAMES_PER_HOP]
        self._visited_names.update(selected_names)
        self._pending_callees = {}
        linked = self._get_linked_files()
        weighted_matches = []
        for name in selected_names:
            weighted_matches += self._weigh_matches(name, names[name], self._find_definitions(name, linked), linked)
        for name, weight in callees.items():
            calls = [
                match
                for match in self._find_matches(name, linked)
                if f"{name}(" in match.line and not self._is_definition(match, name)
            ]
            weighted_matches += self._weigh_matches(name, weight, list(filter(self._is_code, calls)), linked)
        for match, weight in weighted_matches:
            if self.dependencies.lines.get((match.path, match.line_number), MIN_WEIGHT) < weight:
                self.add_definition(match.path, match.line_number, weight)

    def _find_matches(self, name: str, linked: set[str]) -> list[LineMatch]:
        """Return the lines that contain `name`. The more common it is, the fewer files are read."""
        # Among hundreds of files, a single-word name always has unrelated matches.
        is_ambiguous = len(self._nearby) >= MAX_NEARBY_FILES and not line_patterns.is_distinctive(name)
        matches = self._code_index.search(name, sorted(linked.union(self._settings if is_ambiguous else self._nearby)))
        for files in (linked, self._get_visited_files()):
            if len(matches) > MAX_MATCHES_PER_NAME:
                related_files = files.union(self._settings)
                matches = [
                    match
                    for match in matches
                    if match.path in related_files or _is_likely_declaration(match.line, name)
                ]
        return matches

    def _find_definitions(self, name: str, linked: set[str]) -> list[LineMatch]:
        matches = [
            match
            for match in self._find_matches(name, linked)
            if _is_possible_definition(match.line, name) and self._is_definition(match, name)
        ]
        return [match for match in matches if not self._is_local(match, name)]

    def _weigh_matches(
        self, name: str, weight: float, matches: list[LineMatch], linked: set[str]
    ) -> list[tuple[LineMatch, float]]:
        """Weight each of `matches`. The more there are, the lower the weight and the closer they must be."""
        for files in (linked, self._get_visited_files()):
            if len(matches) > MAX_LOCATIONS_PER_NAME:
                matches = [match for match in matches if match.path in files]
        weighted_matches = []
        for match in matches[:MAX_LOCATIONS_PER_NAME]:
            is_certain = match.path in linked or line_patterns.is_distinctive(name)
            weighted_matches.append((match, compute_definition_weight(weight, len(matches), is_certain=is_certain)))
        return weighted_matches

    def _is_code(self, match: LineMatch) -> bool:
        return self._code_index.get_outline(match.path).is_code(match.line_number)

    def _is_definition(self, match: LineMatch, name: str) -> bool:
        return name in self._code_index.get_outline(match.path).get_defined_names(match.line_number)

    def _is_local(self, match: LineMatch, name: str) -> bool:
        """Return True if `name` is only a parameter or local variable of the function that contains `match`."""
        outline = self._code_index.get_outline(match.path)
        function = outline.find_enclosing_function(match.line_number)
        if function is None or (function.name == name and function.lines[0] == match.line_number):
            return False
        if any(
            identifier.text == name and identifier.is_member
            for identifier in outline.get_identifiers(match.line_number)
        ):
            return False
        return not (match.path in self._get_visited_files() and self._code_index.call_cached(outline.is_shared, name))

    def _select_function_lines(self, path: str, function: Function) -> list[int]:
        """Return the decorators and first lines of `function`, and its last exit statements if it is long."""
        outline = self._code_index.get_outline(path)
        above = range(function.lines[0] - 1, 0, -1)
        decorators = takewhile(lambda number: outline.lines[number - 1].lstrip().startswith("@"), above)
        code = list(filter(outline.is_code, function.lines))
        exits = [number for number in code[MAX_FUNCTION_LINES:] if line_patterns.is_exit(outline.lines[number - 1])]
        return [*decorators, *code[:MAX_FUNCTION_LINES], *exits[-MAX_EXIT_LINES:]]

    def _add_excerpt(self, path: str, weights: dict[int, float], parts: dict[int, str | None] | None = None) -> None:
        """Record an excerpt and its names. For a line in `parts`, use only the names in that substring."""
        outline = self._code_index.get_outline(path)
        weights = {number: weight for number, weight in weights.items() if outline.is_code(number)}
        self.dependencies.excerpts.append(RelatedCode(path, sorted(weights), max(weights.values(), default=0)))
        for number, weight in weights.items():
            update_max_weights(self.dependencies.lines, [(path, number)], weight)
            function = outline.find_enclosing_function(number)
            members = {name.text for name in outline.get_identifiers(number) if name.is_member}
            variables = outline.get_local_variables(function) - members if function else set()
            for name in list_used_names(outline, number, (parts or {}).get(number)):
                if name not in variables or self._code_index.call_cached(outline.is_shared, name):
                    update_max_weights(self.dependencies.names, [name], weight)

    def _get_visited_files(self) -> set[str]:
        return {excerpt.path for excerpt in self.dependencies.excerpts}

    def _get_linked_files(self) -> set[str]:
        """Return the visited files and the files that they import."""
        linked = self._get_visited_files()
        for path in self._get_visited_files():
            linked |= self._code_index.call_cached(_find_imported_files, path, self._code_index)
        return linked


def _is_likely_declaration(line: str, name: str) -> bool:
    """Return True if `line` looks like the declaration of a function or type called `name`."""
    before, _, after = line.partition(name)
    if re.search(r"\b(?:def|function|func|fn|fun|class|type)\b", before):
        return True
    return after.lstrip().startswith("(") and after.rstrip().endswith("{") and not re.search(r"[.(=]", before)


def _is_possible_definition(line: str, name: str) -> bool:
    """Exclude most uses of `name` without parsing the file: conditions, and the right side of an assignment."""
    if line.lstrip().startswith(("if ", "elif ", "while ", "raise ", "throw ", "assert ")) and not line.endswith(";"):
        return False
    left, _, right = line.partition(" = ")
    return name in left or "{" in right


def _has_as_text(line: str, value: str) -> bool:
    return value in " ".join(line_patterns.extract_literal_text(line) or [line])


def find_nearby_files(paths: Sequence[str], code_index: CodeIndex) -> list[str]:
    """Return the files to search for an error in `paths`: the closest code and data files of the same project."""
    first = paths[0]
    directory = posixpath.dirname(first) + "/"
    suffixes = file_kinds.get_language_suffixes(first)
    code, data = code_index.call_cached(_list_code_and_data_files, suffixes, code_index)
    related_projects = {"", *(_find_project(path, code_index) for path in paths)}
    nearby_paths = []
    for files, limit in ((data, MAX_NEARBY_DATA_FILES), (code, MAX_NEARBY_FILES)):
        nearby_paths += [
            path
            for path in _find_nearest_files(directory, files, limit)
            if _find_project(path, code_index) in related_projects
        ]
    return nearby_paths


def _find_nearest_files(directory: str, files: Sequence[str], limit: int) -> list[str]:
    """Return the `limit` closest `files`. Widen the scope gradually, to avoid ranking an entire large repository."""
    scope = directory
    while True:
        inside = [path for path in files if path.startswith(scope)]
        if len(inside) >= limit or not scope:
            break
        scope = scope[: scope.rfind("/", 0, -1) + 1]  # its parent
    return heapq.nlargest(limit, inside, key=lambda other: _compute_path_proximity(directory, other))


def _list_code_and_data_files(suffixes: tuple[str, ...], code_index: CodeIndex) -> tuple[list[str], list[str]]:
    files = sorted(code_index.list_production_files())
    return [path for path in files if path.endswith(suffixes)], list(filter(file_kinds.is_data, files))


def _find_project(path: str, code_index: CodeIndex) -> str:
    """Return the service or project directory that contains `path`, or "" for a repository-wide file."""
    for service in code_index.service_map:
        if code_index.is_owned_by(service.name, path):
            return service.name
    roots = [root for root in code_index.call_cached(_find_project_roots, code_index) if path.startswith(root)]
    if by_convention := _SERVICE_DIRECTORY.match(path):
        roots.append(by_convention[0])
    return max(roots, key=len, default="")


def _find_project_roots(code_index: CodeIndex) -> set[str]:
    return {posixpath.dirname(path) + "/" for path in code_index.list_files() if file_kinds.is_manifest(path)}


def _find_imported_files(path: str, code_index: CodeIndex) -> set[str]:
    """Return the files that `path` imports. Among modules with the same name, select the closest."""
    imports = " ".join(line for line in code_index.read_lines(path) if line_patterns.is_import(line[:300]))
    modules = code_index.call_cached(_index_files_by_module, file_kinds.get_language_suffixes(path), code_index)
    related_projects = ("", _find_project(path, code_index))
    tokens = set(re.findall(r"[\w-]+", imports))
    if path.endswith(_IMPLICIT_IMPORT_SUFFIXES):
        tokens.update(re.findall(r"\b[A-Z]\w+", code_index.read_text(path)))
    imported_paths = set()
    for token in tokens:
        for other in _select_closest_modules(path, modules.get(token, ()), tokens):
            project = _find_project(other, code_index)
            if project in related_projects or posixpath.basename(project.rstrip("/")) in tokens:
                imported_paths.add(other)
    return imported_paths


def _select_closest_modules(path: str, candidates: Iterable[str], import_tokens: set[str]) -> list[str]:
    def rank_module(other: str) -> tuple[bool, tuple[int, int]]:
        return posixpath.basename(posixpath.dirname(other)) in import_tokens, _compute_path_proximity(path, other)

    return heapq.nlargest(MAX_MODULES_PER_IMPORT, candidates, key=rank_module)


def _compute_path_proximity(path: str, other: str) -> tuple[int, int]:
    directory_pairs = zip(path.split("/")[:-1], other.split("/")[:-1], strict=False)
    shared_directories = list(takewhile(lambda pair: pair[0] == pair[1], directory_pairs))
    return len(shared_directories), -other.count("/")


def _index_files_by_module(suffixes: tuple[str, ...], code_index: CodeIndex) -> dict[str, list[str]]:
    index = defaultdict(list)
    for path in code_index.call_cached(_list_code_and_data_files, suffixes, code_index)[0]:
        module = posixpath.splitext(path)[0].removesuffix("/index").removesuffix("/__init__")
        index[posixpath.basename(module)].append(path)
    return index
