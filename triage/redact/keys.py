"""Classifies a key by its name, in any naming style, as having a secret value, a personal value or neither."""

import re
from enum import Enum
from functools import lru_cache


class KeySensitivity(Enum):
    """The kind of sensitive value that a key indicates."""

    PASSWORD = "a password, which may look like any word"
    SECRET = "a secret that a machine made"
    MAYBE_SECRET = "a secret only if the value looks random"
    PERSONAL = "a part of a person's name, or how to reach them"
    MAYBE_PERSONAL = "personal only if the value looks like a whole name"


# Every sensitive key contains one of these, and few other words do. It is matched against lower-case text.
SENSITIVE_STEMS = re.compile(
    r"pass|pw|secret|token|key|cred|auth|sess|sig|cookie|cv[vc]|ssn|otp|jwt|pin\b|salt"
    r"|name|phone|mobile|street|address|birth|dob|iban|user|customer"
)
# Terms that applications use for their users.
USER_ROLES = (
    "user|customer|buyer|recipient|holder|contact|patient|employee|member|guest|person|profile|billing|shipping"
)

_PASSWORD_SUFFIXES = ("password", "passwords", "passwd", "passphrase", "passcode")
_PASSWORD_TERMS = {"pass", "pwd", "pw", "cvv", "cvc", "ssn", "otp", "totp"}
_SECRET_SUFFIXES = ("secret", "token", "credential", "credentials", "signature", "sessionid", "sessid", "authorization")
_MAYBE_SECRET_TERMS = {"auth", "jwt", "salt", "secrets", "tokens", "session", "sig", "creds", "cookie", "pin"}
# The terms before `key` in the name of a secret key: apiKey, SECRET_KEY_BASE.
_SECRET_KEYS = re.compile(
    r"(api|access|secret|private|app|account|signing|license|application|encryption|master|auth|session|hmac)keys?$"
)
# The terms before `key` in the name of a lookup key. Any other, as in STRIPE_KEY, may be secret.
_LOOKUP_KEYS = {
    *("primary", "foreign", "unique", "sort", "partition", "range", "row", "hash", "index", "duplicate", "missing"),
    *("cache", "redis", "lock", "object", "s3", "file", "storage", "routing", "idempotency", "message", "dedup"),
    *("public", "publishable", "project", "issue", "group", "config", "translation", "tag", "parameter", "map"),
}
# These may follow the sensitive term: password_confirmation, TOKEN_B64.
_IGNORED_SUFFIXES = {
    *("confirmation", "confirm", "again", "repeat", "new", "old", "current", "hash", "digest", "encrypted"),
    *("value", "raw", "plain", "text", "string", "base", "b", "hex", "pem", "prod", "production", "live", "v"),
}
# With one of these prefixes, the value is a count or a flag: MAX_TOKEN, has_password.
_COUNT_AND_FLAG_PREFIXES = {"max", "min", "num", "n", "total", "is", "has", "use", "with", "require", "allow", "show"}
# Matches the joined words of: firstName  customer_name  user.full_name  phone_number  shipping_address  dateOfBirth
_PERSONAL = re.compile(
    rf"""(?: (?:first|last|full|given|family|middle|maiden|legal|real|sur|nick) name
           | (?!user|member|profile)(?:{USER_ROLES}) name
           | (?:phone|mobile) (?:number|no)?
           | street (?:name|address)? | addressline | (?:home|postal|billing|shipping|delivery) address
           | birth (?:date|day)? | ^dob | ^iban
         )$""",
    re.VERBOSE,
)
_MAYBE_PERSONAL = re.compile(r"^name$|(display|account|owner|sender|card|user|member|profile)name$|(user|customer)$")
_TERM = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")


def split_identifier(name: str) -> list[str]:
    """Split `name`, in any naming style, into words and numbers: XApiKey2 gives X, Api, Key and 2."""
    return _TERM.findall(name)


@lru_cache(maxsize=4096)
def classify_key(key: str) -> KeySensitivity | None:
    """Return the sensitivity of `key`, or None. Its last term decides: `token_type` and `password_file` give None."""
    terms = [term.lower() for term in split_identifier(key.rpartition(".")[2] if _is_self_attribute(key) else key)]
    terms = _strip_suffixes(terms)
    if not terms or (len(terms) > 1 and terms[0] in _COUNT_AND_FLAG_PREFIXES):
        return None
    last_term, joined = terms[-1], "".join(terms)
    if last_term in _PASSWORD_TERMS or joined.endswith(_PASSWORD_SUFFIXES):
        return KeySensitivity.PASSWORD
    if joined.endswith(_SECRET_SUFFIXES) or _SECRET_KEYS.search(joined):
        return KeySensitivity.SECRET
    if last_term == "key" and len(terms) > 1 and not _is_lookup_key(terms):
        return KeySensitivity.MAYBE_SECRET
    if last_term in _MAYBE_SECRET_TERMS:
        return KeySensitivity.MAYBE_SECRET
    if _PERSONAL.search(joined):
        return KeySensitivity.PERSONAL
    return KeySensitivity.MAYBE_PERSONAL if _MAYBE_PERSONAL.search(joined) else None


def _is_self_attribute(key: str) -> bool:
    """Return whether only the part of `key` after the last dot is its name, as in `self.key` and unlike `api.key`."""
    return key.startswith(("self.", "this."))


def _strip_suffixes(terms: list[str]) -> list[str]:
    while terms and (terms[-1] in _IGNORED_SUFFIXES or terms[-1].isdigit()):
        terms = terms[:-1]
    return terms


def _is_lookup_key(terms: list[str]) -> bool:
    return terms[-2] in _LOOKUP_KEYS or "".join(terms[-3:-1]) in _LOOKUP_KEYS
