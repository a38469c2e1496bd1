"""Which isolation this machine offers, and what a command may see and call under it."""

import contextlib
import ctypes
import errno
import functools
import os
import platform
import shutil
import socket
import struct
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import trio

OLDEST_LANDLOCK = 3  # Linux 6.2. Before it, any file could be truncated
SIGNAL_SCOPE_ABI = 6
MOUNT_POINT = "/workspace"

# The interpreter itself, outside any virtual environment, even one that holds a copy of it.
PYTHON = Path(vars(sys)["_base_executable"]).resolve()

_UNSHARE = ("--unshare-all", "--as-pid-1", "--cap-drop", "ALL")
_SYSTEM = "/usr /bin /sbin /lib /lib32 /lib64 /nix/store"
_ETC = """alternatives ld.so.cache localtime passwd group nsswitch.conf hosts resolv.conf services
    protocols os-release mime.types ssl/certs ssl/cert.pem ssl/openssl.cnf pki/tls/certs
    pki/ca-trust ca-certificates"""

ARCHITECTURES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}

# System calls' numbers on x86-64 and on ARM64, which lacks the oldest calls.
_TABLE = """
    ptrace 101 117   process_vm_readv 310 270   process_vm_writev 311 271   pidfd_getfd 438 438
    add_key 248 217   request_key 249 218   keyctl 250 219   io_uring_setup 425 425   bpf 321 280
    perf_event_open 298 241   unshare 272 97   setns 308 268   syslog 103 116   seccomp 317 277
    socket 41 198   socketpair 53 199   ioctl 16 29   fcntl 72 25   prlimit64 302 261
    chmod 90 -   fchmod 91 52   fchmodat 268 53   fchmodat2 452 452   utimensat 280 88
    utime 132 -   utimes 235 -   futimesat 261 -   chown 92 -   fchown 93 55   lchown 94 -
    fchownat 260 54   setxattr 188 5   lsetxattr 189 6   fsetxattr 190 7   removexattr 197 14
    lremovexattr 198 15   fremovexattr 199 16   inotify_add_watch 254 27   fanotify_init 300 262
    shmget 29 194   shmat 30 196   shmctl 31 195   semget 64 190   semop 65 193   semctl 66 191
    semtimedop 220 192   msgget 68 186   msgsnd 69 189   msgrcv 70 188   msgctl 71 187
    mq_open 240 180   mq_unlink 241 181   setpriority 141 140   ioprio_set 251 30
    sched_setparam 142 118   sched_setscheduler 144 119   sched_setaffinity 203 122
    sched_setattr 314 274   kill 62 129   tkill 200 130   tgkill 234 131   rt_sigqueueinfo 129 138
    rt_tgsigqueueinfo 297 240   pidfd_send_signal 424 424   fallocate 285 47   prctl 157 167
    kcmp 312 272
"""
_NEWEST = 452  # a later call may change a file in a way that we have not heard of

_NEVER = """ptrace process_vm_readv process_vm_writev pidfd_getfd add_key request_key keyctl
    io_uring_setup bpf perf_event_open unshare setns syslog"""
# What namespaces would hide, and Landlock does not.
_SHARED = """utime utimes futimesat chown fchown lchown fchownat inotify_add_watch fanotify_init
    shmget shmat shmctl semget semop semctl semtimedop msgget msgsnd msgrcv msgctl mq_open mq_unlink
    ioprio_set"""
_XATTR = "setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr"
_ONLY_SELF = "prlimit64 sched_setparam sched_setscheduler sched_setaffinity sched_setattr"
_SIGNALS = "tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo pidfd_send_signal"
_BROKERED = "chmod fchmod fchmodat fchmodat2 utimensat"
_FILE_FLAG_IOCTLS = (0x40086602, 0x401C5820, 0x40087602, 0x40806685)
_PREALLOCATE_IOCTLS = (0x40305828, 0x4030582A, 0x40305839)  # `fallocate` by other names
_PUNCH_HOLE, _SET_DUMPABLE = 2, 4
_OWNER_IOCTLS, _OWNER_FCNTLS = (0x8901, 0x8902), (8, 15)  # they aim SIGIO at any process

_LOAD, _AND, _IF_EQUAL, _IF_ABOVE, _RETURN = 0x20, 0x54, 0x15, 0x25, 0x06
_ALLOW, _NOTIFY, _ERRNO = 0x7FFF0000, 0x7FC00000, 0x00050000
_DENY = _ERRNO | errno.EPERM

_probed: dict[str, bool] = {}


async def best_isolation() -> str:
    if await works("bwrap"):
        return "bwrap"
    return "landlock" if await works("landlock") else "none"


async def works(isolation: str) -> bool:
    if not _is_supported():
        return False
    if isolation == "landlock":
        return landlock_abi() >= OLDEST_LANDLOCK
    if "bwrap" not in _probed:  # it is often installed where namespaces are forbidden
        sized = await trio.to_thread.run_sync(_try_bwrap, "--size", "4096", "--tmpfs", "/dev")
        # Before version 0.7 it cannot size a tmpfs, and only the watcher limits /dev/shm.
        _probed.update(size=sized, bwrap=sized or await trio.to_thread.run_sync(_try_bwrap))
    return _probed["bwrap"]


@functools.cache
def landlock_abi() -> int:
    return int(ctypes.CDLL(None).syscall(444, None, 0, 1))


def readable(private: Sequence[Path]) -> list[Path]:
    """Lists the system's programs, without the project if it is among them, as in /usr/src/app."""
    hidden = [path.resolve() for path in private]

    def around(path: Path) -> Iterator[Path]:
        if path.is_symlink() or not any(each.is_relative_to(path) for each in hidden):
            yield path
        elif path not in hidden:
            for child in path.iterdir():
                if not child.is_symlink():
                    yield from around(child)

    paths = [*map(Path, _SYSTEM.split()), *(Path("/etc", name) for name in _ETC.split())]
    if not any(map(PYTHON.is_relative_to, paths)):
        paths += [PYTHON.parent, Path(sys.base_prefix, "lib").resolve()]
    return [part for path in paths if path.exists() for part in around(path)]


def bwrap(visible: Sequence[Path], *, network: bool, shm_size: int) -> list[str]:
    command = [shutil.which("bwrap") or "bwrap", *_UNSHARE]
    command += ["--share-net"] * network + ["--proc", "/proc", "--dev", "/dev"]
    command += ["--size", str(shm_size)] * _probed["size"] + ["--tmpfs", "/dev/shm"]
    command += ["--remount-ro", "/dev"]  # it is in memory too
    return command + [word for path in visible for word in ("--ro-bind", str(path), str(path))]


@functools.cache
def _is_supported() -> bool:
    children = Path(f"/proc/self/task/{os.getpid()}/children")
    return sys.platform == "linux" and platform.machine() in ARCHITECTURES and children.exists()


def _try_bwrap(*options: str) -> bool:
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        command = ["bwrap", *_UNSHARE, "--ro-bind", "/", "/", "--proc", "/proc", *options]
        subprocess.run([*command, "true"], capture_output=True, timeout=10, check=True)
        return True
    return False


def syscall_numbers() -> dict[str, int]:
    column, words = ARCHITECTURES[platform.machine()][0], _TABLE.split()
    pairs = zip(words[::3], words[1 + column :: 3], strict=True)
    return {name: int(number) for name, number in pairs if number != "-"}


def seccomp_filter(*, network: bool, abi: int) -> bytes:
    """Compiles the rules for system calls to BPF. `abi` is Landlock's, or 0 under bubblewrap."""
    rules = dict.fromkeys(_NEVER.split(), _op(_RETURN, _DENY))
    rules["fallocate"] = _by_argument(1, (_PUNCH_HOLE,), _ALLOW, _NOTIFY, mask=_PUNCH_HOLE)
    rules["ioctl"] = _by_argument(1, _PREALLOCATE_IOCTLS, _DENY, _ALLOW)
    # It would hide a process's open files from the watcher, so it succeeds and does nothing.
    rules["prctl"] = _by_argument(0, (_SET_DUMPABLE,), _ERRNO, _ALLOW)
    if abi or network:  # the machine's own Unix sockets are within reach
        families = (socket.AF_INET, socket.AF_INET6) if network else ()
        rules["socket"] = _by_argument(0, families, _ALLOW, _DENY)
        # A datagram socket could be pointed at any address afterwards.
        connected = socket.SOCK_STREAM, socket.SOCK_SEQPACKET
        rules["socketpair"] = _by_argument(1, connected, _ALLOW, _DENY, mask=0xF)
    if abi:
        rules |= dict.fromkeys(_SHARED.split(), _op(_RETURN, _DENY))
        rules |= dict.fromkeys(_XATTR.split(), _op(_RETURN, _ERRNO | errno.ENOTSUP))
        rules |= dict.fromkeys(_BROKERED.split(), _op(_RETURN, _NOTIFY))
        rules |= dict.fromkeys(_ONLY_SELF.split(), _by_argument(0, (0,), _ALLOW, _DENY))
        rules["setpriority"] = _op(_RETURN, _DENY)
        ioctls = _PREALLOCATE_IOCTLS + _FILE_FLAG_IOCTLS + _OWNER_IOCTLS
        rules["ioctl"] = _by_argument(1, ioctls, _DENY, _ALLOW)
    if 0 < abi < SIGNAL_SCOPE_ABI:
        rules |= dict.fromkeys(_SIGNALS.split(), _op(_RETURN, _DENY))
        rules["kill"] = _by_argument(0, (0,), _ALLOW, _DENY)
        rules["fcntl"] = _by_argument(1, _OWNER_FCNTLS, _DENY, _ALLOW)

    unknown = _op(_RETURN, _ERRNO | errno.ENOSYS)
    program = _op(_LOAD, 4) + _op(_IF_EQUAL, ARCHITECTURES[platform.machine()][1], 1) + unknown
    program += _op(_LOAD, 0) + _op(_IF_ABOVE, _NEWEST, 0, 1) + unknown
    for name, number in syscall_numbers().items():
        if rule := rules.get(name):
            program += _op(_IF_EQUAL, number, 0, len(rule) // 8) + rule
    return program + _op(_RETURN, _ALLOW)


def _by_argument(
    position: int, values: tuple[int, ...], then: int, otherwise: int, mask: int = 0xFFFFFFFF
) -> bytes:
    tests = b"".join(_op(_IF_EQUAL, value, 0, 1) + _op(_RETURN, then) for value in values)
    return _op(_LOAD, 16 + 8 * position) + _op(_AND, mask) + tests + _op(_RETURN, otherwise)


def _op(code: int, value: int, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
    return struct.pack("HBBI", code, skip_if_true, skip_if_false, value)
