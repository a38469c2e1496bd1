"""Turns texts into unit vectors: through ONNX in this process, or an OpenAI-compatible endpoint."""

import contextlib
import functools
import importlib.util
import itertools
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import attrs
import msgspec
import trio

from mastrad.core.counting import TooManyValues, check_json_values
from mastrad.core.errors import MastradError, describe, require_extra
from mastrad.models.local.fetch import import_hub
from mastrad.models.providers import Provider
from mastrad.models.remote import model_error
from mastrad.models.retry import classify
from mastrad.net.http import HttpError, Pool, Route

BATCH = 32
MAX_TOKENS = 256
TIMEOUT = 30.0
MAX_DIMENSIONS = 20_000


class _Vector(msgspec.Struct):
    embedding: list[float]
    index: int = 0


class _Vectors(msgspec.Struct):
    data: list[_Vector]


@attrs.frozen
class RemoteEmbedder:
    name: str
    provider: Provider
    pool: Pool

    async def embed(self, texts: Sequence[str]) -> list[bytes]:
        require_extra("recall", "numpy", "an embedder")
        path = "/openai/embeddings" if self.provider.api == "gemini" else "/embeddings"
        try:
            route, vectors = Route.to(self.provider.base_url, path), []
            for batch in itertools.batched(texts, BATCH, strict=False):
                with trio.fail_after(TIMEOUT):
                    vectors += await self._request(route, batch)
        except trio.TooSlowError:
            raise _failed(f"no answer within {TIMEOUT:g} s.") from None
        except HttpError as error:
            raise model_error(error) from None
        return vectors

    async def _request(self, route: Route, texts: Sequence[str]) -> list[bytes]:
        headers = self.provider.sign(self.provider.key(), "authorization")
        body = msgspec.json.encode({"model": self.name.partition("/")[2], "input": texts})
        async with self.pool.post(route, route.post(headers), body) as response:
            data = await response.read_some(2**26)
            if response.status != 200:
                raise classify(response.status, response.headers, data)
        try:
            check_json_values(data, len(texts) * MAX_DIMENSIONS)
        except TooManyValues as error:
            raise _failed(f"the answer is too large: {error}. Use a smaller model.") from None
        with contextlib.suppress(ValueError, RecursionError):
            rows = sorted(msgspec.json.decode(data, type=_Vectors).data, key=lambda row: row.index)
            if len(rows) == len(texts):
                return _normalize([row.embedding for row in rows])
        raise _failed("the answer is not one embedding for each text.")


@attrs.frozen
class LocalEmbedder:
    name: str
    root: Path
    _limiter: trio.CapacityLimiter

    async def embed(self, texts: Sequence[str]) -> list[bytes]:
        if sys.version_info >= (3, 15) and not importlib.util.find_spec("onnxruntime"):
            message = "a local embedder needs onnxruntime, which has no build for this Python."
            raise MastradError("missing_extra", f"{message} Use Python 3.14, or a provider's.")
        require_extra("local", "onnxruntime", "the embedded embedder")
        try:
            return await trio.to_thread.run_sync(
                self._embed, texts, limiter=self._limiter, abandon_on_cancel=True
            )
        except Exception as error:  # the hub's, the tokenizer's or ONNX's
            fix = "It must be a repository or a folder with tokenizer.json and onnx/model.onnx."
            raise _failed(f"{describe(error).splitlines()[0]} {fix}") from None

    def _embed(self, texts: Sequence[str]) -> list[bytes]:
        import numpy as np

        tokenizer, session = _load(self.name.partition("/")[2], self.root)
        names, vectors = [each.name for each in session.get_inputs()], []
        for batch in itertools.batched(texts, BATCH, strict=False):
            encoded = tokenizer.encode_batch(list(batch))
            mask = np.array([each.attention_mask for each in encoded], np.int64)
            ids = np.array([each.ids for each in encoded], np.int64)
            inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
            tokens = session.run(None, {name: inputs[name] for name in names})
            vectors += _normalize((tokens[0] * mask[..., None]).sum(axis=1))
        return vectors


@functools.cache
def _load(source: str, root: Path) -> tuple[Any, Any]:
    import onnxruntime
    import tokenizers

    hub = import_hub()

    def file(name: str) -> str:
        if (root / source).is_dir():
            return str(root / source / name)
        cached = hub.try_to_load_from_cache(source, name)
        return cached if isinstance(cached, str) else hub.hf_hub_download(source, name)

    tokenizer = tokenizers.Tokenizer.from_file(file("tokenizer.json"))
    tokenizer.truncation = tokenizers.Truncation(max_length=MAX_TOKENS)
    tokenizer.padding = tokenizers.Padding()
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return tokenizer.compile(), onnxruntime.InferenceSession(file("onnx/model.onnx"), options)


def _normalize(vectors: Any) -> list[bytes]:
    import numpy as np

    matrix = np.asarray(vectors, np.float32)
    lengths = np.maximum(np.linalg.norm(matrix, axis=1, keepdims=True), np.float32(1e-9))
    return [row.tobytes() for row in matrix / lengths]


def _failed(message: str) -> MastradError:
    return MastradError("embedder_failed", message)
