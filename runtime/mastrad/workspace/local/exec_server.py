"""The program that runs one sandbox's commands. It must start fast, so it imports very little.

The server runs no command itself. For each socket that the daemon sends it, it forks a worker,
which confines itself and then runs one command at a time. Whatever a command starts stays under
its worker, so to end all of it the worker exits, and the server kills the orphans. The server
closes the worker's socket only after that. When the daemon's socket closes, it kills everything.
While a worker says that it is running a command, the server also checks the limits.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import marshal
import os
import resource
import select
import sys

from . import confine
from .memory import SharedMemory
from .processes import NICE, children, send_signal
from .quota import SMALL_FILE
from .watcher import Watcher

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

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


def run_worker(sock: _socket.socket, policy: Any, notify: int) -> None:
    """Runs commands, and reports each with `exit`, or with `last` if the server must clean up."""
    wakeup = watch_children()
    os.nice(NICE)  # which lowers the priority of disk access too
    if LINUX:  # so that whatever else wakes up takes the core at once
        os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
    shared = SharedMemory() if policy["own_ipc"] else None
    refused = confine.apply(policy)
    while (message := receive(sock))[0]:
        (command, cwd, env, largest_file), (out, err) = message
        is_full = largest_file <= SMALL_FILE
        os.write(notify, b"%7d " % os.getpid())
        if shared:
            shared.hold()
        try:
            limit_file_size(largest_file, for_good=is_full)
            if not largest_file and policy["filter"]:
                confine.forbid_new_files()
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
        code = wait_for_command(pid, sock, wakeup)
        last = code is None or is_full or bool(refused) or not LINUX or has_children()
        limit = b"file" if refused else b""
        if shared:
            shared.release()
            last = last or shared.size() > 0
            limit = b"memory" if last and shared.is_full() else limit
        if code is not None:
            send_line(sock, b"%s %d %s\n" % (b"last" if last else b"exit", code, limit))
        if last:
            if not LINUX:  # where the server cannot adopt orphans
                send_signal(-pid, _signal.SIGKILL)
            return
        os.write(notify, b"%7d " % os.getpid())


def limit_file_size(size: int, *, for_good: bool) -> None:
    _, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
    size = size if hard == resource.RLIM_INFINITY else min(size, hard)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size if for_good else hard))


def wait_for_command(pid: int, sock: _socket.socket, wakeup: int) -> int | None:
    """Returns its exit code, or `None` once the daemon has given up on it."""
    while select.select([sock.fileno(), wakeup], [], [])[0] == [wakeup]:
        os.read(wakeup, 4096)
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == pid:
                code = os.waitstatus_to_exitcode(ended[1])
                return code if code >= 0 else 128 - code
    return None


def has_children() -> bool:
    try:
        os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        return False
    return True


def serve(control: _socket.socket, policy: Any) -> None:
    workers: dict[int, _socket.socket] = {}
    oom_score = OomScore()
    wakeup = watch_children()
    notices, notify = os.pipe()  # a worker writes its pid before and after each command
    shared = SharedMemory() if policy["own_ipc"] else None
    watcher = Watcher(policy, workers, shared) if LINUX else None

    def start_worker(sock: _socket.socket) -> None:
        if pid := oom_score.fork():
            workers[pid] = sock
            return
        try:
            os.setsid()
            for each in (control, *workers.values()):
                each.close()
            if shared:
                shared.close()
            for fd in (wakeup, notices, *policy["private_fds"]):
                os.close(fd)
            run_worker(sock, policy, notify)
        except OSError as error:
            send_line(sock, f"fail {error}\n".encode())
        finally:
            os._exit(0)

    def report(worker: int, limit: str) -> None:
        send_line(workers[worker], f"killed 137 {limit}\n".encode())

    def clean_up() -> list[_socket.socket]:
        """Ends what the workers that have ended left behind, and returns their sockets."""
        ended = [workers.pop(pid) for pid in list(workers) if has_ended(pid)]
        kill_children(workers)
        if ended and shared:
            shared.clear_if_unused()
        return ended

    control.send(b"ready\n")
    while True:
        timeout = watcher.timeout if watcher else None
        ready, _, _ = select.select([control.fileno(), wakeup, notices], [], [], timeout)
        if control.fileno() in ready:
            if not (fds := receive(control)[1]):
                return
            start_worker(_socket.socket(fileno=fds[0]))
        if wakeup in ready:
            os.read(wakeup, 4096)
        pids = os.read(notices, 4096).split() if notices in ready else []
        if not watcher:
            ended = clean_up()
        else:
            watcher.toggle(map(int, pids))
            if wakeup not in ready and watcher.timeout != 0:
                continue
            with watcher:
                ended = clean_up() if wakeup in ready else []
                watcher.check(report)
        for sock in ended:
            sock.close()


class OomScore:
    """Makes workers, and so commands, the first that the kernel kills when memory runs out."""

    def __init__(self) -> None:
        # Opened now, since a process that cannot be inspected cannot open its own, unless as root.
        path = "/proc/self/oom_score_adj"
        self._fd = os.open(path, os.O_RDWR) if os.access(path, os.W_OK) else None

    def fork(self) -> int:
        if self._fd is None:
            return os.fork()
        own = os.pread(self._fd, 16, 0)
        os.write(self._fd, b"1000")
        if pid := os.fork():
            os.write(self._fd, own)
        else:
            os.close(self._fd)
        return pid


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
    if LINUX:  # so that no command can raise its priority again
        resource.setrlimit(resource.RLIMIT_NICE, (0, 0))
        resource.setrlimit(resource.RLIMIT_RTPRIO, (0, 0))
    try:
        serve(control, receive(control)[0])
    finally:
        kill_children(())
