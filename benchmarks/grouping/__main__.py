"""Compares the accuracy, speed and memory of `sweny scan` with Drain3: python -m benchmarks.grouping"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from pathlib import Path
from statistics import mean
from typing import Any, NamedTuple

import click

from benchmarks.grouping.drain import SETUPS
from benchmarks.grouping.inputs import repeat_samples, wrap_container_log, write_application_log
from benchmarks.grouping.realistic import write_realistic_log

SCAN = (Path(sys.executable).with_name("sweny"), "scan", "--json")
SCAN_ALL = (*SCAN, "--severity-focus", "all")
DRAIN = (sys.executable, Path(__file__).with_name("drain.py"))
# for selecting Drain3's faster configuration; on a full log, the slower one can take hours
TRIAL_LINES = 30_000
MAX_JOINED_FRACTION = 0.001  # after shuffling, a few Loghub lines are parsed as continuations of the previous event
Row = Sequence[object]


class Measurement(NamedTuple):
    seconds: float
    megabytes: float
    result: Any


def measure_command(*command: object) -> Measurement:
    start = time.perf_counter()
    env = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}  # an installed package is not recompiled on each run
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, env=env) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise click.ClickException(f"Failed: {' '.join(map(str, command))}")
    use_cpu_time = click.get_current_context().params["cpu_time"]
    seconds = usage.ru_utime + usage.ru_stime if use_cpu_time else time.perf_counter() - start
    return Measurement(seconds, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024), json.loads(output))


def measure_best_runs(*commands: Row) -> list[Measurement]:
    """Return each command's fastest run. Interleave them, so that temporary machine load affects all equally."""
    count = click.get_current_context().params["rounds"]
    rounds = [[measure_command(*command) for command in commands] for _ in range(count)]
    return [min(runs, key=lambda measurement: measurement.seconds) for runs in zip(*rounds, strict=True)]


def compute_grouping_accuracy(result: Any, labels: Path) -> float:
    """Return the fraction of lines whose group exactly matches their labelled group."""
    lines_by_label = defaultdict(list)
    for number, label in enumerate(labels.read_text().split(), 1):
        lines_by_label[label].append(number)
    exact_groups = [group["members"] for group in result["groups"] if group["members"] in lines_by_label.values()]
    return sum(map(len, exact_groups)) / sum(map(len, lines_by_label.values()))


def measure_accuracy(data: Path, _: Path, __: float) -> Iterator[Row]:
    tools = ["sweny", *(f"Drain3 {setup}" for setup in SETUPS)]
    yield ["Sample", *(f"{part}: {tool}" for part in ("Message", "Raw") for tool in tools)]
    table = []
    for labels in sorted(data.glob("loghub/*.labels")):
        files = labels.with_suffix(".content"), labels.with_suffix(".log")
        commands = [SCAN_ALL, *((*DRAIN, setup) for setup in SETUPS)]
        runs = [measure_command(*command, file, "--members") for file in files for command in commands]
        table.append([compute_grouping_accuracy(measurement.result, labels) for measurement in runs])
        yield [labels.stem, *(f"{score:.3f}" for score in table[-1])]
    yield ["**Mean**", *(f"**{mean(column):.3f}**" for column in zip(*table, strict=True))]


def check_formats(data: Path, _: Path, __: float) -> Iterator[Row]:
    expected = json.loads((data / "formats/expected.json").read_text())
    mismatched_names = [
        name
        for name, expected_result in expected.items()
        if [group["count"] for group in measure_command(*SCAN, data / "formats" / name).result["groups"]]
        != [error["count"] for error in expected_result["errors"]]
    ]
    yield ["Logger set-ups with exactly the expected groups and counts", "Wrong"]
    yield [f"{len(expected) - len(mismatched_names)} of {len(expected)}", ", ".join(mismatched_names) or "none"]


def measure_speed(data: Path, directory: Path, scale: float) -> Iterator[Row]:
    yield ["Log", "Events", "Groups", "sweny, s", "With --ignore", "Drain3, s", "Its set-up", "Ratio", "Peak MB"]
    events, path = int(1_000_000 * scale), directory / "timed.log"
    for error_fraction, kind in product((1, 0.05), ("text", "json")):
        write_realistic_log(kind, TRIAL_LINES, error_fraction, path)
        setup = min(SETUPS, key=lambda setup: measure_command(*DRAIN, setup, path).seconds)
        errors = write_realistic_log(kind, events, error_fraction, path).total()
        yield [
            f"Realistic {kind}, {error_fraction:.0%} errors",
            f"{events:,}",
            *_compare_with_drain(SCAN, setup, path, errors),
        ]
    repeat_samples(sorted(data.glob("loghub/*.log")), events, path)
    # Unmasked, each trace id costs Drain3 more than the one before, and it does not finish.
    metrics = _compare_with_drain(SCAN_ALL, "masked", path, events, MAX_JOINED_FRACTION)
    yield ["Loghub mixed, every line grouped", f"{events:,}", *metrics]


def _compare_with_drain(scan: Row, setup: str, path: Path, events: int, max_joined_fraction: float = 0) -> Row:
    ignore_command = (*scan, "--ignore", "Boarding pass", path)
    sweny_run, ignore_run, drain_run = measure_best_runs((*scan, path), ignore_command, (*DRAIN, setup, path))
    if not (1 - max_joined_fraction) * events <= sweny_run.result["events"] <= events:
        raise click.ClickException(f"Counted {sweny_run.result['events']} of {events} events.")
    seconds = (f"{measurement.seconds:.2f}" for measurement in (sweny_run, ignore_run, drain_run))
    ratio = f"{drain_run.seconds / sweny_run.seconds:.1f}"
    return [len(sweny_run.result["groups"]), *seconds, setup, ratio, f"{sweny_run.megabytes:.0f}"]


def measure_volume(_: Path, directory: Path, scale: float) -> Iterator[Row]:
    yield ["Application log, 1% errors", "MB", "Seconds", "MB/s", "Peak MB"]
    for kind in ("text", "json"):
        for size in (100 * scale, 1000 * scale):
            expected = write_application_log(kind, int(size * 1e6), path := directory / "application.log")
            yield _measure_throughput(kind, path, expected)
        expected = write_application_log(kind, int(100e6 * scale), path)
        for wrapper in ("CRI", "docker"):
            yield _measure_throughput(
                f"{kind} in {wrapper}", wrap_container_log(wrapper, path, directory / "wrapped.log"), expected
            )


def _measure_throughput(name: str, path: Path, expected: dict[str, int]) -> Row:
    (sweny_run,), size = measure_best_runs((*SCAN, path)), path.stat().st_size / 1e6
    if {group["frame"]["function"]: group["count"] for group in sweny_run.result["groups"]} != expected:
        raise click.ClickException(f"The groups of the log of {name} are wrong.")
    return [
        name,
        f"{size:,.0f}",
        f"{sweny_run.seconds:.2f}",
        f"{size / sweny_run.seconds:.0f}",
        f"{sweny_run.megabytes:.0f}",
    ]


PARTS = {"accuracy": measure_accuracy, "formats": check_formats, "speed": measure_speed, "volume": measure_volume}


def print_table(rows: Iterable[Row]) -> None:
    for index, row in enumerate(rows):
        click.echo(f"| {' | '.join(map(str, row))} |" + ("" if index else "\n|" + " --- |" * len(row)))
    click.echo()


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option(
    "--data",
    type=click.Path(exists=True, path_type=Path),
    default=Path(__file__).resolve().parents[3] / "shared/logs",
    help="The directory that contains loghub/ and formats/.",
)
@click.option("--scale", "scales", default=[1.0], multiple=True, help="Multiplies the size of the timed inputs.")
@click.option("--rounds", default=3, help="How often each command is timed. The best time counts.")
@click.option("--cpu-time", is_flag=True, help="Compare CPU time instead of elapsed time, for a busy machine.")
def main(parts: tuple[str, ...], data: Path, scales: tuple[float, ...], rounds: int, cpu_time: bool) -> None:
    with tempfile.TemporaryDirectory() as directory:
        for part, scale in product(parts or PARTS, scales):
            print_table(PARTS[part](data, Path(directory), scale))


if __name__ == "__main__":
    main()
