"""The HTTP application: the method table as three APIs, the health checks, and Studio's files."""

from pathlib import Path

from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Mount, Route, Router
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from mastrad import api
from mastrad.core.errors import MastradError
from mastrad.core.events import NullSink
from mastrad.runtime import Runtime
from mastrad.web import openai, rpc
from mastrad.web.mastra import agents, threads
from mastrad.web.middleware import Middleware

STUDIO = Path(__file__).with_name("studio")
ROUTES = [*rpc.ROUTES, *openai.ROUTES, *agents.ROUTES, *threads.ROUTES]


def make_app(runtime: Runtime, token: str) -> ASGIApp:
    files = StaticFiles(directory=STUDIO, html=True, check_dir=False)
    public = [
        Route("/", files),
        Route("/health", JSONResponse({"status": "ok"})),
        Route("/ready", _ready),
        Mount("/studio", files),
    ]
    routers = (Router(routes, redirect_slashes=False) for routes in (public, ROUTES))
    return Middleware(runtime, token, *routers)


async def _ready(request: Request) -> JSONResponse:
    """Needs no token, so it gives no reason and no error's text."""
    try:
        status = await api.dispatch(request.scope["runtime"], "daemon.status", {}, NullSink())
    except MastradError:
        status = {"ready": False}
    return JSONResponse({"ready": status["ready"]}, 200 if status["ready"] else 503)
