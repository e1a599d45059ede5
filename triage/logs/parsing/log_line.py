"""The parsed form of one log line or record, without its wrappers and header."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from triage.domain.events import Level, Record, Stack

_ANSI = re.compile(r"\x1b\[[0-9;?]{0,40}[A-Za-z]")
_ANSI_BYTES = re.compile(_ANSI.pattern.encode())


def strip_ansi(text: str) -> str:
    return _ANSI.sub("", text) if "\x1b" in text else text


def strip_ansi_bytes(text: bytes) -> bytes:
    return _ANSI_BYTES.sub(b"", text) if b"\x1b" in text else text


@dataclass(slots=True)
class LogLine:
    number: int = 0  # the line number
    text: str = ""  # as the program wrote it, without wrappers
    message: str = ""
    level: Level | None = None  # the explicit level, as the program logged it
    level_hint: Level | None = None  # the level from a wrapper or log service, often only a default
    raw_timestamp: str = ""  # the raw timestamp, if it has a year
    time: float | None = None
    service: str | None = None
    logger: str | None = None
    environment: str | None = None
    release: str | None = None
    stream: str = ""
    has_header: bool = False  # the program's logger started a new record on this line
    has_timestamp: bool = False  # the header has a timestamp, so following headerless lines continue it
    is_recognized: bool = False  # some part of the format was recognized
    is_partial: bool = False  # a wrapper split the line, and the remainder follows
    trace: str = ""
    stack: Stack | None = None
    exception_type: str | None = None  # from a field separate from the trace
    exception_message: str = ""
    fields: Mapping[str, Any] | None = None  # of a structured record
    is_data_only: bool = False  # the fields have no level or time, like a response quoted in an exception
    record: Record | None = None
