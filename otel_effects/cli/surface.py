"""`otel-effects surface`: check what a set of tools lets an agent do."""

import io
import json
import os
import re
import sys
from collections import Counter
from dataclasses import asdict, dataclass, field
from typing import Annotated, Any

import typer

from otel_effects.cli.output import (
    FINDINGS,
    BadUsage,
    JsonOption,
    print_json,
    print_line,
    print_table,
    say,
    warn,
)
from otel_effects.cli.sources import ConfigOption
from otel_effects.cli.traces import TraceFiles
from otel_effects.config.loader import Config, read_config
from otel_effects.contracts.validation import suggestion
from otel_effects.lint import imported, live, rules
from otel_effects.lint.definitions import read_json
from otel_effects.lint.diff import Impact, has_new_version
from otel_effects.lint.diff import diff as changes_between
from otel_effects.lint.errors import BadSource, TooComplex
from otel_effects.lint.findings import Finding, Severity
from otel_effects.lint.manifest import Manifest, parse
from otel_effects.lint.schema import some
from otel_effects.lint.traced import recorded_definitions

app = typer.Typer(
    help="Lint, compare and export tool definitions.",
    epilog="Example: otel-effects surface lint tools.json",
)

_TIMEOUT = 30.0
_SOURCES = (
    "A JSON file or traces, - for stdin, an MCP server's URL, or a Surface as module:name or "
    "file.py:name."
)
_Source = Annotated[str | None, typer.Argument(metavar="[SOURCE]", help=_SOURCES)]
_Stdio = Annotated[
    str | None,
    typer.Option(metavar="COMMAND", help="Start this MCP server, in place of the last source."),
]
_Headers = Annotated[
    list[str] | None,
    typer.Option("--header", metavar="'NAME: VALUE'", help="Send it to a URL. May be repeated."),
]
_Timeout = Annotated[
    float,
    typer.Option(min=0, max=86400, metavar="SECONDS", help="For a server or an import to answer."),
]


@app.command(epilog="Example: otel-effects surface lint tools.json --disable no-rate-limit")
def lint(
    source: _Source = None,
    disable: Annotated[
        list[str] | None,
        typer.Option(metavar="RULE", help=f"May be repeated. Rules: {', '.join(rules.RULES)}."),
    ] = None,
    config: ConfigOption = None,
    stdio: _Stdio = None,
    headers: _Headers = None,
    timeout: _Timeout = _TIMEOUT,
    as_json: JsonOption = False,
) -> None:
    """Find tools that let an agent do too much. Exits with 1 on an error."""
    disabled = {_rule(name) for names in disable or () for name in names.split(",")}
    origin = _Origin(source, stdio, headers, timeout)
    manifest = origin.read(read_config(config) if config else None)
    if not manifest.tools:
        raise BadUsage(f"{origin.label}: lists no tools")
    if built_in := [tool.name for tool in manifest.tools if tool.definition.built_in]:
        warn(f"{origin.label}: not checked, because they have no schema: {some(built_in)}")
    try:
        findings = rules.lint(manifest, disabled)
    except TooComplex as error:
        raise BadUsage(f"{origin.label}: {error}") from None
    counts = Counter(finding.severity for finding in findings)
    if as_json:
        for finding in findings:
            print_json(asdict(finding))
    else:
        _print_findings(findings)
        say(f"{len(manifest.tools)} tool(s): " + ", ".join(f"{counts[s]} {s}" for s in Severity))
    origin.traces.exit_if_damaged()
    if counts[Severity.ERROR]:
        raise typer.Exit(FINDINGS)


@app.command(epilog="Example: otel-effects surface diff released.json desk.tools:surface")
def diff(
    old: Annotated[str, typer.Argument(metavar="OLD", help=_SOURCES)],
    new: Annotated[str | None, typer.Argument(metavar="[NEW]", help="Likewise.")] = None,
    stdio: _Stdio = None,
    headers: _Headers = None,
    timeout: _Timeout = _TIMEOUT,
    as_json: JsonOption = False,
) -> None:
    """List changes. Exits with 1 if one breaks callers or widens reach with no new version."""
    if old == new == "-":
        raise BadUsage("only one of OLD and NEW can be stdin")
    origins = _Origin(old, None, headers, timeout), _Origin(new, stdio, headers, timeout)
    before, after = (origin.read() for origin in origins)
    for origin, side, other in zip(origins, (before, after), (after, before), strict=True):
        if twice := [name for name, n in Counter(t.name for t in side.tools).items() if n > 1]:
            raise BadUsage(
                f"{origin.label}: several tools are named {twice[0]}; rename all but one"
            )
        if side.header.mandates is None and other.header.mandates:
            warn(f"{origin.label}: does not state mandates, so they were not compared")
    try:
        changes = changes_between(before, after)
    except TooComplex as error:
        raise BadUsage(str(error)) from None
    counts = Counter(change.impact for change in changes)
    versioned = has_new_version(before, after)
    if as_json:
        for change in changes:
            print_json(asdict(change))
    else:
        if changes:
            rows = (asdict(change).values() for change in changes)
            print_table(("impact", "change", "tool", "detail"), rows)
        say(f"{len(changes)} change(s): " + ", ".join(f"{counts[i]} {i}" for i in Impact))
    for origin in origins:
        origin.traces.exit_if_damaged()
    if counts[Impact.BREAKS] or counts[Impact.WIDENS]:
        was, now = (side.header.version or "none" for side in (before, after))
        if not versioned:
            say(f"these changes need a new version; it was {was} and is {now}")
            raise typer.Exit(FINDINGS)
        say(f"accepted, as the version went from {was} to {now}")


@app.command(epilog="Example: otel-effects surface export desk.tools:surface > released.json")
def export(
    source: _Source = None,
    stdio: _Stdio = None,
    headers: _Headers = None,
    timeout: _Timeout = _TIMEOUT,
    as_json: JsonOption = False,
) -> None:
    """Print the JSON to keep for a later diff."""
    origin = _Origin(source, stdio, headers, timeout)
    sys.stdout.write(json.dumps(origin.read().to_json(), indent=None if as_json else 2) + "\n")
    origin.traces.exit_if_damaged()


@dataclass(frozen=True)
class _Origin:
    source: str | None
    command: str | None
    headers: list[str] | None
    timeout: float
    traces: TraceFiles = field(default_factory=TraceFiles)

    def __post_init__(self) -> None:
        if (self.source is None) == (self.command is None):
            raise BadUsage("give either a source or --stdio COMMAND (see --help)")

    @property
    def label(self) -> str:
        """The source's name for messages, without the parts that may hold a token."""
        if self.source is None:
            return "--stdio"
        if self._is_url:
            return re.sub(r"(?<=//)[^/]*@|[?#].*", "", self.source)
        return "stdin" if self.source == "-" else self.source

    @property
    def _is_url(self) -> bool:
        return (self.source or "").lower().startswith(("http://", "https://"))

    def read(self, config: Config | None = None) -> Manifest:
        try:
            return parse(self._document(), lambda text: warn(f"{self.label}: {text}"), config)
        except BadSource as error:
            raise BadUsage(str(error)) from None
        except ValueError as error:
            raise BadUsage(f"{self.label}: is no tool list: {error}") from None

    def _document(self) -> Any:
        if self.source is None:
            return live.from_command(self.command or "", self.label, self.timeout)
        if self._is_url:
            headers = dict(map(_header, self.headers or ()))
            return live.from_url(self.source, self.label, headers, self.timeout)
        if imported.REFERENCE.fullmatch(self.source) and not os.path.lexists(self.source):
            return imported.from_reference(self.source, self.timeout)
        if self.source.endswith(".py"):
            raise BadUsage(f"{self.source}: name the Surface in it, as in {self.source}:surface")
        with self.traces.or_list(self.source) as (opened, label):
            if isinstance(opened, io.BufferedReader):
                return read_json(opened)
            return recorded_definitions(opened, label, warn)


def _header(text: str) -> tuple[str, str]:
    if not (found := re.fullmatch(r"([\w-]+):([ -~]*)", text.strip(), re.ASCII)):
        raise BadUsage("--header must be written 'NAME: VALUE', in ASCII")
    return found[1], found[2].strip()


def _rule(typed: str) -> str:
    name = typed.strip().lower().replace("_", "-")
    if name not in rules.RULES:
        raise BadUsage(f"--disable {typed}: no such rule; {suggestion(name, rules.RULES)}")
    return name


def _print_findings(findings: list[Finding]) -> None:
    """Tools with the same fault share a row, so that a common warning does not hide the errors."""
    if not findings:
        return
    rows: dict[tuple[str, str, str], list[str]] = {}
    for finding in findings:
        rows.setdefault((finding.severity, finding.rule, finding.reason), []).append(finding.tool)
    print_table(
        ("severity", "rule", "tools", "reason"),
        ((level, rule, some(tools, 3), reason) for (level, rule, reason), tools in rows.items()),
    )
    print_line()
    for rule, fix in dict.fromkeys((finding.rule, finding.fix) for finding in findings):
        print_line(f"{rule}: {fix}")
    if any(len(tools) > 3 for tools in rows.values()):
        print_line("--json names every tool.")
