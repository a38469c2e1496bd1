"""Whether and where the daemon serves HTTP, and the token that it asks for."""

import contextlib
import functools
import importlib.util
import ipaddress
import logging
import os
import re
import secrets
import socket
import sys
from collections.abc import Iterator

import attrs

from mastrad.actors.supervisor import ChildSpec
from mastrad.core import scrubber
from mastrad.core.errors import MastradError, require_extra
from mastrad.core.home import Home
from mastrad.daemon.listener import BACKLOG, Listener
from mastrad.project.project import Project
from mastrad.runtime import Runtime

log = logging.getLogger(__name__)

TOKEN_VARIABLE = "MASTRAD_TOKEN"
DEFAULT_PORT = 4111
_MODULES = "hypercorn", "starlette"

Address = tuple[str, int]


@attrs.frozen
class Http:
    socket: socket.socket
    token: str = attrs.field(repr=False)
    token_source: str

    @property
    def url(self) -> str:
        host, port = self.socket.getsockname()[:2]
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

    async def start(self, runtime: Runtime) -> Listener:
        from mastrad.web import make_app
        from mastrad.web.connection import AnonymousClients, HttpConnection

        app = make_app(runtime, self.token)
        listener = Listener(self.socket, functools.partial(HttpConnection, app, AnonymousClients()))
        await runtime.supervisor.start(
            ChildSpec("web", listener.serve, report=lambda: listener.report() | {"url": self.url})
        )
        return listener

    def announce(self, *, dev: bool) -> None:
        log.info("Studio is at %s. Sign in with the token in %s", self.url, self.token_source)
        if not ipaddress.ip_address(self.socket.getsockname()[0]).is_loopback:
            log.warning("HTTP is open to the network, unencrypted. Put a TLS proxy before it.")
        # A file or a pipe is somebody's log, and so is the terminal of a service in a container.
        if dev and sys.stderr.isatty():
            print(f"\n  Studio: {self.url}/#token={self.token}\n", file=sys.stderr)


@contextlib.contextmanager
def open_http(
    project: Project, address: Address | None, inherited: int | None, *, dev: bool
) -> Iterator[Http | None]:
    with contextlib.ExitStack() as stack:
        reused = stack.enter_context(socket.socket(fileno=inherited)) if inherited else None
        if _is_enabled(project, address, dev):
            for module in _MODULES:
                require_extra("http", module, "serving HTTP")
            settings = project.settings.http_or_default
            host, port = address or (settings.host, settings.port)
            listener = reused or stack.enter_context(_listen(host, port, dev))
            yield Http(listener, *_token(project.home))
        else:
            stack.close()
            yield None


def _is_enabled(project: Project, address: Address | None, dev: bool) -> bool:
    if address:
        return True
    if project.settings.http:
        return project.settings.http.enabled
    if dev and not all(map(importlib.util.find_spec, _MODULES)):
        log.info("for Studio, install the `http` extra: pip install 'mastrad[http]'")
        return False
    return dev


def _listen(host: str, port: int | None, dev: bool) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    address = host, DEFAULT_PORT if port is None else port
    try:
        return socket.create_server(address, family=family, backlog=BACKLOG)
    except OSError as error:
        if dev and port is None:
            return _listen(host, 0, dev)
        cause = str(error.strerror).partition(" (while")[0]
        message = f"cannot serve HTTP on {host}:{address[1]}: {cause}. Choose another with --http."
        raise MastradError("address_unusable", message) from None


def _token(home: Home) -> tuple[str, str]:
    """Reads or creates the token. Returns it, and where a user can find it."""
    token, source = os.environ.get(TOKEN_VARIABLE, "").strip(), f"${TOKEN_VARIABLE}"
    if not token:
        path = home.state / "token"
        if not (path.exists() and (token := path.read_text("utf-8-sig", "replace").strip())):
            path.unlink(missing_ok=True)
            path.touch(0o600)
            path.write_text((token := secrets.token_urlsafe(32)) + "\n")
        source = str(path)
    if not re.fullmatch(r"[\w.~+/=-]+", token, re.ASCII):
        message = f"the token in {source} may hold only ASCII letters, digits and -._~+/="
        raise MastradError("invalid_config", f"{message}. Change it.")
    scrubber.register("token", token)
    return token, source
