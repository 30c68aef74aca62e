"""The link to a server over Streamable HTTP."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

import aiohttp
from aiohttp.http import HttpProcessingError

from otel_effects.proxy import headers, messages
from otel_effects.proxy.link import Exchange, NotSent, ServerLost, Tasks
from otel_effects.proxy.messages import MAX_BYTES, TOO_LARGE, BadMessage, HttpResponse, Message
from otel_effects.telemetry.diagnostics import warn

_CONNECT_TIMEOUT = 10.0
_KEEP_ALIVE = 2.0  # Below the 5 s of Node and uvicorn, so that no write goes into a closing socket.
_MAX_EMPTY_RESUMPTIONS = 5
_LONGEST_RETRY = 30.0
_BROKEN = aiohttp.ClientError, HttpProcessingError, OSError


def new_client() -> aiohttp.ClientSession:
    """It keeps no cookies, because it serves every caller."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=_CONNECT_TIMEOUT),
        read_bufsize=MAX_BYTES // 2,  # A line may be twice as long.
    )


@dataclass
class _Stream:
    """Where a stream of events has got to, so that it can be resumed."""

    last_event: str | None = None
    retry: float = 1.0


class HttpLink:
    """With `keeps_session` the link is the server's HTTP client, for a host that is on stdio.

    Otherwise the host's own headers name the session.
    """

    is_http = True

    def __init__(
        self,
        client: aiohttp.ClientSession,
        url: str,
        fixed_headers: Mapping[str, str],
        *,
        keeps_session: bool,
    ) -> None:
        self.lost = asyncio.Event()  # A server that is down may come back.
        self._client, self._url, self._fixed = client, url, fixed_headers
        self._keeps_session = keeps_session
        self._session: dict[str, str] = {}  # The headers that the handshake has settled.
        self._handshake: list[Message] = []
        self._shaking_hands = asyncio.Lock()
        self._initialized = asyncio.Event()
        self._in_order = asyncio.Lock()
        self._tasks = Tasks()

    async def request(self, message: Message, exchange: Exchange, schema: object = None) -> Message:
        async with self._shaking_hands:  # A host on stdio need not wait for the handshake to end.
            if self._keeps_session and message.method == messages.INITIALIZE:
                return await self._initialize(message, exchange)
            session = self._session
        answer = await self._request(message, exchange, schema)
        if answer.http and answer.http.status == 404 and headers.SESSION in session:
            await self._renew(session, exchange)
            return await self._request(message, exchange, schema)
        return answer

    async def send(self, message: Message, exchange: Exchange) -> Message | None:
        if not self._keeps_session:
            return await self._send(message, exchange)
        if message.method != messages.INITIALIZED:
            async with self._in_order:  # A host on stdio relies on the order of its notifications.
                return await self._send(message, exchange)
        async with self._shaking_hands:
            self._handshake[1:] = [message]
            refusal = await self._send(message, exchange)
            self._initialized.set()
            return refusal

    async def listen(self, exchange: Exchange) -> Message | None:
        if not self._keeps_session:
            return await self._listen(exchange, _Stream())
        await self._initialized.wait()
        stream, refusal = _Stream(), None
        while not (refusal and refusal.http and refusal.http.status == 405):
            with suppress(NotSent, ServerLost):
                refusal = await self._listen(exchange, stream)
            await asyncio.sleep(_LONGEST_RETRY if refusal else stream.retry)
            stream = _Stream() if refusal else stream
        return None

    async def end_session(self, exchange: Exchange) -> Message | None:
        if self._keeps_session and headers.SESSION not in self._session:
            return None
        async with self._open("DELETE", self._headers(exchange)) as response:
            return None if response.status < 300 else await _refusal(response, None)

    async def close(self) -> None:
        await self._tasks.finish(1.0)

    async def _initialize(self, message: Message, exchange: Exchange) -> Message:
        self._session, self._handshake[:1] = {}, [message]
        answer = await self._request(message, exchange, None)
        settled = {
            headers.SESSION: exchange.response_headers.get(headers.SESSION),
            headers.REVISION: (answer.result or {}).get("protocolVersion"),
        }
        self._session = {name: value for name, value in settled.items() if isinstance(value, str)}
        return answer

    async def _renew(self, expired: dict[str, str], exchange: Exchange) -> None:
        """A 404 says that the server has forgotten the session, and has run nothing."""
        async with self._shaking_hands:
            if self._session is not expired:
                return
            own = Exchange(exchange.send, is_own=True)
            try:
                if (await self._initialize(self._handshake[0], own)).result is None:
                    raise NotSent("the server has ended the session, and refuses a new one")
                for notification in self._handshake[1:]:
                    await self._send(notification, own)
            except BaseException as error:
                self._session = expired  # The next request then tries again.
                if isinstance(error, ServerLost):
                    raise NotSent(str(error)) from None
                raise

    async def _request(self, message: Message, exchange: Exchange, schema: object) -> Message:
        sent = self._headers(exchange)
        if schema is not None:  # The arguments may no longer be those that the host has mirrored.
            sent = headers.without_mirrored(sent)
        sent |= headers.mirrored(message, schema)
        stream = _Stream()
        try:
            async with self._open("POST", sent, message.data) as response:
                if response.status >= 300:
                    return await _refusal(response, message)
                exchange.response_headers = headers.end_to_end(response.headers.items())
                answer = await self._answer_in(response, stream, message, exchange)
            return answer or await self._resume(stream, message, exchange)
        except asyncio.CancelledError:
            # From 2026-07-28 on, closing the stream is the cancellation.
            if message.revision is None and (cancellation := exchange.cancellation_of(message)):
                self._tasks.start(self._send(cancellation, exchange))
            raise

    async def _resume(self, stream: _Stream, message: Message, exchange: Exchange) -> Message:
        """The revisions of 2025 let a server close a stream, and give its answer in another."""
        tries = 0
        while stream.last_event and message.revision is None and tries < _MAX_EMPTY_RESUMPTIONS:
            await asyncio.sleep(stream.retry)
            before = stream.last_event
            sent = self._headers(exchange) | {"last-event-id": before}
            with suppress(NotSent):  # The request itself has been sent.
                async with self._open("GET", sent) as response:
                    if response.status != 200:
                        break
                    if answer := await self._answer_in(response, stream, message, exchange):
                        return answer
                    tries -= 1  # A server that takes the stream up may still be at work.
            tries = 0 if stream.last_event != before else tries + 1
        raise ServerLost("the server has closed the connection without an answer")

    async def _answer_in(
        self, response: aiohttp.ClientResponse, stream: _Stream, asked: Message, exchange: Exchange
    ) -> Message | None:
        async for message in _messages(response, stream):
            if message.is_answer and message.id in (asked.id, None):
                return message.as_answer_to(asked)
            await exchange.tell(message)
        return None

    async def _send(self, message: Message, exchange: Exchange) -> Message | None:
        sent = self._headers(exchange) | headers.mirrored(message)
        async with self._open("POST", sent, message.data) as response:
            return None if response.status < 300 else await _refusal(response, None)

    async def _listen(self, exchange: Exchange, stream: _Stream) -> Message | None:
        sent = self._headers(exchange)
        sent |= {"last-event-id": stream.last_event} if stream.last_event else {}
        async with self._open("GET", sent) as response:
            if response.status != 200:
                return await _refusal(response, None)
            exchange.response_headers = headers.end_to_end(response.headers.items())
            await exchange.send(b"")
            async for message in _messages(response, stream):
                # A host could otherwise resume a stream, and get an answer that we have not seen.
                if not message.is_answer:
                    await exchange.tell(message)
        return None

    def _headers(self, exchange: Exchange) -> dict[str, str]:
        return {**(exchange.headers or {}), **self._session, **self._fixed}

    @asynccontextmanager
    async def _open(
        self, method: str, sent: Mapping[str, str], body: bytes | None = None
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Errors name only a class, because their text may hold the URL, and that a secret."""
        accepted = f"{headers.JSON}, {headers.EVENT_STREAM}" if body else headers.EVENT_STREAM
        sent = {**sent, "accept": accepted} | ({"content-type": headers.JSON} if body else {})
        try:
            # A redirect is not followed: it would take the caller's credentials somewhere else.
            async with self._client.request(
                method, self._url, headers=sent, data=body, allow_redirects=False
            ) as response:
                yield response
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            raise NotSent(f"cannot connect to the server: {type(error).__name__}") from None
        except ServerLost:
            raise
        except _BROKEN as error:
            raise ServerLost(
                f"the connection to the server broke: {type(error).__name__}"
            ) from None
        except BadMessage as bad:
            raise ServerLost(f"the server's answer {bad}") from None


async def _refusal(response: aiohttp.ClientResponse, asked: Message | None) -> Message:
    """A response with an error status, as the JSON-RPC error that it holds or stands for."""
    status, body = response.status, await _body(response)
    if status < 400:
        problem = f"the server redirects with HTTP {status}; give --url the address itself"
        raise NotSent(problem) if status in (307, 308) else ServerLost(problem)
    request_id = asked.id if asked else None
    refusal = messages.error(
        request_id, messages.SERVER_ERROR, f"The server answered HTTP {status}."
    )
    with suppress(BadMessage):
        if (said := Message(body)).error:
            refusal = said.with_member(("id",), messages.as_raw(request_id))
    passed = headers.end_to_end(response.headers.items()) | {"content-type": response.content_type}
    refusal.http = HttpResponse(status, passed, body)
    return refusal


async def _messages(response: aiohttp.ClientResponse, stream: _Stream) -> AsyncIterator[Message]:
    if response.content_type != headers.EVENT_STREAM:
        for message in _listed(await _body(response)):
            yield message
        return
    babble = None
    async for data in _events(response, stream):
        try:
            found = _listed(data)
        except BadMessage as bad:
            warn(f"the server has sent an event that {bad}")
            if (babble := bad).is_protocol and bad.is_answer:
                raise
            continue
        for message in found:
            yield message
    if babble:
        raise babble


async def _events(response: aiohttp.ClientResponse, stream: _Stream) -> AsyncIterator[bytes]:
    """The data of each server-sent event, until the stream ends or breaks."""
    data, event_id = bytearray(), None
    try:
        async for line in response.content:
            name, _, value = line.rstrip(b"\r\n").partition(b":")
            if name == b"data":
                data += value + b"\n"
            elif name == b"id" and value.isascii() and value.decode().isprintable():
                event_id = value.decode().removeprefix(" ")
            elif name == b"retry" and value.strip().isdigit():
                stream.retry = min(max(float(value) / 1000, 0.05), _LONGEST_RETRY)
            elif line.isspace():
                stream.last_event = event_id or stream.last_event
                if data.strip():
                    yield bytes(data)
                data.clear()
            if len(data) > MAX_BYTES:
                raise BadMessage(TOO_LARGE, b"")
    except (ValueError, aiohttp.http_exceptions.LineTooLong):
        raise BadMessage(TOO_LARGE, b"") from None
    except _BROKEN:
        return


async def _body(response: aiohttp.ClientResponse) -> bytes:
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if len(body) > MAX_BYTES:
            raise BadMessage(TOO_LARGE, b"")
    return bytes(body)


def _listed(data: bytes) -> list[Message]:
    found = messages.messages_in(data)
    return found if isinstance(found, list) else [found]
