"""The HTTP application: its routes, and the checks of a request's host, origin, token and size."""

import hmac
import re
from pathlib import Path

import attrs
import trio
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Mount, Route, Router
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mastrad import api
from mastrad.core.counting import JsonCounter, TooManyValues
from mastrad.core.errors import MastradError
from mastrad.core.events import NullSink
from mastrad.net.http import is_ip
from mastrad.runtime import Runtime
from mastrad.web import mastra_agents, mastra_threads, openai, rpc
from mastrad.web.exchange import error_body, send_json, status_of
from mastrad.wire import MAX_FRAME

STUDIO = Path(__file__).with_name("studio")
ROUTES = [*rpc.ROUTES, *openai.ROUTES, *mastra_agents.ROUTES, *mastra_threads.ROUTES]
BODY_SECONDS = 120.0
DISCARD_SECONDS = 2.0

Headers = dict[bytes, bytes]

_PUBLIC = re.compile(r"/|/health|/ready|/studio/.*")
_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::[0-9]+)?")
_DATA_HEADERS = {
    b"content-security-policy": b"default-src 'self'; img-src 'self' data: blob:; "
    b"object-src 'none'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    b"x-content-type-options": b"nosniff",
    b"cache-control": b"no-store",
}
_PAGE_HEADERS = _DATA_HEADERS | {b"cache-control": b"no-cache", b"referrer-policy": b"no-referrer"}
_PREFLIGHT_HEADERS = {
    b"access-control-allow-methods": b"GET, POST, PATCH, DELETE",
    b"access-control-max-age": b"600",
}


def make_app(runtime: Runtime, token: str) -> ASGIApp:
    files = StaticFiles(directory=STUDIO, html=True, check_dir=False)
    health = Route("/health", JSONResponse({"status": "ok"}))
    public = [Route("/", files), health, Route("/ready", _ready), Mount("/studio", files)]
    routers = (Router(routes, redirect_slashes=False) for routes in (public, ROUTES))
    return Middleware(runtime, token, *routers)


async def _ready(request: Request) -> JSONResponse:
    """Says whether the daemon is ready. It needs no token, so it gives no reason."""
    try:
        status = await api.dispatch(request.scope["runtime"], "daemon.status", {}, NullSink())
    except MastradError:
        status = {"ready": False}
    return JSONResponse({"ready": status["ready"]}, 200 if status["ready"] else 503)


@attrs.frozen
class Middleware:
    runtime: Runtime
    token: str = attrs.field(repr=False)
    public: ASGIApp
    private: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await send({"type": "websocket.close"})
            return

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *added.items()]
            await send(message)

        headers, is_public = dict(scope["headers"]), _PUBLIC.fullmatch(scope["path"])
        added, body = _PAGE_HEADERS if is_public else _DATA_HEADERS, _Body(receive)
        try:
            if cors := self._check_origin(headers):
                added = added | cors
                if scope["method"] == "OPTIONS":
                    wanted = headers.get(b"access-control-request-headers", b"")
                    added |= _PREFLIGHT_HEADERS | {b"access-control-allow-headers": wanted}
                    await send_json(send_with_headers, {})
                    return
            if not is_public:
                self._check_token(headers)
                scope["on_authorized"]()
            content = await body.read(0 if is_public else MAX_FRAME)
            scope.update(app=self, runtime=self.runtime, body=content)
            await (self.public if is_public else self.private)(scope, receive, send_with_headers)
        except (MastradError, HTTPException) as caught:
            error = _no_route(scope, caught) if isinstance(caught, HTTPException) else caught
            if (status := status_of(error)) == 401:
                added = added | {b"www-authenticate": b"Bearer"}
            await body.discard()
            await send_json(send_with_headers, error_body(scope["path"], error), status)

    def _check_origin(self, headers: Headers) -> Headers:
        """Refuses an unknown host or origin. Returns the CORS headers for an allowed origin."""
        settings = self.runtime.project.settings.http_or_default
        host = headers.get(b"host", b"").decode("latin-1").lower()
        name = (found[1] or found[2]) if (found := _HOST.fullmatch(host)) else ""
        # An IP address is safe: only a name can be pointed at this machine by someone else's DNS.
        if name not in ("localhost", settings.host, *settings.allowed_hosts) and not is_ip(name):
            message = f"the host {host[:100]!r} is not served here."
            raise MastradError("host_forbidden", f"{message} Add it to [http] allowed_hosts.")
        origin = headers.get(b"origin", b"").decode("latin-1")
        if origin in ("", f"http://{host}", f"https://{host}"):
            return {}
        if origin not in settings.allowed_origins:
            message = f"pages from {origin[:100]!r} may not call this daemon."
            raise MastradError("origin_forbidden", f"{message} Add it to [http] allowed_origins.")
        return {b"access-control-allow-origin": origin.encode(), b"vary": b"origin"}

    def _check_token(self, headers: Headers) -> None:
        scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
        matches = hmac.compare_digest(token.strip(), self.token.encode())
        if scheme.lower() != b"bearer" or not matches:
            fix = "Send `Authorization: Bearer <token>`, with the daemon's MASTRAD_TOKEN"
            fix += " or else the file `token` in its state folder."
            raise MastradError("unauthorized", f"the token is missing or wrong. {fix}")


@attrs.define
class _Body:
    _receive: Receive
    _more: bool = True

    async def read(self, limit: int) -> bytearray:
        content, counter = bytearray(), JsonCounter()
        with trio.move_on_after(BODY_SECONDS):
            while self._more:
                message = await self._next()
                if message["type"] == "http.disconnect":
                    raise MastradError("invalid_request", "the body broke off.")
                content += message["body"]
                if len(content) > limit:
                    text = f"this request's body may hold {limit >> 20} MiB at most. Send less."
                    raise MastradError("body_too_large", text)
                try:
                    counter.feed(message["body"])
                except TooManyValues as error:
                    text = f"the body is too large: {error}. Send less, or send it as one string."
                    raise MastradError("body_too_large", text) from None
            return content
        raise MastradError("too_slow", f"the body did not arrive within {BODY_SECONDS:g} s.")

    async def discard(self) -> None:
        """Reads the rest of the body, or a client that is still sending would see only a reset."""
        with trio.move_on_after(DISCARD_SECONDS):
            while self._more:
                await self._next()

    async def _next(self) -> Message:
        message = await self._receive()
        self._more = message.get("more_body", False)
        return message


def _no_route(scope: Scope, error: HTTPException) -> MastradError:
    path = scope["path"][:100]
    if error.status_code == 405:
        message = f"{path!r} does not take {scope['method']}. See /openapi.json."
        return MastradError("verb_not_allowed", message)
    return MastradError("route_not_found", f"there is nothing at {path!r}. See /openapi.json.")
