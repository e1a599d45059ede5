"""Traces from real runtimes. Each program raises the same error three times."""

import json
import os
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

from tests.logs.support import scan_logs, scan_one_group
from tests.support import require_program, require_shared_path

PROGRAMS = Path(__file__).with_name("programs")
LANGUAGES = {
    "python": (None, [sys.executable, "{source}/shop.py"]),
    "node": (None, ["node", "{source}/shop.js"]),
    "ruby": (None, ["ruby", "{source}/shop.rb"]),
    "php": (None, ["php", "-n", "-d", "display_errors=0", "-d", "log_errors=1", "{source}/shop.php"]),
    "java": (["javac", "-d", ".", "{source}/Shop.java"], ["java", "-cp", ".", "com.example.Shop"]),
    "go": (["go", "build", "-o", "go-shop", "{source}/shop.go"], ["./go-shop"]),
    "rust": (["rustc", "-g", "-o", "debug", "{source}/shop.rs"], ["./debug"]),
    "rust without debug information": (["rustc", "-o", "bare", "{source}/shop.rs"], ["./bare"]),
}


@pytest.fixture(scope="module")
def run_program(tmp_path_factory):
    directory = tmp_path_factory.mktemp("programs")

    @cache
    def run_command(name, *arguments):
        command = [
            name if "/" in name else require_program(name),
            *(part.format(source=PROGRAMS) for part in arguments),
        ]
        rustup = (
            Path(command[0]).parent.parent.with_name(".rustup") if name == "rustc" else ""
        )  # tests have another HOME
        env = {"RUSTUP_HOME": str(rustup), **os.environ, "RUST_BACKTRACE": "1"}
        return subprocess.run(command, cwd=directory, env=env, capture_output=True)

    def run(language, case):
        build, command = LANGUAGES[language]
        if build:
            assert run_command(*build).returncode == 0, run_command(*build).stderr
        return run_command(*command, case).stderr

    return run


@pytest.mark.parametrize(
    ("language", "case", "exception_type", "cause", "function", "line"),
    [
        ("python", "plain", "KeyError", None, "load_user", 12),
        ("python", "cause", "Declined", "json.decoder.JSONDecodeError", "parse_reply", 16),
        ("python", "group", "ExceptionGroup", "ZeroDivisionError", "price_for", 27),
        ("python", "recursion", "RecursionError", None, "descend", 36),
        ("node", "plain", "TypeError", None, "loadUser", 2),
        ("node", "cause", "Declined", "SyntaxError", "parseReply", 3),
        ("node", "async", "RangeError", None, "Prices.priceFor", 7),
        ("node", "group", "RangeError", None, "Prices.priceFor", 7),
        ("node", "system", "Error", None, "readConfig", 8),
        ("java", "plain", "java.lang.ArrayIndexOutOfBoundsException", None, "loadUser", 13),
        ("java", "cause", "com.example.Shop$Declined", "java.lang.NumberFormatException", "parseReply", 14),
        ("java", "async", "java.util.concurrent.ExecutionException", "java.lang.ArithmeticException", "priceFor", 16),
        ("java", "suppressed", "java.lang.IllegalStateException", None, "export", 18),
        ("go", "plain", "panic", None, "main.loadUser", 12),
        ("go", "method", "panic", None, "main.(*Cart).total", 13),
        ("go", "library", "panic", None, "main.pad", 14),
        ("go", "generic", "panic", None, "main.first", 15),
        ("ruby", "plain", "NoMethodError", None, "load_user", 7),
        ("ruby", "cause", "Declined", "JSON::ParserError", "parse_reply", 8),
        ("ruby", "block", "ZeroDivisionError", None, "price_for", 9),
        ("php", "plain", "Error", None, "loadUser", 7),
        ("php", "cause", "App\\Declined", "JsonException", "parseReply", 8),
        ("php", "static", "DivisionByZeroError", None, "priceFor", 12),
        ("rust", "plain", "panic", None, "shop::load_user", 7),
        ("rust", "method", "panic", None, "Cart", 4),
        ("rust", "closure", "panic", None, "shop::price_for", 9),
        ("rust without debug information", "method", "panic", None, "Cart", 4),
    ],
)
def test_parses_real_runtime_trace(run_program, language, case, exception_type, cause, function, line):
    groups = scan_logs(run_program(language, case)).groups
    # Go's last panic is not recovered, so it has other callers.
    assert [group.count for group in groups] == ([2, 1] if language == "go" else [3])
    for stack in (group.stack for group in groups):
        assert (stack.exception_type, stack.cause_type, stack.frame.line) == (exception_type, cause, line)
        assert function in stack.frame.function
        assert "shop." in stack.frame.file.lower()


def test_parses_public_traces():
    for expected in json.loads(require_shared_path("logs/traces/index.json").read_text())["traces"]:
        stack = scan_one_group(require_shared_path(f"logs/traces/{expected['file']}").read_bytes()).stack
        frame = stack.frame and {"file": stack.frame.file, "line": stack.frame.line, "function": stack.frame.function}
        assert (stack.language, stack.exception_type, stack.cause_type, frame) == (
            *(expected[key] for key in ("language", "exception_type", "root_cause_type", "app_frame")),
        )


# These two are handwritten from the runtimes' documented formats.
DOTNET = """\
fail: Microsoft.AspNetCore.Server.Kestrel[13]
      Connection id "0HN{n}", Request id "0HN{n}:01": An unhandled exception was thrown by the application.
      System.AggregateException: One or more errors occurred. (No price)
       ---> System.Collections.Generic.KeyNotFoundException: No price
         at System.Collections.Generic.Dictionary`2.get_Item(TKey key)
         at Shop.Prices.<>c__DisplayClass{n}_0.<{function}>b__{n}(Item item) in C:\\build\\{n}\\Prices.cs:line 2{n}
         at System.Linq.Enumerable.Sum[TSource](IEnumerable`1 source, Func`2 selector)
         at Shop.Cart.<CheckoutAsync>d__{n}.MoveNext() in C:\\build\\{n}\\Cart.cs:line 40
         --- End of inner exception stack trace ---
         at System.Threading.Tasks.Task.Wait()
         at lambda_method{n}(Closure, Object, Object[])
info: Microsoft.Hosting.Lifetime[0]
      Request finished
"""
KOTLIN = """\
12:00:0{n}.000 [DefaultDispatcher-worker-{n}] ERROR ktor.application - Unhandled: GET - /cart
kotlin.UninitializedPropertyAccessException: lateinit property prices has not been initialized
\tat com.example.Prices${function}${n}.invokeSuspend(Prices.kt:2{n})
\tat kotlin.coroutines.jvm.internal.BaseContinuationImpl.resumeWith(ContinuationImpl.kt:33)
\tat _COROUTINE._BOUNDARY._(CoroutineDebugging.kt:46)
\tat com.example.Prices$$SpringCGLIB$${n}.{function}(<generated>)
\tat com.example.CartKt.checkout$lambda${n}(Cart.kt:40)
\tat kotlinx.coroutines.DispatchedTask.run(DispatchedTask.kt:108)
"""


@pytest.mark.parametrize(("trace", "file"), [(DOTNET, "Prices.cs"), (KOTLIN, "Prices.kt")], ids=[".net", "kotlin"])
def test_generated_names_do_not_split_a_group(trace, file):
    runs = [("Total", 1), ("Total", 2), ("Total", 7), ("Discount", 1)]
    groups = scan_logs("".join(trace.format(function=function, n=n) for function, n in runs)).groups
    assert [group.count for group in groups] == [3, 1]
    assert " in Total: " in groups[0].title
    assert groups[0].stack.frame.file.endswith(file)
    assert not any(frame.in_app for frame in groups[0].stack.frames if "COROUTINE" in frame.function)
