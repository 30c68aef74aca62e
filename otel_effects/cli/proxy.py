"""`otel-effects proxy`."""

import asyncio
import re
import signal
import sys
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from otel_effects.cli.exporting import export_if_configured
from otel_effects.cli.output import FINDINGS, BadUsage, StoreOption, say
from otel_effects.cli.servers import (
    CommandArgument,
    HeaderOption,
    UrlOption,
    named_server,
    require_http,
)
from otel_effects.cli.sources import ConfigOption
from otel_effects.config.loader import Config, read_config
from otel_effects.core.identity import derived_id
from otel_effects.instrumentation import catalog
from otel_effects.ledger.settings import Settings
from otel_effects.runtime.engine import EMITTER, Engine, using
from otel_effects.store.url import open_store
from otel_effects.telemetry.attributes import UNKNOWN_SERVICE

if TYPE_CHECKING:
    from otel_effects.proxy.http_host import Listener
    from otel_effects.proxy.lines import Lines
    from otel_effects.proxy.server import Server
    from otel_effects.proxy.surface import Surface

EXAMPLE = "Example: otel-effects proxy --config memory.yaml -- npx mcp-server-memory"


def proxy(
    command: CommandArgument = None,
    config: ConfigOption = None,
    url: UrlOption = None,
    headers: HeaderOption = None,
    probe_headers: Annotated[
        list[str] | None,
        typer.Option(
            "--probe-header",
            metavar="'NAME: VALUE'",
            help="As --header, for probes alone. They then need no caller's credentials.",
        ),
    ] = None,
    listen: Annotated[
        str | None,
        typer.Option(
            metavar="[HOST:]PORT", help="Serve Streamable HTTP at /mcp. HOST is 127.0.0.1 if unset."
        ),
    ] = None,
    origins: Annotated[
        list[str] | None,
        typer.Option(
            "--allow-origin", metavar="URL", help="Allow it besides loopback. May be repeated."
        ),
    ] = None,
    store: StoreOption = None,
) -> None:
    """Stand between an MCP host and its server, and guard the tool calls.

    With no config it only observes. Exits with 1 if the server has gone.
    """
    from otel_effects.proxy.link import NotSent
    from otel_effects.proxy.stdio_host import take_stdio
    from otel_effects.proxy.surface import Surface

    server = named_server(command, url, headers, probe_headers)
    host = take_stdio() if listen is None else _listener(listen, origins or [])
    sys.path.insert(0, str(Path.cwd()))
    loaded = read_config(config) if config else Config()
    catalog.current = (surface := Surface(loaded)).catalog
    for problem in surface.catalog.import_all():
        raise problem
    # `_serve` closes the engine. This does so only if the proxy fails before it serves.
    with closing(engine := _engine(loaded, server, store)), using(engine):
        engine.start(enforcing=surface.catalog.enforces)
        try:
            was_lost = asyncio.run(_serve(engine, loaded, surface, server, host))
        except NotSent as error:
            raise BadUsage(str(error)) from None
    if was_lost:
        raise typer.Exit(FINDINGS)


async def _serve(
    engine: Engine, config: Config, surface: "Surface", server: "Server", host: "Lines | Listener"
) -> bool:
    from otel_effects.proxy import stdio_host
    from otel_effects.proxy.connection import Proxy
    from otel_effects.proxy.lines import Lines
    from otel_effects.proxy.probing import Probing

    stop = asyncio.Event()
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        with suppress(AttributeError, NotImplementedError):  # Windows has neither.
            asyncio.get_running_loop().add_signal_handler(getattr(signal, name), stop.set)
    probing = Probing(engine, server, surface, has_many_hosts=not isinstance(host, Lines))
    shared = Proxy(server, surface, config.proxy, probing)
    try:
        if isinstance(host, Lines):
            return await stdio_host.serve(shared, host, stop)
        from otel_effects.proxy import http_host

        try:
            await http_host.serve(shared, host, stop, lambda url: say(f"listening on {url}"))
        except OSError as error:
            raise BadUsage(f"--listen: {error.strerror}") from None
        return False
    finally:
        await probing.close()
        await server.close()
        # A host may signal a proxy that is already ending. The loop's handlers keep that from
        # killing the process, so the last spans are exported while the loop still runs.
        await asyncio.to_thread(engine.close)


def _listener(address: str, origins: list[str]) -> "Listener":
    require_http()
    from otel_effects.proxy.http_host import Listener

    host, _, port = address.strip().rpartition(":")
    if not (port.isdecimal() and int(port) < 2**16):
        raise BadUsage("--listen must be PORT or HOST:PORT, as in 8931 or [::1]:8931")
    if not all(re.fullmatch(r"[\w.+-]+://[^/\s]+/?", origin) for origin in origins):
        raise BadUsage("--allow-origin must be a scheme and a host, as in https://app.example.com")
    return Listener(host.strip("[]") or "127.0.0.1", int(port), origins)


def _engine(config: Config, server: "Server", store: str | None) -> Engine:
    """A wrong setting stops the proxy here, where a host shows the message to its user."""
    service = service_name(config, server)
    export_if_configured(service)
    if config.verdicts and (add := getattr(EMITTER.provider, "add_span_processor", None)):
        from otel_effects.telemetry.span_processor import VerdictSpanProcessor

        add(VerdictSpanProcessor(EMITTER.provider))
    settings = replace(Settings.from_environment(), store_url=store)
    return Engine(open_store(store), settings, service=service, emitter=EMITTER)


def service_name(config: Config, server: "Server") -> str:
    """A host's proxies share one ledger, and two servers may have tools of the same name.

    So a name that is not given comes from the config's place, which outlasts a server's upgrade.
    """
    if config.proxy.service:
        return config.proxy.service
    if (name := EMITTER.service_name()) != UNKNOWN_SERVICE:
        return name
    if config.path is None:
        return f"mcp-{derived_id(ascii([server.url, *server.command]))[:8]}"
    name = f"{config.path.stem}-{derived_id(ascii(config.path.resolve()))[:8]}"
    say(f"operations are recorded under the service {name}, which changes if the config moves; "
        "to keep it, set proxy.service")  # fmt: skip
    return name
