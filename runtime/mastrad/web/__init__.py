"""HTTP: the method table in three spellings, and Studio's files."""

from pathlib import Path

from starlette.responses import JSONResponse
from starlette.routing import Mount, Route, Router
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from mastrad.runtime import Runtime
from mastrad.web import mastra, openai, rpc
from mastrad.web.gate import Gate

STUDIO = Path(__file__).with_name("studio")
ROUTES = [*rpc.ROUTES, *openai.ROUTES, *mastra.ROUTES]


def make_app(runtime: Runtime, token: str) -> ASGIApp:
    files = StaticFiles(directory=STUDIO, html=True, check_dir=False)
    public = [
        Route("/", files),
        Route("/health", JSONResponse({"status": "ok"})),
        Mount("/studio", files),
    ]
    routers = (Router(routes, redirect_slashes=False) for routes in (public, ROUTES))
    return Gate(runtime, token, *routers)
