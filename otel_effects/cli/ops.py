"""`otel-effects ops`: list and inspect operations, and act on them."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import asdict
from enum import StrEnum
from itertools import chain
from typing import Annotated

import typer

from otel_effects.cli import acts
from otel_effects.cli.operation import IdArgument, find_operation, print_operation
from otel_effects.cli.output import (
    FINDINGS,
    JsonOption,
    StoreOption,
    print_csv,
    print_json,
    print_table,
    printable,
    say,
    storable,
    warn,
)
from otel_effects.core.advice import State, assess
from otel_effects.core.explain import timestamp
from otel_effects.core.verdict import Reason, Verdict
from otel_effects.ledger import export
from otel_effects.ledger.serialize import in_listing
from otel_effects.store.filters import Filter
from otel_effects.store.selection import Selected, select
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
    def parse(typed: str) -> str:
        if (name := typed.strip().lower()) not in list(choices):
            raise typer.BadParameter(f"{printable(typed)} is not one of {', '.join(choices)}")
        return name

    option: typer.models.OptionInfo = typer.Option(
        parser=parse, metavar="NAME", help=f"Only these: one of {', '.join(choices)}."
    )
    return option


_Search = Annotated[
    str | None,
    typer.Option(
        metavar="TEXT",
        help="A kept argument's value, a provider's ref, a run or trace id, or the start of an id.",
    ),
]
_State = Annotated[str | None, _choice(State)]
_Verdict = Annotated[str | None, _choice(Verdict)]
_Reason = Annotated[str | None, _choice(Reason)]
_Error = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="Only those that need a person after this error."),
]
_Tool = Annotated[str | None, typer.Option(metavar="NAME", help="Only this tool's.")]
_Service = Annotated[str | None, typer.Option(metavar="NAME", help="Only this service's.")]
_Run = Annotated[str | None, typer.Option(metavar="ID", help="Only this run's.")]


class _Format(StrEnum):
    JSONL = "jsonl"
    CSV = "csv"


@app.command("list", epilog="Example: otel-effects ops list --state needs_human --json")
def list_operations(
    search: _Search = None,
    state: _State = None,
    verdict: _Verdict = None,
    reason: _Reason = None,
    error: _Error = None,
    tool: _Tool = None,
    service: _Service = None,
    run: _Run = None,
    limit: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help=f"By default {_TABLE_ROWS}, or all with --json."),
    ] = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """List operations, newest first. Exits with 1 if any that match needs a person."""
    wanted = Filter(
        search=search, state=state, verdict=verdict, reason=reason, error=error, tool=tool,
        service=service, run_id=run,
    )  # fmt: skip
    limit = limit or (None if as_json else _TABLE_ROWS)
    rows, matched, needing = [], 0, 0
    for record, assessment, _ in _selected(store, wanted, damaged=[]):
        matched += 1
        needing += assessment.state is State.NEEDS_HUMAN
        if limit and matched > limit:
            continue
        if as_json:
            print_json(in_listing(record, assessment))
        else:
            subject, history = record.subject, assessment.history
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


@app.command("export", epilog="Example: otel-effects ops export --format csv > operations.csv")
def export_operations(
    search: _Search = None,
    state: _State = None,
    verdict: _Verdict = None,
    reason: _Reason = None,
    error: _Error = None,
    tool: _Tool = None,
    service: _Service = None,
    run: _Run = None,
    output_format: Annotated[
        _Format,
        typer.Option(
            "--format",
            case_sensitive=False,
            metavar="jsonl|csv",
            help="A line for each operation, or a row for each record of evidence.",
        ),
    ] = _Format.JSONL,
    store: StoreOption = None,
) -> None:
    """Write operations with all their evidence and every act, newest first.

    Exits with 1 if a damaged operation had to be left out.
    """
    wanted = Filter(
        search=search, state=state, verdict=verdict, reason=reason, error=error, tool=tool,
        service=service, run_id=run,
    )  # fmt: skip
    damaged: list[str] = []
    operations = _selected(store, wanted, damaged)
    if output_format is _Format.CSV:
        print_csv(export.COLUMNS, chain.from_iterable(map(export.as_rows, operations)))
    else:
        for selected in operations:
            print_json(export.as_json(selected))
    if damaged:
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


def _selected(url: str | None, wanted: Filter, damaged: list[str]) -> Iterator[Selected]:
    """Warns of each operation that is left out, and adds its id to `damaged`."""

    def note(operation_id: str, error: Exception) -> None:
        warn(str(error))
        damaged.append(operation_id)

    typed = {name: value and storable(value) for name, value in asdict(wanted).items()}
    with closing(open_store(url, create=False)) as store:
        yield from select(store, Filter(**typed), system_clock(), note)
