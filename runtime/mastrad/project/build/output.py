"""Writes a build. It replaces or deletes only what an earlier build wrote, and no one has changed.

Every refusal comes before the first write.
"""

import contextlib
import functools
import os
import shutil
from collections.abc import Callable
from pathlib import Path

from mastrad.core.errors import MastradError
from mastrad.core.home import STATE
from mastrad.project.build.contents import Contents
from mastrad.project.build.manifest import MANIFEST, Manifest, digest
from mastrad.project.env import ENV


def write(contents: Contents, new: Manifest, out: Path) -> None:
    """Writes the build to `out`, which is a resolved path."""
    root = contents.home.root
    _check_destination(contents, out)
    old = _earlier_build(out)
    _check_files(old, new, out)

    out.mkdir(parents=True, exist_ok=True)
    if not old.files:  # marks the folder as ours, should this build be cut short
        _replace(out, MANIFEST, lambda draft: draft.write_text(old.text()))
    for name in old.files.keys() - new.files.keys():
        (out / name).unlink(missing_ok=True)
    for name in sorted(set(old.folders) - set(new.folders), reverse=True):
        with contextlib.suppress(OSError):  # it holds something that is not ours
            (out / name).rmdir()
    for name in new.folders:
        (out / name).mkdir(exist_ok=True)
    for name in new.files:
        _replace(out, name, functools.partial(shutil.copy, root / name))
    _replace(out, MANIFEST, lambda draft: draft.write_text(new.text()))


def _check_destination(contents: Contents, out: Path) -> None:
    home = contents.home
    if home.root.is_relative_to(out) or out == home.state:
        raise _refusal(f"{out} holds the project or its state. Choose another folder.")
    discovered = (home.root / name for name in ("agents", "workflows", "schedules"))
    for folder in *discovered, *sorted(contents.folders):
        if out.is_relative_to(folder):
            raise _refusal(f"{folder} is part of what is built. Choose a folder outside it.")


def _earlier_build(out: Path) -> Manifest:
    if not out.exists() or {path.name for path in out.iterdir()} <= {STATE, ENV}:
        return Manifest()
    if not (old := Manifest.read(out)):
        raise _refusal(f"{out} is not empty, and is not a build. Choose a new or empty folder.")
    return old


def _check_files(old: Manifest, new: Manifest, out: Path) -> None:
    for name in sorted({*old.files, *old.folders, *new.files, *new.folders}):
        path = out / name
        if Path(os.path.realpath(path)) != path or out not in path.parents:
            raise _refusal(f"{path} is a link, or leads out of the build. Choose another folder.")
        if path.is_file():
            ours = digest(path) in (old.files.get(name), new.files.get(name))
        else:
            ours = not path.exists() or name not in new.files or name in old.folders
        if not ours:
            raise _refusal(f"{path} is not as a build left it, and would be lost. Move it away.")


def _replace(out: Path, name: str, fill: Callable[[Path], object]) -> None:
    """Writes a file atomically, so that a daemon serving the folder never reads half of it."""
    draft = out / ".mastrad-draft"
    draft.unlink(missing_ok=True)
    fill(draft)
    draft.replace(out / name)


def _refusal(message: str) -> MastradError:
    return MastradError("invalid_output_folder", message)
