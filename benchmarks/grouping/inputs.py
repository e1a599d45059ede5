"""Generates the large benchmark logs. They are seeded, so each run reads the same bytes."""

import json
import re
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from itertools import cycle, islice
from pathlib import Path
from random import Random

_ID = re.compile(r"(\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|\b[0-9a-f]{32,}|(?<!\d)\d{4,})")
_TIME = re.compile(r"\d{6} \d{6}|.*?\d:\d\d?:\d\d?(?: \d{4}\]| \S+ [\d:.]{12})?")
_WORDS = ("orders", "users", "carts", "prices", "invoices", "stock", "reviews", "coupons")
_NAMES = ("ada", "bo", "chen", "dita", "emil", "farah", "gus", "hana", "ivo", "jun", "kemal", "lu")


def repeat_samples(samples: Sequence[Path], lines: int, path: Path) -> Path:
    """Write `lines` shuffled and repeated lines of `samples`, randomizing each hex id and long number after the
    timestamp.

    A number's length is random too, and each line ends with a new trace id.
    """
    rng = Random(1)
    originals = [line for sample in samples for line in sample.read_text().splitlines()]
    rng.shuffle(originals)
    with path.open("w") as file:
        for time, parts in islice(cycle(map(_split_line, originals)), lines):
            new_parts = parts.copy()
            new_parts[1::2] = [_randomize_id(original_id, rng) for original_id in parts[1::2]]
            file.write(f"{time}{''.join(new_parts)} trace_id={rng.getrandbits(128):032x}\n")
    return path


def _split_line(line: str) -> tuple[str, list[str]]:
    end = match.end() if (match := _TIME.match(line)) else 0
    return line[:end], _ID.split(line[end:])


def _randomize_id(original_id: str, rng: Random) -> str:
    if original_id.isdigit():
        return str(rng.randrange(10 ** rng.randint(1, 9)))
    return (
        str(uuid.UUID(int=rng.getrandbits(128))) if "-" in original_id else rng.randbytes(len(original_id) // 2).hex()
    )


def write_application_log(log_format: str, size: int, path: Path) -> Counter[str]:
    """Write `size` bytes in which 1% of the events are errors with a trace. Return the count per failing function."""
    rng, counts = Random(2), Counter[str]()
    write = {"text": _generate_python_text, "json": _generate_pino_json}[log_format]
    with path.open("w") as file:
        for timestamp in _iterate_seconds():
            function = f"load_{rng.choice(_WORDS)}"
            counts[function] += 1
            size -= file.write("".join(write(timestamp, rng, function)))
            if size <= 0:
                break
    return counts


def wrap_container_log(wrapper: str, source: Path, path: Path) -> Path:
    """Write `source` in a container runtime's log format, whose timestamps have no trailing zeros."""
    rng = Random(3)
    with source.open() as lines, path.open("w") as file:
        for second in _iterate_seconds():
            if not (batch := list(islice(lines, 100))):
                break
            for line in batch:
                time = f"{second.isoformat()[:19]}.{rng.randrange(1, 10**9):09}".rstrip("0") + "Z"
                docker = f'{{"log":{json.dumps(line)},"stream":"stdout","time":"{time}"}}\n'
                file.write(docker if wrapper == "docker" else f"{time} stdout F {line}")
    return path


def _iterate_seconds() -> Iterator[datetime]:
    start = datetime(2026, 1, 1, tzinfo=UTC)
    return (start + timedelta(seconds=second) for second in range(10**9))


def _generate_requests(rng: Random) -> Iterator[tuple[int, str]]:
    """Yield the millisecond and the message of the 99 info events in one second."""
    random_bits: Callable[[int], int] = rng.getrandbits
    for index in range(99):
        yield (
            index * 10,
            f"request {random_bits(128):032x} GET /{_WORDS[random_bits(3)]}/{random_bits(17)} 200 in "
            f"{random_bits(9)} ms, 0 errors",
        )


def _generate_python_text(timestamp: datetime, rng: Random, function: str) -> Iterator[str]:
    time_text = f"{timestamp:%Y-%m-%d %H:%M:%S}"
    for millisecond, message in _generate_requests(rng):
        yield f"{time_text},{millisecond:03} - shop - INFO - {message}\n"
    yield f"{time_text},995 - shop - ERROR - request {rng.getrandbits(128):032x} failed for {rng.choice(_NAMES)}\n"
    yield "Traceback (most recent call last):\n"
    for line, name in enumerate(("serve", "dispatch", "handle", function), 10):
        yield f'  File "/srv/app/shop.py", line {line}, in {name}\n    return step(request, context)\n'
    yield f"KeyError: 'item-{rng.getrandbits(20)}'\n"


def _generate_pino_json(timestamp: datetime, rng: Random, function: str) -> Iterator[str]:
    time, context = int(timestamp.timestamp()) * 1000, '"pid":7,"hostname":"web-1","name":"shop"'
    for millisecond, message in _generate_requests(rng):
        yield f'{{"level":30,"time":{time + millisecond},{context},"msg":"{message}"}}\n'
    detail = f"no item-{rng.getrandbits(20)}"
    frames = [f"    at {name} (/srv/app/shop.js:9:5)" for name in (function, "handle", "dispatch", "serve")]
    error = json.dumps({"type": "TypeError", "message": detail, "stack": "\n".join([f"TypeError: {detail}", *frames])})
    message = f"request {rng.getrandbits(128):032x} failed for {rng.choice(_NAMES)}"
    yield f'{{"level":50,"time":{time + 995},{context},"err":{error},"msg":"{message}"}}\n'
