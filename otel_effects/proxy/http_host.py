"""Serves hosts over Streamable HTTP."""

import asyncio
import ipaddress
import logging
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import urlsplit

from aiohttp import web

from otel_effects.proxy import callers, headers, messages
from otel_effects.proxy.connection import Proxy, failure
from otel_effects.proxy.http_reply import Reply, error_response
from otel_effects.proxy.link import NotSent, ServerLost
from otel_effects.proxy.messages import BadMessage, Message
from otel_effects.proxy.sessions import Session, Sessions
from otel_effects.runtime.reconcile.sessions import Owner
from otel_effects.telemetry.diagnostics import warn

PATH = "/mcp"


class Listener(NamedTuple):
    host: str
    port: int
    origins: Collection[str]  # Those that are allowed besides loopback.


class _Refused(Exception):
    def __init__(self, status: int, text: str, code: int = messages.INVALID_REQUEST) -> None:
        super().__init__(text)
        self.status, self.code = status, code


async def serve(
    proxy: Proxy, listener: Listener, stop: asyncio.Event, announce: Callable[[str], None]
) -> None:
    """Raises `OSError` if the address cannot be bound."""
    sessions = Sessions(proxy)
    app = web.Application(client_max_size=messages.MAX_BYTES)
    for path in (PATH, f"{PATH}/"):
        app.router.add_route("*", path, _Endpoint(proxy, sessions, listener).handle)
    silent = logging.getLogger("otel_effects.proxy.http")
    silent.disabled = True  # aiohttp quotes a request that it cannot parse, headers and all.
    runner = web.AppRunner(
        app, handler_cancellation=True, access_log=None, logger=silent, shutdown_timeout=0.5
    )
    await runner.setup()
    try:
        await (site := web.TCPSite(runner, listener.host, listener.port)).start()
        host, port = runner.addresses[0][:2]
        announce(f"http://{f'[{host}]' if ':' in host else host}:{port}{PATH}")
        if not is_loopback(listener.host):
            warn("the proxy signs nobody in, and is not on loopback; put a sign-in proxy before it")
        await stop.wait()
        await site.stop()
    finally:
        await sessions.close()
        await runner.cleanup()


class _Endpoint:
    def __init__(self, proxy: Proxy, sessions: Sessions, listener: Listener) -> None:
        self._catalog, self._sessions = proxy.surface.catalog, sessions
        self._origins = {origin.lower().rstrip("/") for origin in listener.origins}
        self._is_local = is_loopback(listener.host)

    async def handle(self, request: web.Request) -> web.StreamResponse:
        reply, received = Reply(request), None
        try:
            self._check_origin(request)
            owner = self._owner(reply)
            if request.method == "POST":
                received = await _read(request)
                return await self._post(received, owner, reply)
            if request.method == "GET":
                return await self._listen(self._session(owner, reply, needs_id=True), reply)
            if request.method == "DELETE":
                return await self._delete(self._session(owner, reply, needs_id=True), reply)
            raise _Refused(405, "Use POST, GET or DELETE.")
        except BadMessage as bad:
            return error_response(413 if str(bad) == messages.TOO_LARGE else 400, bad.answer())
        except _Refused as refusal:
            said = messages.error(getattr(received, "id", None), refusal.code, str(refusal))
            return error_response(refusal.status, said)
        except (NotSent, ServerLost) as error:
            return reply.started or error_response(
                502, failure(getattr(received, "id", None), error)
            )

    def _check_origin(self, request: web.Request) -> None:
        """A web page must not reach a local proxy, even under a name that resolves to loopback."""
        origin = request.headers.get("Origin", "").lower()
        if origin and origin not in self._origins and not is_loopback(_host_of(origin)):
            raise _Refused(403, "This Origin is not allowed. An operator can add --allow-origin.")
        host = _host_of("//" + request.headers.get("Host", ""))
        if self._is_local and not is_loopback(host) and host not in map(_host_of, self._origins):
            raise _Refused(403, "This Host is not allowed. An operator can add --allow-origin.")

    def _owner(self, reply: Reply) -> Owner:
        caller = callers.caller_of(self._catalog, None, reply.exchange)
        if caller.principal is None and self._catalog.principal_source:
            warn(f"{self._catalog.path}: principal: a request came with none, and is refused")
            raise _Refused(403, "The request does not say who is calling.")
        return caller.owner

    def _session(self, owner: Owner, reply: Reply, *, needs_id: bool) -> Session:
        session_id = reply.request.headers.get(headers.SESSION)
        if needs_id and self._sessions.names_sessions and not session_id:
            status = 400 if reply.request.method == "POST" else 405
            raise _Refused(status, "This needs an Mcp-Session-Id, which initialize gives.")
        if (session := self._sessions.find(session_id, owner)) is None:
            raise _Refused(404, "There is no such session. Begin a new one with initialize.")
        return session

    async def _post(
        self, received: Message | list[Message], owner: Owner, reply: Reply
    ) -> web.StreamResponse:
        sessions, exchange = self._sessions, reply.exchange
        first = received[0] if isinstance(received, list) else received
        _check_mirrored(first, given := exchange.headers or {})
        begins = first.method == messages.INITIALIZE
        if begins and sessions.names_sessions:
            session = sessions.begin(owner)
            exchange.response_headers[headers.SESSION] = str(session.id)
        else:
            is_stateless = first.revision or given.get(headers.REVISION, "") > "2026"
            session = self._session(owner, reply, needs_id=not is_stateless)
        reply.maps_errors = sessions.names_sessions and first.revision is not None
        # A server on HTTP names the session in a header, which cannot follow a stream's opening.
        awaits_name = begins and not sessions.names_sessions
        try:
            work = session.connection.receive(received, exchange)
            response = await reply.carry(work, may_open=not awaits_name)
        except asyncio.CancelledError:
            # Before 2026-07-28, a broken stream does not mean that the host wants the work stopped.
            exchange.cancels = bool(first.revision or exchange.cancellation)
            exchange.abandon()
            raise
        if awaits_name and headers.SESSION in exchange.response_headers:
            sessions.find(exchange.response_headers[headers.SESSION], owner)  # No other may use it.
        return response

    async def _listen(self, session: Session, reply: Reply) -> web.StreamResponse:
        session.listeners += 1
        listening = asyncio.ensure_future(session.connection.link.listen(reply.exchange))
        try:
            return await reply.carry(listening, may_open=False)
        finally:
            listening.cancel()
            session.listeners -= 1

    async def _delete(self, session: Session, reply: Reply) -> web.StreamResponse:
        if refusal := await session.connection.link.end_session(reply.exchange):
            return error_response(502, refusal)
        if session.id:
            self._sessions.end(session)
        return web.Response()


async def _read(request: web.Request) -> Message | list[Message]:
    if request.content_type != headers.JSON:
        raise _Refused(415, f"The Content-Type must be {headers.JSON}.")
    if (request.content_length or 0) <= messages.MAX_BYTES:
        with suppress(web.HTTPRequestEntityTooLarge):
            return messages.messages_in(await request.read())
    raise BadMessage(messages.TOO_LARGE, b"")


def _check_mirrored(message: Message, given: Mapping[str, str]) -> None:
    """A gateway in front may have let the request through on the word of these headers."""
    for name, value in headers.mirrored(message).items() if message.is_request else ():
        if headers.decoded(given.get(name, "")) != headers.decoded(value):
            text = f"The header {name} does not match the request's body."
            raise _Refused(400, text, messages.HEADER_MISMATCH)


def _host_of(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
