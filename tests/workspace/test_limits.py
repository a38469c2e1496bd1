"""The `local` sandbox's limits on memory, disk and priority, on both back ends."""

import contextlib
import errno
import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import trio

from mastrad.workspace.catalog import LOCAL_SANDBOX
from mastrad.workspace.local.files import LocalFilesystem
from mastrad.workspace.local.folders import remove_tree
from mastrad.workspace.local.sandbox import LocalSandbox
from mastrad.workspace.providers import Config

MB = 2**20
DEFAULTS = {k: v.get("default") for k, v in LOCAL_SANDBOX.config_schema["properties"].items()}
FOREVER = "import time; time.sleep(600)"


def python(*lines):
    return f"python3 -c {shlex.quote('\n'.join(lines))}"


def configure(state, name="a", owner="ann", **values):
    config = Config(folder=state / "workspaces" / name, owner=owner, private=(state, state))
    config.update(values)
    return config


class Shell:
    def __init__(self, sandbox):
        self.sandbox, self.files = sandbox, sandbox.filesystem

    async def __call__(self, command, on_output=lambda text: None):
        return await self.sandbox.execute(
            command, timeout=60, cwd=None, env={}, on_output=on_output
        )

    async def succeeds(self, command):
        result = await self(command)
        assert (result.exit_code, result.stderr) == (0, ""), result
        return result.stdout

    async def meets(self, limit, command):
        result = await self(command)
        assert result.exit_code and not result.timed_out and limit in result.stderr, result

    @contextlib.asynccontextmanager
    async def beside(self, command):
        """Runs a command, from its first output on, which must outlast the block."""

        async def run():
            result = await self(command, lambda text: started.set())
            pytest.fail(f"the bystander ended: {result}")

        started = trio.Event()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(run)
            await started.wait()
            yield
            await self.succeeds("true")
            nursery.cancel_scope.cancel()


@pytest.fixture
async def start(isolation, tmp_path):
    async def started(state=tmp_path, name="a", owner="ann", **values):
        values = {**DEFAULTS, "isolation": isolation, **values}
        sandboxes.append(await LocalSandbox.start(configure(state, name, owner, **values)))
        return Shell(sandboxes[-1])

    sandboxes = []
    yield started
    for sandbox in sandboxes:
        await sandbox.aclose()


@pytest.fixture
def small_disk(tmp_path):
    """A disk of 200 MB and 30,000 inodes, whose reserve is a quarter of each."""
    (disk := tmp_path / "disk").mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=200m,nr_inodes=30000", "tmpfs", disk]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("only root can mount a small disk")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def take(megabytes):
    return f"data = b'x' * ({megabytes} << 20)"


async def test_memory_is_limited_for_all_commands_together(start):
    sh = await start(max_memory_mb=100)
    await sh.succeeds(python(take(85), "import time; time.sleep(0.2)"))
    await sh.meets("max_memory_mb", python(take(101), FOREVER))
    async with sh.beside(python(take(35), "print(flush=True)", FOREVER)):
        await sh.meets("max_memory_mb", python(take(65), FOREVER))


FILL = "for n in range(0, len(m), 4096): m[n] = 1"
HIDDEN_MEMORY = {
    "memfd": "fd = memfd()\nfor _ in range(120): os.write(fd, bytes(1 << 20))",
    "shared map": f"m = mmap.mmap(-1, 120 << 20)\n{FILL}",
    "left by children": """m = mmap.mmap(-1, 400 << 20)
for part in range(40):
    if not os.fork():
        m[part * 10 << 20 : (part + 1) * 10 << 20] = b'x' * (10 << 20)
        os._exit(0)
    os.wait()""",
    "not dumpable": "libc.prctl(4, 0, 0, 0, 0); os.posix_fallocate(memfd(), 0, 120 << 20)",
    "copied on write": f"m = bytearray(40 << 20)\n{FILL}\nos.fork(); os.fork()\n{FILL}",
}
PRELUDE = "import ctypes, mmap, os, time; libc = ctypes.CDLL(None)"
PRELUDE += "; memfd = lambda: libc.memfd_create(b'm', 0)"


@pytest.mark.parametrize("kind", HIDDEN_MEMORY)
async def test_every_kind_of_memory_counts(start, kind):
    sh = await start(max_memory_mb=100)
    await sh.meets("max_memory_mb", python(PRELUDE, HIDDEN_MEMORY[kind], FOREVER))


async def test_reserved_and_shared_pages_count_as_they_are_used(start):
    sh = await start(max_memory_mb=100)
    reserve = "a = mmap.mmap(-1, 4 << 30); b = mmap.mmap(-1, 4 << 30, mmap.MAP_PRIVATE)"
    share = f"{take(55)}; os.fork(); os.fork()"
    mapped = f"fd = memfd(); os.ftruncate(fd, 60 << 20); m = mmap.mmap(fd, 0)\n{FILL}"
    spawn = f"{take(60)}\nimport subprocess\nfor _ in range(200): subprocess.run('true')"
    for code in reserve, share, mapped, spawn:
        await sh.succeeds(python(PRELUDE, code, "time.sleep(0.2)"))


@pytest.mark.parametrize("isolation", ["bwrap"], indirect=True)
async def test_shared_memory_counts_and_goes_with_the_last_command(start):
    sh = await start(max_memory_mb=100)
    await sh.meets("max_memory_mb", "head -c 101M /dev/zero >/dev/shm/f")
    await sh.meets(
        "max_memory_mb", f"head -c 60M /dev/zero >/dev/shm/f; {python(take(50), FOREVER)}"
    )
    segment = """libc.shmat.restype = ctypes.c_void_p
at = libc.shmat(libc.shmget(0, 30 << 20, 0o600), None, 0)
ctypes.memset(at, 1, 30 << 20); libc.shmdt(ctypes.c_void_p(at))"""
    await sh.meets("max_memory_mb", python(PRELUDE, *[segment] * 4, FOREVER))
    await sh.succeeds(python(PRELUDE, segment, "libc.msgget(0, 0o600); libc.semget(0, 1, 0o600)"))
    await sh.succeeds("mkdir /dev/shm/d; echo >/dev/shm/d/f; chmod 0 /dev/shm/d")
    assert await sh.succeeds("ls -A /dev/shm; tail -qn+2 /proc/sysvipc/*") == ""
    async with sh.beside("echo kept | tee /dev/shm/f; sleep 600"):
        for _ in range(2):
            assert await sh.succeeds("cat /dev/shm/f") == "kept\n"
    assert await sh.succeeds("ls -A /dev/shm") == ""
    assert "Read-only" in (await sh("echo >/dev/f")).stderr
    await sh.succeeds(python("import multiprocessing as m; m.Pool(2).map(abs, [1])"))


async def test_a_writer_is_stopped_at_the_quota_and_can_still_delete(start):
    sh = await start(max_disk_mb=10)
    await sh.succeeds("head -c 9M /dev/zero >f && fallocate -l 512K g && rm f g")
    await sh.meets("max_disk_mb", "yes >f")
    assert (await sh.files.stat("f")).size == 10 * MB
    await sh.meets("max_disk_mb", "head -c 1M /dev/zero >g")
    for write in sh.files.write("h", b"x"), sh.files.mkdir("d"):
        with pytest.raises(OSError, match="max_disk_mb"):
            await write
    assert await sh.files.read("f", 2) == b"y\n"
    assert await sh.succeeds("ls; head -1 f 2>/dev/null") == "f\ng\ny\n"
    await sh.succeeds("rm f g && echo done >log")
    await sh.succeeds("head -c 9M /dev/zero >f")


FILLERS = {
    "medium files": "n=0; while :; do head -c 1M /dev/zero >f$((n += 1)); done",
    "empty files": "n=0; while :; do : >f$((n += 1)); done",
    "folders": python("import os", "while True: os.mkdir('d'); os.chdir('d')"),
    "both folders": 'head -c 6M /dev/zero >f; head -c 6M /dev/zero >"$TMPDIR/f"; sleep 600',
    "unreadable": "mkdir d; exec 3>d/a 4>d/b; chmod 0 d; head -c 6M /dev/zero >&3; yes >&4",
    "fallocate": "fallocate -l 11M f",
    "fallocate past the end": ": >f; fallocate --keep-size -l 11M f",
    "fallocate often": "n=0; while fallocate -l 4M f$((n += 1)); do :; done; false",
    "unlinked": python(
        "import tempfile",
        "files = [tempfile.TemporaryFile() for _ in range(3)]",
        "for file in files: file.write(bytes(4 << 20))",
        FOREVER,
    ),
    "SIGXFSZ ignored": python("file = open('f', 'wb')", "while True: file.write(bytes(9999))"),
}


@pytest.mark.parametrize("kind", FILLERS)
async def test_every_kind_of_file_counts(start, kind):
    sh = await start(max_disk_mb=10)
    await sh.meets("max_disk_mb", FILLERS[kind])
    await sh.succeeds('chmod -f u+rwx d; rm -rf ./* "$TMPDIR"/*')
    await sh.succeeds("head -c 9M /dev/zero >f")


async def test_words_on_stderr_meet_no_limit(start):
    sh = await start(max_disk_mb=10)
    for code in 0, 1:
        result = await sh(f"echo 'error: File too large' >&2; exit {code}")
        assert result.stderr == "error: File too large\n"


async def test_short_commands_cannot_add_up_past_the_quota(start):
    sh = await start(max_disk_mb=2)
    for n in range(10):
        await sh(f"head -c 900K /dev/zero >f{n}")
    assert sum(entry.size for entry in await sh.files.list(".")) < 3.5 * MB


async def test_links_and_holes_take_no_room(start):
    sh = await start(max_disk_mb=10)
    await sh.succeeds("head -c 6M /dev/zero >a; ln a b; ln -s /usr c; truncate -s 9M d; sleep 0.2")
    await sh.files.write("e", bytes(3 * MB))


async def test_only_the_writer_is_stopped(start):
    sh = await start(max_disk_mb=10)
    async with sh.beside("echo; exec yes >/dev/null"):
        for kind in "medium files", "empty files", "SIGXFSZ ignored":
            await sh.meets("max_disk_mb", FILLERS[kind])
            await sh.succeeds("rm f*")


async def test_file_tools_obey_the_quota_with_no_sandbox(tmp_path):
    def files():
        return LocalFilesystem.of(configure(tmp_path, max_disk_mb=1))

    await files().write("a", bytes(MB - 4096))
    with pytest.raises(OSError, match="max_disk_mb"):
        await files().mkdir("b/c")
    await files().write("b", b"")
    with pytest.raises(OSError, match="max_disk_mb") as refusal:
        await files().write("b", bytes(4097))
    assert refusal.value.errno == errno.EDQUOT
    await files().write("a", b"smaller")
    await files().write("c", bytes(MB - 8192))
    await files().delete("c", False)
    await files().write("d", bytes(MB - 8192))


@pytest.mark.parametrize("kind", ["medium files", "empty files", "fallocate often", "one file"])
async def test_one_end_user_leaves_room_for_others(small_disk, start, kind):
    for name in "abcd":
        sh = await start(small_disk, name)
        result = await sh(FILLERS.get(kind, "yes >f"))
        assert "one end user's files" in result.stderr, result
    with pytest.raises(OSError, match="one end user's files"):  # a refused 4 MB may leave that
        await LocalFilesystem.of(configure(small_disk, "e")).write("f", bytes(4 * MB + 1))
    await (await start(small_disk, "f", "bob")).succeeds(
        "head -c 15M /dev/zero >f; touch $(seq 200)"
    )
    for name in "abcd":
        await remove_tree(str(small_disk / "workspaces" / name))
    await LocalFilesystem.of(configure(small_disk, "e")).write("f", bytes(4 * MB + 1))


async def test_anothers_writes_leave_an_end_user_her_files_and_her_edits(small_disk, start):
    ann, bob = await start(small_disk), await start(small_disk, "b", "bob")
    await ann.succeeds("head -c 70000000 /dev/zero >data; echo v1 >notes; seq 100000 >table")
    await bob.meets("one end user's files", "yes >f")
    rewrite = python("text = open('table').read()", "open('table', 'w').write(text)")
    await ann.succeeds(f"echo v2 >notes && {rewrite} && cp table copy")
    await ann.files.write("new", b"hi")
    await ann.succeeds(": >data; sleep 0.2; head -c 70000000 /dev/zero >data")
    assert await ann.succeeds("cat notes; tail -1 table") == "v2\n100000\n"


async def test_the_allowance_past_a_share_is_given_once(small_disk, start):
    ann = await start(small_disk)
    await ann.succeeds("head -c 70M /dev/zero >data")
    await (await start(small_disk, "b", "bob")).meets("one end user's files", "yes >f")
    free = shutil.disk_usage(small_disk).free
    with pytest.raises(OSError, match="one end user's files"):
        for n in range(4):  # of 40 MB, the allowance is 1.25
            await LocalFilesystem.of(configure(small_disk, str(n))).write("f", bytes(MB // 3))
    for n in range(30):
        await ann(f"head -c 1M /dev/zero >f{n}")
    assert free - shutil.disk_usage(small_disk).free < 8 * MB


async def test_files_that_everyone_shares_leave_room_for_others(small_disk, start):
    sh = await start(small_disk, owner="")
    await sh.succeeds("head -c 74M /dev/zero >f && rm f")
    await sh.meets("all shared files", "yes >f")
    await (await start(small_disk, "b", "")).meets("all shared files", "yes >f")
    await (await start(small_disk, "c", "bob")).succeeds("head -c 30M /dev/zero >f")


async def test_the_stores_reserve_is_kept(small_disk, start):
    quiet = await start(small_disk, "quiet", "bob")
    async with quiet.beside("echo; exec yes >/dev/null"):
        for owner in "abcdefgh":
            await (await start(small_disk, owner, owner)).meets("reserve of 50 MB", "yes >f")
        assert shutil.disk_usage(small_disk).free >= 50 * MB
        (small_disk / "database").write_bytes(bytes(10 * MB))
        sh = await start(small_disk, "a", "a")
        await sh.meets("disk is full, but for the store's reserve", "echo x >>f")
        await sh.meets("disk is full, but for the store's reserve", "mkdir d")
        await sh.meets("disk is full, but for the store's reserve", "echo x >f")
        assert await sh.succeeds("echo >/dev/null; head -1 f") == "y\n"
        with pytest.raises(OSError, match="disk is full, but for the store's reserve"):
            await quiet.files.write("f", b"x")
        await sh.succeeds("rm f")
        await quiet.files.write("f", b"x")


async def test_commands_have_the_lowest_priority_even_in_a_new_session(start):
    sh = await start()
    assert await sh.succeeds("nice -n -5 nice 2>/dev/null") == "19\n"
    if not Path("/proc/self/autogroup").exists():
        return
    sleep = f"sleep 600.{int.from_bytes(os.urandom(4))}"

    def groups():
        pids = subprocess.run(["pgrep", "-xf", sleep], stdout=-1).stdout.split()
        return [Path(f"/proc/{int(pid)}/autogroup").read_text().split()[-1] for pid in pids]

    async with sh.beside(f"setsid {sleep} & echo; {sleep}"):
        with trio.fail_after(30):
            while groups() != ["19", "19"]:
                await trio.sleep(0.01)
