"""A failure is one group however often the server reports it, and a failure without a trace is kept."""

import pytest

from tests.logs.support import make_traceback, scan_counts, scan_logs


def make_crash(minute, message="no such user in the cart"):
    trace = make_traceback(detail=message).replace("web.py", "views.py")
    return f"2026-01-01 10:{minute:02}:00,000 ERROR request failed\n{trace}"


def make_access_line(minute, route="/cart", status=500):
    return f'10.0.0.1 - - [01/Jan/2026:10:{minute:02}:00 +0000] "GET {route} HTTP/1.1" {status} 12\n'


def make_error_line(minute, message):
    return f"2026-01-01 10:{minute:02}:00,100 ERROR {message}\n"


@pytest.mark.parametrize(
    "make_correlated_line",
    [
        make_access_line,
        lambda minute: make_access_line(minute, route=("/cart", "/checkout")[minute % 2]),
        lambda minute: make_access_line(minute) + make_error_line(minute, "Internal Server Error: /cart"),
        lambda minute: make_error_line(minute, '"GET /cart HTTP/1.1" 500 145'),
        lambda minute: make_error_line(minute, "handler raised: no such user in the cart"),
    ],
)
def test_drops_line_correlated_with_trace(make_correlated_line):
    assert scan_counts("".join(make_crash(minute) + make_correlated_line(minute) for minute in (1, 10, 20))) == [3]


@pytest.mark.parametrize(
    ("other_lines", "count"),
    [
        (make_access_line(30), 1),
        (make_access_line(10), 1),
        (make_access_line(1) * 3, 3),
        (make_access_line(1, status=502), 1),
        (make_error_line(1, "POST https://pay.example.com/v1/charges returned 500"), 1),
        (make_error_line(10, "handler raised: no such user in the cart"), 1),
    ],
    ids=["later", "between", "more often", "a proxy's", "another service's", "quoted at another time"],
)
def test_keeps_lines_without_matching_trace(other_lines, count):
    assert sorted(scan_counts(make_crash(1) + other_lines + make_crash(20))) == sorted([2, count])


def test_keeps_500_of_other_route_without_trace():
    assert scan_counts(
        make_crash(1) + make_access_line(1) + make_crash(5) + make_access_line(5) + make_access_line(30, "/other")
    ) == [2, 1]


TIMEOUT = "[2026-01-01 10:00:0%d +0000] [7] [CRITICAL] WORKER TIMEOUT (pid:1%d)\n"
KILLED = "[2026-01-01 10:%02d:02 +0000] [7] [ERROR] Worker (pid:11) was sent SIGKILL! Perhaps out of memory?\n"
ABORTED = (
    "[2026-01-01 10:00:01 +0000] [11] [ERROR] Error handling request /cart\n"
    "Traceback (most recent call last):\n"
    '  File "/srv/app/cart.py", line 6, in pay\n'
    '  File "/usr/lib/python3.13/site-packages/gunicorn/workers/base.py", line 200, in handle_abort\n'
    "SystemExit: 1\n"
)
HARAKIRI = "Thu Jan  1 10:00:01 2026 - *** HARAKIRI ON WORKER 1 (pid: 11, try: 1) ***\n"
DIED = "DAMN ! worker 1 (pid: 11) died, killed by signal 9 :( trying respawn ...\n"


@pytest.mark.parametrize(
    ("log", "titles"),
    [
        (TIMEOUT % (1, 1) + ABORTED, ["SystemExit in pay"]),
        (TIMEOUT % (1, 1) + KILLED % 0, ["WORKER TIMEOUT"]),
        (HARAKIRI + DIED, ["HARAKIRI"]),
        (TIMEOUT % (1, 1) + ABORTED + TIMEOUT % (2, 2), ["WORKER TIMEOUT", "SystemExit in pay"]),
        (TIMEOUT % (1, 1) * 2 + KILLED % 30, ["WORKER TIMEOUT", "SIGKILL"]),
        (HARAKIRI + DIED * 2, ["DAMN", "HARAKIRI"]),
    ],
    ids=["aborted", "killed", "uwsgi", "another time-out", "killed later", "killed more often"],
)
def test_worker_timeout_is_one_group(log, titles):
    groups = scan_logs(log).groups
    assert len(groups) == len(titles)
    assert all(title in group.title for title, group in zip(titles, groups, strict=True))


def test_uwsgi_access_line_correlates_with_wsgi_trace():
    access_line = "[pid: 11|app: 0|req: 2/3] 10.0.0.1 () GET /cart => generated 0 bytes in 0 msecs (HTTP/1.1 500)\n"
    assert scan_counts(
        (make_traceback().replace("web.py", "app.py").replace("handle", "application") + access_line) * 2
    ) == [2]
