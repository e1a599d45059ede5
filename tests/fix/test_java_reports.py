"""Tests Maven's and Gradle's report directories, with synthetic reports in the documented formats."""

import pytest

from triage.fix.testing.results import run_tests
from triage.fix.testing.results.reports import parse_report

SUREFIRE = """\
<?xml version="1.0" encoding="UTF-8"?>
<testsuite xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance" name="shop.CartTest" tests="4" errors="1" skipped="1">
  <properties><property name="java.version" value="21"/></properties>
  <testcase name="total" classname="shop.CartTest" time="0.01"/>
  <testcase name="later" classname="shop.CartTest" time="0"><skipped message="disabled"/></testcase>
  <testcase name="sometimes" classname="shop.CartTest" time="0.01">
    <flakyFailure message="late" type="java.lang.AssertionError"><stackTrace>late</stackTrace></flakyFailure>
  </testcase>
  <testcase name="empty" classname="shop.CartTest" time="0.01">
    <error type="java.lang.NullPointerException"><![CDATA[java.lang.NullPointerException
\tat shop.Cart.first(Cart.java:9)
]]></error>
    <rerunError type="java.lang.NullPointerException"><stackTrace>again</stackTrace></rerunError>
  </testcase>
</testsuite>
"""
GRADLE = """\
<?xml version="1.0" encoding="UTF-8"?>
<testsuite name="shop.CartTest" tests="4" skipped="1" failures="1" errors="0" timestamp="2027-01-04T09:00:00">
  <properties/>
  <testcase name="total()" classname="shop.CartTest" time="0.01"/>
  <testcase name="[1] EUR" classname="shop.CartTest" time="0.01"/>
  <testcase name="later()" classname="shop.CartTest" time="0.0"><skipped/></testcase>
  <testcase name="empty()" classname="shop.CartTest" time="0.01">
    <failure message="expected: &lt;200&gt;" type="org.opentest4j.AssertionFailedError">expected: &lt;200&gt;</failure>
  </testcase>
  <system-out><![CDATA[]]></system-out>
  <system-err><![CDATA[java.lang.NullPointerException
\tat shop.Cart.first(Cart.java:9)
]]></system-err>
</testsuite>
"""


@pytest.mark.parametrize(
    ("report", "directory", "failed"),
    [
        (SUREFIRE, "target/surefire-reports", "shop.CartTest.empty"),
        (SUREFIRE, "cart/target/failsafe-reports", "shop.CartTest.empty"),
        (GRADLE, "cart/build/test-results/test", "shop.CartTest.empty()"),
    ],
    ids=["surefire", "failsafe", "gradle"],
)
def test_reads_only_reports_of_current_run(open_copy, report, directory, failed):
    def build_copy_command(name):
        return f"mkdir -p {directory} && cp report.xml {directory}/TEST-shop.{name}.xml"

    files = {"report.xml": report, ".gitignore": "target/\nbuild/\n"}
    setup = f"{build_copy_command('CartTest')} && {build_copy_command('OldTest')}"
    runner = open_copy(files=files, setup_command=setup).test_runner
    run = run_tests(runner, f"{build_copy_command('CartTest')}; exit 1", {})
    assert run.passed_count == 2 and list(run.tests.failed_names.elements()) == [failed]
    assert "shop.Cart.first(Cart.java:9)" in run.output
    assert not run_tests(runner, "echo COMPILATION ERROR; exit 1", {}).has_results


@pytest.mark.parametrize("name", ["", "initializationError", "classMethod"])
def test_class_initialization_failure_has_no_title(name):
    report = (
        f'<testsuite><testcase name="{name}" classname="shop.CartTest"><error>no bean</error></testcase></testsuite>'
    )
    (failed,) = parse_report("TEST-shop.CartTest.xml", report.encode()).failed
    assert failed.title == ""
