"""Checks a model's claim that its test's input was seen in production."""

import re

from triage.fix.proof.candidate import FixCandidate
from triage.redact import REDACTED

MIN_QUOTE_LENGTH = 3
# Stack frames, and the source lines that Python prints under them, show the error's location and not its input.
_FRAME = re.compile(
    r"""
    ^[ \t]*(?:
        (?: File\ ".*",\ line\ \d+.*        # File "shop/web.py", line 5, in greet
          | \S+\.\w+:[\d?]+(?::in)?(?:\ \S+){0,2}  # shop/web.py:5 greet
        ) (?:\n[ ]{4}.*)*
      | at\ .*:\d+.*                        # at greet (web.js:5:3)
      | Traceback\ \(most\ recent.*
    )$
    """,
    re.VERBOSE | re.MULTILINE,
)


def is_input_observed(quote: str, production_log: str, candidate: FixCandidate) -> bool:
    """Return True if `quote` is in `production_log`, outside stack traces, and shares a token with the test."""
    quote = " ".join(quote.split())
    log_text = " ".join(_FRAME.sub("", production_log).split())
    if len(quote) < MIN_QUOTE_LENGTH or quote not in log_text:
        return False
    test_source = "\n".join(line for edit in candidate.tests for line in edit.added)
    error_types = _tokenize(" ".join(candidate.signature.type_names))
    return bool((_tokenize(quote.replace(REDACTED, "")) - error_types) & _tokenize(test_source))


def _tokenize(text: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", text.casefold()))
