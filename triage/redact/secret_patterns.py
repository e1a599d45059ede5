"""Finds sensitive values by pattern, without a key: credentials, passwords in URLs and commands, and personal data."""

import ipaddress
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import re2

from triage.redact.key_value_syntax import Span
from triage.redact.keys import KeySensitivity
from triage.redact.value_classifier import is_quoted_secret

# Matches the rest of a PEM block, even if it is truncated, escaped, or split into string literals.
_PRIVATE_KEY = (
    r"[A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,6}-----"
    r"(?:[\s\"',+]|\\[nr]|[\w-]{1,12}: \S{1,80}+)*+"  # line breaks and headers
    r"[\w+/=]{16}(?:[\w+/=\s\"',]|\\[nr/]|(?<=\n)-(?!--))*+"
    r"(?:-----END [A-Z ]{1,40}-----)?"
)
_JWT_AFTER_START = r"[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*+"
# Matches an issuer's prefix, such as `session_` or `shop-v3-`.
_JWT_PREFIX = (
    r"(?:(?!(?<=\\)(?:[nrt]|u00[2-7][0-9A-Fa-f])|(?<=%)[0-7][0-9A-Fa-f])"  # not inside an escape, such as \n or %3D
    r"(?>[\w-]*?[_-](?=eyJ)))??"  # atomic, so that a long word is scanned only once
)


class _CredentialPattern(NamedTuple):
    """A pattern that is a credential in any context."""

    kind: str
    start: str  # a pattern, which is also the prefilter hint
    rest: str
    prefix: str = ""  # a pattern for the part of the credential that may precede `start`


_CREDENTIALS = (
    _CredentialPattern("a private key", "-----BEGIN ", _PRIVATE_KEY),
    # An installation token is ghs_APPID_JWT.
    _CredentialPattern("a GitHub token", "gh[pousr]_", rf"\d++_eyJ{_JWT_AFTER_START}|[A-Za-z0-9]{{30,}}+"),
    _CredentialPattern("a JWT", "eyJ", _JWT_AFTER_START, _JWT_PREFIX),
    _CredentialPattern("a GitHub token", "github_pat_", r"\w{30,}+"),
    _CredentialPattern("a GitLab token", "gl(?:pat|dt|rt|ptt)-", r"[\w-]{20,}+"),
    _CredentialPattern("an AWS key", "AKIA|ASIA", r"(?![A-Z0-9]{9}EXAMPLE)[A-Z0-9]{16}\b"),
    _CredentialPattern("a model provider's key", "sk-", r"(?:ant|proj|or|svcacct)-[\w-]{20,}+|[A-Za-z0-9]{32,}+"),
    _CredentialPattern("a model provider's key", "hf_", "[A-Za-z0-9]{30,}+"),
    _CredentialPattern("a Stripe key", "(?:[sr]k_(?:live|test)|whsec)_", "[A-Za-z0-9]{16,}+"),
    _CredentialPattern("a Slack token", "(?:xox[abeprs]|xapp)-", r"\d[\w-]{10,}+"),
    _CredentialPattern("a Google key", "AIza", r"[\w-]{35}"),
    _CredentialPattern("a Google key", r"ya29\.|GOCSPX-", r"[\w-]{20,}+"),
    _CredentialPattern(
        "a service's token",
        r"lin_api_|lin_oauth_|sntry[su]_|glsa_|glc_|npm_|pypi-AgE|dop_v1_|shpat_|ATATT|NRAK-|hvs\.",
        r"(?=[\w+/=-]{0,60}\d)[\w+/=-]{26,}+",
    ),
    _CredentialPattern("a service's token", r"SG\.", r"[\w-]{16,}+\.[\w-]{16,}+"),
    _CredentialPattern(
        "a webhook URL",
        r"hooks\.slack\.com/(?:services|workflows|triggers)|discord(?:app)?\.com/api/webhooks"
        r"|webhook\.office\.com/webhookb2",
        r"/[\w/@-]{24,}+",
    ),
)
# Matches the separator between a command's arguments, in a shell command line or in an argument list.
_ARGUMENT_SEPARATOR = r"""(?:\\?["'])?,?[ ](?:\\?["'])?"""
_ARGUMENT = r"""(?P<value>(?:(?!\\?["'])\S)++)"""


@dataclass(frozen=True)
class _Rule:
    """A redaction pattern. If it has a group named `value`, only that group is redacted."""

    hint: str  # an RE2 pattern that occurs in every match
    pattern: str  # verbose
    is_valid: Callable[[re.Match[str]], bool] = bool


def _is_password(match: re.Match[str]) -> bool:
    return is_quoted_secret(match["value"], KeySensitivity.PASSWORD) and not re.fullmatch(r"\$[A-Z_]+", match["value"])


def _is_card_number(match: re.Match[str]) -> bool:
    """Return whether the digits of `match` pass the Luhn check."""
    digits = [int(digit) for digit in reversed(match[0]) if digit.isdigit()]
    doubled = [sum(divmod(2 * digit, 10)) for digit in digits[1::2]]
    return (sum(digits[::2]) + sum(doubled)) % 10 == 0


def _is_personal_ip_address(match: re.Match[str]) -> bool:
    try:
        address = ipaddress.ip_address(match[0])
    except ValueError:
        return False
    return not (address.is_loopback or address.is_unspecified) and any(map(str.isdigit, match[0]))


_SECRET_RULES = (
    # postgres://app:PASSWORD@db, but not https://host:8080/users/@me
    _Rule("://", r"""://[^\s:/@]{0,200}+:(?!\d{1,5}/)(?P<value>[^\s"']{1,200})@""", _is_password),
    # https://TOKEN@github.com
    _Rule("://", r"://(?P<value>[\w-]{20,200}+)@"),
    # Go's app:PASSWORD@tcp(db:3306)/shop
    _Rule(r"@(tcp|unix)", r"""(?<![\w.-])[\w.-]{1,64}+:(?P<value>[^\s"']{1,200})@(?:tcp[46]?|unix)\(""", _is_password),
    # jdbc:oracle:thin:app/PASSWORD@db
    _Rule("oracle:", r"oracle:\w+:\w+/(?P<value>[^\s@]{1,200})@", _is_password),
    # CREATE USER app IDENTIFIED BY 'PASSWORD'
    _Rule("IDENTIFIED|identified", r"(?i:identified[ ](?:with[ ]\w+[ ])?by)[ ]\\?'(?P<value>[^'\\]+)", _is_password),
    # mysqldump -u root -pPASSWORD
    _Rule("mysql|mariadb", rf"""\b(?:mysql|mariadb)[^\n]{{0,300}}?[ "']-p["']?{_ARGUMENT}""", _is_password),
    # sshpass -p PASSWORD, docker login -p PASSWORD, redis-cli -a PASSWORD
    _Rule(
        "sshpass|login|mongo|redis-cli|sqlcmd|ldap",
        rf"""\b(?: (?:sshpass|mongo\w*|(?:docker|podman|az|oc|registry){_ARGUMENT_SEPARATOR}login)
                   [^\n]{{0,300}}? [ "']-p
                 | redis-cli [^\n]{{0,300}}? [ "']-a
                 | sqlcmd [^\n]{{0,300}}? [ "']-P
                 | ldap\w+ [^\n]{{0,300}}? [ "']-w
             ) {_ARGUMENT_SEPARATOR} {_ARGUMENT}""",
        _is_password,
    ),
    # curl -u app:PASSWORD
    _Rule(
        "curl", rf"""\bcurl[^\n]{{0,300}}?[ "'](?:-u|--user){_ARGUMENT_SEPARATOR}[^\s:"']*:{_ARGUMENT}""", _is_password
    ),
    # Bearer TOKEN, but not "Bearer authentication"
    _Rule(
        "earer |Basic ",
        r"""\b(?:[Bb]earer|Basic)[ ] (?=[\w.~+/-]{0,200}?(?:[\d=]|[a-z][A-Z]))
            (?P<value>[\w.~+/-]{8,}+=*+) (?![\w/(\[])""",
    ),
)
_PERSONAL_RULES = (
    # ada@example.com, but not git@github.com or logo@2x.png
    _Rule(
        "@|%40",
        r"""(?<![\w.%+-]) (?!git@) (?:[\w.+-]|%(?!40)){1,64}+ (?:@|%40) (?!\dx\.)
            (?:[\w-]{1,63}+\.){1,8} [^\W\d_]{2,24}+ (?![\w(])""",
    ),
    # 4111 1111 1111 1111
    _Rule(
        r"\p{Nd}{4}[ -]?\p{Nd}{4}",
        r"""(?<![\w.-])
            (?: [2-6]\d{3}([ -]?)\d{4}\1\d{4}\1\d{4} | 3[47]\d\d([ -]?)\d{6}\2\d{5} )
            (?![\w-]|\.\d)""",
        _is_card_number,
    ),
    # 203.0.113.7, but not shop-1.2.3.4.jar, version 1.2.3.4 or rack (2.2.6.4) lib/rack.rb
    _Rule(
        r"\.\d+\.\d+\.\d",
        r"(?<![\w.])(?<![A-Za-z]-)(?<!ersion[= ])(?<!==) \d{1,3}(?:\.\d{1,3}){3} (?![\w]|\.\w|\)[ ]lib/)",
        _is_personal_ip_address,
    ),
    # 2001:db8::8a2e:370:7334
    _Rule("[0-9a-fA-F]{4}:", r"(?<![\w:.])[0-9a-fA-F]{4}:[0-9a-fA-F:]{2,34}(?<!:)(?![\w])", _is_personal_ip_address),
)


class _PrefilteredRules[Rule]:
    """Prefilters rules by searching for all of their hints in one pass, since most texts contain none."""

    def __init__(self, rules: Sequence[Rule], hints: Sequence[str]) -> None:
        self._rules = rules
        self._hints = re2.Set.SearchSet()
        for hint in hints:
            self._hints.Add(hint)
        self._hints.Compile()

    def select_rules(self, text: str) -> list[Rule]:
        indexes = self._hints.Match(text.encode(errors="replace")) or ()
        return [self._rules[index] for index in sorted(indexes)]


_CREDENTIAL_PREFILTER = _PrefilteredRules(_CREDENTIALS, [credential.start for credential in _CREDENTIALS])
_SECRET_PREFILTER = _PrefilteredRules(_SECRET_RULES, [rule.hint for rule in _SECRET_RULES])
_PERSONAL_PREFILTER = _PrefilteredRules(_PERSONAL_RULES, [rule.hint for rule in _PERSONAL_RULES])


def find_secrets_by_pattern(text: str) -> Iterator[Span]:
    for _, match in find_credentials(text):
        yield match.span()
    yield from _find_spans(_SECRET_PREFILTER, text)


def find_personal_data(text: str) -> Iterator[Span]:
    return _find_spans(_PERSONAL_PREFILTER, text)


def _find_spans(rules: _PrefilteredRules[_Rule], text: str) -> Iterator[Span]:
    for rule in rules.select_rules(text):
        pattern = _compile_pattern(rule.pattern, re.VERBOSE)
        for match in filter(rule.is_valid, pattern.finditer(text)):
            yield match.span(pattern.groupindex.get("value", 0))


def find_credentials(text: str) -> Iterator[tuple[str, re.Match[str]]]:
    """Yield the kind and the match of each credential in `text` that has a known pattern."""
    for kind, start, rest, prefix in _CREDENTIAL_PREFILTER.select_rules(text):
        for match in _compile_pattern(
            rf"(?:(?<![\w-])|(?<=\\n)|(?=-----BEGIN )){prefix}(?:{start})(?:{rest})"
        ).finditer(text):
            yield kind, match


@cache
def _compile_pattern(pattern: str, flags: int = 0) -> re.Pattern[str]:
    """Compile `pattern` on first use, since most texts need few of the patterns."""
    return re.compile(pattern, flags)
