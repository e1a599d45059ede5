"""Builds the evidence bundle of one error: text for a prompt, within a size budget."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from triage.domain.error_details import ErrorDetails
from triage.domain.events import Group, Stack
from triage.domain.text import pluralize, shorten, strip_control_characters, to_single_line
from triage.domain.tickets import Commit
from triage.evidence import event_text
from triage.evidence.breakdown import describe_affected_requests
from triage.evidence.code_index import CodeIndex
from triage.evidence.history import Hunk, get_history
from triage.evidence.locate import Location, with_locations
from triage.evidence.lookup import ErrorLookup
from triage.evidence.releases import describe_deploys_and_merges, format_relative_time
from triage.evidence.sections import BundleSection, count_bytes, fit_sections, make_prefix_renderer
from triage.evidence.source_details import format_details
from triage.evidence.source_excerpts import SourceExcerpts
from triage.evidence.suspects import Suspect, select_bisection_candidates
from triage.redact import Redactor
from triage.threads import map_concurrently

BYTE_BUDGETS = {"quick": 3500, "standard": 16_000, "thorough": 32_000}  # bytes of UTF-8
RESERVED_TICKET_BYTES = 900  # of each budget, reserved for the group's heading and its candidate tickets
MAX_SUSPECTS = {"quick": 3, "standard": 8, "thorough": 12}
_MIN_DIFF_SCORE_RATIO = 0.25  # the fraction of the best score that a suspect needs for its diff to be shown
_MAX_LATER_COMMITS = 5
_MIN_GROUPS_FOR_COMMIT_GRAPH = 4
_MAX_CONCURRENT_BUILDS = 5


@dataclass(frozen=True)
class EvidenceBundle:
    text: str
    production_text: str = ""  # the part of the text that came from production
    affected_requests: tuple[str, ...] = ()  # what distinguishes the failing requests
    # innermost first; empty unless the innermost matches exactly one file
    locations: tuple[Location, ...] = ()
    stack: Stack | None = None  # with the checkout's paths and lines
    suspects: tuple[Commit, ...] = ()  # candidates for bisection, likeliest first; never named on a ticket
    failing_line_commit: Commit | None = None  # the last to change the innermost location
    # by commit: the part of its diff relevant to the error
    hunks: Mapping[str, Hunk] = field(default_factory=dict)
    release: CodeIndex | None = field(default=None, compare=False)  # the files shown, unless they are the checkout's
    last_failing_commit: str | None = None  # the deployed commit at the latest event, if known
    has_changed_since: bool = False  # the failing function has changed since the failing release


def build_bundles(
    groups: Sequence[Group],
    code_index: CodeIndex,
    depth: str,
    get_details: Callable[[Group], ErrorDetails] | None = None,
) -> list[EvidenceBundle]:
    """Build a bundle for each group, concurrently, since most of the time is spent waiting for git and services."""
    if len(groups) >= _MIN_GROUPS_FOR_COMMIT_GRAPH and (history := get_history(code_index)):
        history.write_commit_graph()

    def build(group: Group) -> EvidenceBundle:
        return build_bundle(group, code_index, depth, get_details(group) if get_details else None)

    bundles = []
    for start in range(0, len(groups), _MAX_CONCURRENT_BUILDS):
        bundles += map_concurrently(build, groups[start : start + _MAX_CONCURRENT_BUILDS])
    return bundles


def build_bundle(
    group: Group, code_index: CodeIndex, depth: str, details: ErrorDetails | None = None
) -> EvidenceBundle:
    """Build the evidence bundle of `group`. `details` is additional data from the error's source."""
    details = details or ErrorDetails()
    if details.stack:
        group = replace(group, stack=details.stack)
    lookup = ErrorLookup(group, code_index, details.commit)
    suspects = lookup.find_suspects(MAX_SUSPECTS[depth])
    sections = _build_sections(lookup, suspects, details)
    texts = fit_sections(sections, BYTE_BUDGETS[depth] - RESERVED_TICKET_BYTES)
    return EvidenceBundle(
        text="".join(texts).rstrip(),
        production_text="".join(
            text for section, text in zip(sections, texts, strict=True) if section.is_production_text
        ),
        affected_requests=tuple(describe_affected_requests(details)),
        locations=tuple(lookup.get_checkout_locations()),
        stack=lookup.get_checkout_stack(),
        suspects=tuple(select_bisection_candidates(suspects, lookup.history)) if lookup.history else (),
        failing_line_commit=_find_failing_line_commit(lookup, suspects),
        hunks={suspect.commit.sha: suspect.hunk for suspect in suspects if suspect.hunk},
        release=lookup.source if lookup.source.release else None,
        last_failing_commit=lookup.last_failing_commit,
        has_changed_since=lookup.has_changed_since,
    )


def _find_failing_line_commit(lookup: ErrorLookup, suspects: Sequence[Suspect]) -> Commit | None:
    """Return None if the failing line is uncertain, or dates from the root commit, which wrote every line."""
    if not (lookup.history and lookup.get_checkout_locations() and lookup.start_locations[0].is_exact):
        return None
    failing_line = lookup.start_locations[0].path, lookup.start_locations[0].line
    commit = next((suspect.commit for suspect in suspects if suspect.blamed_line == failing_line), None)
    return commit if commit and not lookup.history.is_root_commit(commit.sha) else None


def _make_redacted_renderer(lines: Iterable[str], redact: Redactor) -> Callable[[int], list[str]]:
    """Return a `BundleSection.render` function for untrusted `lines`, which are in order of importance."""
    return make_prefix_renderer(filter(str.strip, redact(strip_control_characters("\n".join(lines))).split("\n")))


def _build_sections(lookup: ErrorLookup, suspects: Sequence[Suspect], details: ErrorDetails) -> list[BundleSection]:
    """Return the sections in display order, each with its title, priority and maximum share of the budget."""
    group = lookup.group
    make_renderer = partial(_make_redacted_renderer, redact=lookup.source.redact)
    excerpts = SourceExcerpts(lookup.start_locations, lookup.dependencies, lookup.source)
    unlocated_frames = [frame for frame, candidates in lookup.frames if not candidates]
    stack = (
        event_text.describe_stack(with_locations(group.stack, lookup.frames), unlocated_frames) if group.stack else []
    )
    release_lines = describe_deploys_and_merges(
        lookup.deploys, lookup.merged_pull_requests, group.first_seen_ever or group.first_seen
    )
    return [
        BundleSection("Error", 1, 0.14, make_renderer(event_text.describe_error(group)), is_production_text=True),
        BundleSection("Stack, innermost first", 2, 0.16, make_renderer(stack), is_production_text=True),
        BundleSection(
            "From the logs", 5, 0.3, make_renderer(format_details(details).split("\n")), is_production_text=True
        ),
        BundleSection(
            "One event", 6, 0.16, partial(_render_sample_event, group, lookup.source.redact), is_production_text=True
        ),
        BundleSection(
            "Other samples", 8, 0.05, make_renderer(event_text.list_other_sample_lines(group)), is_production_text=True
        ),
        BundleSection("Source (> marks where the error came from)", 3, 0.5, excerpts.render_frames),
        BundleSection("Source that it depends on", 10, 1.0, excerpts.render_dependencies),
        BundleSection("Changed since that release", 4, 0.12, make_renderer(_describe_later_commits(lookup))),
        BundleSection("Suspect commits, likeliest first", 4, 0.25, partial(_describe_suspects, lookup, suspects)),
        BundleSection("Deploys and merged PRs", 9, 0.08, make_renderer(shorten(line, 120) for line in release_lines)),
        BundleSection("Not seen", 1, 0.1, make_renderer(dict.fromkeys(lookup.gaps))),
    ]


def _render_sample_event(group: Group, redact: Redactor, max_bytes: int) -> list[str]:
    event = redact(strip_control_characters("".join(group.samples[:1])))
    if not event or not max_bytes:
        return []
    max_characters = max_bytes * len(event) // count_bytes(event)
    return event_text.shorten_event(event, group.stack, max_characters - 1).split("\n")


def _describe_later_commits(lookup: ErrorLookup) -> list[str]:
    release = lookup.source.release
    later_commits = lookup.later_commits
    if release is None:
        return []
    lines = [f"The source above is that of {release[:10]}, which failed. The tools read today's."]
    if not later_commits:
        return [*lines, "None of these files has changed since."]
    state = "has changed" if lookup.has_changed_since else "is the same"
    lines.append(
        f"The function that threw {state}. {pluralize(len(later_commits), 'later commit')} touched these files:"
    )
    return lines + [
        f"{commit.sha[:10]} {_format_subject(commit, lookup)}" for commit in later_commits[:_MAX_LATER_COMMITS]
    ]


def _describe_suspects(lookup: ErrorLookup, suspects: Sequence[Suspect], max_bytes: int) -> list[str]:
    """List all commit subjects before any diff, so that a long diff cannot displace a commit."""
    lines = []
    for suspect in suspects:
        commit = suspect.commit
        blame_suffix = f" (wrote {suspect.blamed_line[0]}:{suspect.blamed_line[1]})" if suspect.blamed_line else ""
        relative_time = format_relative_time(commit.time, lookup.group.first_seen_ever or lookup.group.first_seen)
        lines.append(f"{commit.sha[:10]} {relative_time}: {_format_subject(commit, lookup)}{blame_suffix}")
    for suspect in suspects:
        hunk = suspect.hunk
        if hunk is None or suspect.score < _MIN_DIFF_SCORE_RATIO * suspects[0].score:
            continue
        only_adds = all(line.startswith("+") for line in hunk.lines)
        if not (only_adds and suspect.blamed_line):  # the source already shows those lines
            lines.append(f"@@ {suspect.commit.sha[:10]} {hunk.path}:{hunk.line}")
            lines += [shorten(line, 160) for line in _strip_context_lines(hunk)]
    return _make_redacted_renderer(lines, lookup.source.redact)(max_bytes)


def _format_subject(commit: Commit, lookup: ErrorLookup) -> str:
    return to_single_line(lookup.source.redact(commit.subject), 72)


def _strip_context_lines(hunk: Hunk) -> Sequence[str]:
    """Return only the changed lines of `hunk`. A pure deletion keeps its context, which is needed to read it."""
    if any(line.startswith("+") for line in hunk.lines):
        return [line for line in hunk.lines if line.startswith(("+", "-"))]
    return hunk.lines
