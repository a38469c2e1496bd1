"""An HTTP client for streamed POSTs on kept-alive connections, built on trio and llhttp.

A general client costs more CPU for each request than all the rest of a run. This one also returns
everything that arrived together in one read, which is what makes long streams cheap.
"""

import base64
import collections
import contextlib
import functools
import ipaddress
import itertools
import os
import ssl
from collections.abc import AsyncIterator, Mapping
from typing import Self
from urllib.parse import SplitResult, quote, unquote, urlsplit

import attrs
import trio
from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

from mastrad.core import __version__
from mastrad.core.errors import describe
from mastrad.net.streams import EagerStream

_HEADERS = {
    "accept": "text/event-stream, application/json",
    "accept-encoding": "identity",
    "content-type": "application/json",
    "user-agent": f"mastrad/{__version__}",
}

CONNECT_TIMEOUT = 15.0
STALL_TIMEOUT = 600.0
KEEP_ALIVE = 20.0
TICK = 2.0
MAX_RESPONSE = 256 * 2**20
MAX_HEADERS = 256 * 2**10  # the time to parse one grows with the square of its size

_BROKEN = OSError, trio.BrokenResourceError, HttpParserError, HttpParserUpgrade


class HttpError(Exception):
    """No usable response came. If the failure is `transient`, the same request may yet succeed."""

    def __init__(self, message: str, *, transient: bool) -> None:
        super().__init__(message)
        self.transient = transient


@attrs.frozen(cache_hash=True)
class Route:
    """A URL, and the proxy or Unix socket through which it is reached."""

    url: SplitResult
    proxy: SplitResult | None = None
    unix_socket: str | None = None

    @classmethod
    def to(cls, base_url: str, path: str) -> Self:
        base = urlsplit(base_url)
        path, _, query = path.partition("?")
        query = "&".join(filter(None, (base.query, query)))
        url = base._replace(path=base.path.rstrip("/") + path, query=query)
        return cls(url, _proxy_for(url))

    def __str__(self) -> str:
        return self.url.netloc + (f" through {self.proxy.hostname}" if self.proxy else "")

    def post(self, headers: Mapping[str, str]) -> bytes:
        """Builds the head of a JSON POST, without its content-length."""
        url, headers = self.url, {**_HEADERS, **headers}
        if self.proxy and url.scheme == "http":
            return _head("POST", url.geturl(), url, headers | _credentials(self.proxy))
        return _head("POST", url._replace(scheme="", netloc="").geturl(), url, headers)


def is_ip(host: str) -> bool:
    with contextlib.suppress(ValueError):
        return bool(ipaddress.ip_address(host))
    return False


def _head(method: str, target: str, url: SplitResult, headers: dict[str, str]) -> bytes:
    target = quote(target, safe="%/:=&?~+!$,;@()*[]")
    fields = (f"{name}: {value}\r\n" for name, value in {"host": url.netloc, **headers}.items())
    return f"{method} {target} HTTP/1.1\r\n{''.join(fields)}".encode()


def _credentials(proxy: SplitResult) -> dict[str, str]:
    if not proxy.username:
        return {}
    pair = unquote(f"{proxy.username}:{proxy.password or ''}")
    return {"proxy-authorization": f"Basic {base64.b64encode(pair.encode()).decode()}"}


def _proxy_for(url: SplitResult) -> SplitResult | None:
    if not any(name.lower().endswith("_proxy") for name in os.environ):
        return None
    import urllib.request  # slow to import, and seldom needed

    proxies = urllib.request.getproxies()
    address = proxies.get(url.scheme) or proxies.get("all")
    if not address or urllib.request.proxy_bypass(url.netloc):
        return None
    with contextlib.suppress(ValueError):  # whose message could quote a password
        proxy = urlsplit(address if "://" in address else f"http://{address}")
        valid = proxy.hostname and proxy.port != 0 and address.count("@") == proxy.netloc.count("@")
        if valid and proxy.scheme in ("http", "https"):
            return proxy
    fault = f"cannot use the proxy in {url.scheme.upper()}_PROXY or ALL_PROXY."
    fix = "Write it as http://user:password@host:port, percent-encoding the password."
    raise HttpError(f"{fault} {fix} SOCKS is not supported.", transient=False)


class Connection:
    """One socket, and the response that it is carrying."""

    def __init__(self, transport: trio.SocketStream) -> None:
        self._transport = EagerStream(transport)
        self.stream: trio.abc.Stream = self._transport
        self.idle_for = 0.0
        """Seconds since the last progress, counted by `Pool.serve`."""
        self._body: list[bytes] = []
        self.on_body = self._body.append
        self._reset()
        self._parser = HttpResponseParser(self)

    def _reset(self) -> None:
        self.status = self._received = self._since_body = 0
        self.headers: dict[str, str] = {}
        self.complete = self.reusable = False
        self._body.clear()

    def on_message_begin(self) -> None:
        if self.complete:
            raise ConnectionError("a second response")

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.decode("latin-1").lower()] = value.decode("latin-1")

    def on_headers_complete(self) -> None:
        status = self._parser.get_status_code()
        self.status = status if status >= 200 else 0

    def on_message_complete(self) -> None:
        if self.status:
            self.complete, self.reusable = True, self._parser.should_keep_alive()

    def note_progress(self) -> None:
        """Restarts the stall timeout. Bytes alone do not, since they may be only pings."""
        self.idle_for = 0.0

    async def request(self, data: bytes) -> None:
        """Sends a request, and waits for the head of its response."""
        self._reset()
        self.note_progress()
        await self.stream.send_all(data)
        while not self.status:
            if self.complete:
                raise ConnectionError("the server closed the connection without an answer")
            await self._receive()

    async def read(self) -> bytes:
        """Returns all of the body that has arrived, waiting for some. Empty at the end."""
        while not self._body and not self.complete:
            await self._receive()
        data = b"".join(self._body)
        self._body.clear()
        return data

    async def read_some(self, limit: int) -> bytes:
        data = bytearray()
        while len(data) < limit and (more := await self.read()):
            data += more
        return bytes(data)

    async def skip_rest(self) -> None:
        with contextlib.suppress(*_BROKEN):
            while await self.read():
                pass

    async def start_tls(self, url: SplitResult) -> None:
        self.stream = trio.SSLStream(
            self.stream, _tls(), server_hostname=url.hostname, https_compatible=True
        )
        self._parser = HttpResponseParser(self)
        await self.stream.do_handshake()

    def close(self) -> None:
        self._transport.close()
        del self._parser  # it refers back to us

    async def _receive(self) -> None:
        data = await self.stream.receive_some()
        self._received += len(data)
        if self._received > MAX_RESPONSE:
            raise HttpError(f"the response passed {MAX_RESPONSE >> 20} MiB.", transient=False)
        if not data:
            self.complete = True
            return
        try:
            self._parser.feed_data(data)
        except HttpParserError:
            self.reusable = False
            if not self.complete:  # else the fault is in what came after it
                raise
        self._since_body = 0 if self._body else self._since_body + len(data)
        if self._since_body > MAX_HEADERS:
            raise ConnectionError(f"its headers passed {MAX_HEADERS >> 10} KiB")


class Pool:
    def __init__(self) -> None:
        self._idle: dict[Route, list[Connection]] = collections.defaultdict(list)
        self._busy: dict[Connection, trio.CancelScope] = {}

    async def serve(self, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        """Times out all connections from one timer, which is cheaper than a deadline per read."""
        task_status.started()
        try:
            while True:
                await trio.sleep(TICK)
                for connection in itertools.chain(self._busy, *self._idle.values()):
                    connection.idle_for += TICK
                for connection, scope in self._busy.items():
                    if connection.idle_for > STALL_TIMEOUT:
                        scope.cancel()
                self._close_idle(after=KEEP_ALIVE)
        finally:
            self._close_idle(after=0)

    @contextlib.asynccontextmanager
    async def post(self, route: Route, head: bytes, body: bytes) -> AsyncIterator[Connection]:
        """Sends a POST, and yields once the response has begun. Raises `HttpError`."""
        data = b"%bcontent-length: %d\r\n\r\n%b" % (head, len(body), body)
        del body  # a prompt can be large, and its reply can take minutes
        idle = self._idle[route]
        try:
            while True:
                reused = bool(idle)
                connection = idle.pop() if reused else await _connect(route)
                try:
                    with trio.CancelScope() as self._busy[connection]:
                        if not await _try_request(connection, data, reused):
                            continue
                        del data
                        yield connection
                        return
                    raise TimeoutError(
                        f"it was silent, or sent only pings, for {STALL_TIMEOUT:g} s"
                    )
                finally:
                    del self._busy[connection]
                    if connection.reusable:
                        connection.note_progress()
                        idle.append(connection)
                    else:
                        connection.close()
        except _BROKEN as error:
            cause = error.__cause__ if isinstance(error.__cause__, Exception) else error
            message = f"the connection to {route} failed: {describe(cause)}."
            transient = not isinstance(cause, ssl.CertificateError)
            raise HttpError(message, transient=transient) from None

    def _close_idle(self, after: float) -> None:
        for idle in self._idle.values():
            while idle and idle[0].idle_for >= after:
                idle.pop(0).close()


async def _try_request(connection: Connection, data: bytes, reused: bool) -> bool:
    """Sends the request. Returns False if the server had already closed a reused connection."""
    try:
        await connection.request(data)
    except _BROKEN:
        if reused and not connection.headers:
            return False
        raise
    return not (reused and connection.status == 408)  # some servers announce the close with a 408


async def _connect(route: Route) -> Connection:
    url, proxy, first = route.url, route.proxy, route.proxy or route.url
    with trio.move_on_after(CONNECT_TIMEOUT), contextlib.ExitStack() as undo:
        if route.unix_socket:
            connection = Connection(await trio.open_unix_socket(route.unix_socket))
        else:
            port = first.port or (443 if first.scheme == "https" else 80)
            connection = Connection(await trio.open_tcp_stream(first.hostname or "", port))
        undo.callback(connection.close)
        if first.scheme == "https":
            await connection.start_tls(first)
        if proxy and url.scheme == "https":
            target = url.netloc + ("" if url.port else ":443")
            await connection.request(_head("CONNECT", target, url, _credentials(proxy)) + b"\r\n")
            if connection.status != 200:
                raise ConnectionError(f"the proxy answered HTTP {connection.status}")
            await connection.start_tls(url)
        undo.pop_all()
        return connection
    raise TimeoutError(f"no connection within {CONNECT_TIMEOUT:.0f} s")


@functools.cache
def _tls() -> ssl.SSLContext:
    import truststore

    return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
