"""The HTTP response to one message of a host: plain JSON, or else a stream of events."""

import asyncio
from contextlib import suppress

from aiohttp import web

from otel_effects.proxy import headers
from otel_effects.proxy.link import Exchange
from otel_effects.proxy.messages import Message

_KEEP_ALIVE = 15.0  # Gateways close a connection that stays silent.
# The statuses that the revision 2026-07-28 gives to JSON-RPC errors.
_STATUSES = {-32020: 400, -32021: 400, -32022: 400, -32601: 404}


class Reply:
    """Events carry no ids, so a host cannot resume a stream and get an answer past the guard.

    Attributes:
        started: The response, once its status has been sent.
        maps_errors: The server knows nothing of HTTP, so an error's status follows from its code.
    """

    started: web.StreamResponse | None = None
    maps_errors = False

    def __init__(self, request: web.Request) -> None:
        self.request = request
        self.exchange = Exchange(
            self._send_event, headers.end_to_end(request.headers.items()), send_answer=self._finish
        )
        accepted = request.headers.get("Accept", "*/*")
        self._takes_events = headers.EVENT_STREAM in accepted or "*/*" in accepted
        self._writing = asyncio.Lock()
        self._is_over = False

    async def carry(
        self, work: asyncio.Future[Message | None], *, may_open: bool = True
    ) -> web.StreamResponse:
        """Wait for the work, which goes on if the host hangs up.

        With `may_open`, slow work opens a stream of events, so that the connection is kept alive.
        """
        try:
            while not (await asyncio.wait([work], timeout=_KEEP_ALIVE))[0]:
                with suppress(OSError):
                    if may_open or self.started:
                        await self._write(b": keep-alive\n\n")
            refusal = None if work.cancelled() else work.result()
            if self.started is None and work.cancelled():
                return web.Response(status=503)
            if self.started is None and refusal:
                return error_response(502, refusal)
            return web.Response(status=202) if self.started is None else self.started
        finally:
            self._is_over = True

    async def _send_event(self, data: bytes) -> None:
        line = data.replace(b"\n", b" ").replace(b"\r", b" ")
        await self._write(b"event: message\ndata: %b\n\n" % line if data else b": open\n\n")

    async def _write(self, chunk: bytes) -> None:
        async with self._writing:
            if self._is_over or not self._takes_events:
                raise ConnectionResetError
            if self.started is None:
                kind = {"content-type": headers.EVENT_STREAM, "cache-control": "no-cache"}
                self.started = web.StreamResponse(headers=self.exchange.response_headers | kind)
                await self.started.prepare(self.request)
            await self.started.write(chunk)

    async def _finish(self, data: bytes, answer: Message | None) -> None:
        async with self._writing:
            if self._is_over:
                raise ConnectionResetError
            if self.started is None:
                self._is_over = True
                self.started = self._whole_response(data, answer)
                await self.started.prepare(self.request)
                await self.started.write_eof()
                return
        await self._send_event(data)

    def _whole_response(self, data: bytes, answer: Message | None) -> web.Response:
        if answer and answer.http:
            return error_response(answer.http.status, answer)
        code = (answer.error or {}).get("code") if answer and self.maps_errors else None
        status = _STATUSES.get(code, 200) if isinstance(code, int) else 200
        sent = self.exchange.response_headers | {"content-type": headers.JSON}
        return web.Response(status=status, headers=sent, body=data)


def error_response(status: int, error: Message) -> web.Response:
    """If the error is the server's own response, the host gets that as it was."""
    if error.http:
        return web.Response(
            status=error.http.status, headers=error.http.headers, body=error.http.body
        )
    return web.Response(status=status, body=error.data, content_type=headers.JSON)
