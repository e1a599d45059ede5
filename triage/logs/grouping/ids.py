"""Distinguishes randomly generated ids from words and identifiers."""

import re

# Names that contain a digit but are not ids.
NAME_WITH_DIGITS = re.compile(
    r"""[A-Za-z][\w.$]*(?:Error|Exception)                                  # psycopg2.OperationalError
    | [A-Za-z][a-z]++ (?:[A-Z][a-z]++){3,} \d{1,3}+                         # loadCustomerCartItems2
    | (?:S|EC|(?i:oauth|utf-?|ipv|sha|base|sqlite|boto|psycopg|urllib|u?int|float)) \d{1,3}+ (?:\.[A-Za-z_]++)*+
    """,
    re.VERBOSE,
)
# The first or last four characters of names and codes with value-like digits. The vectorized reader keeps these.
NAME_PREFIXES = ("utf-", "UTF-", "ORA-")
NAME_SUFFIXES = ("rror", "ror.", "tion", "ion.")

MIN_ID_LENGTH = 8  # characters
MIN_UNPRONOUNCEABLE_LENGTH = 12  # a shorter word in one case may be an abbreviation
# The anomalies per letter at which a token counts as an id.
MIN_ANOMALY_RATIO = 0.36
MIN_PREFIXED_ANOMALY_RATIO = 0.3

_LONG_RUN = re.compile(f"[A-Za-z]{{{MIN_ID_LENGTH},}}")
_HEX_ID = re.compile(r"(?<![A-Za-z0-9%\\])[0-9a-f]{8}(?:(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]*+)(?![A-Za-z])")
_PREFIXED = re.compile(r"[a-z]{2,8}_(?:(?:live|test)_)?(?P<rest>[A-Za-z]{10,})")  # acct_…
_POD = re.compile(r".*[a-z]-(?:[b-df-hj-np-tv-xz]{8,10}-[a-z]{5}|[a-z]{8,10}-[b-df-hj-np-tv-xz]{5})")
_NAME_PART = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")  # get, HTTP and Response
_CAMEL_CASE_BOUNDARY = re.compile("[a-z][A-Z]")
_SHORT_WORDS = frozenset("as at be by db do fs go id if in io ip is js me ms my no of ok on or os to ui up".split())  # noqa: SIM905
# Each letter, then those that commonly follow it in the words and names of Python's standard library.
_COMMON_BIGRAMS = (
    "abcdfgiklmnprstuvwxy babceijloprsuy cacdefhiklmnoprstuy dabcdefgilmoprstu eabcdefghiklmnopqrstuvwxy fadefilorstu "
    "gaeghilmnorstu haeilorstu iabcdefglmnoprstvxz je kaeils lacdefilmnopstuy mabdeilmopstuy nabcdefgiklmnoprstuv "
    "oabcdfgiklmnoprstuvwx pacdefhiloprstuy qu rabcdefgiklmnoprstuvwy sacdefghiklmnopqrstuwy tabcdefhiklmnoprstuvwy "
    "uabcdefgilmnoprst vaeio waehinors xcefiptxy yeilmnpst zaei"
)
_RARE_BIGRAM = re.compile("|".join(f"{letters[0]}(?=[^{letters[1:]}])" for letters in _COMMON_BIGRAMS.split()))


def is_id(token: str) -> bool:
    """Return whether `token` looks randomly generated, based on its letters alone."""
    if len(token) < MIN_ID_LENGTH or token.endswith(("Error", "Exception")) or NAME_WITH_DIGITS.fullmatch(token):
        return False
    if any(map(_is_random_letters, _LONG_RUN.findall(token))) or _POD.fullmatch(token):
        return True
    prefixed = _PREFIXED.fullmatch(token)
    if prefixed and count_anomalies(prefixed["rest"]) >= max(4, len(prefixed["rest"]) * MIN_PREFIXED_ANOMALY_RATIO):
        return True
    return (
        bool(_CAMEL_CASE_BOUNDARY.search(token))
        and "." not in token
        and count_anomalies(token) >= max(5, len(token) * MIN_ANOMALY_RATIO)
    )


def has_hex_id(token: str) -> bool:
    return len(token) >= MIN_ID_LENGTH and bool(_HEX_ID.search(token))


def is_id_candidate(token: str) -> bool:
    """Return whether `token` passes the lower id threshold that applies where ids have occurred at its position."""
    if len(token) < 6 or not token.isascii() or token.endswith(("Error", "Exception")):
        return False
    if token.isupper():  # a voucher, but not ENOENT or NOT_FOUND
        return token.isalpha() and token[0] != "E" and count_anomalies(token) >= 2
    if _PREFIXED.fullmatch(token) and _CAMEL_CASE_BOUNDARY.search(token):  # names seldom mix snake case and camel case
        return count_anomalies(token) >= 1
    return count_anomalies(token) >= max(2 if _CAMEL_CASE_BOUNDARY.search(token) else 3, len(token) / 6)


def count_anomalies(token: str) -> int:
    """Count the features of `token` that are rare in identifiers: unusual bigrams and very short parts.

    A random id has about one per two letters.
    """
    count = 0
    for part in _NAME_PART.findall(token):
        lowercase = part.lower()
        if len(lowercase) > 2:
            count += _count_rare_bigrams(lowercase)
        elif lowercase not in _SHORT_WORDS:
            count += 1
    return count


def _is_random_letters(letters: str) -> bool:
    """Return whether `letters` changes case far more often than camel case does, or is unpronounceable."""
    if len(_CAMEL_CASE_BOUNDARY.findall(letters)) >= 3 and sum(map(str.isupper, letters)) * 3 > len(letters):
        return True
    if len(letters) < MIN_UNPRONOUNCEABLE_LENGTH or letters.isupper():
        return False
    lowercase = letters.lower()
    vowel_count = sum(map(lowercase.count, "aeiouy"))
    return vowel_count < 0.4 * len(lowercase) and _count_rare_bigrams(lowercase) >= max(4, len(lowercase) / 4)


def _count_rare_bigrams(lowercase: str) -> int:
    return len(_RARE_BIGRAM.findall(lowercase))
