"""Imports a project's files, and turns whatever goes wrong into a file, a line and a fix."""

import functools
import inspect
import re
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

import attrs

from mastrad.agent.definition import Agent
from mastrad.core.errors import describe, install_fix, suggest
from mastrad.core.problems import ConfigError, Location
from mastrad.memory.definition import Memory
from mastrad.project.discovery.deadline import Hang, run_with_deadline
from mastrad.project.discovery.folders import is_own
from mastrad.project.discovery.modules import Modules
from mastrad.workspace.definition import Workspace

_TYPO = re.compile(r"(Agent|Memory|Schedule|Workspace)\.__init__.* unexpected keyword \w+ '(\w+)'")


def export_name(path: Path) -> str:
    return re.sub(r"\W", "_", re.sub(r"^\d+[\W_]*", "", path.stem))  # a number only sets an order


class Importer:
    def __init__(self, modules: Modules) -> None:
        self.modules = modules
        self.deadline: float | None = None

    def export(self, path: Path, name: str) -> Any:
        """What the file at `path` calls `name`, or else `default`."""
        if found := self.exports(path, name):
            return found[0]
        names = vars(self.load(path))
        own = [
            key
            for key, value in names.items()
            if inspect.isfunction(value) and value.__module__ == names["__name__"]
        ]
        listed = f" (its functions: {', '.join(own)})" if own else ""
        raise ConfigError(
            Location(path),
            f"the file defines neither `{name}` nor `default`{listed}",
            fix=f"Define `{name}`. If the file is only a helper, start its name with `_`.",
        )

    def exports(self, path: Path, name: str) -> list[Any]:
        """All that could be the export, the likeliest first."""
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
            if self.deadline:
                run_with_deadline(run, path, self.deadline, self._is_own)
            else:
                run()
        except BaseException as error:
            sys.modules.pop(name, None)
            if isinstance(error, Hang):
                self.modules.hung[error.problem.location.file] = error
            if isinstance(error, Hang) or (
                isinstance(error, KeyboardInterrupt) and not self.deadline
            ):
                raise
            raise self.explain(error, path) from None
        return module

    def explain(self, error: BaseException, path: Path) -> ConfigError:
        places = [
            Location(Path(frame.f_code.co_filename), line)
            for frame, line in traceback.walk_tb(error.__traceback__)
        ]
        message, fix = describe(error), "Correct the code: it runs when the project is loaded."
        match error:
            case SyntaxError(filename=str(file)):
                places.append(Location(Path(file), error.lineno))
                message, fix = f"SyntaxError: {error.msg}", "Correct the syntax."
            case TypeError() if typo := _TYPO.match(str(error)):
                message = f"{typo[1]} has no setting {typo[2]!r}"
                fix = suggest(typo[2], _settings_of(typo[1]))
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
        own = [location for location in places if self._is_own(location.file)]
        return ConfigError(own[-1] if own else Location(path), message, fix=fix)

    def _is_own(self, file: Path) -> bool:
        return is_own(self.modules.root, file)


def _settings_of(name: str) -> set[str]:
    from mastrad.schedules.definition import Schedule

    definitions = {cls.__name__: cls for cls in (Agent, Memory, Schedule, Workspace)}
    return attrs.fields_dict(definitions[name]).keys() - {"location"}
