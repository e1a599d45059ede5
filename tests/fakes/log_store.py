"""Shared code of the fake log services: a compact store for millions of events, and a boolean query parser."""

import heapq
import json
import re
from base64 import b64encode
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache, cached_property
from itertools import islice

import re2

from tests.fakes.server import FakeService

VARIANTS = 40
QUOTED = r'"(?:\\.|[^"\\])*"'
EPOCH = datetime.fromtimestamp(0, UTC)
SECOND = 1_000_000  # times here are epoch microseconds


def to_micros(timestamp):
    return (timestamp - EPOCH) // timedelta(microseconds=1)


def from_micros(time):
    return EPOCH + timedelta(microseconds=time)


def format_iso(time):
    return from_micros(time).isoformat(timespec="milliseconds").replace("+00:00", "Z")


@dataclass(frozen=True)
class Log:
    message: str
    service: str | None
    status: str | None
    stack: str | None
    environment: str | None
    otel: bool = False  # sent by OpenTelemetry: the line is the message alone, and the rest are attributes

    @cached_property
    def parsed(self):
        """The fields of a JSON line, which most services parse on ingestion; empty for any other line."""
        with suppress(ValueError):
            return dict(json.loads(self.message)) if self.message.startswith("{") else {}
        return {}

    @property
    def exception(self):
        """The attributes that OpenTelemetry gives to an exception."""
        if not (self.otel and self.stack):
            return {}
        kind, _, message = self.stack.strip().splitlines()[-1].partition(": ")
        return {"exception.type": kind, "exception.message": message, "exception.stacktrace": self.stack}

    @cached_property
    def line(self):
        """The line as a JSON logger writes it, or plain text if there is no status."""
        fields = {"level": self.status, "message": self.message, "stack": self.stack}
        return json.dumps({name: value for name, value in fields.items() if value}) if self.status else self.message


class QueryError(Exception):
    """An invalid query, for which the service returns HTTP 400."""


class LogService(FakeService):
    def __init__(self):
        super().__init__()
        self.series = []  # (log, its times as a range)
        self.scanned_bytes = 0  # the bytes in the time ranges of all queries so far

    def log(
        self,
        message,
        *,
        service="shop",
        time=None,
        stack=None,
        status="error",
        environment=None,
        count=1,
        over=None,
        otel=False,
    ):
        """Add `count` events, spread over `over` (else a millisecond apart) up to `time` (else a second ago).

        `{n}` in the message or the stack takes several values.
        """
        last = to_micros(time or datetime.now(UTC) - timedelta(seconds=1))
        interval = max(1, over // timedelta(microseconds=count)) if over else 1000
        times = range(last - (count - 1) * interval, last + 1, interval)
        variants = min(count, VARIANTS) if "{n}" in f"{message}{stack}" else 1
        with self.lock:
            for index in range(variants):
                texts = [text and text.replace("{n}", str(7000 + index)) for text in (message, stack)]
                log = Log(texts[0], service, status, texts[1], environment, otel)
                self.series.append((log, times[index::variants]))

    def log_lines(self, text, *, time, **details):
        """Add each line of `text` as a separate event, as a container's output is stored."""
        for number, line in enumerate(text.rstrip("\n").split("\n")):
            self.log(line, time=time + timedelta(microseconds=10 * number), status=None, **details)

    def list_spans(self):
        """Return each log with the times of its first and last event, for services that store alerts."""
        return [(log, from_micros(times[0]), from_micros(times[-1])) for log, times in self.series]

    def select_series(self, predicate, start, end):
        for log, times in self.series:
            if times.stop <= start or times.start >= end:
                continue
            times_in_range = times[_count_before(times, start) : _count_before(times, end)]
            self.scanned_bytes += len(times_in_range) * len(log.line)
            if times_in_range and predicate(log):
                yield log, times_in_range

    def list_newest(self, predicate, start, end, limit):
        """Return the newest `limit` (time, log) pairs from `start` (inclusive) to `end` (exclusive)."""
        runs = [
            [(time, log) for time in times[::-1][:limit]] for log, times in self.select_series(predicate, start, end)
        ]
        return list(islice(heapq.merge(*runs, key=lambda pair: pair[0], reverse=True), limit))

    def compute_histogram(self, predicate, start, end, step, origin=0):
        """Return (bucket start, count) pairs for buckets of width `step`."""
        counts = Counter()
        for _, times in self.select_series(predicate, start, end):
            for bucket in range(start - (start - origin) % step, end, step):
                counts[bucket] += _count_before(times, bucket + step) - _count_before(times, bucket)
        return sorted((+counts).items())


@cache
def compile_regex(pattern):
    """Compile `pattern` with RE2, the strictest engine that a service uses."""
    try:
        return re2.compile(pattern)
    except re2.error as error:
        raise QueryError(f"bad regular expression: {error}") from error


def flatten_fields(fields, prefix=""):
    """Flatten nested objects into dotted names."""
    flat = {}
    for name, value in fields.items():
        flat |= flatten_fields(value, f"{prefix}{name}.") if isinstance(value, dict) else {prefix + name: value}
    return flat


def split_pipeline(text):
    """Split `text` at each pipe that is not inside a string or a /regular expression/."""
    return [part.strip() for part in re.findall(rf"(?:{QUOTED}|(?<=like )/(?:\\.|[^/\\])*/|\|[=~]|[^|])+", text)]


def encode_basic_auth(user, password):
    return "Basic " + b64encode(f"{user}:{password}".encode()).decode()


def _count_before(times, time):
    return min(len(times), max(0, -((times.start - time) // times.step)))


def unquote(literal):
    return re.sub(r"\\(.)", lambda match: {"n": "\n", "r": "\r"}.get(match[1], match[1]), literal[1:-1], flags=re.S)


def parse_boolean_query(text, terms):
    """Parse AND (or a space), OR, NOT (or -) and parentheses. `terms` maps a pattern to a predicate factory."""
    remaining = text

    def consume(pattern):
        nonlocal remaining
        if match := re.match(rf"\s*(?:{pattern})", remaining, re.S):
            remaining = remaining[match.end() :]
        return match

    def parse_or():
        options = [parse_and()]
        while consume(r"(?i:OR)\b"):
            options.append(parse_and())
        return lambda log: any(option(log) for option in options)

    def parse_and():
        parts = [parse_operand()]
        while consume(r"(?i:AND)\b") or not re.match(r"\s*(\)|(?i:OR)\b|$)", remaining):
            parts.append(parse_operand())
        return lambda log: all(part(log) for part in parts)

    def parse_operand():
        if consume(r"(?i:NOT)\b|-"):
            inner = parse_operand()
            return lambda log: not inner(log)
        if consume(r"\("):
            inner = parse_or()
            if not consume(r"\)"):
                raise QueryError(f"expected ) at {remaining[:40]!r}")
            return inner
        for pattern, build_predicate in terms.items():
            if match := consume(pattern):
                return build_predicate(*match.groups())
        raise QueryError(f"cannot parse {remaining[:40]!r}")

    parsed = parse_or()
    if remaining.strip():
        raise QueryError(f"unexpected {remaining[:40]!r}")
    return parsed
