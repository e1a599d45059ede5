"""Finds the value of a sensitive key in any key-value syntax."""

import re
from collections.abc import Iterator

from triage.redact.keys import SENSITIVE_STEMS, USER_ROLES, KeySensitivity, classify_key
from triage.redact.value_classifier import is_field_name, is_quoted_secret, is_unquoted_secret

Span = tuple[int, int]

MAX_KEY_LENGTH = 80
CONTEXT_LENGTH = 200  # characters of context that are read before a key or after a value

_KEY_END = re.compile(r"[\w-]*(?:\.[\w-]+)*")
_KEY_START = re.compile(r"[\w.-]*")  # matched on reversed text
_QUOTE = r"""(?:\\*+["'`]|"")"""  # escaped any number of times, or doubled as in CSV
_KEY_CLOSE = re.compile(r"""(?P<quote>""|\\*+["'])?\]{0,2}""")

# Matches the separator in: a=b   a: b   a => b   a -> b   a := b   a: str = b
_SEPARATOR = re.compile(
    r"""(?: :[ ][A-Za-z][\w.\[\]]{0,30}(?:[ ]\|[ ]None)? (?=[ ]=[ ]["']) )?  # a type
        (?P<sign> [ \t]*+ (?: => | :=  | =(?![=~]) | :(?!:) ) [ \t]*+ | [ ]->[ ] )
    """,
    re.VERBOSE,
)
# Matches the text between the key and its value in: {"name": "a", "value": "b"}   name="a" value="b"   Key=a,Value=b
_VALUE_LABEL = re.compile(
    rf"""[\s,;]{{1,40}} {_QUOTE}? :? \w{{0,12}}[Vv]alue {_QUOTE}? (?P<sign>[ ]?(?:=>|[:=])[ ]?)""", re.VERBOSE
)
# The same with the value first. It is matched up to the key: {"value": "b", "name": "
_VALUE_FIRST = re.compile(
    rf"""\b[Vv]alue {_QUOTE}? [ ]?(?:=>|[:=])[ ]? (?P<quote>{_QUOTE}) (?P<value>(?:(?!(?P=quote)).)+) (?P=quote)
         [\s,]+ {_QUOTE}? :? (?i:name|key) {_QUOTE}? [ ]?(?:=>|[:=])[ ]? {_QUOTE}? $""",
    re.VERBOSE,
)
_COMMA = re.compile(r",\s*+")
_ELEMENT = re.compile(r"(?: [^<>]{0,80})?>(?:<!\[CDATA\[)?(?P<value>[^<\s][^<\n]{0,400}?)(?:\]\]>)?</")
_FORM_PART = re.compile(r"\r?\n\r?\n(?P<value>[^\r\n]++)")
# Matches the text before the quote in: ["b"]  Some("b")  {"stringValue": "b"}  string(1) "b"  s:1:"b"  b'b'
_WRAPPER = re.compile(
    rf"""(?: [\[(]\s*+
           | (?:Some|String|Optional|Secret\w*)\(
           | \{{[ ]?{_QUOTE}?(?:\w*[Vv]alue|S){_QUOTE}?:[ ]?
           | \s*string\(\d+\)[ ] | ;?s:\d+:
         )*+ [bur]? (?={_QUOTE})""",
    re.VERBOSE,
)
_QUOTED = re.compile(
    r"""(?P<quote> ""(?=[^\s,;)\]}"]) | \\*+["'`] ) (?P<value> (?:(?!(?P=quote))(?:\\++.|.)){0,4000}+ ) (?P=quote)?""",
    re.VERBOSE,
)
# An unquoted value ends at a space, a quote, or a delimiter that is followed by the next key.
# A leading delimiter means an empty value only before `name=`: password=&page=2
_UNQUOTED = re.compile(
    r"""(?: [,;&] (?![A-Za-z_][\w.%\[\]-]{0,59}=) (?=[\w.%\[\]-]{1,60}[=:]) )?
        (?:(?![,;&][\w.%\[\]-]{1,60}[=:] | \\+["'nr]) [^\s"']){1,4000}+""",
    re.VERBOSE,
)
_SCHEME = re.compile(r"(?:(?i:bearer|basic|token|digest|api-?key|negotiate)|[A-Z][\w-]{2,20}(?= [\w.~+/=:-]{6})) ")
# A name or a street address can contain spaces: Ada King Lovelace, 12 Main Street, +44 20 7946 0958
_NAME_CONTINUATION = re.compile(r"(?: (?![\w.-]+[=:])[^\sa-z\"',;|=\[\](){}][^\s\"',;)}\]]*+){0,5}+")
# Matches the text before a key inside a user record: "user": {"id": 7, "
_USER_RECORD_PREFIX = re.compile(rf"(?i:{USER_ROLES})\W{{0,3}}(?::|=>?) ?\{{[^{{}}]*$")
_COOKIES = re.compile(r"""[\w.-]{1,100}=[^\n"'\\]++""")


def find_sensitive_values(text: str) -> Iterator[Span]:
    """Yield the span of every value in `text` that has a sensitive key."""
    lower = text.lower()
    # some letters are longer in lower case, which would shift every later offset
    if len(lower) != len(text):
        lower = text.encode("ascii", "replace").decode().lower()
    position = 0
    while stem := SENSITIVE_STEMS.search(lower, position):
        start, position = _find_key_span(text, stem.start(), stem.end())
        key = text[start:position]
        is_in_query = key.lower() in ("key", "sig") and text[start - 1 : start] in ("?", "&")
        if sensitivity := KeySensitivity.SECRET if is_in_query else classify_key(key):
            for span in _SensitiveKey(text, start, position, sensitivity).find_value_spans():
                position = max(position, span[1])
                yield span


def _find_key_span(text: str, start: int, end: int) -> Span:
    before = _KEY_START.match(text[max(0, start - MAX_KEY_LENGTH) : start][::-1])
    after = _KEY_END.match(text, end)
    assert before and after
    start -= before.end()
    if text[start - 1 : start + 1] in ("\\n", "\\t"):  # an escaped line break is not part of the key
        start += 1
    return start, after.end()


class _SensitiveKey:
    """One occurrence of a sensitive key in a text."""

    def __init__(self, text: str, start: int, end: int, sensitivity: KeySensitivity) -> None:
        self._text = text
        self._sensitivity = sensitivity
        self._name = text[start:end].lower()
        self._preceding_text = text[max(0, start - CONTEXT_LENGTH) : start]
        if (
            self._name == "name"
            and text.startswith(("'", '"'), end)
            and _USER_RECORD_PREFIX.search(self._preceding_text)
        ):
            self._sensitivity = KeySensitivity.PERSONAL
        closing = _KEY_CLOSE.match(text, end)
        assert closing
        self._quote = closing["quote"] or ""
        self._end = closing.end()

    def find_value_spans(self) -> list[Span]:
        text, end = self._text, self._end
        if self._quote and not self._preceding_text.removesuffix(":").endswith(self._quote[-1]):
            return []  # the quote closes a longer text, as in Ruby's "in `check_password': wrong number"
        if separator_match := _SEPARATOR.match(text, end) or _VALUE_LABEL.match(text, end):
            return self._find_value_at(separator_match.end(), separator_match["sign"])
        if (value_first_match := _VALUE_FIRST.search(self._preceding_text)) and is_quoted_secret(
            value_first_match["value"], self._sensitivity
        ):
            offset = text.rindex(self._preceding_text, 0, end)
            return [(offset + value_first_match.start("value"), offset + value_first_match.end("value"))]
        if self._quote and (comma := _COMMA.match(text, end)):
            return self._find_next_list_item(comma.end())
        if self._quote and text.startswith(";s:", end):  # PHP's serialize()
            return self._find_quoted_values(end)
        if self._preceding_text.endswith("<") and (element := _ELEMENT.match(text, end)):
            return self._get_secret_spans(element)
        if self._preceding_text.endswith('name="') and (part := _FORM_PART.match(text, end)):
            return self._get_secret_spans(part)
        if text.startswith(" ", end) and self._sensitivity is not KeySensitivity.MAYBE_PERSONAL:
            return self._find_value_after_space(end + 1)
        return []

    def _find_value_at(self, index: int, separator: str) -> list[Span]:
        if _WRAPPER.match(self._text, index):
            # `key="a"` is a value, but in `"key=" + a` the quote ends a string. `is_quoted_secret` distinguishes them.
            return self._find_quoted_values(index)
        if self._text.startswith("[", index) and separator == ":":  # Go prints a list of strings as [a b]
            index += 1
        return self._find_unquoted_value(index, separator)

    def _find_quoted_values(self, index: int) -> list[Span]:
        """Return the span of the quoted secret at `index`, or of each secret item if a list starts there."""
        spans: list[Span] = []
        wrapper = _WRAPPER.match(self._text, index)
        is_list = bool(wrapper and wrapper[0].startswith(("[", "(")))
        while wrapper and (quoted := _QUOTED.match(self._text, wrapper.end())):
            spans += self._get_secret_spans(quoted)
            comma = _COMMA.match(self._text, quoted.end()) if is_list else None
            wrapper = _WRAPPER.match(self._text, comma.end()) if comma else None
        return spans

    def _get_secret_spans(self, match: re.Match[str]) -> list[Span]:
        start, end = match.span("value")
        if self._name.endswith("cookie") and _COOKIES.match(match["value"]):
            return [(start, end)]
        if not is_quoted_secret(match["value"], self._sensitivity):
            return []
        return [(min(self._skip_auth_scheme(start), end), end)]

    def _find_unquoted_value(self, index: int, separator: str) -> list[Span]:
        text = self._text
        if self._name.endswith("cookie") and (cookies := _COOKIES.match(text, index)):
            return [cookies.span()]
        start = self._skip_auth_scheme(index)
        match = _UNQUOTED.match(text, start)
        if not match:
            return []
        value = _strip_trailing_punctuation(match[0])
        if self._sensitivity in (KeySensitivity.PERSONAL, KeySensitivity.MAYBE_PERSONAL) and value == match[0]:
            continuation = _NAME_CONTINUATION.match(text, match.end())
            value += continuation[0] if continuation else ""
        end = start + len(value)
        following = text[end : end + CONTEXT_LENGTH].partition("\n")[0]
        if start > index:  # the text after an authentication scheme is never a variable
            separator, following = "=", ""
        return [(start, end)] if is_unquoted_secret(value, self._sensitivity, separator, following) else []

    def _skip_auth_scheme(self, index: int) -> int:
        """Return the index after a scheme such as `Bearer `, which is useful to a reader and is not secret."""
        scheme = _SCHEME.match(self._text, index) if self._name.endswith(("authorization", "auth")) else None
        return scheme.end() if scheme else index

    def _find_next_list_item(self, index: int) -> list[Span]:
        """Find the value in ('key', 'value') and ['--key', 'value'], but not in a list of field names.

        An example of such a list is ['user', 'password', 'email'].
        """
        spans = self._find_quoted_values(index)
        if not spans or self._name.startswith("-"):
            return spans
        start, end = spans[0]
        value = self._text[start:end]
        if classify_key(value) and is_field_name(value.rstrip("12")):
            return []
        opening_bracket = re.search(r"""(?<!\w)[(\[{]\s*[bu]?\\*["']$""", self._preceding_text)
        is_pair = opening_bracket and re.match(r"""\\*["']\s*[)\]}]""", self._text[end : end + CONTEXT_LENGTH])
        if is_pair:
            return spans
        return [] if is_field_name(value) or self._sensitivity is KeySensitivity.PERSONAL else spans

    def _find_value_after_space(self, index: int) -> list[Span]:
        """Find the value in `--key value`, SQL's `PASSWORD 'value'`, `:key "value"` and .netrc's `password value`."""
        is_flag = self._name.startswith("-")
        if re.match(_QUOTE, self._text[index : index + 4]):
            is_unambiguous = (
                is_flag or self._preceding_text.endswith(":") or self._sensitivity is KeySensitivity.PASSWORD
            )
            return self._find_quoted_values(index) if is_unambiguous and not self._quote else []
        if is_flag and not self._text.startswith("-", index):
            return self._find_unquoted_value(index, "=")
        if self._name == "password" and re.search(r"\bmachine \S+\s+(login \S+\s+)?$", self._preceding_text):
            return self._find_unquoted_value(index, "=")
        return []


def _strip_trailing_punctuation(value: str) -> str:
    """Strip the trailing delimiters and unmatched brackets, which belong to the text around `value`."""
    while value:
        last_character = value[-1]
        opener = {")": "(", "]": "[", "}": "{", ">": "<"}.get(last_character)
        is_unmatched = opener is not None and value.count(opener) < value.count(last_character)
        if last_character not in ",;&:" and not is_unmatched:
            break
        value = value[:-1]
    return value
