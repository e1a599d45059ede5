"""Tests that the queries of the gather pipeline neither change memory nor make a request."""

from datetime import timedelta
from types import SimpleNamespace

import pytest

from tests.features.gather.test_variants import build_index
from triage.domain import general_options
from triage.domain.clock import format_minute, now
from triage.domain.events import Group, Variant
from triage.features.gather import classify, noise, spikes, variants
from triage.memory.schema import BaselineRate
from triage.runtime.findings import ClassifiedGroup
from triage.runtime.run_state import RunState

TICKET_KEY, LOW_KEY, UNKNOWN_KEY = "a" * 16, "b" * 16, "c" * 16


@pytest.fixture
def run(tmp_path):
    """Return a run with one ticket and one low error. Its tracker has no methods, so any request raises."""
    ticket_index = build_index(tmp_path, {"#1": [TICKET_KEY]})
    ticket_index.memory.document.low_verdicts[LOW_KEY] = now()
    settings = {general_options.NOVELTY: True, general_options.REOPEN_GRACE: timedelta(days=1)}
    return SimpleNamespace(ticket_index=ticket_index, agent=object(), settings=settings, state=RunState())


def build_group(key, variant_count=1):
    """Return a group with `variant_count` variants of two events each."""
    group_variants = {str(index) * 16: Variant(2, sample=f"KeyError {index}") for index in range(variant_count)}
    return Group((key,), "KeyError", 2 * variant_count, variants=group_variants)


def test_classification_leaves_memory_unchanged(run):
    memory = run.ticket_index.memory
    variants.record_known_variants(memory, build_group(TICKET_KEY))
    groups = [build_group(TICKET_KEY, variant_count=5), build_group(LOW_KEY), build_group(UNKNOWN_KEY)]
    expected_document = memory.document.model_copy(deep=True)

    classification = classify.classify_groups(groups, run)

    assert [classified.status for classified in classification.groups] == [*["new"] * 4, "known", "low", "waiting"]
    assert memory.document == expected_document
    assert run.state == RunState()


def test_variant_limit_reset_counts_the_variants_selected_in_the_same_sweep(run):
    memory = run.ticket_index.memory
    variants.record_known_variants(memory, build_group(TICKET_KEY))
    times = [now() - timedelta(days=days) for days in (3, 2, 1)]
    memory.document.variant_investigations["#1"] = dict(zip("xyz", times, strict=True))
    group = build_group(TICKET_KEY, variant_count=2)
    group.variants["f" * 16] = Variant(100)  # frequent enough to override the limit
    group.count += 100

    deferred = classify.classify_groups([group], run).groups[-1]

    assert deferred.reason.endswith(format_minute(times[1] + timedelta(days=7)))


def test_only_record_noise_changes_memory(run):
    memory = run.ticket_index.memory
    groups = [Group((f"{index:02}" * 8,), f"Message {index}", 1, last_seen=now()) for index in range(11)]
    expected_document = memory.document.model_copy(deep=True)

    noise_by_service = noise.detect_noise(groups, run.ticket_index)
    (collapsed,) = noise.collapse_noise(groups, noise_by_service)

    assert collapsed.count == 11
    assert memory.document == expected_document
    noise.record_noise(memory, noise_by_service)
    assert list(memory.document.noise_groups) == [collapsed.fingerprint]


@pytest.mark.parametrize(
    ("baseline_rate", "is_spike", "expected_rate"), [(None, False, 50), (5, True, 5), (6, False, 6), (80, False, 50)]
)
def test_only_update_baseline_rate_changes_memory(run, baseline_rate, is_spike, expected_rate):
    memory = run.ticket_index.memory
    if baseline_rate:
        memory.document.rates[LOW_KEY] = BaselineRate(per_hour=baseline_rate, since=now() - timedelta(days=8))
    group = Group((LOW_KEY,), "KeyError", 50, timeline={int(now().timestamp()): 50})
    expected_document = memory.document.model_copy(deep=True)

    spike = spikes.detect_spike(memory.document, ClassifiedGroup(status="low", group=group))

    assert (spike is not None) == is_spike
    assert memory.document == expected_document
    spikes.update_baseline_rate(memory, group)
    assert memory.document.rates[LOW_KEY].per_hour == expected_rate
