"""What an operator can ask, for both the API and the page. Each method may wait for the store.

`OperationQueries` is the way in. Runs are in `run_health`, and findings in `findings`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from otel_effects.core.advice import State, assess
from otel_effects.core.evidence import ToolClass
from otel_effects.core.verdict import Reason, Verdict
from otel_effects.ledger.acts import MAX_AT_ONCE
from otel_effects.store import combined
from otel_effects.store.errors import UnreadableRecord
from otel_effects.store.filters import Filter, Kind
from otel_effects.store.record import Record
from otel_effects.store.sql import Session, pages
from otel_effects.store.terms import fold
from otel_effects.telemetry.diagnostics import warn
from otel_effects_processor.dependencies import Dependencies
from otel_effects_processor.storage.kind_pages import Walk
from otel_effects_processor.storage.listing import Matches
from otel_effects_processor.storage.urgency import urgency_of
from otel_effects_processor.web.cursors import MAX_PAGE as MAX_PAGE
from otel_effects_processor.web.cursors import BadCursor as BadCursor
from otel_effects_processor.web.cursors import Cursor
from otel_effects_processor.web.findings import (
    FindingsPage,
    FindingView,
    page_of_findings,
    view_finding,
)
from otel_effects_processor.web.findings import FindingsQuery as FindingsQuery
from otel_effects_processor.web.loose import Loose
from otel_effects_processor.web.run_health import RunView, view_run
from otel_effects_processor.web.views import OperationView as OperationView

CAUSE = "[0-9a-f]{16}"

_POSITION = TypeAdapter(tuple[Annotated[int, Field(ge=0, le=99)], float, str])


class OperationsQuery(BaseModel):
    """Every filter forgives letter case and the spaces around its value."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    # A kept argument's whole value, a ref, a run or trace id, or an operation id's first 6 or more.
    q: str | None = None
    state: Loose[State] | None = None
    verdict: Loose[Verdict] | None = None
    reason: Loose[Reason] | None = None
    tool_class: Loose[ToolClass] | None = Field(None, alias="class")
    service: str | None = None
    tool: str | None = None
    run_id: str | None = None
    cause: Loose[str] | None = Field(None, pattern=f"^{CAUSE}$")  # A `Group.cause`.
    order: Loose[Literal["newest", "urgent"]] = "newest"
    limit: int = Field(100, ge=1, le=MAX_PAGE)
    cursor: str | None = None  # From a listing in the same order.


class Counts(NamedTuple):
    """Exact at any size for filters by name, and up to 10,000 with a search or a run."""

    total: int = 0  # The rows of all the listing's pages.
    exact: bool = True  # If not, there are more than `total`.
    # Each state's rows under the other filters. None if they are more than can be counted.
    by_state: dict[str, int] | None = None


class Group(NamedTuple):
    """The operations that need a person for one cause, among those that the filters allow."""

    cause: str  # Add it to the same filters, as `cause`, to list the group or get its `members`.
    kind: Kind  # Its service, tool, tool_class, verdict, reason and error, which may be empty.
    size: int


@dataclass(slots=True)
class Listing:
    operations: list[OperationView] = field(default_factory=list)
    damaged: list[str] = field(default_factory=list)  # The ids of the rows that were left out.
    next_cursor: str | None = None
    previous_cursor: str | None = None
    counts: Counts = field(default_factory=Counts)
    # The gravest first, then the largest. There are none if `counts.exact` is False.
    groups: list[Group] = field(default_factory=list)
    services: list[str] = field(default_factory=list)  # All in the store, to offer as filters.
    tools: list[str] = field(default_factory=list)
    # Matches may be missing, because indexing is behind, as it is for a while after an upgrade.
    incomplete: bool = False

    def skip(self, operation_id: str, error: UnreadableRecord) -> None:
        warn(str(error))
        self.damaged.append(operation_id)


class OperationQueries:
    def __init__(self, deps: Dependencies) -> None:
        self.deps = deps

    def search(self, query: OperationsQuery) -> Listing:
        """One page, with the counts and groups of all the pages. Raises `BadCursor`."""
        cursor = Cursor(query.cursor, query.order, _POSITION)
        with self.deps.store.read() as session:
            matches = Matches(session, _filter(query), _key_of_cause(query.cause))
            walk = Walk(query.order == "urgent", cursor.position, cursor.backwards)
            page = cursor.page(matches.page(walk, query.limit + 1), query.limit)
            listing = self._load(session, [position[-1] for position in page.positions])
        listing.previous_cursor, listing.next_cursor = page.previous_cursor, page.next_cursor
        tally, kinds = matches.tally, [kind for kind, _ in matches.known.values()]
        listing.counts = Counts(tally.total, tally.exact, tally.by_state)
        listing.groups, listing.incomplete = _groups(matches), matches.incomplete
        listing.services = sorted({kind.service for kind in kinds})
        listing.tools = sorted({kind.tool for kind in kinds} - {""})
        return listing

    def members(self, query: OperationsQuery) -> Listing:
        """The 1,000 most urgent matches, for one form. Each view has its evidence's `version`.

        The query's order, limit and cursor are ignored. `next_cursor` is set if there are more.
        """
        everything = {"order": "urgent", "limit": MAX_AT_ONCE, "cursor": None}
        return self.search(query.model_copy(update=everything))

    def get(self, operation_id: str) -> OperationView | None:
        with self.deps.store.read() as session:
            found = combined.by_ids(session, [operation_id]).get(operation_id)
        return self._view(*found) if found else None

    def get_many(self, operation_ids: Sequence[str]) -> Listing:
        """Those that exist, in the order given."""
        with self.deps.store.read() as session:
            return self._load(session, operation_ids)

    def run(self, run_id: str) -> RunView:
        """The health and rows of each service's and tenant's run of that id."""
        with self.deps.store.read() as transaction:
            return view_run(transaction, run_id, self.deps.clock())

    def findings(self, query: FindingsQuery) -> FindingsPage:
        """Raises `BadCursor`."""
        return page_of_findings(self.deps.store, query)

    def finding(self, finding_id: str) -> FindingView | None:
        """The finding with that `Finding.id`, with its errors and its calls."""
        return view_finding(self.deps.store, finding_id)

    def _load(self, session: Session, operation_ids: Sequence[str]) -> Listing:
        listing = Listing()
        for page in pages(operation_ids):
            found = combined.by_ids(session, list(page), listing.skip)
            listing.operations += [self._view(*found[name]) for name in page if name in found]
        return listing

    def _view(self, record: Record, in_ledger: bool) -> OperationView:
        return OperationView(record, assess(record.evidence, self.deps.clock()), in_ledger)


def _filter(query: OperationsQuery) -> Filter:
    names = query.model_dump(mode="json", exclude={"q", "cause", "order", "limit", "cursor"})
    return Filter(search=query.q if fold(query.q or "") else None, **names)


def _groups(matches: Matches) -> list[Group]:
    groups = [
        Group(key.to_bytes(8, signed=True).hex(), matches.known[key][0], size)
        for key, size in matches.tally.by_kind.items()
        if key in matches.known and matches.known[key][0].state == State.NEEDS_HUMAN
    ]
    return sorted(groups, key=lambda g: (urgency_of(g.kind.state, g.kind.verdict), -g.size, g.kind))


def _key_of_cause(cause: str | None) -> int | None:
    return int.from_bytes(bytes.fromhex(cause), signed=True) if cause else None
