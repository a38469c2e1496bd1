"""Every method of the table as `POST /rpc/<method>`, and the OpenAPI document for them."""

import functools
import inspect
import json
from typing import Any

import attrs
from starlette.routing import Route

from mastrad.api.table import Method, methods
from mastrad.core import __version__
from mastrad.core.schema import JsonSchema, Schema
from mastrad.web.exchange import Endpoint, Exchange

ALWAYS_STREAMS = "runs.attach"

_SCHEMAS = "#/components/schemas/"
_TEXT = {"type": "string"}
_ERROR = {
    "type": "object",
    "required": ["error"],
    "properties": {
        "error": {
            "type": "object",
            "required": ["code", "message"],
            "properties": {"code": _TEXT, "message": _TEXT, "details": {}},
        }
    },
}
_EVENTS = _TEXT | {"description": "Events named `run.event`, then one `result` or `error`."}


@functools.cache
def document() -> dict[str, Any]:
    schemas = {"Error": _ERROR}
    paths = {
        f"/rpc/{name}": {"post": _operation(name, method, schemas)}
        for name, method in sorted(methods().items())
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "mastrad", "version": __version__},
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "schemas": schemas,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _operation(name: str, method: Method, schemas: dict[str, JsonSchema]) -> dict[str, Any]:
    params = _schema(method.params, schemas)
    returned = inspect.get_annotations(method.handler)["return"]
    result = _schema(type(None) if returned is None else returned, schemas)
    if attrs.has(returned):  # named, so that generated clients share one class for it
        schemas[returned.__name__], result = result, {"$ref": _SCHEMAS + returned.__name__}
    content = {} if name == ALWAYS_STREAMS else _json(result)
    if name == ALWAYS_STREAMS or "stream" in params["properties"]:
        content["text/event-stream"] = {"schema": _EVENTS}
    return {
        "operationId": name,
        "tags": [name.partition(".")[0]],
        "description": method.description,
        "requestBody": {"required": bool(params.get("required")), "content": _json(params)},
        "responses": {
            "200": {"description": "The result.", "content": content},
            "default": {"description": "An error.", "content": _json({"$ref": f"{_SCHEMAS}Error"})},
        },
    }


def _schema(cls: Any, schemas: dict[str, JsonSchema]) -> JsonSchema:
    """Builds a type's schema, moving recursive definitions to `schemas`, as OpenAPI requires."""
    schema: JsonSchema = json.loads(json.dumps(Schema.of(cls).schema).replace("#/$defs/", _SCHEMAS))
    schemas.update(schema.pop("$defs", {}))
    return schema


def _json(schema: JsonSchema) -> dict[str, Any]:
    return {"application/json": {"schema": schema}}


async def call(exchange: Exchange) -> Any:
    method, params = exchange.path["method"], exchange.body
    if params.get("stream") is not True and method != ALWAYS_STREAMS:
        return await exchange.call(method, params)
    exchange.begin_stream()
    result = await exchange.call(method, params, lambda event: exchange.emit(event, b"run.event"))
    exchange.emit(result, b"result")
    return None


async def describe(exchange: Exchange) -> Any:
    return document()


ROUTES = [
    Route("/rpc/{method}", Endpoint(call), methods=["POST"]),
    Route("/openapi.json", Endpoint(describe), methods=["GET"]),
]
