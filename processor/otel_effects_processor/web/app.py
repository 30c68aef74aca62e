"""Everything that is served over HTTP."""

from functools import partial
from http import HTTPStatus

from prometheus_client.exposition import choose_encoder
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Receive, Scope, Send

from otel_effects.store.errors import StoreError, UnreadableRecord
from otel_effects_processor.auth import Access, is_loopback
from otel_effects_processor.dependencies import Dependencies
from otel_effects_processor.log import log_failure
from otel_effects_processor.metrics.process import ProcessMetrics
from otel_effects_processor.options import Options
from otel_effects_processor.receiver import http
from otel_effects_processor.receiver.receiver import Receiver
from otel_effects_processor.storage import status
from otel_effects_processor.web import ui
from otel_effects_processor.web.acts import Acts
from otel_effects_processor.web.api import Api
from otel_effects_processor.web.queries import BadCursor, OperationQueries
from otel_effects_processor.web.ui.lists import ListPages
from otel_effects_processor.web.ui.many import ManyPages
from otel_effects_processor.web.ui.operation import OperationPages
from otel_effects_processor.web.ui.sign_in import SignInPages
from otel_effects_processor.web.ui.site import Site

_FOR_MACHINES = ("/v1/traces", "/metrics", "/healthz", "/readyz")


def create_app(
    options: Options,
    access: Access,
    deps: Dependencies,
    receiver: Receiver,
    process_metrics: ProcessMetrics,
) -> ASGIApp:
    queries = OperationQueries(deps)
    acts, site = Acts(deps), Site(queries, access, options.trace_url)

    def metrics(request: Request) -> Response:
        encode, media_type = choose_encoder(request.headers.get("accept", ""))
        return Response(encode(process_metrics.registry), headers={"Content-Type": media_type})

    async def healthz(_: Request) -> Response:
        return PlainTextResponse("ok\n")

    def readyz(_: Request) -> Response:
        if receiver.draining:
            raise HTTPException(503, "the processor is shutting down")
        status.check(deps.store)
        return PlainTextResponse("ok\n")

    def failed(request: Request, error: Exception) -> Response:
        problem = _as_http(error)
        if not request.url.path.startswith(("/api/", "/v1/", *_FOR_MACHINES)):
            return site.problem(request, problem)
        code = HTTPStatus(problem.status_code).name.lower()
        body = {"error": code, "message": problem.detail}
        return JSONResponse(body, problem.status_code, problem.headers)

    app = Starlette(
        routes=[
            Route("/v1/traces", partial(http.export, receiver), methods=["POST"]),
            Route("/metrics", metrics),
            Route("/healthz", healthz),
            Route("/readyz", readyz),
            *Api(queries, acts, access).routes,
            *ListPages(site).routes,
            *OperationPages(site, acts).routes,
            *ManyPages(site, acts).routes,
            *SignInPages(site).routes,
            Mount("/static", StaticFiles(packages=[(ui.__name__, "static")])),
        ],
        exception_handlers=dict.fromkeys((HTTPException, StoreError, BadCursor), failed),
    )
    guarded_by_loopback = access.open_reads and is_loopback(options.http.host)
    return partial(_by_local_names_only, app) if guarded_by_loopback else app


def _as_http(error: Exception) -> HTTPException:
    if isinstance(error, HTTPException):
        return error
    if isinstance(error, BadCursor):
        return HTTPException(400, str(error))
    log_failure("answering a request", error)
    if isinstance(error, UnreadableRecord):
        return HTTPException(500, str(error))
    return HTTPException(503, "the store is unavailable; try again", {"Retry-After": "1"})


async def _by_local_names_only(app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
    """A web page can point a name of its own at 127.0.0.1, and then read what answers there."""
    if scope["path"] not in _FOR_MACHINES and not is_loopback(Request(scope).url.hostname or ""):
        app = PlainTextResponse(
            "while reading takes no token, the processor answers as localhost only\n", 421
        )
    await app(scope, receive, send)
