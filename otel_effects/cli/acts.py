"""The `ops` commands with which a person acts on operations."""

import json
import sys
from contextlib import closing
from dataclasses import replace
from typing import Annotated

import typer

from otel_effects.cli.operation import IdArgument, find_operation, print_operation
from otel_effects.cli.output import (
    FINDINGS,
    BadUsage,
    JsonOption,
    StoreOption,
    print_json,
    print_line,
    say,
    storable,
    warn,
)
from otel_effects.core.advice import assess
from otel_effects.core.decisions import Choice, warning_for
from otel_effects.core.evidence import ActKind, ResolutionKind
from otel_effects.ledger.acts import (
    MAX_AT_ONCE,
    NeedsConfirming,
    Signature,
    record_act,
    record_acts,
)
from otel_effects.ledger.ledger import Ledger
from otel_effects.ledger.settings import Settings
from otel_effects.store.url import open_store
from otel_effects.telemetry.clock import system_clock

_Ids = Annotated[
    str,
    typer.Argument(
        metavar="ID",
        help="An operation id, or the start of one. - reads the lines of `ops list --json`, or one "
        "id a line, from stdin.",
    ),
]
_By = Annotated[str, typer.Option(metavar="NAME", help="Who has decided.")]
_Note = Annotated[str | None, typer.Option(metavar="TEXT", help="What they saw, or why.")]
_Yes = Annotated[bool, typer.Option("--yes", help="Go on in spite of a warning.")]


def resolve(
    operation: _Ids,
    ruling: Annotated[
        ResolutionKind,
        typer.Argument(
            case_sensitive=False,
            metavar="applied|not_applied|closed",
            help="not_applied lets the agent send it again; the others refuse further calls.",
        ),
    ],
    by: _By,
    note: _Note = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Record what a person found at the provider."""
    _act(operation, Choice(ruling), Signature(by=by, note=note), store, as_json=as_json)


def withdraw(
    operation: IdArgument,
    by: _By,
    note: _Note = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Take back the rulings, and whatever was allowed and is not yet used.

    A ruling on which a retry has relied stays, and the operation goes back to a person.
    """
    _act(operation, Choice(ActKind.WITHDRAW), Signature(by=by, note=note), store, as_json=as_json)


def probe(
    operation: _Ids,
    by: _By,
    note: _Note = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Have the agent, or `reconcile`, look at the provider again, also after the deadline."""
    signature = Signature(by=by, note=note)
    _act(operation, Choice(ActKind.PROBE_AGAIN), signature, store, as_json=as_json)


def allow_again(
    operation: IdArgument,
    by: _By,
    note: _Note = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Let the agent's next call go out as a new operation, whatever became of this one."""
    signature = Signature(by=by, note=note)
    _act(operation, Choice(ActKind.ALLOW_AGAIN), signature, store, as_json=as_json)


def approve(
    operation: IdArgument,
    by: _By,
    request: Annotated[
        str | None,
        typer.Option(
            metavar="HASH", help="The request's hash, or its start. Needed if there are several."
        ),
    ] = None,
    note: _Note = None,
    yes: _Yes = False,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Let one more dispatch of one request go out, though an earlier one may have applied."""
    choice = Choice(ActKind.APPROVE, request=request)
    _act(operation, choice, Signature(by=by, note=note, confirmed=yes), store, as_json=as_json)


def undo(
    operation: IdArgument,
    refs: Annotated[
        list[str],
        typer.Option("--ref", metavar="REF", help="An effect to take back. May be repeated."),
    ],
    by: _By,
    note: _Note = None,
    yes: _Yes = False,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Have the agent, or `reconcile`, run the tool's `compensate` for these effects."""
    choice = Choice(ActKind.UNDO, refs=tuple(ref.strip() for ref in refs))
    _act(operation, choice, Signature(by=by, note=note, confirmed=yes), store, as_json=as_json)


def _act(
    typed: str, choice: Choice, signature: Signature, url: str | None, *, as_json: bool
) -> None:
    with closing(open_store(url, create=False)) as store:
        ledger = Ledger(store, Settings.from_environment(), system_clock, emitter=None)
        if typed == "-":
            versions = {
                find_operation(store, named).subject.id if version is None else named: version
                for named, version in _listed_on_stdin().items()
            }
            return _act_on_many(ledger, versions, choice, signature, as_json=as_json)
        record, warning = find_operation(store, typed), None
        if isinstance(choice.kind, ResolutionKind):  # Scripts rule too, and cannot confirm.
            warning = warning_for(choice, assess(record.evidence, system_clock()))
            signature = replace(signature, confirmed=True)
        try:
            record, assessment = record_act(ledger, record.subject.id, choice, signature)
        except NeedsConfirming as objection:
            raise BadUsage(f"{objection}; pass --yes if that is meant") from None
    print_operation(record, assessment, as_json=as_json)
    if warning:
        warn(f"{warning}; `ops withdraw` takes the ruling back")
    return None


def _act_on_many(
    ledger: Ledger,
    versions: dict[str, str | None],
    choice: Choice,
    signature: Signature,
    *,
    as_json: bool,
) -> None:
    """Exits with 1 if an operation was skipped."""
    skipped = 0
    for operation_id, objection in record_acts(ledger, versions, choice, signature):
        skipped += objection is not None
        why = objection and str(objection)
        if isinstance(objection, NeedsConfirming):
            why = f"{why}; resolve it by its id if that is meant"
        if as_json:
            print_json({"operation_id": operation_id, "skipped": why})
        elif why:
            print_line(f"skipped {operation_id}: {why}")
    say(f"recorded for {len(versions) - skipped} operation(s); {skipped} skipped")
    if skipped:
        raise typer.Exit(FINDINGS)


def _listed_on_stdin() -> dict[str, str | None]:
    """Each operation, with the version of its evidence if the line gives one."""
    listed: dict[str, str | None] = {}
    for number, line in enumerate(sys.stdin, 1):
        if not (text := line.removeprefix("\N{BYTE ORDER MARK}").strip()):
            continue
        try:
            entry = json.loads(text) if text.startswith("{") else {"operation_id": text}
            listed[storable(str(entry["operation_id"]))] = entry.get("version")
        except (KeyError, RecursionError, ValueError):
            raise BadUsage(f"stdin:{number}: is neither an id nor from `ops list --json`") from None
        if len(listed) > MAX_AT_ONCE:
            raise BadUsage(f"stdin names more than {MAX_AT_ONCE} operations; list with --limit")
    return listed
