"""Splits a message into constant tokens and variable values.

A failure (a warning or an error) is masked conservatively, since masking can hide a distinct bug, and keeps its codes
and its route. A message of any lower level is masked aggressively.
"""

import re
from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import NamedTuple

from triage.logs.grouping import mask_patterns
from triage.logs.grouping.codes import CODE_PATTERN, find_code_ends
from triage.logs.grouping.ids import NAME_WITH_DIGITS

WILDCARD = "<*>"
MAX_MESSAGE_LENGTH = 2000  # characters used for grouping

_LETTER = r"\w\u00c0-\u052f$/~%+\\"  # with the alphabets that put spaces between words
_PHRASE_MASK_NAMES = {f"phrase{index}": mask.name for index, mask in enumerate(mask_patterns.PHRASE_MASKS)}
_ANY_PHRASE = "|".join(
    f"(?P<{group}>{mask.pattern})" for group, mask in zip(_PHRASE_MASK_NAMES, mask_patterns.PHRASE_MASKS, strict=True)
)
_TOKEN = re.compile(
    rf"""(?![ ,=()\[\]"']) (?:
        (?![a-z_]++[ ,=]) (?:{_ANY_PHRASE})                                 # none begins with a plain word
      | (?: \b[a-z]{{2,12}}://[^\s"'<>)\]/?]*+ | (?=/\w) )                  # https://example.com/orders/17?page=2
        (?P<path> (?:/[^\s"'<>()\[\]?,;:]*+)? ) (?:\?[^\s"']*+)?
      | (?!/\ ) [{_LETTER}] (?:[.@-]*+[{_LETTER}])*+                        # a word
      | [^\x00-\u052f]++                                                    # a run of a script that has no spaces
    )""",
    re.VERBOSE | re.ASCII,
)
_NUMBER = re.compile("[0-9]+")
_LONG_HEX = re.compile(r"\b[0-9a-f]{16,}+\b")
_ESCAPED_QUOTE = re.compile(r'\\{1,7}+"')  # up to three times over
_EMPTY_VALUE = re.compile(r"""(?<=\w=)(?:""|''|\{\}|\[\]|\(\))""")
_REPEATED = re.compile(r"^((?:(?!<\*>).*\n){1,3}<\*>\n)\1+", re.MULTILINE)
_ROUTE = re.compile(
    r"""/ (?! (?:var|tmp|srv|home|usr|opt|etc|mnt|app|data|dev|proc|run|s?bin|lib|sys|boot|root|scratch
                |Users|System|Library|Applications|Volumes) / )
    [^.]++ \.? $""",
    re.VERBOSE,
)
_FILE_SYSTEM_ERROR = re.compile(r"(?i:no such file|(?:not|is) a directory|read-only file system|file exists)|ENOENT")
_SOURCE_FILE = re.compile(r"(?<=/)[A-Za-z_-]++\.(?:py|[cm]?[jt]sx?|java|kt|scala|go|e?rb|cs|php|rs|c|cc|cpp|h)$")


class MessageToken(NamedTuple):
    start: int
    end: int
    text: str  # WILDCARD for a value
    mask: str | None = None  # the name of the mask that matched


def normalize_message(message: str, failure: bool) -> str:
    """Return the prefix of `message` that is used for grouping, with quotes unescaped if it is a `failure`."""
    message = message[:MAX_MESSAGE_LENGTH]
    return _ESCAPED_QUOTE.sub('"', message) if failure else message


def get_message_tokens(message: str, failure: bool) -> tuple[str, ...]:
    """Return the normalized tokens by which `message` is grouped."""
    message = normalize_message(message, failure)
    if not (failure and CODE_PATTERN.search(message)):
        # No mask depends on the value of a number or hex id, so normalizing them raises the cache hit rate.
        message = _NUMBER.sub("0", _LONG_HEX.sub("0a0a0a0a0a0a0a0a", message))
    return _compute_message_tokens(message, failure)


@lru_cache(maxsize=4096)
def _compute_message_tokens(message: str, failure: bool) -> tuple[str, ...]:
    if not failure:
        message = _EMPTY_VALUE.sub("0", message)  # otherwise an empty value would produce no wildcard
    parts = [WILDCARD]  # values before the first constant token are usually the rest of a header
    for _, _, token, _ in tokenize_message(message, failure):
        if token[0] == "/":
            parts += re.findall("/[^/]+", token)
        elif parts[-1] != WILDCARD:
            parts.append(token)
        elif token != WILDCARD:
            parts.append(singularize(token))
    return tuple(parts[1:]) if failure else collapse_repeats(tuple(parts[1:]))


def collapse_repeats(parts: tuple[str, ...]) -> tuple[str, ...]:
    """Return `parts` with a repeated sequence, such as "port <*> port <*>", collapsed to one occurrence."""
    if parts.count(WILDCARD) < 2:
        return parts
    return tuple(_REPEATED.sub(r"\1", "".join(f"{part}\n" for part in parts)).split("\n")[:-1])


def singularize(token: str) -> str:
    """Return `token` without a plural "s", so that "1 item" and "2 items" match."""
    return token.removesuffix("s") or token


def mask_message(message: str, extra_tokens: Collection[str] = (), failure: bool = True) -> str:
    """Return `message` with its values and `extra_tokens` replaced by wildcards."""
    message = normalize_message(message, failure)
    parts, position = [], 0
    for start, end, token, _ in tokenize_message(message, failure):
        if token[0] == "/":
            host = "" if message[start] == "/" else WILDCARD
            token = host + "/".join(
                WILDCARD if f"/{segment}" in extra_tokens else segment for segment in token.split("/")
            )
        elif token in extra_tokens or singularize(token) in extra_tokens:
            token = WILDCARD
        elif token != WILDCARD and NAME_WITH_DIGITS.fullmatch(message, start, end):
            token = message[start:end]
        parts += [message[position:start], token]
        position = end
    return re.sub(r"-?<\*>(?:[ :,.-]{1,2}<\*>)+", WILDCARD, "".join(parts) + message[position:])


def tokenize_message(message: str, failure: bool) -> Iterator[MessageToken]:
    """Yield each token of `message`, with the name of the mask that matched it, if any."""
    code_ends = find_code_ends(message) if failure else ()
    context_masks = mask_patterns.find_context_masks(message, failure)
    for match in _TOKEN.finditer(message):
        start, end = match.span()
        if end in code_ends:
            yield MessageToken(start, end, match[0])
        elif match.lastgroup == "path":
            token = _normalize_path(match["path"], message) if failure else WILDCARD
            yield MessageToken(start, end, token, "path" if token == WILDCARD else None)
        elif mask := _PHRASE_MASK_NAMES.get(match.lastgroup or "") or context_masks.get(start):
            yield MessageToken(start, end, WILDCARD, mask)
        else:
            yield MessageToken(start, end, *_normalize_token(match[0], failure))


def _normalize_path(path: str, message: str) -> str:
    """Return a route with its ids masked, a source file's name, or a wildcard for any other `path`."""
    if _ROUTE.match(path) and not _FILE_SYSTEM_ERROR.search(message):
        segments = path.rstrip(".").split("/")
        return "/".join("v*" if re.fullmatch(r"v\d+", part) else _normalize_token(part, True)[0] for part in segments)
    match = _SOURCE_FILE.search(path)
    return _normalize_token(match[0], True)[0] if match else WILDCARD


@lru_cache(maxsize=16384)
def _normalize_token(token: str, failure: bool) -> tuple[str, str | None]:
    """Return the normalized form of `token`, and the name of the mask that matched it, if any."""
    if mask := mask_patterns.find_token_mask(token, failure):
        return WILDCARD, mask
    if NAME_WITH_DIGITS.fullmatch(token):
        return _NUMBER.sub("", token), None
    return token.replace("\\\\", "\\"), None
