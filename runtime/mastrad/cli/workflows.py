"""`workflows`: lists them, runs one, or resumes a run."""

from argparse import Namespace
from typing import Any

from mastrad.cli.run import carry
from mastrad.cli.session import session
from mastrad.cli.terminal import as_json, harmless, read_stdin
from mastrad.core.convert import Invalid, parse_json
from mastrad.core.errors import MastradError


def workflows(args: Namespace) -> int:
    if args.action == "list":
        return _list(args)
    if not args.name:
        what = "workflow" if args.action == "run" else "run"
        raise MastradError("invalid_params", f"name the {what} to {args.action}.")
    if args.repeat and (args.action == "run" or args.value is not None):
        raise MastradError("invalid_params", "--repeat goes with `resume`, in place of a value.")
    value = _read_value(args.value)
    if args.action == "run":
        params = {"workflow": args.name, "input": value, "resource": args.resource}
        params["context"] = dict(args.context)
    else:
        params = {"run_id": args.name, "step": args.step}
        params |= {"repeat": True} if args.repeat else {"value": value}
    return carry(args, lambda client: client.stream_call(f"workflows.{args.action}", **params))


def _list(args: Namespace) -> int:
    with session(args) as client:
        found = client.call("workflows.list")
    if args.json:
        print(as_json(found))
    elif not found:
        print("No workflows. Add workflows/<name>.py, with `async def <name>(ctx, input)`.")
    for each in () if args.json else found:
        print(harmless(f"{each['id']}  {each['description'].splitlines()[0]}"))
    return 0


def _read_value(given: str | None) -> Any:
    try:
        return None if given is None else parse_json(read_stdin() if given == "-" else given)
    except Invalid as invalid:
        message = f"""the value is not JSON: {invalid} Text needs quotes of its own: '"text"'."""
        raise MastradError("invalid_params", message) from None
