"""Starts the listeners and the background work, and drains them on a signal."""

import asyncio
import logging
import signal
import socket
import ssl
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from functools import partial

import grpc
import uvicorn
from starlette.types import ASGIApp

from otel_effects.config.loader import Config, read_config
from otel_effects.config.notify import Route, route_for
from otel_effects.ledger.settings import Settings
from otel_effects.store.sqlite import SqliteStore
from otel_effects.store.sqlite_versions import require_sqlite_for
from otel_effects.store.url import open_store
from otel_effects.telemetry.diagnostics import warn
from otel_effects.telemetry.third_party.operations import Contracts
from otel_effects_processor import memory
from otel_effects_processor.auth import Access
from otel_effects_processor.dependencies import Dependencies
from otel_effects_processor.log import log_failure
from otel_effects_processor.metrics.process import ProcessMetrics
from otel_effects_processor.metrics.stored import StoreCollector
from otel_effects_processor.options import Address, Options, SetupError
from otel_effects_processor.receiver.grpc import grpc_server
from otel_effects_processor.receiver.receiver import Receiver
from otel_effects_processor.storage import analyses, notices
from otel_effects_processor.web.app import create_app
from otel_effects_processor.web.server import HttpServer, RequestLimit
from otel_effects_processor.workers import deadlines, patterns, retention, upgrade
from otel_effects_processor.workers.exporter import Exporter
from otel_effects_processor.workers.notifier import Notifier
from otel_effects_processor.workers.otlp_client import client_for

DRAIN = 20  # Seconds. Kubernetes kills after 30.
_SWEEP_INTERVAL, _EXAMINE_INTERVAL, _PRUNE_INTERVAL = 0.5, 1.0, 60.0
_UPGRADE_INTERVAL, _REROUTE_INTERVAL = 2.0, 10.0


def run(options: Options, access: Access, announce: Callable[[str], None]) -> None:
    """Serve until a signal arrives. `announce` is given the addresses once they are bound."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    settings = Settings.from_environment()
    config = read_config(options.config) if options.config else Config()
    routes = _routes(config, options.store)
    memory.tune()
    with ExitStack() as stack:
        deps = Dependencies(
            store=stack.enter_context(closing(open_store(options.store))),
            settings=settings,
            contracts=Contracts(config.contracts, settings.hash_key),
            sensitivity=config.patterns,
            grace=options.grace,
            forwards=options.forward is not None,
            router=partial(route_for, routes) if routes else None,
        )
        notifiers = _notifiers(deps, routes, options.page_url)
        if isinstance(deps.store, SqliteStore):
            require_sqlite_for("the processor")
        with deps.store.write():
            pass  # Migrates, and reports a wrong URL now.
        process_metrics = ProcessMetrics(options.page_url)
        process_metrics.registry.register(StoreCollector(deps))
        receiver = stack.enter_context(closing(Receiver(deps, access, process_metrics)))
        stack.enter_context(_repeating("sweeping", partial(deadlines.sweep, deps), _SWEEP_INTERVAL))
        stack.enter_context(_repeating("pruning", partial(retention.prune, deps), _PRUNE_INTERVAL))
        move = partial(upgrade.move_format1_rows, deps)
        stack.enter_context(_repeating("upgrading", move, _UPGRADE_INTERVAL))
        examine = partial(patterns.examine, deps)
        stack.enter_context(_repeating("finding patterns", examine, _EXAMINE_INTERVAL))
        if options.forward:
            client = stack.enter_context(closing(client_for(options.forward)))
            work = Exporter(deps, client, process_metrics).forward
            stack.enter_context(_repeating("forwarding", work, _SWEEP_INTERVAL))
        if deps.router:
            reroute = partial(notices.reroute, deps.store, list(routes), deps.router)
            stack.enter_context(_repeating("rerouting", reroute, _REROUTE_INTERVAL))
        # Each route has a thread, so that a dead address delays no other.
        for name, notifier in notifiers.items():
            stack.enter_context(_repeating(f"notifying {name}", notifier.notify, _SWEEP_INTERVAL))
        app = create_app(options, access, deps, receiver, process_metrics)
        store = deps.store.location
        asyncio.run(
            _listen(options, app, receiver, lambda at: announce(f"listening: {at}; store {store}"))
        )


def _routes(config: Config, store_url: str | None) -> Mapping[str, Route]:
    """An analysis is of the past. The agents' config may serve it, and must page nobody."""
    if config.notify and analyses.holds_analysis(store_url):
        warn("notify: this store holds the result of analyze, so no message is sent")
        return {}
    return config.notify


def _notifiers(
    deps: Dependencies, routes: Mapping[str, Route], page_url: str | None
) -> dict[str, Notifier]:
    if not routes:
        return {}
    if page_url is None:
        raise SetupError("notify: messages link to the operator page, so pass --page-url")
    notifiers = {name: Notifier(deps, name, route, page_url) for name, route in routes.items()}
    if not any(route.is_default for route in routes.values()):
        warn(
            "notify: operations that match no route will reach nobody; "
            "add a last route that names no service and no tool"
        )
    return notifiers


@contextmanager
def _repeating(name: str, work: Callable[[], bool], interval: float) -> Iterator[None]:
    """Run `work` in a thread, again and again. It returns whether more is waiting."""
    stopped = threading.Event()

    def loop() -> None:
        more = False
        # Even with more to do, a short pause lets requests have the store.
        while not stopped.wait(0.005 if more else interval):
            try:
                more = work()
            except Exception as error:  # noqa: BLE001  The work is still in the store next time.
                log_failure(name, error)
                more = False

    thread = threading.Thread(target=loop, name=f"otel-effects-{name}")
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()


async def _listen(
    options: Options, app: ASGIApp, receiver: Receiver, announce: Callable[[str], None]
) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)

    http = HttpServer(_http_config(options, app))
    listener = _bind("--http", options.http)
    rpc = grpc_server(receiver)
    grpc_address = options.grpc._replace(port=_bind_grpc(rpc, options))
    await rpc.start()
    serving = asyncio.create_task(http.serve([listener]))
    serving.add_done_callback(lambda _: stop.set())
    scheme = "https" if options.tls else "http"
    http_address = options.http._replace(port=listener.getsockname()[1])
    announce(f"gRPC {grpc_address}, {scheme}://{http_address}")

    await stop.wait()
    receiver.draining = http.should_exit = True
    await asyncio.gather(rpc.stop(DRAIN), serving)


def _http_config(options: Options, app: ASGIApp) -> uvicorn.Config:
    certificate, key = options.tls or (None, None)
    config = uvicorn.Config(
        RequestLimit(app),
        interface="asgi3",
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_keep_alive=120,  # Longer than a Collector's, so that it hangs up first.
        timeout_graceful_shutdown=DRAIN,
        ssl_certfile=certificate,
        ssl_keyfile=key,
    )
    try:
        config.load()
    except OSError as error:
        pem = "they must be a PEM certificate and its key"
        cause = pem if isinstance(error, ssl.SSLError) else error.strerror
        raise SetupError(f"cannot use {certificate} and {key}: {cause}") from None
    return config


def _bind(flag: str, address: Address) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        listener = socket.create_server(address, family=family, backlog=1024)
    except OSError as error:
        cause = str(error.strerror).partition(" (while")[0]
        raise SetupError(f"cannot listen on {address} ({flag}): {cause}") from None
    # asyncio does this only for sockets of its own. Without it, a body waits 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _bind_grpc(server: grpc.aio.Server, options: Options) -> int:
    _bind("--grpc", options.grpc).close()  # gRPC does not say why a bind fails.
    if options.tls is None:
        return server.add_insecure_port(str(options.grpc))
    chain, key = (path.read_bytes() for path in options.tls)
    return server.add_secure_port(str(options.grpc), grpc.ssl_server_credentials([(key, chain)]))
