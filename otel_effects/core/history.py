"""An operation's evidence, merged and sorted into the groups that docs/verdicts.md defines."""

from bisect import bisect_left
from collections.abc import Iterable, Mapping
from types import MappingProxyType

from msgspec.structs import replace

from otel_effects.core import standing
from otel_effects.core.digests import without_known_digests
from otel_effects.core.evidence import (
    DEFAULT_DEADLINE,
    IGNORED,
    LIVE,
    Act,
    ActKind,
    Attempt,
    Authority,
    Decision,
    Evidence,
    Gap,
    Link,
    Outcome,
    ProbeResult,
    RefStatus,
    Relation,
    Resolution,
    ResolutionKind,
    Transport,
    merge,
)

_RANKS = {status: rank for rank, status in enumerate(RefStatus)}
_UNDOING = Relation.UNDOES, Relation.UNDONE_BY
_NO_REF = ""  # Stands for the effect of an attempt that gave a status and no ref.


class History:
    """Every list is in order of start.

    `evidence`, `dispatched`, `decisions` and the links cover the operation's whole life. The other
    lists start after the last `not_applied` resolution, and leave out the decisions that are void.
    Plain loops are used for speed: every call builds one.
    """

    links: tuple[Link, ...] = ()  # To the operations of the same intent.
    undo_links: tuple[Link, ...] = ()
    decisions: tuple[Decision, ...] = ()
    voided: frozenset[str] = frozenset()  # The ids of the decisions that a later one has ended.
    acts: tuple[Act, ...] = ()
    # The status of each ref. It stays empty unless some record has a status other than `done`.
    statuses: Mapping[str, RefStatus] = MappingProxyType({})
    _has_statuses = False
    suspect_absences: tuple[ProbeResult, ...] = ()

    def __init__(self, evidence: Iterable[Evidence]) -> None:
        self.evidence = merge(evidence)
        if len(self.evidence) > 1:
            self.evidence = without_known_digests(self.evidence)
        self.dispatched: list[Attempt] = []
        self.attempts: list[Attempt] = []
        self.live: list[Attempt] = []
        self.pending: list[Attempt] = []
        self.with_receipt: list[Attempt] = []
        self.refusals: list[Attempt] = []
        self.readings: list[ProbeResult] = []
        self.sightings: list[ProbeResult] = []
        self.resolutions: list[Resolution] = []
        self.outcomes: list[Outcome] = []
        self.gaps: list[Gap] = []
        self._absences: list[ProbeResult] = []
        self._absent_until: list[float] = []

        self.ruled_out_at: float | None = None
        for record in self.evidence:
            if isinstance(record, Decision):
                self.decisions += (record,)
        if self.decisions:
            self._apply_decisions()
        for record in self.evidence:
            if isinstance(record, Attempt) and record.transport not in IGNORED:
                self.dispatched.append(record)
            elif isinstance(record, Link) and record.relation in _UNDOING:
                self.undo_links += (record,)
            elif isinstance(record, Link):
                self.links += (record,)
            if self.ruled_out_at is None or record.start > self.ruled_out_at:
                self._add_to_groups(record)
        self.uncleared = self.live
        if self._has_statuses:
            self._merge_statuses()
        if self._absences or self.statuses or self.suspect_absences:
            self.uncleared = [attempt for attempt in self.live if self._may_have_applied(attempt)]

    def _apply_decisions(self) -> None:
        self.voided = frozenset(void for decision in self.decisions for void in decision.voids)
        for decision in self.decisions:
            if decision.id in self.voided or not isinstance(decision, Resolution):
                continue
            if decision.ruling is ResolutionKind.NOT_APPLIED:
                self.ruled_out_at = decision.start

    def _add_to_groups(self, record: Evidence) -> None:
        if isinstance(record, Attempt):
            transport = record.transport
            if transport in LIVE:
                self.live.append(record)
                self._has_statuses |= record.status is not RefStatus.DONE
                if transport is Transport.PENDING:
                    self.pending.append(record)
                elif record.has_receipt:
                    self.with_receipt.append(record)
            if transport not in IGNORED:
                self.attempts.append(record)
            elif transport is Transport.BLOCKED:
                self.refusals.append(record)
        elif isinstance(record, ProbeResult):
            self.readings.append(record)
            self._has_statuses |= bool(record.unfinished)
            if record.is_sighting:
                self.sightings.append(record)
            elif record.shows_absence and record.suspect:
                self.suspect_absences += (record,)
            elif record.shows_absence:
                self._absences.append(record)
                previous = self._absent_until[-1:]
                self._absent_until.append(max([record.start - record.lag, *previous]))
        elif isinstance(record, Decision):
            self._add_decision(record)
        elif isinstance(record, Outcome):
            self.outcomes.append(record)
        elif isinstance(record, Gap):
            self.gaps.append(record)

    def _add_decision(self, decision: Decision) -> None:
        if decision.id in self.voided:
            return
        if isinstance(decision, Act):
            self.acts += (decision,)
        else:
            self.resolutions.append(decision)

    def _merge_statuses(self) -> None:
        """Give each ref its highest status, and drop the sightings of refs that are not done."""
        said: list[tuple[str, RefStatus]] = [
            (a.ref or _NO_REF, a.status) for a in self.live if a.status is not RefStatus.DONE
        ]
        for reading in self.readings:
            if reading.authority is not Authority.HEURISTIC:
                said += [*reading.unfinished, *((ref, RefStatus.DONE) for ref in reading.refs)]
        statuses = dict(sorted(said, key=lambda entry: _RANKS[entry[1]]))
        if len(statuses) > 1 and statuses.get(_NO_REF) is RefStatus.PENDING:
            del statuses[_NO_REF]  # A probe has since told the status under its ref.
        self.statuses = statuses
        self.sightings = [sighting for sighting in self.sightings if self.effects_in(sighting)]

    def _may_have_applied(self, attempt: Attempt) -> bool:
        status = self.statuses.get(attempt.ref or _NO_REF)
        if status is RefStatus.FAILED and (attempt.ref or attempt.status is RefStatus.FAILED):
            return False
        return self.cleared_by(attempt) is None

    def effects_in(self, reading: ProbeResult) -> int:
        """How many effects a probe found, without those that any record says are not done."""
        undone = sum(
            self.statuses.get(r, RefStatus.DONE) is not RefStatus.DONE for r in reading.refs
        )
        return max((reading.matches or 0) - undone, 0)

    def has(self, status: RefStatus) -> bool:
        return status in self.statuses.values()

    def link(self, *relations: Relation) -> Link | None:
        return next((link for link in self.links if link.relation in relations), None)

    @property
    def successor(self) -> Link | None:
        return self.link(Relation.FOLLOWED_BY, Relation.SUPERSEDED_BY)

    @property
    def approved(self) -> set[str]:
        """The ids of the attempts on which an approval was spent."""
        return standing.approved_attempts(self.acts, self.attempts) if self.acts else set()

    @property
    def open_approval(self) -> Act | None:
        """An approval lapses once an effect shows, because it was given while none was known."""
        if not self.acts or self.successor or self.has_effect_or_success:
            return None
        return standing.unspent_approval(self.acts, self.attempts)

    @property
    def open_allowance(self) -> Act | None:
        """An `allow_again` with which no new operation has begun yet."""
        is_unused = self.acts and not self.successor
        return standing.last_of(ActKind.ALLOW_AGAIN, self.acts) if is_unused else None

    @property
    def open_undo(self) -> Act | None:
        """An undo stays open until a ruling voids it, as the one that says it is through does."""
        return standing.last_of(ActKind.UNDO, self.acts) if self.acts else None

    @property
    def undo_has_begun(self) -> bool:
        return (undo := self.open_undo) is not None and standing.has_begun(undo, self.undo_links)

    @property
    def withdrawn(self) -> frozenset[str]:
        """The ids of the void decisions, without the undos that are void for being through."""
        return self.voided - standing.finished_undos(self.decisions)

    @property
    def probe_asked_at(self) -> float | None:
        return standing.unanswered_probe_at(self.acts, self.readings) if self.acts else None

    @property
    def reopened(self) -> bool:
        return bool(self.acts) and standing.is_reopened(self.acts, self.resolutions)

    @property
    def has_effect_or_success(self) -> bool:
        succeeded = any(attempt.transport is Transport.OK for attempt in self.uncleared)
        unfinished = self.has(RefStatus.PARTIAL) or self.has(RefStatus.FAILED)
        return bool(self.sightings) or self.has(RefStatus.PENDING) or (succeeded and not unfinished)

    @property
    def may_hold_an_effect(self) -> bool:
        """Whether the provider is known to hold an effect, or a request that may yet become one."""
        return bool(self.sightings) or self.has(RefStatus.PENDING) or self.has(RefStatus.PARTIAL)

    @property
    def unattributed(self) -> set[str]:
        """The refs that a probe has found, and that may be this operation's or a linked one's.

        A ref stays until some record accounts for it. A later answer that merely lacks it does not.
        A `not_applied` does, for each ref that its maker could see.
        """
        refs: set[str] = set()
        for reading in self.readings:
            if reading.unattributed or reading.accounted_for:
                refs = refs.union(reading.unattributed).difference(reading.accounted_for)
        if refs and self.ruled_out_at is not None:
            for record in self.evidence:
                if isinstance(record, ProbeResult) and record.start <= self.ruled_out_at:
                    refs.difference_update(record.unattributed)
        return refs and refs.difference(self.refs, self.statuses)

    @property
    def ambiguous_answer(self) -> ProbeResult | None:
        """A probe's last answer, if it held done effects and none was surely this operation's.
        Unlike `unattributed`, it is replaced by the next answer."""
        if not (self.links and self.attempts):
            return None
        answers = [r for r in self.readings if r.matches is not None]
        ambiguous = (r for r in answers[-1:] if r.authority is Authority.HEURISTIC and r.matches)
        return next(ambiguous, None)

    @property
    def spent(self) -> int:
        """The dispatches that count against `max_attempts`, with those that were superseded."""
        inherited = self.links and self.ruled_out_at is None and self.link(Relation.SUPERSEDES)
        return len(self.live) + (inherited.spent if inherited else 0)

    def cleared_by(self, attempt: Attempt) -> ProbeResult | None:
        """The first probe that proves that this attempt had no effect.

        A suspect probe clears only a success. That allows no retry, and it keeps a provider that
        discards every write from going unreported.
        """
        if attempt.transport is Transport.PENDING or attempt.terms.settle is None:
            return None
        settled = attempt.end + attempt.terms.settle
        if (index := bisect_left(self._absent_until, settled)) < len(self._absences):
            return self._absences[index]
        if attempt.transport is not Transport.OK or self.statuses:
            return None
        return next((r for r in self.suspect_absences if r.start - r.lag >= settled), None)

    @property
    def rests_on_suspect_probe(self) -> bool:
        """Whether only a suspect probe says of some attempt that it had no effect."""
        proofs = map(self.cleared_by, self.live if self.suspect_absences else ())
        return any(proof is None or proof.suspect for proof in proofs)

    @property
    def failure_before_late_answer(self) -> ProbeResult | None:
        """The probe that failed just before the first answer that came after the deadline."""
        deadline, failure = self.deadline, None
        for reading in self.readings if self.live else ():
            if reading.matches is None:
                failure = reading if reading.end >= self.live[-1].start else None
            elif deadline is not None and reading.start >= deadline:
                return failure
            else:
                failure = None
        return None

    @property
    def has_dispatch_or_probe(self) -> bool:
        """False for refusals alone, which mean that the dispatches were seen elsewhere."""
        return bool(self.dispatched or self.readings) or self.ruled_out_at is not None

    @property
    def refs(self) -> list[str]:
        """The provider's ids of the effects that may exist."""
        seen: set[str] = set()
        for sighting in self.sightings:
            seen.update(sighting.refs)
        for attempt in self.uncleared:
            if attempt.ref:
                seen.add(attempt.ref)
        if self.statuses:
            seen.update(self.statuses.keys() - {_NO_REF})
            seen = {ref for ref in seen if self.statuses.get(ref) is not RefStatus.FAILED}
        return sorted(seen)

    @property
    def done_refs(self) -> list[str]:
        """The refs that a caller may be told are done."""
        return [r for r in self.refs if self.statuses.get(r, RefStatus.DONE) is RefStatus.DONE]

    @property
    def settled_at(self) -> float:
        """When the `settle` time of every attempt has passed. Requires at least one attempt."""
        latest = 0.0
        for attempt in self.live or self.attempts:
            latest = max(latest, attempt.end + (attempt.terms.settle or 0))
        return latest

    @property
    def visible_at(self) -> float:
        """`settled_at` plus the largest probe `lag`: when a probe can see every effect."""
        lag = 0.0
        for probe in self.readings:
            lag = max(lag, probe.lag)
        return self.settled_at + lag

    @property
    def deadline(self) -> float | None:
        """When reconciliation gives up. A resolution, an approval or an undo restarts the wait."""
        if not self.attempts:
            # A `not_applied` has set the attempts aside, and a probe has since found their effect.
            if (undo := self.open_undo) and self.dispatched:
                return undo.end + self.dispatched[-1].terms.deadline
            return self.gaps[-1].end + DEFAULT_DEADLINE if self.gaps else None
        since = self.visible_at if self.readings else self.settled_at
        for resolution in self.resolutions:
            since = max(since, resolution.end)
        for act in self.acts:
            since = max(since, act.end) if act.act in (ActKind.APPROVE, ActKind.UNDO) else since
        return since + self.attempts[-1].terms.deadline


def mark_after_unfinished(reading: ProbeResult, earlier: Iterable[Evidence]) -> ProbeResult:
    """A release that knows no statuses would take this reading as proof, so its span omits
    `matches`. No rule of this release reads the mark."""
    if reading.matches is None or reading.unfinished or reading.listed_as_pending_in_span:
        return reading
    statuses = History([*earlier, reading]).statuses.values()
    undone = any(status is not RefStatus.DONE for status in statuses)
    return replace(reading, after_unfinished=True) if undone else reading
