"""Who is measured: each one's pinned packages, its environment, and how its driver is run."""

import compileall
import json
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import attrs

from mastrad.core import __version__

DRIVERS = Path(__file__).with_name("drivers")
PATIENCE = 900
OLDEST_NODE = 22
BASELINE = "baseline"

# A driver inherits nothing else, so it sees no key, proxy or tracing endpoint of the user's.
INHERITED = ("HOME", "LANG", "LD_LIBRARY_PATH", "PATH", "PYTHONPATH", "TMPDIR")
NO_TELEMETRY = {
    "AGNO_TELEMETRY": "false",
    "DO_NOT_TRACK": "1",
    "LANGCHAIN_TRACING_V2": "false",
    "LANGSMITH_TRACING": "false",
    "MASTRA_AUTO_REFRESH_PROVIDERS": "false",
    "MASTRA_OFFLINE": "1",
    "MASTRA_TELEMETRY_DISABLED": "1",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
}

# The fastest transport and event loop that the Python peers offer.
SHARED = "openai[aiohttp]==3.77.0 aiohttp==3.14.5 pydantic==2.14.4 uvloop==0.24.0"
PYTHON_PEERS = {
    "agno": ("Agno", "agno==3.3.7 sqlalchemy==2.1.10 aiosqlite==0.22.1 greenlet==3.5.6"),
    "openai_agents": ("OpenAI Agents", "openai-agents==0.30.0"),
    "langgraph": (
        "LangGraph",
        "langgraph==1.3.6 langchain==1.7.1 langchain-core==1.9.8 langchain-openai==1.8.11 "
        "langgraph-checkpoint-sqlite==3.2.0",
    ),
    "pydantic_ai": ("Pydantic AI", "pydantic-ai-slim[openai]==2.85.0"),
}
MASTRA = "@mastra/core@1.85.0 @mastra/libsql@1.31.1 @mastra/memory@1.41.2 zod@4.7.0"
PEERS = [*PYTHON_PEERS, "mastra"]
PYTHON = f"Python {platform.python_version()}"


@attrs.frozen
class Contender:
    title: str
    runtime: str
    packages: str
    driver: tuple[str | Path, ...]
    source: Path | None = None
    """The folder from which a mastrad is imported. A peer has none."""

    def measure(self, order):
        inherited = {name: os.environ[name] for name in INHERITED if name in os.environ}
        source = {"PYTHONPATH": str(self.source)} if self.source else {}
        output = subprocess.check_output(
            [*self.driver, json.dumps(order)],
            cwd=DRIVERS.parents[2],
            env=inherited | source | NO_TELEMETRY,
            timeout=PATIENCE,
        )
        return json.loads(output.splitlines()[-1])


MASTRAD = Contender(
    "mastrad",
    PYTHON,
    f"mastrad=={__version__}",
    (sys.executable, "-m", "scripts.compare.drivers.run_mastrad"),
    DRIVERS.parents[2] / "runtime",
)


def baseline(checkout, folder):
    """Copy another checkout's mastrad into `folder`, to run on this environment's packages."""
    if not (package := checkout / "runtime/mastrad").is_dir():
        sys.exit(f"{checkout} is not a checkout of mastrad: it has no runtime/mastrad.")
    shutil.copytree(package, folder / "mastrad")
    for source in folder, MASTRAD.source:  # or one cold start would include compiling
        compileall.compile_dir(source, quiet=1)
    return attrs.evolve(MASTRAD, title=BASELINE, packages=str(checkout), source=folder)


def peer(name, environments):
    """Installs it, unless an earlier call has."""
    if name == "mastra":
        return _mastra(environments / name)
    title, packages = PYTHON_PEERS[name]
    home, packages = environments / name, f"{packages} {SHARED}"
    python = home / "bin/python"
    contender = Contender(title, PYTHON, packages, (python, DRIVERS / f"run_{name}.py"))
    create = [sys.executable, "-m", "venv", home]
    _install(contender, home, create, [python, "-m", "pip", "install", "-q", *packages.split()])
    return contender


def _mastra(home):
    version = shutil.which("node") and subprocess.check_output(["node", "-v"], text=True)[1:-1]
    if not version or int(version.partition(".")[0]) < OLDEST_NODE:
        sys.exit(
            f"Mastra needs Node {OLDEST_NODE} or newer, and PATH has {version or 'none'}. "
            "Put one there, or leave Mastra out with --peers."
        )
    driver = home / "run_mastra.mjs"  # Node looks for packages beside the file that imports them
    contender = Contender("Mastra", f"Node {version}", MASTRA, ("node", "--expose-gc", driver))
    npm = ["npm", "install", "--loglevel=error", "--no-audit", "--no-fund", "--ignore-scripts"]
    _install(contender, home, [*npm, "--prefix", home, *MASTRA.split()])
    shutil.copyfile(DRIVERS / driver.name, driver)
    return contender


def _install(contender, home, *commands):
    receipt, wanted = home / "installed", f"{contender.runtime} {contender.packages}"
    if receipt.exists() and receipt.read_text() == wanted:
        return
    print(f"Installing {contender.title} in {home}", file=sys.stderr)
    home.mkdir(parents=True, exist_ok=True)
    for command in commands:
        if subprocess.run(command, stdout=sys.stderr).returncode:
            sys.exit(f"Could not install {contender.title}. Leave it out with --peers.")
    receipt.write_text(wanted)
