"""Clean-up copes with whatever a model or a command leaves."""

import os
import resource
import threading
from pathlib import Path

import pytest
import trio
import trio.testing

from mastrad.workspace.local import files as local
from mastrad.workspace.local.folders import make_temporary, remove_tree
from mastrad.workspace.providers import Config


def filesystem(state, owner="ann"):
    config = Config(folder=state / owner, owner=owner, private=(state, state))
    return local.LocalFilesystem.of(config)


@pytest.fixture
def few_descriptors():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(
        resource.RLIMIT_NOFILE, (len(list(Path("/dev/fd").iterdir())) + 64, limits[1])
    )
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)


@pytest.mark.parametrize("how", ["delete", "remove_tree", "make_temporary"])
async def test_any_tree_is_removed(tmp_path, few_descriptors, how):
    files, deep = filesystem(tmp_path), "tmp-1x-a/" + "d/" * 2500
    (outside := tmp_path / "outside").mkdir(0o500)
    await files.write(f"{deep}f", b"x")
    assert await files.read(f"{deep}../d/f", 9) == b"x"
    top = files.root / "tmp-1x-a"
    (top / "link").symlink_to(outside)
    os.mkfifo(top / "pipe")
    for name, mode in ("-rf\n", 0), (os.fsdecode(b"\xff"), 0o500), ("x" * 255, 0o300):
        (top / name / name).mkdir(parents=True)
        (top / name).chmod(mode)
    top.chmod(0)
    if how == "delete":
        await files.delete(top.name, True)
    elif how == "remove_tree":
        await remove_tree(str(top))
    else:
        await make_temporary(files.root)
        with trio.fail_after(60):
            while top.exists():
                await trio.sleep(0.01)
    assert not top.exists() and outside.stat().st_mode & 0o777 == 0o500


async def test_what_is_missing_or_no_folder_raises_nothing(tmp_path):
    (tmp_path / "file").touch()
    for name in "missing", "missing/below", "file/below", "file":
        await remove_tree(str(tmp_path / name))
    assert not (tmp_path / "file").exists()


async def test_a_temporary_folder_is_kept_only_while_in_use(tmp_path):
    (left := tmp_path / f"tmp-{os.getpid()}-left").mkdir()  # by a daemon that had the same pid
    made = {await make_temporary(tmp_path), await make_temporary(tmp_path)}
    assert not left.exists() and set(map(str, tmp_path.iterdir())) == made


async def test_one_end_user_cannot_take_every_thread(tmp_path):
    gate = threading.Event()
    async with trio.open_nursery() as nursery:
        for _ in range(50):
            nursery.start_soon(local.run_in_thread, "ann", gate.wait)
        try:
            await trio.testing.wait_all_tasks_blocked()
            assert not trio.to_thread.current_default_thread_limiter().borrowed_tokens
            with trio.fail_after(30):
                assert await filesystem(tmp_path, "bob").list(".") == []
        finally:
            gate.set()
