"""A server on the official SDK. With a port's file as its argument it speaks HTTP, else stdio."""

import os
import socket
import sys
import time
from pathlib import Path

import anyio
from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("test", log_level="CRITICAL")


@server.tool()
async def add(a: int, b: int, ctx: Context) -> int:
    """Adds."""
    await ctx.report_progress(1, message="adding")
    return a + b


@server.tool(name="files.read/all")
def oddly_named() -> Image:
    return Image(data=b"\x89PNG", format="jpeg")


@server.tool()
def refuse() -> str:
    raise ToolError("not today")


@server.tool()
def variable(name: str) -> str:
    return os.environ.get(name, "unset")


@server.tool()
def header(name: str, ctx: Context) -> str:
    return ctx.request_context.request.headers[name]


@server.tool()
def pid() -> int:
    return os.getpid()


@server.tool()
def die() -> None:
    os._exit(1)


@server.tool()
async def freeze(until: str = "never") -> str:
    """Blocks the whole server until a file exists."""
    Path(f"{until}.waiting").touch()
    while not Path(until).exists():
        time.sleep(0.01)
    return "thawed"


@server.tool()
async def wait_for(path: str) -> str:
    Path(f"{path}.waiting").touch()
    while not Path(path).exists():
        await anyio.sleep(0.01)
    return "it came"


def serve_http(port_file):
    import hypercorn.trio
    import trio

    port = int(port_file.read_text()) if port_file.exists() else 0
    listener, config = socket.create_server(("127.0.0.1", port)), hypercorn.Config()
    port_file.write_text(str(listener.getsockname()[1]))
    print("listening", flush=True)
    config.bind = [f"fd://{listener.detach()}"]
    trio.run(hypercorn.trio.serve, server.streamable_http_app(), config)


if __name__ == "__main__":
    serve_http(Path(sys.argv[1])) if sys.argv[1:] else server.run()
