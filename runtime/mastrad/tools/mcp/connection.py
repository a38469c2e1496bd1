"""A connection to one MCP server, which lasts until the server dies, hangs or is stopped."""

import base64
import codecs
import contextlib
import logging
import math
import os
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Any

import attrs
import httpx2
import mcp
import msgspec
import trio
from mcp import types
from mcp.client.stdio import DEFAULT_INHERITED_ENV_VARS, stdio_client
from mcp.client.streamable_http import streamable_http_client

from mastrad.core import __version__
from mastrad.core.attachments import Attachment
from mastrad.core.errors import MastradError, describe
from mastrad.core.messages import UNKNOWN_EFFECT, ToolSpec
from mastrad.core.schema import Schema
from mastrad.core.scrubber import Scrubber, output_scrubber, scrub
from mastrad.core.secrets import SHORTEST_SECRET, EnvRef, in_setting
from mastrad.tools.mcp.definition import ServerSettings

log = logging.getLogger(__name__)
# What the SDK would log is reported here, without a traceback or the server's secrets.
logging.getLogger("mcp.client").setLevel(logging.CRITICAL)

CHECK_EVERY = 60.0
CHECK_TIMEOUT = 5.0
MAX_TOOLS = 10_000
MAX_LINE = 8192  # characters of a line of stderr
INHERITED = ("HOME", "PATH")  # without which npx, uvx and their like cannot start


@attrs.define(eq=False)
class Connection:
    _name: str
    _settings: ServerSettings
    _root: Path
    tools: list[tuple[ToolSpec, Schema]] = attrs.Factory(list)
    _listed: list[types.Tool] = attrs.Factory(list)
    _client: mcp.Client = attrs.field(init=False)
    _calls: int = 0
    _last_output: str = ""
    _check_wanted: trio.Event = attrs.Factory(trio.Event)
    _check_done: trio.Event = attrs.Factory(trio.Event)
    _ended: bool = False

    async def run(self, started: Callable[[], None]) -> None:
        try:
            with trio.move_on_after(self._settings.start_timeout) as starting:
                async with self._connect() as self._client:
                    await self._list_tools()
                    starting.deadline = math.inf
                    started()
                    await self._watch()
            cause = f"it did not start within {self._settings.start_timeout:g} s"
        except Exception as error:
            cause = describe(error).rstrip(".")
        finally:
            self._ended = True
            self._check_done.set()
        output = f" Its last output: {self._last_output}" if self._last_output else ""
        raise self._failure(f"failed: {cause}.{output}")

    async def is_healthy(self) -> bool:
        """Waits for a check that is under way. If that fails, the connection has ended by then."""
        if self._check_wanted.is_set():
            await self._check_done.wait()
        return not self._ended

    async def call(self, tool: str, arguments: dict[str, Any], emit: Callable[[str], None]) -> Any:
        async def on_progress(progress: float, total: float | None, message: str | None) -> None:
            if message:
                emit(f"{self._mask(message)}\n")

        self._calls += 1
        try:
            with trio.fail_after(self._settings.timeout):
                result = await self._client.call_tool(tool, arguments, None, on_progress)
        except Exception as error:
            self._check_wanted.set()
            if isinstance(error, trio.TooSlowError):
                cause = f"gave no answer within {self._settings.timeout:g} s"
            else:
                cause = f"failed in the call: {describe(error).rstrip('.')}"
            raise self._failure(f"{cause}. {UNKNOWN_EFFECT}") from None
        finally:
            self._calls -= 1
        if result.is_error:
            raise MastradError("mcp_tool_failed", scrub(_text(result)))
        text = self._mask(_text(result))
        images = [  # typed by their content, since providers refuse one that is mislabelled
            Attachment(base64.b64decode(block.data))
            for block in result.content
            if isinstance(block, types.ImageContent) and block.data
        ]
        return [text, *images] if images else text

    def _connect(self) -> mcp.Client:
        async def on_message(message: object) -> None:
            if isinstance(message, types.ToolListChangedNotification):
                self._check_wanted.set()

        transport = self._over_http() if self._settings.url else self._over_stdio()
        info = types.Implementation(name="mastrad", version=__version__)
        return mcp.Client(transport, client_info=info, message_handler=on_message, cache=None)

    @contextlib.asynccontextmanager
    async def _over_http(self) -> AsyncIterator[Any]:
        async def on_response(response: httpx2.Response) -> None:
            if response.request.method == "POST":  # the SDK's errors leave the status out
                self._last_output = f"HTTP {response.status_code}" * response.is_error

        settings, hooks = self._settings, {"response": [on_response]}
        headers = {name: _resolve(value) for name, value in settings.headers.items()}
        url, limits = _resolve(settings.url or ""), httpx2.Limits(max_connections=None)
        http = httpx2.AsyncClient(headers=headers, timeout=None, limits=limits, event_hooks=hooks)
        transport = streamable_http_client(url, http_client=http, keep_open_on_network_error=True)
        async with http, transport as streams:
            yield streams

    @contextlib.asynccontextmanager
    async def _over_stdio(self) -> AsyncIterator[Any]:
        settings = self._settings
        # The SDK always adds some of our variables, which `env` takes away again.
        unwanted = set(DEFAULT_INHERITED_ENV_VARS).difference(INHERITED, settings.env)
        unset = [f"-u{name}" for name in unwanted]
        server = mcp.StdioServerParameters(
            command="/usr/bin/env",
            args=[*unset, "--", settings.command or "", *settings.args],
            env={name: _resolve(value) for name, value in settings.env.items()},
            cwd=self._root / (settings.cwd or ""),
        )
        reader, writer = os.pipe()
        with os.fdopen(writer, "w") as theirs:
            async with trio.lowlevel.FdStream(reader) as ours, trio.open_nursery() as nursery:
                nursery.start_soon(self._log_stderr, ours)
                async with stdio_client(server, errlog=theirs) as streams:
                    theirs.close()
                    yield streams
                nursery.cancel_scope.cancel()

    async def _log_stderr(self, stderr: trio.abc.ReceiveStream) -> None:
        """Logs the server's stderr. Its end is the first sign that the process has exited."""
        decoder, rest = codecs.getincrementaldecoder("utf-8")("replace"), ""
        async for data in stderr:
            *lines, rest = (rest + decoder.decode(data)).split("\n")
            rest = rest[:MAX_LINE]
            for line in lines:
                self._log(line)
        self._log(rest)
        self._check_wanted.set()

    def _log(self, line: str) -> None:
        if line.strip():
            self._last_output = scrub(line)[:500]
            log.info("mcp:%s: %s", self._name, self._last_output)

    async def _watch(self) -> None:
        """Checks the server's health by listing its tools, which also keeps that list fresh."""
        while True:
            with trio.move_on_after(CHECK_EVERY):
                await self._check_wanted.wait()
            if self._calls and not self._check_wanted.is_set():
                continue  # a server that handles one request at a time is busy, not hung
            self._check_wanted.set()
            was_busy = self._calls  # if so, it may get only the check's last moment to answer in
            with trio.move_on_after(CHECK_TIMEOUT) as check:
                await self._list_tools()
            if check.cancelled_caught:
                if was_busy or self._calls:
                    continue  # new calls wait for the check, and these end by their timeout
                raise MastradError("mcp_failed", "it has stopped answering")
            self._check_done.set()
            self._check_wanted, self._check_done = trio.Event(), trio.Event()

    async def _list_tools(self) -> None:
        found: list[types.Tool] = []
        cursor = None
        while self._client.server_capabilities.tools is not None:
            page = await self._client.list_tools(cursor=cursor)
            found += page.tools
            if len(found) > MAX_TOOLS:
                raise MastradError("mcp_failed", f"it lists over {MAX_TOOLS:,} tools")
            if not (cursor := page.next_cursor):
                break
        if found == self._listed:
            return
        tools = []
        for tool in found:
            try:
                schema = Schema.of(tool.input_schema)
                tools.append((ToolSpec(tool.name, tool.description or "", schema.schema), schema))
            except ValueError as error:
                log.warning("mcp:%s: tool %r is left out: %s", self._name, tool.name, error)
        self.tools, self._listed = tools, found

    def _mask(self, text: str) -> str:
        """Masks secrets, and any value that the server was given from the environment."""
        given = (each for pair in self._settings.values.items() for each in in_setting(*pair))
        own = Scrubber.of(each for each in given if len(each.text) >= SHORTEST_SECRET)
        return own.mask(output_scrubber(with_context=False).mask(text))

    def _failure(self, what: str) -> MastradError:
        return MastradError("mcp_failed", f"MCP server {self._name!r} {scrub(what)}")


def _resolve(value: str | EnvRef) -> str:
    if isinstance(value, str):
        return value
    if not (text := value.read()):
        message = f"it needs the variable {value.env}. Set it, or add it to .env."
        raise MastradError("invalid_config", message)
    return text


def _text(result: types.CallToolResult) -> str:
    if not result.content and result.structured_content is not None:
        return msgspec.json.encode(result.structured_content).decode()
    return "\n".join(map(_block, result.content)) or "(no output)"


def _block(block: types.ContentBlock) -> str:
    match block:
        case types.TextContent(text=text):
            return text
        case types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
            return text
        case types.EmbeddedResource():
            return f"[A binary resource: {block.resource.uri}]"
        case types.ResourceLink():
            return f"[A link to {block.name}: {block.uri}]"
    return f"[Content of type {block.mime_type}]"
