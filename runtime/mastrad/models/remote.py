"""A model behind HTTP, whichever API it speaks."""

import logging
import re
from collections.abc import Sequence
from urllib.parse import quote

import attrs
import msgspec
import trio

from mastrad.core.events import ReasoningDelta, Retry, TextDelta
from mastrad.core.messages import Reply
from mastrad.models.api import Target, api_of
from mastrad.models.base import Emit, ModelError, ModelRequest, Recovery, StaleReasoning
from mastrad.models.failures import MAX_ERROR, classify
from mastrad.models.history import afresh, unsigned
from mastrad.models.prices import Price
from mastrad.models.stream import Reader
from mastrad.net.http import Connection, HttpError, Pool, Route

log = logging.getLogger(__name__)

LAST_BYTES_GRACE = 0.25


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
        headers, self._secrets = provider.sign(key, self._api.key_header)
        self._head = self._route.post({**self._api.headers, **headers})
        self._price = Price(provider, target.id)

    async def generate(self, request: ModelRequest, emit: Emit) -> Reply:
        self._price.prepare()
        try:
            if self._api.takes_stop or not any(sequences := request.options.stop or ()):
                return await self._ask_with_care(request, emit)
            stops = Stops(sequences, emit)
            return await stops.end(await self._ask_with_care(request, stops.emit))
        except HttpError as error:
            raise model_error(error).without(self._secrets) from None
        except ModelError as error:
            raise error.without(self._secrets) from None

    async def _ask_with_care(self, request: ModelRequest, emit: Emit) -> Reply:
        """A signature is bound to an account and to all that came before, and both can change."""
        reader = self._api.reader(self.name)
        try:
            return await self._ask(request, reader, emit)
        except StaleReasoning as error:
            if (bare := unsigned(request.messages)) == list(request.messages):
                raise
            reason = f"{self.name}: {error.without(self._secrets).message}"
        log.info("%s Asking again without the earlier reasoning.", reason)
        if reader.drafts:
            await emit(Retry(self.name, 0, reason))
        request = attrs.evolve(request, messages=bare)
        return afresh(await self._ask(request, self._api.reader(self.name), emit))

    async def _ask(self, request: ModelRequest, reader: Reader, emit: Emit) -> Reply:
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
            for delta in reader.feed(data):
                await emit(delta)
        if not response.complete:  # its end is on the way, and frees the connection for reuse
            with trio.move_on_after(LAST_BYTES_GRACE):
                await response.skip_rest()


class Stops:
    """Passes deltas on, but for the end of the text, which may yet prove to begin a sequence."""

    def __init__(self, sequences: Sequence[str], emit: Emit) -> None:
        self._pattern = re.compile("|".join(re.escape(each) for each in sequences if each))
        self._doubtful = max(map(len, sequences)) - 1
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
            await self._release(len(self._held) - self._doubtful)

    async def end(self, reply: Reply) -> Reply:
        await self._release(len(self._held))
        if not (found := self._pattern.search(reply.text)):
            return reply
        return attrs.evolve(reply, text=reply.text[: found.start()], calls=(), finish="stop")

    async def _release(self, sure: int) -> None:
        if (found := self._pattern.search(self._held)) and found.start() < sure:
            self._held, self._stopped = self._held[: found.start()], True
        if sure > 0 and self._held:
            text, self._held = self._held[:sure], self._held[sure:]
            await self._emit(TextDelta(text))
