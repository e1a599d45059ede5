import math
import tempfile
from pathlib import Path
from unittest.mock import patch

from triage.domain.events import Query
from triage.logs import scan_files
from triage.logs.inputs import files
from triage.logs.vectorized import segment_cache
from triage.redact import Redactor


def scan_logs(*logs, **query):
    """Scan `logs` with the line reader and the vectorized reader, assert that they agree, and return the result."""
    with tempfile.TemporaryDirectory() as directory:
        paths = [str(Path(directory, f"{index}.log")) for index in range(len(logs))]
        for path, log in zip(paths, logs, strict=True):
            Path(path).write_bytes(log.encode() if isinstance(log, str) else log)
        with patch.object(files, "MIN_VECTORIZED_SIZE", math.inf):
            line_result = scan_files(paths, Query(**query), Redactor(), record_members=True)
        with patch.object(files, "MIN_VECTORIZED_SIZE", 0), patch.object(segment_cache, "MIN_OCCURRENCES", 2):
            vectorized_result = scan_files(paths, Query(**query), Redactor(), record_members=True)
    assert get_comparable_fields(vectorized_result) == get_comparable_fields(line_result)
    assert [(group.members, group.samples) for group in vectorized_result.groups] == [
        (group.members, group.samples) for group in line_result.groups
    ]
    return line_result


def get_comparable_fields(source_result):
    groups = [
        (
            group.keys,
            group.count,
            group.level,
            group.service,
            group.first_seen,
            group.last_seen,
            group.timeline,
            group.releases,
        )
        for group in source_result.groups
    ]
    return groups, source_result.lines, source_result.events, sorted(source_result.notes), source_result.problems


def scan_one_group(log, **query):
    (group,) = scan_logs(log, **query).groups
    return group


def scan_counts(log, **query):
    return [group.count for group in scan_logs(log, **query).groups]


def format_errors(*messages):
    return "".join(f"2026-01-01 00:00:00,000 ERROR {message}\n" for message in messages)


def make_traceback(function="load_user", root="/srv/app", line=5, detail="'user-17'"):
    return (
        "Traceback (most recent call last):\n"
        f'  File "{root}/web.py", line {line + 40}, in handle\n'
        "    return action(request)\n"
        "           ^^^^^^^^^^^^^^^\n"
        f'  File "{root}/shop.py", line {line}, in {function}\n'
        "    return USERS[key]\n"
        f"KeyError: {detail}\n"
    )
