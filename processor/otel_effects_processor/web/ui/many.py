"""One form for many operations: a group of the queue, or a selection from it."""

from collections import Counter
from urllib.parse import quote

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from otel_effects.core.decisions import Choice, warning_for
from otel_effects.core.evidence import ResolutionKind
from otel_effects.ledger.acts import MAX_AT_ONCE, NotResolved
from otel_effects.store.errors import StoreError
from otel_effects_processor.log import log_failure
from otel_effects_processor.web.acts import Acts
from otel_effects_processor.web.parsing import parse
from otel_effects_processor.web.queries import Listing, OperationsQuery, OperationView
from otel_effects_processor.web.ui.filters import QUEUE_FILTERS, read_filters
from otel_effects_processor.web.ui.forms import (
    MAX_FORM,
    ActForm,
    Refusal,
    escaped,
    read_fields,
    refusal_of,
    unescaped,
)
from otel_effects_processor.web.ui.links import address_of
from otel_effects_processor.web.ui.operation import last_decision
from otel_effects_processor.web.ui.site import Site
from otel_effects_processor.web.ui.wording import why

_FIELD_OVERHEAD = 48  # A field's name and the version, in bytes.


class ManyPages:
    def __init__(self, site: Site, acts: Acts) -> None:
        self._site = site
        self._acts = acts
        self.routes = [Route("/many", self._review), Route("/many", self._submit, methods=["POST"])]

    def _review(self, request: Request) -> Response:
        self._site.require_reader(request)
        try:
            as_of = float(request.query_params["as_of"])
        except (KeyError, ValueError):
            now, mark = self._site.queries.deps.clock(), "&" if request.url.query else "?"
            return RedirectResponse(f"{address_of(request)}{mark}as_of={now}", 303)
        listing = self._chosen(request)
        undecided = [view for view in listing.operations if is_undecided(view, as_of)]
        views = _as_many_as_fit(undecided)
        return self._site.page(
            request,
            "many",
            views=views,
            decided=[view for view in listing.operations if not is_undecided(view, as_of)],
            damaged=listing.damaged,
            has_more=bool(listing.next_cursor) or len(views) < len(undecided),
            causes=Counter(why(view.assessment) for view in views).most_common(),
            elsewhere=sum(not view.in_ledger for view in views),
            can_probe=any(map(_can_be_probed, views)),
            warnings=_warnings(views),
            versions={view.record.subject.id: view.version for view in views},
            form=ActForm(),
        )

    def _chosen(self, request: Request) -> Listing:
        queries = self._site.queries
        filters = read_filters(request.query_params, QUEUE_FILTERS).chosen
        if "cause" in filters:
            return queries.members(parse(OperationsQuery, filters))
        named = dict.fromkeys(map(unescaped, request.query_params.getlist("op")))
        return queries.get_many(list(named)[:MAX_AT_ONCE])

    async def _submit(self, request: Request) -> Response:
        form = ActForm.of(await read_fields(request))
        return await run_in_threadpool(self._answer, request, form)

    def _answer(self, request: Request, form: ActForm) -> Response:
        site = self._site
        try:
            response = self._record(request, form)
        except NotResolved as objection:
            response = site.kept_form(request, form, Refusal(409, str(objection)))
        except StoreError as error:
            log_failure("recording an act", error)
            response = site.kept_form(request, form, Refusal.of_store(error))
        return site.with_cookies(request, form, response)

    def _record(self, request: Request, form: ActForm) -> Response:
        site = self._site
        if refusal := refusal_of(request, form, site.visitor(request, form), site.access):
            return site.kept_form(request, form, refusal)
        if not all(form.versions.values()):
            raise HTTPException(400, "seen: the form must say which evidence it was drawn from")
        signature = form.signature(request, site.access, confirmed=bool(form.confirmed))
        tally = self._acts.record_many(form.versions, form.choice(), signature)
        # The form can be sent again for these, because the person has seen their evidence.
        again = {
            skipped.operation_id: form.versions[skipped.operation_id]
            for skipped in tally.skipped
            if skipped.reason in ("needs_confirming", "store_unavailable")
        }
        status = 200 if tally.recorded else 409
        return site.page(request, "many_result", status, tally=tally, again=again, form=form)


def is_undecided(view: OperationView, as_of: float) -> bool:
    """No ruling or undo stands, and nobody has decided since the queue was drawn at `as_of`.

    So a browser that goes Back finds no form for the operations that it has just ruled on, even if
    a retry has brought them back into the queue.
    """
    history = view.assessment.history
    is_ruled_out = history.ruled_out_at is not None and not history.attempts
    if view.assessment.ruling or is_ruled_out or history.open_undo:
        return False
    last = last_decision(history)
    return last is None or last.start <= as_of


def _as_many_as_fit(views: list[OperationView]) -> list[OperationView]:
    size = 0
    for count, view in enumerate(views):
        size += len(quote(escaped(view.record.subject.id), safe="")) + _FIELD_OVERHEAD
        if size > MAX_FORM // 2:
            return views[:count]
    return views


def _can_be_probed(view: OperationView) -> bool:
    last = view.assessment.history.dispatched[-1:]
    return view.in_ledger and any(attempt.terms.probed for attempt in last)


def _warnings(views: list[OperationView]) -> list[tuple[tuple[ResolutionKind, str], int]]:
    """Each ruling that the evidence speaks against, with why, and for how many operations."""
    warned = Counter(
        (kind, warning)
        for view in views
        for kind in ResolutionKind
        if (warning := warning_for(Choice(kind), view.assessment))
    )
    return warned.most_common()
