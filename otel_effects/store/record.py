"""One stored operation: its evidence, and what the guard must remember beside it."""

from typing import Any

from msgspec import Struct, field

from otel_effects.core.advice import Assessment, State
from otel_effects.core.aggregate import KEPT_INCIDENTAL, keep_newest
from otel_effects.core.evidence import (
    LIVE,
    Attempt,
    Evidence,
    ProbeResult,
    Subject,
    is_pending,
    is_refusal,
    merge,
)
from otel_effects.core.history import History
from otel_effects.store.terms import kept_values, refs_and_traces


class Record(Struct, kw_only=True, omit_defaults=True):
    subject: Subject
    evidence: list[Evidence] = field(default_factory=list)
    tenant: str | None = None
    permanent: bool = False  # The identity is a business key, so the record is never pruned.
    kept: dict[str, Any] = field(default_factory=dict)
    refusals: int = 0
    received: bool = False  # A caller has been handed the success.
    told: bool = False  # A server has told of the success, and its client may not have heard.
    call_id: str | None = None  # The framework's id for the last dispatched call.
    served: str | None = None  # The last MCP client attempt that a server has accepted.
    own_hash: str | None = None  # That server's hash of the request, if the client's differs.
    lease: float = 0.0  # How long a pending attempt may go without a heartbeat.
    claimed_until: float = 0.0  # Until then, one worker is probing the operation.
    writer: str | None = None  # The process that is responsible for exporting the evidence.
    turn: str | None = None  # The last turn that has met the operation, under `next_turn`.
    turn_is_open: bool = False  # That turn's block has not reported its end.
    caller: str | None = None  # A salted digest of the principal and the credentials, if any.
    principal: str | None = None  # The last dispatch's, if a probe must call a tool in its name.
    repeats_after: float = 0.0  # The duration in `repeats`, for which the record must be kept.
    format: int = 1  # The store's format when the operation began.
    identity: str | None = None  # The intent without its run, if the tool has a probe.
    intent: str | None = None  # That of the last call, where it is not the operation's id.

    def add(self, new: Evidence) -> None:
        refused = isinstance(new, Attempt) and is_refusal(new) and not new.replayed
        if refused and all(known.id != new.id for known in self.evidence):
            self.refusals += 1
        self.evidence = merge([*self.evidence, new])
        if len(self.evidence) > 2 * KEPT_INCIDENTAL:
            self._trim()

    def _trim(self) -> None:
        """Drop old refusals and probes that proved nothing, so a retry storm cannot grow a row."""
        history = History(self.evidence)
        needed = {probe.id for a in history.live if (probe := history.cleared_by(a))}
        needed.update({told: r.id for r in history.readings for told in r.unfinished}.values())
        needed.update({ref: r.id for r in history.readings for ref in r.unattributed}.values())
        needed.update({ref: r.id for r in history.readings for ref in r.accounted_for}.values())
        needed.update(failure.id for failure in [history.failure_before_late_answer] if failure)
        self.evidence = keep_newest(
            keep_newest(self.evidence, is_refusal),
            lambda r: isinstance(r, ProbeResult) and not r.is_sighting and r.id not in needed,
        )

    def search_values(self) -> list[str]:
        run_ids = [self.subject.run_id] if self.subject.run_id else []
        return [*kept_values(self.kept), *run_ids, *refs_and_traces(self.evidence)]

    @property
    def pending(self) -> list[Attempt]:
        return [r for r in self.evidence if isinstance(r, Attempt) and is_pending(r)]


def prune_time(assessment: Assessment, retained_until: float) -> float | None:
    """When the operation may be deleted: never while it is open or inside a key window."""
    history = assessment.history
    if assessment.state not in (State.DONE, State.UNVERIFIED):
        return None
    latest = max(retained_until, history.deadline or 0)
    for attempt in history.dispatched:
        if attempt.transport in LIVE:
            latest = max(latest, attempt.end + (attempt.terms.key_window or 0))
    return latest
