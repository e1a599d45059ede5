"""Derives an event's key, variant, message, sample and title."""

import json
import re
from collections.abc import Callable, Collection
from dataclasses import replace

from triage.domain.events import Frame, Stack
from triage.domain.text import truncate_middle
from triage.logs.frames import get_short_function, get_short_type, get_stable_message
from triage.logs.grouping.fingerprints import GroupKey, build_message_key, build_stack_key
from triage.logs.grouping.masks import get_message_tokens, mask_message
from triage.logs.parsing.events import Event

MAX_SAMPLE_LENGTH = 8000

RedactFunction = Callable[[str], str]


def compute_event_key(event: Event, service: str, failure: bool) -> GroupKey:
    record = event.head.record
    if record and record.identity:
        return GroupKey("identity", service, (record.identity,))
    if event.stack and event.stack.frames:
        return build_stack_key(service, event.stack, get_logged_message(event))
    return build_message_key(service, get_event_message(event), failure)


def get_logged_message(event: Event) -> str:
    """Return the message that a trace was logged with, or "" if it is only the trace's first line."""
    message, exception_type = get_event_message(event), event.stack and event.stack.exception_type
    if event.head.stack or (exception_type and exception_type in message) or message.startswith("Traceback"):
        return ""
    return message


def compute_variant(event: Event, key: GroupKey) -> tuple[str, ...]:
    """Return what distinguishes bugs with the same `key`: the failing source line, or else the masked message."""
    if key.kind != "stack" or not event.stack:
        return key.parts
    frame = event.stack.frame
    if frame and frame.source:
        return tuple(frame.source.split())
    return get_message_tokens(
        get_stable_message(event.stack).partition("\n")[0] or get_event_message(event), failure=True
    )


def get_event_message(event: Event) -> str:
    """Return the first non-blank line of `event`, with the exception's type or text if the record has it separately."""
    head = event.head
    message = head.message.strip().partition("\n")[0] or next(filter(None, map(str.strip, event.lines)), "")
    if head.stack and head.stack.message and (not head.stack.frames or not message):
        message = head.stack.message
    # the field contains only the exception text
    if not event.stack and head.trace.strip() and message not in head.trace:
        message = f"{message}: {head.trace.strip().splitlines()[0]}"
    exception_type = head.stack.exception_type if head.stack else head.exception_type
    if exception_type and exception_type not in message and not head.trace:
        return f"{exception_type}: {message}"
    return message


def format_sample(event: Event) -> str:
    head = event.head
    lines = [head.text, *event.lines]
    if head.fields:
        context = json.dumps(head.fields, ensure_ascii=False, default=str)
        lines.append(context.replace(json.dumps(head.trace, ensure_ascii=False), '"…"') if head.trace else context)
    if head.trace:
        lines.append(head.trace)
    # Keep more than is displayed, so that a multiline secret is still complete when it is redacted.
    return truncate_middle("\n".join(lines).rstrip().encode(errors="replace").decode(), 4 * MAX_SAMPLE_LENGTH)


def get_ignore_texts(event: Event) -> tuple[str, str]:
    """Return the texts that `ignore` patterns are matched against."""
    return get_event_message(event), format_sample(event)


def redact_stack(stack: Stack, redact: RedactFunction) -> Stack:
    """Return `stack` with all text redacted, including file names: a browser frame's URL may contain a secret."""
    frames = stack.frames
    frames_text = "\n".join(f"{frame.file}\n{frame.function}\n{frame.source}" for frame in frames)
    if redact(frames_text) != frames_text:  # rare, and one pass is much faster than three per frame
        frames = tuple(_redact_frame(frame, redact) for frame in frames)
    return replace(
        stack,
        exception_type=redact(stack.exception_type),
        message=redact(stack.message),
        frames=frames,
        cause_type=stack.cause_type and redact(stack.cause_type),
        failed_handler=stack.failed_handler and _redact_frame(stack.failed_handler, redact),
        causes=tuple(map(redact, stack.causes)),
    )


def _redact_frame(frame: Frame, redact: RedactFunction) -> Frame:
    return replace(
        frame,
        file=redact(frame.file),
        function=frame.function and redact(frame.function),
        source=frame.source and redact(frame.source),
    )


def format_title(stack: Stack | None, message: str, variable_tokens: Collection[str], failure: bool) -> str:
    if not stack or not stack.frames:
        return mask_message(message, variable_tokens, failure)
    frame = stack.frame
    location = f" in {get_short_function(frame) or frame.file.rpartition('/')[2]}" if frame else ""
    if not stack.exception_type:
        return mask_message(message) + location
    detail = mask_message(stack.message.partition("\n")[0])
    return get_short_type(stack.exception_type) + location + (f": {detail}" if re.search(r"\w", detail) else "")
