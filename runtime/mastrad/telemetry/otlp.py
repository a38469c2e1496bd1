"""Sends the spans of live runs to a collector. The SDK reads the `OTEL_*` variables itself."""

import functools
import logging
import secrets
import time

import trio
from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import SERVICE_NAME, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.id_generator import IdGenerator

from mastrad.core import __version__
from mastrad.core.events import Entry, Finish
from mastrad.core.messages import NO_USAGE
from mastrad.core.secrets import redact
from mastrad.telemetry import conventions
from mastrad.telemetry.spans import ROOT, Fold, Span, trace_id

log = logging.getLogger(__name__)

FLUSH_TIMEOUT = 3.0


class _Ids(IdGenerator):
    run_id = ""

    def generate_trace_id(self) -> int:
        return int(trace_id(self.run_id), 16)

    def generate_span_id(self) -> int:
        return secrets.randbits(64) or 1  # the SDK's would repeat after a tool's `random.seed`


class Exporter:
    """Its provider is not the global one, which is left to the project's own code."""

    def __init__(self, *, content: bool) -> None:
        logging.getLogger("opentelemetry.util.re").addFilter(_hide_header)
        self._content, self._ids = content, _Ids()
        self._provider = TracerProvider(
            resource=_resource(), id_generator=self._ids, shutdown_on_exit=False
        )
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._tracer = self._provider.get_tracer("mastrad", __version__)
        self._runs: dict[str, Fold] = {}
        self._spans: dict[Span, trace.Span] = {}

    def observe(self, run_id: str, job: str, agent: str, entry: Entry) -> None:
        fold = self._runs.pop(run_id, None) or Fold(
            functools.partial(self._start, run_id), self._end
        )
        try:
            fold.add(job, agent, time.time(), entry)
        except Exception:
            log.exception("tracing run %s met a fault", run_id)
        if fold.is_open:
            self._runs[run_id] = fold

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
            conventions.name(span),
            trace.set_span_in_context(parent, Context()),
            trace.SpanKind.CLIENT if span.kind == "model" else trace.SpanKind.INTERNAL,
            {"mastrad.run.id": run_id},
            start_time=int(span.started_at * 1e9),
        )

    def _end(self, span: Span) -> None:
        sent = self._spans.pop(span)
        if not sent.is_recording():
            return
        sent.update_name(conventions.name(span))
        sent.set_attributes(conventions.attributes(span))
        if self._content:
            sent.set_attributes(conventions.content(span))
        if span.error:  # whose message may quote a prompt
            message = redact(span.error.message) if self._content else None
            sent.set_status(trace.StatusCode.ERROR, message)
        assert span.ended_at
        sent.end(int(span.ended_at * 1e9))


def _resource() -> Resource:
    resource = Resource.create()
    if str(resource.attributes[SERVICE_NAME]).startswith("unknown_service"):
        return resource.merge(Resource({SERVICE_NAME: "mastrad"}))
    return resource


def _hide_header(record: logging.LogRecord) -> bool:
    """The SDK quotes a header that it cannot read, and headers hold keys."""
    record.msg, record.args = "an OTLP header was left out. Write each as name=value.", ()
    return True
