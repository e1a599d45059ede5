"""A sandbox's memory and process limits, and their measurement without a control group."""

import re
from contextlib import suppress
from pathlib import Path

MEMORY_BYTES = 4 * 2**30
PROCESSES = 2048  # threads count too, as they do in a container

# Matches: "RssAnon:     1234 kB"
_RSS_PATTERN = re.compile(r"Rss(?:Anon|Shmem):\s*(\d+) kB")


def find_exceeded_limit(process_id: int) -> str | None:
    """Describe the limit that `process_id` and its descendants exceed, or return None.

    `ulimit` is insufficient: it measures each process separately, and does not limit root's process count.
    """
    memory_bytes = 0
    thread_count = 0
    pending_ids = [str(process_id)]
    while pending_ids:
        process = Path("/proc", pending_ids.pop())
        with suppress(OSError):  # the process has just exited
            status = (process / "status").read_text(errors="replace")
            memory_bytes += 1024 * sum(map(int, _RSS_PATTERN.findall(status)))
            for thread in (process / "task").iterdir():
                thread_count += 1
                pending_ids += (thread / "children").read_text().split()
        if thread_count > PROCESSES:
            return f"{PROCESSES:,} processes"
        if memory_bytes > MEMORY_BYTES:
            return f"{MEMORY_BYTES // 2**20:,} MiB of memory"
    return None
