"""Parses the report files that test runners write: JUnit XML, and the JSON of Jest, Vitest and RSpec."""

import json
import re
from pathlib import PurePosixPath
from typing import Any
from xml.etree import ElementTree

from triage.domain.text import truncate_middle
from triage.fix.testing.results.outcomes import FailedTest, TestResults

_MOCHA_HOOK = re.compile(r'^"(before|after) (all|each)" hook')
_GRADLE_CLASS_FAILURES = ("initializationError", "executionError", "classMethod")
_MAX_CLASS_OUTPUT_LENGTH = 100_000


def parse_report(path: str, content: bytes) -> TestResults | None:
    """Parse the report `content`, or return None if it is invalid. The file name in `path` starts with the runner's."""
    file = PurePosixPath(path)
    runner = file.stem.partition("-")[0]
    try:
        if file.suffix == ".xml":
            return _parse_junit(ElementTree.fromstring(content), runner)
        if file.suffix == ".json" and runner == "rspec":
            return _parse_rspec(json.loads(content))
        if file.suffix == ".json":
            return _parse_jest(json.loads(content), runner)
    except ElementTree.ParseError, ValueError, LookupError, TypeError:
        pass  # the runner crashed while writing the report
    return None


def _parse_junit(root: ElementTree.Element, runner: str) -> TestResults:
    results = TestResults()
    # Gradle keeps what the application logged for the whole class, not for each test.
    class_output = truncate_middle(_get_captured_output(root), _MAX_CLASS_OUTPUT_LENGTH)
    for case in root.iter("testcase"):
        title = case.get("name", "")
        name = f"{case.get('classname', '')}.{title}".removeprefix(".")
        failures = [child for child in case if child.tag in ("failure", "error")]
        if failures:
            texts = [failure.text or failure.get("message", "") for failure in failures]
            texts.append(_get_captured_output(case) or class_output)
            if not case.get("classname") or _MOCHA_HOOK.search(title) or title in _GRADLE_CLASS_FAILURES:
                title = ""
            results.failed.append(FailedTest(name, "\n".join(texts).strip(), title, runner))
        elif case.find("skipped") is None:
            results.passed[name] += 1
    return results


def _get_captured_output(element: ElementTree.Element) -> str:
    return f"{element.findtext('system-out', '')}\n{element.findtext('system-err', '')}".strip()


def _parse_jest(report: dict[str, Any], runner: str) -> TestResults:
    results = TestResults()
    for file in report["testResults"]:
        file_name = PurePosixPath(file["name"]).name
        tests = file["assertionResults"]
        for test in tests:
            name = " > ".join(filter(None, [file_name, *test["ancestorTitles"], test["title"]]))
            if test["status"] == "passed":
                results.passed[name] += 1
            elif test["status"] == "failed":
                results.failed.append(FailedTest(name, "\n".join(test["failureMessages"]), test["title"], runner))
        failed_to_load = file["status"] == "failed" and all(test["status"] != "failed" for test in tests)
        if failed_to_load:
            results.failed.append(FailedTest(file_name, file.get("message", "")))
    return results


def _parse_rspec(report: dict[str, Any]) -> TestResults:
    results = TestResults()
    for example in report["examples"]:
        name = example["full_description"]
        if example["status"] == "passed":
            results.passed[name] += 1
        elif example["status"] == "failed":
            error = example["exception"]
            frames = [frame for frame in error["backtrace"] or () if "/gems/rspec-" not in frame]
            output = "\n".join([f"{error['class']}: {error['message']}", *frames])
            title = example["description"]
            if title.startswith("example at "):  # it has no name until its expectation is reached
                title = ""
            results.failed.append(FailedTest(name, output, title, "rspec"))
    return results
