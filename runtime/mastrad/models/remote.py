"""A model behind HTTP, whichever API it speaks, and the price of its replies."""

import importlib
import logging
import re
from collections.abc import Callable, Mapping, Sequence
from urllib.parse import quote, urlsplit

import attrs
import msgspec
import trio

from mastrad.core.errors import describe
from mastrad.core.events import ReasoningDelta, Retry, TextDelta
from mastrad.core.messages import Reply, Usage
from mastrad.core.scrubber import Scrubber
from mastrad.core.secrets import Secret
from mastrad.models.base import Emit, Json, ModelError, ModelRequest, Recovery, StaleReasoning
from mastrad.models.providers import Provider, Target
from mastrad.models.request import mark_unsigned, strip_signatures
from mastrad.models.retry import MAX_ERROR, classify
from mastrad.models.stream import Reader
from mastrad.net.http import Connection, HttpError, Pool, Route, is_ip

log = logging.getLogger(__name__)

END_OF_BODY_GRACE = 0.25

PriceFunction = Callable[[Mapping[str, int]], float]


@attrs.frozen
class Api:
    """How to build a provider API's requests and read its streams, with no I/O."""

    path: str
    """What follows the base URL. `{model}` stands for the model's id."""
    build_body: Callable[[Target, ModelRequest], Json]
    reader: Callable[[Target], Reader]
    key_header: str = "authorization"
    headers: Mapping[str, str] = attrs.Factory(dict)
    takes_stop: bool = True


def api_of(provider: Provider) -> Api:
    """Imports the module that is named after the provider's API, so that no other is loaded."""
    api: Api = importlib.import_module(f"mastrad.models.{provider.api.replace('-', '_')}").API
    return api


def model_error(error: HttpError) -> ModelError:
    return ModelError(Recovery.RETRY if error.transient else Recovery.FALL_BACK, str(error))


class RemoteModel:
    def __init__(
        self, target: Target, pool: Pool, key: str | None, route: Route | None = None
    ) -> None:
        provider = target.provider
        self.name, self._target, self._pool, self._api = target.name, target, pool, api_of(provider)
        path = self._api.path.format(model=quote(target.id, safe=""))
        try:
            self._route = route or Route.to(provider.base_url, path)
        except HttpError as error:
            raise model_error(error) from None
        headers = provider.sign(key, self._api.key_header)
        self._head = self._route.post({**self._api.headers, **headers})
        # Elsewhere a key as short as "ollama" is left alone, since it is an ordinary word too.
        self._scrubber = Scrubber.of([Secret(key, "key")] if key else [])
        self._price = Price(provider, target.id)

    async def generate(self, request: ModelRequest, emit: Emit) -> Reply:
        self._price.prepare()
        try:
            if self._api.takes_stop or not any(sequences := request.options.stop or ()):
                return await self._request_with_recovery(request, emit)
            stops = StopFilter(sequences, emit)
            return await stops.end(await self._request_with_recovery(request, stops.emit))
        except HttpError as error:
            raise model_error(error) from None
        except ModelError as error:
            error.message = self._scrubber.mask(error.message)
            raise

    async def _request_with_recovery(self, request: ModelRequest, emit: Emit) -> Reply:
        """Sends the request, and again without signatures if the provider finds them stale.

        A signature is bound to an account and to the messages before it, and both can change.
        """
        reader = self._api.reader(self._target)
        try:
            return await self._request(request, reader, emit)
        except StaleReasoning as error:
            if (messages := strip_signatures(request.messages)) == list(request.messages):
                raise
            reason = f"{self.name}: {error.message}"
        log.info("%s refused its earlier reasoning, and is asked again without it", self.name)
        if reader.drafts:
            await emit(Retry(self.name, 0, reason))
        request = attrs.evolve(request, messages=messages)
        return mark_unsigned(await self._request(request, self._api.reader(self._target), emit))

    async def _request(self, request: ModelRequest, reader: Reader, emit: Emit) -> Reply:
        body = msgspec.json.encode(self._api.build_body(self._target, request))
        async with self._pool.post(self._route, self._head, body) as response:
            del body  # it can be large, and the reply can take minutes
            await self._read(response, reader, emit)
        reply = reader.reply()
        cost = await self._price.of(reply.usage, reader.cache_writes())
        return reply if cost is None else attrs.evolve(reply, cost=cost)

    async def _read(self, response: Connection, reader: Reader, emit: Emit) -> None:
        if response.status != 200:
            error = classify(response.status, response.headers, await response.read_some(MAX_ERROR))
            if response.status == 401:
                error.message += f" Check {self._target.provider.api_key_env or 'api_key_env'}."
            raise error
        while not reader.done and (data := await response.read()):
            deltas = reader.feed(data)
            if reader.progressed:
                response.note_progress()
            for delta in deltas:
                await emit(delta)
        if not response.complete:  # its end is on the way, and frees the connection for reuse
            with trio.move_on_after(END_OF_BODY_GRACE):
                await response.skip_rest()


class StopFilter:
    """Applies stop sequences for an API that has none, holding back text that may begin one."""

    def __init__(self, sequences: Sequence[str], emit: Emit) -> None:
        self._pattern = re.compile("|".join(re.escape(each) for each in sequences if each))
        self._holdback = max(map(len, sequences)) - 1
        self._emit = emit
        self._held = ""
        self._stopped = False

    async def emit(self, event: TextDelta | ReasoningDelta | Retry) -> None:
        if isinstance(event, Retry):
            self._held, self._stopped = "", False
        if not isinstance(event, TextDelta):
            await self._emit(event)
        elif not self._stopped:
            self._held += event.text
            await self._release(len(self._held) - self._holdback)

    async def end(self, reply: Reply) -> Reply:
        await self._release(len(self._held))
        if not (found := self._pattern.search(reply.text)):
            return reply
        return attrs.evolve(reply, text=reply.text[: found.start()], calls=(), finish="stop")

    async def _release(self, safe_length: int) -> None:
        if (found := self._pattern.search(self._held)) and found.start() < safe_length:
            self._held, self._stopped = self._held[: found.start()], True
        if safe_length > 0 and self._held:
            text, self._held = self._held[:safe_length], self._held[safe_length:]
            await self._emit(TextDelta(text))


class Price:
    """One model's price, from genai-prices' own list. That loads during the first request."""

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
            self._price = await trio.to_thread.run_sync(self._look_up, abandon_on_cancel=True)
        except Exception as error:  # no run fails because a price is missing
            level = logging.WARNING if self._provider.prices else logging.DEBUG
            log.log(level, "%s has no known price: %s", self._model, describe(error))
        finally:
            loaded.set()

    def _look_up(self) -> PriceFunction:
        from genai_prices import Usage, data_snapshot

        name, prices = self._provider.prices, data_snapshot.get_snapshot()
        url = None if name else self._provider.base_url
        vendor, entry = prices.find_provider_model(self._model, None, name, url)
        return lambda tokens: float(entry.calc_price(Usage(**tokens), vendor).total_price)


def _is_hosted(base_url: str) -> bool:
    """Says whether the URL has a public host name, which is how the list knows a provider."""
    url = urlsplit(base_url)
    host = url.hostname or ""
    return url.scheme == "https" and "." in host and not is_ip(host)
