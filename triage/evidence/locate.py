"""Locates an error in the repository by its frames, or by the text of its message."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from triage.domain.events import Frame, Group, Stack
from triage.domain.text import strip_control_characters
from triage.evidence.code_index import CodeIndex
from triage.evidence.file_kinds import JAVASCRIPT_SUFFIXES, JVM_SUFFIXES, count_shared_directories, is_production
from triage.evidence.line_patterns import extract_literal_text, is_distinctive, parse_function_name
from triage.evidence.sections import count_bytes
from triage.evidence.source_maps import apply_source_map

MAX_FRAMES = 30
_MAX_CANDIDATE_FILES = 20
_MAX_PHRASES = 24
_MIN_MATCHED_SHARE = 0.7  # of a line's literal text, which must occur in the message
_MIN_MATCHED_BYTES = 8  # in bytes, so that a few characters of a script without spaces are enough
_MAX_MESSAGE_PARTS = 2
_MAX_MESSAGE_LENGTH = 2000  # characters
_MAX_FIRST_LINE_LENGTH = 300
_MAX_MINIFIED_NAME_LENGTH = 3
_MAX_WORD_GAP = 2  # characters between two words that are searched for together
_MIN_PAIR_BYTES = 7
_MIN_WORD_BYTES = 12  # for a word that is searched for alone
_BUILD_DIRECTORIES = ("dist", "build", "out", "lib", "cjs", "esm")
_BUNDLE = re.compile(r"/(?:dist|build|out|chunks|\.next|\.output|\.webpack)/|bundle|\.min\.|[.-][0-9a-f]{8,}\.")

LineMapper = Callable[[str, int], int]  # maps a line of the deployed file to a line of the indexed file


@dataclass(frozen=True, slots=True)
class Location:
    path: str
    line: int
    function: str | None = None
    is_exact: bool = True  # if False, only the function is known, and `line` is its first line


def list_in_app_frames(stack: Stack | None) -> list[Frame]:
    """Return the distinct in-app frames of `stack`, innermost first."""
    if stack is None:
        return []
    frames_by_position = {(frame, frame.column): frame for frame in stack.frames if frame.in_app}
    return list(frames_by_position.values())[:MAX_FRAMES]


def resolve_stack(stack: Stack, code_index: CodeIndex, service: str | None = None) -> Stack:
    """Return `stack` with the repository's path, line and function for each frame that has a unique location."""
    frames = list_in_app_frames(stack)
    return with_locations(stack, [(frame, locate_frame(frame, code_index, service)) for frame in frames])


def with_locations(stack: Stack, located: Sequence[tuple[Frame, Sequence[Location]]]) -> Stack:
    """Return `stack` with each frame replaced by its location, if `located` has exactly one for it."""
    unique_locations = {(frame, frame.column): candidates[0] for frame, candidates in located if len(candidates) == 1}
    frames = []
    for frame in stack.frames:
        if location := unique_locations.get((frame, frame.column)):
            line = location.line if location.is_exact else None
            same_name = location.function == parse_function_name(frame.function)
            function = frame.function if same_name else location.function
            frames.append(replace(frame, file=location.path, line=line, function=function, column=None))
        else:
            frames.append(frame)
    return replace(stack, frames=tuple(frames))


def locate_frame(
    frame: Frame, code_index: CodeIndex, service: str | None = None, map_line: LineMapper | None = None
) -> list[Location]:
    """Return the candidate locations of `frame`. There are several if files match equally well."""
    if original := apply_source_map(frame, code_index):
        paths = find_frame_files(original, code_index, service) if original.in_app else []
        source_locations = [locate_in_file(original, path, code_index, map_line) for path in paths]
        return [
            replace(
                source_location,
                function=code_index.get_outline(source_location.path).get_function_name(source_location.line),
            )
            for source_location in source_locations
            if source_location
        ]
    locations = []
    for path in find_frame_files(frame, code_index, service)[:_MAX_CANDIDATE_FILES]:
        if _is_compiled_from(frame, path):  # compiled line numbers do not apply to the source
            location = locate_in_file(replace(frame, line=None), path, code_index)
        else:
            location = locate_in_file(frame, path, code_index, map_line)
            if location and not location.is_exact and _matches_file_name_only(frame, path):
                continue  # such as another program's main.go
        if location:
            locations.append(location)
    return locations or _locate_by_function_name(frame, code_index, service)


def find_frame_files(frame: Frame, code_index: CodeIndex, service: str | None = None) -> list[str]:
    """Return the files that match `frame` best. Paths match by suffix, since code is deployed to other directories."""
    *directories, file_name = _split_frame_path(frame)
    function = parse_function_name(frame.function)
    # Reading files is the main cost, and thousands may be called index.js, so rank them by path first.
    by_rank = defaultdict(list)
    for path in _find_files_by_name(file_name, code_index):
        repository_directories = path.split("/")[:-1]
        shared_count = count_shared_directories(repository_directories, directories)
        is_full_match = shared_count == min(len(repository_directories), len(directories))
        if is_full_match or not path.endswith(".java"):  # else it is another package's class of the same name
            by_rank["dist" not in repository_directories, code_index.is_owned_by(service, path), shared_count].append(
                (path, is_full_match)
            )
    scores = {}
    for rank in sorted(by_rank, reverse=True):
        _, is_owned, shared_count = rank
        for path, is_full_match in by_rank[rank]:
            # A file name alone, such as utils.py, is weak evidence: the file must contain the function too.
            has_function = bool(function and code_index.search(function, [path]))
            has_line = bool(frame.source and frame.source.strip() in code_index.read_text(path))
            matches_path = is_full_match and shared_count
            matches_anonymous = not function and (is_full_match or shared_count or is_owned or has_line)
            if has_function or matches_path or matches_anonymous:
                scores[path] = (has_function, rank, has_line, service in path.split("/")[:-1], is_production(path))
        if any(has_function or not function for has_function, *_ in scores.values()):
            break
    best = max(scores.values(), default=None)
    return [path for path, score in scores.items() if score == best]


def locate_in_file(
    frame: Frame, path: str, code_index: CodeIndex, map_line: LineMapper | None = None
) -> Location | None:
    """Locate `frame` in `path` by its source text, else by its line number, else by its function name."""
    outline = code_index.get_outline(path)
    name = parse_function_name(frame.function)
    functions = outline.find_functions(name)
    line_estimates = [frame.line] if frame.line else []
    if frame.line and map_line:
        line_estimates.insert(0, map_line(path, frame.line))
    trace_source = (frame.source or "").strip()
    same_text = [
        number for number, line in enumerate(outline.lines, 1) if trace_source and line.strip() == trace_source
    ]
    if line_estimates:
        same_text.sort(key=lambda number: min(abs(number - estimate) for estimate in line_estimates))
    candidates = [*same_text, *filter(outline.is_code, line_estimates)]
    for number in candidates:
        if any(number in function.lines for function in functions):
            return Location(path, number, name)
    if functions and not same_text:
        return Location(path, functions[0].lines[0], name, is_exact=False)
    return Location(path, candidates[0], name) if candidates else None


def find_logging_lines(group: Group, code_index: CodeIndex) -> list[list[Location]]:
    """Return, for each part of the message, the lines whose string literals match it."""
    message = " ".join((group.title, *group.samples[:1]))[:_MAX_MESSAGE_LENGTH]
    by_text: dict[str, list[Location]] = {}
    for path, number, line in code_index.grep(_extract_search_phrases(group)):
        segments = extract_literal_text(line)
        matched_text = "".join(segment for segment in segments if segment in message)
        min_bytes = max(_MIN_MATCHED_BYTES, _MIN_MATCHED_SHARE * count_bytes("".join(segments)))
        if count_bytes(matched_text) > min_bytes and code_index.get_outline(path).is_code(number):
            by_text.setdefault(matched_text, []).append(
                Location(path, number, code_index.get_outline(path).get_function_name(number))
            )
    location_groups = []
    texts = sorted(by_text, key=len, reverse=True)
    for index, text in enumerate(texts):
        if not any(text in longer for longer in texts[:index]):
            location_groups.append(_prefer_owned(by_text[text], code_index, group.service))
    return location_groups[:_MAX_MESSAGE_PARTS]


def _split_frame_path(frame: Frame) -> list[str]:
    """Return the path components of the frame's file. On the JVM, the directories come from the package."""
    parts = [part for part in re.split(r"[/\\]", frame.file.partition("?")[0]) if part not in ("", ".", "..")] or [""]
    package = re.match(r"(?:\S*/)?((?:[a-z_]\w*\.)+)[A-Z]", frame.function or "")
    if package and parts[-1].endswith(JVM_SUFFIXES):
        return [*package[1].split(".")[:-1], parts[-1]]
    return parts


def _find_files_by_name(file_name: str, code_index: CodeIndex) -> list[str]:
    """Return the files called `file_name`, and the sources that such a script may have been compiled from."""
    stem, suffix = posixpath.splitext(file_name)
    suffixes = JAVASCRIPT_SUFFIXES if suffix.endswith("js") else (suffix,)
    paths: list[str] = []
    for candidate_suffix in suffixes:
        paths += code_index.find_files_by_name(stem + candidate_suffix)
    return [path for path in paths if path.endswith(suffix) or posixpath.splitext(path)[0] + suffix not in paths]


def _matches_file_name_only(frame: Frame, path: str) -> bool:
    repository_directories = path.split("/")[:-1]
    frame_directories = _split_frame_path(frame)[:-1]
    return bool(repository_directories and frame_directories) and not count_shared_directories(
        repository_directories, frame_directories
    )


def _is_compiled_from(frame: Frame, path: str) -> bool:
    *directories, file_name = _split_frame_path(frame)
    if not file_name.endswith("js"):
        return False
    if not path.endswith(file_name):
        return True
    repository_directories = path.split("/")[:-1]
    shared_count = count_shared_directories(repository_directories, directories)
    if shared_count == len(directories):
        return False
    next_directory = directories[-shared_count - 1]
    return next_directory == "dist" or (
        next_directory in _BUILD_DIRECTORIES and shared_count < len(repository_directories)
    )


def _locate_by_function_name(frame: Frame, code_index: CodeIndex, service: str | None) -> list[Location]:
    """Locate a JavaScript bundle's frame by its function name, if that is unique in the source or in its class."""
    name = parse_function_name(frame.function)
    if not name or not _split_frame_path(frame)[-1].endswith("js"):
        return []
    class_match = re.search(rf"\b([A-Z]\w+)\.{re.escape(name)}", (frame.function or "").replace("Object.", ""))
    is_minified = len(name) <= _MAX_MINIFIED_NAME_LENGTH
    if is_minified or not (class_match or is_distinctive(name) or _BUNDLE.search(frame.file)):
        return []
    locations = []
    for path in dict.fromkeys(hit.path for hit in code_index.call_cached(code_index.grep, (name,))):
        if path.endswith(JAVASCRIPT_SUFFIXES) and (not class_match or code_index.search(class_match[1], [path])):
            functions = code_index.get_outline(path).find_functions(name)
            locations += [Location(path, function.lines[0], name, is_exact=False) for function in functions]
    locations = _prefer_owned(locations, code_index, service)
    return locations if len(locations) == 1 else []


def _prefer_owned(locations: list[Location], code_index: CodeIndex, service: str | None) -> list[Location]:
    return [location for location in locations if code_index.is_owned_by(service, location.path)] or locations


def _extract_search_phrases(group: Group) -> list[str]:
    """Return the word pairs and long words of the message, as search terms."""
    text = group.title
    # the title comes from the exception; the logged message starts the sample
    if group.stack and group.samples:
        text += "\n" + group.samples[0].partition("\n")[0][:_MAX_FIRST_LINE_LENGTH]
    tokens = list(re.finditer(r"(?<![\w<])[^\W\d]+(?!\w)", text))
    phrases = []
    for first, second in pairwise(tokens):
        pair = text[first.start() : second.end()]
        are_adjacent = second.start() - first.end() <= _MAX_WORD_GAP and "\n" not in pair
        if are_adjacent and count_bytes(pair) >= _MIN_PAIR_BYTES:
            phrases.append(pair)
    phrases += [token[0] for token in tokens if count_bytes(token[0]) >= _MIN_WORD_BYTES]
    return [strip_control_characters(phrase) for phrase in phrases[:_MAX_PHRASES]]
