"""Gives a command a client: of the daemon if one is up, and else of a runtime in this process."""

import contextlib
from argparse import Namespace
from collections.abc import Callable, Iterator
from typing import Any

from mastrad.cli.terminal import as_json
from mastrad.client import Client
from mastrad.core.errors import MastradError
from mastrad.core.home import Home


@contextlib.contextmanager
def session(args: Namespace, *, agents: bool = True) -> Iterator[Client]:
    """Opens a client. Without `agents`, no project code is loaded, so a broken one will do."""
    with Client(args.project, socket=args.socket) as client:
        if args.socket or _is_reachable(client):
            yield client
            return
    from mastrad.cli.in_process import open_in_process

    with open_in_process(Home.find(args.project), agents) as client:
        yield client


def show(
    args: Namespace, draw: Callable[[Any], None], method: str, agents: bool = False, **params: Any
) -> int:
    """Calls a method, and prints its answer: as JSON if the user asked for that, else by `draw`."""
    with session(args, agents=agents) as client:
        answer = client.call(method, **params)
    if args.json:
        print(as_json(answer))
    else:
        draw(answer)
    return 0


def _is_reachable(client: Client) -> bool:
    try:
        client.call("daemon.status")
    except MastradError as error:
        if error.code != "no_daemon":
            raise
        return False
    return True
