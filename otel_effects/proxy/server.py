"""Where the server is, and how links to it are opened."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from otel_effects.proxy.client import Client
from otel_effects.proxy.link import Exchange, Link, NotSent, ServerLost, Tasks
from otel_effects.proxy.stdio_link import StdioLink


@dataclass(kw_only=True)
class Server:
    """Either a command or a URL.

    Attributes:
        headers: Sent with every request, in place of a caller's headers of the same name.
        probe_headers: If set, probes use sessions of their own, with these headers too.
    """

    command: Sequence[str] = field(default=(), repr=False)
    url: str | None = field(default=None, repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    probe_headers: Mapping[str, str] | None = field(default=None, repr=False)
    _http: Any = None

    def link(self, *, for_http_host: bool = False, shared: bool = False) -> Link:
        """Raises `NotSent`. `shared` says that several hosts will use the link."""
        return self._link(self.headers, keeps_session=not for_http_host, shared=shared)

    @asynccontextmanager
    async def own_session(self, identity: Mapping[str, str] | None = None) -> AsyncIterator[Client]:
        """A session with no host. `identity` holds the headers that name its caller."""
        headers = {**(identity or {}), **self.headers, **(self.probe_headers or {})}
        client, listening = Client(self._link(headers, keeps_session=True, shared=False)), Tasks()
        try:
            listening.start(client.link.listen(client.exchange()))
            yield await client.after_handshake()
        finally:
            await listening.finish(0)
            await hang_up(client.link, client.exchange())

    async def close(self) -> None:
        if self._http:
            await self._http.close()

    def _link(self, headers: Mapping[str, str], *, keeps_session: bool, shared: bool) -> Link:
        if self.url is None:
            return StdioLink(self.command, shared=shared)
        from otel_effects.proxy import http_link  # It needs an extra, and is slow to import.

        self._http = self._http or http_link.new_client()
        return http_link.HttpLink(self._http, self.url, headers, keeps_session=keeps_session)


async def hang_up(link: Link, exchange: Exchange) -> None:
    try:
        with suppress(NotSent, ServerLost, TimeoutError):
            await asyncio.wait_for(link.end_session(exchange), 1)
    finally:
        await link.close()
