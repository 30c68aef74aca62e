"""`otel-effects probes`: list the probes' records, and end a suspicion."""

from contextlib import closing
from typing import Annotated

import typer

from otel_effects.cli.output import (
    FINDINGS,
    BadUsage,
    JsonOption,
    StoreOption,
    print_json,
    print_line,
    print_table,
    say,
    warn,
)
from otel_effects.core.probe_record import ProbeRecord
from otel_effects.ledger.acts import check_author
from otel_effects.ledger.serialize import describe_probe
from otel_effects.store.base import Store
from otel_effects.store.probes import all_probes, reread, save_probe
from otel_effects.store.url import open_store
from otel_effects.telemetry.clock import system_clock

app = typer.Typer(
    help="See how each tool's probe has done, and end a suspicion.",
    epilog="Example: otel-effects probes list",
)

_COLUMNS = "service", "tool", "tenant", "found", "missed", "slowest", "suspect"
_CONTRADICTIONS_SHOWN = 3
_Service = Annotated[str | None, typer.Option(metavar="NAME", help="Only this service's.")]
_Tenant = Annotated[str | None, typer.Option(metavar="NAME", help="Only this tenant's.")]


@app.command("list", epilog="Example: otel-effects probes list --tool send_email --json")
def list_probes(
    tool: Annotated[str | None, typer.Option(metavar="NAME", help="Only this tool's.")] = None,
    service: _Service = None,
    tenant: _Tenant = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """List each probe's record. Exits with 1 if one is suspect."""
    with closing(open_store(store, create=False)) as opened:
        probes = _matching(opened, service, tool, tenant)
    suspects = [probe for probe in probes if probe.suspicion]
    _print(probes, as_json=as_json)
    if not as_json:
        for probe in suspects:
            for latest in probe.contradictions[-_CONTRADICTIONS_SHOWN:]:
                look = f"otel-effects ops show {latest.operation_id}"
                print_line(f"{probe.tool}: {latest.kind}: {look}")
        say(f"{len(probes)} probe record(s); {len(suspects)} suspect")
    if suspects:
        say("once the contract is mended: otel-effects probes trust TOOL --by NAME")
        raise typer.Exit(FINDINGS)


@app.command(epilog="Example: otel-effects probes trust send_email --by on-call")
def trust(
    tool: Annotated[str, typer.Argument(metavar="TOOL", help="The tool whose probe is right.")],
    by: Annotated[str, typer.Option(metavar="NAME", help="Who has checked the contract.")],
    service: _Service = None,
    tenant: _Tenant = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """End the suspicion of a probe, so that its empty answers allow retries again."""
    check_author(by)
    with closing(open_store(store, create=False)) as opened:
        probes = _matching(opened, service, tool, tenant)
        if not probes:
            raise BadUsage(f"{tool} has no such probe record; see `otel-effects probes list`")
        if len({probe.service for probe in probes}) > 1:
            raise BadUsage(f"several services have a tool named {tool}; choose one with --service")
        with opened.write(durable=True) as session:
            probes = [reread(session, probe, lock=True) for probe in probes]
            for probe in probes:
                probe.trust(by.strip(), system_clock())
                save_probe(session, probe)
    _print(probes, as_json=as_json)


def _matching(
    store: Store, service: str | None, tool: str | None, tenant: str | None
) -> list[ProbeRecord]:
    with store.read() as session:
        return [
            probe
            for probe in all_probes(session, warn)
            if service in (None, probe.service)
            and tool in (None, probe.tool)
            and tenant in (None, probe.tenant)
        ]


def _print(probes: list[ProbeRecord], *, as_json: bool) -> None:
    if as_json:
        for probe in probes:
            print_json(describe_probe(probe))
    elif probes:
        print_table(_COLUMNS, map(_row, probes))


def _row(probe: ProbeRecord) -> tuple[object, ...]:
    slowest = max((delay.at_most for delay in probe.delays), default=None)
    names = probe.service, probe.tool, probe.tenant
    shown = None if slowest is None else f"{slowest:g} s"
    return *names, probe.found, probe.missed, shown, probe.suspicion or "no"
