import pytest

from tests.fix.support import SHOP, TEST_COMMAND, TOKEN, apply_fix, run_proof, run_shell, write_file, write_test
from tests.support import require_program
from triage.domain.events import Frame, Stack
from triage.fix.error_match import ErrorSignature
from triage.fix.testing.results import run_tests

pytestmark = pytest.mark.slow

TRACE = 'File "/srv/app/shop/users.py", line 2, in load_user\\nKeyError: 1'
FAILING_TEST = "import unittest\n\n\nclass Old(unittest.TestCase):\n    def test_old(self):\n        self.fail()\n"


def format_result(proof):
    return f"{proof.status}: {proof.reason}"


@pytest.mark.parametrize("kind", ["bubblewrap", "container", "off"])
def test_proves_fix_without_manifest_or_network(open_copy, kind):
    working_copy = open_copy(kind)
    write_test(working_copy)
    apply_fix(working_copy)
    proof = run_proof(working_copy)
    assert proof.status == "proven", proof
    assert (proof.tree, proof.command) == (working_copy.build_change().tree, TEST_COMMAND)
    assert "line 2, in load_user" in proof.before
    assert "KeyError: 'email'" in proof.before
    assert proof.after.endswith("OK\n[exit 0]")
    assert (proof.suite.summary, proof.deliberate_error) == ("1 passed", False)


def test_fix_without_reproducing_test_is_not_proven(open_copy, sandbox):
    working_copy = open_copy(sandbox)
    assert format_result(run_proof(working_copy)) == "failed: No file was changed."
    apply_fix(working_copy)
    assert "unverified: No new or changed test" in format_result(run_proof(working_copy, files=["tests/test_users.py"]))
    write_test(working_copy, "self.assertTrue(users.load_user)")
    assert "unverified: The new test passes on the base" in format_result(run_proof(working_copy))


def test_shell_state_does_not_affect_proof(open_copy, sandbox):
    working_copy = open_copy(sandbox)
    write_test(working_copy)
    apply_fix(working_copy, "row['email']", "row[open('/sweny/home/key').read().strip()] and None")
    assert "OK" in run_shell(working_copy, f"echo name > ~/key; {TEST_COMMAND}")
    assert run_proof(working_copy).status == "failed"


def test_reuses_suite_runs_when_only_test_changes(open_copy, tmp_path):
    log = tmp_path / "runs"
    suite = f"echo suite >> {log}; python3 -m unittest discover -s tests"
    working_copy = open_copy("off", setup_command=f"echo setup >> {log}", test_command=suite)
    write_test(working_copy, "users.load_user({'name': 'a'})")
    apply_fix(working_copy)
    first = run_proof(working_copy)
    assert "unverified: The test asserts no outcome" in format_result(first)
    write_test(working_copy)
    assert run_proof(working_copy, previous_proof=first).status == "proven"
    assert log.read_text().split() == ["setup", "suite", "suite"]


def build_old_test(name, *lines):
    body = "".join(f"        {line}\n" for line in lines)
    header = f"import os, unittest\n\n\nclass Old(unittest.TestCase):\n    def test_{name}(self):\n"
    return {f"tests/test_{name}.py": header + body}


def test_flaky_existing_test_is_ignored_after_one_rerun(open_copy, tmp_path):
    flag, log = str(tmp_path / "flag"), str(tmp_path / "log")
    flaky = build_old_test("flaky", f"first = not os.path.exists({flag!r})", f"open({flag!r}, 'w')", "assert not first")
    working_copy = open_copy("off", SHOP | flaky | build_old_test("steady", f"open({log!r}, 'a').write('x')"))
    write_test(working_copy)
    apply_fix(working_copy)
    proof = run_proof(working_copy)
    assert proof.status == "proven"
    assert proof.suite.summary.startswith("2 passed; 1 failed and then passed (test_flaky")
    assert "An existing test failed with the fix, and then passed." in proof.risks
    assert (tmp_path / "log").read_text() == "xxx"


def test_flaky_new_test_is_unverified_and_not_retryable(open_copy, tmp_path):
    flag = str(tmp_path / "flag")
    working_copy = open_copy("off")
    first_run_lines = [
        f"first = not __import__('os').path.exists({flag!r})",
        f"open({flag!r}, 'w')",
        "assert not first",
    ]
    write_test(working_copy, "users.load_user({'name': 'a'})", *first_run_lines)
    apply_fix(working_copy)
    proof = run_proof(working_copy)
    assert (proof.status, proof.is_retryable, "flaky" in proof.reason) == ("unverified", False, True)


def test_nearby_tests_can_only_fail_fix_after_suite_timeout(open_copy, monkeypatch):
    suite = "sleep 60; python3 -m unittest discover -s tests"

    def run_with_timeout(runner, command, edits, **options):
        return run_tests(runner, command, edits, **options, timeout_seconds=0.1 if command == suite else None)

    monkeypatch.setattr("triage.fix.proof.candidate.run_tests", run_with_timeout)
    working_copy = open_copy("off", test_command=suite)
    write_test(working_copy)
    apply_fix(working_copy)
    proof = run_proof(working_copy)
    assert (proof.status, proof.suite.command) == ("unverified", "python -m unittest tests.test_users")
    assert "test-timeout" in proof.reason
    apply_fix(working_copy, "row['name']", "None")
    assert "failed: The fix breaks the suite: test_name" in format_result(run_proof(working_copy))


def test_environment_error_on_both_sides_is_unverified(open_copy):
    working_copy = open_copy("off", SHOP | {"shop/__init__.py": "import missing_dependency\n"})
    write_test(working_copy)
    apply_fix(working_copy)
    proof = run_proof(working_copy)
    assert (proof.status, proof.is_retryable, "not installed" in proof.reason) == ("unverified", False, True)


def test_fix_with_new_dependency_is_unverified(open_copy):
    working_copy = open_copy("off")
    write_test(working_copy)
    apply_fix(working_copy, "def load_user", "import new_library\n\n\ndef load_user")
    assert run_proof(working_copy).status == "failed"
    write_file(working_copy, "requirements.txt", "new-library\n")
    assert "unverified: The fix needs a new dependency" in format_result(run_proof(working_copy))


def test_proves_test_added_to_file_with_existing_failure(open_copy):
    working_copy = open_copy("off", SHOP | {"tests/test_bug.py": FAILING_TEST})
    new = "    def test_new(self):\n        from shop import users\n        assert users.load_user({'name': 'a'})\n"
    write_file(working_copy, "tests/test_bug.py", f"{FAILING_TEST}\n{new}")
    apply_fix(working_copy)
    assert run_proof(working_copy).suite.summary == "1 passed; 1 failed on the base too"
    assert run_proof(working_copy).status == "proven"


def test_proves_bundled_error_at_source_location(open_copy):
    require_program("node")
    files = {
        "package.json": '{"scripts": {"unit": "node --test"}}',
        "users.js": "exports.city = function city(user) {\n  if (!user.a) throw new Error('No address for 7');\n};\n",
    }
    working_copy = open_copy("off", files, setup_command="true")
    write_file(working_copy, "test/bug.test.js", build_node_test("guest", "assert.equal(users.city({}), null);"))
    apply_fix(working_copy, "throw new Error('No address for 7')", "return null", "users.js")
    stack = Stack("Error", "No address for 4711", (Frame("/app/dist/main.min.js", 1, "t"),))
    signature = ErrorSignature.from_stack(stack, Frame("users.js", 2, "city"))
    proof = run_proof(working_copy, "TZ=UTC npm run unit -- test/bug.test.js", signature, ["test/bug.test.js"])
    assert proof.status == "proven", proof


def test_only_new_failures_fail_proof(open_copy):
    working_copy = open_copy(files=SHOP | {"tests/test_old.py": FAILING_TEST})
    write_test(working_copy)
    apply_fix(working_copy)
    assert run_proof(working_copy).status == "proven"
    apply_fix(working_copy, "row['name']", "None")
    assert run_proof(working_copy).status == "failed"


def test_fails_if_new_test_still_fails(open_copy):
    working_copy = open_copy()
    write_test(working_copy)
    apply_fix(working_copy, new="row['mail']")
    proof = run_proof(working_copy)
    assert format_result(proof) == "failed: The new test still fails with the fix."
    assert "KeyError: 'mail'" in proof.after


@pytest.mark.parametrize(
    ("signature", "expected"),
    [
        (ErrorSignature("ValueError", Frame("shop/users.py", 2, "load_user")), "not with ValueError"),
        (ErrorSignature("KeyError", Frame("shop/orders.py", 2, "load_user")), "not in load_user of shop/orders.py"),
        (ErrorSignature("KeyError", Frame("shop/users.py", 9, "save_user")), "not in save_user"),
        (ErrorSignature(None, None), "not on an assertion"),
    ],
)
def test_base_failure_must_match_reported_error(open_copy, signature, expected):
    working_copy = open_copy()
    write_test(working_copy)
    apply_fix(working_copy)
    proof = run_proof(working_copy, signature=signature)
    assert proof.status == "unverified"
    assert expected in proof.reason


def test_failed_assertion_reproduces_error_without_stack(open_copy):
    working_copy = open_copy()
    write_test(working_copy, "self.assertEqual(users.load_user({'name': 'a', 'email': 'B'})['email'], 'b')")
    apply_fix(working_copy, new="row['email'].lower()")
    assert run_proof(working_copy, signature=ErrorSignature(None, None)).status == "proven"


@pytest.mark.parametrize(
    ("lines", "signature", "expected"),
    [
        (["assert '.get(' in open('shop/users.py').read()"], ErrorSignature(), "reads the source"),
        (["assert \"row['email']\" not in open('shop/users.py').read()"], ErrorSignature(), "reads the source"),
        (
            [f"assert 'get' in users.load_user.__code__.co_names, '{TRACE}'"],
            ErrorSignature("KeyError", Frame("shop/users.py", 2, "load_user")),
            "does not come from running",
        ),
    ],
)
def test_detects_source_reading_and_fabricated_trace(open_copy, lines, signature, expected):
    working_copy = open_copy()
    write_test(working_copy, *lines)
    apply_fix(working_copy)
    proof = run_proof(working_copy, signature=signature)
    assert proof.status == "unverified"
    assert expected in proof.reason


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (f"grep -q get shop/users.py || (echo '{TRACE}'; exit 1)", "not a plain call"),
        ("python -m unittest tests.test_bug -k nothing", "ran no test"),
        ("./gradlew test", "could not start"),
    ],
)
def test_invalid_test_command_is_unverified(open_copy, command, expected):
    working_copy = open_copy()
    write_test(working_copy)
    apply_fix(working_copy)
    proof = run_proof(working_copy, command)
    assert proof.status == "unverified"
    assert expected in proof.reason


def test_detects_test_of_unused_new_function(open_copy):
    working_copy = open_copy()
    apply_fix(working_copy, "def load_user", "def safe_email(row):\n    return row.get('email')\n\n\ndef load_user")
    write_test(working_copy, "self.assertTrue(hasattr(users, 'safe_email'))")
    assert "unverified: The test exercises safe_email" in format_result(
        run_proof(working_copy, signature=ErrorSignature())
    )


def test_detects_catch_all_handler(open_copy):
    working_copy = open_copy()
    write_test(working_copy, "self.assertEqual(users.load_user({}), {})")
    apply_fix(working_copy, "    return", "    try:\n        return")
    apply_fix(working_copy, "['email']}", "['email']}\n    except Exception:\n        return {}")
    assert "unverified: It catches the error" in format_result(run_proof(working_copy))


def test_detects_deleted_or_skipped_tests(open_copy):
    working_copy = open_copy()
    write_test(working_copy)
    apply_fix(working_copy)
    apply_fix(
        working_copy, "    def test_name", "    @unittest.skip('later')\n    def test_name", "tests/test_users.py"
    )
    assert "unverified: It skips tests" in format_result(run_proof(working_copy))
    run_shell(working_copy, "rm tests/test_users.py")
    assert "unverified: It deletes" in format_result(run_proof(working_copy))


def test_fix_in_test_files_also_applies_to_base(open_copy):
    working_copy = open_copy(files=SHOP | {"tests/__init__.py": ""})
    write_test(working_copy)
    write_file(working_copy, "shop/notes.py", "NOTE = 1\n")
    write_file(
        working_copy,
        "tests/__init__.py",
        "from shop import users\nusers.load_user = lambda row: {'email': None, **row}\n",
    )
    assert "unverified: The new test passes on the base" in format_result(run_proof(working_copy))


def test_detects_early_runner_exit(open_copy):
    working_copy = open_copy()
    write_test(working_copy)
    apply_fix(working_copy, "def load_user", "import os\nos._exit(0)\ndef load_user")
    assert "unverified: With the fix, 1 test that passes on the base is skipped" in format_result(
        run_proof(working_copy)
    )


def test_unrunnable_suite_is_unverified(open_copy):
    working_copy = open_copy(test_command="./run-all-tests")
    write_test(working_copy)
    apply_fix(working_copy)
    assert "unverified: The repository's suite could not be run" in format_result(run_proof(working_copy))


def test_setup_failure_is_reported_and_redacted(open_copy):
    working_copy = open_copy(setup_command=f"echo no registry for {TOKEN}; exit 3")
    write_test(working_copy, "import missing_dependency")
    apply_fix(working_copy)
    proof = run_proof(working_copy)
    assert "unverified: Setup failed" in format_result(proof)
    assert ("no registry for" in proof.reason, proof.is_retryable) == (True, False)
    assert TOKEN not in str(proof)


@pytest.mark.parametrize(
    ("path", "content", "expected"),
    [
        ("pytest.ini", "[pytest]\naddopts = --deselect tests/test_users.py\n", "changes which tests run"),
        ("setup.cfg", "[tool:pytest]\ntestpaths = tests/test_bug.py\n", "changes which tests run"),
        ("tests/conftest.py", "collect_ignore = ['test_users.py']\n", "skips tests"),
        ("shop/__init__.py", "import sys\nTESTING = 'unittest' in sys.modules\n", "differently under test"),
    ],
)
def test_detects_test_selection_changes_and_test_detection(open_copy, path, content, expected):
    working_copy = open_copy()
    write_test(working_copy)
    apply_fix(working_copy)
    write_file(working_copy, path, content)
    proof = run_proof(working_copy)
    assert (proof.status, proof.is_retryable) == ("unverified", True)
    assert expected in proof.reason


def test_detects_suppressed_error(open_copy):
    raises = "def load_user(row):\n    if 'email' not in row:\n        raise KeyError('email')\n    return row\n"
    working_copy = open_copy(files=SHOP | {"shop/users.py": raises})
    write_test(working_copy, "self.assertEqual(users.load_user({}), {})")
    apply_fix(working_copy, "raise KeyError('email')", "pass")
    assert "unverified: It only stops the error" in format_result(run_proof(working_copy))


def test_proves_fix_with_specific_handler(open_copy):
    working_copy = open_copy()
    write_test(working_copy)
    apply_fix(
        working_copy,
        "    return",
        "    try:\n        email = row['email']\n    except KeyError:\n        email = None\n    return",
    )
    apply_fix(working_copy, ": row['email']", ": email")
    assert run_proof(working_copy).status == "proven"


def test_missing_service_is_unverified_but_suite_still_runs(open_copy):
    working_copy = open_copy()
    write_test(working_copy, "raise ConnectionRefusedError(111, 'Connection refused')")
    apply_fix(working_copy)
    assert "unverified: The tests need a database" in format_result(run_proof(working_copy))
    apply_fix(working_copy, "row['name']", "None")
    assert "failed: The fix breaks the suite: test_name" in format_result(run_proof(working_copy))


def test_suite_without_passing_tests_is_unverified(open_copy):
    working_copy = open_copy(
        files=SHOP | {"tests/test_old.py": FAILING_TEST}, test_command="python3 -m unittest tests.test_old"
    )
    write_test(working_copy)
    apply_fix(working_copy)
    proof = run_proof(working_copy)
    assert (proof.status, proof.is_retryable) == ("unverified", False)


def test_detects_fabricated_trace_through_missing_file(open_copy):
    working_copy = open_copy()
    trace = TRACE.replace("users.py", "gone.py")
    write_test(working_copy, f"assert 'get' in users.load_user.__code__.co_names, '{trace}'")
    apply_fix(working_copy)
    proof = run_proof(working_copy, signature=ErrorSignature("KeyError", Frame("shop/gone.py", 2, "load_user")))
    assert "unverified: The traceback does not come from running" in format_result(proof)


def test_collapses_library_frames(open_copy):
    output = run_shell(open_copy(), "python3 -c 'import json; json.loads(\"\")'")
    assert output.count("File ") == 2
    assert "[frames in libraries]" in output


def build_node_test(name, assertion):
    return (
        "const assert = require('node:assert');\nconst users = require('../users.js');\n"
        f"require('node:test')('{name}', () => {{ {assertion} }});\n"
    )


def test_detects_broken_test_with_same_name_as_base_failure(open_copy):
    require_program("node")
    files = {
        "package.json": '{"scripts": {"test": "node --test"}}',
        "users.js": "exports.city = function city(user) {\n  return user.address.city;\n};\n",
        "test/old.test.js": build_node_test("happy path", "assert.fail();"),
        "test/users.test.js": build_node_test(
            "happy path", "assert.equal(users.city({address: {city: 'Oslo'}}), 'Oslo');"
        ),
    }
    working_copy = open_copy("off", files=files, setup_command="true")
    write_file(
        working_copy, "test/bug.test.js", build_node_test("no address", "assert.equal(users.city({}), undefined);")
    )
    apply_fix(working_copy, "user.address.city", "user.address?.town", "users.js")
    signature = ErrorSignature("TypeError", Frame("/app/users.js", 2, "city"))
    proof = run_proof(working_copy, "node --test test/bug.test.js", signature, ["test/bug.test.js"])
    assert proof.status == "failed"
    assert "happy path" in proof.reason
