# mypy: ignore-errors
# ruff: noqa: PTH118, PTH120, PTH123  (importing pathlib would slow down the start of every process)
"""Runs at the start of each Python process in the sandbox, on any Python 3, and patches unittest and pytest on import.

unittest records the names of its passing tests, and each pytest process writes its own report. With `SWENY_KEEP_GOING`,
both ignore their fail-fast options and exit with 0 after a failed test, so that the calling script continues.
"""

import os
import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec

REPORT_DIRECTORY = os.environ.get("SWENY_REPORTS")
HOOK_DIRECTORY = os.path.dirname(__file__)


def append_line(file_name, line):
    with open(os.path.join(REPORT_DIRECTORY, file_name), "ab") as file:
        file.write(line.encode("utf-8", "replace") + b"\n")


def pop_keep_going_flag():
    """Remove the variable, so that a runner that a test starts keeps its exit code."""
    return os.environ.pop("SWENY_KEEP_GOING", None)


def mask_exit_code(exit_code):
    if exit_code != 1:
        return exit_code
    append_line("masked-exit-code", "1")
    return 0


def patch_unittest(module):
    run = module.TextTestRunner.run
    active_runners = []

    def run_and_record(runner, suite):
        if active_runners or "PYTEST_CURRENT_TEST" in os.environ:  # a test started this runner
            return run(runner, suite)
        passed_names = []
        make_result = runner._makeResult

        def make_recording_result():
            result = make_result()
            add_success = result.addSuccess

            def record_success(test):
                passed_names.append(str(test))
                add_success(test)

            result.addSuccess = record_success
            return result

        runner._makeResult = make_recording_result
        keep_going = pop_keep_going_flag()
        if keep_going:
            runner.failfast = suite.failfast = False  # Django's parallel suite has its own flag
        active_runners.append(runner)
        try:
            result = run(runner, suite)
        finally:
            active_runners.pop()
        if passed_names:
            append_line("unittest-passed", "\n".join(passed_names))
        if keep_going and not result.wasSuccessful():
            exit_process = sys.exit
            sys.exit = lambda exit_code=0: exit_process(mask_exit_code(exit_code))
        return result

    module.TextTestRunner.run = run_and_record


def patch_pytest(module):
    wrap_session = module.wrap_session

    def run_session(config, *arguments):
        if "PYTEST_CURRENT_TEST" in os.environ:  # a test started this session
            return wrap_session(config, *arguments)
        config.option.xmlpath = os.path.join(REPORT_DIRECTORY, "pytest-" + os.urandom(8).hex() + ".xml")
        if not pop_keep_going_flag():
            return wrap_session(config, *arguments)
        config.option.maxfail = 0
        return mask_exit_code(wrap_session(config, *arguments))

    module.wrap_session = run_session


PATCHES = {"unittest.runner": patch_unittest, "_pytest.main": patch_pytest}


class PatchingFinder:
    """Patches on import, because importing a runner here would slow down and change every other process."""

    def find_spec(self, name, path=None, target=None):
        spec = PathFinder.find_spec(name, path) if name in PATCHES else None
        if spec:
            exec_module = spec.loader.exec_module

            def load_and_patch(module):
                exec_module(module)
                PATCHES[name](module)

            spec.loader.exec_module = load_and_patch
        return spec


if REPORT_DIRECTORY:
    sys.meta_path.insert(0, PatchingFinder())

# This file shadows the environment's own sitecustomize, which must still run.
sys.path[:] = [directory for directory in sys.path if directory != HOOK_DIRECTORY]
shadowed_spec = PathFinder.find_spec("sitecustomize")
if shadowed_spec and shadowed_spec.loader:
    shadowed_spec.loader.exec_module(module_from_spec(shadowed_spec))
