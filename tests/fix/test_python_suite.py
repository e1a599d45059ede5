"""Tests that a Python project's default suite discovers its tests, regardless of their file names."""

import pytest

from tests.fix.test_toolchains import commit_and_resolve


@pytest.mark.parametrize(
    ("files", "suite"),
    [
        ({"tests.py": ""}, "python3 -m pytest -o 'python_files=test*.py *_test.py'"),
        ({"tests.py": "", "pytest.ini": "[pytest]\npython_files = tests.py\n"}, "python3 -m pytest"),
        ({"testing.py": "", "test_cart.py": ""}, "python3 -m pytest"),
    ],
)
def test_sets_python_files_for_unittest_file_names(tmp_path, files, suite):
    assert commit_and_resolve(tmp_path, {"requirements.txt": ""} | files).suite == suite
