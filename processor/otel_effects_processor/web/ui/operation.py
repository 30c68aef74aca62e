"""The page of one operation, and the form with which a person acts on it."""

from collections.abc import Iterator
from itertools import groupby

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from otel_effects.core.evidence import Act, ActKind, Decision, is_refusal
from otel_effects.core.explain import TimelineEntry, timeline
from otel_effects.core.history import History
from otel_effects.ledger.acts import NotResolved
from otel_effects.store.errors import StoreError, UnreadableRecord
from otel_effects.store.terms import names_id
from otel_effects_processor.log import log_failure
from otel_effects_processor.web.acts import Acts, code_of
from otel_effects_processor.web.parsing import ID, parse
from otel_effects_processor.web.queries import OperationsQuery, OperationView
from otel_effects_processor.web.ui.forms import ActForm, Refusal, read_fields, refusal_of
from otel_effects_processor.web.ui.links import operation_url, own_address, url
from otel_effects_processor.web.ui.site import Site


class OperationPages:
    def __init__(self, site: Site, acts: Acts) -> None:
        self._site = site
        self._acts = acts
        self.routes = [
            Route(f"/operations/{ID}", self._show),
            Route(f"/operations/{ID}", self._submit, methods=["POST"]),
        ]

    def _show(self, request: Request) -> Response:
        self._site.require_reader(request)
        named = request.path_params["id"]
        if self._site.visitor(request).is_operator:
            self._acts.expire_lease(named)
        if (view := self._site.queries.get(named)) is None:
            return self._redirect_by_prefix(named)
        return self._page(request, view, ActForm(act=request.query_params.get("act", "")))

    def _redirect_by_prefix(self, typed: str) -> Response:
        prefix = typed.strip()
        query = parse(OperationsQuery, {"q": prefix, "limit": "2"})
        found = self._site.queries.search(query).operations if prefix else []
        if not any(names_id(prefix, view.record.subject.id) for view in found):
            raise HTTPException(404, "there is no such operation")
        is_one = len(found) == 1
        return RedirectResponse(
            operation_url(found[0].record.subject.id) if is_one else url("/", q=prefix), 303
        )

    def _page(
        self, request: Request, view: OperationView, form: ActForm, refusal: Refusal | None = None
    ) -> Response:
        history = view.assessment.history
        entries = timeline(history)
        last = last_decision(history)
        # A browser that goes Back loads the page anew and fills in the old form. So once somebody
        # has decided, there is a form only at an address that names their decision.
        is_open = last is None or request.query_params.get("after") == last.id or bool(refusal)
        return self._site.page(
            request,
            "operation",
            refusal.status if refusal else 200,
            view=view,
            entries=list(_folded(entries)),
            decisions=_latest_of_each_kind(entries, history),
            last=last,
            form_is_open=is_open,
            recorded=request.query_params.get("recorded") if history.decisions else None,
            possible=self._acts.possible_for(view),
            form=form,
            refusal=refusal,
        )

    async def _submit(self, request: Request) -> Response:
        form = ActForm.of(await read_fields(request))
        return await run_in_threadpool(self._answer, request, form)

    def _answer(self, request: Request, form: ActForm) -> Response:
        try:
            response = self._record(request, form)
        except UnreadableRecord as error:
            response = self._site.kept_form(request, form, Refusal(500, str(error)))
        except StoreError as error:
            log_failure("recording an act", error)
            response = self._site.kept_form(request, form, Refusal.of_store(error))
        return self._site.with_cookies(request, form, response)

    def _record(self, request: Request, form: ActForm) -> Response:
        site, operation_id = self._site, request.path_params["id"]
        if refusal := refusal_of(request, form, site.visitor(request, form), site.access):
            return site.kept_form(request, form, refusal)
        if not form.version:
            raise HTTPException(400, "version: the form must say which evidence it was drawn from")
        try:
            confirmed = form.confirmed == form.confirmation
            signature = form.signature(request, site.access, confirmed=confirmed)
            is_new = self._acts.record(operation_id, form.choice(), signature)
        except NotResolved as objection:
            if (view := site.queries.get(operation_id)) is None:
                return site.kept_form(request, form, Refusal(404, "there is no such operation"))
            return self._page(request, view, form, Refusal(409, str(objection), code_of(objection)))
        back = own_address(request.query_params.get("back"))
        recorded = "now" if is_new else "before"
        return RedirectResponse(operation_url(operation_id, back, recorded=recorded), 303)


def last_decision(history: History) -> Decision | None:
    """A request for a probe decides nothing."""
    asked = {d.id for d in history.decisions if isinstance(d, Act) and d.act is ActKind.PROBE_AGAIN}
    return next((d for d in reversed(history.decisions) if d.id not in asked), None)


def _latest_of_each_kind(entries: list[TimelineEntry], history: History) -> list[TimelineEntry]:
    """Newest first, and without the decisions that are withdrawn."""
    latest: dict[str, TimelineEntry] = {}
    withdrawn = history.withdrawn
    for entry in reversed(entries):
        if isinstance(entry.evidence, Decision) and entry.evidence.id not in withdrawn:
            latest.setdefault(entry.title, entry)
    return list(latest.values())


def _folded(entries: list[TimelineEntry]) -> Iterator[tuple[TimelineEntry, int]]:
    """The last of each series of like refusals, with their number. Other entries stand alone."""
    for _, series in groupby(
        entries, lambda entry: entry.detail if is_refusal(entry.evidence) else id(entry)
    ):
        like = list(series)
        yield like[-1], len(like)
