"""The starter job's schedule: its cron expression and runner cost."""

from datetime import timedelta

from triage.domain.options import parse_duration
from triage.errors import ConfigError

CRON_MINUTE = 7  # past the hour. Runners are busiest on the hour, and scheduled jobs then start late or never.
MIN_INTERVAL = timedelta(minutes=5)  # GitHub's limit
MONTH = timedelta(days=365 / 12)
GITHUB_USD_PER_MINUTE = 0.006  # a two-core Linux runner, in a private repository


def parse_interval(text: str) -> timedelta:
    """Parse `text` as an interval. Raise ConfigError unless cron can repeat it evenly."""
    try:
        interval = parse_duration(text)
    except ValueError:
        interval = timedelta(0)
    cycle = timedelta(hours=1) if interval < timedelta(hours=1) else timedelta(days=1)
    unit = timedelta(minutes=1) if interval < timedelta(hours=1) else timedelta(hours=1)
    if interval < MIN_INTERVAL or cycle % interval or interval % unit:
        raise ConfigError(f"--every is {text!r}: expected 5m or more that divides an hour or a day, such as 15m or 6h.")
    return interval


def build_cron_expression(interval: timedelta) -> str:
    minutes = interval // timedelta(minutes=1)
    if minutes < 60:
        return ",".join(map(str, range(CRON_MINUTE % minutes, 60, minutes))) + " * * * *"
    hours = {60: "*", 24 * 60: "6"}.get(minutes, f"*/{minutes // 60}")
    return f"{CRON_MINUTE} {hours} * * *"


def describe_cost(interval: timedelta, *, on_github: bool) -> str:
    sweep_count = round(MONTH / interval)
    usage_text = (
        f"That is {sweep_count:,} sweeps a month. An idle sweep makes no model request, "
        "but takes 1 to 2 runner minutes: "
        f"{sweep_count:,} to {2 * sweep_count:,} minutes"
    )
    if not on_github:
        return f"{usage_text} of your compute quota. --every changes it."
    dollars = sweep_count * GITHUB_USD_PER_MINUTE
    return (
        f"{usage_text}, or ${dollars:.2f} to ${2 * dollars:.2f} beyond those that your plan includes. "
        "--every changes it."
    )
