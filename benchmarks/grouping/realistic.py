"""Generates a seeded log of a fictional ferry company, with many kinds of id and numbers of random length."""

import base64
import json
import string
import uuid
from collections import Counter
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from pathlib import Path
from random import Random

TRACE_FRACTION = 0.2  # of the errors
_BASE62 = string.ascii_letters + string.digits
_NAMES = ("ines", "tomas", "yara", "kofi", "mei", "rolf", "sana", "uma")
_INFO_MESSAGES = (
    "GET /v2/crossings/{uuid}/seats 200 {decimal}ms",
    "held {number} seats for booking {ksuid}",
    "ticket {prefixed} sent to {email}",
    "token {url_safe} refreshed from {address}",
    "wrote manifest {file} ({number} rows)",
    "webhook {hex} delivered on attempt {number}",
)
_ERROR_MESSAGES = (
    "Refund {prefixed} was rejected for booking {uuid}",
    "Port authority returned 502 for manifest {hex}",
    "Port authority returned 429 for manifest {hex}",
    "Seat lock {ksuid} expired after {decimal} s",
    "Signature {base64} is wrong for webhook {hex}",
    "Cannot read {file}: input/output error",
    "Boarding pass for {email} was not delivered",
    "Scanner at {address} dropped session {url_safe}",
)
_FAILING_FUNCTIONS = ("price_cabin", "assign_lane", "print_pass")


class _RandomValues(dict[str, str]):
    """A mapping that generates a new random value on each lookup."""

    def __init__(self, rng: Random) -> None:
        def generate_text(alphabet: str, min_length: int, max_length: int) -> str:
            return "".join(rng.choices(alphabet, k=rng.randint(min_length, max_length)))

        self._generators: dict[str, Callable[[], object]] = {
            "uuid": lambda: uuid.UUID(int=rng.getrandbits(128)),
            "hex": lambda: rng.randbytes(rng.randint(6, 20)).hex(),
            "ksuid": lambda: generate_text(_BASE62, 27, 27),
            "prefixed": lambda: f"re_{generate_text(_BASE62, 14, 24)}",
            "url_safe": lambda: generate_text(f"{_BASE62}-_", 20, 32),
            "base64": lambda: base64.b64encode(rng.randbytes(20)).decode(),
            "number": lambda: rng.randrange(10 ** rng.randint(1, 7)),
            "decimal": lambda: round(rng.expovariate(0.01), rng.randint(1, 3)),
            "address": lambda: ".".join(str(rng.randrange(256)) for _ in range(4)),
            "email": lambda: f"{rng.choice(_NAMES)}{rng.randrange(500)}@example.org",
            "file": lambda: f"/srv/manifests/{rng.choice(_NAMES)}/{rng.randrange(10**6)}.csv",
        }

    def __missing__(self, kind: str) -> str:
        return str(self._generators[kind]())


def write_realistic_log(log_format: str, events: int, error_fraction: float, path: Path) -> Counter[str]:
    """Write a log in `log_format`, "text" or "json". Return the count of each bug."""
    rng, bug_counts = Random(4), Counter[str]()
    values, time = _RandomValues(rng), datetime(2026, 1, 1, tzinfo=UTC)
    with path.open("w") as file:
        for _ in range(events):
            time += timedelta(milliseconds=rng.randrange(50))
            level, template, trace = "error", rng.choice(_ERROR_MESSAGES), ""
            if rng.random() >= error_fraction:
                level, template = "info", rng.choice(_INFO_MESSAGES)
            elif rng.random() < TRACE_FRACTION:
                template, function = "Job {ksuid} failed", rng.choice(_FAILING_FUNCTIONS)
                trace = _format_trace(function, values)
                bug_counts[function] += 1
            else:
                bug_counts[template] += 1
            timestamp, message = time.isoformat(timespec="milliseconds"), template.format_map(values)
            if log_format == "json":
                fields = {"ts": timestamp, "level": level, "msg": message, "span": values["hex"], "exception": trace}
                file.write(json.dumps({name: value for name, value in fields.items() if value}) + "\n")
            else:
                file.write(f"{timestamp} {level.upper()} {message}\n{trace}")
    return bug_counts


def _format_trace(function: str, values: _RandomValues) -> str:
    return (
        "Traceback (most recent call last):\n"
        f'  File "/srv/ferry/jobs.py", line 31, in run\n    {function}(booking)\n'
        f'  File "/srv/ferry/decks.py", line 8, in {function}\n    return DECKS[booking.deck]\n'
        f"LookupError: no deck {values['number']} on crossing {values['uuid']}\n"
    )
