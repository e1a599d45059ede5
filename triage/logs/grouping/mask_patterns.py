"""Patterns for the variable values in a message. Each mask has a name and an example that a test verifies."""

import re
from typing import NamedTuple

from triage.logs.grouping.ids import NAME_WITH_DIGITS, has_hex_id, is_id
from triage.logs.times import MONTH, WEEKDAY


class Mask(NamedTuple):
    name: str
    example: str
    pattern: str  # verbose
    info_only: bool = False
    prefilter: str = ""  # a much faster pattern that every match also satisfies


_MONTH = rf"(?:January|February|March|April|June|July|August|September|Sept|October|November|December|{MONTH})"
_WEEKDAY = rf"(?:(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day|{WEEKDAY})"
_ORDINAL = r"\d++(?:st|nd|rd|th)?"

# Values that may span several tokens. They are tried in this order, before single tokens.
PHRASE_MASKS = (
    Mask(
        "date",
        "Monday, January 4",
        rf"\b (?:{_WEEKDAY},?\ )? (?:{_ORDINAL}\ (?:of\ )?)? {_MONTH} \.?,?\ ++ {_ORDINAL} "
        rf"| \b{_WEEKDAY},?\ (?=\d)\d++",
    ),
    Mask(
        "time of day", "9:15 am", r"\b \d++:\d++(?::\d++)? \ (?:[ap]m\b|[ap]\.m\.|(?:[AP]M\ )?[A-Z]{1,2}[SD]T\b|CET\b)"
    ),
    Mask("Windows path", r"C:\shop\cart.csv", r"""\b[A-Za-z]:\\[^\s"']*+"""),
    Mask(
        "base64",
        "/kq3Zt+Lw/Yb0aHc5dXe1g==",
        r"(?<![\w/]) / (?=[A-Za-z0-9+/]*+==?(?![\w\"'])) [a-z0-9+/]*+ [A-Z][A-Za-z0-9+/]*+",
    ),
    Mask("address", "fe80::1", r"(?<![\w:]) (?:[0-9a-fA-F]++:|:){2,9}+ [0-9a-fA-F]++ (?!\w)"),
    Mask(
        "host and port",
        "db.shop.example:5432",
        r"""(?<![\w:]) [a-z][\w-]*+ (?:\.[a-z][\w-]*+)++
        (?<!\.py)(?<!\.js)(?<!\.ts)(?<!\.go)(?<!\.rb)(?<!\.rs)(?<!\.php) :\d++""",
    ),
    Mask(
        "amount",
        "1.5 seconds",
        r"""(?<![\w.]) \d[\d.]*+
        \ (?:[KMGT]i?B|B|bytes?|ms|s|secs?|(?:milli)?seconds?|mins?|minutes?|hours?|days?|[AP]M) \b""",
    ),
)

# Single-token values. The pattern is searched for inside the token.
TOKEN_MASKS = (
    Mask("word with a digit", "web-17", r"\d"),
    Mask("e-mail address", "ada@example.com", "@"),
    Mask("relative path", "exports/cart", r"[/\\]"),
    Mask("hex", "deadbeef", "^(?:[A-F]{8,}|[a-f]{6,})$"),
    Mask("boolean", "true", "^(?:[Tt]rue|[Ff]alse)$"),
    Mask(
        "host",
        "shop.example.com",
        r"""^localhost$
        | \. (?:com|net|org|edu|gov|io|dev|co|cloud|local|internal|lan|svc|uk|de|fr|cn|jp|ru|hk|in|br|au|eu) $
        | ^ (?:[a-z-]++\.){2,}
          (?:arpa|biz|localdomain|(?!py|js|ts|go|r[bs]|c[cs]|kt|sh|md|db|id|ip|on|to|at|of)[a-z]{2}) $
        """,
    ),
    Mask("nothing", "null", "^(?:null|NULL|nil|None|undefined|NaN|TRUE|FALSE)$", info_only=True),
    Mask("short hex", "fe", "^(?!be|db|DB|dead|face|feed)(?:[a-f]{2}|[A-F]{2}|[a-f]{4}|[A-F]{4})$", info_only=True),
    Mask("day or month", "Friday", f"^(?:{_WEEKDAY}|{_MONTH})$", info_only=True),
)
RANDOM_ID = Mask("random id", "acct_KqZtLwYbHcdX", "")

_ID_KEY = r"(?:(?:\b|_)(?i:id|uuid|r?host|hostname|pod|token|r?user|username|customer|tenant)|[a-z]I[dD])"
_MESSAGE_KEY = r"""(?i:msg|message|event)["']?\ ?[:=]"""  # its value is the log message
ENTITY_NOUN = "user|username|customer|account|tenant|member|merchant|owner|client"
ENTITY_PREFIX = "for|of|from|by|to|with|as|invalid|unknown|illegal"
# Tokens that follow a noun such as "customer" without being a name: attributes and function words.
_NON_NAME_TOKENS = """
    access account activity address agent and api app application are at auth avatar balance because but by cache can
    card cart certificate charge code config contact context could count credit data database default detail did
    directory does due email entry error event export failure feed field file for form from group had handler has
    history id identifier if import in info input interface invoice is job key level library limit list login lookup
    manager may message metadata mode model must name not notification number object of on or order page password
    payload payment permission phone plan policy pool portal preference profile query queue quota record report request
    response role search secret server service session setting side since space state status store support sync table
    that the timeout to token type update upload used via was when while who will with without would
"""
NON_NAME = rf"(?i:(?:{'|'.join(_NON_NAME_TOKENS.split())})(?:e?s)?|[a-z]{{3,}}(?:ed|ing|tions?|ments?))"
# Values that are identified by their context. The group `value` starts at the value.
CONTEXT_MASKS = (
    Mask(
        "value of an id's key",
        "user=ada",
        rf"""{_ID_KEY} (?:["']?=["']?|["']?:?\ ?["']) (?P<value>)""",
        prefilter="[=\"']",
    ),
    Mask(
        "name of a person",
        "for customer acme",
        rf"""\b (?i:(?:{ENTITY_PREFIX})\ (?:{ENTITY_NOUN})) :?[ ]
        (?! {NON_NAME} (?![\w@-]|\.\w) )
        (?! [A-Z_]{{2,}}\b )
        (?P<value> [^\W\d][\w.'-]*+ (?:\ [A-Z][a-z]++){{0,2}} (?![=(]) )""",
        prefilter="|".join(name[1:] for name in ENTITY_NOUN.split("|")),
    ),
    Mask("who came from an address", "for ada from 10.0.0.1", r"\bfor\ (?P<value>[a-z][\w.-]*+)\ from\ \d++\.\d++\.\d"),
    Mask("value of a key", "state=open", r"""[\w\])] = ["'\[(]? (?P<value>[^\s=,;"']++(?!=))""", info_only=True),
    Mask(
        "quoted value of a key",
        'reason="not ready yet"',
        rf"""\b (?!{_MESSAGE_KEY}) \w++ =" (?P<value> (?:[^"\\]|\\.)++ ) " """,
        info_only=True,
        prefilter='="',
    ),
    Mask(
        "printed object",
        "sent {'op': 'ping'}",
        r"""(?<=\w) [:=]?\ ?
        (?P<value> \{ [^\s:={}]++ \ ?[:=]                    # its first key
            .*? (?: \} (?=\ [a-z]++\ |[^}]*+$) | $ )          # until the sentence goes on
        )""",
        info_only=True,
        prefilter=rf"^(?=.*\{{)(?!.*\b{_MESSAGE_KEY})",
    ),
    Mask("quoted word", "'cart'", r"""(?<!\w) (["'`]) (?P<value>[^\s"'`]++) \1 (?![\w:])""", info_only=True),
    Mask(
        "dotted name",
        "started com.shop.cart",
        r"""(?<=[^\w.]) (?P<value>[a-z]{2,}+(?:\.[A-Za-z_][\w$-]*+){2,}+)
        (?<!Error)(?<!Exception)(?<![A-Z]{2})(?!\()                 # not an exception, a constant or a call
        """,
        info_only=True,
    ),
    Mask(
        "unit",
        "12 kb",
        r"\d\ (?P<value>(?i:[kmgt]i?b(?:ps|it)?|[kmg]|[nuµm]s(?:ecs?)?|[kmg]?hz|h|hrs?|weeks?|months?|years?))\b",
        info_only=True,
    ),
)

# Matches Shop\Jobs\SendReceipt, Shop/SendReceipt and com/shop/Billing.
_CLASS_NAME = re.compile(
    r"""(?:[A-Z][a-z][A-Za-z]*+\d?\\{1,2}|[A-Z]\d\\{1,2})+ [A-Z][a-z][A-Za-z]*+\d?
    | (?:[A-Z][a-z][A-Za-z]*+/)+ (?:[A-Z][a-z]++){2,}
    | (?:com|org|net|io|java|javax)/(?:[a-z]++/)+ [A-Z][a-z][A-Za-z$]*+
    """,
    re.VERBOSE,
)
_COMPILED_TOKEN_MASKS = [(mask, re.compile(mask.pattern, re.VERBOSE | re.ASCII)) for mask in TOKEN_MASKS]
_COMPILED_CONTEXT_MASKS = [
    (mask, re.compile(mask.prefilter), re.compile(mask.pattern, re.VERBOSE)) for mask in CONTEXT_MASKS
]


def find_token_mask(token: str, failure: bool) -> str | None:
    """Return the name of the mask that matches `token` regardless of context, or None."""
    if has_hex_id(token):
        return "hex"
    if NAME_WITH_DIGITS.fullmatch(token) or (failure and _CLASS_NAME.fullmatch(token)):
        return None
    for mask, pattern in _COMPILED_TOKEN_MASKS:
        if not (failure and mask.info_only) and pattern.search(token):
            return mask.name
    return RANDOM_ID.name if is_id(token) else None


def find_context_masks(message: str, failure: bool) -> dict[int, str]:
    """Map each offset in `message` at which a token would be a value to the name of its mask."""
    masks_by_offset: dict[int, str] = {}
    for mask, prefilter, pattern in _COMPILED_CONTEXT_MASKS:
        if (failure and mask.info_only) or not prefilter.search(message):
            continue
        for match in pattern.finditer(message):
            start, end = match.span("value")
            masks_by_offset.update(dict.fromkeys(range(start, max(end, start + 1)), mask.name))
    return masks_by_offset
