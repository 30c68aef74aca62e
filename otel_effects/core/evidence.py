"""The kinds of evidence, and how two records of one fact are merged.

Times are seconds since the epoch, and durations are seconds. Records are stored without the fields
that have their default, so each default is part of the store's format.
"""

import math
from collections.abc import Iterable
from enum import StrEnum
from typing import ClassVar, Literal

from msgspec import Struct

DEFAULT_DEADLINE = 15 * 60.0
MAX_TEXT = 1024  # In bytes of UTF-8.
MAX_REFS = 20  # Two make a duplicate, so further ones change no verdict.
# The error type of an attempt that was presumed ended, because its process stopped renewing it.
LEASE_EXPIRED = "lease_expired"
# The error types of an MCP call that has stopped to ask for input, and of one whose task failed.
INPUT_REQUIRED = "input_required"
TASK_FAILED = "task_failed"
A_LATER_UPSERT = "a later upsert"  # Who closes an upsert that is overwritten.


class ToolClass(StrEnum):
    READ = "read"
    UPSERT = "upsert"
    KEYED = "keyed"
    ONE_SHOT = "one_shot"
    UNKNOWN = "unknown"


class Transport(StrEnum):
    """What the caller saw, which is not what the provider did."""

    OK = "ok"
    ERROR = "error"
    NO_RESPONSE = "no_response"
    PENDING = "pending"
    REJECTED = "rejected"
    NOT_SENT = "not_sent"
    BLOCKED = "blocked"
    PAUSED = "paused"


WRITES = frozenset({ToolClass.UPSERT, ToolClass.KEYED, ToolClass.ONE_SHOT})
LIVE = frozenset({Transport.OK, Transport.ERROR, Transport.NO_RESPONSE, Transport.PENDING})
IGNORED = frozenset({Transport.BLOCKED, Transport.PAUSED})


class Authority(StrEnum):
    AUTHORITATIVE = "authoritative"
    PARTIAL = "partial"
    HEURISTIC = "heuristic"


class ResolutionKind(StrEnum):
    APPLIED = "applied"
    NOT_APPLIED = "not_applied"
    CLOSED = "closed"


class ActKind(StrEnum):
    """What a person can do about an operation, besides ruling on it."""

    WITHDRAW = "withdraw"
    PROBE_AGAIN = "probe_again"
    ALLOW_AGAIN = "allow_again"
    APPROVE = "approve"
    UNDO = "undo"


class RefStatus(StrEnum):
    """How far the provider has got with one effect. A later member outranks an earlier one."""

    PENDING = "pending"
    DONE = "done"
    FAILED = "failed"
    PARTIAL = "partial"


class Relation(StrEnum):
    """What a `Link` says of its own operation and the other one."""

    FOLLOWS = "follows"  # The other had its effect, and this one repeats it on purpose.
    FOLLOWED_BY = "followed_by"
    SUPERSEDES = "supersedes"  # The other had no effect, and this one takes its place.
    SUPERSEDED_BY = "superseded_by"
    CONFLICTS_WITH = "conflicts_with"  # The other was superseded, and has applied after all.
    UNDOES = "undoes"  # This one takes back an effect of the other.
    UNDONE_BY = "undone_by"


class Doubt(StrEnum):
    """What speaks against a probe. All but a shared ref make it suspect."""

    MISSED_WRITES = "missed_writes"
    LATE_EFFECT = "late_effect"
    DAMAGED_RECORD = "damaged_record"
    SHARED_REF = "shared_ref"


def _check_amount(name: str, value: float | None, minimum: int = 0) -> None:
    if value is not None and not minimum <= value < math.inf:
        raise ValueError(f"{name} must be a finite number of at least {minimum}")


class Terms(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The part of a contract that the rules need. Each attempt carries it."""

    settle: float | None = None
    key_window: float | None = None
    deadline: float = DEFAULT_DEADLINE
    max_attempts: int | None = None
    irreversible: bool = False
    resend: bool = True
    probed: bool = False
    checks_outcome: bool = False
    compensates: bool = False

    def __post_init__(self) -> None:
        _check_amount("settle", self.settle)
        _check_amount("key_window", self.key_window)
        _check_amount("deadline", self.deadline)
        _check_amount("max_attempts", self.max_attempts, minimum=1)


class SpanId(Struct, frozen=True):
    """Where a record can be found in a trace, as two hex ids."""

    trace: str
    span: str


class Subject(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Which operation some evidence is about."""

    id: str
    service: str
    tool: str
    tool_class: ToolClass = ToolClass.UNKNOWN
    run_id: str | None = None


class _Record(Struct, frozen=True, kw_only=True, omit_defaults=True, tag_field="kind"):
    id: str
    start: float
    end: float
    span: SpanId | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.start <= self.end < math.inf:
            raise ValueError("evidence must not end before it starts")


class Attempt(_Record, frozen=True, kw_only=True, tag="attempt"):
    """One call of the tool. While the call is pending, `end` is its last heartbeat."""

    kind: ClassVar[Literal["attempt"]] = "attempt"
    transport: Transport
    request_hash: str
    tool_class: ToolClass = ToolClass.UNKNOWN
    key: str | None = None
    number: int | None = None
    ref: str | None = None
    receipt_hash: str | None = None
    error_type: str | None = None  # An exception's class or a refusal's code, never a message.
    terms: Terms = Terms()
    status: RefStatus = RefStatus.DONE  # What the result said of its own effect.
    replayed: bool = False  # It was blocked, and answered with an earlier attempt's result.
    # The HTTP requests that the tool's client sent again, and those that `enforce` held back.
    resends: int = 0
    resends_blocked: int = 0
    stamped: bool = False  # Its arguments held the contract's `stamp`. Only the ledger knows this.

    def __post_init__(self) -> None:
        _Record.__post_init__(self)
        if self.number is not None and self.number < 1:
            raise ValueError("the attempt number must be a finite number of at least 1")

    @property
    def has_receipt(self) -> bool:
        return self.receipt_hash is not None and self.transport is Transport.OK

    @property
    def max_attempts(self) -> int:
        safe_to_resend = self.tool_class in (ToolClass.KEYED, ToolClass.UPSERT)
        return self.terms.max_attempts or (3 if safe_to_resend else 2)


class ProbeResult(_Record, frozen=True, kw_only=True, tag="probe"):
    """What one probe found. `matches` counts the done effects, and is None if the probe failed."""

    kind: ClassVar[Literal["probe"]] = "probe"
    authority: Authority
    matches: int | None = None
    refs: tuple[str, ...] = ()
    lag: float = 0.0
    request_hash: str | None = None
    reported: bool = False  # Came by webhook, so it does not replace a scheduled probe.
    unfinished: tuple[tuple[str, RefStatus], ...] = ()  # The refs that are not done.
    after_unfinished: bool = False  # Only earlier evidence says that some ref is not done.
    # The refs of the matches that have not failed, and may be this operation's or a linked one's.
    unattributed: tuple[str, ...] = ()
    # The refs that were unattributed, and have since failed or been tied to an operation.
    accounted_for: tuple[str, ...] = ()
    suspect: bool = False  # The probe was suspect when it was asked.
    doubt: Doubt | None = None  # Raises a finding for the tool. No verdict depends on it.

    def __post_init__(self) -> None:
        _Record.__post_init__(self)
        _check_amount("matches", self.matches)
        _check_amount("lag", self.lag)

    @property
    def is_sighting(self) -> bool:
        return bool(self.matches) and self.authority is not Authority.HEURISTIC

    @property
    def shows_absence(self) -> bool:
        only_failed = all(status is RefStatus.FAILED for _, status in self.unfinished)
        is_empty = self.matches == 0 and only_failed and not self.unattributed
        return is_empty and self.authority is Authority.AUTHORITATIVE

    @property
    def listed_as_pending_in_span(self) -> tuple[str, ...]:
        """An earlier release knows no `unattributed`, and would claim absence beside those refs.
        So the span also lists them as pending, unless the reading proves nothing anyway."""
        return () if self.authority is Authority.HEURISTIC else self.unattributed


class Resolution(_Record, frozen=True, kw_only=True, tag="resolution"):
    kind: ClassVar[Literal["resolution"]] = "resolution"
    ruling: ResolutionKind
    by: str | None = None
    note: str | None = None
    voids: tuple[str, ...] = ()  # The ids of the earlier decisions that this one replaces.


class Act(_Record, frozen=True, kw_only=True, tag="act"):
    """A withdrawal that voids nothing opens the operation again."""

    kind: ClassVar[Literal["act"]] = "act"
    act: ActKind
    by: str | None = None
    note: str | None = None
    voids: tuple[str, ...] = ()
    request_hash: str | None = None  # The request that is approved.
    refs: tuple[str, ...] = ()  # The effects that are to be undone.


class Outcome(_Record, frozen=True, kw_only=True, tag="outcome"):
    """One run of the outcome check. `met` is None when the check itself failed."""

    kind: ClassVar[Literal["outcome"]] = "outcome"
    met: bool | None = None
    final: bool = False  # The outcome is not met, and never will be.


class Link(_Record, frozen=True, kw_only=True, tag="link"):
    """Ties an operation to an earlier or a later one of the same intent, or to its undo."""

    kind: ClassVar[Literal["link"]] = "link"
    relation: Relation
    operation_id: str
    # The effects of the earlier operations, which are not this one's; or the one that is undone.
    refs: tuple[str, ...] = ()
    spent: int = 0  # The attempts of the superseded operations, which count against this one's.

    def __post_init__(self) -> None:
        _Record.__post_init__(self)
        _check_amount("spent", self.spent)


class Gap(_Record, frozen=True, kw_only=True, tag="gap"):
    """Marks that a span about the operation was unusable. That span may have recorded an effect."""

    kind: ClassVar[Literal["gap"]] = "gap"
    cause: str


Decision = Resolution | Act
Evidence = Attempt | ProbeResult | Resolution | Act | Outcome | Link | Gap


def prevailing(one: Evidence, other: Evidence) -> Evidence:
    """Which of two records with the same id to keep. Their order of arrival does not matter."""
    if one == other:
        return one
    ours, theirs = _precedence(one), _precedence(other)
    if ours == theirs:
        return max(one, other, key=repr)
    return one if ours > theirs else other


def _precedence(record: Evidence) -> tuple[bool | float, ...]:
    """The order that docs/verdicts.md gives under "Two records of one attempt".

    An MCP client and its server both record a call. Only one of them may know the contract, and
    only the server sees the tool's HTTP requests, its rejection and the key that it has used.
    """
    if not isinstance(record, Attempt):
        entered_here = isinstance(record, Decision) and not is_reported(record)
        return entered_here, False, False, False, False, True, False, record.end
    declared = record.tool_class in WRITES
    resent = bool(record.resends or record.resends_blocked)
    # A task's handle was `ok`, so its failure ranks the same, and replaces it by its later end.
    answered = record.transport is Transport.OK or record.error_type == TASK_FAILED
    rejected = record.transport is Transport.REJECTED
    # An end presumed from an expired lease ranks as unfinished, so a later heartbeat replaces it.
    finished = record.transport is not Transport.PENDING and record.error_type != LEASE_EXPIRED
    keyed = finished and record.key is not None
    return False, declared, resent, answered, rejected, finished, keyed, record.end


def merge(evidence: Iterable[Evidence]) -> list[Evidence]:
    """One record for each id, in order of start."""
    if len(evidence := list(evidence)) < 2:
        return evidence
    by_id: dict[str, Evidence] = {}
    for record in evidence:
        known = by_id.get(record.id)
        by_id[record.id] = record if known is None else prevailing(known, record)
    return sorted(by_id.values(), key=_position) if len(by_id) > 1 else list(by_id.values())


def is_reported(record: Evidence) -> bool:
    """Whether a person's decision arrived in a span, as opposed to being entered in this store."""
    return isinstance(record, Decision) and record.span is not None


def is_refusal(record: Evidence) -> bool:
    return isinstance(record, Attempt) and record.transport is Transport.BLOCKED


def is_pending(record: Evidence) -> bool:
    return isinstance(record, Attempt) and record.transport is Transport.PENDING


def _position(record: Evidence) -> tuple[float, float, str]:
    number = record.number if isinstance(record, Attempt) else None
    return record.start, number or math.inf, record.id
