"""Findings as an operator asks for them: a page of them, or one with its calls."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from otel_effects.core.evidence import Attempt, ToolClass
from otel_effects.core.patterns.calls import Call
from otel_effects.core.patterns.findings import Finding, Pattern
from otel_effects.store import combined
from otel_effects.store.base import Store
from otel_effects.telemetry.diagnostics import warn
from otel_effects_processor.storage import calls, findings
from otel_effects_processor.web.cursors import MAX_PAGE, Cursor
from otel_effects_processor.web.loose import Loose

MAX_CALLS = 100

_POSITION = TypeAdapter(findings.Position)


class FindingsQuery(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    pattern: Loose[Pattern] | None = Field(None, alias="finding")
    service: str | None = None
    tool: str | None = None
    run_id: str | None = None  # For a finding that is grouped by trace, the trace id.
    principal: str | None = None
    # The trace of the finding's latest call, however the finding is grouped.
    trace_id: Loose[str] | None = Field(None, pattern="^[0-9a-f]{32}$")
    limit: int = Field(100, ge=1, le=MAX_PAGE)
    cursor: str | None = None


class FindingsPage(NamedTuple):
    findings: list[Finding]  # The most recently seen first.
    previous_cursor: str | None
    next_cursor: str | None


class FindingCall(NamedTuple):
    call: Call
    error: str | None  # The refusal's code, or the exception's class. A read's class is not stored.
    has_operation: bool  # `call.operation_id` has a page. A read has none.


@dataclass(frozen=True, slots=True)
class FindingView:
    finding: Finding
    # The tool's calls in the finding's run, trace or principal, from its first to its latest, the
    # newest first. Calls are stored for six hours. After that, only the latest is here.
    calls: list[FindingCall]
    has_more_calls: bool  # There are more than `MAX_CALLS`.

    @property
    def errors(self) -> list[tuple[str, int]]:
        """How often each error occurs in `calls`, commonest first. A call whose error is not
        stored counts under its transport, such as `error` or `no_response`."""
        failed = (one.error or one.call.transport.value for one in self.calls if one.call.failed)
        return Counter(failed).most_common()


def page_of_findings(store: Store, query: FindingsQuery) -> FindingsPage:
    """Raises `BadCursor`."""
    equal = query.model_dump(mode="json", exclude={"limit", "cursor", "trace_id"})
    cursor = Cursor(query.cursor, "findings", _POSITION)
    with store.read() as session:
        found = dict(
            findings.search(
                session,
                equal,
                trace_id=query.trace_id,
                after=cursor.position,
                backwards=cursor.backwards,
                limit=query.limit + 1,
            )
        )
    positions, previous, following = cursor.page(list(found), query.limit)
    return FindingsPage(list(filter(None, map(found.get, positions))), previous, following)


def view_finding(store: Store, finding_id: str) -> FindingView | None:
    """`finding_id` is `Finding.id`."""
    with store.read() as session:
        if (finding := findings.by_id(session, finding_id)) is None:
            return None
        latest = finding.latest
        until = math.nextafter(latest.start, math.inf)
        stored = calls.before(session, latest.stream, until, MAX_CALLS + 1)
        involved = [call for call, _ in reversed(stored) if call.start >= finding.started]
        shown = involved[:MAX_CALLS] or [latest]
        writes = {call.operation_id for call in shown if call.tool_class is not ToolClass.READ}
        operations = combined.by_ids(session, sorted(writes), lambda _, error: warn(str(error)))
    errors = {
        (operation_id, evidence.id): evidence.error_type
        for operation_id, (record, _) in operations.items()
        for evidence in record.evidence
        if isinstance(evidence, Attempt)
    }
    rows = [
        FindingCall(c, c.refusal or errors.get(c.id), c.operation_id in operations) for c in shown
    ]
    return FindingView(finding, rows, len(involved) > MAX_CALLS)
