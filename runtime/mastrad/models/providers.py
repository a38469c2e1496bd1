"""A model provider's settings, and the built-in providers."""

import functools
import re
from collections.abc import Collection
from typing import Any, Literal
from urllib.parse import urlsplit

import attrs

from mastrad.core import scrubber
from mastrad.core.convert import text_or
from mastrad.core.secrets import EnvRef, check_variable
from mastrad.models.base import ModelError, Recovery

text_or(EnvRef)


def _check_url(_: object, __: object, url: str) -> None:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("base_url must look like https://host/v1")
    if parts.username:
        raise ValueError("base_url must hold no password; name a variable in api_key_env")


def _check_header_name(_: object, __: object, name: str | None) -> None:
    if name is not None and not re.fullmatch(r"[A-Za-z0-9_.-]+", name):
        raise ValueError("a header's name takes letters, digits, `-`, `_` and `.`")
    if name and name.lower() in ("content-length", "transfer-encoding", "accept-encoding"):
        raise ValueError(f"the header {name} cannot be set")


def _check_headers(_: object, __: object, headers: dict[str, str | EnvRef]) -> None:
    for name, value in headers.items():
        _check_header_name(_, __, name)
        if isinstance(value, str) and not _is_header_value(value):
            raise ValueError(f"the header {name} holds a line break or another odd character")


@attrs.frozen
class Provider:
    """A `[providers.<name>]` table. The last three fields are where servers differ."""

    base_url: str = attrs.field(validator=_check_url)
    api_key_env: str | None = attrs.field(
        default=None, validator=lambda _, field, name: check_variable(name, field.name)
    )
    api: Literal["openai-chat", "openai-responses", "anthropic", "gemini"] = "openai-chat"
    api_key_header: str | None = attrs.field(default=None, validator=_check_header_name)
    headers: dict[str, str | EnvRef] = attrs.field(factory=dict, validator=_check_headers)
    prices: str | None = None
    max_tokens_field: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"
    stream_options: bool = True
    response_format: Literal["always", "without-tools", "never"] = "always"

    def key(self) -> str | None:
        return _read(EnvRef(self.api_key_env)) if self.api_key_env else None

    def register_secrets(self) -> None:
        register = functools.partial(scrubber.register, label="key")
        register("base_url", self.base_url)
        if self.api_key_env:
            register("key", EnvRef(self.api_key_env))
        for name, value in self.headers.items():
            register(name, value, secret=isinstance(value, EnvRef))

    def sign(self, key: str | None, usual_header: str) -> dict[str, str]:
        """Returns a request's headers."""
        headers = {}
        if key:
            name = (self.api_key_header or usual_header).lower()
            headers[name] = f"Bearer {key}" if name == "authorization" else key
        for name, given in self.headers.items():
            headers[name.lower()] = given if isinstance(given, str) else _read(given)
        return headers


@attrs.frozen
class Target:
    """The model that a request is for."""

    name: str
    provider: Provider
    all_providers: Collection[str] = ()

    @property
    def id(self) -> str:
        """The name as the provider knows it."""
        return self.name.partition("/")[2]


def _read(ref: EnvRef) -> str:
    if not (value := ref.read()):
        raise missing_key(ref.env)
    if not _is_header_value(value):
        message = f"{ref.env} holds a line break or another odd character. Paste the key again."
        raise ModelError(Recovery.FALL_BACK, message, code="missing_key")
    return value


def _is_header_value(value: str) -> bool:
    return value.isascii() and value.isprintable()


def missing_key(variables: str) -> ModelError:
    message = f"no API key. Set {variables} in the environment, or in the project's .env file."
    return ModelError(Recovery.FALL_BACK, message, code="missing_key")


# How far a provider can enforce an output schema, and where else it differs.
_NO_FORMAT: dict[str, Any] = {"response_format": "never"}
_LIMITED: dict[str, Any] = {"response_format": "without-tools"}
_MISTRAL: dict[str, Any] = _LIMITED | {"stream_options": False}
_OPENAI: dict[str, Any] = {"api": "openai-responses", "max_tokens_field": "max_completion_tokens"}
_GEMINI = "https://generativelanguage.googleapis.com/v1beta"

WELL_KNOWN = {
    "anthropic": Provider("https://api.anthropic.com/v1", "ANTHROPIC_API_KEY", "anthropic"),
    "cerebras": Provider("https://api.cerebras.ai/v1", "CEREBRAS_API_KEY", **_LIMITED),
    "deepinfra": Provider("https://api.deepinfra.com/v1/openai", "DEEPINFRA_API_KEY", **_LIMITED),
    "deepseek": Provider("https://api.deepseek.com/v1", "DEEPSEEK_API_KEY", **_NO_FORMAT),
    "fireworks": Provider("https://api.fireworks.ai/inference/v1", "FIREWORKS_API_KEY", **_LIMITED),
    "google": Provider(_GEMINI, "GEMINI_API_KEY", "gemini"),
    "groq": Provider("https://api.groq.com/openai/v1", "GROQ_API_KEY", **_NO_FORMAT),
    "huggingface": Provider("https://router.huggingface.co/v1", "HF_TOKEN", **_LIMITED),
    "lmstudio": Provider("http://127.0.0.1:1234/v1", **_LIMITED),
    "mistral": Provider("https://api.mistral.ai/v1", "MISTRAL_API_KEY", **_MISTRAL),
    "ollama": Provider("http://127.0.0.1:11434/v1", **_LIMITED),
    "openai": Provider("https://api.openai.com/v1", "OPENAI_API_KEY", **_OPENAI),
    "openrouter": Provider("https://openrouter.ai/api/v1", "OPENROUTER_API_KEY", **_LIMITED),
    "together": Provider("https://api.together.xyz/v1", "TOGETHER_API_KEY", **_LIMITED),
    "vercel": Provider("https://ai-gateway.vercel.sh/v1", "AI_GATEWAY_API_KEY", **_LIMITED),
    "xai": Provider("https://api.x.ai/v1", "XAI_API_KEY"),
}
