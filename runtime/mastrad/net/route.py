"""The way to a provider: its address, and the proxy, if the environment names one."""

import base64
import contextlib
import os
from collections.abc import Mapping
from typing import Self
from urllib.parse import SplitResult, quote, unquote, urlsplit

import attrs

from mastrad.core import __version__
from mastrad.models.base import ModelError, Recovery

_HEADERS = {
    "accept": "text/event-stream, application/json",
    "accept-encoding": "identity",
    "content-type": "application/json",
    "user-agent": f"mastrad/{__version__}",
}


@attrs.frozen(cache_hash=True)
class Route:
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

    def post(self, more: Mapping[str, str]) -> bytes:
        """The start of a POST of JSON, up to its length."""
        url, headers = self.url, {**_HEADERS, **more}
        if self.proxy and url.scheme == "http":
            return _head("POST", url.geturl(), url, headers | _credentials(self.proxy))
        return _head("POST", url._replace(scheme="", netloc="").geturl(), url, headers)

    def tunnel(self) -> bytes | None:
        """The request that opens a tunnel through the proxy, if one is needed."""
        if not self.proxy or self.url.scheme == "http":
            return None
        target = self.url.netloc + ("" if self.url.port else ":443")
        return _head("CONNECT", target, self.url, _credentials(self.proxy)) + b"\r\n"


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
        whole = proxy.hostname and proxy.port != 0 and address.count("@") == proxy.netloc.count("@")
        if whole and proxy.scheme in ("http", "https"):
            return proxy
    raise ModelError(
        Recovery.FALL_BACK,
        f"cannot use the proxy in {url.scheme.upper()}_PROXY or ALL_PROXY. Write it as "
        "http://user:password@host:port, percent-encoding the password. SOCKS is not supported.",
    )
