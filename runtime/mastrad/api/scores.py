"""The `scores.*` methods."""

from typing import Any

import attrs

from mastrad.api.agents import RunParams, run_agent
from mastrad.api.params import PAGE_SIZE, POSITION
from mastrad.api.table import method
from mastrad.core.convert import JsonObject, converter
from mastrad.core.errors import MastradError
from mastrad.core.events import Sink
from mastrad.core.ids import new_run_id
from mastrad.core.messages import Message
from mastrad.core.options import short_name
from mastrad.runs.signals import cancel
from mastrad.runtime import Runtime
from mastrad.store.paging import Page


@attrs.frozen
class ListParams:
    run_id: str | None = None
    agent: str | None = None
    scorer: str | None = None
    limit: int = attrs.field(default=100, validator=PAGE_SIZE)
    before: int | None = attrs.field(default=None, validator=attrs.validators.optional(POSITION))


@attrs.frozen
class EvaluateParams:
    agent: str
    input: str | tuple[Message, ...]
    expected: Any = None
    resource: str | None = attrs.field(default=None, validator=short_name)
    context: JsonObject | None = None
    operator_workspace: bool = False


@method("scores.list")
async def list_scores(runtime: Runtime, params: ListParams, sink: Sink) -> list[dict[str, Any]]:
    """Scores, newest first. `agent` is a path from the root agent, and `before` is an `id`."""
    page = Page(params.limit, [] if params.before is None else [params.before])
    wanted = {"run_id": params.run_id, "agent": params.agent, "scorer": params.scorer}
    return await runtime.store.scores.page(page, **wanted)


@method("scores.evaluate")
async def evaluate(runtime: Runtime, params: EvaluateParams, sink: Sink) -> dict[str, Any]:
    """Runs one case, and waits for all of the agent's scorers. Answers `{result, scores}`."""
    agent, scoring = await runtime.directory.agent(params.agent), runtime.scoring
    if not (agent.scorers and scoring):
        message = f"agent {agent.id!r} has no scorers. Add one to its folder, as scorers/<key>.py."
        raise MastradError("no_scorers", message)
    run_id = new_run_id()
    given = {key: getattr(params, key) for key in ("resource", "context", "operator_workspace")}
    run = RunParams(agent.id, params.input, run_id=run_id, **given)
    async with runtime.workspaces.erase.keeping(run_id):  # a scorer may look at the files
        with scoring.keeping(run_id) as answers:
            result = await run_agent(runtime, run, sink)
        if result.status == "suspended":
            await cancel(runtime.runs, run_id)  # a case is not for anyone to answer later
        cases = [attrs.evolve(answer, expected=params.expected) for answer in answers]
        scores = await scoring.score_now(agent.scorers, cases[0]) if cases else []
    return {"result": converter.unstructure(result), "scores": [*map(attrs.asdict, scores)]}
