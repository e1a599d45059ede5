"""Builds the key that an event is counted under, and its hash, the fingerprint.

These hashes are stored in users' tickets. Changing their input orphans those tickets.
"""

import re
from typing import NamedTuple
from unicodedata import normalize

from triage.domain.events import LOGGED_MESSAGE, Stack
from triage.domain.hashing import compute_digest
from triage.logs.frames import get_call_path, get_short_function, get_short_type, get_stable_message
from triage.logs.grouping.codes import extract_exception_codes
from triage.logs.grouping.masks import MAX_MESSAGE_LENGTH, get_message_tokens

_GENERIC_WRAPPER_TYPE = re.compile(
    r"(?:Runtime|(?:Nested)?Servlet|Execution|Completion|InvocationTarget|TargetInvocation|UndeclaredThrowable|Aggregate)?"
    r"(?:Exception|Error)|(?:Base)?ExceptionGroup"
)
# The message of these types is the offending value, even if it looks like a code.
_VALUE_QUOTING_TYPE = re.compile(r"(?:Key|Index|Name|Attribute|Assertion|Reference)Error|NumberFormatException")


class FingerprintPart(NamedTuple):
    """One named component of a fingerprint."""

    name: str
    tokens: tuple[str, ...]


class GroupKey(NamedTuple):
    kind: str
    service: str
    parts: tuple[str, ...]

    @property
    def fingerprint(self) -> str:
        return compute_digest(self.kind, normalize("NFKC", self.service).casefold(), *self.parts)


def build_stack_key(service: str, stack: Stack, logged_message: str) -> GroupKey:
    """Return the key of `stack`. `logged_message` is the message that the trace was logged with."""
    return GroupKey(
        "stack", service, tuple(token for part in get_stack_parts(stack, logged_message) for token in part.tokens)
    )


def get_stack_parts(stack: Stack, logged_message: str) -> list[FingerprintPart]:
    """Return the components of a trace's fingerprint, except its service."""
    exception_type, path, frame = get_short_type(stack.exception_type), get_call_path(stack), stack.frame
    parts = [FingerprintPart("exception type", (exception_type,))]
    if stack.cause_type and _GENERIC_WRAPPER_TYPE.fullmatch(exception_type):
        parts = [FingerprintPart("type of the deepest cause", (get_short_type(stack.cause_type),))]
    parts.append(FingerprintPart("innermost application frames", tuple(path)))
    if stack.language == "rust" and frame and not frame.function:
        parts.append(FingerprintPart("line, since there is no backtrace", (str(frame.line),)))
    elif not path or stack.exception_type in ("", LOGGED_MESSAGE):
        parts.append(
            FingerprintPart(
                "logged message, since the trace is not distinctive", get_message_tokens(logged_message, failure=True)
            )
        )
        parts.append(
            FingerprintPart("exception's message", get_message_tokens(get_stable_message(stack), failure=True))
        )
    elif frame and not get_short_function(frame):
        parts.append(
            FingerprintPart(
                "exception's message, since the function has no name",
                get_message_tokens(get_stable_message(stack), True),
            )
        )
    elif not _VALUE_QUOTING_TYPE.fullmatch(exception_type):
        parts.append(
            FingerprintPart("status or code", tuple(extract_exception_codes(stack.message[:MAX_MESSAGE_LENGTH])))
        )
    return [part for part in parts if part.tokens]


def build_message_key(service: str, message: str, failure: bool) -> GroupKey:
    return GroupKey("message" if failure else "remark", service, get_message_tokens(message, failure))
