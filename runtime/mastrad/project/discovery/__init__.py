"""Turns a project's folders into definitions."""

from mastrad.core.home import Home
from mastrad.core.problems import Problems
from mastrad.project.discovery.loader import Loader
from mastrad.project.project import Project


def discover(home: Home, problems: Problems) -> Project:
    """Reads the project. It is fit to run only if `problems` holds no error."""
    return Loader(home).as_written(problems)
