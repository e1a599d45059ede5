from datetime import timedelta

from triage.report.status_text import format_duration


def test_short_duration_is_formatted_as_under_a_minute():
    durations = [format_duration(timedelta(seconds=seconds)) for seconds in (-5, 40, 60)]
    assert durations == ["under a minute", "under a minute", "1 minute"]


def test_why_prints_path_of_local_ticket(e2e):
    e2e.remove_fakes(e2e.github)
    e2e.log_error("payout")
    e2e.sweep_in_process("--agent", "none")
    assert str(e2e.repo / ".sweny/output/issues/LOCAL-1.md") in e2e.run_command("why", "LOCAL-1").out.splitlines()
