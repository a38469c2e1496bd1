"""pyproject.toml declares what the source imports, and nothing else."""

import ast
import re
import sys
import tomllib

from tests.support.project import ROOT

SOURCE = ROOT / "runtime/mastrad"
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = {name: each for name, each in PROJECT["optional-dependencies"].items() if name != "dev"}

# Where a distribution's name is not its module's. The first prefix that matches counts.
DISTRIBUTIONS = {
    "dotenv": "python-dotenv",
    "markdown_it": "markdown-it-py",
    "opentelemetry.exporter": "opentelemetry-exporter-otlp-proto-http",
    "opentelemetry.sdk": "opentelemetry-sdk",
    "opentelemetry": "opentelemetry-api",
    "yaml": "pyyaml",
}


def names(requirements):
    return {re.match(r"[\w-]+", each)[0].lower() for each in requirements}


def imports(file):
    """The third-party distributions that a file imports, at its top or inside a function."""
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom) and not getattr(node, "level", 0):
            for module in (
                [node.module] if hasattr(node, "module") else [a.name for a in node.names]
            ):
                top = module.partition(".")[0]
                if top not in (*sys.stdlib_module_names, "mastrad"):
                    known = (name for key, name in DISTRIBUTIONS.items() if module.startswith(key))
                    yield next(known, top.replace("_", "-"))


def test_what_is_declared_is_what_is_imported():
    declared = names(PROJECT["dependencies"]).union(*map(names, EXTRAS.values()))
    assert {name for file in SOURCE.rglob("*.py") for name in imports(file)} == declared


def test_no_file_needs_more_than_one_extra():
    for file in SOURCE.rglob("*.py"):
        optional = set(imports(file)) - names(PROJECT["dependencies"])
        assert any(optional <= names(extra) for extra in EXTRAS.values()), (file, optional)


def test_every_dependency_is_pinned_for_development():
    pinned = names((ROOT / "constraints.txt").read_text().replace("_", "-").splitlines()[1:])
    assert names(PROJECT["dependencies"]).union(*map(names, EXTRAS.values())) <= pinned
