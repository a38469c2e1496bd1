"""A limit on the size of a run's input."""

import attrs

from mastrad.core.messages import Message, Part
from mastrad.processors.definition import Processor, Tripwire

_SIZE = attrs.validators.and_(attrs.validators.instance_of(int), attrs.validators.ge(0))


@attrs.frozen
class LimitInput(Processor):
    """Trips on an input that is larger than this, all of its messages taken together."""

    characters: int = attrs.field(validator=_SIZE)
    attachment_bytes: int = attrs.field(default=0, validator=_SIZE, kw_only=True)

    async def process_input(self, messages: list[Message]) -> None:
        parts = [part for message in messages for part in _parts(message)]
        if (size := sum(len(part.text or "") for part in parts)) > self.characters:
            raise Tripwire(
                f"The input has {size:,} characters, and the limit is {self.characters:,}."
            )
        size = sum(len(each or "") for part in parts for each in (part.data, part.url, part.name))
        if size > self.attachment_bytes:
            raise Tripwire(
                f"The attachments have {size:,} bytes, and the limit is {self.attachment_bytes:,}."
            )


def _parts(message: Message) -> tuple[Part, ...]:
    content = message.content
    return (Part("text", content),) if isinstance(content, str) else content
