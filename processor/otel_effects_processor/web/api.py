"""The JSON API under /api/v1."""

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from otel_effects.core.decisions import evidence_version
from otel_effects.core.patterns.findings import describe_finding
from otel_effects.ledger.acts import NotResolved
from otel_effects.ledger.serialize import in_detail, in_listing
from otel_effects_processor.auth import OPERATOR_TOKEN, Access, bearer
from otel_effects_processor.web.parsing import ID, parse, small_body
from otel_effects_processor.web.queries import (
    FindingsQuery,
    OperationQueries,
    OperationsQuery,
    OperationView,
    ResolutionRequest,
    search_findings,
)


class Api:
    def __init__(self, queries: OperationQueries, access: Access) -> None:
        self._queries = queries
        self._access = access
        one = f"/api/v1/operations/{ID}"
        self.routes = [
            Route("/api/v1/operations", self._list),
            Route(f"{one}/resolution", self._resolve, methods=["POST"]),
            Route(one, self._show),
            Route("/api/v1/findings", self._findings),
        ]

    def _list(self, request: Request) -> Response:
        self._authorise(request)
        listing = self._queries.search(parse(OperationsQuery, request.query_params))
        operations = [in_listing(view.record, view.assessment) for view in listing.operations]
        page = {"operations": operations, "next_cursor": listing.next_cursor}
        return JSONResponse(page | {"damaged": listing.damaged})

    def _findings(self, request: Request) -> Response:
        self._authorise(request)
        query = parse(FindingsQuery, request.query_params)
        found, cursor = search_findings(self._queries.deps.store, query)
        return JSONResponse({"findings": list(map(describe_finding, found)), "next_cursor": cursor})

    def _show(self, request: Request) -> Response:
        self._authorise(request)
        view = self._view(request)
        own = {"in_ledger": view.in_ledger, "version": evidence_version(view.assessment.history)}
        return JSONResponse(in_detail(view.record, view.assessment) | own)

    async def _resolve(self, request: Request) -> Response:
        if self._access.operator_token is None:
            raise HTTPException(403, f"resolving is off until the processor has {OPERATOR_TOKEN}")
        self._authorise(request, reading=False)
        decision = parse(ResolutionRequest, await small_body(request))
        view = await run_in_threadpool(self._view, request)
        try:
            await run_in_threadpool(self._queries.resolve, view.record.subject.id, decision)
        except NotResolved as error:
            raise HTTPException(409, str(error)) from None
        return await run_in_threadpool(self._show, request)

    def _authorise(self, request: Request, *, reading: bool = True) -> None:
        token = bearer(request.headers.get("authorization"))
        if not ((reading and self._access.open_reads) or self._access.is_operator(token)):
            raise HTTPException(
                401, "this takes the operator token", {"WWW-Authenticate": "Bearer"}
            )

    def _view(self, request: Request) -> OperationView:
        if (view := self._queries.get(request.path_params["id"])) is None:
            raise HTTPException(404, "there is no such operation")
        return view
