"""The methods that the socket clients and the in-process library share."""

import abc
from typing import Any, Protocol, Self

import attrs

from mastrad.core.convert import Invalid, load, parse
from mastrad.core.results import Failure, RunResult
from mastrad.core.schema import Schema


class Event(dict[str, Any]):
    """An event as a dict, whose keys can also be read as attributes."""

    def __getattr__(self, key: str) -> Any:
        try:
            return self[key]
        except KeyError:
            raise AttributeError(f"a {self.get('type')} event has no {key!r}") from None


class Exchange(Protocol):
    """One request: its events, and then its result."""

    result: Any

    async def next_event(self) -> dict[str, Any] | None:
        """Waits for the next event. Returns `None` once `result` is set."""

    def close(self) -> None:
        """Abandons the request, if it is still open. That cancels a run."""


@attrs.define
class RunStream:
    """A run's events. When they end, `result` is set. Closing it early cancels the run."""

    _exchange: Exchange
    _output: Schema | None
    result: RunResult | None = None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        if self.result is None:
            if event := await self._exchange.next_event():
                return Event(event)
            self.result = _load_result(self._exchange.result, self._output)
        raise StopAsyncIteration

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        self._exchange.close()

    def __del__(self) -> None:
        self._exchange.close()


class Caller(abc.ABC):
    async def call(self, method: str, /, **params: Any) -> Any:
        """Calls any method, and returns plain data. Raises `MastradError`."""
        exchange = self._exchange(method, params)
        while await exchange.next_event():
            pass
        return exchange.result

    async def run(self, agent: str, input: Any, *, output: Any = None, **params: Any) -> RunResult:
        """Runs an agent. With `output=SomeClass`, the result's `object` is one of those."""
        params, schema = _run_params(agent, input, output, params)
        return _load_result(await self.call("agents.run", **params), schema)

    def stream(self, agent: str, input: Any, *, output: Any = None, **params: Any) -> RunStream:
        params, schema = _run_params(agent, input, output, params)
        return RunStream(self._exchange("agents.run", params | {"stream": True}), schema)

    def stream_call(self, method: str, /, **params: Any) -> RunStream:
        """Streams any other method that follows a run, such as `workflows.run`."""
        streaming = params if method == "runs.attach" else params | {"stream": True}
        return RunStream(self._exchange(method, streaming), None)

    @abc.abstractmethod
    def _exchange(self, method: str, params: dict[str, Any]) -> Exchange: ...


def _run_params(
    agent: str, input: Any, output: Any, params: dict[str, Any]
) -> tuple[dict[str, Any], Schema | None]:
    options = params.get("options") or {}
    source = output or options.get("output_schema")
    if schema := source and parse(Schema, source):
        params["options"] = {**options, "output_schema": schema}
    return {"agent": agent, "input": input, **params}, schema


def _load_result(data: dict[str, Any], output: Schema | None) -> RunResult:
    result = load(RunResult, data)
    if output and result.object is not None:
        try:
            return attrs.evolve(result, object=output.build(result.object))
        except Invalid as invalid:  # by a validator of the class, which a daemon cannot know
            error = Failure("invalid_output", f"the answer does not make that class: {invalid}")
            return attrs.evolve(result, status="failed", object=None, error=error)
    return result
