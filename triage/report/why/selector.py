"""The query of `sweny why`: a ticket, a fingerprint or its prefix, or search terms from an error."""

import re
from dataclasses import dataclass

from triage import logs
from triage.domain.events import Group
from triage.domain.tickets import Ticket
from triage.memory.ticket_index import get_lookup_keys
from triage.runtime.context import RunContext

_MIN_LITERAL_TERMS = 3
_FINGERPRINT = re.compile(r"[0-9a-f]{4,16}")
# Matches: 42, #42, ENG-42, https://github.com/acme/shop/issues/42
_TICKET = re.compile(r"#?[0-9]{1,9}|[A-Za-z][A-Za-z0-9_]*-[0-9]{1,9}|(?:https?|file)://\S+")


@dataclass(frozen=True)
class ErrorSelector:
    text: str  # redacted, as the events are
    ticket: Ticket | None = None
    ticket_keys: frozenset[str] = frozenset()

    def has_key(self, key: str) -> bool:
        if self.ticket:
            return key in self.ticket_keys
        prefix = self.text.lower()
        return bool(_FINGERPRINT.fullmatch(prefix)) and key.startswith(prefix)

    def select_groups(self, groups: list[Group]) -> list[Group]:
        """Return the `groups` that match. Each strategy is tried only if the more precise ones match nothing."""
        matches = [group for group in groups if any(map(self.has_key, get_lookup_keys(group)))]
        if self.ticket:
            return matches
        terms = self.text.casefold().split()
        return (
            matches
            or [group for group in groups if _has_all_terms(group.title, terms)]
            or _match_by_sample(groups, terms)
            or self._match_by_fingerprint(groups)
            or _match_by_sample(groups, _strip_values(terms))
        )

    def _match_by_fingerprint(self, groups: list[Group]) -> list[Group]:
        """Match by the text's fingerprint, because a pasted event has different IDs and timestamps from the samples."""
        keys: set[str] = set()
        for service in {group.service for group in groups}:
            keys.update(logs.compute_sample_keys(self.text, service))
        return [group for group in groups if not keys.isdisjoint(get_lookup_keys(group))]


def parse_selector(text: str, run: RunContext) -> ErrorSelector:
    """Parse `text`. A number is a ticket if that ticket exists, and otherwise a search term or fingerprint prefix."""
    ticket_index = run.ticket_index
    ticket = ticket_index.fetch_ticket(text) if _TICKET.fullmatch(text) else None
    if ticket is None:
        return ErrorSelector(run.redact(text))
    indexed_ticket = ticket_index.entries.get(ticket.id)
    matched = {key for key, owner in ticket_index.stored.matches.items() if owner == ticket.id}
    return ErrorSelector(text, ticket, frozenset(matched | indexed_ticket.keys if indexed_ticket else matched))


def _has_all_terms(text: str, terms: list[str]) -> bool:
    text = text.casefold()
    return bool(terms) and all(term in text for term in terms)


def _match_by_sample(groups: list[Group], terms: list[str]) -> list[Group]:
    matches = []
    for group in groups:
        samples = (*group.samples, *(variant.sample for variant in group.variants.values()))
        if any(_has_all_terms(sample, terms) for sample in samples):
            matches.append(group)
    return matches


def _strip_values(terms: list[str]) -> list[str]:
    """Return the `terms` without digits, which a group's events share, or [] if too few remain."""
    literal_text = " ".join(term for term in terms if not re.search(r"\d", term))
    literal_terms = re.findall(r"\w+", literal_text)
    return literal_terms if len(literal_terms) >= _MIN_LITERAL_TERMS else []
