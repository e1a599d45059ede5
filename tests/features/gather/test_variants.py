"""Tests of distinguishing a second bug from the one that a ticket tracks."""

from types import SimpleNamespace

import pytest

from triage.domain.clock import Deadline, now
from triage.domain.events import Group, Variant
from triage.domain.tickets import Changes, Ticket
from triage.features.gather import variants
from triage.logs import compute_sample_keys
from triage.memory.schema import Case, IndexedTicket, TrackerIndex
from triage.memory.stores import FileStore
from triage.memory.ticket_index import TicketIndex
from triage.memory.transaction import Memory


def test_bug_sharing_only_a_legacy_key_is_a_new_variant(tmp_path):
    memory = Memory(FileStore(tmp_path, Deadline(60)), print, writable=True)
    index = TicketIndex(SimpleNamespace(destination="acme/shop"), memory)
    first, second = (
        Group((digit * 16,), "KeyError", 1, former_keys=("f" * 16,), variants={digit * 16: Variant(1)})
        for digit in "12"
    )
    assert variants.split_variants(index, first, "#1").new == []
    variants.record_missing_variants(memory, [first, second])
    assert variants.split_variants(index, first, "#1").remainder == first
    split = variants.split_variants(index, second, "#1")
    assert split.remainder is None and [variant.parent for variant in split.new] == [second]


@pytest.mark.parametrize(("parent", "expected_ticket"), [("ticket", "1"), ("low", None), ("unknown", "2")])
def test_reindexing_variant_sample_does_not_link_parent_error(parent, expected_ticket, tmp_path):
    (key,) = compute_sample_keys("ERROR no cart", None)
    ticket = Ticket("2", "", "no cart", body="## Sample\n\n```\nERROR no cart\n```")
    tracker = SimpleNamespace(
        destination="acme/shop",
        list_changes=lambda since: Changes([] if since else [ticket], []),
        can_run_commands=None,
    )
    stored_index = TrackerIndex(
        cursor=now(), tickets={"2": IndexedTicket(filed_at=now(), linked_at={"e" * 16: now()}, case=Case())}
    )
    memory = Memory(FileStore(tmp_path, Deadline(60)), print, writable=True)
    memory.document.indexes["acme/shop"] = stored_index
    if parent == "ticket":
        stored_index.tickets["1"] = IndexedTicket(state="closed", linked_at={key: now()})
    elif parent == "low":
        memory.document.low_verdicts[key] = now()
    index = TicketIndex(tracker, memory)
    index.refresh()
    assert index.find_by_keys([key]) == expected_ticket


def build_index(tmp_path, linked_keys):
    """Return an index whose tickets have `linked_keys`, by ticket id."""
    memory = Memory(FileStore(tmp_path, Deadline(60)), print, writable=True)
    tickets = {ticket: IndexedTicket(linked_at=dict.fromkeys(keys, now())) for ticket, keys in linked_keys.items()}
    memory.document.indexes["acme/shop"] = TrackerIndex(tickets=tickets)
    return TicketIndex(SimpleNamespace(destination="acme/shop"), memory)


def build_issue_group(issue_key, variant_key):
    """Return the group of one Sentry issue. Every such group has the same stack fingerprint."""
    return Group((issue_key, "f" * 16), "KeyError", 1, variants={variant_key: Variant(1, aliases=(issue_key,))})


@pytest.mark.parametrize(("issue_key", "expected_ticket"), [("1" * 16, "#1"), ("2" * 16, "#2"), ("3" * 16, None)])
def test_a_changed_variant_key_keeps_the_ticket_of_its_alias(tmp_path, issue_key, expected_ticket):
    index = build_index(tmp_path, {"#1": ["1" * 16, "f" * 16], "#2": ["2" * 16]})
    variants.record_known_variants(index.memory, build_issue_group("1" * 16, "a" * 16))
    split = variants.split_variants(index, build_issue_group(issue_key, "b" * 16), "#1")
    assert (
        "#1" if split.remainder else next((ticket for ticket, _ in split.filed_separately), None)
    ) == expected_ticket
    assert len(split.new) == (expected_ticket is None)


def test_a_variant_over_the_weekly_limit_does_not_link_its_alias_to_the_ticket(tmp_path, monkeypatch):
    monkeypatch.setattr(variants, "MAX_INVESTIGATIONS_PER_WEEK", 0)
    index = build_index(tmp_path, {"#1": ["1" * 16, "f" * 16]})
    variants.record_known_variants(index.memory, build_issue_group("1" * 16, "a" * 16))
    assert variants.split_variants(index, build_issue_group("2" * 16, "b" * 16), "#1").remainder.fingerprints == (
        "f" * 16,
    )
