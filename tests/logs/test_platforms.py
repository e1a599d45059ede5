"""Failure output of platforms and frameworks: each failure is detected and forms one group."""

import json
import subprocess

import pytest

from tests.logs.support import make_traceback, scan_counts, scan_logs, scan_one_group
from tests.support import require_program

TIME = "2026-01-01T00:00:00.120000+00:00"
SPRING = "2026-01-01T00:00:00.120Z ERROR 12 --- [toll] [main] o.s.b.Reporter : "


def make_traceback_from(function, source):
    return make_traceback().replace("in handle", f"in {function}").replace("return action(request)", source)


@pytest.mark.parametrize(
    ("trace", "group_count"),
    [
        (make_traceback_from("<module>", "main()"), 2),
        (make_traceback_from("<module>", "sys.exit(cli.main(sys.argv[1:]))"), 2),
        (make_traceback_from("_run_module_as_main", "return _run_code(code)"), 2),
        (make_traceback_from("_bootstrap_inner", "self.run()"), 2),
        (make_traceback_from("<module>", "run(job)"), 1),
        (make_traceback_from("work", "run()"), 1),
    ],
)
def test_job_error_is_separate_from_entry_point_trace(trace, group_count):
    groups = scan_logs(f"2026-01-01 00:00:00,000 ERROR job failed\n{trace}").groups
    assert len(groups) == group_count
    assert scan_one_group(trace).fingerprint in {group.fingerprint for group in groups}


def test_php_traces_without_exception_group_by_first_call():
    def make_line(function):
        trace = f"#0 /app/src/Billing.php(31): App\\Rates->{function}()\n#1 /app/index.php(9): App\\Billing->bill()"
        return f"[{TIME}] app.ERROR: Request failed {json.dumps({'trace': trace})} []\n"

    assert scan_counts(make_line("find") + make_line("share") + make_line("find")) == [2, 1]


def test_android_prelude_joins_crash():
    lines = ["FATAL EXCEPTION: main", "Process: com.toll, PID: 71", "java.lang.IllegalStateException: no lane"]
    lines.append("\tat com.toll.Lanes.find(Lanes.kt:14)")
    group = scan_one_group("".join(f"01-01 00:00:00.121    71    71 E AndroidRuntime: {line}\n" for line in lines))
    assert group.title == "IllegalStateException in find: no lane"


def test_pm2_exit_line_correlates_with_crash_of_same_app():
    crash = "0|toll   | TypeError: no lane\n0|toll   |     at find (/app/lanes.js:4:9)\n"
    exited = "PM2      | App [{}:0] exited with code [1] via signal [SIGINT]\n"
    groups = scan_logs(crash + exited.format("toll") + exited.format("mail")).groups
    assert sorted((group.service, bool(group.stack)) for group in groups) == [("mail", False), ("toll", True)]


def test_parses_level_with_trailing_period():
    assert scan_counts(f"time,level,message\n{TIME},ERROR.,no lane\n{TIME},Info.,no gate\n") == [1]


def test_spring_startup_failures_group_by_description():
    def make_report(reason):
        banner = "*********\nAPPLICATION FAILED TO START\n*********"
        return f"{SPRING}\n\n{banner}\n\nDescription:\n\n{reason}\n\nAction:\n\nReview the failure.\n\n"

    assert scan_counts(make_report("Web server failed to start.") * 2 + make_report("A bean could not be found.")) == [
        2,
        1,
    ]


def test_jvm_exception_with_omitted_frames_joins_message():
    name = "java.lang.NullPointerException"
    assert scan_counts(f"{SPRING}Request processing failed: {name}\n\n{name}: null\n\n") == [1]


@pytest.mark.parametrize(
    "line",
    [
        f'{TIME} heroku[router]: at=info method=GET path="/" dyno=web.1 service=9ms status=500 bytes=16',
        "RequestId: 2a318785-3184 Process exited before completing request",
        '2026/01/01 00:00:00 {"errorMessage":"no rate table","errorType":"errorString"}',
        '{"errorMessage":"no rate table","errorType":"errorString"}',
        "1m   Warning   Evicted   pod/toll-6d5f7c9b8d-x2k9w   The node was low on resource: memory.",
        " \N{VECTOR OR CROSS PRODUCT} The requested resource isn't a valid image",
        '{"time":"2026-01-01T00:00:00Z","type":"platform.report","record":{"requestId":"2a31","status":"timeout"}}',
    ],
)
def test_platform_failure_line_is_an_error(line):
    assert scan_counts(f"{line}\n") == [1]


def test_ruby_report_after_log_message_keeps_first_frame():
    def make_report(function):
        first = f"job.rb:14:in 'Job#{function}': key not found (KeyError)"
        return f"INFO  {TIME} pid=8 tid=ovh context=Job raised exception: {first}\n\tfrom job.rb:4:in 'Job#perform'\n"

    assert scan_counts(make_report("bill") + make_report("mail") + make_report("bill")) == [2, 1]


def test_empty_record_does_not_split_trace():
    lines = ["panic: no lane", "", "goroutine 1 [running]:", "main.find()", "\t/src/lanes.go:14 +0x1d"]
    log = "".join(json.dumps({"@timestamp": TIME, "message": line}) + "\n" for line in lines)
    assert scan_one_group(log).title == "panic in find: no lane"


def indent_lines(text):
    return "".join(f"\t{line}\n" for line in text.splitlines())


@pytest.mark.parametrize(
    "log",
    [
        f"2026-01-01 00:00:00 [FALCON] [ERROR] GET /users/17 => {make_traceback()}",
        f"could not load the user: {make_traceback()}",
        f"2026-01-01T00:00:00+0000 [twisted.web.server.Request#critical] \n{indent_lines(make_traceback())}",
        f"2026-01-01 00:00:00 [-] the handler said\n{indent_lines(make_traceback())}",
    ],
    ids=["falcon", "after a message", "twisted", "indented, with no level"],
)
@pytest.mark.parametrize("line_end", ["\n", "  \r\n"])
def test_parses_traceback_that_starts_mid_line(log, line_end):
    group = scan_one_group(log.replace("\n", line_end) * 3)
    assert (group.count, group.stack.exception_type, group.stack.frame.function) == (3, "KeyError", "load_user")


LOGRAGE = "I, [2026-01-01T00:00:00.120000 #7]  INFO -- : method=GET path=/looms/2 status=%s duration=5.10\n"
FAILED_REQUEST = LOGRAGE % "500 error='NoMethodError: undefined method `name' for nil'"


def test_lograge_exception_at_info_level_is_an_error():
    handled = LOGRAGE % "404 error='ActionController::RoutingError: no route'"
    assert scan_counts(LOGRAGE % 200 + FAILED_REQUEST * 2 + handled) == [2]


def test_lograge_line_correlates_with_rails_trace():
    trace = (
        "F, [2026-01-01T00:00:00.130000 #7] FATAL -- : \n"
        "NoMethodError (undefined method `name' for nil):\n"
        "app/controllers/looms_controller.rb:4:in `show'\n"
    )
    assert scan_one_group((FAILED_REQUEST + trace) * 2).stack.exception_type == "NoMethodError"


def test_groups_laravel_queue_failures():
    ends = [("Weave", "RUNNING"), ("Weave", "12.40ms FAIL"), ("Dye", "8.10ms DONE"), ("Weave", "2s FAIL")]
    log = "".join(f"  2026-01-01 00:00:00 App\\Jobs\\{job} {'.' * (30 - len(end))} {end}\n" for job, end in ends)
    group = scan_one_group(log)
    assert (group.count, group.title.split()[0]) == (2, "App\\Jobs\\Weave")


FAILED_COMMAND = """\
fail: Microsoft.EntityFrameworkCore.Database.Command[20102]
      Failed executing DbCommand (3ms) [Parameters=[], CommandType='Text', CommandTimeout='30']
      INSERT INTO "Looms" ("Name") VALUES (@p0)
"""
FAILED_SAVE = """\
fail: Microsoft.EntityFrameworkCore.Update[10000]
      Microsoft.EntityFrameworkCore.DbUpdateException: An error occurred while saving the entity changes.
         at Microsoft.EntityFrameworkCore.Update.ReaderModificationCommandBatch.Execute(IRelationalConnection c)
         at Microsoft.EntityFrameworkCore.DbContext.SaveChanges()
"""
UNHANDLED_SAVE = FAILED_SAVE + "         at Loom.Looms.Add(String name) in /src/Loom/Looms.cs:line 14\n"


def test_entity_framework_duplicates_form_one_group():
    group = scan_one_group((FAILED_COMMAND + FAILED_SAVE + UNHANDLED_SAVE) * 2)
    assert (group.count, group.stack.frame.function) == (2, "Loom.Looms.Add")


def test_keeps_library_trace_that_outnumbers_app_trace():
    assert scan_counts(FAILED_SAVE * 3 + UNHANDLED_SAVE) == [3, 1]
    assert scan_counts(make_traceback() + FAILED_COMMAND) == [1, 1]


def test_parses_perl_confess(tmp_path):
    (script := tmp_path / "loom.pl").write_text(
        "use Carp;\n"
        'sub pick_thread { confess "no thread $_[0]" }\n'
        'sub price_cloth { confess "no price for bolt $_[0]" }\n'
        "for my $n (1..5) { eval { $n % 2 ? pick_thread($n) : price_cloth($n) }; warn $@ }\n"
    )
    log = subprocess.run([require_program("perl"), script], capture_output=True, check=True).stderr
    actual = [(group.count, group.stack.frame.function, group.stack.frame.line) for group in scan_logs(log).groups]
    assert actual == [(3, "main::pick_thread", 2), (2, "main::price_cloth", 3)]


@pytest.mark.parametrize("log_message", ["checkout broke -- ", ""])
def test_semantic_logger_label_is_not_exception_type(log_message):
    log = "".join(
        f"2026-01-01 00:00:00.106342 E [71:60 cart.rb:10] Cart -- {log_message}Exception: {exception_type}: no price\n"
        "cart.rb:5:in `total'\ncart.rb:10:in `pay'\n"
        for exception_type in ("KeyError", "Shop::Declined")
    )
    assert {group.stack.exception_type for group in scan_logs(log).groups} == {"KeyError", "Shop::Declined"}
