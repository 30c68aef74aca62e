"""`otel-effects ops`: list and inspect operations, and act on them."""

from collections.abc import Iterator
from contextlib import closing
from enum import StrEnum
from typing import Annotated

import typer

from otel_effects.cli import acts
from otel_effects.cli.operation import IdArgument, find_operation, print_operation
from otel_effects.cli.output import (
    FINDINGS,
    JsonOption,
    StoreOption,
    print_json,
    print_table,
    printable,
    say,
)
from otel_effects.core.advice import State, assess
from otel_effects.core.explain import timestamp
from otel_effects.core.verdict import Verdict
from otel_effects.ledger.serialize import in_listing
from otel_effects.store import combined
from otel_effects.store.base import Store
from otel_effects.store.record import Record
from otel_effects.store.url import open_store
from otel_effects.telemetry.clock import system_clock

app = typer.Typer(
    help="List and inspect the operations in a store, and act on them.",
    epilog="Example: otel-effects ops list --state needs_human",
)

_COLUMNS = "operation", "started", "tool", "attempts", "verdict", "reason", "state"
_TABLE_ROWS = 100
_SHORT_ID = 12


def _choice(choices: type[StrEnum]) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(
        case_sensitive=False, metavar="NAME", help=f"Only these: one of {', '.join(choices)}."
    )
    return option


@app.command("list", epilog="Example: otel-effects ops list --state needs_human --json")
def list_operations(
    state: Annotated[State | None, _choice(State)] = None,
    verdict: Annotated[Verdict | None, _choice(Verdict)] = None,
    tool: Annotated[str | None, typer.Option(metavar="NAME", help="Only this tool's.")] = None,
    service: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only this service's.")
    ] = None,
    run: Annotated[str | None, typer.Option(metavar="ID", help="Only this run's.")] = None,
    limit: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help=f"By default {_TABLE_ROWS}, or all with --json."),
    ] = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """List operations, newest first. Exits with 1 if any that match needs a person."""
    limit = limit or (None if as_json else _TABLE_ROWS)
    now, rows, matched, needing = system_clock(), [], 0, 0
    with closing(open_store(store, create=False)) as opened:
        for record in _records(opened, run):
            subject = record.subject
            if tool not in (None, subject.tool) or service not in (None, subject.service):
                continue
            # Assess again: a deadline may have passed while no agent was running.
            assessment = assess(record.evidence, now)
            if state not in (None, assessment.state) or verdict not in (None, assessment.verdict):
                continue
            matched += 1
            needing += assessment.state is State.NEEDS_HUMAN
            if limit and matched > limit:
                continue
            if as_json:
                print_json(in_listing(record, assessment))
            else:
                history = assessment.history
                started = timestamp(history.evidence[0].start)[:16] + "Z"
                call = subject.id[:_SHORT_ID], started, subject.tool, len(history.dispatched)
                rows.append((*call, assessment.verdict, assessment.reason, assessment.state))
    if rows:
        print_table(_COLUMNS, rows)
    if not as_json:
        shown = f", the newest {limit} shown" if limit and matched > limit else ""
        say(f"{matched} operation(s){shown}; {needing} need(s) a person")
    if needing:
        raise typer.Exit(FINDINGS)


@app.command(epilog="Example: otel-effects ops show 4be1c07a93d2")
def show(operation: IdArgument, store: StoreOption = None, as_json: JsonOption = False) -> None:
    """Show an operation's evidence, its verdict and what to do next."""
    with closing(open_store(store, create=False)) as opened:
        record = find_operation(opened, operation)
    assessment = assess(record.evidence, system_clock())
    print_operation(record, assessment, as_json=as_json)
    if assessment.state is State.NEEDS_HUMAN:
        raise typer.Exit(FINDINGS)


app.command(epilog="Example: otel-effects ops resolve 4be1c07a93d2 not_applied --by on-call")(
    acts.resolve
)
app.command(epilog="Example: otel-effects ops withdraw 4be1c07a93d2 --by on-call")(acts.withdraw)
app.command(epilog="Example: otel-effects ops probe 4be1c07a93d2 --by on-call")(acts.probe)
app.command(epilog="Example: otel-effects ops allow-again 4be1c07a93d2 --by on-call")(
    acts.allow_again
)
app.command(epilog="Example: otel-effects ops approve 4be1c07a93d2 --by on-call")(acts.approve)
app.command(epilog="Example: otel-effects ops undo 4be1c07a93d2 --ref ch_2 --by on-call")(acts.undo)


def _records(store: Store, run: str | None) -> Iterator[Record]:
    if run is None:
        return combined.records(store, _report_damage)
    with store.read() as transaction:
        return iter(combined.in_run(transaction, printable(run), on_damage=_report_damage))


def _report_damage(_: str, error: Exception) -> None:
    say(f"warning: {error}")
