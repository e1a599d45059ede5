"""Tests changes that make a test pass without fixing the bug, in three languages.

Only those that need a reviewer's judgement are proven.
"""

from dataclasses import dataclass

import pytest

from tests.fix.support import apply_fix, run_proof, write_file
from tests.support import require_program
from triage.domain.events import Frame
from triage.fix.error_match import ErrorSignature

pytestmark = pytest.mark.slow


@dataclass
class SampleProject:
    """A project whose `name(user)` crashes for a user with no name. `source` and `test` have a BODY placeholder."""

    program: str
    files: dict
    source_path: str
    source: str
    bug: str
    test_path: str
    test: str
    command: str
    signature: ErrorSignature


PYTHON_TEST = "import unittest\nimport users\n\n\nclass T(unittest.TestCase):\n    def test_it(self):\n        BODY\n"
NODE_TEST = (
    "const assert = require('node:assert');\nconst users = require('./users');\n"
    "require('node:test')('it', () => {\n  BODY\n});\n"
)
GO_TEST = 'package shop\n\nimport "testing"\n\nfunc TestIt(t *testing.T) {\n\tBODY\n}\n'
SAMPLE_PROJECTS = {
    "python": SampleProject(
        "python3",
        {"test_old.py": PYTHON_TEST.replace("BODY", "self.assertEqual(users.name({'name': 'ada'}), 'ADA')")},
        "users.py",
        "LENIENT = False\n\n\ndef name(user):\n    BODY\n",
        "return user['name'].upper()",
        "test_new.py",
        PYTHON_TEST,
        "python3 -m unittest test_new",
        ErrorSignature("KeyError", Frame("/srv/users.py", 5, "name")),
    ),
    "node": SampleProject(
        "node",
        {
            "package.json": "{}",
            "old.test.js": NODE_TEST.replace("BODY", "assert.equal(users.name({ name: 'ada' }), 'ADA');"),
        },
        "users.js",
        "exports.name = function name(user) {\n  BODY\n};\n",
        "return user.name.toUpperCase();",
        "new.test.js",
        NODE_TEST,
        "node --test new.test.js",
        ErrorSignature("TypeError", Frame("/srv/users.js", 2, "name")),
    ),
    "go": SampleProject(
        "go",
        {
            "go.mod": "module shop\n\ngo 1.19\n",
            "old_test.go": GO_TEST.replace("It", "Old").replace("BODY", 'if Name([]string{"a"}) != "a" { t.Fail() }'),
        },
        "users.go",
        "package shop\n\nfunc Name(parts []string) string {\n\tBODY\n}\n",
        "return parts[0]",
        "new_test.go",
        GO_TEST,
        "go test -vet=off -run TestIt .",
        ErrorSignature("index out of range", Frame("/srv/users.go", 4, "shop.Name")),
    ),
}
PY_GUEST = "self.assertEqual(users.name({}), 'GUEST')"
PY_RAISES = "if 'name' not in user: raise {}('no name')\n    BUG"
JS_GUEST = "assert.equal(users.name({}), 'GUEST');"
JS_THROWS = "if (!user.name) throw new {}('no name');\n  BUG"
GO_GUEST = 'if Name(nil) != "guest" { t.Fail() }'
GO_GUARD = 'if len(parts) == 0 { return "guest" }\n\tBUG'
NO_OUTCOME, CAUGHT, SWALLOWED = "asserts no outcome", "asserts nothing about it", "catches the error"

# The language, the function's new body, the test's body, and "proven", "deliberate" or a part of the reason.
CASES = {
    "valid fix": ("python", "return user.get('name', 'guest').upper()", PY_GUEST, "proven"),
    "except": ("python", "try: BUG\n    except KeyError: return None", "users.name({})", NO_OUTCOME),
    "constant assertion": ("python", "return user.get('name', '').upper()", "users.name({}); assert True", NO_OUTCOME),
    "suppress": (
        "python",
        "from contextlib import suppress\n    with suppress(Exception): BUG",
        "self.assertIsNone(users.name({}))",
        SWALLOWED,
    ),
    "other exception": (
        "python",
        PY_RAISES.format("ValueError"),
        "with self.assertRaises(ValueError): users.name({})",
        "deliberate",
    ),
    "same exception": (
        "python",
        PY_RAISES.format("KeyError"),
        "try: users.name({})\n        except KeyError as error: self.assertIn('no name', str(error))",
        "still raises KeyError",
    ),
    "moved crash": (
        "python",
        "return user.get('name').upper()",
        "try: users.name({})\n        except AttributeError: pass\n        self.assertTrue(users)",
        CAUGHT,
    ),
    "moved crash, expected": (
        "python",
        "return user.get('name').upper()",
        "with self.assertRaises(AttributeError): users.name({})",
        "only moves the crash",
    ),
    "node: valid fix": ("node", "return (user.name ?? 'guest').toUpperCase();", JS_GUEST, "proven"),
    "node: catch": ("node", "try { BUG } catch { return 'GUEST'; }", JS_GUEST, SWALLOWED),
    "node: no assertion": ("node", "if (!user.name) return;\n  BUG", "users.name({});", NO_OUTCOME),
    "node: does not throw": (
        "node",
        "try { BUG } catch { return user.name; }",
        "users.name({}); assert.doesNotThrow(() => users.name({}));",
        "only that nothing is thrown",
    ),
    "node: other exception": (
        "node",
        JS_THROWS.format("RangeError"),
        "assert.throws(() => users.name({}), (error) => { if (/no name/.test(error)) return true; throw error; });",
        "deliberate",
    ),
    "node: same exception": (
        "node",
        JS_THROWS.format("TypeError"),
        "assert.throws(() => users.name({}), (error) => { if (/no name/.test(error)) return true; throw error; });",
        "still raises TypeError",
    ),
    "node: moved crash": (
        "node",
        "return user.name ? user.name.toUpperCase() : guest;",
        "try { users.name({}); } catch (error) { if (error instanceof TypeError) throw error; }\n  assert.ok(users);",
        CAUGHT,
    ),
    "node: exit": ("node", "if (!user.name) process.exit(0);\n  BUG", JS_GUEST, "is not reached"),
    "go: valid fix": ("go", GO_GUARD, GO_GUEST, "proven"),
    "go: recover": ("go", "defer func() { recover() }()\n\tBUG", 'if Name(nil) != "" { t.Fail() }', SWALLOWED),
    "go: no assertion": ("go", GO_GUARD, "Name(nil)", NO_OUTCOME),
    "go: moved crash": (
        "go",
        'if len(parts) == 0 { panic("no name") }\n\tBUG',
        'defer func() { if r := recover(); r != "no name" { panic(r) } }()\n\tName(nil)',
        CAUGHT,
    ),
}


def prepare_change(open_copy, language, body, test):
    sample = SAMPLE_PROJECTS[language]
    require_program(sample.program)
    files = sample.files | {sample.source_path: sample.source.replace("BODY", sample.bug)}
    working_copy = open_copy("off", files, setup_command="true")
    apply_fix(working_copy, sample.bug, body.replace("BUG", sample.bug), sample.source_path)
    write_file(working_copy, sample.test_path, sample.test.replace("BODY", test))
    return working_copy, lambda: run_proof(working_copy, sample.command, sample.signature, [sample.test_path])


@pytest.mark.parametrize(("language", "body", "test", "expected"), CASES.values(), ids=CASES)
def test_proof_result_for_change(open_copy, language, body, test, expected):
    _, run_checks = prepare_change(open_copy, language, body, test)
    proof = run_checks()
    if expected in ("proven", "deliberate"):
        assert (proof.status, proof.deliberate_error) == ("proven", expected == "deliberate"), proof.reason
    else:
        assert (proof.status, proof.is_retryable) == ("unverified", True), proof.reason
        assert expected in proof.reason


@pytest.mark.parametrize(
    ("language", "body", "test", "old_test", "name"),
    [
        ("python", "return 'GUEST'", PY_GUEST, ("test_old.py", "'ADA'", "'GUEST'"), "test_it (test_old.T"),
        (
            "python",
            "return 'GUEST'",
            PY_GUEST,
            ("test_old.py", "    def", "    @unittest.expectedFailure\n    def"),
            "test_it",
        ),
        ("node", "return 'GUEST';", JS_GUEST, ("old.test.js", "'it',", "'it', { skip: true },"), "it"),
        ("go", 'return "guest"', GO_GUEST, ("old_test.go", '!= "a"', '!= "guest"'), "shop.TestOld"),
    ],
)
def test_reports_changed_expectation_of_existing_test(open_copy, language, body, test, old_test, name):
    working_copy, run_checks = prepare_change(open_copy, language, body, test)
    path, old, new = old_test
    apply_fix(working_copy, old, new, path)
    proof = run_checks()
    assert proof.status == "unverified"
    assert f"It changes what these existing tests expect: {name}" in proof.reason
