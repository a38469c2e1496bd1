"""Turns an error into an HTTP status and body."""

from typing import Any

from mastrad.core.errors import MastradError

_STATUSES = {
    401: ("unauthorized",),
    403: ("forbidden", "read_only"),
    404: ("not_found",),
    405: ("not_allowed",),
    408: ("too_slow",),
    409: ("exists", "taken", "busy", "elsewhere"),
    413: ("too_large",),
    429: ("overloaded",),
    500: ("internal_error", "crashed", "failed"),
    503: ("restarting", "shutting_down", "unavailable", "stopped"),
}


class RunError(MastradError):
    """A run began, and gave no answer. Its tools may have had their effect."""

    @classmethod
    def of(cls, result: dict[str, Any]) -> RunError:
        run_id, status = result["run_id"], result["status"]
        error = result["error"] or {"code": status, "message": f"run {run_id} was {status}."}
        return cls(error["code"], error["message"], {"run_id": run_id})


def unsupported(what: str, fix: str) -> MastradError:
    return MastradError("unsupported", f"mastrad does not support {what}. {fix}")


def status_of(error: MastradError) -> int:
    """Chooses a status by the code's suffix, so that a new `…_not_found` needs no entry."""
    if isinstance(error, RunError):
        return 424  # SDKs repeat a request that got a 5xx, and would run the tools again
    return next((status for status, ends in _STATUSES.items() if error.code.endswith(ends)), 400)


def _fields_of(error: MastradError) -> dict[str, Any]:
    return {"code": error.code, "message": error.message, "details": error.details}


def error_body(path: str, error: MastradError) -> dict[str, Any]:
    """Formats an error as the clients of that path expect it."""
    if path.startswith("/api/"):
        return {"error": error.message, "code": error.code}
    if path.startswith("/v1/"):
        is_clients = status_of(error) < 500 and not isinstance(error, RunError)
        kind = "invalid_request_error" if is_clients else "server_error"
        return {"error": _fields_of(error) | {"type": kind, "param": None}}
    return {"error": _fields_of(error)}


def error_event(path: str, error: MastradError) -> tuple[dict[str, Any], bytes]:
    """Returns the data and the name of the event that ends a stream with an error."""
    if path.startswith("/api/"):
        return {"type": "error", "payload": {"error": _fields_of(error)}}, b""
    if path.startswith("/v1/"):
        return error_body(path, error), b""
    return _fields_of(error), b"error"
