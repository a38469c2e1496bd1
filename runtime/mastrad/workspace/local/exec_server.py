"""The program that runs one sandbox's commands. It must start fast, so it imports very little.

The server runs no command itself. For each socket that the daemon sends it, it forks a worker,
which confines itself and then runs one command at a time. Whatever a command starts stays under
its worker, so to end all of it the worker exits, and the server kills the orphans. The server
closes the worker's socket only after that. When the daemon's socket closes, it kills everything.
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


def receive(sock: _socket.socket) -> tuple[Any, list[int]]:
    """Returns a message and the descriptors that came with it, or `None` at the end."""
    head, extras, _, _ = sock.recvmsg(4, _socket.CMSG_SPACE(8))
    if len(head) < 4:
        return None, []
    fds = [fd for _, _, data in extras for fd in memoryview(data).cast("i")]
    for fd in fds:
        os.set_inheritable(fd, False)
    return marshal.loads(sock.recv(int.from_bytes(head, "big"), _socket.MSG_WAITALL)), fds


def watch_children() -> int:
    """Returns a pipe that turns readable when a child's state changes."""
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


def count_descendants(pid: int, limit: int) -> int:
    tree = children(pid)
    for member in tree:
        if len(tree) > limit:
            break
        tree += children(member)
    return len(tree)


def kill_children(keep: Any) -> None:
    while pids := [pid for pid in children(os.getpid()) if pid not in keep]:
        for pid in pids:
            if (group := os.getpgid(pid)) != os.getpgrp():
                os.killpg(group, _signal.SIGKILL)  # all at once, so that no fork escapes
            os.kill(pid, _signal.SIGKILL)
        for pid in pids:
            os.waitpid(pid, 0)


def send_line(sock: _socket.socket, line: bytes) -> None:
    try:
        sock.send(line)
    except OSError:  # the daemon is gone
        pass


def run_worker(sock: _socket.socket, policy: Any, tick: int) -> None:
    wakeup = watch_children()
    if os.access(OOM_SCORE, os.W_OK):
        with open(OOM_SCORE, "w") as file:
            file.write("1000")  # when memory runs out, the kernel kills a command, not the daemon
    confine.apply(policy)
    while (message := receive(sock))[0]:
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
            send_line(sock, b"last 126\n")
            return
        os.close(out)
        os.close(err)
        if not wait_for_command(pid, sock, wakeup, tick):
            if not LINUX:  # where the server cannot adopt orphans
                os.killpg(pid, _signal.SIGKILL)
            return


def wait_for_command(pid: int, sock: _socket.socket, wakeup: int, tick: int) -> bool:
    """Waits for the command, and returns whether the worker can run another."""
    code = None
    while code is None:
        ready, _, _ = select.select([sock.fileno(), wakeup], [], [], TICK)
        if sock.fileno() in ready:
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
    send_line(sock, b"%s %d\n" % (b"exit" if clean else b"last", code if code >= 0 else 128 - code))
    return clean


def serve(control: _socket.socket, policy: Any) -> None:
    workers: dict[int, _socket.socket] = {}
    wakeup = watch_children()
    ticks, tick = os.pipe()
    control.send(b"ready\n")
    while True:
        ready, _, _ = select.select([control.fileno(), wakeup, ticks], [], [])
        if control.fileno() in ready:
            if not (fds := receive(control)[1]):
                return
            sock = _socket.socket(fileno=fds[0])
            if not (pid := os.fork()):
                try:
                    os.setsid()
                    for each in (control, *workers.values()):
                        each.close()
                    for fd in (wakeup, ticks):
                        os.close(fd)
                    run_worker(sock, policy, tick)
                except OSError as error:
                    send_line(sock, f"fail {error}\n".encode())
                finally:
                    os._exit(0)
            workers[pid] = sock
        if ticks in ready:
            os.read(ticks, 4096)
            for pid, sock in workers.items():
                if count_descendants(pid, policy["max_processes"]) > policy["max_processes"]:
                    send_line(sock, b"too-many 137\n")
                    os.kill(pid, _signal.SIGKILL)
        if wakeup in ready:
            os.read(wakeup, 4096)
            ended = [workers.pop(pid) for pid in list(workers) if has_ended(pid)]
            kill_children(workers)
            for sock in ended:
                sock.close()


def has_ended(worker: int) -> bool:
    pid, status = os.waitpid(worker, os.WNOHANG | os.WUNTRACED)
    if pid and os.WIFSTOPPED(status):  # by its command, which would then have no timeout
        os.kill(worker, _signal.SIGKILL)
        os.waitpid(worker, 0)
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
