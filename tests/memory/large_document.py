"""Builds a memory document as after years of use: thousands of tickets, most of them fixed and confirmed."""

import random
from datetime import timedelta

from triage.cases import transitions
from triage.memory.schema import BaselineRate, Case, Fix, IndexedTicket, KnownVariants, MemoryDocument, TrackerIndex


def build_large_document(ticket_count, until, destination="github:acme/shop"):
    rng = random.Random(1)
    index = TrackerIndex(cursor=until, pull_requests_adopted=True)
    document = MemoryDocument(indexes={destination: index})

    def generate_hex(length):
        return f"{rng.getrandbits(4 * length):0{length}x}"

    for number in range(1, 2 * ticket_count, 2):
        start = until.replace(microsecond=0) - timedelta(days=10, seconds=rng.randrange(80 * 86400))
        event, filed, pushed, merged, confirmed = sorted(
            start + timedelta(seconds=rng.randrange(9**6)) for _ in "12345"
        )
        key, url = generate_hex(16), "https://github.com/acme/shop"
        fix = Fix(attempts=1, proof="proven", branch=f"{number}-sweny-fix", merged_at=merged, commit=generate_hex(40))
        fix.pull_request_id, fix.pull_request_url = f"#{number + 1}", f"{url}/pull/{number + 1}"
        case = Case(
            fix=fix, first_event=event, last_event=merged, baseline_count=rng.randrange(999), baseline_start=event
        )
        case.checkpoint_keys = ["9509e7c26709eb09"]
        case.entered_at = {"fix_owed": filed, "pushed": pushed, "in_review": pushed, "merged": merged}
        transitions.record_confirmation(case, confirmed)
        index.tickets[f"#{number}"] = IndexedTicket(
            url=f"{url}/issues/{number}",
            state="fixed",
            closed_at=merged,
            severity="high",
            filed_at=filed,
            linked_at={key: filed},
            seen_until=event + timedelta(milliseconds=rng.randrange(9999)),
            seen_count=case.baseline_count,
            case=case,
        )
        document.rates[key] = BaselineRate(per_hour=rng.randrange(99), since=filed)
        document.variants[key] = KnownVariants(
            since=filed.replace(minute=0, second=0), keys=[generate_hex(6)], max_event_count=3
        )
    return document
