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
from mastrad.models.history import mark_unsigned, strip_signatures
from mastrad.models.prices import Price
from mastrad.models.stream import Reader
from mastrad.net.http import Connection, HttpError, Pool, Route

log = logging.getLogger(__name__)

END_OF_BODY_GRACE = 0.25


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
                return await self._request_with_recovery(request, emit)
            stops = StopFilter(sequences, emit)
            return await stops.end(await self._request_with_recovery(request, stops.emit))
        except HttpError as error:
            raise model_error(error).without(self._secrets) from None
        except ModelError as error:
            raise error.without(self._secrets) from None

    async def _request_with_recovery(self, request: ModelRequest, emit: Emit) -> Reply:
        """Sends the request, and again without signatures if the provider finds them stale.

        A signature is bound to an account and to the messages before it, and both can change.
        """
        reader = self._api.reader(self.name)
        try:
            return await self._request(request, reader, emit)
        except StaleReasoning as error:
            if (messages := strip_signatures(request.messages)) == list(request.messages):
                raise
            reason = f"{self.name}: {error.without(self._secrets).message}"
        log.info("%s Asking again without the earlier reasoning.", reason)
        if reader.drafts:
            await emit(Retry(self.name, 0, reason))
        request = attrs.evolve(request, messages=messages)
        return mark_unsigned(await self._request(request, self._api.reader(self.name), emit))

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
            for delta in reader.feed(data):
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
