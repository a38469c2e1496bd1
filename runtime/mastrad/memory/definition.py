"""Memory as a user writes it, and as it is once checked."""

from collections.abc import Mapping
from typing import Any, Literal

import attrs

from mastrad.core.convert import Invalid, parse, text_or
from mastrad.core.options import positive
from mastrad.core.problems import Location, Problems, caller
from mastrad.core.schema import Schema
from mastrad.models.catalog import Catalog, check_usable
from mastrad.models.schemas import portable


@attrs.frozen(kw_only=True)
class Memory:
    last_messages: int | None = None
    """A plain window, in place of the whole conversation and its summaries."""
    context_window: int | None = None
    """In tokens. The oldest turns are summarised when the prompt nears it."""
    working_memory: str | type | Mapping[str, Any] | None = None
    """A template, or a schema, for notes that the model keeps up to date."""
    working_memory_scope: Literal["resource", "thread"] = "resource"
    recall: bool = False
    """Looks for what is relevant in the resource's earlier threads."""
    embedder: str | None = None
    """Makes recall go by meaning as well as by words. It turns `recall` on."""
    location: Location = attrs.field(factory=caller, repr=False, eq=False)


@attrs.frozen
class MemorySpec:
    last_messages: int | None = attrs.field(validator=positive)
    context_window: int | None = attrs.field(validator=positive)
    working_memory: str | Schema | None = attrs.field()
    working_memory_scope: Literal["resource", "thread"]
    recall: bool
    embedder: str | None

    @working_memory.validator
    def _check_notes(self, _: object, notes: str | Schema | None) -> None:
        if isinstance(notes, Schema) and not portable(notes.schema)["properties"]:
            raise ValueError("working_memory must be a template, or the schema of an object")


text_or(Schema)


def check_memory(
    memory: object, owner: Location, catalog: Catalog, problems: Problems
) -> MemorySpec | None:
    if memory is None:
        return None
    if not isinstance(memory, Memory):
        message = f"`memory` is a {type(memory).__name__}"
        problems.error(owner, message, fix="Write it as Memory(...).")
        return None
    given, location = attrs.asdict(memory, recurse=False), memory.location
    try:
        spec = parse(MemorySpec, {key: value for key, value in given.items() if key != "location"})
    except Invalid as invalid:
        invalid.report(lambda _: location, problems)
        return None
    if spec.embedder:
        with problems.collect():
            check_usable(spec.embedder, catalog, location, problems)
    return spec
