"""The options of a run."""

from typing import Any, Self

import attrs

from mastrad.core.convert import JsonObject
from mastrad.core.schema import Schema

MAX_NAME = 256


def short_name(_: object, field: attrs.Attribute[Any], value: str | None) -> None:
    if value is not None and not 0 < len(value) <= MAX_NAME:
        raise ValueError(f"{field.name} must have 1 to {MAX_NAME} characters")


def positive(_: object, field: attrs.Attribute[Any], value: float | None) -> None:
    if value is not None and not (isinstance(value, int | float) and value > 0):
        raise ValueError(f"{field.name} must be a number greater than 0")


@attrs.frozen
class RunOptions:
    """Null leaves an option to the agent's defaults, and then to the provider's."""

    max_steps: int | None = attrs.field(default=None, validator=positive)
    tool_choice: str | None = None
    active_tools: tuple[str, ...] | None = None
    output_schema: Schema | None = None
    temperature: float | None = None
    top_p: float | None = None
    max_output_tokens: int | None = attrs.field(default=None, validator=positive)
    stop: tuple[str, ...] | None = None
    timeout: float | None = attrs.field(default=None, validator=positive)
    max_total_tokens: int | None = attrs.field(default=None, validator=positive)
    provider_options: JsonObject | None = None

    def overridden_by(self, other: Self | None) -> Self:
        if other is None:
            return self
        given = attrs.asdict(other, recurse=False, filter=lambda _, value: value is not None)
        return attrs.evolve(self, **given)
