"""Imports a project's files, and turns whatever goes wrong into a file, a line and a fix."""

import functools
import inspect
import itertools
import re
import sys
import threading
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

import attrs

from mastrad.core.errors import describe, install_fix, suggest
from mastrad.core.problems import ConfigError, Location
from mastrad.project.discovery.folders import is_own
from mastrad.project.discovery.modules import ImportTimeout, Modules

MIN_WAIT = 1.0  # before an import is given up merely because its file was saved again
PACKAGE_TIMEOUT = 120.0  # an installed package may be slow to import, and is not being edited

_TYPO = re.compile(r"(Agent|Memory|Schedule|Workspace)\.__init__.* unexpected keyword \w+ '(\w+)'")


def export_name(path: Path) -> str:
    return re.sub(r"\W", "_", re.sub(r"^\d+[\W_]*", "", path.stem))  # a number only sets an order


@attrs.define
class Importer:
    modules: Modules
    timeout: float | None = None

    def export(self, path: Path, name: str) -> Any:
        """Returns the file's variable `name`, or else its `default`."""
        if found := self.exports(path, name):
            return found[0]
        module = self.load(path)
        functions = {key: value for key, value in vars(module).items() if inspect.isfunction(value)}
        own = [key for key, value in functions.items() if value.__module__ == module.__name__]
        listed = f" (its functions: {', '.join(own)})" if own else ""
        message = f"the file defines neither `{name}` nor `default`{listed}"
        fix = f"Define `{name}`. If the file is only a helper, start its name with `_`."
        raise ConfigError(Location(path), message, fix=fix)

    def exports(self, path: Path, name: str) -> list[Any]:
        """Returns each value that could be the export, the likeliest first."""
        names = vars(self.load(path))
        keys = name, "default", *(key for key in names if key.lower() == name.lower())
        return [names[key] for key in keys if key in names and not inspect.ismodule(names[key])]

    def load(self, path: Path) -> ModuleType:
        name = self.modules.name_of(path)
        loaded = sys.modules.get(name)
        if loaded and loaded.__file__ == str(path):
            return loaded
        module = sys.modules[name] = self.modules.create(name, path)
        assert module.__spec__ and module.__spec__.loader
        run = functools.partial(module.__spec__.loader.exec_module, module)
        try:
            self._run_with_timeout(run, path, self.timeout) if self.timeout else run()
        except BaseException as error:
            sys.modules.pop(name, None)
            if isinstance(error, KeyboardInterrupt) and not self.timeout:
                raise
            raise self.explain(error, path) from None
        return module

    def explain(self, error: BaseException, path: Path) -> ConfigError:
        frames = traceback.walk_tb(error.__traceback__)
        locations = [Location(_file(frame), line) for frame, line in frames]
        message, fix = describe(error), "Correct the code: it runs when the project is loaded."
        match error:
            case ImportTimeout():
                return error
            case ModuleNotFoundError(name=str(module)) if module in self.modules.blocked:
                return self.modules.blocked[module]
            case SyntaxError(filename=str(file)):
                locations.append(Location(Path(file), error.lineno))
                message, fix = f"SyntaxError: {error.msg}", "Correct the syntax."
            case TypeError() if typo := _TYPO.match(str(error)):
                message = f"{typo[1]} has no setting {typo[2]!r}"
                fields = attrs.fields_dict(getattr(sys.modules["mastrad"], typo[1]))
                fix = suggest(typo[2], fields.keys() - {"location"})
            case SystemExit():
                message, fix = "the file exits when it is imported", "Remove the call to exit."
            case ModuleNotFoundError(name=str(module)) if module.startswith(self.modules.prefix):
                message = f"there is no {module.rpartition('.')[2]}.py where this import looks"
                fix = "Check the name, and the number of dots."
            case ModuleNotFoundError(name=str(module)):
                package = module.partition(".")[0]
                fix = install_fix(package)
                if (path.parent / f"{package}.py").exists():
                    fix = f"Import a neighbour with a dot: from .{package} import ..."
        own = [location for location in locations if self._is_own(location.file)]
        return ConfigError(own[-1] if own else Location(path), message, fix=fix)

    def _run_with_timeout(self, run: Callable[[], object], path: Path, seconds: float) -> None:
        thread = _ImportThread(target=run, daemon=True)
        began = last_in_package = time.time()
        thread.start()
        while not thread.ends_within(0.05):
            now, stack = time.time(), thread.stack()
            own = [frame for frame in stack if self._is_own(_file(frame))]
            if any(frame.f_code.co_name == "<module>" and frame not in own for frame in stack):
                last_in_package = now if now - began < PACKAGE_TIMEOUT else last_in_package
            elif now - began > MIN_WAIT and any(_saved(_file(f), began, now) for f in own):
                break  # the fix may have come already
            if now - last_in_package > seconds:
                break
        else:
            if thread.error:
                raise thread.error
            return

        location = Location(_file(own[0]), own[0].f_lineno) if own else Location(path)
        fix = "Move slow work into a function or the lifespan, or raise [daemon] import_timeout."
        message = f"the import was still here after {now - began:.0f} s"
        error = self.modules.timed_out[location.file] = ImportTimeout(location, message, fix=fix)
        error.thread = thread
        if not thread.stop():  # then it keeps the lock of each module but the one that `load` runs
            names = [f.f_globals["__name__"] for f in own if f.f_code.co_name == "<module>"]
            self.modules.block(names[:-1], error)
        raise error

    def _is_own(self, file: Path) -> bool:
        return is_own(self.modules.root, file)


class _ImportThread(threading.Thread):
    """A thread that can be stopped whenever it runs Python code, by a trace function."""

    error: BaseException | None = None

    def run(self) -> None:
        sys.settrace(lambda *_: None)  # traces no line, but lets `stop` give frames a function
        try:
            super().run()
        except BaseException as error:
            self.error = error

    def ends_within(self, seconds: float) -> bool:
        self.join(seconds)
        return not self.is_alive()

    def stack(self) -> list[FrameType]:
        """Returns the frames of the work, innermost first."""
        top = sys._current_frames().get(self.ident or 0)
        frames = [frame for frame, _ in traceback.walk_stack(top)] if top else []
        return list(itertools.takewhile(lambda f: f.f_code is not self.run.__code__, frames))

    def stop(self) -> bool:
        """Returns False if the thread is blocked in a call. It then ends when that returns."""
        for frame in self.stack():
            frame.f_trace = lambda *_: sys.exit()
            frame.f_trace_opcodes = True  # `while True: pass` never begins a new line
        return self.ends_within(0.2)


def _file(frame: FrameType) -> Path:
    return Path(frame.f_code.co_filename)


def _saved(file: Path, start: float, end: float) -> bool:
    return not file.exists() or start < file.stat().st_ctime <= end
