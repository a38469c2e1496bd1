"""Gives a command a client: of the daemon if one is up, and else of a runtime in this process."""

import contextlib
from argparse import Namespace
from collections.abc import Iterator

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


def _is_reachable(client: Client) -> bool:
    try:
        client.call("daemon.status")
    except MastradError as error:
        if error.code != "no_daemon":
            raise
        return False
    return True
