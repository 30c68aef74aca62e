"""The connections of the hosts that reach the proxy over HTTP."""

import asyncio
import secrets
import time
from dataclasses import dataclass, field

from otel_effects.core.identity import derived_id
from otel_effects.proxy.connection import Connection, Proxy
from otel_effects.proxy.link import NotSent, Tasks
from otel_effects.runtime.reconcile.sessions import Owner

MAX_PROCESSES, MAX_SESSIONS = 64, 10_000
IDLE = 30 * 60.0


@dataclass(eq=False)
class Session:
    """With no `id`, it serves all of its owner's requests that name no session."""

    id: str | None
    owner: Owner
    connection: Connection
    listeners: int = 0
    used_at: float = field(default_factory=time.monotonic)

    @property
    def is_idle(self) -> bool:
        return self.connection.is_idle and not self.listeners


class Sessions:
    """A server on HTTP names its own sessions. A server on stdio serves one host, so there each
    session has a process of its own, and the proxy names it."""

    def __init__(self, proxy: Proxy) -> None:
        self._proxy = proxy
        self.names_sessions = proxy.server.url is None
        self._open: dict[str | Owner, Session] = {}
        self._tasks = Tasks()
        self._sweeper = asyncio.create_task(self._sweep())

    def begin(self, owner: Owner) -> Session:
        """A new session with a name of our own. Raises `NotSent`."""
        return self._add(secrets.token_urlsafe(24), owner)

    def find(self, session_id: str | None, owner: Owner) -> Session | None:
        """None if the session has ended, or is another caller's. Raises `NotSent`."""
        session = self._open.get(session_id or owner)
        if session and session.connection.link.lost.is_set():
            self.end(session)
            session = None
        if session is None:
            return None if session_id and self.names_sessions else self._add(session_id, owner)
        session.used_at = time.monotonic()
        return session if session.owner == owner else None

    def end(self, session: Session) -> None:
        if self._open.get(key := session.id or session.owner) is session:
            del self._open[key]
            self._tasks.start(self._close(session))

    async def close(self) -> None:
        self._sweeper.cancel()
        for session in list(self._open.values()):
            self.end(session)
        await self._tasks.finish(self._proxy.settings.hold + 10)

    def _add(self, session_id: str | None, owner: Owner) -> Session:
        limit = MAX_PROCESSES if self.names_sessions else MAX_SESSIONS
        if len(self._open) >= limit:
            if not (idle := [session for session in self._open.values() if session.is_idle]):
                raise NotSent(f"{limit} sessions are in use, which is the limit")
            self.end(min(idle, key=lambda session: session.used_at))
        link = self._proxy.server.link(for_http_host=True, shared=session_id is None)
        # Whoever knows a session's id can use the session, so the run is named by a digest.
        run = session_id and f"mcp-{derived_id(ascii(session_id))[:24]}"
        session = Session(session_id, owner, Connection(self._proxy, link, run))
        self._open[session_id or owner] = session
        return session

    async def _close(self, session: Session) -> None:
        link, proxy = session.connection.link, self._proxy
        try:
            await session.connection.close(proxy.settings.hold)
            if not link.is_http:  # The process may hold effects that no other can see.
                await proxy.probing.run_due(1.0)
        finally:
            proxy.probing.forget(link)
            await link.close()

    async def _sweep(self) -> None:
        while True:
            await asyncio.sleep(10)
            for session in list(self._open.values()):
                if not session.is_idle:
                    session.used_at = time.monotonic()
                if (
                    session.connection.link.lost.is_set()
                    or session.used_at + IDLE < time.monotonic()
                ):
                    self.end(session)
