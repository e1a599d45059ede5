"""Parses log lines and records and groups their errors. Every source uses this pipeline."""

from triage.logs.grouping.groups import merge_groups
from triage.logs.inputs.files import read_numbered_lines, scan_files, scan_stream
from triage.logs.inputs.records import group_records
from triage.logs.inputs.samples import compute_sample_keys, explain_fingerprint
from triage.logs.parsing.stacks import parse_stack
from triage.logs.selection import matches_environment, matches_service, resolve_service_name

__all__ = [
    "compute_sample_keys",
    "explain_fingerprint",
    "group_records",
    "matches_environment",
    "matches_service",
    "merge_groups",
    "parse_stack",
    "read_numbered_lines",
    "resolve_service_name",
    "scan_files",
    "scan_stream",
]
