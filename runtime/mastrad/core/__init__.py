"""Frozen values and the rules for reading them. Nothing here knows of trio."""

import importlib
import sys
from collections.abc import Callable
from typing import Any

__version__ = "0.1.0"


def lazy_exports(package: str, modules: dict[str, str]) -> Callable[[str], Any]:
    """Makes a package's `__getattr__`, which imports each name from its module at first use."""

    def load(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        value = getattr(importlib.import_module(f"{package}.{modules[name]}"), name)
        setattr(sys.modules[package], name, value)
        return value

    return load
