"""Prices a reply by the price list that genai-prices ships with. Nothing is fetched."""

import logging
from collections.abc import Callable, Mapping
from urllib.parse import urlsplit

import trio

from mastrad.core.errors import describe
from mastrad.core.messages import Usage
from mastrad.models.providers import Provider
from mastrad.net.http import is_ip

log = logging.getLogger(__name__)

PriceFunction = Callable[[Mapping[str, int]], float]


class Price:
    """One model's price. The list is slow to load, so it loads during the first request."""

    def __init__(self, provider: Provider, model: str) -> None:
        self._provider, self._model = provider, model
        self._price: PriceFunction | None = None
        self._wanted = bool(provider.prices) or _is_hosted(provider.base_url)
        self._loaded: trio.Event | None = None

    def prepare(self) -> None:
        if self._wanted and self._loaded is None:
            self._loaded = trio.Event()
            trio.lowlevel.spawn_system_task(self._load, self._loaded)

    async def of(self, usage: Usage, cache_writes: Mapping[str, int]) -> float | None:
        if self._loaded is None or not usage.total_tokens:
            return None
        if not self._loaded.is_set():
            await self._loaded.wait()
        tokens = {
            "input_tokens": usage.input_tokens,
            "output_tokens": usage.output_tokens,
            "cache_read_tokens": usage.cached_input_tokens,
            **cache_writes,
        }
        try:
            return self._price(tokens) if self._price else None
        except ValueError:  # counts that contradict each other
            return None

    async def _load(self, loaded: trio.Event) -> None:
        try:
            self._price = await trio.to_thread.run_sync(
                _look_up, self._provider, self._model, abandon_on_cancel=True
            )
        except Exception as error:  # no run fails because a price is missing
            level = logging.WARNING if self._provider.prices else logging.DEBUG
            log.log(level, "%s has no known price: %s", self._model, describe(error))
        finally:
            loaded.set()


def _look_up(provider: Provider, model: str) -> PriceFunction:
    import genai_prices

    url = None if provider.prices else provider.base_url
    vendor, entry = genai_prices.data_snapshot.get_snapshot().find_provider_model(
        model, None, provider.prices, url
    )
    return lambda tokens: float(entry.calc_price(genai_prices.Usage(**tokens), vendor).total_price)


def _is_hosted(base_url: str) -> bool:
    """Says whether the URL has a public host name, which is how the list knows a provider."""
    url = urlsplit(base_url)
    host = url.hostname or ""
    return url.scheme == "https" and "." in host and not is_ip(host)
