"""The files of a sandbox that offers only `execute`, reached through POSIX commands."""

import base64
import errno
import os
import posixpath
import shlex
from collections.abc import Sequence

import attrs

from mastrad.workspace.providers import Entry, Sandbox, os_error

TIMEOUT = 30.0
READ_CHUNK = 3 * 2**16  # small enough that no sandbox cuts the output
WRITE_CHUNK = 3 * 2**14  # and that a command fits in one argument

# A script says what is wrong by its exit code. `$p` is the path.
_ERRORS = {
    90: errno.ENOENT,
    91: errno.EISDIR,
    92: errno.ENOTDIR,
    93: errno.ENOTEMPTY,
    94: errno.EINVAL,
    95: errno.EACCES,
}
# `$q`, or as much of it as exists, must lead to a place under the root. This keeps file tools
# alike everywhere; it is no barrier, since the script has only the rights of any command.
_INSIDE = (
    'until [ -e "$q" ] || [ -L "$q" ]; do q="${q%/*}"; done;'
    ' case "$(readlink -f "$q")/" in "$(pwd -P | sed "s|/$||")/"*) ;; *) exit 95;; esac;'
)
_FOLLOW = '[ ! -L "$p" ] || p="$(readlink -f "$p")";'
_EXISTS = '[ -e "$p" ] || exit 90;'
_NOT_FOLDER = '[ ! -d "$p" ] || exit 91;'
_DESCRIBE = (
    'if [ -d "$p" ]; then printf "directory/0"; elif [ -f "$p" ]; then'
    ' printf "file/%s" "$(wc -c <"$p")"; else printf "other/0"; fi'
)


@attrs.frozen
class ShellFilesystem:
    _sandbox: Sandbox

    async def read(self, path: str, limit: int) -> bytes:
        data = b""
        while size := min(READ_CHUNK, limit - len(data)):
            checks = f'{_EXISTS} {_NOT_FOLDER} [ -f "$p" ] && [ -r "$p" ] || exit 94;'
            script = f'{checks} tail -c +{len(data) + 1} "$p" | head -c {size} | base64'
            data += (chunk := base64.b64decode(await self._run(path, script)))
            if len(chunk) < size:
                break
        return data

    async def write(self, path: str, data: bytes, executable: bool = False) -> None:
        temporary = f'"${{p%/*}}/.mastra-{os.urandom(6).hex()}"'
        same_mode = f'if [ -f "$p" ]; then cp -p "$p" {temporary} && : >{temporary}; fi'
        for start in range(0, len(data) or 1, WRITE_CHUNK):
            chunk = base64.b64encode(data[start : start + WRITE_CHUNK]).decode()
            step = f"printf %s '{chunk}' | base64 -d >>{temporary}"
            if not start:
                step = f'{_NOT_FOLDER} mkdir -p "${{p%/*}}" && {same_mode} && {step}'
            if start + WRITE_CHUNK >= len(data):
                step += f" && chmod +x {temporary}" * executable + f' && mv -f {temporary} "$p"'
            await self._run(path, f"{_FOLLOW} {step}")

    async def stat(self, path: str) -> Entry:
        when = 'printf "/%s" "$(date -r "$p" +%s)"'
        kind, size, time = (await self._run(path, f"{_EXISTS} {_DESCRIBE}; {when}")).split("/")
        entry = _entry(kind, size, posixpath.basename(path))
        return attrs.evolve(entry, modified_at=float(time) if time.strip() else None)

    async def list(self, path: str) -> Sequence[Entry]:
        # No name holds a slash, so slashes can separate the fields.
        script = (
            f'{_EXISTS} [ -d "$p" ] || exit 92; cd "$p" && for p in ./* ./.[!.]* ./..?*; do'
            f' if [ -L "$p" ]; then printf "link/0"; elif [ -e "$p" ]; then {_DESCRIBE};'
            ' else continue; fi; printf "/%s/" "${p#./}"; done'
        )
        fields = iter((await self._run(path, script)).split("/")[:-1])
        return [_entry(*row) for row in zip(fields, fields, fields, strict=True)]

    async def mkdir(self, path: str) -> None:
        await self._run(path, 'mkdir -p "$p"')

    async def delete(self, path: str, recursive: bool) -> None:
        folder = 'rm -rf "$p"' if recursive else 'rmdir "$p" || exit 93'
        script = f'if [ -L "$p" ] || [ ! -d "$p" ]; then [ -L "$p" ] || {_EXISTS} rm -f "$p";'
        await self._run(path, f"{script} else {folder}; fi", through="${p%/*}")

    async def _run(self, path: str, script: str, through: str = "$p") -> str:
        """Runs `script` on `path`. `through` is the part of the path whose links are followed."""
        command = f'p={shlex.quote(f"./{path}")}; q="{through}"; {_INSIDE} {script}'
        result = await self._sandbox.execute(
            command, timeout=TIMEOUT, cwd=None, env={}, on_output=lambda text: None
        )
        if number := _ERRORS.get(result.exit_code):
            raise os_error(number)
        if result.exit_code:
            raise OSError(errno.EIO, result.stderr.strip()[:300] or "the command failed")
        return result.stdout


def _entry(kind: str, size: str, name: str) -> Entry:
    return Entry(name, kind, int(size.strip() or 0))  # type: ignore[arg-type]
