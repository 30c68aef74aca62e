"""One host's connection to the server. It passes messages on, and takes up those about tools."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from otel_effects.config.proxy import ProxySection
from otel_effects.instrumentation.adapters.mcp import tasks
from otel_effects.proxy import callers, headers, messages, results
from otel_effects.proxy.callers import Caller
from otel_effects.proxy.calls import ProxiedCall, is_well_formed
from otel_effects.proxy.client import Client, Definitions
from otel_effects.proxy.deliveries import Deliveries
from otel_effects.proxy.link import Exchange, Link, NotSent, ServerLost, Tasks
from otel_effects.proxy.messages import Id, Message
from otel_effects.proxy.probing import Probing
from otel_effects.proxy.server import Server
from otel_effects.proxy.surface import Surface
from otel_effects.runtime.execution.attempt import RunningAttempt
from otel_effects.telemetry.diagnostics import contained, warn

MAX_REQUESTS = 1000
_BEFORE_THE_SESSION = messages.INITIALIZE, "server/discover", "ping"


@dataclass(frozen=True)
class Proxy:
    """What all connections share."""

    server: Server
    surface: Surface
    settings: ProxySection
    probing: Probing


@dataclass
class _Outcome:
    """What has come of a request. A cancellation may leave it with a write and no answer."""

    answer: Message | None = None
    write: RunningAttempt | None = None  # The attempt whose end the answer tells of.


class Connection:
    def __init__(self, proxy: Proxy, link: Link, run: str | None) -> None:
        """`run` is None where the transport has no connections, so several hosts share this one."""
        self.link, self._proxy, self._run = link, proxy, run
        self._definitions = Definitions()
        self._running: dict[Exchange, Message] = {}
        self._deliveries = Deliveries()
        self._tasks = Tasks()

    @property
    def is_idle(self) -> bool:
        return not self._tasks

    def receive(
        self, received: Message | list[Message], exchange: Exchange
    ) -> asyncio.Task[Message | None]:
        """The task gives the answer that HTTP must carry for a message that is no request."""
        if isinstance(received, list):
            return self._tasks.start(self._receive_batch(received, exchange))
        return self._tasks.start(self._receive(received, exchange))

    async def close(self, seconds: float) -> None:
        """Give the running requests so long to be answered. Nobody may be there to hear it."""
        for exchange, message in self._running.items():
            exchange.may_be_unheard = True
            if message.method == "subscriptions/listen":
                exchange.abandon()
        await self._tasks.finish(seconds)

    async def _receive(self, message: Message, exchange: Exchange) -> Message | None:
        if refusal := self._objection_to(message):
            if not message.is_request:
                warn("the host has sent a message with no id that could hide a tool call")
                return refusal
            await exchange.answer(refusal)
        elif message.is_request:
            await self._serve(message, exchange)
        elif message.method != messages.CANCELLED or not self._cancel(message):
            try:
                refusal = await self.link.send(message, exchange)
            except (NotSent, ServerLost) as error:
                return failure(None, error)
            if message.method == messages.INITIALIZED and refusal is None:
                with self._calling(message, exchange):
                    pass  # The server now takes requests, so the caller's probes can begin.
            return refusal
        return None

    async def _receive_batch(self, batch: list[Message], exchange: Exchange) -> None:
        answers: list[bytes] = []

        async def collect(data: bytes) -> None:
            if Message(data).is_answer:
                answers.append(data)
            else:
                await exchange.send(data)

        parts = [Exchange(collect, exchange.headers) for _ in batch]
        for part in parts:
            part.may_be_unheard = True  # Its answer is only collected.
        await asyncio.gather(*map(self._receive, batch, parts))
        with suppress(OSError):
            if answers:
                await exchange.send_answer(b"[%b]" % b",".join(answers), None)

    def _objection_to(self, message: Message) -> Message | None:
        """A message that the guard cannot read must not get past it."""
        if message.is_request and len(self._running) >= MAX_REQUESTS:
            text = f"{MAX_REQUESTS} requests are running, which is the limit. Nothing was sent."
            return messages.error(message.id, messages.SERVER_ERROR, text)
        if not self._proxy.surface.catalog.enforces and not self._proxy.surface.verbs:
            return None
        if messages.has_lookalike(message.fields, "id", "method", "params"):
            return messages.error(message.id, messages.INVALID_REQUEST, "This is not JSON-RPC.")
        if message.method == messages.CALL_TOOL and not is_well_formed(message):
            text = "A tool call needs an id, a name, and its arguments in an object."
            return messages.error(message.id, messages.INVALID_PARAMS, text)
        return None

    async def _serve(self, message: Message, exchange: Exchange) -> None:
        assert message.id is not None
        self._running[exchange] = message
        outcome = _Outcome()
        try:
            async with exchange.until_abandoned():
                await self._work_on(message, exchange, outcome)
        except Exception as error:  # noqa: BLE001  The host must get an answer in any case.
            outcome.answer = failure(message.id, error)
        finally:
            del self._running[exchange]
        answer = outcome.answer
        if self._run is None:
            # Another host on this connection may have cancelled, so the one that asked is answered.
            answer = answer or failure(message.id, ServerLost("the request was cancelled"))
        elif exchange.abandoned:
            answer = None
        if outcome.write:
            await self._deliveries.deliver(message.id, answer, exchange, outcome.write)
        elif answer:
            await exchange.answer(answer)

    @contextmanager
    def _calling(self, message: Message, exchange: Exchange) -> Iterator[tuple[Caller, Client]]:
        """Tells who is calling, and lends that caller's way to the server to its probes."""
        callers.join_hosts_trace(message, exchange)
        catalog = self._proxy.surface.catalog
        caller = callers.caller_of(catalog, message, exchange)
        sent = exchange.headers and headers.without_mirrored(exchange.headers)
        client = Client(
            self.link,
            self._definitions,
            headers=sent if self.link.is_http else None,
            revision=message.revision,
            identity=callers.identity_in_meta(catalog, message, exchange),
        )
        if message.method in _BEFORE_THE_SESSION:
            yield caller, client
        else:
            with self._proxy.probing.lending(caller.owner, client):
                yield caller, client

    async def _work_on(self, message: Message, exchange: Exchange, outcome: _Outcome) -> None:
        with self._calling(message, exchange) as (caller, client):
            if message.method == messages.CALL_TOOL and is_well_formed(message):
                surface, settings = self._proxy.surface, self._proxy.settings
                call = ProxiedCall(message, exchange, caller, client, surface, settings)
                if call.is_write:
                    await self._deliveries.wait_until_noted()
                try:
                    outcome.answer = await call.answer(self._run)
                finally:
                    outcome.write = call.ended_write
                return
            outcome.answer = answer = await self.link.request(message, exchange)
        if message.method == messages.LIST_TOOLS:
            outcome.answer = self._published(answer, caller)
        elif message.method in ("tasks/get", "tasks/result") and answer.result is not None:
            with contained("reading an MCP task's status"):
                method, result = str(message.method), results.result_in(answer)
                outcome.write = await tasks.note_answer(self.link, method, message.params, result)

    def _published(self, answer: Message, caller: Caller) -> Message:
        if not isinstance(page := (answer.result or {}).get("tools"), list):
            return answer
        self._definitions.note(page)
        surface = self._proxy.surface
        if surface.policy.mandates and answer.result and "cacheScope" in answer.result:
            answer = answer.with_member(("result", "cacheScope"), "private")
        if (shown := surface.published(page, caller.principal)) == page:
            return answer
        return answer.with_member(("result", "tools"), messages.as_raw(shown))

    def _cancel(self, notification: Message) -> bool:
        """Returns whether a running request has taken the notification, to pass it on itself."""
        if not isinstance(request_id := notification.params.get("requestId"), Id):
            return False
        self._deliveries.note_cancelled(request_id)
        named = [exchange for exchange, asked in self._running.items() if asked.id == request_id]
        for exchange in named:
            exchange.may_be_unheard = True
        # Hosts that share the connection may use the same id. Only a write that is held, which
        # still gets its time to be answered, is then given up on their word.
        if len(named) != 1 or not (self._run or named[0].hold):
            return any(exchange.hold for exchange in named)
        named[0].cancellation = notification
        named[0].abandon()
        return True


def failure(request_id: Id | None, error: Exception) -> Message:
    """The JSON-RPC error for a request to which the server has given no answer."""
    if isinstance(error, NotSent):
        warn(text := f"{error}; the request was not sent")
    elif isinstance(error, ServerLost):
        warn(text := f"{error}; the request may have taken effect")
    else:
        warn(text := f"the proxy has failed with {type(error).__name__}", error=error)
    return messages.error(request_id, messages.SERVER_ERROR, f"otel-effects: {text}.")
