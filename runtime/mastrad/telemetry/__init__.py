"""Traces. OpenTelemetry is imported only if the environment asks for it."""

import contextlib
import logging
import os
from collections.abc import AsyncIterator, Callable

from mastrad.core.errors import MastradError, describe, require_extra
from mastrad.core.events import Entry

log = logging.getLogger(__name__)

Observer = Callable[[str, str, str, Entry], None]
"""Takes a run's id, a job, an agent's path and an entry. It neither blocks nor raises."""


@contextlib.asynccontextmanager
async def open_telemetry() -> AsyncIterator[Observer | None]:
    """Yields `None` if tracing is off. A fault in its settings is logged, and stops no run."""
    async with contextlib.AsyncExitStack() as stack:
        observe = None
        try:
            if _is_enabled():
                for module in "opentelemetry", "opentelemetry.sdk", "opentelemetry.exporter":
                    require_extra("otel", module, "tracing")
                from mastrad.telemetry.otlp import Exporter

                capture = _setting("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT")
                exporter = Exporter(content=capture in ("true", "span_only", "span_and_event"))
                stack.push_async_callback(exporter.aclose)
                observe = exporter.observe
        except (MastradError, ImportError, ValueError, OSError) as error:
            log.error("no traces will be sent: %s", describe(error))
        yield observe


def _is_enabled() -> bool:
    exporter = _setting("OTEL_TRACES_EXPORTER")
    if _setting("OTEL_SDK_DISABLED") == "true" or exporter == "none":
        return False
    if not (exporter or _otlp_setting("ENDPOINT")):
        return False
    if exporter not in ("", "otlp"):
        message = f"OTEL_TRACES_EXPORTER is {exporter!r}. Set it to otlp or none."
        raise MastradError("invalid_config", message)
    if (protocol := _otlp_setting("PROTOCOL")) not in ("", "http/protobuf"):
        fix = "Set OTEL_EXPORTER_OTLP_TRACES_PROTOCOL to http/protobuf"
        fix += ", and use the collector's HTTP port, which is usually 4318."
        raise MastradError("invalid_config", f"the OTLP protocol is {protocol!r}. {fix}")
    return True


def _otlp_setting(name: str) -> str:
    return _setting(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or _setting(f"OTEL_EXPORTER_OTLP_{name}")


def _setting(name: str) -> str:
    return os.environ.get(name, "").strip().lower()
