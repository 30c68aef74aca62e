"""The link to a server that runs as a child process."""

import asyncio
import itertools
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from otel_effects.proxy import messages
from otel_effects.proxy.link import Exchange, NotSent, ServerLost, Tasks
from otel_effects.proxy.messages import BadMessage, Id, Message, messages_in
from otel_effects.proxy.process import ServerProcess
from otel_effects.telemetry.diagnostics import warn

# A line that is no message may have been an answer. A request gets so long to show that it was not.
BABBLE_GRACE = 5.0
_BABBLE_GRACE_AT_START = 30.0  # A package runner may print a banner, and then download the server.
_OPENING = messages.INITIALIZE, "server/discover"
_SUBSCRIBE, _SUBSCRIPTION = "subscriptions/listen", "io.modelcontextprotocol/subscriptionId"
_MAX_UNHEARD = _MAX_GIVEN_UP = 100


@dataclass(eq=False)
class _Pending:
    asked: Message  # As the host has sent it.
    sent: Message
    exchange: Exchange
    answer: asyncio.Future[Message]
    doubt: asyncio.TimerHandle | None = None  # Runs out if babble has taken the answer's place.
    doubts_text = False  # That babble was plain text, and no broken message.

    def fail(self, cause: str) -> None:
        if not self.answer.done():
            self.answer.set_exception(ServerLost(cause))

    def begin_doubt(self, cause: str, *, is_text: bool) -> None:
        if self.doubt is None:
            grace = _BABBLE_GRACE_AT_START if self.asked.method in _OPENING else BABBLE_GRACE
            self.doubt = asyncio.get_running_loop().call_later(grace, self.fail, cause)
            self.doubts_text = True
        self.doubts_text &= is_text

    def show_alive(self) -> None:
        if self.doubt:
            self.doubt.cancel()
        self.doubt, self.doubts_text = None, False


class StdioLink:
    """With `shared`, several hosts use the link, so their ids and progress tokens are replaced."""

    is_http = False

    def __init__(self, command: Sequence[str], *, shared: bool = False) -> None:
        self.lost = asyncio.Event()
        self._process = ServerProcess(command)
        self._ids = itertools.count(1) if shared else None
        self._pending: dict[Id, _Pending] = {}
        self._listeners: list[Exchange] = []
        self._unheard: deque[Message] = deque(maxlen=_MAX_UNHEARD)
        self._logs_to_stdout = False  # The server has printed text that took no answer's place.
        self._has_answered = False  # Until then, text may be the banner of a package runner.
        self._given_up: deque[Id] = deque(maxlen=_MAX_GIVEN_UP)  # Requests that ended in doubt.
        self._is_closing = False
        self._tasks = Tasks()
        self._reader = self._tasks.start(self._read())
        self._tasks.start(self._stop_after_exit())

    async def request(self, message: Message, exchange: Exchange, schema: object = None) -> Message:
        sent = self._renamed(message)
        future = asyncio.get_running_loop().create_future()
        if sent.id in self._pending:
            raise NotSent("the server is still working on another request with this id")
        self._pending[sent.id] = pending = _Pending(message, sent, exchange, future)
        try:
            await self.send(sent, exchange)
            return _as_asked(await pending.answer, pending)
        except asyncio.CancelledError:
            if (cancellation := exchange.cancellation_of(sent)) and not self._is_closing:
                self._tasks.start(self._write(cancellation))
            raise
        finally:
            del self._pending[sent.id]
            if pending.doubts_text:
                self._given_up.append(sent.id)
            pending.show_alive()
            if not future.cancel() and not future.cancelled():
                future.exception()  # Else asyncio would log that nobody has looked at it.

    async def send(self, message: Message, exchange: Exchange) -> None:
        if self.lost.is_set() or self._is_closing:
            raise NotSent("the server has exited")
        if not (self._ids and message.method == messages.CANCELLED):  # Its id is not the server's.
            await self._write(message)

    async def listen(self, exchange: Exchange) -> None:
        self._listeners.append(exchange)
        try:
            await exchange.send(b"")
            while self._unheard:
                await exchange.tell(self._unheard.popleft())
            await self.lost.wait()
        finally:
            self._listeners.remove(exchange)

    async def end_session(self, exchange: Exchange) -> None:
        """The server learns of it when the link is closed."""

    async def close(self) -> None:
        self._is_closing = True
        await self._process.stop()
        await self._tasks.finish(0.5)  # The server's last lines may still be in the pipe.

    def _renamed(self, message: Message) -> Message:
        if self._ids is None:
            return message
        number = next(self._ids)
        if "progressToken" in message.meta:
            message = message.with_member(("params", "_meta", "progressToken"), number)
        return message.with_member(("id",), number)

    async def _write(self, message: Message) -> None:
        try:
            await self._process.lines.write(message.data)
        except OSError:
            raise ServerLost("the server has closed its input") from None

    async def _stop_after_exit(self) -> None:
        """A process that the server has left behind would keep the pipe open."""
        code = await self._process.exit_code()
        if not self._is_closing:
            warn(f"the server has exited with code {code}")
            await self._process.stop()
            await asyncio.wait([self._reader], timeout=1)
            self._reader.cancel()

    async def _read(self) -> None:
        try:
            while True:
                try:
                    if (line := await self._process.lines.read()) is None:
                        return
                    found = messages_in(line)
                except BadMessage as bad:
                    self._note_babble(bad)
                    continue
                for message in found if isinstance(found, list) else [found]:
                    await self._route(message)
        finally:
            self.lost.set()
            for pending in self._pending.values():
                pending.fail("the server has exited without an answer")

    async def _route(self, message: Message) -> None:
        if message.is_answer:
            await self._note_answer(message)
        elif pending := self._named_by(message):
            pending.show_alive()
            await pending.exchange.tell(_as_asked(message, pending))
        else:
            for pending in self._pending.values() if message.is_request else ():
                pending.show_alive()  # Any of them may now be waiting for the user.
            await self._tell_someone(message)

    async def _note_answer(self, message: Message) -> None:
        if message.id is None:  # The server could not read one of the requests.
            await self._tell_someone(message)
            return
        pending = self._pending.get(message.id)
        was_doubted = pending.doubts_text if pending else message.id in self._given_up
        if was_doubted and self._has_answered:
            self._note_logging()
        self._has_answered = True
        if pending and not pending.answer.done():
            pending.show_alive()
            pending.answer.set_result(message)
            await asyncio.sleep(0)  # The answer then goes out before the server's next message.

    def _note_logging(self) -> None:
        """From now on, a line of plain text casts no doubt on any request."""
        warn("the server writes its log to stdout; such lines are dropped from now on")
        self._logs_to_stdout = True
        for pending in self._pending.values():
            if pending.doubts_text:
                pending.show_alive()

    def _named_by(self, message: Message) -> _Pending | None:
        """The request that a notification names, by its subscription or its progress token."""
        if isinstance(subscription := message.meta.get(_SUBSCRIPTION), Id):
            return self._pending.get(subscription)
        token = message.params.get("progressToken")
        with_token = (
            p for p in self._pending.values() if p.sent.meta.get("progressToken") == token
        )
        return None if token is None else next(with_token, None)

    async def _tell_someone(self, message: Message) -> None:
        """Stdio does not say to which request a message belongs. Over HTTP, it needs a stream."""
        running = [
            pending.exchange
            for pending in reversed(self._pending.values())
            if not (pending.exchange.is_own or pending.exchange.abandoned)
            and pending.asked.method != _SUBSCRIBE
        ]
        is_related = message.is_request or message.method == "notifications/message"
        for exchange in running + self._listeners if is_related else self._listeners + running:
            if await exchange.tell(message):
                return
        self._unheard.append(message)

    def _note_babble(self, bad: BadMessage) -> None:
        cause = f"the server has written a line that {bad}"
        warn(cause)
        if bad.is_answer and bad.id in self._pending:
            self._pending[bad.id].fail(cause)
        elif not (bad.is_protocol or self._pending) and self._has_answered:
            self._note_logging()
        elif bad.is_protocol or not self._logs_to_stdout:
            for pending in self._pending.values():
                if pending.asked.method != _SUBSCRIBE:
                    pending.begin_doubt(cause, is_text=not bad.is_protocol)


def _as_asked(message: Message, pending: _Pending) -> Message:
    """The message, with the id and the progress token by which the host knows its request."""
    asked = pending.asked
    if asked is pending.sent:
        return message
    body = "result" if message.is_answer else "params"
    if _SUBSCRIPTION in message.members(body, "_meta"):
        message = message.with_member((body, "_meta", _SUBSCRIPTION), asked.fields["id"])
    if message.is_answer:
        return message.with_member(("id",), asked.fields["id"])
    with suppress(KeyError):
        if "progressToken" in message.params:
            token = asked.members("params", "_meta")["progressToken"]
            message = message.with_member(("params", "progressToken"), token)
    return message
