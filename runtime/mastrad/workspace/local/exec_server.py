"""The program that runs one sandbox's commands. It must start fast, so it imports very little.

The warden runs no command itself. For each socket that the daemon hands it, it forks a keeper,
which confines itself and then runs one command at a time. Whatever a command starts stays under
its keeper, so to end all of it the keeper exits, and the warden kills the orphans. The warden
closes the keeper's socket only after that. When the daemon's socket closes, it kills everything.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import marshal
import os
import resource
import select
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from mastrad.workspace.local import confine
else:
    import confine

TICK = 0.05  # how often a running command's processes are counted
OOM_SCORE = "/proc/self/oom_score_adj"
LINUX = sys.platform == "linux"
SIGNALS = (_signal.SIGPIPE, _signal.SIGXFSZ)  # which Python ignores, and commands must not


def receive(link: _socket.socket) -> "tuple[Any, list[int]]":
    """A message and the descriptors that came with it, or `None` once the daemon has let go."""
    head, extras, _, _ = link.recvmsg(4, _socket.CMSG_SPACE(8))
    if len(head) < 4:
        return None, []
    fds = [fd for _, _, data in extras for fd in memoryview(data).cast("i")]
    for fd in fds:
        os.set_inheritable(fd, False)
    return marshal.loads(link.recv(int.from_bytes(head, "big"), _socket.MSG_WAITALL)), fds


def watch_children() -> int:
    """A pipe that turns readable when a child changes."""
    wakeup, waker = os.pipe()
    os.set_blocking(waker, False)
    _signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
    _signal.signal(_signal.SIGCHLD, lambda *_: None)
    if LINUX:
        confine.adopt_orphans()
    return wakeup


def children(pid: int) -> list[int]:
    found: list[int] = []
    try:
        for task in os.listdir(f"/proc/{pid}/task"):
            with open(f"/proc/{pid}/task/{task}/children", "rb") as file:
                found += map(int, file.read().split())
    except OSError:  # it has ended, or this is not Linux
        pass
    return found


def count_under(pid: int, limit: int) -> int:
    tree = children(pid)
    for member in tree:
        if len(tree) > limit:
            break
        tree += children(member)
    return len(tree)


def kill_children(spare: "Any") -> None:
    while doomed := [pid for pid in children(os.getpid()) if pid not in spare]:
        for pid in doomed:
            if (group := os.getpgid(pid)) != os.getpgrp():
                os.killpg(group, _signal.SIGKILL)  # at one stroke, which a fork cannot outrun
            os.kill(pid, _signal.SIGKILL)
        for pid in doomed:
            os.waitpid(pid, 0)


def tell(link: _socket.socket, line: bytes) -> None:
    try:
        link.send(line)
    except OSError:  # the daemon is gone
        pass


def keep(link: _socket.socket, policy: "Any", tick: int) -> None:
    wakeup = watch_children()
    if os.access(OOM_SCORE, os.W_OK):
        with open(OOM_SCORE, "w") as file:
            file.write("1000")  # when memory runs out, the kernel kills a command, not the daemon
    confine.apply(policy)
    while (message := receive(link))[0]:
        (command, cwd, env), (out, err) = message
        try:
            os.chdir(cwd)
            actions = [(os.POSIX_SPAWN_DUP2, out, 1), (os.POSIX_SPAWN_DUP2, err, 2)]
            argv = ["sh", "-c", "--", command]
            pid = os.posix_spawn(
                "/bin/sh", argv, env, file_actions=actions, setpgroup=0, setsigdef=SIGNALS
            )
        except (OSError, ValueError) as error:
            os.write(err, f"cannot start the command: {error}\n".encode(errors="replace"))
            tell(link, b"last 126\n")
            return
        os.close(out)
        os.close(err)
        if not see_through(pid, link, wakeup, tick):
            if not LINUX:  # where the warden cannot adopt orphans
                os.killpg(pid, _signal.SIGKILL)
            return


def see_through(pid: int, link: _socket.socket, wakeup: int, tick: int) -> bool:
    """Waits for the command, and says whether it has left the keeper fit for another."""
    code = None
    while code is None:
        ready, _, _ = select.select([link.fileno(), wakeup], [], [], TICK)
        if link.fileno() in ready:
            return False
        if ready:
            os.read(wakeup, 4096)
        else:
            os.write(tick, b".")
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == pid:
                    code = os.waitstatus_to_exitcode(ended[1])
                else:  # orphans that end all the time must not put off the count
                    os.write(tick, b".")
            clean = False
        except ChildProcessError:
            clean = LINUX
    tell(link, b"%s %d\n" % (b"exit" if clean else b"last", code if code >= 0 else 128 - code))
    return clean


def serve(control: _socket.socket, policy: "Any") -> None:
    keepers: dict[int, _socket.socket] = {}
    wakeup = watch_children()
    ticks, tick = os.pipe()
    control.send(b"ready\n")
    while True:
        ready, _, _ = select.select([control.fileno(), wakeup, ticks], [], [])
        if control.fileno() in ready:
            if not (fds := receive(control)[1]):
                return
            link = _socket.socket(fileno=fds[0])
            if not (pid := os.fork()):
                try:
                    os.setsid()
                    for each in (control, *keepers.values()):
                        each.close()
                    for fd in (wakeup, ticks):
                        os.close(fd)
                    keep(link, policy, tick)
                except OSError as error:
                    tell(link, f"fail {error}\n".encode())
                finally:
                    os._exit(0)
            keepers[pid] = link
        if ticks in ready:
            os.read(ticks, 4096)
            for pid, link in keepers.items():
                if count_under(pid, policy["max_processes"]) > policy["max_processes"]:
                    tell(link, b"many 137\n")
                    os.kill(pid, _signal.SIGKILL)
        if wakeup in ready:
            os.read(wakeup, 4096)
            ended = [keepers.pop(pid) for pid in list(keepers) if has_ended(pid)]
            kill_children(keepers)
            for link in ended:
                link.close()


def has_ended(keeper: int) -> bool:
    pid, status = os.waitpid(keeper, os.WNOHANG | os.WUNTRACED)
    if pid and os.WIFSTOPPED(status):  # by its command, which would then have no timeout
        os.kill(keeper, _signal.SIGKILL)
        os.waitpid(keeper, 0)
    return bool(pid)


def main() -> None:
    control = _socket.socket(fileno=int(sys.argv[1]))
    os.set_inheritable(control.fileno(), False)
    _signal.signal(_signal.SIGINT, _signal.SIG_DFL)  # as pid 1, it then ignores the signal
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    try:
        serve(control, receive(control)[0])
    finally:
        kill_children(())
