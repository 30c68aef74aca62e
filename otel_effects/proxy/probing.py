"""Gives each caller's probes a session with the server, on that caller's own terms."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager, suppress
from functools import partial
from typing import Any

from otel_effects.contracts.errors import Inconclusive
from otel_effects.instrumentation.adapters.mcp import compat
from otel_effects.proxy import headers, messages
from otel_effects.proxy.client import Client
from otel_effects.proxy.lines import on_thread
from otel_effects.proxy.link import Link, NotSent, ServerLost, Tasks
from otel_effects.proxy.results import CreateTaskResult, MCPError, Result
from otel_effects.proxy.server import Server
from otel_effects.proxy.surface import Surface
from otel_effects.runtime.engine import Engine
from otel_effects.runtime.reconcile.sessions import Owner

_CALL_TIMEOUT = 25.0  # Less than the probe's own, so that the server is told to stop.
_LONGEST_LOAN = 5.0  # For so long, the probes that were due may outlast their caller's request.
_IDLE_SESSION = 60.0
_POLL = 0.25
_MAX_OWN_SESSIONS = 8


class ToolSession:
    """A `ProbeSession`. Its calls go straight to the server, past the gate and the guard."""

    def __init__(
        self,
        surface: Surface,
        use: Callable[[], AbstractAsyncContextManager[Client]],
        link: Link | None = None,
    ) -> None:
        self._surface, self._use, self._link = surface, use, link
        self._loop = asyncio.get_running_loop()
        self._has_expired = False  # The server has ended the host's session, which we cannot renew.

    @property
    def is_open(self) -> bool:
        return not (self._has_expired or (self._link and self._link.lost.is_set()))

    def reaches(self, tool: str) -> bool:
        return self._loop.is_running() and self.is_open

    def call(self, tool: str, arguments: Mapping[str, Any]) -> object:
        future = asyncio.run_coroutine_threadsafe(self._call(tool, arguments), self._loop)
        return future.result(2 * _CALL_TIMEOUT)

    async def _call(self, tool: str, arguments: Mapping[str, Any]) -> Result:
        """Only the tool's own words reach the probe, whose `not_found` would take a "session not
        found" or a "no such tool" for a proof that the effect is absent."""
        name, verb = self._surface.servers_name(tool), self._surface.verbs.get(tool)
        has_called = in_hosts_session = False
        try:
            async with asyncio.timeout(_CALL_TIMEOUT), self._use() as client:
                in_hosts_session = headers.SESSION in (client.headers or ())
                if name not in client.definitions:
                    await client.list_tools()
                if name not in client.definitions:
                    raise Inconclusive(f"the server does not list the tool {name}")
                has_called = True
                result = await client.call_tool(tool, arguments, verb, _as_recorded(name))
        except (NotSent, ServerLost) as error:
            raise Inconclusive(f"{name} gave no answer: {error}") from None
        except MCPError as error:
            if has_called and _may_be_the_tools(error):
                raise
            http = error.answer.http
            # The specification gives an ended session 404, and many servers give it 400.
            self._has_expired = bool(in_hosts_session and http and http.status in (400, 404))
            status = f" with HTTP {http.status}" if http else ""
            raise Inconclusive(f"the server has turned down a call of {name}{status}") from None
        if isinstance(result, CreateTaskResult) or compat.asks_for_input(result):
            raise Inconclusive(f"{name} answered with a task or a question, and not with a result")
        return result


def _may_be_the_tools(error: MCPError) -> bool:
    """An error status speaks of the session or the server, except that of invalid parameters."""
    if error.answer.http:
        return error.code == messages.INVALID_PARAMS
    return error.code != messages.NO_SUCH_METHOD


def _as_recorded(tool: str) -> dict[str, object]:
    """An instrumented server makes no operation of a call that its client claims to record."""
    some_id = secrets.token_hex(32)
    ids = {"operation_id": some_id[:32], "evidence_id": some_id[:16], "request_hash": some_id}
    return {compat.CALL: {"tool": tool, "key": some_id[:32], **ids}}


def session_of(surface: Surface, client: Client) -> ToolSession:
    @asynccontextmanager
    async def use() -> AsyncIterator[Client]:
        yield client

    return ToolSession(surface, use, client.link)


class _OwnSession:
    """A session with no host. It is opened for a probe, and closed once it has been idle."""

    def __init__(self, open_session: Callable[[], AbstractAsyncContextManager[Client]]) -> None:
        self._open_session = open_session
        self._client: asyncio.Future[Client] | None = None
        self._used = self._is_closed = False
        self.tasks = Tasks()

    async def close(self) -> None:
        self._is_closed = True
        await self.tasks.finish(0)

    @asynccontextmanager
    async def use(self) -> AsyncIterator[Client]:
        if self._is_closed:  # A probe that is under way would otherwise start the server again.
            raise NotSent("the proxy is ending")
        self._used = True
        if self._client is None:
            self._client = asyncio.get_running_loop().create_future()
            self.tasks.start(self._keep_open(self._client))
        client = await asyncio.shield(self._client)
        try:
            yield client
        finally:
            self._used = True

    async def _keep_open(self, ready: asyncio.Future[Client]) -> None:
        try:
            async with asyncio.timeout(_CALL_TIMEOUT) as opening, self._open_session() as client:
                opening.reschedule(None)
                ready.set_result(client)
                while self._used and not client.link.lost.is_set():
                    self._used = False
                    with suppress(TimeoutError):
                        await asyncio.wait_for(client.link.lost.wait(), _IDLE_SESSION)
                self._client = None
        except Exception as error:
            if ready.done():
                raise
            ready.set_exception(error)
        finally:
            self._client = None if self._client is ready else self._client


class Probing:
    """A caller's connection serves its probes until it closes. A request that brings credentials
    serves them only while it lasts, because the proxy keeps no credentials.

    With `has_many_hosts`, the proxy outlives its connections. It then opens sessions of its own,
    where it needs no caller's credentials for that.
    """

    def __init__(
        self, engine: Engine, server: Server, surface: Surface, *, has_many_hosts: bool
    ) -> None:
        self._engine, self._server, self._surface = engine, server, surface
        self._has_many_hosts = has_many_hosts
        self._is_needed = bool(surface.catalog.probing_tools)
        self._standing: dict[tuple[Link, Owner], ToolSession] = {}
        self._own: dict[Owner, tuple[_OwnSession, ToolSession]] = {}
        self._without_credentials: set[str | None] = set()  # By principal.
        self._tasks = Tasks()
        if self._is_needed:
            self._tasks.start(self._serve_waiting())

    @contextmanager
    def lending(self, owner: Owner, client: Client) -> Iterator[None]:
        """For as long as the owner's request lasts, and longer if it brings no credentials."""
        if not self._is_needed:
            yield
        elif self._server.probe_headers is not None:
            self._offer(owner, self._own_session(owner))
            yield
        elif not (client.link.is_http and headers.has_credentials(client.headers)):
            self._without_credentials.add(owner.principal)
            self._stand(client.link, owner, session_of(self._surface, client))
            yield
        elif owner.principal is None:
            yield  # The credentials may be anybody's, and so may an operation with no principal.
        else:
            self._without_credentials.discard(owner.principal)
            ended = asyncio.Event()
            self._lend(owner, session_of(self._surface, client), ended)
            try:
                yield
            finally:
                ended.set()

    def forget(self, link: Link) -> None:
        for key in [key for key in self._standing if key[0] is link]:
            self._engine.prober.sessions.withdraw(key[1], self._standing.pop(key))

    async def run_due(self, seconds: float) -> None:
        if self._is_needed:
            drain = partial(self._engine.reconciler.drain, seconds)
            await on_thread(partial(self._engine.ledger.quietly, drain))

    async def close(self) -> None:
        await self._tasks.finish(0)
        for owner, (_, session) in self._own.items():
            self._engine.prober.sessions.withdraw(owner, session)
        await asyncio.gather(*(own.close() for own, _ in self._own.values()))

    def _stand(self, link: Link, owner: Owner, session: ToolSession) -> None:
        earlier = self._standing.get((link, owner))
        self._standing[link, owner] = session
        self._offer(owner, session)
        if earlier and earlier is not session:
            self._engine.prober.sessions.withdraw(owner, earlier)

    def _lend(self, owner: Owner, session: ToolSession, ended: asyncio.Event) -> None:
        waiting = {other for other in self._waiting() if self._may_act_for(owner, other)}

        async def take_back() -> None:
            try:
                if waiting:
                    await self.run_due(_LONGEST_LOAN)
                await ended.wait()
            finally:
                for each in {owner, *waiting}:
                    self._engine.prober.sessions.withdraw(each, session)

        for each in {owner, *waiting}:
            self._offer(each, session)
        self._tasks.start(take_back())

    async def _serve_waiting(self) -> None:
        """Find a session for the probes that an earlier connection or process has left."""
        while True:
            await asyncio.sleep(_POLL)
            for owner in self._waiting():
                standing = [key for key in self._standing if self._may_act_for(key[1], owner)]
                if live := [key for key in standing if self._standing[key].is_open]:
                    self._stand(live[-1][0], owner, self._standing[live[-1]])
                elif self._may_open_session(owner):
                    self._offer(owner, self._own_session(owner))

    def _waiting(self) -> set[Owner]:
        return set(self._engine.prober.waiting.copy().values())

    def _may_act_for(self, caller: Owner, owner: Owner) -> bool:
        """A tenant that an argument names is no part of who the caller is."""
        any_tenant = self._surface.catalog.tenant_is_argument
        return caller == owner or (any_tenant and caller.principal == owner.principal)

    def _may_open_session(self, owner: Owner) -> bool:
        if sum(bool(own.tasks) for own, _ in self._own.values()) >= _MAX_OWN_SESSIONS:
            return False
        if self._server.probe_headers is not None:
            return True
        return self._has_many_hosts and (self._server.url is None or self._can_speak_for(owner))

    def _can_speak_for(self, owner: Owner) -> bool:
        """Whether a server on HTTP would take a session of our own for one of this caller's."""
        catalog = self._surface.catalog
        sources = catalog.principal_source, catalog.tenant_source
        reads_unknown_headers = any(
            isinstance(source, tuple) and source[0] in ("fn", "baggage") for source in sources
        )
        return owner.principal in self._without_credentials and not reads_unknown_headers

    def _own_session(self, owner: Owner) -> ToolSession:
        if owner not in self._own:
            catalog = self._surface.catalog
            named = (
                (catalog.tenant_source, owner.tenant),
                (catalog.principal_source, owner.principal),
            )
            identity = {
                source[1].lower(): name
                for source, name in named
                if isinstance(source, tuple) and source[0] == "context" and name
            }
            own = _OwnSession(partial(self._server.own_session, identity))
            self._own[owner] = own, ToolSession(self._surface, own.use)
        return self._own[owner][1]

    def _offer(self, owner: Owner, session: ToolSession) -> None:
        had_to_wait = bool(self._engine.prober.waiting)
        self._engine.prober.sessions.offer(owner, session)
        if had_to_wait:
            self._engine.wake()
