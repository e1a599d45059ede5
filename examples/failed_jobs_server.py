"""The MCP server of mcp-source.yml. JOBS_DB is a SQLite file with failed_jobs(job, error, traceback, failed_at)."""

import hashlib
import os
import sqlite3
from contextlib import closing
from pathlib import Path

from mcp.server.mcpserver import MCPServer
from mcp.types import ToolAnnotations

server = MCPServer("jobs")
FAILURES_QUERY = """
    SELECT job, error, traceback, count(*) AS count, max(failed_at) AS last_seen
    FROM failed_jobs WHERE datetime(failed_at) > datetime('now', ?)
    GROUP BY job, error ORDER BY count DESC
"""


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def list_failures(hours: int = 24) -> list[dict[str, object]]:
    """List each kind of failure in the last `hours` hours, with its count and latest traceback."""
    with closing(sqlite3.connect(f"{Path(os.environ['JOBS_DB']).resolve().as_uri()}?mode=ro", uri=True)) as database:
        database.row_factory = sqlite3.Row
        rows = database.execute(FAILURES_QUERY, [f"-{hours} hours"]).fetchall()
    return [
        {**row, "fingerprint": hashlib.sha256(f"{row['job']} {row['error']}".encode()).hexdigest()[:16]} for row in rows
    ]


if __name__ == "__main__":
    server.run()
