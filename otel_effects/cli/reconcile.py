"""`otel-effects reconcile`: the reconciler as a process of its own."""

import signal
import threading
from contextlib import closing
from dataclasses import replace
from typing import Annotated

import typer

from otel_effects.cli import ops
from otel_effects.cli.exporting import export_if_configured
from otel_effects.cli.output import BadUsage, JsonOption, StoreOption, say, warn
from otel_effects.cli.sources import AppOption, ConfigOption, declare_tools
from otel_effects.contracts.registry import declared_tools
from otel_effects.core.advice import State
from otel_effects.ledger.settings import Settings
from otel_effects.runtime.engine import Engine, using
from otel_effects.store.url import open_store


def reconcile(
    app: AppOption = None,
    config: ConfigOption = None,
    once: Annotated[bool, typer.Option("--once", help="Do what is due now, then exit.")] = False,
    service: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The agents' service name, if not OTEL_SERVICE_NAME."),
    ] = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Probe open operations while no agent is running to do it.

    Runs until it is stopped, then lists the operations that need a person.
    """
    declare_tools(app, config)
    if not declared_tools():
        raise BadUsage("no tool is declared; give --config, or --app MODULE that uses @effect")
    export_if_configured(service)

    settings = replace(Settings.from_environment(), store_url=store)
    engine = Engine(
        open_store(store, create=not once), settings, service=service, background=not once
    )
    with closing(engine), using(engine):
        _warn_of_unprobed_operations(engine)
        if once:
            engine.reconciler.drain()
        else:
            _serve(engine)
    ops.list_operations(
        state=State.NEEDS_HUMAN, service=engine.service, store=store, as_json=as_json
    )


def _warn_of_unprobed_operations(engine: Engine) -> None:
    with engine.ledger.store.write() as transaction:  # A write, so that an old store is migrated.
        awaiting = transaction.awaiting_probes()
    for service, tool, count in awaiting:
        if service != engine.service:
            warn(f"{count} operation(s) of {tool} belong to {service}; pass --service {service}")
        elif tool not in engine.prober.tools():
            warn(f"{count} operation(s) of {tool} await a probe, and that tool is not declared")


def _serve(engine: Engine) -> None:
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    say(f"reconciling {', '.join(sorted(declared_tools()))} for {engine.service}; Ctrl-C stops")
    engine.start()
    stop.wait()
