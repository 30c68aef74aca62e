"""Serves one host on the proxy's own stdin and stdout."""

import asyncio
import os
import secrets

from otel_effects.proxy.connection import Connection, Proxy
from otel_effects.proxy.lines import Lines
from otel_effects.proxy.link import Exchange, Send, Tasks
from otel_effects.proxy.messages import BadMessage, messages_in
from otel_effects.proxy.server import hang_up

_LAST_WORK = 1.0  # A host that has sent SIGTERM sends SIGKILL two seconds later.


def take_stdio() -> Lines:
    """From now on, whatever else in this process prints to stdout prints to stderr."""
    lines = Lines(os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb"))
    os.dup2(2, 1)
    return lines


async def serve(proxy: Proxy, lines: Lines, stop: asyncio.Event) -> bool:
    """Until the host or the server goes, or `stop` is set. Returns whether the server was lost."""

    async def send(data: bytes) -> None:
        if data:
            await lines.write(data)

    link, tasks = proxy.server.link(), Tasks()
    connection = Connection(proxy, link, run=f"mcp-{secrets.token_hex(12)}")
    try:
        tasks.start(link.listen(Exchange(send)))
        reading = tasks.start(_read(lines, connection, send))
        ends = [tasks.start(stop.wait()), tasks.start(link.lost.wait())]
        await asyncio.wait([reading, *ends], return_when=asyncio.FIRST_COMPLETED)
        was_lost = link.lost.is_set()
        reading.cancel()
        # A host that has only closed its output may still be reading the answers.
        closing = tasks.start(connection.close(max(proxy.settings.hold, _LAST_WORK)))
        await asyncio.wait([closing, *ends], return_when=asyncio.FIRST_COMPLETED)
        await connection.close(_LAST_WORK)
        if not stop.is_set():
            await proxy.probing.run_due(_LAST_WORK)
        return was_lost
    finally:
        proxy.probing.forget(link)
        await hang_up(link, Exchange(send))
        await tasks.finish(0)


async def _read(lines: Lines, connection: Connection, send: Send) -> None:
    while True:
        try:
            if (line := await lines.read()) is None:
                return
            connection.receive(messages_in(line), Exchange(send))
        except BadMessage as bad:
            await Exchange(send).tell(bad.answer())
