"""A real MCP server. It uses stdio by default; with `http`, it prints its port and requires a bearer token."""

import os
import socket
import sys
from pathlib import Path

import anyio
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

TOKEN = "wiki-" + "4f9c" * 6
READ_ONLY = ToolAnnotations(read_only_hint=True)
server = MCPServer("wiki", log_level="ERROR")


@server.tool(annotations=READ_ONLY)
def search(query: str) -> str:
    """Search the wiki."""
    if not query:
        raise ToolError("Give a query.")
    return f"A page about {query}"


@server.tool(annotations=READ_ONLY)
def environment() -> dict:
    return dict(os.environ) | {"pid": os.getpid()}


@server.tool(annotations=READ_ONLY)
async def hang() -> str:
    await anyio.sleep_forever()


@server.tool(annotations=READ_ONLY)
def crash() -> str:
    print(f"Out of pages, with {os.environ.get('WIKI_TOKEN')}", file=sys.stderr, flush=True)
    os._exit(1)


@server.tool(name="pages.count")
def count() -> int:
    """Only reads, but does not say so."""
    return 3


@server.tool()
def publish(path: str, text: str) -> str:
    Path(path).write_text(text)
    return "Published."


def serve_http():
    import uvicorn
    from starlette.responses import Response

    app = server.streamable_http_app()

    async def require_token(scope, receive, send):
        is_authorized = scope["type"] != "http" or (b"authorization", f"Bearer {TOKEN}".encode()) in scope["headers"]
        await (app if is_authorized else Response(status_code=401))(scope, receive, send)

    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(require_token, log_level="critical")).run([listener])


if __name__ == "__main__":
    if pid_file := os.environ.get("WIKI_PID_FILE"):
        Path(pid_file).write_text(str(os.getpid()))
    serve_http() if sys.argv[1:] == ["http"] else server.run()
