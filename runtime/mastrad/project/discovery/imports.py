"""Reads the imports out of Python source, wherever in it they stand. It runs nothing."""

import ast
import re
from collections.abc import Iterator

import attrs

_CATCHES = re.compile(r"\b(ImportError|ModuleNotFoundError)\b")
_MAY_NOT_RUN = re.compile(r"\b(TYPE_CHECKING|__name__|sys\.(platform|version_info)|os\.name)\b")


@attrs.frozen
class Import:
    module: str | None
    """With its leading dots. `None` if it is computed."""
    line: int
    optional: bool
    """Whether the code is written to do without it."""
    names: tuple[str, ...] = ()
    """What is taken from the module, which may be more modules."""


def imports_in(node: ast.AST, optional: bool = False) -> Iterator[Import]:
    match node:
        case ast.Import():
            yield from (Import(alias.name, node.lineno, optional) for alias in node.names)
        case ast.ImportFrom():
            names = tuple(alias.name for alias in node.names)
            yield Import("." * node.level + (node.module or ""), node.lineno, optional, names)
        case ast.Call(
            ast.Name("__import__" | "import_module") | ast.Attribute(attr="import_module"), args
        ):
            match args:
                case [ast.Constant(str(module)), *_]:
                    yield Import(module, node.lineno, optional)
                case _:
                    yield Import(None, node.lineno, optional)
    optional = optional or _is_guard(node)
    for child in ast.iter_child_nodes(node):
        yield from imports_in(child, optional)


def _is_guard(node: ast.AST) -> bool:
    match node:
        case ast.If():
            return bool(_MAY_NOT_RUN.search(ast.unparse(node.test)))
        case ast.Try():
            return any(_CATCHES.search(ast.unparse(h.type)) for h in node.handlers if h.type)
        case ast.With():
            return any(_CATCHES.search(ast.unparse(item)) for item in node.items)
    return False
