import json
import os
import pty
import subprocess
from contextlib import suppress

import pytest

from tests.logs.support import format_errors, make_traceback
from tests.support import SWENY, run_sweny

LOG = f"INFO ready\n2026-01-01 00:00:00,000 - shop - ERROR - failed\n{make_traceback()}" * 2 + format_errors(
    "charge 17 declined"
)


@pytest.fixture
def run_scan(tmp_path):
    def run(*flags, log=LOG):
        (tmp_path / "app.log").write_text(log)
        return run_sweny("scan", "app.log", *flags, cwd=tmp_path)

    return run


def test_json_output(run_scan):
    result = run_scan("--json", "--members")
    document = json.loads(result.stdout)
    assert (result.returncode, result.stderr) == (0, "")
    assert document | {"groups": len(document["groups"])} == {"lines": 19, "events": 3, "groups": 2}
    assert len(document["groups"][0].pop("fingerprint")) == 16
    assert document["groups"][0] == {
        "title": "KeyError in load_user",
        "count": 2,
        "level": "error",
        "service": "shop",
        "exception_type": "KeyError",
        "frame": {"file": "/srv/app/shop.py", "line": 5, "function": "load_user"},
        "first_seen": "2026-01-01T00:00:00+00:00",
        "last_seen": "2026-01-01T00:00:00+00:00",
        "members": [2, 11],
    }


def test_table_shows_count_histogram_and_frame(run_scan):
    rows = run_scan(log=LOG + "2026-01-01 06:00:00,000 ERROR charge 18 declined\n" * 4).stdout.splitlines()
    assert rows[2].split()[:6] == ["5", "▂", "█", "charge", "<*>", "declined"]
    assert "shop /srv/app/shop.py:5" in rows[4]
    assert rows[-1] == "7 events in 2 groups, from 23 lines."


def test_combines_stdin_with_files(run_scan, tmp_path):
    run_scan()
    document = json.loads(
        run_sweny("scan", "--json", "--severity-focus", "all", "app.log", "-", cwd=tmp_path, stdin=LOG).stdout
    )
    assert [group["count"] for group in document["groups"]] == [4, 4, 2]
    assert "members" not in document["groups"][0]


def test_explicit_time_range_filters_events(run_scan):
    result = run_scan("--json", "--time-range", "1h", log=LOG.replace("2026", "2020"))
    assert json.loads(result.stdout)["events"] == 0 and "outside time-range" in result.stderr


def test_redacts_custom_pattern(run_scan):
    assert (
        "no cart for [redacted]"
        in run_scan("--redact", "Ada L\\w+", log=format_errors("no cart for Ada Lovelace")).stdout
    )


@pytest.mark.parametrize("flags", [(), ("--json",)])
def test_output_neutralizes_control_sequences_and_runner_commands(run_scan, flags):
    output = run_scan(*flags, log=format_errors("[bold]a[/red] \x1b]0;title\x07 ##[error]b")).stdout
    assert "[bold]a[/red]" in output
    assert not any(mark in output for mark in ("\x1b", "\x07", "##["))


def test_unreadable_log_exits_nonzero(run_scan, tmp_path):
    prose, missing = run_scan(log="Dear diary\n"), run_sweny("scan", "missing.log", cwd=tmp_path)
    assert (prose.returncode, prose.stdout, "looks like a log" in prose.stderr) == (1, "", True)
    assert (missing.returncode, "missing.log" in missing.stderr, "Traceback" in missing.stderr) == (2, True, False)


def test_shows_progress_bar_on_terminal_for_large_input(tmp_path):
    (tmp_path / "long.log").write_text(f"INFO {'ready ' * 170}\n" * 25_000)
    master_fd, slave_fd = pty.openpty()
    command, env = [SWENY, "scan", "--json", "long.log"], os.environ | {"TERM": "xterm"}
    with subprocess.Popen(command, cwd=tmp_path, env=env, stdout=subprocess.PIPE, stderr=slave_fd) as process:
        os.close(slave_fd)
        terminal_output = b""
        with suppress(OSError):  # the terminal closes when the command ends
            while chunk := os.read(master_fd, 4096):
                terminal_output += chunk
        os.close(master_fd)
        assert json.load(process.stdout)["lines"] == 25_000
    assert b"Reading" in terminal_output
    assert b"25.6/25.6 MB" in terminal_output


def test_repository_files_determine_in_app_frames(run_scan, tmp_path):
    log = make_traceback(root="/venv/site-packages/kiln").replace("kiln/web.py", "runner/web.py")
    (tmp_path / "kiln").mkdir()
    (tmp_path / "kiln/shop.py").touch()
    for command in (["init", "-q"], ["add", "kiln"]):
        subprocess.run(["git", *command], cwd=tmp_path, check=True)
    (group,) = json.loads(run_scan("--json", log=log).stdout)["groups"]
    assert group["frame"]["function"] == "load_user"
