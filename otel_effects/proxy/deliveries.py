"""Passes a write's answer to the host, and tells the ledger whether the host has heard of it."""

import asyncio

from otel_effects.proxy.link import Exchange
from otel_effects.proxy.messages import Id, Message
from otel_effects.runtime.execution.attempt import RunningAttempt

_CROSSING = 2.0  # A cancellation that comes so soon after an answer may have crossed it.
_LONGEST_WAIT = 0.5  # A host that is slow to read one answer holds up its other writes no longer.


class Deliveries:
    """Those of one connection."""

    def __init__(self) -> None:
        self._recent: dict[Id, RunningAttempt] = {}  # By the id of the request that was answered.
        self._under_way: set[asyncio.Future[None]] = set()

    async def deliver(
        self, request_id: Id, answer: Message | None, exchange: Exchange, attempt: RunningAttempt
    ) -> None:
        """`answer` tells how `attempt` has ended. It is None if the host wants no answer."""
        loop = asyncio.get_running_loop()
        self._under_way.add(noted := loop.create_future())
        self._recent[request_id] = attempt
        is_written = False
        try:
            is_written = answer is not None and await exchange.answer(answer)
        finally:
            is_cancelled = exchange.abandoned or self._recent.get(request_id) is not attempt
            attempt.note_heard(is_written and not (is_cancelled or exchange.may_be_unheard))
            loop.call_later(_CROSSING, self._forget, request_id, attempt)
            self._under_way.remove(noted)
            noted.set_result(None)

    async def wait_until_noted(self) -> None:
        """The host may read an answer, and repeat the call, before `deliver` has noted that."""
        if self._under_way:
            await asyncio.wait(self._under_way, timeout=_LONGEST_WAIT)

    def note_cancelled(self, request_id: Id) -> None:
        """A host ignores the answer to a request that it has cancelled."""
        if attempt := self._recent.pop(request_id, None):
            attempt.note_heard(False)

    def _forget(self, request_id: Id, attempt: RunningAttempt) -> None:
        if self._recent.get(request_id) is attempt:
            del self._recent[request_id]
