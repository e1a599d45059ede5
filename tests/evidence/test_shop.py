import re
import subprocess
import sys
from collections import Counter
from datetime import timedelta

import pytest

from tests.support import run_git
from triage.demo import shop
from triage.domain.clock import from_iso, now
from triage.errors import ConfigError


def test_shop_passes_its_tests_and_logs_three_errors(tmp_path):
    log = shop.build_repository(tmp_path / "shop").read_text()
    errors = Counter(re.findall(r"(?m)^(\w+Error):", log))
    assert set(errors) == {"KeyError", "TypeError", "ZeroDivisionError"}
    assert len(set(errors.values())) == 3
    assert log.count(" INFO ") > errors.total()
    times = [from_iso(time) for time in re.findall(r"(?m)^(\S+Z) ", log)]
    assert now() - timedelta(hours=7) < times[0] < times[-1] < now()
    assert from_iso(run_git(tmp_path / "shop", "log", "-1", "--format=%cI")) < times[0]
    test_result = subprocess.run(
        [sys.executable, "-m", "unittest"], cwd=tmp_path / "shop", capture_output=True, text=True
    )
    assert "Ran 5 tests" in test_result.stderr and test_result.returncode == 0
    assert run_git(tmp_path / "shop", "status", "--porcelain") == ""


def test_ignores_user_git_config(tmp_path, monkeypatch):
    (tmp_path / ".gitconfig").write_text("[commit]\ngpgsign = true\n[gpg]\nprogram = false\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("GIT_DIR", str(tmp_path / "other.git"))
    assert shop.build_repository(tmp_path / "shop").exists()
    assert not (tmp_path / "other.git").exists()


def test_rejects_non_empty_directory(tmp_path):
    (tmp_path / "README.md").write_text("mine")
    with pytest.raises(ConfigError, match="new or empty"):
        shop.build_repository(tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
