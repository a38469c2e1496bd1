"""Every method of the table as `POST /rpc/<method>`, and the OpenAPI document for them."""

import functools
import inspect
import json
from typing import Any

import attrs

from mastrad.api.table import Method, methods
from mastrad.core import __version__
from mastrad.core.schema import JsonSchema, Schema
from mastrad.web.exchange import Data, Exchange, route

ALWAYS_STREAMS = "runs.attach"

_SCHEMAS = "#/components/schemas/"
_TEXT = {"type": "string"}
_FIELDS = {"code": _TEXT, "message": _TEXT, "details": {}}
_FAILURE = {"type": "object", "required": ["code", "message"], "properties": _FIELDS}
_ERROR = {"type": "object", "required": ["error"], "properties": {"error": _FAILURE}}
_EVENTS = _TEXT | {"description": "Events named `run.event`, then one `result` or `error`."}


@functools.cache
def document() -> Data:
    schemas = {"Error": _ERROR}
    table = sorted(methods().items())
    paths = {f"/rpc/{name}": {"post": _operation(name, each, schemas)} for name, each in table}
    schemes = {"token": {"type": "http", "scheme": "bearer"}}
    return {
        "openapi": "3.1.0",
        "info": {"title": "mastrad", "version": __version__},
        "security": [{"token": []}],
        "paths": paths,
        "components": {"schemas": schemas, "securitySchemes": schemes},
    }


def _operation(name: str, method: Method, schemas: dict[str, JsonSchema]) -> Data:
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


def _json(schema: JsonSchema) -> Data:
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


ROUTES = [route("POST", "/rpc/{method}", call), route("GET", "/openapi.json", describe)]
