"""The tools that a stored agent may choose: the project's own, with the options that it set."""

import collections
from collections.abc import Mapping

import attrs

from mastrad.agent.definition import tools_by_key
from mastrad.core.convert import Invalid
from mastrad.core.errors import suggest
from mastrad.project.project import Project


@attrs.frozen
class Offer:
    name: str
    function: object
    description: str


class ToolCatalog:
    """A tool's full id is `<agent>/<name>`, or its name if `Mastra(tools=...)` has it.

    A name will do while it means one function. Full ids are what is saved, so that another tool
    of that name, which may need no approval, never takes its place.
    """

    def __init__(self, project: Project) -> None:
        offers = {
            name: Offer(name, tool.function, tool.spec.description)
            for name, tool in project.base.tools.items()
        }
        for agent in project.definitions.all_agents:
            if not callable(agent.tools):  # a function may be keeping them from some users
                functions = tools_by_key(agent.definition.tools) or {}
                for name in filter(functions.__contains__, agent.tools):
                    offer = Offer(name, functions[name], agent.tools[name].spec.description)
                    offers[f"{agent.path}/{name}"] = offer
        self.offers: Mapping[str, Offer] = offers
        self._by_name = collections.defaultdict[str, list[str]](list)
        for id, offer in offers.items():
            self._by_name[offer.name].append(id)

    def choices(self) -> dict[str, Offer]:
        """Lists the tools, each under its shortest id."""
        return dict(sorted({self.shorten(id): each for id, each in self.offers.items()}.items()))

    def shorten(self, id: str) -> str:
        if not (offer := self.offers.get(id)):
            return id
        return offer.name if self.offers.get(self._full_id(offer.name) or "") == offer else id

    def lengthen(self, id: str) -> str:
        return self._full_id(id) or id

    def find(self, id: str) -> Offer:
        """Finds a tool by its full id. Raises `Invalid`."""
        if offer := self.offers.get(id):
            return offer
        if ids := self._by_name.get(id):
            fault = f"{id!r} does not say which tool is meant"
            raise Invalid([((), fault, f"Choose from: {', '.join(ids)}.")])
        fault = f"the project has no tool {id[:100]!r}"
        raise Invalid([((), fault, suggest(id, self.choices()))])

    def _full_id(self, name: str) -> str | None:
        if name in self.offers:
            return name
        ids = self._by_name.get(name, ())
        return ids[0] if ids and all(self.offers[id] == self.offers[ids[0]] for id in ids) else None
