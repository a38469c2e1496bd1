"""Calls a user's function on the right thread or loop, and makes its result safe to store."""

import inspect
from collections.abc import Callable
from typing import Any

import msgspec
import trio

from mastrad.core.attachments import Attachment, too_much
from mastrad.core.convert import check_json, pack, unpack
from mastrad.core.errors import MastradError, describe, leaves
from mastrad.core.messages import Part
from mastrad.tools.definition import Backend
from mastrad.tools.threads import Slot, ThreadPool

MAX_RESULT = 1_000_000  # characters of text, or bytes of any other value

_SIGNS_OF_ASYNCIO = ("no running event loop", "no current event loop", "unrecognized yield message")


class UserCodeError(MastradError):
    def __init__(self, message: str) -> None:
        super().__init__("user_code_failed", message)


def needs_asyncio(message: str) -> bool:
    return any(sign in message for sign in _SIGNS_OF_ASYNCIO)


# Protected, so that a real Ctrl-C goes to the main task, and what is caught here is the user's own.
@trio.lowlevel.enable_ki_protection
async def invoke(
    call: Callable[[], Any], threads: ThreadPool | Slot, backend: Backend = "trio"
) -> Any:
    """Returns what `call` does. Any failure but cancellation becomes a `UserCodeError`."""
    try:
        value = call() if inspect.iscoroutinefunction(call) else await threads.run(call)
        if not inspect.isawaitable(value):
            return value
        if backend == "trio":
            return await value
        from mastrad.tools.asyncio_loop import await_on_asyncio

        return await await_on_asyncio(value)
    except BaseException as error:
        if all(isinstance(leaf, trio.Cancelled) for leaf in leaves(error)):
            raise
        await trio.lowlevel.checkpoint_if_cancelled()
        message = describe(error)
        if backend == "trio" and needs_asyncio(message):
            fix = 'If it is a tool, mark it with @tool(backend="asyncio").'
            message = f"this function uses asyncio, but mastrad runs it on trio. {fix}"
        raise UserCodeError(message) from error


def plain(value: object, attached: list[Part] | None = None) -> Any:
    """Converts `value` to JSON data of a bounded size. Its attachments move to `attached`."""
    if isinstance(value, bytes | bytearray):
        value = value.decode(errors="replace")
    if isinstance(value, str):
        return unpack(pack(_truncate(value)))
    try:
        data = msgspec.to_builtins(
            value, enc_hook=lambda other: _encode_other(other, attached), str_keys=True
        )
        check_json(data)
        packed = pack(data)
    except BaseException as error:  # a cycle, an odd key, or a `__str__` that raises
        message = f"the tool ran, but its result is not JSON: {describe(error)}"
        raise UserCodeError(message) from error
    if attached and (fault := too_much(attached)):
        raise UserCodeError(f"the tool ran, but {fault}")
    data = unpack(packed)
    return data if len(packed) <= MAX_RESULT else _truncate(msgspec.json.encode(data).decode())


def _truncate(text: str) -> str:
    extra = len(text) - MAX_RESULT
    return f"{text[:MAX_RESULT]}\n[{extra} more characters were cut]" if extra > 0 else text


def _encode_other(value: Any, attached: list[Part] | None) -> Any:
    if isinstance(value, Attachment) and attached is not None:
        attached.append(value.part)
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    return value.tolist() if hasattr(value, "tolist") else str(value)
