"""The oracle of the episodes with people: no dispatch happens that nobody has allowed.

It keeps its own account of what the people have decided, and reads none of the product's rules.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from otel_effects.core.evidence import ActKind, Attempt, ResolutionKind, Transport
from tests.simulation.ends import effects_of
from tests.simulation.invariants import Invariant, Violation

_NO_EFFECT = Transport.REJECTED, Transport.NOT_SENT, Transport.BLOCKED


@dataclass
class _Account:
    """What stands for one operation, and has not been used."""

    order: object
    is_ruled_out: bool = False
    is_ruled_done: bool = False
    allows_another: bool = False
    approved: str | None = None
    attempts: dict = field(default_factory=dict)  # Those that no used ruling has excused, by id.
    excused: set = field(default_factory=set)
    excused_effects: set = field(default_factory=set)

    def only_request(self):
        """What an approval that names no request is for. With several, it allows none."""
        requests = {attempt.request_hash for attempt in self.attempts.values()}
        return requests.pop() if len(requests) == 1 else None


class Permits:
    def __init__(self, provider, scheduler):
        self.violations, self.counts, self.tasks = [], Counter(), {}
        self.operations = defaultdict(list)  # For each order, the ids of its operations.
        self.refunds = Counter()
        self._accounts = {}
        self._to_undo = defaultdict(set)  # By operation, the refs that a person has picked.
        self._last_picked = {}
        self._provider, self._scheduler = provider, scheduler

    def decided(self, operation_id, choice, act):
        """The product has accepted a person's choice, and has stored `act` for it."""
        account, kind = self._accounts[operation_id], choice.kind
        self.counts[kind] += 1
        self._note(account.order, f"person: {kind} {operation_id[:4]} {' '.join(choice.refs)}")
        if isinstance(kind, ResolutionKind) or kind is ActKind.WITHDRAW:
            account.allows_another, account.approved = False, None
            account.is_ruled_out = kind is ResolutionKind.NOT_APPLIED
            account.is_ruled_done = kind in (ResolutionKind.APPLIED, ResolutionKind.CLOSED)
        account.allows_another |= kind is ActKind.ALLOW_AGAIN
        if kind is ActKind.APPROVE:
            account.approved = choice.request or account.only_request()
        elif kind is ActKind.UNDO:
            self._last_picked[operation_id] = act.id, set(choice.refs) - self._to_undo[operation_id]
            self._to_undo[operation_id].update(choice.refs)
        elif kind is ActKind.WITHDRAW and (last := self._last_picked.get(operation_id)):
            self._to_undo[operation_id] -= last[1] if last[0] in act.voids else set()

    def saved(self, record, _):
        """A dispatch is judged when its receipt is written, which is when the guard allows it."""
        if record.subject.tool.endswith(".undo"):
            return
        order = self._provider.orders[record.subject.run_id.removeprefix("conversation-")]
        if (account := self._accounts.get(record.subject.id)) is None:
            account = self._accounts[record.subject.id] = _Account(order)
            self.operations[order].append(record.subject.id)
            self.tasks[record.subject.id] = order.tasks[-1]
        for attempt in (e for e in record.evidence if isinstance(e, Attempt)):
            is_new = attempt.id not in account.attempts and attempt.id not in account.excused
            if is_new and attempt.transport is Transport.PENDING:
                self._check_dispatch(record.subject.id, attempt)
            if attempt.id not in account.excused and attempt.transport is not Transport.BLOCKED:
                account.attempts[attempt.id] = attempt

    def refunded(self, order, operation_id, ref):
        self.refunds[ref] += 1
        self.counts["refunds"] += 1
        self._note(order, f"provider: refunds {ref}")
        if ref not in self._to_undo[operation_id] or self.refunds[ref] > 1:
            self.fail(Invariant.ONLY_ALLOWED, f"refund {self.refunds[ref]} of {ref}", order)

    def _check_dispatch(self, operation_id, attempt):
        account = self._accounts[operation_id]
        order, ids = account.order, self.operations[account.order]
        self.counts["dispatches"] += 1
        self._note(order, f"ledger: a receipt for {operation_id[:4]}, {attempt.request_hash[:4]}")
        if not (account.attempts or account.excused) and (place := ids.index(operation_id)):
            return self._check_new_operation(ids[place - 1])
        if account.is_ruled_out:
            self.counts["sent after a ruling"] += 1
            account.excused |= account.attempts.keys()
            account.excused_effects |= set(effects_of(operation_id, order))
            account.is_ruled_out, account.attempts = False, {}
        elif account.approved == attempt.request_hash:
            self.counts["sent on approval"] += 1
        elif account.is_ruled_done or self._may_repeat_an_effect(operation_id, attempt.key):
            self.fail(Invariant.ONLY_ALLOWED, "a retry went out", order)
        elif operation_id != ids[-1] and not account.excused:
            self.fail(Invariant.ONLY_ALLOWED, "a call of a replaced operation went out", order)
        if account.approved == attempt.request_hash:
            account.approved = None
        return None

    def _check_new_operation(self, earlier_id):
        earlier = self._accounts[earlier_id]
        if earlier.allows_another:
            self.counts["sent as a new operation"] += 1
        elif earlier.is_ruled_done or self._may_repeat_an_effect(earlier_id, None):
            self.fail(Invariant.ONLY_ALLOWED, "a new operation went out", earlier.order)
        earlier.allows_another, earlier.approved = False, None

    def _may_repeat_an_effect(self, operation_id, key):
        account = self._accounts[operation_id]
        order = account.order
        risky = [a for a in account.attempts.values() if a.transport not in _NO_EFFECT]
        if any(attempt.transport is Transport.PENDING for attempt in risky):
            return True
        if not risky or (key and all(attempt.key == key for attempt in risky)):
            return False
        if not order.kind.conclusive:
            return True  # Nothing could have shown that the earlier request had no effect.
        made = set(effects_of(operation_id, order)) - account.excused_effects
        return bool(made) or operation_id in order.on_the_way

    def span_rejected(self, rejection):
        self.fail(Invariant.ORDERLY, f"the processor rejected a span: {rejection.message}", None)

    def fail(self, invariant, detail, order):
        self.violations.append(Violation(invariant, detail, order))
        if order:
            self._note(order, f"VIOLATION: {invariant}: {detail}")

    def _note(self, order, event):
        order.log.append((self._scheduler.now, event))
