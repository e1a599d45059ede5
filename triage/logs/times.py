"""Matches and parses log timestamps."""

import re
from contextlib import suppress
from datetime import UTC, datetime

MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
MONTH = f"(?:{'|'.join(MONTHS)})"
WEEKDAY = "(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)"

# TIMESTAMP is embedded in both verbose and non-verbose patterns, so it is built from named parts.
_NUMERIC_DATE = r"(?:\d{1,4}[-/.]\d\d?(?:[-/.]\d{1,4})?|\d{8})(?:[T_-]|,? )"  # 2026-01-31T, 01/31, 20260131
_DAY_FIRST = rf"\d\d?[-/ ]{MONTH}[-/ ]\d{{4}}[: ]"  # 31/Jan/2026:
_MONTH_FIRST = rf"(?:{WEEKDAY},? )?{MONTH} +\d\d?,? (?:\d{{4}},? )?"  # Sat Jan 31, 2026
_TIME_OF_DAY = r"\d\d?:\d\d?:\d\d?(?:[.,:]\d{1,9})?(?: [AP]M)?"  # 11:59:59.120 PM
_ZONE = r"(?:Z| ?[+-]\d\d:?\d\d(?!\d)| (?:UTC|GMT))?"
_YEAR_LAST = r"(?:(?<=\d) (?:19|20)\d\d(?=\]))?"  # Apache: [Sat Jan 31 23:59:59 2026]
TIMESTAMP = f"(?:{_NUMERIC_DATE}|{_DAY_FIRST}|{_MONTH_FIRST})?{_TIME_OF_DAY}{_ZONE}{_YEAR_LAST}"

# Matches: 11:59:59.120 PM +01:00
_TIME = r"""(?P<hour>\d\d?) : (?P<minute>\d\d?) : (?P<second>\d\d?) (?:[.,:](?P<fraction>\d+))?
    (?:\ (?P<half>[AP])M)? \ ? (?P<zone>[+-]\d\d:?\d\d)?"""
_MONTH_AND_DAY = rf"(?:{WEEKDAY},?\ )? (?P<month>{MONTH}) \ + (?P<day>\d\d?)"
_YEAR = re.compile(r"(?:19|20)\d\d")
# These exclude dates without a year and ambiguous dates such as 01/02/03.
_DATE_FORMATS = [
    re.compile(pattern, re.VERBOSE)
    for pattern in (
        # 2026/01/31 23:59:59
        rf"(?P<year>\d{{4}}) [-/.]? (?P<month>\d\d) [-/.]? (?P<day>\d\d) (?:[T_-]|,?\ ) {_TIME}",
        # 31/Jan/2026:23:59:59
        rf"(?P<day>\d\d?) [-/ ] (?P<month>{MONTH}) [-/ ] (?P<year>\d{{4}}) [: ] {_TIME}",
        # Jan 31, 2026 @ 23:59:59
        rf"{_MONTH_AND_DAY} ,?\ (?P<year>\d{{4}}) (?:,|\ @)? \ {_TIME}",
        # Sat Jan 31 23:59:59 2026
        rf"{_MONTH_AND_DAY} \ {_TIME} \ ? (?P<year>\d{{4}})",
    )
]

_UNITS_PER_SECOND = (1, 1e3, 1e6, 1e9)
# A number outside these bounds is not a timestamp.
_MIN_EPOCH_SECONDS, _MAX_EPOCH_SECONDS = 1e8, 1e10
_MIN_YEAR, _MAX_YEAR = 1971, 2099


def parse_time(value: object) -> float | None:
    """Return the epoch seconds of a formatted timestamp or an epoch value in any unit. The default zone is UTC."""
    try:
        if isinstance(value, str) and ":" in value:
            return _parse_time_text(value)
        if isinstance(value, int | float | str):
            return _parse_epoch(float(value))
    except ValueError, OverflowError:
        pass
    return None


def has_year(timestamp: str) -> bool:
    """Return whether `timestamp` is absolute: an epoch value, or a date with a year."""
    return timestamp[:10].isdigit() or any(pattern.match(timestamp) for pattern in _DATE_FORMATS)


def to_epoch_seconds(date_time: datetime) -> float:
    if not date_time.tzinfo:
        date_time = date_time.replace(tzinfo=UTC)
    return date_time.timestamp()


def to_datetime(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)


def _parse_epoch(count: float) -> float | None:
    for unit in _UNITS_PER_SECOND:
        seconds = count / unit
        if _MIN_EPOCH_SECONDS < seconds < _MAX_EPOCH_SECONDS:
            return seconds
    return None


def _parse_time_text(text: str) -> float | None:
    if not _YEAR.search(text):
        return None
    date_time = _parse_datetime(text)
    if date_time and _MIN_YEAR <= date_time.year <= _MAX_YEAR:
        return to_epoch_seconds(date_time)
    return None


def _parse_datetime(text: str) -> datetime | None:
    if text[4:5] == "-":  # fast path for ISO 8601, the most common format
        with suppress(ValueError):
            return datetime.fromisoformat(text)
    for pattern in _DATE_FORMATS:
        if match := pattern.match(text):
            return datetime.fromisoformat(_format_iso(match))
    return None


def _format_iso(match: re.Match[str]) -> str:
    month = MONTHS.index(match["month"]) + 1 if match["month"] in MONTHS else int(match["month"])
    hour = int(match["hour"])
    if match["half"]:
        hour %= 12
    if match["half"] == "P":
        hour += 12
    date = f"{match['year']}-{month:02}-{match['day']:0>2}"
    time_of_day = f"{hour:02}:{match['minute']:0>2}:{match['second']:0>2}.{match['fraction'] or 0}"
    return f"{date}T{time_of_day}{match['zone'] or 'Z'}"
