"""`backup` and `restore`: the database and the workspaces' files, in one archive."""

from argparse import Namespace

from mastrad.cli.terminal import print_error
from mastrad.core.home import Home
from mastrad.store import backup as store


def backup(args: Namespace) -> int:
    def warn(path: str, reason: str) -> None:
        print_error(f"{path if len(path) < 300 else f'{path[:200]}...{path[-90:]}'!r}: {reason}")

    store.back_up(Home.find(args.project), file := args.file.resolve(), warn)
    print(f"Wrote {file} ({file.stat().st_size / 1e6:,.1f} MB).")
    return 0


def restore(args: Namespace) -> int:
    replaced = store.restore(home := Home.find(args.project), args.file)
    print(f"Restored {args.file} to {home.state}.")
    for folder in replaced:
        print(f"Earlier state is kept in {folder}. Delete it when you no longer need it.")
    return 0
