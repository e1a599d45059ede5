"""Finds tickets that may already describe an error. The investigation decides whether one does."""

import re
import threading
from collections.abc import Sequence
from pathlib import PurePosixPath

from triage.domain.events import Group
from triage.domain.protocols import Tracker
from triage.domain.text import to_single_line
from triage.domain.tickets import Ticket
from triage.evidence.bundle import RESERVED_TICKET_BYTES
from triage.evidence.line_patterns import parse_function_name
from triage.evidence.sections import truncate_bytes
from triage.redact import Redactor

MAX_SEARCHES = 25  # per run; GitHub allows 30 per minute
_HEADING_BYTES = 80  # for the group's name and the tags around its tickets
_MAX_TITLE_LENGTH = 90
_MAX_SUMMARY_LENGTH = 400
_MAX_BODY_LENGTH = 20_000  # characters of a ticket
_MAX_MESSAGE_LENGTH = 300  # characters of an error's message
_MAX_KEYWORDS = 8
_DISTINCTIVE_LENGTH = 8  # a function name of at least this length is searched for alone
# The weight of a matching term, by kind.
_SERVICE_WEIGHT = 0.5
_WORD_WEIGHT = 1
_EXCEPTION_WEIGHT = 2
_FUNCTION_WEIGHT = 3
_TITLE_MULTIPLIER = 1.5  # relative to a match in the body
_STOP_WORDS = re.compile(
    r"(?i)and|are|been|but|cannot|could|error|exception|failed|for|from|has|have|not|redacted|that|the|was|when|with"
)


class SimilarTickets:
    """Divides a run's search quota among its groups. Each group gets at least one search."""

    def __init__(self, tracker: Tracker, group_count: int = 1) -> None:
        self._tracker = tracker
        self._remaining_groups = group_count
        self._results: dict[tuple[str, ...], list[Ticket]] = {}
        self._lock = threading.Lock()

    def find(self, group: Group, limit: int = 4) -> list[Ticket]:
        """Return up to `limit` open or closed tickets, most similar first."""
        terms, searches = _plan_searches(group)
        with self._lock:
            search_quota = max(1, (MAX_SEARCHES - len(self._results)) // max(1, self._remaining_groups))
            self._remaining_groups -= 1
            untried = [search_terms for search_terms in searches if search_terms not in self._results]
            for search_terms in untried[:search_quota]:
                self._results[search_terms] = self._tracker.search(search_terms)
            tickets_by_id: dict[str, Ticket] = {}
            for search_terms in searches:
                tickets_by_id |= {ticket.id: ticket for ticket in self._results.get(search_terms, ())}
        return sorted(
            tickets_by_id.values(), key=lambda ticket: (-_compute_similarity(ticket, terms), ticket.state != "open")
        )[:limit]


def describe_candidates(tickets: Sequence[Ticket], group: Group, redact: Redactor) -> str:
    """Return one line per ticket, within the bytes that an evidence bundle reserves for them."""
    terms, _ = _plan_searches(group)
    lines = []
    for ticket in tickets:
        title = to_single_line(redact(ticket.title), _MAX_TITLE_LENGTH)
        summary = to_single_line(_extract_summary(redact(ticket.body[:_MAX_BODY_LENGTH]), terms), _MAX_SUMMARY_LENGTH)
        line = f"{ticket.id} ({ticket.state}) {title}: {summary}".removesuffix(": ")
        lines.append(truncate_bytes(line, (RESERVED_TICKET_BYTES - _HEADING_BYTES) // len(tickets) - 1))
    return "\n".join(lines)


def _extract_summary(body: str, terms: dict[str, float]) -> str:
    """Return the ticket's cause section, or else the paragraph of `body` that matches `terms` best."""
    if cause := re.search(r"(?im)^(?:#+ |\*\*)(?:root )?cause\b[*: ]*", body):
        return body[cause.end() :].partition("\n#")[0]
    paragraphs = re.sub(r"(?s)<!--.*?(?:-->|\Z)", "", body).replace("\r", "").split("\n\n")
    return max(paragraphs, key=lambda text: sum(weight for term, weight in terms.items() if term in text.lower()))


def _plan_searches(group: Group) -> tuple[dict[str, float], list[tuple[str, ...]]]:
    """Return the weight of each search term, and the searches to run, most specific first."""
    exception = function = module = ""
    message = group.title
    if stack := group.stack:
        message = stack.message
        exception = re.split(r"[.:\\$]", stack.exception_type)[-1]
        if stack.frame:
            function = parse_function_name(stack.frame.function) or ""
            module = PurePosixPath(stack.frame.file).stem
    service = group.service or ""
    keywords = _extract_keywords(message)
    variations = [
        [exception, *keywords[:2]],  # the error, pasted into a ticket
        [function] if len(function) >= _DISTINCTIVE_LENGTH else [function, exception],
        [service, exception] if exception else [service, *keywords[:1]],
        [module, exception],
        keywords[1:4],  # a paraphrase of the error
        keywords[:1],
    ]
    searches = []
    for variation in variations:
        search = tuple(dict.fromkeys(term for term in variation if term))
        if search and search not in searches:
            searches.append(search)

    weights = [(service, _SERVICE_WEIGHT)]
    weights += [(word, _WORD_WEIGHT) for word in (module, *keywords[:_MAX_KEYWORDS])]
    weights += [(exception, _EXCEPTION_WEIGHT), (function, _FUNCTION_WEIGHT)]
    return {term.lower(): weight for term, weight in weights if term}, searches


def _extract_keywords(message: str) -> list[str]:
    """Return the keywords of `message`, longest first, without IDs and numbers, which vary between events."""
    tokens = re.findall(r"(?<![\w<{])[^\W\d]{3,40}(?!\w)", message[:_MAX_MESSAGE_LENGTH])
    return sorted(dict.fromkeys(word for word in tokens if not _STOP_WORDS.fullmatch(word)), key=len, reverse=True)


def _compute_similarity(ticket: Ticket, terms: dict[str, float]) -> float:
    title = ticket.title.lower()
    body = ticket.body.lower()
    similarity = 0.0
    for term, weight in terms.items():
        if term in title:
            similarity += _TITLE_MULTIPLIER * weight
        elif term in body:
            similarity += weight
    return similarity
