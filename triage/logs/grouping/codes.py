"""Finds the status and error codes that distinguish one error message from another."""

import errno
import re
from http import HTTPStatus

_FAILURE_STATUSES = {str(status.value): status.phrase.split()[0] for status in HTTPStatus if status >= 400}
_REASON_PHRASES = "|".join(sorted({*_FAILURE_STATUSES.values(), "Server", "Client"}))
# Each alternative ends with its number.
CODE_PATTERN = re.compile(
    rf"""\b (?=[\dCDEGHOPRSceghrs]) (?:
        (?: (?i:errno|sqlstate|exit\ (?:code|status)|err(?:or)?[ _]?code) ["':= \[]{{1,4}} | ORA- )
        (?P<named>[\dA-Z]{{1,5}}) \b                                                        # exit code 137
      | (?: (?i:(?:http_?)?status(?:[ _]?code)?|http(?:/[\d.]++)?|code|error|returned|responded(?:\ with)?|response|got)
            ["':= (\[]{{1,4}}
          | (?:GET|POST|PUT|PATCH|DELETE) \ /\S{{0,999}}+ \ (?:->\ )? )
        (?P<status>\d{{3}}) (?!\w|[.-]\w|\ (?:ms|bytes|rows))                               # upstream returned 502
      | (?<![\w.:-]) (?P<phrase>\d{{3}}) (?=:?\ \(?(?:{_REASON_PHRASES})\b(?!/))                       # 403 Forbidden
    )""",
    re.VERBOSE,
)
_SYSTEM_CODES = frozenset({*errno.errorcode.values(), "ENOTFOUND", "EAI_AGAIN"})
_NAMED_CODE = re.compile(
    r"""(?<![\w'"/.-]) (?P<system>E[A-Z_]{2,14}) (?![\w'"/])                # connect ECONNREFUSED
    | ^ (?:\d\d?\ )? \[? (?P<first>[A-Z]{2,}(?:_[A-Z]+)+) \]? (?=:|$|\ -|(?<=\]))   # CARD_DECLINED: no funds
    | \b (?i:err(?:or)?[ _]?code|code) ["']? \ ?[=:]\ ? ["']?
      (?P<labelled>[a-z]+(?:_[a-z]+)+|[A-Z]+(?:_[A-Z]+)+|(?:[A-Z][a-z]+){2,}) \b    # code=card_declined
    | error\ occurred\ \( (?P<aws>[A-Za-z.]+) \)
    """,
    re.VERBOSE,
)


def find_code_ends(message: str) -> set[int]:
    """Return the end offsets of the codes in `message` that must not be masked."""
    return {match.end() for match in CODE_PATTERN.finditer(message) if match["named"] or _get_code(match)[0] in "45"}


def extract_exception_codes(message: str) -> list[str]:
    """Return the status codes and named codes in an exception `message`, excluding ambiguous values."""
    codes = []
    for match in CODE_PATTERN.finditer(message):
        if not match["named"] and _get_code(match) in _FAILURE_STATUSES and not match[0].lower().startswith("got"):
            codes.append(_get_code(match))
    for match in _NAMED_CODE.finditer(message):
        if not match["system"] or match["system"] in _SYSTEM_CODES:
            codes.append(_get_code(match))
    return list(dict.fromkeys(codes))


def _get_code(match: re.Match[str]) -> str:
    return match[match.lastindex or 0]
