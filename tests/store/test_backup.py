import concurrent.futures
import contextlib
import gzip
import io
import itertools
import json
import os
import random
import resource
import shutil
import signal
import sqlite3
import stat
import subprocess
import sys
import tarfile
import threading
from pathlib import Path

import pytest

from mastrad import MastradError
from mastrad.core.home import Home
from mastrad.store import archive
from mastrad.store.backup import back_up, restore
from mastrad.store.connection import Owners
from tests.support.project import MASTRAD, Project, agent

# Runs the command line, and sends itself a signal just before its nth call of the given kinds.
SIGNALLED = """if True:
    import itertools, os, sys, mastrad.cli, mastrad.cli.backup
    signal, nth, kinds, *sys.argv[1:] = sys.argv[1:]
    calls = itertools.count(1)
    def hook(event, args):
        if event in kinds.split() and next(calls) == int(nth):
            os.kill(os.getpid(), int(signal))
    os.sync = lambda: None  # a killed process loses no cached write, and it would take seconds
    sys.addaudithook(hook)
    sys.exit(mastrad.cli.main())
"""


def signalled(project, number, nth, kinds, *args):
    command = [sys.executable, "-c", SIGNALLED, str(int(number)), str(nth), kinds, *map(str, args)]
    return subprocess.Popen(command, cwd=project.root, stdout=subprocess.DEVNULL)


def sql(folder, script="", query="SELECT 1"):
    with contextlib.closing(sqlite3.connect(folder / "mastra.db")) as db:
        db.executescript(script)
        return db.execute(query).fetchall()


def value(folder):
    return sql(folder, query="SELECT * FROM t")[0][0]


def tree(folder):
    def describe(path):
        found = path.lstat()
        if path.is_symlink():
            return path.readlink()
        return found.st_mode, int(found.st_mtime), path.is_file() and path.read_bytes()

    return {str(path.relative_to(folder)): describe(path) for path in folder.rglob("*")}


@pytest.fixture
def home(project):
    made = Home(project.root)
    script = "PRAGMA journal_mode = WAL; PRAGMA user_version = 1; CREATE TABLE t AS SELECT 'saved'"
    sql(made.make_state(), script)
    project.write({".mastra/workspaces/w/file": "saved", ".mastra/temporary/t/file": "saved"})
    return made


@pytest.fixture
def file(tmp_path):
    (tmp_path / "backups").mkdir()
    return tmp_path / "backups/b.tar.gz"


def save(home, file):
    warnings = {}
    back_up(home, file, warnings.__setitem__)
    return warnings


def restored(file):
    restore(other := Home(file.parent.parent / "other"), file)
    return other.state


def test_a_busy_daemons_backup_serves_in_a_fresh_project(project, provider, tmp_path, file):
    daemon = project.write(agent()).serve()
    before = daemon.call("agents.run", agent="main", input="Hi")
    project.write({".mastra/workspaces/w/a.txt": "kept"})
    with subprocess.Popen([*MASTRAD, "backup", file], cwd=project.root, umask=0) as backup:
        while backup.poll() is None:
            assert daemon.run("main", "Hi").status == "completed"
    assert (backup.returncode, stat.S_IMODE(file.stat().st_mode)) == (0, 0o600)
    assert list(file.parent.iterdir()) == [file]

    fresh, state = Project(tmp_path / "fresh", provider).write(agent()), tmp_path / "state"
    done = fresh.cli("restore", file, "--state-dir", state)
    assert done.returncode == 0 and "Earlier" not in done.stdout
    assert {path.name for path in state.iterdir()} == {"daemon.lock", "mastra.db", "workspaces"}
    assert stat.S_IMODE((state / "mastra.db").stat().st_mode) == 0o600
    assert (state / "workspaces/w/a.txt").read_text() == "kept"
    assert (
        before["run_id"] in fresh.cli("runs", "--json", "--limit=1000", "--state-dir", state).stdout
    )


def test_the_copy_is_one_snapshot_however_fast_another_connection_writes(home, file):
    sql(
        home.state,
        "CREATE TABLE a (n); CREATE TABLE big AS SELECT zeroblob(2e7); CREATE TABLE z (n)",
    )
    began, done = threading.Event(), threading.Event()

    def write():
        with contextlib.closing(sqlite3.connect(home.state / "mastra.db", timeout=0)) as db:
            while not done.is_set():
                db.executescript("BEGIN; INSERT INTO a VALUES (1); INSERT INTO z VALUES (1); END")
                began.set()

    with concurrent.futures.ThreadPoolExecutor() as pool:
        writer = pool.submit(write)
        try:
            assert began.wait(20)
            save(home, file)
        finally:
            done.set()
    writer.result()
    counts = "SELECT count(*) FROM a UNION SELECT count(*) FROM z"
    assert len(found := sql(restored(file), query=counts)) == 1 and found != [(0,)]


def test_deleted_rows_and_their_indexed_words_are_not_in_the_copy(home, file):
    script = """
        PRAGMA secure_delete = OFF; CREATE VIRTUAL TABLE words USING fts5 (text);
        INSERT INTO words VALUES ('xylophone'), ('kept'); DELETE FROM words WHERE text != 'kept'
    """
    sql(home.state, script)
    assert b"xylophone" in (home.state / "mastra.db").read_bytes()
    save(home, file)
    assert b"xylophone" not in gzip.decompress(file.read_bytes())
    assert sql(restored(file), query="SELECT * FROM words('kept')") == [("kept",)]


def test_files_come_back_as_they_were_and_tar_reads_them_too(home, project, file, tmp_path):
    names = "run.sh", "closed/inner", "é\n" + "x" * 200, os.fsdecode(b"\xff"), "/".join("d" * 150)
    project.write({f".mastra/workspaces/w/{name}": os.fsencode(name) for name in names})
    folder = home.state / "workspaces/w"
    (folder / "empty").mkdir()
    (folder / "nothing").touch()
    (folder / "run.sh").chmod(0o751)
    (folder / "closed").chmod(0o500)
    (folder / "twin").hardlink_to(folder / "run.sh")
    (folder / "out").symlink_to(project.write({"keys/key": "hunter2"}).root / "keys")
    (folder / "dangling").symlink_to("../" * 50 + "none")
    os.utime(folder / "file", (1e9, 1e9))
    assert save(home, file) == {}
    assert b"hunter2" not in gzip.decompress(file.read_bytes())

    state = restored(file)
    subprocess.run(["tar", "-xpf", file, "-C", file.parent], check=True)
    for copy, name in itertools.product((state, file.parent), ("workspaces", "temporary")):
        assert tree(copy / name) == tree(home.state / name)
    assert (state / "workspaces/w/twin").samefile(state / "workspaces/w/run.sh")
    assert json.loads((file.parent / "manifest.json").read_text())["format"] == 1


def test_a_sparse_terabyte_stays_sparse(home, file):
    with (home.state / "workspaces/sparse").open("wb") as sparse:
        sparse.seek(2**39)
        sparse.write(b"middle")
        sparse.truncate(2**40)
    assert save(home, file) == {}
    subprocess.run(["tar", "-xf", file, "-C", file.parent], check=True)
    for folder in restored(file), file.parent:
        with (folder / "workspaces/sparse").open("rb") as copy:
            found = os.fstat(copy.fileno())
            assert (found.st_size, found.st_blocks < 10_000) == (2**40, True)
            assert os.pread(copy.fileno(), 8, 2**39 - 1) == b"\0middle\0"
        assert (folder / "workspaces/w/file").read_text() == "saved"


def test_what_cannot_be_copied_is_named_and_the_rest_is_saved(home, project, file):
    folder = home.state / "workspaces/w"
    os.mkfifo(folder / "pipe\x1b")
    (folder / "secret").touch(0)
    (folder / "closed").mkdir(0)
    subprocess.run(["mkdir", "-p", "deep-folder-with-a-long-name/" * 1100], cwd=folder, check=True)
    as_user = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] * (os.getuid() == 0)
    try:
        command = [*as_user, *MASTRAD, "backup", file]
        done = subprocess.run(command, cwd=project.root, capture_output=True, text=True)
        assert done.returncode == 0
        closed, deep, pipe, secret = done.stderr.splitlines()
        assert "w/closed': skipped: Permission" in closed and "w/secret': skipped" in secret
        assert "200 folders deep" in deep and "pipe\\x1b': skipped: it is a pipe" in pipe
        assert (restored(file) / "workspaces/w/file").read_text() == "saved"
    finally:  # pytest's own clean-up is recursive
        subprocess.run(["rm", "-rf", folder / "deep-folder-with-a-long-name"], check=True)


@pytest.mark.parametrize("becomes", ["link to a file", "link to a folder", "pipe", "nothing"])
def test_a_name_that_is_swapped_as_it_is_opened_is_skipped(
    home, project, file, monkeypatch, becomes
):
    victim, lstat = home.state / "workspaces/w/file", os.lstat
    key = project.write({"keys/key": "hunter2"}).root / "keys/key"

    def swap_after_the_check(name, **options):
        found = lstat(name, **options)
        if name == "file" and found.st_ino == inode:
            victim.unlink()
            if becomes == "pipe":
                os.mkfifo(victim)
            elif becomes != "nothing":
                victim.symlink_to(key if "file" in becomes else key.parent)
        return found

    inode = victim.stat().st_ino
    monkeypatch.setattr(os, "lstat", swap_after_the_check)
    assert list(save(home, file)) == ["workspaces/w/file"]
    assert b"hunter2" not in gzip.decompress(file.read_bytes())


@pytest.mark.parametrize("size", [2, 5000])
def test_a_file_that_changes_size_as_it_is_read_spoils_no_other(project, size):
    def write(data):
        if data.startswith(b"top/a\0"):
            os.truncate(project.root / "top/a", size)
        out.write(data)

    project.write({"top/a": "a" * 1000, "top/b": "whole"})
    out, warnings, folder = io.BytesIO(), {}, os.open(project.root, os.O_RDONLY)
    archive.Writer(write, warnings.__setitem__).add(folder, "top", "top")
    os.close(folder)
    with tarfile.open(fileobj=io.BytesIO(out.getvalue())) as tar:
        assert (tar.extractfile("top/b").read(), list(warnings)) == (b"whole", ["top/a"])


def test_a_killed_backup_harms_no_earlier_one_and_the_next_clears_up(home, project, file):
    file.write_text("earlier")
    assert signalled(project, signal.SIGKILL, 2, "os.rename", "backup", file).wait() == -9
    (scratch,) = set(file.parent.iterdir()) - {file}
    assert (file.read_text(), stat.S_IMODE(scratch.stat().st_mode)) == ("earlier", 0o700)
    save(home, file)
    assert list(file.parent.iterdir()) == [file]


def test_a_replaced_backup_stays_whole_for_its_readers_and_its_other_names(home, file):
    file.write_text("first")
    with file.open() as reader:
        save(home, file)
        assert reader.read() == "first"
    (other := file.with_name("other")).hardlink_to(file)
    second = other.read_bytes()
    save(home, file)
    assert other.read_bytes() == second


@pytest.mark.parametrize("large", ["database", "files"])
def test_a_backup_that_runs_out_of_room_harms_no_earlier_one(home, project, file, large):
    if large == "database":
        sql(home.state, "INSERT INTO t VALUES (randomblob(1e6))")
    else:
        project.write({".mastra/workspaces/big": random.Random(0).randbytes(10**6)})
    file.write_text("earlier")
    limit = resource.RLIMIT_FSIZE, (2**18, 2**18)
    done = project.cli("backup", file, preexec_fn=lambda: resource.setrlimit(*limit))
    assert done.returncode == 1 and "with room for" in done.stderr
    assert (list(file.parent.iterdir()), file.read_text()) == ([file], "earlier")


@pytest.mark.parametrize("name", ["mastra.db", "mastra.db-wal", "workspaces/w/b", "."])
def test_a_backup_never_overwrites_the_state(home, name):
    with pytest.raises(MastradError, match="Name another file"):
        save(home, home.state / name)


@pytest.mark.parametrize(
    ("content", "said"), [(None, "no database"), (b"", "is empty"), (b"junk" * 999, "damaged")]
)
def test_a_lost_database_does_not_replace_a_good_backup(home, file, content, said):
    database = home.state / "mastra.db"
    database.unlink() if content is None else database.write_bytes(content)
    file.write_text("earlier")
    with pytest.raises(MastradError, match=said):
        save(home, file)
    assert file.read_text() == "earlier"


def test_restore_refuses_while_a_daemon_or_another_process_uses_the_state(project, file):
    daemon = project.write(agent()).serve()
    save(home := Home(project.root), file)
    with pytest.raises(MastradError, match=r"daemon\.stop"):
        restore(home, file)
    daemon.kill()
    with (
        Owners(home.state / "owners").register(),
        pytest.raises(MastradError, match=f"{os.getpid()} is"),
    ):
        restore(home, file)
    assert len(restore(home, file)) == 1


def test_no_daemon_starts_during_a_restore(home, project, file):
    save(home, file)
    restoring = signalled(project.write(agent()), signal.SIGSTOP, 1, "os.rename", "restore", file)
    try:
        os.waitpid(restoring.pid, os.WUNTRACED)
        refused = project.cli("serve")
    finally:
        restoring.send_signal(signal.SIGCONT)
    assert (restoring.wait(), refused.returncode) == (0, 1) and "restore" in refused.stderr


def crash_with_a_change_in_the_log(home):
    code = """if True:
        import os, sqlite3
        (db := sqlite3.connect("mastra.db")).executescript("UPDATE t SET \\"'saved'\\" = 'later'")
        os._exit(0)
    """
    subprocess.run([sys.executable, "-c", code], cwd=home.state, check=True)
    (home.state / "workspaces/w/file").write_text("later")
    assert (home.state / "mastra.db-wal").stat().st_size


def test_a_restore_killed_at_any_step_is_mended_by_the_next_and_loses_nothing(home, project, file):
    save(home, file)
    crash_with_a_change_in_the_log(home)
    for nth in itertools.count(1):
        state = Path(shutil.copytree(home.state, project.root / f"state-{nth}"))
        args = "restore", file, "--state-dir", state
        if not signalled(
            project, signal.SIGKILL, nth, "os.rename os.remove os.rmdir", *args
        ).wait():
            break
        database = state / "mastra.db"
        if database.exists() and database.stat().st_size:  # then the store would open it
            seen = shutil.copytree(state, project.root / f"seen-{nth}")
            assert value(seen) == (seen / "workspaces/w/file").read_text()
        else:
            assert database.exists() or (state / "mastra.db-wal").exists()

        kept = restore(Home(project.root, state), file)[0]
        assert not list(state.glob("mastra.db-*")) and not list(state.glob("re*ing"))
        assert (value(state), (state / "workspaces/w/file").read_text()) == ("saved", "saved")
        assert (value(kept), (kept / "workspaces/w/file").read_text()) == ("later", "later")
    assert nth > 8


def repack(file, *extra, replace=()):
    """Rewrites the archive with some files' contents replaced, and with more entries."""
    with (
        tarfile.open(fileobj=io.BytesIO(file.read_bytes())) as old,
        tarfile.open(file, "w:gz") as new,
    ):
        for member in old:
            data = old.extractfile(member).read() if member.isfile() else b""
            data = dict(replace).get(member.name, lambda same: same)(data)
            member.size = len(data)
            new.addfile(member, io.BytesIO(data))
        for name, kind, target in extra:
            member = tarfile.TarInfo(name)
            member.type, member.linkname = kind, target
            new.addfile(member)


def assert_refused(home, file, said):
    before = tree(home.state / "workspaces"), (home.state / "mastra.db").read_bytes()
    with pytest.raises(MastradError, match=said):
        restore(home, file)
    assert (tree(home.state / "workspaces"), (home.state / "mastra.db").read_bytes()) == before
    assert not list(home.state.glob("re*"))


def test_an_archive_that_is_cut_short_or_has_a_changed_byte_is_refused(home, file):
    save(home, file)
    whole = file.read_bytes()
    for at in *range(10, len(whole) - 20, 23), len(whole) - 6:
        for damaged in whole[:at], whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :]:
            with contextlib.suppress(Exception):  # deflate has a few spare bits
                if gzip.decompress(damaged) == gzip.decompress(whole):
                    continue
            file.write_bytes(damaged)
            assert_refused(home, file, "is damaged")


@pytest.mark.parametrize(
    ("name", "change", "said"),
    [
        ("manifest.json", lambda _: b'{"format": 2}', "Upgrade mastrad"),
        ("manifest.json", lambda _: b"[]", "is damaged"),
        ("mastra.db", lambda db: db[:60] + (999).to_bytes(4) + db[64:], "Upgrade mastrad"),
        ("mastra.db", lambda db: db[:4096] + b"\1" * (len(db) - 4096), "is damaged"),
        ("mastra.db", lambda _: b"", "not mastrad's"),
    ],
)
def test_a_newer_format_or_a_bad_database_is_refused(home, file, name, change, said):
    save(home, file)
    repack(file, replace={name: change})
    assert_refused(home, file, said)


@pytest.mark.parametrize(
    "entries",
    [
        [("../../escaped", tarfile.REGTYPE, "")],
        [("{root}/escaped", tarfile.REGTYPE, "")],
        [("temporary/..", tarfile.DIRTYPE, "")],
        [("temporary/l", tarfile.SYMTYPE, "{root}"), ("temporary/l/escaped", tarfile.REGTYPE, "")],
        [("temporary/l", tarfile.SYMTYPE, "{root}/escaped"), ("temporary/l", tarfile.REGTYPE, "")],
        [("temporary/l", tarfile.LNKTYPE, "{root}/mastra.toml")],
        [("temporary/l", tarfile.LNKTYPE, "mastra.db")],
        [("temporary/pipe", tarfile.FIFOTYPE, "")],
        [("mastra.db-wal", tarfile.REGTYPE, "")],
    ],
)
def test_an_entry_that_no_backup_holds_is_refused(home, file, entries):
    save(home, file)
    root = home.root
    repack(file, *((n.format(root=root), kind, to.format(root=root)) for n, kind, to in entries))
    assert_refused(home, file, "is damaged")
    assert not (root / "escaped").exists()
