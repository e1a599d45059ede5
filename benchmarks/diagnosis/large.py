"""Times evidence bundles on a large repository: python -m benchmarks.diagnosis.large

The repository contains this Python's standard library and installed packages, with a generated history.
"""

import os
import random
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

import click

from benchmarks.diagnosis.scores import open_code_index, scan_error_groups
from triage.evidence import build_bundles

# Real failures inside the copied code. The last has no stack.
PROGRAM = """
import configparser, email.utils, fractions, ipaddress, json, logging, shlex, sys, tomllib, urllib.parse, uuid
logging.basicConfig(stream=sys.stdout, format="%(asctime)s %(levelname)s %(message)s")
for fail in (
    lambda: configparser.ConfigParser().get("cache", "size"), lambda: email.utils.parsedate_to_datetime("soon"),
    lambda: fractions.Fraction(1, 0), lambda: ipaddress.ip_network("fe80::1/10"), lambda: json.dumps({"at": object()}),
    lambda: shlex.split("say 'hi"), lambda: tomllib.loads("a = [1"), lambda: uuid.UUID("nope"),
    lambda: urllib.parse.urlsplit("http://host:port").port,
):
    try:
        fail()
    except Exception:
        logging.exception("Request failed")
logging.error("Task was destroyed but it is pending!")
"""


@click.command(help=__doc__)
@click.option("--commits", default=10_000, help="The length of the history.")
@click.option("--keep", type=click.Path(path_type=Path), help="A directory to build in, or to reuse.")
def main(commits: int, keep: Path | None) -> None:
    with tempfile.TemporaryDirectory() as temp_directory:
        directory = (keep or Path(temp_directory)).resolve()
        full, shallow, log = directory / "full", directory / "shallow", directory / "app.log"
        if not full.exists():
            _build_repository(full, commits)
            _run_git(directory, "clone", "-q", "--depth=1", full.as_uri(), shallow.name)
        output = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, check=True).stdout
        log.write_text(output.replace(sysconfig.get_path("stdlib"), "/srv/app/core"))
        files = _run_git(full, "ls-files").splitlines()
        size = sum((full / name).stat().st_size for name in files) / 1e6
        click.echo(
            f"{len(files):,} files, {size:.0f} MB, {int(_run_git(full, 'rev-list', '--count', 'HEAD')):,} commits\n"
        )
        click.echo("| checkout | groups | time | CPU time | largest |\n| --- | --- | --- | --- | --- |")
        for repository in (full, shallow):
            click.echo(f"| {repository.name} | {_measure_bundles(repository, log)} |")


def _measure_bundles(repository: Path, log: Path) -> str:
    groups = scan_error_groups(log)
    start_time, cpu_before = time.perf_counter(), _get_cpu_seconds()
    with open_code_index(repository) as code_index:
        bundles = build_bundles(groups, code_index, "standard")
    seconds, cpu = time.perf_counter() - start_time, _get_cpu_seconds() - cpu_before
    for number, bundle in enumerate(bundles):
        log.with_name(f"pack-{number}.txt").write_text(bundle.text)
    max_size = max(len(bundle.text.encode()) for bundle in bundles)
    return f"{len(groups)} | {seconds:.1f} s | {cpu:.1f} s | {max_size:,} bytes"


def _get_cpu_seconds() -> float:
    """Return the CPU time of this process and of the git commands that it ran."""
    times = os.times()
    return times.user + times.system + times.children_user + times.children_system


def _build_repository(repository: Path, commit_count: int) -> None:
    """Create one commit with every file, then one commit per hour that appends a line to a random file."""
    files = {}
    for subdirectory, key in (("core", "stdlib"), ("services", "purelib")):
        root = Path(sysconfig.get_path(key))
        paths = {path: path.relative_to(root) for path in sorted(root.rglob("*.py"))}
        files |= {
            f"{subdirectory}/{name}": path.read_bytes() for path, name in paths.items() if "-packages" not in str(name)
        }
    repository.mkdir(parents=True)
    _run_git(repository, "init", "-q", "-b", "main")
    rng, names, start = random.Random(0), list(files), int(time.time()) - 3600 * (commit_count + 1)
    with subprocess.Popen(["git", "fast-import", "--quiet"], cwd=repository, stdin=subprocess.PIPE) as importer:
        for number in range(commit_count):
            subject = f"Change {number}"
            header = f"commit refs/heads/main\ncommitter App team <team@example.com> {start + 3600 * number} +0000"
            importer.stdin.write(f"{header}\ndata {len(subject)}\n{subject}\n".encode())
            for name in [rng.choice(names)] if number else names:
                files[name] += f"\nREVISION = {number}\n".encode()
                importer.stdin.write(f"M 644 inline {name}\ndata {len(files[name])}\n".encode() + files[name] + b"\n")
    _run_git(repository, "reset", "-q", "--hard")


def _run_git(directory: Path, *args: str) -> str:
    return subprocess.run(["git", *args], cwd=directory, capture_output=True, text=True, check=True).stdout


if __name__ == "__main__":
    main()
