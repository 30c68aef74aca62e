"""A command's own session with an MCP server, for code that is not async."""

import asyncio
import logging
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple

from otel_effects.cli.output import BadUsage
from otel_effects.proxy.client import Client
from otel_effects.proxy.link import NotSent, ServerLost
from otel_effects.proxy.results import MCPError
from otel_effects.proxy.server import Server
from otel_effects.telemetry.diagnostics import logger

OPENING_TIMEOUT = 60.0  # A package runner may have to download the server first.


class Session(NamedTuple):
    """`client` has listed the tools, and belongs to `loop`, which runs on another thread."""

    client: Client
    loop: asyncio.AbstractEventLoop


@contextmanager
def session_with(server: Server) -> Iterator[Session]:
    """Raises `BadUsage`. However the block ends, it waits until the server's process has gone."""
    opened: Future[Session] = Future()
    done: Future[None] = Future()
    with ThreadPoolExecutor(1, "otel-effects-session") as thread:
        try:
            with _without_warnings():
                thread.submit(asyncio.run, _keep_open(server, opened, done))
                session = opened.result()
            yield session
        finally:
            done.set_result(None)


async def _keep_open(server: Server, opened: Future[Session], done: Future[None]) -> None:
    loop = asyncio.get_running_loop()
    holding = loop.create_task(_hold(server, opened))
    await asyncio.wrap_future(done)
    holding.cancel()
    await asyncio.wait([holding])
    await server.close()


async def _hold(server: Server, opened: Future[Session]) -> None:
    loop = asyncio.get_running_loop()
    try:
        async with asyncio.timeout(OPENING_TIMEOUT) as opening, server.own_session() as client:
            await client.list_tools()
            opening.reschedule(None)
            opened.set_result(Session(client, loop))
            await loop.create_future()
    except Exception as error:  # noqa: BLE001  The command's thread raises it.
        if not opened.done():
            opened.set_exception(_explained(error))


def _explained(error: Exception) -> Exception:
    if isinstance(error, TimeoutError):
        cause = f"no answer in {OPENING_TIMEOUT:g} s; check that it is an MCP server"
    elif isinstance(error, NotSent | ServerLost):
        cause = str(error)
    elif not isinstance(error, MCPError):
        return error
    elif (http := error.answer.http) and http.status in (401, 403):
        cause = f"HTTP {http.status}; give credentials with --header"
    else:
        cause = f"the server has answered with the error {error.code}: {error!s:.200}"
    return BadUsage(f"cannot list the server's tools: {cause}")


@contextmanager
def _without_warnings() -> Iterator[None]:
    """The link warns of a server that fails to start, and the command's error says the same."""

    def is_detail(record: logging.LogRecord) -> bool:
        return record.levelno < logging.WARNING

    logger.addFilter(is_detail)
    try:
        yield
    finally:
        logger.removeFilter(is_detail)
