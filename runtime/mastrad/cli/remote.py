"""`status` and `call`: the commands that only talk to a daemon."""

from argparse import Namespace

from mastrad.cli.terminal import as_json, harmless, local_time, read_json
from mastrad.client import Client
from mastrad.core.errors import MastradError


def status(args: Namespace) -> int:
    with Client(args.project, socket=args.socket) as client:
        tree = client.call("daemon.status")
    if args.json:
        print(as_json(tree))
        return 0
    print(f"supervisor  {tree['state']}  pid={tree['pid']} runs={tree['runs']}")
    actors = tree["children"]
    width = max(len(actor["name"]) for actor in actors)
    for actor in actors:
        branch, indent = ("└─", "  ") if actor is actors[-1] else ("├─", "│ ")
        name, state, error = actor.pop("name"), actor.pop("state"), actor.pop("error")
        failed_at = actor.pop("failed_at")
        facts = " ".join(f"{key}={value}" for key, value in actor.items() if value)
        print(harmless(f"{branch} {name:{width}}  {state}  {facts}".rstrip()))
        if error:
            when = f" at {local_time(failed_at)}" if failed_at else ""
            print(harmless(f"{indent}   failed{when}: {error}"))
    for line in (*(f"not ready: {reason}" for reason in tree["not_ready"]), *tree["problems"]):
        print(harmless(line))
    return 0


def call(args: Namespace) -> int:
    hint = """The params must be one JSON object, such as '{"agent": "weather"}'."""
    if not isinstance(params := read_json(args.params, "the argument", hint), dict):
        raise MastradError("invalid_params", hint)
    with Client(args.project, socket=args.socket) as client:
        try:
            print(as_json(client.call(args.method, **params)))
        except MastradError as error:
            raise MastradError(error.code, f"{error.code}: {error.message}") from None
    return 0
