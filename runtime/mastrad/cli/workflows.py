"""`workflows`: lists them, runs one, or resumes a run."""

from argparse import Namespace

from mastrad.cli.run import follow_run
from mastrad.cli.session import session
from mastrad.cli.terminal import as_json, harmless, read_json
from mastrad.core.errors import MastradError


def workflows(args: Namespace) -> int:
    if args.action == "list":
        return _list(args)
    if not args.name:
        what = "workflow" if args.action == "run" else "run"
        raise MastradError("invalid_params", f"name the {what} to {args.action}.")
    if args.repeat and (args.action == "run" or args.value is not None):
        raise MastradError("invalid_params", "--repeat goes with `resume`, in place of a value.")
    hint = """Text needs quotes of its own: '"text"'."""
    value = None if args.value is None else read_json(args.value, "the value", hint)
    if args.action == "run":
        params = {"workflow": args.name, "input": value, "resource": args.resource}
        params["context"] = dict(args.context)
    else:
        params = {"run_id": args.name, "step": args.step}
        params |= {"repeat": True} if args.repeat else {"value": value}
    return follow_run(args, lambda client: client.stream_call(f"workflows.{args.action}", **params))


def _list(args: Namespace) -> int:
    with session(args) as client:
        found = client.call("workflows.list")
    if args.json:
        print(as_json(found))
    else:
        lines = "\n".join(f"{each['id']}  {each['description'].splitlines()[0]}" for each in found)
        hint = "No workflows. Add workflows/<name>.py, with `async def <name>(ctx, input)`."
        print(harmless(lines or hint))
    return 0
