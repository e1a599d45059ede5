"""Distinguishes a secret from other values of a sensitive key: code, a placeholder, a setting or a sentence."""

import re

from triage.redact.keys import KeySensitivity, classify_key, split_identifier

MIN_RANDOM_LENGTH = 8  # characters
MAX_WORD_LENGTH = 15  # a longer run of lower-case letters is not a word
MIN_MEAN_WORD_LENGTH = 2.5  # a token whose words are shorter than this on average is random

_HARMLESS_VALUES = frozenset(
    """
    none null nil true false undefined yes no on off redacted filtered hidden masked
    str string int number bytes any bool boolean text optional required include omit same-origin basic bearer
    await new return raise throw pass yield lambda function async not typeof
    missing invalid expired empty wrong incorrect unknown denied failed error cannot unable must is too
    connection context timeout
    """.split()  # noqa: SIM905
)
# Matches each of: ***  %s  %(name)s  ${DB_PASSWORD}  {{ secrets.KEY }}  {token}  #{token}  <your key>  [FILTERED]
_PLACEHOLDER = re.compile(
    r"""[*•]+ | \.\.\. | … | %(\(\w+\))?[sdvq] | \?
      | \$?\{\{.* | \$\{[A-Za-z_]\w*(:[-?]?[^}]*)?\}? | \$\(.*
      | [$\#]?\{([A-Za-z_][A-Za-z_.]*([\[(].*)?|\d?)\}?
      | <[A-Za-z _-]+>? | \[(?i:redacted|filtered|hidden|masked)\]?
    """,
    re.VERBOSE,
)
# Matches the start of: self.db.password  getToken(  $user->secret  &cfg.Key  env::var(  request?.headers[
_EXPRESSION = re.compile(
    r"""(?P<sigil>[$@&*!:(]*)
        (?P<names>[A-Za-z_]\w*(?:(?:[?&]?\.|->|::)[A-Za-z_]\w*)*)
        (?:[!?]?(?P<bracket>[(\[<]).*|[!?]?)
    """,
    re.VERBOSE,
)
# Matches: This field is required.   and: is too short
_VALIDATION_MESSAGE = re.compile(r"[A-Z][a-z]+( \S+){2,}\.|(is|can't|must|doesn't|does not|should|has) \w.*")
# Matches: Bearer ${token}   and: #{user}:#{password}
_TEMPLATE = re.compile(r"([A-Z][a-z]+ )?(?:[$#]?\{([A-Za-z_][^{}]*|\d?)\}|%s|\[redacted\]|[: ])*+")
# The quote that ends a string, as in "token=" + token, looks like one that opens a value.
_STRING_CONCATENATION = re.compile(r" ?[+,)%.]( |$)|\s*$")


def is_quoted_secret(value: str, sensitivity: KeySensitivity) -> bool:
    """Return whether the quoted `value` of a key with this `sensitivity` is a secret."""
    if _is_harmless(value) or _STRING_CONCATENATION.match(value) or _VALIDATION_MESSAGE.fullmatch(value):
        return False
    if _TEMPLATE.fullmatch(value) and not _has_random_token(value):
        return False
    if sensitivity is KeySensitivity.MAYBE_PERSONAL:
        return is_full_name(value)
    return sensitivity is not KeySensitivity.MAYBE_SECRET or is_random_looking(value)


def is_unquoted_secret(value: str, sensitivity: KeySensitivity, separator: str, rest_of_line: str) -> bool:
    """Return whether the unquoted `value` is a secret. `separator` is the text between its key and it."""
    if _is_harmless(value) or not any(map(str.isalnum, value)):
        return False
    if sensitivity is KeySensitivity.MAYBE_SECRET and not is_random_looking(value):
        return False
    if sensitivity is KeySensitivity.MAYBE_PERSONAL:
        return separator in ("=", ":") and is_full_name(value)
    expression = _EXPRESSION.fullmatch(value)
    if expression and not _has_random_token(value):
        if _is_code_expression(expression, separator, rest_of_line):
            return False
        if not expression["sigil"] and not expression["bracket"] and not re.search(r"\d", value):
            return _is_alphabetic_secret(value, sensitivity, separator, rest_of_line)
    # A short number after a colon is usually a line number or a count.
    return sensitivity is KeySensitivity.PASSWORD or separator == "=" or len(value) > 5


def is_field_name(value: str) -> bool:
    """Return whether `value` could be the next name in a list of field names, rather than a field's value."""
    return bool(re.fullmatch(r"[A-Za-z_][A-Za-z_ .-]*", value)) and not _is_random_token(value)


def is_full_name(value: str) -> bool:
    """Return whether `value` has the form of a full name: Ada Lovelace, Jean-Luc de Wit."""
    words = value.split(" ")
    if not 2 <= len(words) <= 4 or not all(re.fullmatch(r"[^\W\d_]+(['’.-][^\W\d_]*)*", word) for word in words):
        return False
    return all(word[0].isupper() and not word.isupper() for word in (words[0], words[-1]))


def is_random_looking(value: str) -> bool:
    if len(value) < MIN_RANDOM_LENGTH or re.search(r"\s|^[./~]|://", value):
        return False
    has_letters_and_digits = re.search(r"\d", value) and re.search(r"[A-Za-z]", value)
    return bool(has_letters_and_digits) or _is_random_token(value)


def _is_harmless(value: str) -> bool:
    if value.lower().rstrip(":.") in _HARMLESS_VALUES:
        return True
    return bool(_PLACEHOLDER.fullmatch(value)) and not _has_random_token(value)


def _has_random_token(value: str) -> bool:
    return any(map(_is_random_token, re.findall(r"\w+", value)))


def _is_random_token(token: str) -> bool:
    terms = split_identifier(token)
    if any(len(term) > MAX_WORD_LENGTH for term in terms):
        return True
    return len(terms) >= 4 and len(token) / len(terms) < MIN_MEAN_WORD_LENGTH


def _is_sensitive_name(variable: str) -> bool:
    return classify_key(variable) not in (None, KeySensitivity.MAYBE_PERSONAL)


def _is_code_expression(expression: re.Match[str], separator: str, rest_of_line: str) -> bool:
    """Return whether `expression` is a call, a lookup or a variable, and not a password that resembles one."""
    names = expression["names"]
    is_spaced = separator != separator.strip()
    if (
        _is_sensitive_name(names)
        and not re.fullmatch(r"[A-Za-z]+\d+", names)
        and (is_spaced or rest_of_line[:1] in ",);")
    ):
        return True
    if expression["bracket"]:
        is_closed = {"(": ")", "[": "]", "<": ">"}[expression["bracket"]] in expression[0] + rest_of_line
        is_continued = expression[0].endswith(expression["bracket"]) and not rest_of_line.strip()
        return (is_closed or is_continued) and (is_spaced or not re.search(r"[(\[<]\d{2}", expression[0]))
    if re.match(r"(self|this|os|process|request|req|settings|config|args)(\??\.|->)", names):
        return True
    if expression["sigil"]:
        is_variable = _is_sensitive_name(names) or not names.isalnum()
        return is_variable or (is_spaced and rest_of_line[:1] in (",", ")", ";") and names.isalpha())
    return False


def _is_alphabetic_secret(word: str, sensitivity: KeySensitivity, separator: str, rest_of_line: str) -> bool:
    """Return whether an alphabetic `word` is a secret. It may be a password in a log, or a variable in code."""
    is_compound = bool(re.search(r"[._]", word))
    if sensitivity is KeySensitivity.PERSONAL and word.istitle() and not is_compound:
        return True
    # In a connection string, a semicolon is immediately followed by the next key.
    is_argument = bool(re.match(r"[,)]|;(?!\w)| ?[}|]| (or|if|and|\?\??|\+) ", rest_of_line))
    if is_argument:
        return sensitivity is KeySensitivity.PASSWORD and separator == "=" and not is_compound and len(word) > 1
    if separator == "=":
        return not ("." in word and classify_key(word))
    if sensitivity is not KeySensitivity.PASSWORD or is_compound:
        return False
    if separator == " = ":  # as in an .ini file
        return word.islower() and len(word) > 5 and not rest_of_line.strip()
    return word.islower() or separator.strip() != ":"
