"""Regenerates docs/example.md from a real sweep of the test suite's fake services."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

if __name__ == "__main__":
    # Run under pytest, which gives the sweep an environment without real credentials.
    command = [sys.executable, "-m", "pytest", "--quiet", "tests/e2e/test_example_page.py"]
    sys.exit(subprocess.run(command, cwd=ROOT, env=os.environ | {"TEST_WRITE_EXAMPLE": "1"}).returncode)
