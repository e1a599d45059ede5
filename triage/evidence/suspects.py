"""Ranks commits by their relevance to the code that an error depends on, and by their recency."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from triage.domain.events import Group
from triage.domain.tickets import Commit
from triage.evidence import line_patterns
from triage.evidence.attribution import MAX_TIME_ZONE_OFFSET
from triage.evidence.code_index import SECRET_MARGIN_LINES, CodeIndex
from triage.evidence.data_flow import MIN_WEIGHT, CodeDependencies, FileLine
from triage.evidence.file_kinds import is_dependency_file, is_production
from triage.evidence.history import History, Hunk
from triage.evidence.locate import Location
from triage.evidence.syntax import MAX_LINE_LENGTH
from triage.git.command import GitError
from triage.threads import map_concurrently

MAX_RECENT_COMMITS = 15  # for the repository, and again for the error's files
MAX_BLAMED_COMMITS = 25  # commits that wrote the lines that the error depends on
MAX_FILES = 8
MAX_BLAMED_FILES = 4
MAX_BLAMED_LINES = 300  # per file
MAX_FAILING_LINES = 5  # the innermost frames whose blamed commits are always listed
MAX_HUNK_LINES = 10
MAX_SMALL_COMMIT_FILES = 20
MAX_SMALL_HUNK_LINES = 400
ADJACENT_LINES = 2  # on either side of a change
MAX_CANDIDATES = 3  # commits that are tested before bisection

# A commit's score is its best line score times its recency factor. These factors scale a line's or name's weight.
ADDITION_FACTOR = 0.6  # adding code causes fewer errors than modifying it
BLAME_FACTOR = 0.4  # blame returns the commit, but its diff has no better match
ADJACENT_CHANGE_FACTOR = 0.3
ADJACENT_DELETION_FACTOR = 0.8  # only the adjacent lines show what a deletion affected
RETAINED_NAME_FACTOR = 0.25
REMOVED_NAME_FACTOR = 0.6  # the change removed a name that the failing code still uses
REMOVED_DISTINCTIVE_NAME_FACTOR = 1.0
REFERENCED_FILE_FACTOR = 0.25  # any modified line of a file that the failing code references
SAME_FILE_SCORE = 0.1  # any modified line of a file that the error depends on
BLAME_DOUBLING_BONUS = 0.1  # per doubling of the total weight of a commit's lines
PACKAGE_UPDATE_SCORE = 0.9  # a new version of a package in the error's stack
BASELINE_COMMIT_LINES = 40  # each tenfold increase over this lowers a commit's score
MIN_RECENCY_FACTOR = 0.2  # for a very old commit; the latest has 1
HALF_LIFE = timedelta(days=7)
SOON_AFTER_FACTOR = 0.3  # committed after the first event, unless the log has local timestamps without a zone
LONG_AFTER_FACTOR = 0.05
MIN_CANDIDATE_SCORE = 0.4  # more than a commit that is old, or only near the code, can score

# Matches: site-packages/requests/, node_modules/@acme/dates/, gems/money-6.1/ or pkg/mod/example.com/uuid@v1.2.0/
_PACKAGE = re.compile(
    r"""(?:-packages|node_modules|vendor)/ (?!\.) ((?:@[\w.-]+/)? [\w.-]+?) (?:\.py$|/)  # Python, Node and PHP
      | (?:gems|registry/src/[^/]+)/ ([\w-]+?) -\d                                       # Ruby and Rust
      | pkg/mod/ ([^@]+) @                                                               # Go""",
    re.VERBOSE,
)
_MISSING_PACKAGE = re.compile(r"(?:module named|find module|find package|from) '([\w@/-]+)")


@dataclass(frozen=True)
class Suspect:
    commit: Commit
    score: float = 0.0
    hunk: Hunk | None = None  # the part of its diff most relevant to the error
    blamed_line: FileLine | None = None  # the highest-weighted line that it was the last to change


@dataclass(frozen=True)
class _Match:
    score: float = 0.0
    hunk: Hunk | None = None
    index: int = 0  # of the hunk's best-scoring line
    changes_code: bool = False  # as opposed to only documents, tests or dependencies


def rank_suspects(
    group: Group, starts: Sequence[Location], dependencies: CodeDependencies, history: History, limit: int
) -> list[Suspect]:
    """Return the `limit` highest-scoring commits, followed by any others that wrote a failing line."""
    failing_lines = [(start.path, start.line) for start in starts[:MAX_FAILING_LINES]]
    files = list(dict.fromkeys(path for path, _ in _sort_lines_by_weight(dependencies)))[:MAX_FILES]
    shas_by_line = _blame_lines(failing_lines, files, dependencies, history)
    lines_by_sha = defaultdict(list)  # by commit
    for file_line in [*failing_lines, *_sort_lines_by_weight(dependencies)]:
        if file_line in shas_by_line:
            lines_by_sha[shas_by_line[file_line]].append(file_line)
    first_seen = group.first_seen_ever or group.first_seen
    recent = history.list_commits_before(first_seen, MAX_RECENT_COMMITS)
    # Blame cannot see a line that was deleted, so the files' own latest commits count too.
    file_commits = history.list_commits_before(first_seen, MAX_RECENT_COMMITS, *files) if files else []
    commits = list(
        dict.fromkeys([*recent, *file_commits, *history.get_commits(list(lines_by_sha)[:MAX_BLAMED_COMMITS])])
    )
    if not commits:
        return []

    matches = _match_commits(commits, dependencies, _find_packages(group), history)
    latest = max(commit.time for commit in recent or commits)
    ranked = []
    for commit in commits:
        match = matches[commit.sha]
        lines = lines_by_sha.get(commit.sha, [])
        relevance = max(match.score, _score_authorship(lines, dependencies))
        is_latest_code_change = not starts and commit in recent[:1] and match.changes_code
        if relevance or is_latest_code_change:
            score = relevance * _compute_recency_factor(commit, first_seen, latest)
            ranked.append(Suspect(commit, score, blamed_line=lines[0] if lines else None))
    ranked.sort(key=lambda suspect: -suspect.score)
    selected = ranked[:limit] + [suspect for suspect in ranked[limit:] if suspect.blamed_line in failing_lines]
    return [
        replace(suspect, hunk=_extract_relevant_hunk(matches[suspect.commit.sha], history.code_index))
        for suspect in selected
    ]


def select_bisection_candidates(suspects: Sequence[Suspect], history: History) -> list[Commit]:
    """Return the commits that score well, and at least half as well as the best, except the root commit."""
    best = max((suspect.score for suspect in suspects), default=0)
    min_score = max(MIN_CANDIDATE_SCORE, best / 2)
    candidates = [suspect.commit for suspect in suspects[:MAX_CANDIDATES] if suspect.score >= min_score]
    return [commit for commit in candidates if not history.is_root_commit(commit.sha)]


def _sort_lines_by_weight(dependencies: CodeDependencies) -> list[FileLine]:
    return sorted(dependencies.lines, key=lambda file_line: -dependencies.lines[file_line])


def _blame_lines(
    failing_lines: Sequence[FileLine], files: Sequence[str], dependencies: CodeDependencies, history: History
) -> dict[FileLine, str]:
    """Return the commit that wrote each failing line, however old, and each line that they depend on."""
    depended_on = [
        (path, number) for path, number in _sort_lines_by_weight(dependencies) if path in files[:MAX_BLAMED_FILES]
    ]
    numbers = defaultdict(list)
    for path, number in [*failing_lines, *depended_on]:
        numbers[path].append(number)

    def blame() -> dict[FileLine, str]:
        by_file = map_concurrently(lambda path: history.blame(path, numbers[path][:MAX_BLAMED_LINES]), list(numbers))
        blamed = {}
        for path, shas in zip(numbers, by_file, strict=True):
            for number, sha in shas.items():
                blamed[path, number] = sha
        return blamed

    shas_by_line = blame()
    if any(
        history.is_shallow_boundary(shas_by_line[file_line]) for file_line in failing_lines if file_line in shas_by_line
    ):
        with suppress(GitError):  # the available commits can still be ranked
            history.fetch_old_commits()
            shas_by_line = blame()
    return shas_by_line


def _score_authorship(lines: Sequence[FileLine], dependencies: CodeDependencies) -> float:
    """Return a commit's score for having written `lines`, even in a file that has since been renamed."""
    weights = [dependencies.lines.get(file_line, MIN_WEIGHT) for file_line in dict.fromkeys(lines)]
    if not weights:
        return 0.0
    return BLAME_FACTOR * max(weights) * (1 + BLAME_DOUBLING_BONUS * math.log2(sum(weights) / max(weights)))


def _find_packages(group: Group) -> set[str]:
    """Return the normalized names of the packages in the error's stack, or that its message reports as missing."""
    if group.stack is None:
        return set()
    names = set(_MISSING_PACKAGE.findall(group.stack.message))
    for frame in group.stack.frames:
        if not frame.in_app:
            names.update("".join(groups) for groups in _PACKAGE.findall(frame.file.replace("\\", "/")))
            if jvm_package := re.match(r"(?:com|org|io|net)\.\w+", frame.function or ""):
                names.add(jvm_package[0])
    return {name.lower().replace("_", "-") for name in names}


def _match_commits(
    commits: Sequence[Commit], dependencies: CodeDependencies, packages: set[str], history: History
) -> dict[str, _Match]:
    """Return the most relevant diff line of each commit, by SHA. A large commit scores lower."""
    shas = [commit.sha for commit in commits]
    changed = history.list_changed_files(shas)
    weights = _index_weights_by_text(dependencies, history.code_index)
    in_small_commits: set[str] = set()
    for paths in changed.values():
        if len(paths) <= MAX_SMALL_COMMIT_FILES:
            in_small_commits.update(paths)
    readable = [path for path in sorted(in_small_commits) if path in history.code_index.list_files()]
    others = [path for path in readable if is_production(path) or (packages and is_dependency_file(path))]
    small = [sha for sha in shas if len(changed[sha]) <= MAX_SMALL_COMMIT_FILES]
    large = [sha for sha in shas if sha not in small]
    hunks = history.get_hunks(small, [*weights, *others]) | history.get_hunks(large, list(weights))
    matches = {}
    for sha in shas:
        best = _Match()
        changed_lines = len(changed[sha])
        for hunk in hunks.get(sha, []):
            if is_dependency_file(hunk.path):
                scores = _score_dependency_lines(hunk, packages)
            else:
                scores = _score_changed_lines(hunk, weights.get(hunk.path, {}), dependencies.names)
                changed_lines += sum(1 for line in hunk.lines if line.startswith(("+", "-")))
            if max(scores, default=0) > best.score:
                best = _Match(max(scores), hunk, scores.index(max(scores)))
        size_penalty = 1 + math.log10(max(1, changed_lines / BASELINE_COMMIT_LINES))
        changes_code = any(is_production(path) for path in changed[sha])
        matches[sha] = replace(best, score=best.score / size_penalty, changes_code=changes_code)
    return matches


def _index_weights_by_text(dependencies: CodeDependencies, code_index: CodeIndex) -> dict[str, dict[str, float]]:
    """Return each file's line weights keyed by line text, since line numbers differ between commits."""
    paths = {path for path, _ in dependencies.lines}
    counts = {path: Counter(map(str.strip, code_index.read_lines(path))) for path in paths}
    weights: dict[str, dict[str, float]] = {}
    for path, number in reversed(_sort_lines_by_weight(dependencies)):
        text = code_index.read_lines(path)[number - 1].strip()
        if code_index.get_outline(path).get_identifiers(number):
            weights.setdefault(path, {})[text] = dependencies.lines[path, number] / counts[path][text]
    return dict(sorted(weights.items()))


def _score_dependency_lines(hunk: Hunk, packages: set[str]) -> list[float]:
    """Score each line of `hunk`. A changed line scores if it names one of `packages`, or is the version of one."""
    scores = []
    name_line = ""
    for line in hunk.lines:
        if not re.match(r"""[-+ ]\s*<?"?version\b""", line):
            name_line = line[1:MAX_LINE_LENGTH].lower().replace("_", "-").replace("node-modules/", "")
        has_package = any(re.search(rf"(?<![\w/-]){re.escape(package)}(?![\w-])", name_line) for package in packages)
        scores.append(PACKAGE_UPDATE_SCORE if has_package and line.startswith(("+", "-")) else 0.0)
    return scores


def _score_changed_lines(hunk: Hunk, weights: dict[str, float], names: dict[str, float]) -> list[float]:
    """Score each changed line of `hunk` by its weight, the weights of adjacent lines and the weights of its names."""
    line_weights = [weights.get(line[1:].strip(), 0.0) for line in hunk.lines]
    file_name = hunk.path.rpartition("/")[2]
    base_score = REFERENCED_FILE_FACTOR * names.get(file_name, 0)
    if weights:
        base_score = max(base_score, SAME_FILE_SCORE)
    scores = [0.0] * len(line_weights)
    signs = "".join(line[:1] or " " for line in hunk.lines)  # such as "  --+  +"
    for change in re.finditer(r"[-+]+", signs):
        adjacency_factor = ADJACENT_CHANGE_FACTOR if "+" in change[0] else ADJACENT_DELETION_FACTOR
        adjacent_weights = line_weights[max(0, change.start() - ADJACENT_LINES) : change.end() + ADJACENT_LINES]
        adjacent_score = adjacency_factor * max(adjacent_weights)
        names_by_index = _find_weighted_names(hunk, range(*change.span()), names)
        retained_names: set[str] = set()
        for index in names_by_index:
            if signs[index] == "+":
                retained_names |= names_by_index[index]
        for index in names_by_index:
            name_score = max(
                (names[name] * _get_name_factor(name, retained_names) for name in names_by_index[index]), default=0
            )
            position_score = max(line_weights[index], adjacent_score)
            if "-" in change[0]:
                scores[index] = max(position_score, base_score) + name_score
            else:
                scores[index] = ADDITION_FACTOR * (position_score + name_score)
    return scores


def _find_weighted_names(hunk: Hunk, indexes: range, names: dict[str, float]) -> dict[int, set[str]]:
    """Return the weighted names in each code line in `indexes`. A huge hunk gets none, as it would match by chance."""
    names_by_index = {}
    for index in indexes:
        text = hunk.lines[index][1:MAX_LINE_LENGTH]
        if text.strip() and not line_patterns.is_comment(text):
            names_by_index[index] = (
                names.keys() & line_patterns.extract_names(text) if len(hunk.lines) <= MAX_SMALL_HUNK_LINES else set()
            )
    return names_by_index


def _get_name_factor(name: str, retained_names: set[str]) -> float:
    if name in retained_names:
        return RETAINED_NAME_FACTOR
    return REMOVED_DISTINCTIVE_NAME_FACTOR if line_patterns.is_distinctive(name) else REMOVED_NAME_FACTOR


def _extract_relevant_hunk(match: _Match, code_index: CodeIndex) -> Hunk | None:
    """Return the redacted, non-blank lines nearest to the best-scoring line of `match`."""
    if match.hunk is None:
        return None
    hunk = match.hunk
    index = match.index
    margin = SECRET_MARGIN_LINES + MAX_HUNK_LINES
    start = max(0, index - margin)
    lines = dict(enumerate(code_index.redact_lines(hunk.lines[start : index + margin]), start))
    non_blank_indexes = [line_index for line_index, line in lines.items() if line[1:].strip()]
    nearest_first = sorted(non_blank_indexes, key=lambda line_index: abs(line_index - index))
    selected_indexes = sorted(nearest_first[:MAX_HUNK_LINES]) or [index]
    skipped = [line for line in hunk.lines[: selected_indexes[0]] if not line.startswith("-")]
    return Hunk(hunk.path, hunk.line + len(skipped), [lines[line_index] for line_index in selected_indexes])


def _compute_recency_factor(commit: Commit, first_seen: datetime | None, latest: datetime) -> float:
    if first_seen and commit.time > first_seen:
        return SOON_AFTER_FACTOR if commit.time - first_seen < MAX_TIME_ZONE_OFFSET else LONG_AFTER_FACTOR
    half_lives = max(0, (latest - commit.time) / HALF_LIFE)
    return MIN_RECENCY_FACTOR + (1 - MIN_RECENCY_FACTOR) * math.pow(0.5, half_lives)
