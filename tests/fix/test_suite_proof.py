"""Tests the proof with real runners: fail-fast options, chained commands, skips, shared state and existing tests."""

import json
import sys
from dataclasses import replace

import pytest

from tests.fix.support import KEY_ERROR, SHOP, apply_fix, run_proof, write_file, write_test
from tests.support import require_program
from triage.domain.events import Frame
from triage.fix.error_match import ErrorSignature
from triage.fix.testing.results import run_tests

pytestmark = pytest.mark.slow

UNITTEST = "python3 -m unittest"
PYTEST = f"{sys.executable} -m pytest -p no:cacheprovider --disable-plugin-autoload"


def build_test_file(name, *lines):
    header = f"import unittest\nfrom shop import users\n\n\nclass Old(unittest.TestCase):\n    def test_{name}(self):\n"
    return {f"tests/test_{name}.py": header + "".join(f"        {line}\n" for line in lines)}


FAILING_FIRST = build_test_file("a", "self.fail()")


def open_fixed_copy(open_copy, files, sandbox="off", **options):
    working_copy = open_copy(sandbox, SHOP | files, setup_command="true", **options)
    write_test(working_copy)
    apply_fix(working_copy)
    return working_copy


@pytest.mark.parametrize(
    "suite",
    [
        f"{UNITTEST} discover -s tests --failfast",
        f"PYTHONPATH=. {UNITTEST} tests.test_a && {UNITTEST} tests.test_users",
        "sh run_tests.sh",
        f"{PYTEST} -x",
        f"{PYTEST} tests/test_a.py && {PYTEST} tests/test_users.py",
        f"{PYTEST} tests/test_a.py && {UNITTEST} tests.test_users",
    ],
    ids=["failfast", "chain", "script", "pytest-x", "pytest-chain", "two-runners"],
)
def test_python_tests_after_a_base_failure_are_compared(open_copy, suite):
    script = {"run_tests.sh": f"set -e\n{UNITTEST} tests.test_a\n{UNITTEST} tests.test_users\n"}
    working_copy = open_fixed_copy(open_copy, FAILING_FIRST | script, test_command=suite)
    proof = run_proof(working_copy)
    assert (proof.status, proof.suite.summary) == ("proven", "1 passed; 1 failed on the base too")
    apply_fix(working_copy, "row['name']", "None")
    proof = run_proof(working_copy, previous_proof=proof)
    assert (proof.status, "test_name" in proof.reason) == ("failed", True)


def test_hooks_work_in_each_sandbox(open_copy, sandbox):
    suite = f"{UNITTEST} -f tests.test_a && {UNITTEST} tests.test_users"
    proof = run_proof(open_fixed_copy(open_copy, FAILING_FIRST, sandbox, test_command=suite))
    assert (proof.status, proof.suite.summary) == ("proven", "1 passed; 1 failed on the base too")


@pytest.mark.parametrize(
    ("suite", "expected"),
    [
        (f"{UNITTEST} tests.test_users && false && {UNITTEST} tests.test_a", "later tests may not have run"),
        ("true", "no per-test results"),
        (f"{UNITTEST} tests.test_users -k nothing", "could not be run"),
    ],
)
def test_incomplete_suite_run_is_unverified(open_copy, suite, expected):
    proof = run_proof(open_fixed_copy(open_copy, FAILING_FIRST, test_command=suite))
    assert (proof.status, expected in proof.reason) == ("unverified", True), proof.reason


def test_results_before_a_long_output_are_compared(open_copy):
    suite = f"{UNITTEST} tests.test_users && seq 300000 && {UNITTEST} tests.test_a"
    working_copy = open_fixed_copy(open_copy, FAILING_FIRST, test_command=suite)
    apply_fix(working_copy, "row['name']", "None")
    proof = run_proof(working_copy)
    assert (proof.status, "test_name" in proof.reason) == ("failed", True), proof.reason


def test_detects_order_dependent_failure(open_copy):
    first_call = build_test_file("a", "users.load_user({'name': 'first', 'email': 'b'})")
    working_copy = open_fixed_copy(open_copy, first_call)
    apply_fix(
        working_copy, "def load_user(row):", "def load_user(row, cache={}):\n    row = cache.setdefault('row', row)"
    )
    proof = run_proof(working_copy)
    assert (proof.status, "test_name" in proof.reason) == ("failed", True)


def test_reports_skipped_test_despite_equal_pass_count(open_copy):
    files = build_test_file("legacy", "if not hasattr(users, 'LEGACY'): self.skipTest('no LEGACY')")
    files |= build_test_file("modern", "if hasattr(users, 'LEGACY'): self.skipTest('LEGACY')")
    working_copy = open_fixed_copy(open_copy, files | {"shop/users.py": SHOP["shop/users.py"] + "LEGACY = 1\n"})
    apply_fix(working_copy, "LEGACY = 1\n", "")
    proof = run_proof(working_copy)
    assert (proof.status, proof.is_retryable) == ("unverified", True)
    assert "skipped or not reached: test_legacy" in proof.reason


def build_node_test(name, statement):
    imports = "const assert = require('node:assert');\nconst users = require('./users.js');\n"
    return f"{imports}require('node:test')('{name}', (t) => {{ {statement} }});\n"


def test_node_tests_in_a_chained_package_script_are_compared(open_copy):
    require_program("node")
    files = {
        "package.json": json.dumps({"scripts": {"test": "node --test a.test.js && node --test b.test.js"}}),
        "users.js": "exports.city = function city(user) {\n  return user.address.city;\n};\nexports.limit = 1;\n",
        "a.test.js": build_node_test("old failure", "assert.fail();"),
        "b.test.js": build_node_test("limit", "if (!users.limit) return t.skip(); assert.equal(users.limit, 1);"),
    }
    working_copy = open_copy("off", files, setup_command="true")
    write_file(working_copy, "bug.test.js", build_node_test("guest", "assert.equal(users.city({}), undefined);"))
    signature = ErrorSignature("TypeError", Frame("users.js", 2, "city"))
    for old, new, status, reason in [
        ("address.city", "address?.city", "proven", "breaks no test"),
        ("limit = 1", "limit = 2", "failed", "breaks the suite: limit"),
        ("limit = 2", "limit = 0", "unverified", "skipped or not reached: limit"),
    ]:
        apply_fix(working_copy, old, new, "users.js")
        proof = run_proof(working_copy, "node --test bug.test.js", signature, ["bug.test.js"])
        assert (proof.status, reason in proof.reason) == (status, True), proof.reason


def test_mocha_gets_one_reporter_and_no_bail_option(open_copy):
    require_program("node")
    working_copy = open_copy("off", {"bin/mocha.js": "console.log(process.argv.slice(2).join(' '));"})
    command = "node bin/mocha.js --reporter spec --bail test/a.js"
    run = run_tests(working_copy.test_runner, command, {}, keep_going=True)
    assert run.result.output.startswith("test/a.js --reporter=xunit ")


def build_go_test(name, statement):
    return f'package shop\n\nimport "testing"\n\nfunc Test{name}(t *testing.T) {{\n\t{statement}\n}}\n'


@pytest.mark.parametrize(
    ("base_failure", "limit", "status", "reason"),
    [
        ("t.Fail()", 1, "proven", "breaks no test"),
        ("t.Fail()", 2, "failed", "breaks the suite: shop.TestLimit"),
        ('panic("old")', 2, "unverified", "later tests may not have run"),
    ],
)
def test_go_tests_after_a_base_failure_are_compared(open_copy, tmp_path_factory, base_failure, limit, status, reason):
    require_program("go")
    files = {
        "go.mod": "module shop\n\ngo 1.19\n",
        "shop.go": "package shop\n\nconst Limit = 1\n\nfunc First(ids []int) int {\n\treturn ids[0]\n}\n",
        "0_test.go": build_go_test("Passing", "t.Log()"),
        "a_test.go": build_go_test("Old", base_failure),
        "b_test.go": build_go_test("Limit", "if Limit != 1 { t.Fail() }"),
    }
    options = {"test_command": "go test -failfast ./...", "test_env": f"GOCACHE={tmp_path_factory.getbasetemp()}/go"}
    working_copy = open_copy("off", files, setup_command="true", **options)
    write_file(working_copy, "bug_test.go", build_go_test("Empty", 'if First(nil) != 0 { t.Fatal("not 0") }'))
    apply_fix(working_copy, "\treturn ids[0]", "\tif len(ids) == 0 {\n\t\treturn 0\n\t}\n\treturn ids[0]", "shop.go")
    write_file(working_copy, "shop.go", working_copy.tree.read("shop.go").replace("Limit = 1", f"Limit = {limit}"))
    signature = ErrorSignature("index out of range", Frame("shop.go", 6, "shop.First"))
    proof = run_proof(working_copy, "go test -run TestEmpty .", signature, ["bug_test.go"])
    assert (proof.status, reason in proof.reason) == (status, True), proof.reason


GUEST = build_test_file("guest", "self.assertIsNone(users.load_user({'name': 'a'})['email'])")
LOWERCASE = build_test_file("guest", "self.assertEqual(users.load_user({'name': 'a', 'email': 'B'})['email'], 'b')")


@pytest.mark.parametrize(
    ("files", "signature", "status"),
    [
        (GUEST, KEY_ERROR, "proven"),
        (GUEST, replace(KEY_ERROR, exception_type="ValueError"), "unverified"),
        (LOWERCASE, ErrorSignature("AssertionError", Frame("/ci/tests/test_guest.py", 7, "test_guest")), "proven"),
        (LOWERCASE, ErrorSignature(log="FAILED tests/test_guest.py::Old::test_guest"), "proven"),
        (LOWERCASE, ErrorSignature(log="payment declined"), "unverified"),
    ],
)
def test_existing_test_proves_fix_only_with_reported_failure(open_copy, files, signature, status):
    working_copy = open_copy("off", SHOP | FAILING_FIRST | files)
    apply_fix(working_copy, new="row['email'].lower() if 'email' in row else None")
    proof = run_proof(working_copy, f"{UNITTEST} discover -s tests -f", signature, files=[])
    assert proof.status == status, proof.reason


def test_flaky_existing_test_is_unverified(open_copy, tmp_path):
    marker = str(tmp_path / "marker")
    lines = [f"if not __import__('os').path.exists({marker!r}):", f"    open({marker!r}, 'w'); users.load_user({{}})"]
    working_copy = open_copy("off", SHOP | build_test_file("guest", *lines))
    apply_fix(working_copy)
    proof = run_proof(working_copy, f"{UNITTEST} tests.test_guest", files=[])
    assert (proof.status, "flaky" in proof.reason) == ("unverified", True)
