"""The pages that only read: the queue, a run, and the findings."""

from collections.abc import Callable, Mapping
from typing import TypeVar

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from otel_effects.core.evidence import WRITES, ToolClass
from otel_effects.core.patterns.findings import Finding, Pattern
from otel_effects.core.verdict import Verdict
from otel_effects_processor.web.cursors import BadCursor
from otel_effects_processor.web.findings import FindingsQuery
from otel_effects_processor.web.parsing import ID, parse
from otel_effects_processor.web.queries import Group, Listing, OperationsQuery
from otel_effects_processor.web.ui.filters import (
    FINDING_FILTERS,
    QUEUE_FILTERS,
    Filters,
    read_filters,
)
from otel_effects_processor.web.ui.many import is_undecided
from otel_effects_processor.web.ui.site import Site
from otel_effects_processor.web.ui.wording import why

_ROWS = "50"
_RUN_ROWS = 200
_GROUPS = 5
_FINDINGS_WITH_CALLS = 5  # On a run's page. The others' calls are one link away.

_Page = TypeVar("_Page")


class ListPages:
    def __init__(self, site: Site) -> None:
        self._site, self._queries = site, site.queries
        self.routes = [
            Route("/", self._queue),
            Route(f"/runs/{ID}", self._run),
            Route("/findings", self._findings),
            Route("/findings/{id}", self._finding),
        ]

    def _queue(self, request: Request) -> Response:
        self._site.require_reader(request)
        filters = read_filters(request.query_params, QUEUE_FILTERS)
        now = self._queries.deps.clock()
        listing = _page_at(request, filters, self._search)
        groups = [] if listing.previous_cursor else [g for g in listing.groups if g.size > 1]
        undecided = (view for view in listing.operations if is_undecided(view, now))
        return self._site.page(
            request,
            "queue",
            now=now,
            q=filters.values["q"],
            listing=listing,
            filters=filters.values,
            ignored=filters.ignored,
            groups=[(group, self._why(group, filters)) for group in groups[:_GROUPS]],
            more_groups=len(groups[_GROUPS:]),
            selectable={view.record.subject.id for view in undecided},
            findings=self._findings_in(filters.values["q"]),
            choices={"verdict": list(Verdict), "class": [*sorted(WRITES), ToolClass.UNKNOWN]},
        )

    def _search(self, given: Mapping[str, str]) -> Listing:
        return self._queries.search(parse(OperationsQuery, {"order": "urgent", **given}))

    def _why(self, group: Group, filters: Filters) -> str:
        first = self._search(filters.chosen | {"cause": group.cause, "limit": "1"}).operations
        return why(first[0].assessment) if first else ""

    def _findings_in(self, run_id: str) -> list[Finding]:
        query = parse(FindingsQuery, {"run_id": run_id})
        return self._queries.findings(query).findings if run_id else []

    def _run(self, request: Request) -> Response:
        self._site.require_reader(request)
        run = self._queries.run(request.path_params["id"])
        findings = self._findings_in(run.run_id)
        if not (run.parts or run.damaged or findings):
            raise HTTPException(404, "there is no such run")
        views = (self._queries.finding(finding.id) for finding in findings[:_FINDINGS_WITH_CALLS])
        return self._site.page(
            request,
            "run",
            run=run,
            findings=findings,
            rows_shown=_RUN_ROWS,
            with_calls=list(filter(None, views)),
        )

    def _findings(self, request: Request) -> Response:
        self._site.require_reader(request)
        filters = read_filters(request.query_params, FINDING_FILTERS)
        page = _page_at(
            request, filters, lambda given: self._queries.findings(parse(FindingsQuery, given))
        )
        return self._site.page(
            request,
            "findings",
            page=page,
            filters=filters.values,
            ignored=filters.ignored,
            patterns=Pattern,
        )

    def _finding(self, request: Request) -> Response:
        self._site.require_reader(request)
        if (view := self._queries.finding(request.path_params["id"])) is None:
            raise HTTPException(404, "there is no such finding")
        return self._site.page(request, "finding", view=view)


def _page_at(request: Request, filters: Filters, read: Callable[[dict[str, str]], _Page]) -> _Page:
    """The page that the request's cursor names, or the first if that cursor is of no use."""
    given = {"limit": _ROWS} | filters.chosen
    try:
        return read(given | {"cursor": request.query_params.get("cursor", "").strip()})
    except BadCursor:
        filters.ignored.append("the cursor")
        return read(given)
