"""Checks that docs/example.md matches a sweep's output. tools/example_page.py regenerates it."""

import os
import re
from datetime import UTC, datetime, timedelta

import time_machine

from tests.e2e.environment import get_past_time
from tests.support import ROOT
from triage.domain.text import make_code_fence

PAGE = ROOT / "docs/example.md"
_SWEEP_TIME = datetime(2027, 1, 4, 9, 7, tzinfo=UTC)
_INTRODUCTION = """# A ticket and its PR

This is what one sweep wrote for one bug: `display_name` in a small Python application fails for a user with no name.
The sweep ran against the test suite's stand-ins for Datadog and GitHub, and **the model was scripted**. So the title,
the root cause, the impact, the advice, the change and its test are a script's. The layout, the counts, the code that is
quoted and the test runs are sweny's own. [The investigation](investigation.md) and [Fixes](fixes.md) explain each part.

A test keeps this page current, and `python tools/example_page.py` writes it again. Links are left out."""


# Text that varies between runs and Python versions: traceback carets, commit ids and durations.
_VARIABLE_TEXT = re.compile(r"(?m)^[> ]*[~^]+\n|\b[0-9a-f]{7}\b|\b\d+\.\d+s\b")


def test_example_page_matches_sweep_output(e2e):
    rendered = render_page(e2e)
    if os.environ.get("TEST_WRITE_EXAMPLE"):
        PAGE.write_text(rendered)
    assert _VARIABLE_TEXT.sub("", PAGE.read_text()) == _VARIABLE_TEXT.sub("", rendered), (
        "Run python tools/example_page.py"
    )


def render_page(e2e):
    with time_machine.travel(_SWEEP_TIME):
        e2e.log_bug(count=40, over=timedelta(hours=3), time=get_past_time(minutes=1))
        e2e.sweep_in_process()
    ticket, pull_request = e2e.github.find_issue("#1"), e2e.github.find_pull_request("#2")
    diff = e2e.run_remote_git("diff", f"main...{pull_request['branch']}")
    fence = make_code_fence(diff)
    parts = [
        _INTRODUCTION,
        "## The ticket",
        _format_quote(ticket, e2e),
        "## The PR",
        _format_quote(pull_request, e2e),
        "## Its change",
        f"{fence}diff\n{diff}\n{fence}",
    ]
    return "\n\n".join(parts) + "\n"


def _format_quote(item, e2e):
    body = re.sub(rf"\[([^]]*)\]\(<?{re.escape(e2e.git.url)}[^)]*\)", r"\1", item["body"])
    body = re.sub(r"(?m)^## ", "#### ", body)
    lines = [f"### {item['title']}", "", *body.splitlines()]
    return "\n".join(f"> {line}".rstrip() for line in lines)
