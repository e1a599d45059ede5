"""Tests which parts of an event an evidence bundle and a ticket include."""

from hypothesis import given
from hypothesis import strategies as st

from tests.evidence.support import get_section, make_traceback
from triage import logs
from triage.evidence.event_text import shorten_event

IN_APP_FRAME = ("/srv/app/shop/cart.py", 8, "total", 'return cart["net"] * rate')
LIBRARY_PATH = "/usr/lib/python3.11/site-packages/web"


def make_library_frames(count, start=0):
    return [
        (f"{LIBRARY_PATH}/layer_{n}.py", n + 1, "call", f"return next_layer_{n}()") for n in range(start, start + count)
    ]


def test_shows_trace_source_for_frames_outside_repository(project):
    project.create_buggy_shop()
    external_frame = ("/opt/jobs/nightly.py", 3, "run", 'total({"country": "XX"})')
    stack = get_section(
        project.make_bundle(
            make_traceback(external_frame, *make_library_frames(90), IN_APP_FRAME, *make_library_frames(1, 90))
        ),
        "Stack",
    )
    assert 'total({"country": "XX"})' in stack and "return next_layer_90()" in stack
    assert "next_layer_45" not in stack


def test_shows_message_of_every_cause(project):
    project.create_buggy_shop()
    errors = ["KeyError: 'XX'", "LookupError: no rate for the country", "RuntimeError: checkout failed"]
    traces = [make_traceback(IN_APP_FRAME, error=error).removeprefix("Request failed\n") for error in errors]
    separator = "\n\nThe above exception was the direct cause of the following exception:\n\n"
    stack = get_section(project.make_bundle("Request failed\n" + separator.join(traces)), "Stack")
    assert [error for error in errors if error not in stack] == []


def test_shows_complete_event_without_personal_data(project):
    project.create_buggy_shop()
    fields = '{"sku": "bulk-paper", "email": "ada@example.com", "first_name": "Adalind", "api_key": "k3y9x8w7v6u5"}'
    bundle = project.make_bundle(
        make_traceback(IN_APP_FRAME), samples=(f"{'padding ' * 60}{fields}\n{make_traceback(IN_APP_FRAME)}",)
    )
    assert "bulk-paper" in get_section(bundle, "One event") and "bulk-paper" in bundle.production_text
    assert not any(sensitive_value in bundle.text for sensitive_value in ("ada@example.com", "Adalind", "k3y9x8w7v6u5"))
    assert "RATES" in bundle.text and "RATES" not in bundle.production_text


def test_library_frames_are_dropped_first():
    text = make_traceback(*make_library_frames(40), IN_APP_FRAME, *make_library_frames(40, 40))
    shortened = shorten_event(text, logs.parse_stack(text), 1000)
    assert "layer" not in shortened and IN_APP_FRAME[3] in shortened
    assert shortened.startswith("Request failed") and shortened.endswith("TypeError: unsupported operand")


@given(st.lists(st.booleans(), min_size=1, max_size=28), st.integers(0, 9000), st.integers(2000, 4000))
def test_in_app_frames_are_never_dropped(in_app_flags, padding, limit):
    frames = [
        (f"/srv/app/m{n}.py" if is_in_app else f"{LIBRARY_PATH}/m{n}.py", 7, "f", "x " * 90)
        for n, is_in_app in enumerate(in_app_flags)
    ]
    text = make_traceback(*frames, error="TypeError: " + "word " * padding)
    shortened = shorten_event(text, logs.parse_stack(text), limit)
    assert len(shortened) <= limit
    assert all(f"app/m{n}.py" in shortened for n, is_in_app in enumerate(in_app_flags) if is_in_app)
