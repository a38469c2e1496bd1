"""Prints docs/methods.md from the method table."""

from mastrad.api import methods
from mastrad.core.schema import Schema

HEAD = """\
# Methods

Made by `scripts/reference.py` from the table that serves them. A `?` marks a param that may be left
out. `daemon.info` gives each method's JSON Schema, and [the socket](socket.md) describes results,
events and errors.

| Method | Params | What it does |
|---|---|---|"""


def reference() -> str:
    rows = [HEAD]
    for name, method in sorted(methods().items()):
        schema = Schema.of(method.params).schema
        required = schema.get("required", ())
        params = ", ".join(f"`{key}{'?' * (key not in required)}`" for key in schema["properties"])
        rows.append(f"| `{name}` | {params} | {' '.join(method.description.split())} |")
    return "\n".join(rows)


if __name__ == "__main__":
    print(reference())
