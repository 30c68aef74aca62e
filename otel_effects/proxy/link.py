"""The two ends of a request: the exchange with the host, and the link to the server."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Mapping
from contextlib import asynccontextmanager
from typing import Any, Protocol

from otel_effects.proxy import messages
from otel_effects.proxy.messages import Message
from otel_effects.telemetry.diagnostics import warn

Send = Callable[[bytes], Awaitable[None]]
SendAnswer = Callable[[bytes, Message | None], Awaitable[None]]  # A batch is no `Message`.


class NotSent(Exception):
    """The request has not reached the server. The text goes to the host and to the log."""


class ServerLost(ConnectionError):
    """The request may have reached the server, and no answer will come."""


class Exchange:
    """One message of the host, and the way back to it.

    Attributes:
        headers: The host's HTTP headers, by lower-case name. None on stdio.
        response_headers: The server's HTTP headers, for the host.
        is_own: The proxy makes this request for itself, so the host hears nothing of it.
        abandoned: The host has stopped waiting for the answer.
        may_be_unheard: The host may have gone, though an answer can still be sent.
        hold: How long the request goes on once it is abandoned.
        cancellation: The host's own notification, which the server gets once the hold is over.
        cancels: Whether the server is told when the proxy stops waiting.
    """

    def __init__(
        self,
        send: Send,
        headers: Mapping[str, str] | None = None,
        *,
        send_answer: SendAnswer | None = None,
        is_own: bool = False,
    ) -> None:
        """Both functions raise `OSError` if the host has gone. With no data, `send` only opens the
        stream. `send_answer` is for a transport that treats an answer apart."""
        self.send_answer = send_answer or (lambda data, _: send(data))
        self.send, self.headers, self.is_own = send, headers, is_own
        self.response_headers: dict[str, str] = {}
        self.abandoned, self.may_be_unheard, self.cancels = False, False, True
        self.hold = 0.0
        self.cancellation: Message | None = None
        self._deadline: asyncio.Timeout | None = None

    async def tell(self, message: Message) -> bool:
        """Pass a message to the host. Returns whether that has worked."""
        try:
            await self.send(message.data)
        except OSError:
            return False
        return True

    async def answer(self, message: Message) -> bool:
        """As `tell`, for the message that ends the exchange."""
        try:
            await self.send_answer(message.data, message)
        except OSError:
            return False
        return True

    @asynccontextmanager
    async def until_abandoned(self) -> AsyncIterator[None]:
        """Ends its block quietly, `hold` seconds after a call of `abandon`."""
        deadline = asyncio.timeout(0 if self.abandoned else None)
        try:
            async with deadline as self._deadline:
                yield
        except TimeoutError:
            if not deadline.expired():
                raise
        finally:
            self._deadline = None

    def abandon(self) -> None:
        if self._deadline and not self.abandoned:
            self._deadline.reschedule(asyncio.get_running_loop().time() + self.hold)
        self.abandoned = True

    def cancellation_of(self, sent: Message) -> Message | None:
        """The notification that tells the server to stop working on `sent`."""
        if not self.cancels or sent.method == messages.INITIALIZE:
            return None
        notification = self.cancellation or messages.request(None, messages.CANCELLED, {})
        return notification.with_member(("params", "requestId"), sent.fields["id"])


class Link(Protocol):
    """One connection to the server. Each method may raise `NotSent` or `ServerLost`.

    Attributes:
        is_http: The caller's headers reach the server.
        lost: Set once the server has gone for good.
    """

    is_http: bool
    lost: asyncio.Event

    async def request(self, message: Message, exchange: Exchange, schema: object = None) -> Message:
        """The server's answer. What the server sends before it goes to the exchange.

        `schema` is that of a tool's arguments, some of which HTTP repeats in headers.
        """

    async def send(self, message: Message, exchange: Exchange) -> Message | None:
        """Send a notification or an answer. Returns the server's error, if HTTP brings one."""

    async def listen(self, exchange: Exchange) -> Message | None:
        """Pass on the messages that belong to no request. Returns as `send` does."""

    async def end_session(self, exchange: Exchange) -> Message | None:
        """Tell the server that the host is done. Returns as `send` does."""

    async def close(self) -> None: ...


class Tasks(set[asyncio.Task[Any]]):
    """The tasks that are running. Unlike in a `TaskGroup`, one that fails ends no other."""

    def start(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        self.add(task := asyncio.create_task(work))
        task.add_done_callback(self._forget)
        return task

    async def finish(self, seconds: float) -> None:
        """Wait so long for the tasks, and then cancel the rest."""
        if self and seconds:
            await asyncio.wait(self, timeout=seconds)
        for task in self:
            task.cancel()
        if self:
            await asyncio.wait(self)

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self.discard(task)
        if not task.cancelled() and (error := task.exception()):
            known = isinstance(error, NotSent | ServerLost)  # Any other's text may quote a message.
            warn(str(error) if known else f"the proxy failed: {type(error).__name__}", error=error)
