"""Claude Code and the cloud libraries have built-in URLs, so their tests run in a loopback-only network namespace."""

import subprocess
import sys

import pytest

from tests.support import ROOT, require_program

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("test_file", ["claude_code_cases.py", "cloud_cases.py"])
def test_with_only_loopback(test_file):
    namespace_command = [
        require_program("unshare"),
        "--net",
        "--map-root-user",
        "sh",
        "-c",
        f'{require_program("ip")} link set lo up && "$@"',
        "-",
    ]
    if subprocess.run([*namespace_command, "true"], capture_output=True).returncode:
        pytest.skip("needs a network namespace")
    pytest_command = [sys.executable, "-m", "pytest", "-q", f"tests/agent/{test_file}"]
    process = subprocess.run([*namespace_command, *pytest_command], cwd=ROOT, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
