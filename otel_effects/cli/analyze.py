"""`otel-effects analyze`."""

import sqlite3
import time
from contextlib import ExitStack
from typing import Annotated

import typer

from otel_effects.analysis.analyzer import Analyzer
from otel_effects.analysis.contents import Contents
from otel_effects.cli.output import FINDINGS, BadUsage, JsonOption, print_json, say, warn
from otel_effects.cli.report import Report
from otel_effects.cli.results import Results, open_results
from otel_effects.cli.sources import ConfigOption
from otel_effects.cli.traces import FormatOption, TraceFiles
from otel_effects.config.loader import Config, read_config
from otel_effects.core.advice import State
from otel_effects.core.evidence import ToolClass
from otel_effects.core.explain import describe
from otel_effects.core.patterns.findings import describe_finding
from otel_effects.ledger.settings import Settings
from otel_effects.telemetry.clock import system_clock
from otel_effects.telemetry.third_party.spans import HOW_TO_CAPTURE

_PROGRESS_INTERVAL = 5.0
_MAX_DESCRIBED = 5


def analyze(
    files: Annotated[
        list[str],
        typer.Argument(metavar="FILE...", help="Trace files, or folders of them; - is stdin."),
    ],
    config: ConfigOption = None,
    given_format: FormatOption = None,
    # OTEL_EFFECTS_STORE is not read, because it names a ledger.
    store: Annotated[
        str | None,
        typer.Option(metavar="URL", help="Keep the result for serve, in a store of its own."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Give verdicts and findings from trace files, ours or other instrumentations'."""
    given = read_config(config) if config else Config()
    secret = Settings.from_environment().hash_key
    traces, report = TraceFiles(given_format), Report()
    try:
        with ExitStack() as stack:
            results = None if store is None else stack.enter_context(open_results(store))
            analyzer = Analyzer(given.contracts, secret, warn, given.patterns)
            stack.callback(analyzer.close)
            _read(files, traces, analyzer)
            needs_human = _judge(analyzer, report, results, as_json=as_json)
            if results and not report.is_empty:  # A wrong file must not erase the last result.
                results.finish()
            writers = analyzer.undeclared_writers()
    except sqlite3.OperationalError as error:
        raise BadUsage(f"cannot write scratch data: {error}; point TMPDIR at free space") from None

    if not as_json:
        report.print()
    if writers:
        listed = ", ".join(f"{tool} ({method})" for tool, method in writers.items())
        say(f"note: by their HTTP requests, these undeclared tools seem to write: {listed}.")
    _print_warnings(analyzer)
    if results and not report.is_empty:
        say("kept the result; to see it, run `otel-effects serve` with the same --store")
    traces.exit_if_damaged()
    if needs_human:
        raise typer.Exit(FINDINGS)


def _read(files: list[str], traces: TraceFiles, analyzer: Analyzer) -> None:
    progress, without_calls = _Progress(), 0
    for name in files:
        contents, has_calls, damaged = Contents(), False, traces.damaged
        for label, found in traces.spans(name):
            has_calls |= analyzer.add(found.span, label, found.place)
            if not has_calls:
                contents.add(found)
            progress.show("read", analyzer.spans, "spans")
        if not has_calls and (contents.spans or traces.damaged == damaged):
            without_calls += 1
            if without_calls <= _MAX_DESCRIBED:
                held = f" of {name}. {contents.describe()}" if contents.spans or files[1:] else ""
                warn(f"found no tool calls in {contents.spans} span(s){held.rstrip()}")
    if without_calls > _MAX_DESCRIBED:
        warn(f"found no tool calls in {without_calls - _MAX_DESCRIBED} more file(s)")
    for operation_id in traces.incomplete:
        analyzer.add_gap(operation_id, system_clock())


def _judge(analyzer: Analyzer, report: Report, results: Results | None, *, as_json: bool) -> bool:
    """Returns whether anything needs a person."""
    progress, needs_human = _Progress(), False
    for count, found in enumerate(analyzer.operations(system_clock())):
        progress.show("judged", count, "operations")
        report.add(found)
        if found.subject.tool_class is ToolClass.READ:
            continue
        needs_human |= found.assessment.state is State.NEEDS_HUMAN
        if results:
            results.add_operation(
                found.subject, found.assessment.history, found.runs, found.callers
            )
        if as_json:
            description = describe(found.subject, found.assessment)
            print_json(description | {"arguments_captured": found.arguments_captured})
    for count, finding in enumerate(analyzer.findings()):
        progress.show("made", count, "findings")
        report.add_finding(finding)
        needs_human |= finding.latest.declared
        if results:
            results.add_finding(finding)
        if as_json:
            print_json(describe_finding(finding))
    return needs_human


def _print_warnings(analyzer: Analyzer) -> None:
    for cause, (count, first) in analyzer.malformed.items():
        warn(f"{first}: ignored {count} malformed span(s): {cause}")
    for producer, count in analyzer.uncaptured.items():
        say(
            f"note: the arguments of {count} call(s) were not captured, so no retry among them "
            f"can be recognised. To capture arguments: {HOW_TO_CAPTURE[producer]}."
        )


class _Progress:
    def __init__(self) -> None:
        self._next = time.monotonic() + _PROGRESS_INTERVAL

    def show(self, verb: str, count: int, noun: str) -> None:
        if time.monotonic() >= self._next:
            self._next = time.monotonic() + _PROGRESS_INTERVAL
            say(f"{verb} {count:,} {noun}")
