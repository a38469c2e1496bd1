"""Which isolation this machine offers, and what a command may see under it."""

import contextlib
import ctypes
import functools
import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import trio

from mastrad.workspace.local.seccomp import ARCHITECTURES

OLDEST_LANDLOCK = 3  # Linux 6.2. Before it, any file could be truncated
MOUNT_POINT = "/workspace"

# The interpreter itself, outside any virtual environment, even one that holds a copy of it.
PYTHON = Path(vars(sys)["_base_executable"]).resolve()

_UNSHARE = ("--unshare-all", "--as-pid-1", "--cap-drop", "ALL")
_SYSTEM = "/usr /bin /sbin /lib /lib32 /lib64 /nix/store"
_ETC = """alternatives ld.so.cache localtime passwd group nsswitch.conf hosts resolv.conf services
    protocols os-release mime.types ssl/certs ssl/cert.pem ssl/openssl.cnf pki/tls/certs
    pki/ca-trust ca-certificates"""


async def best_isolation() -> str:
    if await works("bwrap"):
        return "bwrap"
    return "landlock" if await works("landlock") else "none"


_probed: dict[str, bool] = {}


async def works(isolation: str) -> bool:
    if not _is_supported():
        return False
    if isolation == "landlock":
        return landlock_abi() >= OLDEST_LANDLOCK
    if "bwrap" not in _probed:  # it is often installed where namespaces are forbidden
        _probed["bwrap"] = await trio.to_thread.run_sync(_try_bwrap)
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


def bwrap(visible: Sequence[Path], *, network: bool) -> list[str]:
    command = [shutil.which("bwrap") or "bwrap", *_UNSHARE]
    command += ["--share-net"] * network + ["--proc", "/proc", "--dev", "/dev"]
    return command + [word for path in visible for word in ("--ro-bind", str(path), str(path))]


@functools.cache
def _is_supported() -> bool:
    children = Path(f"/proc/self/task/{os.getpid()}/children")
    return sys.platform == "linux" and platform.machine() in ARCHITECTURES and children.exists()


def _try_bwrap() -> bool:
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        command = ["bwrap", *_UNSHARE, "--ro-bind", "/", "/", "--proc", "/proc"]
        subprocess.run([*command, "true"], capture_output=True, timeout=10, check=True)
        return True
    return False
