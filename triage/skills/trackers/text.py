"""Text parsing shared by all trackers: references, search terms, markers and closing reasons."""

import re
from collections.abc import Sequence

MARKER = "sweny:v"
BOT_NAME = "sweny"  # in every marker and every command
COMMAND_PREFIX = re.compile(r"/(?P<name>swe+n+e?y|swney)[:,]?(?!\S)", re.IGNORECASE)  # "/sweny", or a common typo
MAX_TERMS = 6  # with MAX_TERM_LENGTH, within every service's limit on a query
MAX_TERM_LENGTH = 40

_DISMISSAL = re.compile(
    r"wontdo|wontfix|notplanned|duplicate|declined|rejected|cancell?ed|notabug|invalid|(works)?asdesigned"
)


def has_marker(body: str) -> bool:
    """Return whether `body` has a marker outside a quoted reply."""
    return any(MARKER in line and not line.lstrip().startswith(">") for line in body.splitlines())


def sanitize_terms(raw_terms: Sequence[str]) -> list[str]:
    """Truncate `raw_terms`, and remove the characters that could terminate a quoted phrase."""
    terms = []
    for raw_term in raw_terms:
        term = " ".join(re.sub(r'["\\]', " ", raw_term).split())[:MAX_TERM_LENGTH]
        if re.search(r"\w", term):
            terms.append(term)
    return terms[:MAX_TERMS]


def quote_terms(raw_terms: Sequence[str]) -> str:
    """Return the sanitized terms, each in double quotes."""
    return " ".join(f'"{term}"' for term in sanitize_terms(raw_terms))


def is_dismissal(name: str) -> bool:
    """Return whether a status, a resolution or a label marks the ticket as dismissed."""
    return bool(_DISMISSAL.fullmatch(re.sub(r"[\W_]", "", name.lower())))


def is_duplicate_name(name: str) -> bool:
    """Return whether a status, a resolution or a label marks the ticket as a duplicate."""
    return name.strip().lower() == "duplicate"


def parse_reference_number(reference: str, url_prefix: str) -> int | None:
    """Parse the number in "7", "#7" or `url_prefix` followed by a number. Return None for other text."""
    pattern = rf"(?:#?|{re.escape(url_prefix)})([0-9]{{1,9}})/?(?:[?#].*)?"
    match = re.fullmatch(pattern, reference.strip(), re.IGNORECASE)
    return int(match[1]) if match else None


def parse_id_number(identifier: str) -> int:
    """Parse the number in a service's `identifier`, such as "#7" or "!8"."""
    return int(identifier.lstrip("#!"))
