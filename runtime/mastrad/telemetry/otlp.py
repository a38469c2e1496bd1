"""Exports the spans of live runs, in OpenTelemetry's GenAI semantic conventions.

The SDK reads the `OTEL_*` variables itself.
"""

import contextlib
import json
import logging
import secrets
import time
from functools import partial
from typing import Any

import trio
from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import SERVICE_NAME, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.id_generator import IdGenerator

from mastrad.core import __version__
from mastrad.core.convert import Invalid, parse_json
from mastrad.core.errors import log_fault
from mastrad.core.events import Entry, Finish
from mastrad.core.messages import NO_USAGE, AnyMessage, Call, Message, Part, Reply, ToolResult
from mastrad.core.scrubber import scrub
from mastrad.telemetry.spans import ROOT, Span, SpanBuilder, trace_id

log = logging.getLogger(__name__)

FLUSH_TIMEOUT = 3.0

_OPERATIONS = {"agent": "invoke_agent", "model": "chat", "tool": "execute_tool"}
_PROVIDERS = {"google": "gcp.gemini", "mistral": "mistral_ai", "xai": "x_ai"}


class _Ids(IdGenerator):
    run_id = ""

    def generate_trace_id(self) -> int:
        return int(trace_id(self.run_id), 16)

    def generate_span_id(self) -> int:
        return secrets.randbits(64) or 1  # the SDK's would repeat after a tool's `random.seed`


class Exporter:
    """Exports through its own provider, leaving the global one to the project's code."""

    def __init__(self, *, content: bool) -> None:
        logging.getLogger("opentelemetry.util.re").addFilter(_hide_header)
        self._content, self._ids, resource = content, _Ids(), Resource.create()
        if str(resource.attributes[SERVICE_NAME]).startswith("unknown_service"):
            resource = resource.merge(Resource({SERVICE_NAME: "mastrad"}))
        self._provider = TracerProvider(
            resource=resource, id_generator=self._ids, shutdown_on_exit=False
        )
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._tracer = self._provider.get_tracer("mastrad", __version__)
        self._runs: dict[str, SpanBuilder] = {}
        self._spans: dict[Span, trace.Span] = {}

    def observe(self, run_id: str, job: str, agent: str, entry: Entry) -> None:
        start = partial(self._start, run_id)
        builder = self._runs.pop(run_id, None) or SpanBuilder(start, self._end)
        try:
            builder.add(job, agent, time.time(), entry)
        except Exception as error:
            log_fault(log, f"the tracing of run {run_id}", error)
        if builder.is_open:
            self._runs[run_id] = builder

    async def aclose(self) -> None:
        for run_id in list(self._runs):
            self.observe(run_id, ROOT, "", Finish("interrupted", None, NO_USAGE))
        # The SDK takes no deadline here, and would go on trying a collector that is down.
        with trio.move_on_after(FLUSH_TIMEOUT, shield=True) as flush:
            await trio.to_thread.run_sync(self._provider.shutdown, abandon_on_cancel=True)
        if flush.cancelled_caught:
            log.warning("the last spans were not sent. Check OTEL_EXPORTER_OTLP_ENDPOINT.")

    def _start(self, run_id: str, span: Span) -> None:
        self._ids.run_id = run_id
        parent = self._spans[span.parent] if span.parent else trace.INVALID_SPAN
        self._spans[span] = self._tracer.start_span(
            _span_name(span),
            trace.set_span_in_context(parent, Context()),
            trace.SpanKind.CLIENT if span.kind == "model" else trace.SpanKind.INTERNAL,
            {"mastrad.run.id": run_id},
            start_time=int(span.started_at * 1e9),
        )

    def _end(self, span: Span) -> None:
        otel_span = self._spans.pop(span)
        if not otel_span.is_recording():
            return
        otel_span.update_name(_span_name(span))
        otel_span.set_attributes(_attributes(span))
        if self._content:
            otel_span.set_attributes(_content(span))
        if span.error:  # whose message may quote a prompt
            message = scrub(span.error.message) if self._content else None
            otel_span.set_status(trace.StatusCode.ERROR, message)
        assert span.ended_at
        otel_span.end(int(span.ended_at * 1e9))


def _hide_header(record: logging.LogRecord) -> bool:
    """Replaces the SDK's log line about a bad header, which would quote any key in it."""
    record.msg, record.args = "an OTLP header was left out. Write each as name=value.", ()
    return True


def _span_name(span: Span) -> str:
    subject = _split(span.name)[1] if span.kind == "model" else span.name
    return f"{_OPERATIONS[span.kind]} {subject}".rstrip()


def _attributes(span: Span) -> dict[str, Any]:
    """Returns the span's attributes, without prompts, replies or arguments."""
    attributes: dict[str, Any] = {
        "gen_ai.operation.name": _OPERATIONS[span.kind],
        "gen_ai.agent.name": span.agent.rpartition("/")[2],
        "mastrad.agent.path": span.agent,
        "mastrad.status": span.status,
        "gen_ai.request.stream": span.kind == "model",
        "error.type": span.error and span.error.code,
    }
    if span.kind == "tool":
        attributes["gen_ai.tool.name"] = span.name
        attributes["gen_ai.tool.type"] = "function"
        attributes["gen_ai.tool.call.id"] = span.call_id
    model = span.output.model if isinstance(span.output, Reply) else span.name
    if span.kind == "model" or isinstance(span.output, Reply):
        attributes["gen_ai.provider.name"], attributes["gen_ai.request.model"] = _split(model)
    if span.kind != "tool":
        attributes["gen_ai.response.finish_reasons"] = span.finish_reason and [span.finish_reason]
        attributes["gen_ai.usage.input_tokens"] = span.spent.usage.input_tokens
        attributes["gen_ai.usage.output_tokens"] = span.spent.usage.output_tokens
        attributes["gen_ai.usage.cache_read.input_tokens"] = span.spent.usage.cached_input_tokens
        attributes["gen_ai.usage.reasoning.output_tokens"] = span.spent.usage.reasoning_tokens
    return {key: value for key, value in attributes.items() if value}


def _content(span: Span) -> dict[str, str]:
    """Returns the span's prompts, replies and arguments as JSON, with secrets masked."""
    attributes: dict[str, Any] = {"gen_ai.tool.call.arguments": span.args}
    if span.input:
        attributes["gen_ai.input.messages"] = [_message(message) for message in span.input]
    if isinstance(span.output, Reply):
        finish = {"finish_reason": span.finish_reason or span.status}
        attributes["gen_ai.output.messages"] = [_message(span.output) | finish]
    elif span.output and not span.output.is_error:
        attributes["gen_ai.tool.call.result"] = span.output.result
    given = {key: value for key, value in attributes.items() if value is not None}
    return {key: scrub(json.dumps(value, default=str)) for key, value in given.items()}


def _split(name: str) -> tuple[str, str]:
    provider, _, model = name.partition("/")
    return _PROVIDERS.get(provider, provider), model or provider


def _message(message: AnyMessage) -> dict[str, Any]:
    match message:
        case Message(content=content):
            given = [Part("text", content)] if isinstance(content, str) else content
            return {"role": message.role, "parts": [*map(_part, given)]}
        case ToolResult():
            part = {"type": "tool_call_response", "id": message.call_id, "response": message.result}
            return {"role": "tool", "parts": [part]}
    texts = {"reasoning": message.reasoning, "text": message.text}
    parts = [{"type": kind, "content": text} for kind, text in texts.items() if text]
    return {"role": "assistant", "parts": [*parts, *map(_call, message.calls)]}


def _part(part: Part) -> dict[str, Any]:
    if part.type == "text":
        return {"type": "text", "content": part.text}
    return {"type": part.type, "mime_type": part.media_type}  # bytes are large, and URLs are signed


def _call(call: Call) -> dict[str, Any]:
    arguments = call.arguments
    with contextlib.suppress(Invalid):
        arguments = parse_json(arguments)
    return {"type": "tool_call", "id": call.id, "name": call.tool, "arguments": arguments}
