"""The msgpack-RPC codec: bytes in, frames out, and no I/O."""

from collections.abc import Iterator
from typing import Any

import attrs
import msgpack

from mastrad.core.convert import pack
from mastrad.core.counting import MAX_VALUES, MsgpackCounter, TooManyValues
from mastrad.core.errors import MastradError
from mastrad.core.schema import Schema

PROTOCOL = 1
EVENT = "run.event"
MAX_FRAME = 32 * 2**20
MAX_ITEMS = 2**24  # msgpack allocates for an array as soon as it has read the length


@attrs.frozen
class Request:
    id: int
    method: str
    params: Any


@attrs.frozen
class Response:
    id: int | None
    error: MastradError | None
    result: Any


@attrs.frozen
class Notification:
    method: str
    params: Any


@attrs.frozen
class Malformed:
    """Valid msgpack that is not a frame. The stream is intact, so it can be answered."""

    id: int | None

    @property
    def error(self) -> MastradError:
        message = "a request is [0, id, method, [params]], where params is one map."
        return MastradError("invalid_request", message)


Frame = Request | Response | Notification | Malformed


def request(id: int, method: str, params: object) -> bytes:
    """Encodes a request. Unlike a result, one that is not plain data is refused."""
    message = 0, id, method, (params,)
    try:
        frame: bytes = msgpack.packb(message, default=_schema, unicode_errors="replace")
    except (TypeError, ValueError, OverflowError) as error:
        raise MastradError("invalid_params", f"params must be plain data: {error}.") from None
    if len(frame) > MAX_FRAME:
        raise _too_large(MAX_FRAME)
    if len(frame) > MAX_VALUES:
        _count(MsgpackCounter(), frame)
    return frame


def response(id: int | None, result: object) -> bytes:
    return pack((1, id, None, result))


def failure(id: int | None, error: MastradError) -> bytes:
    return pack((1, id, (error.code, error.message, error.details), None))


def notification(method: str, params: object) -> bytes:
    return pack((2, method, (params,)))


def _schema(value: object) -> object:
    if not isinstance(value, Schema):
        raise TypeError(f"cannot send {type(value).__name__}")
    return value.schema


def _too_large(limit: int) -> MastradError:
    message = f"a frame may hold {limit // 2**20} MiB at most. Send less at once."
    return MastradError("frame_too_large", message)


def _count(counter: MsgpackCounter, data: bytes | bytearray) -> None:
    try:
        counter.feed(data)
    except TooManyValues as error:
        message = f"the request is too large: {error}. Send less at once, or send it as one string."
        raise MastradError("frame_too_large", message) from None


class Decoder:
    def __init__(self, max_frame: int = MAX_FRAME, *, limit_values: bool = True) -> None:
        self._max_frame = max_frame
        self._counter = MsgpackCounter() if limit_values else None
        self._fed = self._framed = 0
        limits = {"max_buffer_size": 0, "max_array_len": MAX_ITEMS, "max_map_len": MAX_ITEMS}
        self._unpacker = msgpack.Unpacker(read_size=2**14, strict_map_key=False, **limits)

    def feed(self, data: bytes | bytearray) -> Iterator[Frame]:
        """Yields the frames that `data` completes. After a `MastradError` the stream is lost."""
        self._fed += len(data)
        if self._counter:
            _count(self._counter, data)
        try:
            self._unpacker.feed(data)
            for value in self._unpacker:
                self._check_size(end := self._unpacker.tell())
                self._framed = end
                yield _frame(value)
        except (ValueError, TypeError, msgpack.UnpackException) as error:
            cause = str(error) or type(error).__name__
            raise MastradError("undecodable", f"these bytes are not msgpack: {cause}") from None
        self._check_size(self._fed)

    def _check_size(self, end: int) -> None:
        if end - self._framed > self._max_frame:
            raise _too_large(self._max_frame)


def _frame(value: object) -> Frame:
    match value:
        case [2, str() | bytes() as method, list(params)]:
            return Notification(_name(method), params[0] if params else {})
        case [0, int(id), str() | bytes() as method, [dict(params)]]:
            return Request(id, _name(method), params)
        case [0, int(id), str() | bytes() as method, [] | [None] | None]:
            return Request(id, _name(method), {})
        case [0, int(id), str(method)]:
            return Request(id, method, {})
        case [1, int(id), None, result]:
            return Response(id, None, result)
        case [1, int() | None as answered, [str(code), str(message), details, *_], _]:
            return Response(answered, MastradError(code, message, details), None)
        case [0, int(id), *_]:
            return Malformed(id)
        case _:
            return Malformed(None)


def _name(method: str | bytes) -> str:
    return method if isinstance(method, str) else method.decode(errors="replace")
