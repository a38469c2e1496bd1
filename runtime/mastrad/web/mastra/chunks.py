"""Converts a run's events to Mastra's chunks, and its result to Mastra's, with no I/O."""

from collections.abc import Callable
from typing import Any

import attrs

from mastrad.web.errors import RunError

Data = dict[str, Any]

_FINISH_REASONS = {"stop": "stop", "refusal": "content-filter", "tripwire": "tripwire"}
_RESUME_SCHEMA = '{"type":"object","properties":{"approved":{"type":"boolean"}}}'


@attrs.define
class _Step:
    text: list[str] = attrs.Factory(list)
    reasoning: list[str] = attrs.Factory(list)
    calls: list[Data] = attrs.Factory(list)
    results: list[Data] = attrs.Factory(list)
    usage: Data | None = None

    def describe(self) -> Data:
        return {
            "text": "".join(self.text),
            "reasoningText": "".join(self.reasoning),
            "toolCalls": self.calls,
            "toolResults": self.results,
            "usage": self.usage,
        }


@attrs.define
class Chunks:
    """Converts one run. A sub-agent appears only as its call, its approvals and its answer."""

    _emit: Callable[[Data], None]
    _run_id: str = ""
    _steps: list[_Step] = attrs.Factory(list)
    _args: Data = attrs.Factory(dict)
    _block: tuple[str, str] | None = None
    """The kind and the id of the text or reasoning that is under way."""
    _tripwire: Data | None = None

    def on_event(self, event: Data) -> None:
        if "/" in event["agent"]:
            return
        self._run_id, kind = event["run_id"], event["type"]
        if kind in ("text-delta", "reasoning-delta"):
            self._on_delta(kind.removesuffix("-delta"), event)
            return
        self._end_block()
        match kind:
            case "start":
                self._chunk("start", {"id": event["agent"]})
            case "step-start":
                self._begin_step()
            case "retry" if self._step.text or self._step.reasoning:
                self._steps.pop()
                self._chunk("step-finish", _finish_payload("retry", {"usage": {}}, continued=True))
                self._begin_step()
            case "step-finish":
                step = self._step
                step.usage, more = _usage(event["usage"]), bool(step.calls or step.results)
                reason = "tool-calls" if more else "stop"
                self._chunk("step-finish", _finish_payload(reason, step.describe(), continued=more))
            case "tripwire" if not event["retry"]:
                self._tripwire = {"reason": event["reason"], "processorId": event["processor"]}
                self._chunk("tripwire", self._tripwire)
            case "tool-call" | "tool-output" | "tool-result":
                self._on_tool_event(event)

    def end(self, result: Data) -> None:
        self._run_id = result["run_id"]
        self._end_block()
        if result["status"] == "suspended":
            for approval in result["approvals"]:
                self._chunk("tool-call-approval", waiting_call(approval))
        elif result["status"] == "cancelled":
            self._chunk("abort", {})
        elif result["status"] != "completed":
            raise RunError.of(result)
        else:
            if result["object"] is not None:
                for kind in "object", "object-result":
                    self._emit(self._envelope(kind) | {"object": result["object"]})
            output = {"text": result["text"], "usage": _usage(result["usage"])}
            self._chunk("finish", _finish_payload(_reason(result), output, continued=False))

    def summarize(self, result: Data) -> Data:
        """Builds the response of `generate`."""
        if result["status"] not in ("completed", "suspended"):
            raise RunError.of(result)
        steps, usage = self._steps, _usage(result["usage"])
        summary = {
            "runId": result["run_id"],
            "text": result["text"],
            "finishReason": "suspended" if result["approvals"] else _reason(result),
            "usage": usage,
            "totalUsage": usage,
            "steps": [step.describe() for step in steps],
            "toolCalls": [call for step in steps for call in step.calls],
            "toolResults": [each for step in steps for each in step.results],
            "reasoningText": "".join(piece for step in steps for piece in step.reasoning),
            "response": {"id": result["run_id"], "modelId": result["model"]},
        }
        if result["object"] is not None:
            summary["object"] = result["object"]
        if result["approvals"]:
            summary["suspendPayload"] = waiting_call(result["approvals"][0])
        if result["finish_reason"] == "tripwire":
            summary["tripwire"] = self._tripwire
        return summary

    @property
    def _step(self) -> _Step:
        if not self._steps:  # a run that goes on after an approval does so in mid-step
            self._steps.append(_Step())
        return self._steps[-1]

    def _begin_step(self) -> None:
        self._steps.append(_Step())
        self._chunk("step-start", {"messageId": self._run_id, "request": {}, "warnings": []})

    def _on_delta(self, kind: str, event: Data) -> None:
        if not self._block or self._block[0] != kind:
            self._end_block()
            self._block = kind, f"{kind}-{event['seq']}"
            self._chunk(f"{kind}-start", {"id": self._block[1]})
        (self._step.text if kind == "text" else self._step.reasoning).append(event["text"])
        self._chunk(event["type"], {"id": self._block[1], "text": event["text"]})

    def _end_block(self) -> None:
        if self._block:
            self._chunk(f"{self._block[0]}-end", {"id": self._block[1]})
            self._block = None

    def _on_tool_event(self, event: Data) -> None:
        id, kind = event["call_id"], event["type"]
        call = {"toolCallId": id, "toolName": event["tool"]}
        if kind == "tool-output":
            self._chunk(kind, call | {"output": event["text"]})
        elif kind == "tool-call":
            self._args[id] = event["args"]
            self._step.calls.append(self._chunk(kind, call | {"args": event["args"]}))
        else:
            call["args"] = self._args.pop(id, None)
            if event["is_error"]:
                self._chunk("tool-error", call | {"error": {"message": event["result"]}})
            else:
                self._step.results.append(self._chunk(kind, call | {"result": event["result"]}))

    def _chunk(self, kind: str, payload: Data) -> Data:
        self._emit(chunk := self._envelope(kind) | {"payload": payload})
        return chunk

    def _envelope(self, kind: str) -> Data:
        return {"type": kind, "runId": self._run_id, "from": "AGENT"}


def approval_id(call_id: str, run_id: str) -> str:
    """Builds our approval id from the two ids by which Mastra names an approval."""
    return f"{call_id}-{run_id}"


def waiting_call(approval: Data) -> Data:
    return {
        "toolCallId": approval["approval_id"].partition("-")[0],
        "toolName": approval["tool"],
        "args": approval["args"],
        "resumeSchema": _RESUME_SCHEMA,
    }


def _reason(result: Data) -> str:
    return _FINISH_REASONS.get(result["finish_reason"], "length")


def _finish_payload(reason: str, output: Data, *, continued: bool) -> Data:
    return {
        "stepResult": {"reason": reason, "isContinued": continued},
        "output": output,
        "metadata": {},
    }


def _usage(usage: Data) -> Data:
    return {
        "inputTokens": usage["input_tokens"],
        "outputTokens": usage["output_tokens"],
        "totalTokens": usage["input_tokens"] + usage["output_tokens"],
        "cachedInputTokens": usage["cached_input_tokens"],
        "reasoningTokens": usage["reasoning_tokens"],
    }
