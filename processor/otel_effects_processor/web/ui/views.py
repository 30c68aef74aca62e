"""What each address of the page shows and does."""

from collections import Counter, defaultdict
from urllib.parse import parse_qsl

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from otel_effects.core.decisions import evidence_version
from otel_effects.core.evidence import WRITES, ToolClass
from otel_effects.core.explain import timeline
from otel_effects.core.health import Write, run_health
from otel_effects.core.patterns.findings import Pattern
from otel_effects.core.verdict import Verdict
from otel_effects.ledger.acts import MAX_BY, MAX_NOTE, NotResolved
from otel_effects.telemetry.metrics import OVERFLOW
from otel_effects_processor.auth import Access
from otel_effects_processor.storage.urgency import place_in_queue
from otel_effects_processor.web.parsing import ID, parse, small_body
from otel_effects_processor.web.queries import (
    MAX_RUN,
    FindingsQuery,
    OperationQueries,
    OperationsQuery,
    OperationView,
    ResolutionRequest,
    search_findings,
)
from otel_effects_processor.web.ui.render import Renderer, segment
from otel_effects_processor.web.ui.session import Sessions, is_cross_site

_ROWS = "50"
_FILTERS = "state", "verdict", "service", "tool", "class", "run_id"
_FINDING_FILTERS = "finding", "service", "tool", "run_id", "principal"


class Pages:
    def __init__(self, queries: OperationQueries, access: Access, trace_url: str | None) -> None:
        self._queries = queries
        self._access = access
        self._sessions = Sessions(access, queries.deps.clock)
        self._render = Renderer(trace_url)
        self.routes: list[BaseRoute] = [
            Route("/", self._queue),
            Route(f"/operations/{ID}", self._operation),
            Route(f"/operations/{ID}", self._resolve, methods=["POST"]),
            Route(f"/runs/{ID}", self._run),
            Route("/findings", self._findings),
            Route("/sign-in", self._sign_in, methods=["POST"]),
            Route("/sign-out", self._sign_out, methods=["POST"]),
            Mount("/static", StaticFiles(packages=[(__package__, "static")])),
        ]

    def problem(self, request: Request, error: HTTPException) -> Response:
        if error.status_code == 401:
            back = request.scope["raw_path"].decode("latin-1") + f"?{request.url.query}".rstrip("?")
            return self._page(request, "sign_in", 401, back=back, wrong=False)
        return self._page(request, "problem", error.status_code, message=error.detail)

    def _queue(self, request: Request) -> Response:
        self._authorise(request)
        given = dict(request.query_params)
        for name in ("service", "tool"):  # A dashboard's link may hold the overflow label.
            if given.get(name) == OVERFLOW:
                del given[name]
        listing = self._queries.search(
            parse(OperationsQuery, {"order": "urgent", "limit": _ROWS} | given)
        )
        filters = {name: given.get(name, "") for name in _FILTERS}
        totals = self._queries.counts()
        counts: Counter[str] = Counter()
        narrowing = {name: value for name, value in filters.items() if value and name != "state"}
        for labels, count in totals:
            if narrowing.items() <= labels.items():
                counts[labels["state"]] += count
        choices = {"verdict": list(Verdict), "class": [*sorted(WRITES), ToolClass.UNKNOWN]}
        known = {
            name: sorted({labels[name] for labels, _ in totals} - {OVERFLOW, ""})
            for name in ("service", "tool")
        }
        # The counts come from the metrics, which know no runs, nor the names past their limit.
        countable = not filters["run_id"] and all(filters[n] in ("", *known[n]) for n in known)
        return self._page(
            request,
            "queue",
            views=listing.operations,
            damaged=listing.damaged,
            cursor=listing.next_cursor,
            filters=filters,
            counts=counts if countable else None,
            choices=choices,
            known=known,
        )

    def _operation(self, request: Request) -> Response:
        self._authorise(request)
        return self._operation_page(request, self._view(request))

    def _operation_page(
        self,
        request: Request,
        view: OperationView,
        status: int = 200,
        objection: str | None = None,
        typed: dict[str, str] | None = None,
    ) -> Response:
        history = view.assessment.history
        return self._page(
            request,
            "operation",
            status,
            view=view,
            entries=timeline(history),
            version=evidence_version(history),
            objection=objection,
            typed=typed or {},
            can_resolve=self._access.operator_token is not None,
            limits={"by": MAX_BY, "note": MAX_NOTE},
        )

    async def _resolve(self, request: Request) -> Response:
        return await run_in_threadpool(self._save_resolution, request, await _form(request))

    def _save_resolution(self, request: Request, form: dict[str, str]) -> Response:
        token, form_key = form.pop("token", "").strip(), form.pop("form_key", "")
        if not self._sessions.may_resolve(request, token, form_key):
            self._authorise(request)
            objection = "resolving takes the operator token"
            return self._operation_page(request, self._view(request), 403, objection, form)
        view, decision = self._view(request), parse(ResolutionRequest, form)
        if decision.version is None:
            raise HTTPException(400, "version: the form must say which evidence it was drawn from")
        try:
            self._queries.resolve(view.record.subject.id, decision)
        except NotResolved as error:
            form.pop("resolution")  # The operator chooses again, and keeps what they typed.
            return self._operation_page(request, self._view(request), 409, str(error), form)
        response = RedirectResponse(f"/operations/{segment(view.record.subject.id)}", 303)
        if self._access.is_operator(token):
            self._sessions.begin(request, response)
        return response

    def _run(self, request: Request) -> Response:
        self._authorise(request)
        listing = self._queries.in_run(run_id := request.path_params["id"])
        views, damaged = listing.operations, listing.damaged
        query = parse(FindingsQuery, {"run_id": run_id})
        findings, _ = search_findings(self._queries.deps.store, query) if run_id else ([], None)
        if not (views or damaged or findings):
            raise HTTPException(404, "there is no such run")
        # Two services, or two tenants, may use one id for runs that have nothing in common.
        parts: defaultdict[tuple[str, str], list[OperationView]] = defaultdict(list)
        for view in sorted(views[:MAX_RUN], key=lambda view: place_in_queue(view.assessment)):
            parts[view.record.subject.service, view.record.tenant or ""].append(view)
        whole = len(views) + len(damaged) <= MAX_RUN
        all_read = whole and not damaged
        shown = [(*key, _health(part, whole=all_read), part) for key, part in parts.items()]
        return self._page(
            request,
            "run",
            run_id=run_id,
            parts=shown,
            whole=whole,
            damaged=damaged,
            limit=MAX_RUN,
            findings=findings,
        )

    def _findings(self, request: Request) -> Response:
        self._authorise(request)
        given = {name: value for name, value in request.query_params.items() if value != OVERFLOW}
        query = parse(FindingsQuery, {"limit": _ROWS} | given)
        found, cursor = search_findings(self._queries.deps.store, query)
        filters = {name: given.get(name, "") for name in _FINDING_FILTERS}
        return self._page(
            request, "findings", findings=found, cursor=cursor, filters=filters, patterns=Pattern
        )

    async def _sign_in(self, request: Request) -> Response:
        form = await _form(request)
        back = form.get("back", "")
        # Only our own pages are allowed, so that a link cannot redirect to another site.
        if not back.startswith(("/?", "/operations/", "/runs/", "/findings")):
            back = "/"
        if not self._access.is_operator(form.get("token", "").strip()):
            return self._page(request, "sign_in", 401, back=back, wrong=True)
        response = RedirectResponse(back, 303)
        self._sessions.begin(request, response)
        return response

    async def _sign_out(self, request: Request) -> Response:
        await _form(request)
        response = RedirectResponse("/", 303)
        self._sessions.end(response)
        return response

    def _authorise(self, request: Request) -> None:
        if not self._sessions.may_read(request):
            raise HTTPException(401)

    def _view(self, request: Request) -> OperationView:
        if (view := self._queries.get(request.path_params["id"])) is None:
            raise HTTPException(404, "there is no such operation")
        return view

    def _page(self, request: Request, name: str, status: int = 200, **values: object) -> Response:
        form_key = self._sessions.form_key(request)
        return self._render(
            name, status, now=self._queries.deps.clock(), form_key=form_key, **values
        )


async def _form(request: Request) -> dict[str, str]:
    if is_cross_site(request):
        raise HTTPException(403, "that request came from another site, and was ignored")
    return dict(parse_qsl((await small_body(request)).decode(errors="replace")))


def _health(views: list[OperationView], *, whole: bool) -> str | None:
    """None if the run has no declared write, so that there is nothing to vouch for."""
    writes = [
        Write(view.record.subject, view.assessment)
        for view in views
        if view.record.subject.tool_class in WRITES
    ]
    health = run_health(writes) if writes else None
    return "unverified" if health == "healthy" and not whole else health
