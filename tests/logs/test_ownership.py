"""Detection of in-app frames, with and without a repository."""

import pytest

from tests.logs.support import scan_one_group

PACKAGES = "/usr/local/lib/python3.13/site-packages"


def make_python_trace(*files):
    frames = "".join(f'  File "{file}", line 1, in f{depth}\n' for depth, file in enumerate(files))
    return f"Traceback (most recent call last):\n{frames}KeyError: 'x'\n"


def make_java_trace(*methods):
    frames = "".join(f"\tat {name}({name.split('.')[-2]}.java:1)\n" for name in methods)
    return f"java.lang.IllegalStateException: x\n{frames}"


def get_frame_and_fingerprint(log, files=None):
    group = scan_one_group(log, repository_files=files and (lambda: files))
    frame = group.stack.frame
    return frame and f"{frame.file}:{frame.function}", group.fingerprint


HEURISTIC_CASES = {
    "an installed application": (
        make_python_trace(
            "/usr/local/bin/kiln", f"{PACKAGES}/click/core.py", f"{PACKAGES}/kiln/cli.py", f"{PACKAGES}/clay/a.py"
        ),
        ["src/kiln/cli.py"],
        "kiln/cli.py:f2",
    ),
    "a library under a controller": (
        make_java_trace("com.acme.sdk.Client.send", "com.shop.Cart.pay", "com.shop.CartController.post"),
        ["src/main/java/com/shop/Cart.java"],
        "Cart.pay",
    ),
    "an unlisted framework above the application": (
        make_java_trace("com.shop.Cart.pay", "io.javalin.Router.handle"),
        ["src/main/java/com/shop/Cart.java"],
        "Cart.pay",
    ),
    "a .NET library without symbols": (
        "Stripe.StripeException: x\n   at Stripe.Client.Send()\n   at Shop.Cart.Pay() in /src/Cart.cs:line 1\n",
        ["Shop/Cart.cs"],
        "Cart.Pay",
    ),
    "Go's library, built with -trimpath": (
        "panic: x\n\ngoroutine 1 [running]:\nstrings.Repeat(0x0)\n\tstrings/strings.go:1 +0x1\n"
        "main.pad()\n\tshop/main.go:2 +0x1\n",
        ["main.go"],
        "main.pad",
    ),
    "a file that has been renamed since": (
        make_python_trace("/app/shop/api.py", "/app/shop/old.py"),
        ["shop/api.py", "shop/new.py"],
        "old.py:f1",
    ),
    "a project's own module with a library's name": (
        make_python_trace("/app/shop/api.py", f"{PACKAGES}/redis/client.py"),
        ["shop/api.py", "shop/redis/client.py"],
        "api.py:f0",
    ),
    "another service's repository": (
        make_python_trace("/app/shop/api.py", "/app/shop/cart.py"),
        ["web/index.js"],
        "cart.py:f1",
    ),
}


@pytest.mark.parametrize("name", HEURISTIC_CASES)
def test_frame_and_fingerprint_match_with_and_without_repository(name):
    log, files, expected = HEURISTIC_CASES[name]
    assert get_frame_and_fingerprint(log, files) == get_frame_and_fingerprint(log)
    assert get_frame_and_fingerprint(log)[0].endswith(expected)


@pytest.mark.parametrize(
    ("log", "files", "expected"),
    [
        (make_java_trace("com.acme.sdk.Client.send", "com.shop.Cart.pay"), ["app/src/com/shop/Cart.java"], "Cart.pay"),
        (
            make_java_trace("java.util.Map.get", "org.apache.shop.Cart.pay"),
            ["src/org/apache/shop/Cart.java"],
            "Cart.pay",
        ),
        (make_python_trace("/var/task/entry.py", "/var/task/clay/kneading.py"), ["entry.py"], "entry.py:f0"),
        (make_python_trace("/app/wsgi.py", f"{PACKAGES}/kiln/web.py"), ["wsgi.py", "src/kiln/web.py"], "web.py:f1"),
        (make_python_trace(f"{PACKAGES}/unheardof/run.py", f"{PACKAGES}/kiln/web.py"), ["kiln/web.py"], "web.py:f1"),
    ],
    ids=["unlisted jar", "listed package", "bundled library", "installed under a script", "unlisted framework"],
)
def test_repository_resolves_frames_that_heuristics_cannot(log, files, expected):
    assert get_frame_and_fingerprint(log, files)[0].endswith(expected)


def test_library_only_trace_has_no_in_app_frame():
    assert (
        get_frame_and_fingerprint(make_python_trace(f"{PACKAGES}/gunicorn/sync.py", f"{PACKAGES}/urllib3/pool.py"))[0]
        is None
    )


def test_repository_is_not_listed_without_traces():
    assert scan_one_group("ERROR no rate\n", repository_files=lambda: pytest.fail("listed")).count == 1
