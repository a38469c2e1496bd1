"""A program in the library form, which tests drive as they do a daemon, through a socket.

Its arguments are the project, the module there that exports `mastra`, and the socket's path. It
uses only the public `app.call` and `app.stream_call`. On SIGTERM it leaves `mastra.open()`.
"""

import contextlib
import importlib
import logging
import signal
import sys

import attrs
import msgpack
import trio

from mastrad import MastradError


async def serve(app, stream):
    sending, frames = trio.StrictFIFOLock(), msgpack.Unpacker()

    async def send(*frame):
        async with sending:
            await stream.send_all(msgpack.packb(frame))

    async def answer(id, method, params):
        try:
            if method == "runs.attach" or params.get("stream"):
                async with app.stream_call(method, **params) as events:
                    async for event in events:
                        await send(2, "run.event", [event])
                result = attrs.asdict(events.result)
            else:
                result = await app.call(method, **params)
        except MastradError as error:
            await send(1, id, [error.code, error.message, {}], None)
        else:
            await send(1, id, None, result)

    with contextlib.closing(stream.socket):
        try:
            async with trio.open_nursery() as requests:
                async for data in stream:
                    frames.feed(data)
                    for _, id, method, (params,) in frames:
                        requests.start_soon(answer, id, method, params)
                requests.cancel_scope.cancel()
        except* trio.BrokenResourceError:
            pass  # the client has gone


async def main(root, module, path):
    sys.path.insert(0, root)
    mastra = importlib.import_module(module).mastra

    async def accept(listener):
        while True:
            connections.start_soon(serve, app, await listener.accept())

    with (
        trio.open_signal_receiver(signal.SIGTERM) as signals,
        trio.socket.socket(trio.socket.AF_UNIX) as socket,
    ):
        async with mastra.open(root) as app, trio.open_nursery() as connections:
            await socket.bind(path)
            socket.listen(128)
            connections.start_soon(accept, trio.SocketListener(socket))
            await anext(signals)
            connections.cancel_scope.cancel()


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO)
    trio.run(main, *sys.argv[1:])
