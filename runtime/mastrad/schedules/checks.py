"""Checks a schedule: first by itself, and then against the agent or workflow that it names."""

from collections.abc import Mapping
from typing import Any

import attrs

from mastrad.core.convert import Invalid, check_json, parse
from mastrad.core.errors import suggest
from mastrad.core.options import short_name
from mastrad.core.problems import ConfigError, Location, signature_of
from mastrad.definitions import Definitions
from mastrad.schedules.cron import Cron
from mastrad.schedules.definition import Kind, ScheduleSpec


@attrs.frozen
class _Fields:
    cron: str
    timezone: str = "UTC"
    agent: str | None = None
    prompt: Any = None
    workflow: str | None = None
    input: Any = None
    thread: str | None = attrs.field(default=None, validator=short_name)
    resource: str | None = attrs.field(default=None, validator=short_name)


def check_schedule(
    key: str, given: Mapping[str, Any], owner: str | None, location: Location
) -> ScheduleSpec:
    """`owner` is the id of the agent whose folder it is in. Raises `Invalid`."""
    fields = parse(_Fields, given)
    cron, agent = Cron.of(fields.cron, fields.timezone), owner or fields.agent
    if owner and (fields.workflow or fields.agent not in (None, owner)):
        fix = "Remove that, or move the file to the schedules/ folder at the project's root."
        raise _fault(f"this schedule belongs to agent {owner!r}, but names something else", fix)
    if not (target := agent or fields.workflow) or (agent and fields.workflow):
        raise _fault("a schedule here needs `agent` or `workflow`", "Give exactly one.")
    if agent:
        input = fields.prompt
        if fields.input is not None:
            raise _fault("`input` is for workflows", "Give an agent a prompt.")
        if not callable(input) and not (isinstance(input, str) and input.strip()):
            raise _fault("there is no prompt", "Write it below the front matter, or as `prompt=`.")
    else:
        input = fields.input if fields.prompt is None else fields.prompt
        if fields.thread:
            raise _fault("a workflow has no thread", "Remove `thread`.")
        if fields.input is not None and fields.prompt is not None:
            raise _fault("a workflow's input is `input` or the text below it", "Give only one.")
    _check_input(input)
    id = f"{owner}/{key}" if owner else key
    kind: Kind = "agent" if agent else "workflow"
    return ScheduleSpec(id, cron, kind, target, input, fields.thread, fields.resource, location)


def check_target(schedule: ScheduleSpec, definitions: Definitions) -> None:
    kind, name, location = schedule.kind, schedule.target, schedule.location
    known = (
        definitions.roots if kind == "agent" else [w.name for w in definitions.workflows.values()]
    )
    if name not in known:
        raise ConfigError(
            location, f"the project defines no {kind} {name!r}", fix=suggest(name, known)
        )
    if schedule.thread and not definitions.roots[name].memory:
        message = f"agent {name!r} has no memory, so it keeps no threads"
        raise ConfigError(location, message, fix="Give it a memory.py, or remove `thread`.")
    if kind == "workflow" and not callable(schedule.input):
        try:
            definitions.workflows[schedule.runnable].messages(schedule.input)
        except Invalid as invalid:
            message = f"workflow {name!r} does not take this: {invalid.message.removesuffix('.')}"
            raise ConfigError(location, message, fix="Correct `input`.") from None


def _check_input(input: Any) -> None:
    try:
        if callable(input):
            signature_of(input).bind("the due time")
        else:
            check_json(input)
    except TypeError:
        fix = "Give it one parameter: def f(due: datetime)."
        raise _fault("the function is called with the due time, and cannot take it", fix) from None
    except ValueError as error:
        raise Invalid([(("input",), str(error), "")]) from None


def _fault(fault: str, fix: str) -> Invalid:
    return Invalid([((), fault, fix)])
