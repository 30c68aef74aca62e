"""`otel-effects readiness`."""

import io
import math
import statistics
from collections.abc import Iterator
from contextlib import closing
from typing import Annotated

import typer

from otel_effects.analysis.readiness.rehearsal import Motive
from otel_effects.analysis.readiness.review import Review, config_entries, review
from otel_effects.analysis.readiness.usage import Usage, usage_of
from otel_effects.cli.output import (
    FINDINGS,
    BadUsage,
    JsonOption,
    StoreOption,
    print_json,
    print_line,
    say,
    warn,
)
from otel_effects.cli.sources import AppOption, ConfigOption, declare_tools
from otel_effects.contracts.durations import seconds
from otel_effects.contracts.registry import declared_tools
from otel_effects.ledger.serialize import describe_probe
from otel_effects.ledger.settings import host_runs_are_on
from otel_effects.store import combined
from otel_effects.store.probes import all_probes
from otel_effects.store.url import open_store
from otel_effects.telemetry.clock import system_clock

MIN_WRITES = 10
_MOTIVES = {
    Motive.RETRY: "retries of a call that may have applied",
    Motive.REPLAY: "the same call at once after a success",
    Motive.DELIBERATE: "they look like deliberate repeats",
    Motive.CORRECTION: "corrections of a request that had no effect",
    Motive.UNHASHABLE: "their arguments cannot be hashed",
}


def readiness(
    app: AppOption = None,
    config: ConfigOption = None,
    tool: Annotated[str | None, typer.Option(metavar="NAME", help="Only this tool.")] = None,
    service: Annotated[str | None, typer.Option(metavar="NAME", help="Only this service.")] = None,
    min_writes: Annotated[
        int, typer.Option(min=1, metavar="N", help="The successful writes that a tool needs.")
    ] = MIN_WRITES,
    since: Annotated[
        str | None, typer.Option(metavar="DURATION", help="Only operations begun this recently.")
    ] = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Say from observed calls whether each tool is ready for enforce, and what to change.

    It only reads. Exits with 1 if a tool is not ready.
    """
    now = system_clock()
    earliest = -math.inf if since is None else now - _duration(since)
    loaded = declare_tools(app, config)
    host_runs = loaded.host_runs or host_runs_are_on()
    # A host's proxies share one ledger, and a proxy's config speaks only for its own server.
    service = service or loaded.proxy.service
    broad = {entry.narrows.tool for entry in loaded.tools.values() if entry.narrows}
    verbs = {name for name, entry in loaded.tools.items() if entry.narrows}
    unreachable = {*loaded.hide, *broad - verbs}
    for_proxy = bool(verbs) or "proxy" in loaded.model_fields_set
    declared = declared_tools() if app or config else {}
    contracts = {name: known.contract for name, known in declared.items()}
    with closing(open_store(store, create=False)) as opened:
        with opened.read() as session:
            probes = all_probes(session, warn)
        records = (
            record
            for record in combined.records(opened)
            if service in (None, record.subject.service)
            and all(evidence.start >= earliest for evidence in record.evidence)
        )
        seen = usage_of(records, probes, contracts, now)
    unseen = [
        Usage(service=service, tool=name, contract=contracts[name])
        for name in sorted(contracts.keys() - {usage.tool for usage in seen})
    ]
    reviews = [
        review(usage, min_writes=min_writes, host_runs=host_runs, for_proxy=for_proxy)
        for usage in (*seen, *unseen)
        if (usage.tool == tool if tool else usage.tool not in unreachable)
        and not (usage.contract and usage.contract.reads)
    ]

    if as_json:
        for found in reviews:
            print_json(_describe(found))
    elif reviews:
        _print_report(reviews)
    if not reviews:
        sought = (tool or "any tool") + (f" in {service}" if service else "")
        say(f"not ready: too little evidence; the store holds no write of {sought}")
    elif not declared:
        options = "--config" if all(found.is_proxied for found in reviews) else "--config or --app"
        say(f"note: give {options}, so that the contracts as they stand are checked too")
    if not reviews or not all(found.ready for found in reviews):
        raise typer.Exit(FINDINGS)


def _duration(since: str) -> float:
    try:
        return seconds(since)
    except ValueError as error:
        raise BadUsage(f"--since: {error}") from None


def _describe(found: Review) -> dict[str, object]:
    usage = found.usage
    return {
        "tool": usage.tool,
        "service": usage.service,
        "class": found.tool_class.value,
        "ready": found.ready,
        "reasons": found.reasons,
        "notes": found.notes,
        "operations": usage.operations,
        "calls": usage.calls + usage.undeclared_calls,
        "calls_without_run": usage.calls_without_run,
        "calls_with_another_key": usage.rekeyed,
        "would_refuse": [
            {"error": code, "looks_like": motive, "calls": same.calls, "example": same.example}
            for (code, motive, _), same in usage.would_refuse.items()
        ],
        "settle": found.terms.settle,
        "lag": found.lag,
        "probes": [describe_probe(probe) for probe in usage.probes],
        "config": _config_text([found]),
    }


def _print_report(reviews: list[Review]) -> None:
    for found in reviews:
        usage = found.usage
        place = f" in {usage.service}" if usage.service else ""
        verdict, style = ("ready", "bold green") if found.ready else ("not ready", "bold red")
        print_line(f"{usage.tool} ({found.tool_class}){place}: {verdict}", style)
        for label, text in _facts(found):
            print_line(f"  {label + ':':<14}{text}")
        print_line()
    waiting = [found.usage.tool for found in reviews if not found.ready]
    print_line(f"Not ready: {', '.join(waiting)}." if waiting else "Ready to enforce.", "bold")
    if text := _config_text(reviews):
        print_line()
        print_line("# Lines to change in the config. Keep each tool's other options.")
        if not all(found.is_proxied for found in reviews):
            print_line(
                "# If a tool has @effect, pass them to that: an entry can replace its contract."
            )
        for line in text.splitlines():
            print_line(line)


def _facts(found: Review) -> Iterator[tuple[str, str]]:
    usage = found.usage
    if usage.operations:
        no_run = f", {usage.calls_without_run} with no run" * bool(usage.calls_without_run)
        yield "seen", f"{usage.operations} operation(s), {usage.calls} call(s){no_run}"
    for (code, motive, _), same in usage.would_refuse.items():
        example = f"as in operation {same.example[:12]}"
        yield "would refuse", f"{same.calls} call(s) as {code}: {_MOTIVES[motive]}, {example}"
    if usage.rekeyed:
        yield "would change", f"{usage.rekeyed} retry call(s) would keep the first call's key"
    if usage.probes:
        hits, misses = sum(p.found for p in usage.probes), sum(p.missed for p in usage.probes)
        yield "probe", f"found {hits} acknowledged write(s), and missed {misses}"
    if delays := [delay.at_most for probe in usage.probes for delay in probe.delays]:
        settle = "unset" if found.terms.settle is None else f"{found.terms.settle:g} s"
        median, longest = statistics.median(delays), max(delays)
        seen = f"half the effects were seen within {median:g} s, and all within {longest:g} s"
        yield "delays", f"{seen}; settle is {settle}, and lag {found.lag:g} s"
    yield from (("because", reason) for reason in found.reasons)
    yield from (("note", note) for note in found.notes)


def _config_text(reviews: list[Review]) -> str:
    from ruamel.yaml import YAML  # Slow to import, and most commands do not need it.

    document: dict[str, object] = {}
    if any(found.needs_host_runs for found in reviews):
        document["host_runs"] = True
    if tools := config_entries(reviews):
        document["tools"] = tools
    if not document:
        return ""
    YAML().dump(document, text := io.StringIO())
    return text.getvalue()
