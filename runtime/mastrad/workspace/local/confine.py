"""Confines a worker, and so its commands, and makes the other system calls that `os` lacks."""

import _thread
import ctypes
import errno
import os
import resource
import struct
import time

from .quota import FASTEST, Disk

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_libc = ctypes.CDLL(None, use_errno=True)

_SET_DUMPABLE, _SET_CHILD_SUBREAPER, _SET_NO_NEW_PRIVS = 4, 36, 38
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_EXECUTE, _WRITE, _READ, _LIST, _TRUNCATE, _EVERYTHING = 1, 2, 4, 8, 1 << 14, (1 << 15) - 1
_MAKE_ANYTHING = 0x7F << 6
_NEW_LISTENER, _RECEIVE, _RESPOND = 8, 0xC0502100, 0xC0182101
_CONTINUE, _KCMP_VM, _IPC_RMID = 1, 1, 0
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW = -100, 0x100
_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")


def adopt_orphans() -> None:
    _call("prctl", _SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    _call("prctl", _SET_DUMPABLE, 0, 0, 0, 0)  # so that no command can look inside this process


def share_memory(kcmp: int, pid: int, other: int) -> bool:
    """Returns whether two processes have one address space. `kcmp` is that call's number."""
    try:
        return not _call("syscall", kcmp, pid, other, _KCMP_VM, 0, 0)
    except OSError:
        return False


def memfd_device() -> int:
    with open(_call("memfd_create", b"probe", 0), "rb") as probe:  # some builds of `os` lack it
        return os.fstat(probe.fileno()).st_dev


def remove_ipc(kind: str, id: int) -> None:
    _call(f"{kind}ctl", id, _IPC_RMID, _IPC_RMID, None)  # `semctl` takes the command third


def apply(policy: Any) -> list[int]:
    """Confines this thread. Returns a list, which gains the size of each refused allocation."""
    refused: list[int] = []
    if not (program := policy["filter"]):
        return refused
    _call("capset", struct.pack("Ii", 0x20080522, 0), bytes(24))
    _call("prctl", _SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    code = ctypes.create_string_buffer(program)
    header = struct.pack("HP", len(program) // 8, ctypes.addressof(code))
    # Both restrictions bind one thread and its children, so a thread that starts now is free.
    listeners: list[int] = []
    (waiting := _thread.allocate_lock()).acquire()
    _thread.start_new_thread(_broker, (waiting, listeners, policy, refused))
    if policy["landlock_abi"]:
        _landlock(policy)
    try:
        listeners.append(_call("syscall", policy["calls"]["seccomp"], 1, _NEW_LISTENER, header))
        waiting.release()
    except OSError:  # a container may have the only listener. bubblewrap then loses `fallocate`
        if policy["landlock_abi"]:
            raise
        _call("syscall", policy["calls"]["seccomp"], 1, 0, header)
    return refused


def forbid_new_files() -> None:
    """Does so for good, where the kernel has Landlock.

    From Linux 6.2 it forbids truncation too, so that a rewrite fails before it empties the file.
    """
    for rights in _MAKE_ANYTHING | _TRUNCATE, _MAKE_ANYTHING:
        try:
            ruleset = _call("syscall", _CREATE_RULESET, struct.pack("Q", rights), 8, 0)
        except OSError:
            continue
        _call("syscall", _RESTRICT_SELF, ruleset, 0)
        os.close(ruleset)
        return


def _landlock(policy: Any) -> None:
    scopes = 3 if policy["scoped"] else 0  # abstract sockets and signals
    ruleset = _call("syscall", _CREATE_RULESET, struct.pack("3Q", _EVERYTHING, 0, scopes), 24, 0)
    for paths, rights in (
        (policy["readable"], _EXECUTE | _READ | _LIST),
        (policy["writable"], _EVERYTHING),
        (_DEVICES, _READ | _WRITE | _TRUNCATE),
    ):
        for path in filter(os.path.exists, paths):
            fd = os.open(path, os.O_PATH)
            granted = rights if os.path.isdir(path) else rights & ~_LIST
            _call("syscall", _ADD_RULE, ruleset, 1, struct.pack("=Qi", granted, fd), 0)
            os.close(fd)
    _call("syscall", _RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def _broker(
    waiting: _thread.LockType, listeners: list[int], policy: Any, refused: list[int]
) -> None:
    """Handles `fallocate`, and the changes to modes and times, which Landlock does not restrict."""
    waiting.acquire()
    names = {number: name for name, number in policy["calls"].items()}
    while True:
        notice = ctypes.create_string_buffer(80)
        if _libc.ioctl(listeners[0], ctypes.c_ulong(_RECEIVE), notice):
            continue  # the caller was killed first
        id, pid, _, number, _, _, *arguments = struct.unpack("QIIiIQ6Q", notice.raw)
        failure = flags = 0
        try:
            if names[number] == "fallocate":
                _admit(arguments[3], policy, refused)
                flags = _CONTINUE
            else:
                _change(names[number], pid, arguments, policy["writable"])
        except (OSError, ValueError, OverflowError) as error:
            failure = getattr(error, "errno", None) or errno.EINVAL
        response = struct.pack("QqiI", id, 0, -failure, flags)
        _libc.ioctl(listeners[0], ctypes.c_ulong(_RESPOND), response)
        if flags:  # at its own speed, `fallocate` could fill a disk between two checks
            time.sleep(arguments[3] / FASTEST)


def _admit(size: int, policy: Any, refused: list[int]) -> None:
    """Refuses an allocation that is longer than a file may be, or than half of the disk's room."""
    *_, disks = policy["quota"]
    largest_file = resource.getrlimit(resource.RLIMIT_FSIZE)[0]  # which "keep size" would evade
    if size > min(largest_file, *(Disk(path).room // 2 for path in disks)):
        refused.append(size)
        raise OSError(errno.EDQUOT, "over the quota")


def _change(call: str, pid: int, arguments: list[int], writable: list[str]) -> None:
    if call == "chmod":
        arguments = [_AT_FDCWD, *arguments]
    elif call == "fchmod":
        arguments = [arguments[0], 0, arguments[1]]
    start, address, value = ctypes.c_int(arguments[0]).value, arguments[1], arguments[2]
    follow = call not in ("fchmodat2", "utimensat") or not arguments[3] & _AT_SYMLINK_NOFOLLOW
    path = _peek(pid, address, 4096).partition(b"\0")[0] if address else b""
    if path.startswith(b"/proc/self/"):
        path = b"/proc/%d/%s" % (pid, path.removeprefix(b"/proc/self/"))
    base = b"/proc/%d/%s" % (pid, b"cwd" if start == _AT_FDCWD else b"fd/%d" % start)
    flags = os.O_PATH if follow or not path else os.O_PATH | os.O_NOFOLLOW
    # The file is opened once, and that very file is both checked and changed.
    fd = os.open(os.path.join(base, path) if path else base, flags)
    try:
        pinned = f"/proc/self/fd/{fd}"
        if not f"{os.readlink(pinned)}/".startswith(tuple(f"{root}/" for root in writable)):
            raise PermissionError(errno.EPERM, "outside the workspace")
        if call == "utimensat":
            times = _peek(pid, value, 32).ljust(32, b"\0") if value else None
            _call("utimensat", _AT_FDCWD, pinned.encode(), times, 0)
        else:
            os.chmod(pinned, value & 0o1777)
    finally:
        os.close(fd)


def _peek(pid: int, address: int, size: int) -> bytes:
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        return os.pread(memory.fileno(), size, address)


def _call(function: str, *arguments: int | bytes | None) -> int:
    words = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    if (result := getattr(_libc, function)(*words)) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return int(result)
