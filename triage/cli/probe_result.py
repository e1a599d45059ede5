"""The result of one probe of `sweny check`."""

from dataclasses import dataclass
from typing import Literal

Status = Literal["ok", "warning", "failed", "untried"]


@dataclass(frozen=True)
class ProbeResult:
    subject: str
    what: str
    status: Status
    detail: str
