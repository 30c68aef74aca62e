"""Tries one contract against its provider. Both `verify` and `check_contract` run this."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from otel_effects.contracts.errors import ContractError, Inconclusive
from otel_effects.contracts.probe import Match
from otel_effects.contracts.registry import Tool
from otel_effects.contracts.result_options import ResultPath
from otel_effects.core.evidence import Authority, RefStatus, ToolClass, Transport
from otel_effects.core.history import History
from otel_effects.policy.mandates import Principal
from otel_effects.runtime.reconcile.sessions import ProbeSession
from otel_effects.telemetry.clock import TICK
from otel_effects.testing.trial_arguments import checked_arguments, other_identities
from otel_effects.testing.trial_calls import Call, Caller, cause_of, for_trial
from otel_effects.testing.trial_report import Check, Report, Status, Write

DEFAULT_TIMEOUT = 30.0
_SHORTEST_PAUSE = 0.25
_MAX_SHOWN = 5
_PROBE_CHECKS = "before", "after", "delay", "ref", "other"


class Trial:
    """Making one sends nothing, and raises `ContractError` if the tool cannot be called so.

    `report` is true at every moment, so it can be read after `run` has been interrupted. A probe
    that is another tool is called in `session`, or else is the function `probing`.
    """

    # The steps set these as they go.
    _operation_id: str
    _twin: Call  # Another operation with the same arguments, whose request never left.
    _first: Call  # The first real call.
    _found: list[Match]  # The probe's first answer that was not empty.
    _told_apart: list[str]  # The parts of the identity in which the probe has noticed a change.

    def __init__(
        self,
        tool: Tool,
        arguments: Mapping[str, Any],
        *,
        timeout: float = DEFAULT_TIMEOUT,
        tenant: str | None = None,
        principal: Principal | None = None,
        loop: asyncio.AbstractEventLoop | None = None,
        session: ProbeSession | None = None,
        probing: Callable[..., Any] | None = None,
    ) -> None:
        self._contract = contract = tool.contract
        if contract.reads:
            raise ContractError(f"{contract.name} is a read, so it has no effect to verify")
        self._tool = replace(tool, contract=for_trial(contract))
        self._arguments = checked_arguments(self._tool, arguments)
        self._caller = Caller(
            self._tool,
            tenant=tenant,
            principal=principal,
            loop=loop,
            session=session,
            probing=probing,
        )
        self._timeout = timeout
        self._seen: list[str] = []  # The refs that the probe has given for the operation.
        self._is_upsert = contract.tool_class is ToolClass.UPSERT
        self._safe_to_repeat = contract.tool_class is not ToolClass.ONE_SHOT
        # The contract says that an effect shows within this time of the end of its call.
        self.bound = (contract.settle or 0) + contract.probe.lag if contract.probe else 0.0
        can_check = contract.probe or (self._safe_to_repeat and contract.ref)
        self.most_calls = 1 + self._safe_to_repeat if can_check else 0

        unreached = Check(Status.UNCHECKED, "the trial stopped before this")
        self.report = Report(contract.name, dict.fromkeys((*_PROBE_CHECKS, "repeat"), unreached))
        for name in () if contract.probe else _PROBE_CHECKS:
            self._note(name, Status.SKIPPED, "the contract has no probe")
        if contract.probe and not contract.ref:
            self._note("ref", Status.SKIPPED, "the contract has no ref")
        if not self._safe_to_repeat:
            self._note("repeat", Status.SKIPPED, "a one_shot tool is not safe to repeat")
        elif not can_check:
            self._note("repeat", Status.UNCHECKED, "without a probe or a ref, no effect is seen")

    def run(self, announce: Callable[[str], None] = lambda _: None) -> Report:
        """`announce` is told of each write and each long wait, before it begins."""
        self._announce = announce
        with self._caller:
            try:
                if self._contract.probe:
                    self._try_with_probe()
                elif self.most_calls:
                    self._step("repeat", self._try_without_probe)
            finally:
                self.report.left = self._writes()
        return self.report

    def _try_with_probe(self) -> None:
        # No write is made on a probe that is already known to be wrong or broken.
        if not self._step("before", self._check_before):
            return
        self._step("after", self._check_after)
        if self.report.delay is None:
            return
        if self._contract.ref:
            self._step("ref", self._check_ref)
        self._step("other", self._check_other)
        if not self._is(Status.PASSED, "after"):
            return
        if self._is(Status.UNCHECKED, "repeat"):
            self._step("repeat", self._check_repeat)
        else:
            self._step("after", self._check_once_settled)

    def _step(self, name: str, check: Callable[[], Check]) -> bool:
        self._note(name, Status.UNCHECKED, "the trial stopped during this")
        try:
            self.report.checks[name] = check()
        except Inconclusive as cause:
            self._note(name, Status.UNCHECKED, str(cause))
        return self._is(Status.PASSED, name)

    def _check_before(self) -> Check:
        own = self._caller.drop(self._arguments, another=False)
        self._operation_id = own.operation_id
        # This begins before the write, or a probe could tell the two apart by time alone.
        self._twin = self._caller.drop(self._arguments, another=True)
        if not (found := self._claimed(own)):
            return Check(Status.PASSED, "the probe found nothing before the call")
        lead = f"before any call, the probe found {_listed(found)}"
        if fault := self._finds_for_other_identity(lead):
            return fault
        if self._may_share_effects():
            raise Inconclusive(f"{lead}; try arguments that the provider has not seen")
        return Check(
            Status.FAILED,
            f"{lead}: it takes an older effect with like arguments for this operation's. Have the "
            "tool store op.id, as `stamp` does, and the probe look for it. If the identity names "
            "one effect across all runs, set `scope: service`",
        )

    def _check_after(self) -> Check:
        call = self._send_first()
        if call.attempt.status in (RefStatus.FAILED, RefStatus.PARTIAL):
            raise Inconclusive(f"the result gives the effect's status as {call.attempt.status}")
        limit, missed_at = self.bound + self._timeout, None
        while True:
            asked_at = self._since(call)
            if found := self._look():
                break
            if asked_at >= limit:
                return self._never_found(limit)
            if missed_at is None:
                self._announce(f"looking for the effect, for up to {limit:g} s")
            missed_at = asked_at
            stop = min(at for at in (self._claimed_delay()[1], self.bound, limit) if at > asked_at)
            self._sleep_until(call, min(asked_at + max(_SHORTEST_PAUSE, asked_at / 4), stop))
        self._found, self.report.delay = found, round(self._since(call), 3)
        self.report.checks["delay"] = self._judge_delay(missed_at, asked_at)
        return self._judge_effects(found)

    def _never_found(self, limit: float) -> Check:
        lead = f"the probe found nothing in {limit:g} s"
        if self._first.attempt.status is RefStatus.PENDING:
            raise Inconclusive(f"{lead}, and the result says that the effect is pending")
        return Check(
            Status.FAILED,
            f"{lead} after a call that reported success. It looks for something that the tool "
            "does not store, or the tool had no effect, or the provider is slower than that",
        )

    def _claimed_delay(self) -> tuple[str, float]:
        """An acknowledged request has arrived, so any further delay is the read's. `settle` must
        not hide it, because a request that lands late needs all of `settle` for itself."""
        probe = self._contract.probe
        if probe and (probe.lag or probe.authority is Authority.AUTHORITATIVE):
            return "lag allows", probe.lag
        return "settle and lag allow", self.bound

    def _judge_delay(self, missed_at: float | None, found_at: float) -> Check:
        claim, most = self._claimed_delay()
        allowed = f"{claim} {most:g} s"
        if missed_at is None:
            return Check(Status.PASSED, f"the first look found the effect; {allowed}")
        seen = f"the effect was missing after {missed_at:.2f} s, and showed by {found_at:.2f} s"
        if missed_at < most:
            return Check(Status.PASSED, f"{seen}; {allowed}")
        if self._first.attempt.status is RefStatus.PENDING:
            return Check(Status.SKIPPED, f"{seen}; the result said that it was pending")
        return Check(Status.FAILED, f"{seen}, but {allowed}; raise the probe's lag")

    def _judge_effects(self, found: list[Match]) -> Check:
        if not (effects := _effects(found)):
            raise Inconclusive(f"the provider ended {_listed(found)} with no effect")
        if len(effects) > 1:
            return Check(
                Status.FAILED,
                f"after one call the probe found {len(effects)} effects, {_listed(effects)}. The "
                "tool writes more than once, or the probe finds effects that are not its own",
            )
        (effect,) = effects
        if effect.request_hash not in (None, self._first.attempt.request_hash):
            return Check(Status.FAILED, f"the probe gives {effect.ref} another request's hash")
        status = "" if effect.status == "done" else f", which is {effect.status}"
        return Check(Status.PASSED, f"the probe found one effect, {effect.ref}{status}")

    def _check_once_settled(self) -> Check:
        if not _effects(found := self._look_once_settled(self._first)):
            raise Inconclusive(f"the probe found {_listed(self._found)}, and later no effect")
        return self._judge_effects(found)

    def _check_ref(self) -> Check:
        ref, reader = self._first.attempt.ref, self._contract.ref
        if ref in [str(match.ref) for match in self._found]:
            return Check(Status.PASSED, f"the result and the probe both name {ref}")
        if ref is not None:
            return Check(
                Status.FAILED,
                f"the result names {ref} and the probe {_listed(self._found)}, so one effect "
                "would count as two. Have both give the same id",
            )
        assert reader is not None
        try:
            is_guess = isinstance(reader, ResultPath) and reader.only_if
            unusable = None if is_guess else reader(self._first.result)
        except Exception as error:  # noqa: BLE001  The user's function can fail in any way.
            return Check(Status.FAILED, f"ref cannot be read from the result: {cause_of(error)}")
        if unusable is not None:
            return Check(Status.FAILED, f"ref gives a {type(unusable).__name__}, which is no id")
        return Check(Status.SKIPPED, "the result names no ref")

    def _check_other(self) -> Check:
        if not (found := self._claimed(self._twin)):
            return Check(Status.PASSED, "it found nothing for an unsent operation that is alike")
        lead = f"for an operation that was never sent, the probe found {_listed(found)}"
        if self._is_heuristic():
            return Check(Status.SKIPPED, f"{lead}, as a heuristic probe may")
        if fault := self._finds_for_other_identity(lead):
            return fault
        if not self._may_share_effects():
            return Check(
                Status.FAILED,
                f"{lead}: it takes an older effect with like arguments for that operation's. Have "
                "the tool store op.id, and the probe look for it",
            )
        if not self._told_apart:
            raise Inconclusive("the probe goes by the identity, and no other could be tried")
        tried = " or ".join(self._told_apart)
        return Check(
            Status.PASSED, f"it goes by the identity, and found nothing for another {tried}"
        )

    def _finds_for_other_identity(self, lead: str) -> Check | None:
        """The failure of a probe that does not even tell different requests apart."""
        self._told_apart = []
        if self._is_heuristic():
            return None
        for path, arguments in other_identities(self._tool, self._arguments):
            try:
                found = self._claimed(self._caller.drop(arguments, another=True))
            except Inconclusive:
                continue  # A made-up value may name a place that does not exist.
            if found:
                return Check(
                    Status.FAILED,
                    f"{lead}, and it does so with another {path} too: it finds effects that are "
                    "not the operation's. Have the tool store op.id, and the probe look for it",
                )
            self._told_apart.append(path)
        return None

    def _check_repeat(self) -> Check:
        repeat = self._send("the repeat")
        effects = _effects(self._look_once_settled(repeat))
        if len(effects) > 1:
            return self._repeated(repeat, f"the probe found {_listed(effects)}")
        if not effects:
            raise Inconclusive("after the repeat, the probe found no effect")
        if not self._is_upsert and effects[0].ref != _effects(self._found)[0].ref:
            return self._repeated(repeat, f"the probe found a new effect, {effects[0].ref}")
        return self._other_ref(repeat) or Check(Status.PASSED, "a repeat left one effect")

    def _try_without_probe(self) -> Check:
        self._operation_id = self._caller.drop(self._arguments, another=False).operation_id
        ref = self._send_first().attempt.ref
        if self._is(Status.FAILED, "repeat"):
            return self.report.checks["repeat"]
        if ref is None:
            raise Inconclusive("the result names no ref, and there is no probe")
        repeat = self._send("the repeat")
        if repeat.attempt.ref is None:
            raise Inconclusive("the repeat's result names no ref, and there is no probe")
        return self._other_ref(repeat) or Check(Status.PASSED, f"both results name {ref}")

    def _send_first(self) -> Call:
        self._first = call = self._send("the call")
        if self._contract.tool_class is ToolClass.KEYED and call.attempt.key is None:
            self._note(
                "repeat",
                Status.FAILED,
                "the tool drops its key: it never read op.idempotency_key. Send the key to the "
                "provider, or declare the tool one_shot",
            )
        return call

    def _other_ref(self, repeat: Call) -> Check | None:
        first, second = self._first.attempt.ref, repeat.attempt.ref
        if first and second and first != second:
            return self._repeated(repeat, f"the results name {first} and {second}")
        return None

    def _repeated(self, repeat: Call, evidence: str) -> Check:
        lead = f"a repeat made a second effect: {evidence}"
        if self._is_upsert:
            return Check(Status.FAILED, f"{lead}. Declare the tool keyed or one_shot")
        if repeat.attempt.start - self._first.attempt.start >= (self._contract.key_window or 0):
            raise Inconclusive(f"{lead}, but it was sent after key_window had passed")
        return Check(
            Status.FAILED, f"{lead}. The tool drops its key, or the provider does not honour it"
        )

    def _send(self, what: str) -> Call:
        self._announce(f"making {what} of {self._contract.name}, operation {self._operation_id}")
        call = self._caller.send(self._arguments)
        if call.error is not None:
            raise Inconclusive(f"{what} failed: {cause_of(call.error)}")
        if call.attempt.transport is not Transport.OK:
            raise Inconclusive(f"{what} returned a result that reports a failure")
        return call

    def _look(self) -> list[Match]:
        found = self._caller.probe(self._first)
        if self._is_upsert:  # Until the write shows, the probe sees what it will overwrite.
            found = _same_request(found, self._first)
        self._seen += [str(match.ref) for match in found]
        return found

    def _look_once_settled(self, call: Call) -> list[Match]:
        """A second effect may be slower than the first, and than the contract says."""
        late = self.report.delay if self._is(Status.FAILED, "delay") else 0
        wait = max(self.bound, 2 * (late or 0))
        if (remaining := wait - self._since(call)) >= 1:
            self._announce(f"waiting {remaining:.0f} s, in case a second effect shows")
        self._sleep_until(call, wait)
        return self._look()

    def _claimed(self, unsent: Call) -> list[Match]:
        """What the probe takes for the effects of an operation that has had none."""
        found = _effects(self._caller.probe(unsent))
        return _same_request(found, unsent) if self._is_upsert else found

    def _may_share_effects(self) -> bool:
        """Whether the contract lets the probe find an effect by the identity alone."""
        contract = self._contract
        is_unique = contract.scope == "service" and contract.repeats != "allow"
        return is_unique or self._is_upsert or self._is_heuristic()

    def _is_heuristic(self) -> bool:
        return bool(self._contract.probe and self._contract.probe.authority is Authority.HEURISTIC)

    def _writes(self) -> list[Write]:
        writes: dict[str, Write] = {}
        for record in self._caller.sent_records():
            subject, history = record.subject, History(record.evidence)
            if history.live:
                write = writes.setdefault(subject.id, Write(subject.tool, subject.id))
                seen = self._seen if subject.id == self._operation_id else []
                write.calls += len(history.live)
                write.refs = list(dict.fromkeys([*write.refs, *history.refs, *seen]))
        return list(writes.values())

    def _since(self, call: Call) -> float:
        return self._caller.sleeper.monotonic() - call.ended_at

    def _sleep_until(self, call: Call, seconds_after: float) -> None:
        if (pause := seconds_after - self._since(call)) > 0:
            self._caller.sleeper.sleep(pause + TICK)

    def _note(self, name: str, status: Status, detail: str) -> None:
        self.report.checks[name] = Check(status, detail)

    def _is(self, status: Status, name: str) -> bool:
        return self.report.checks[name].status is status


def _effects(found: list[Match]) -> list[Match]:
    return [match for match in found if match.status != "failed"]


def _same_request(found: list[Match], call: Call) -> list[Match]:
    return [match for match in found if match.request_hash in (None, call.attempt.request_hash)]


def _listed(found: list[Match]) -> str:
    more = f" and {len(found) - _MAX_SHOWN} more" if len(found) > _MAX_SHOWN else ""
    return ", ".join(str(match.ref) for match in found[:_MAX_SHOWN]) + more
