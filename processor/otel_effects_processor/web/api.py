"""The JSON API under /api/v1."""

from typing import TypeVar

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from otel_effects.core.decisions import Choice
from otel_effects.core.patterns.findings import describe_finding
from otel_effects.ledger.acts import NotResolved, Signature
from otel_effects.ledger.serialize import in_detail, in_listing
from otel_effects_processor.auth import OPERATOR_TOKEN, Access, bearer
from otel_effects_processor.web.acts import Acts, code_of
from otel_effects_processor.web.bodies import ActRequest, ManyRequest, ResolutionRequest, Signed
from otel_effects_processor.web.parsing import (
    ID,
    MAX_BODY,
    name_from_proxy,
    no_name_in,
    parse,
    small_body,
)
from otel_effects_processor.web.queries import (
    FindingsQuery,
    Group,
    OperationQueries,
    OperationsQuery,
    OperationView,
)

_MAX_MANY_BODY = 4 * 1024 * 1024

_Body = TypeVar("_Body", bound=Signed)


class Api:
    def __init__(self, queries: OperationQueries, acts: Acts, access: Access) -> None:
        self._acts = acts
        self._queries = queries
        self._access = access
        one = f"/api/v1/operations/{ID}"
        self.routes = [
            Route("/api/v1/operations", self._list),
            Route(f"{one}/resolution", self._resolve, methods=["POST"]),
            Route(f"{one}/acts", self._act, methods=["POST"]),
            Route(one, self._show),
            Route("/api/v1/acts", self._act_on_many, methods=["POST"]),
            Route("/api/v1/findings", self._findings),
        ]

    def _list(self, request: Request) -> Response:
        self._authorise(request)
        listing = self._queries.search(parse(OperationsQuery, request.query_params))
        operations = [in_listing(view.record, view.assessment) for view in listing.operations]
        return JSONResponse(
            {
                "operations": operations,
                "next_cursor": listing.next_cursor,
                "previous_cursor": listing.previous_cursor,
                "count": listing.counts.total,
                "count_is_exact": listing.counts.exact,
                "incomplete": listing.incomplete,
                "groups": list(map(_describe_group, listing.groups)),
                "damaged": listing.damaged,
            }
        )

    def _findings(self, request: Request) -> Response:
        self._authorise(request)
        page = self._queries.findings(parse(FindingsQuery, request.query_params))
        return JSONResponse(
            page._asdict() | {"findings": list(map(describe_finding, page.findings))}
        )

    def _show(self, request: Request) -> Response:
        self._authorise(request)
        view = self._view(request)
        own = {"in_ledger": view.in_ledger, "version": view.version}
        possible = self._acts.possible_for(view)
        offered = {
            "acts": [kind for kind, objection in possible.objections.items() if not objection],
            "undoable_refs": possible.refs,
            "requests": possible.requests,
        }
        return JSONResponse(in_detail(view.record, view.assessment) | own | offered)

    async def _resolve(self, request: Request) -> Response:
        body = await self._body(request, ResolutionRequest)
        choice = Choice(body.resolution)
        signature = self._signature(request, body, choice, version=body.version, confirmed=True)
        return await run_in_threadpool(self._record, request, choice, signature)

    async def _act(self, request: Request) -> Response:
        body = await self._body(request, ActRequest)
        signature = self._signature(
            request, body, body.choice, version=body.version, confirmed=body.confirmed
        )
        return await run_in_threadpool(self._record, request, body.choice, signature)

    def _record(self, request: Request, choice: Choice, signature: Signature) -> Response:
        try:
            self._acts.record(self._view(request).record.subject.id, choice, signature)
        except NotResolved as objection:
            body = {"error": "conflict", "message": str(objection), "reason": code_of(objection)}
            return JSONResponse(body, 409)
        return self._show(request)

    async def _act_on_many(self, request: Request) -> Response:
        body = await self._body(request, ManyRequest, _MAX_MANY_BODY)
        choice = Choice(body.act)
        signature = self._signature(request, body, choice, confirmed=body.confirmed)
        try:
            tally = await run_in_threadpool(
                self._acts.record_many, body.operations, choice, signature
            )
        except NotResolved as objection:
            raise HTTPException(400, str(objection)) from None
        skipped = [one._asdict() for one in tally.skipped]
        return JSONResponse({"recorded": tally.recorded, "skipped": skipped})

    async def _body(self, request: Request, model: type[_Body], limit: int = MAX_BODY) -> _Body:
        if self._access.operator_token is None:
            raise HTTPException(403, f"resolving is off until the processor has {OPERATOR_TOKEN}")
        self._authorise(request, reading=False)
        return parse(model, await small_body(request, limit))

    def _signature(
        self,
        request: Request,
        body: Signed,
        choice: Choice,
        *,
        confirmed: bool,
        version: str | None = None,
    ) -> Signature:
        header = self._access.user_header
        by = name_from_proxy(request, header) if header else body.by
        if by is None and header:
            raise HTTPException(403, no_name_in(header))
        if by is None:
            raise HTTPException(400, "by: Field required")
        # A key that is used again for another act must not pass for the first.
        form_id = body.idempotency_key and ascii((body.idempotency_key, choice))
        return Signature(
            by=by, note=body.note, version=version, form_id=form_id, confirmed=confirmed
        )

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


def _describe_group(group: Group) -> dict[str, object]:
    kind = group.kind
    return {
        "cause": group.cause,
        "count": group.size,
        "service": kind.service,
        "tool": kind.tool,
        "verdict": kind.verdict,
        "reason": kind.reason,
        "error_type": kind.error or None,
    }
