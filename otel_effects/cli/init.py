"""`otel-effects init`."""

import io
import sqlite3
import sys
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from otel_effects.analysis.writers import Writers
from otel_effects.cli.output import BadUsage, JsonOption, StoreOption, print_json, say, warn
from otel_effects.cli.servers import HeaderOption, UrlOption, named_server
from otel_effects.cli.starter import starter_config
from otel_effects.cli.traces import FormatOption, TraceFiles
from otel_effects.contracts.contract import MAX_NAME
from otel_effects.lint.definitions import (
    Definition,
    KnownTool,
    definitions,
    known_tool,
    listed_tools,
    recorded_tools,
    suggest,
    traced_tools,
)
from otel_effects.store import combined
from otel_effects.store.url import open_store
from otel_effects.telemetry.span_data import SpanData

if TYPE_CHECKING:
    from otel_effects.proxy.server import Server

_Tool = TypeVar("_Tool", KnownTool, Definition)


def init(
    sources: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[FILE | -- COMMAND...]",
            help="Traces, a folder of them, or an MCP tools/list result; - is stdin. By default, "
            "the calls in the store. With --mcp, the command that starts the server.",
        ),
    ] = None,
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="FILE", help="Where to write; - is stdout.")
    ] = "otel-effects.yaml",
    mcp: Annotated[
        bool, typer.Option("--mcp", help="Ask an MCP server for its tools, to put it behind proxy.")
    ] = False,
    url: UrlOption = None,
    headers: HeaderOption = None,
    store: StoreOption = None,
    given_format: FormatOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write a commented starter config. With --json, only list what it would hold."""
    if mcp or url or headers:
        _init_proxy(named_server(sources, url, headers), output, as_json=as_json)
        return
    if sources and len(sources) > 1:
        raise BadUsage("init reads one file; for the command of an MCP server, add --mcp")
    traces = TraceFiles(given_format)
    tools = _declarable(*(_in_file(sources[0], traces) if sources else _in_store(store)))
    if as_json:
        for tool in tools:
            _describe(tool, *suggest(tool))
    elif _write(starter_config(tools), output):
        say(f"wrote {len(tools)} tool(s) to {output}; check it, and set OTEL_EFFECTS_CONFIG")
        say(
            "next: give each write a partial probe, try it with `otel-effects verify`, observe "
            "until `otel-effects readiness` says ready, and then switch on `mode: enforce`"
        )
    traces.exit_if_damaged()


def _init_proxy(server: "Server", output: str, *, as_json: bool) -> None:
    from otel_effects.cli.own_session import session_with
    from otel_effects.cli.proxy_starter import proxy_config, served_class

    with session_with(server) as session:
        listed = list(session.client.definitions.values())
    try:
        tools = _declarable(definitions(listed, warn), "the server")
    except ValueError as error:
        raise BadUsage(f"the server's tool list: {error}") from None
    if as_json:
        for tool in tools:
            _describe(known_tool(tool), *served_class(tool))
    elif _write(proxy_config(tools, server, None if output == "-" else Path(output)), output):
        say(f"wrote {len(tools)} tool(s) to {output}; its first lines say what to give the host")
        say(
            "next: check each GUESS, try it with `otel-effects verify`, observe until "
            "`otel-effects readiness` says ready, and then switch on `mode: enforce`"
        )


def _declarable(found: list[_Tool], label: str) -> list[_Tool]:
    tools = [tool for tool in found if _can_be_declared(tool.name)]
    if left_out := len(found) - len(tools):
        warn(f"{label}: left out {left_out} tool(s); a name is 1 to {MAX_NAME} characters of text")
    if not tools:
        raise BadUsage(f"{label}: found no tools")
    return tools


def _describe(tool: KnownTool, tool_class: str, why: str) -> None:
    print_json({"tool": tool.name, "class": tool_class, "why": why, "arguments": tool.arguments})


def _write(text: str, output: str) -> bool:
    """Returns whether it has gone to a file."""
    if output == "-":
        sys.stdout.write(text)
        return False
    try:
        with Path(output).open("x", encoding="utf-8") as target:
            target.write(text)
    except OSError as error:
        raise BadUsage(f"{output}: {error.strerror}; choose another with --output") from None
    return True


def _in_store(url: str | None) -> tuple[list[KnownTool], str]:
    with closing(open_store(url, create=False)) as store:
        return recorded_tools(combined.records(store)), "the store"


def _in_file(source: str, traces: TraceFiles) -> tuple[list[KnownTool], str]:
    with traces.or_list(source) as (opened, label):
        if isinstance(opened, io.BufferedReader):
            return listed_tools(opened, label, warn), label
        return _traced(opened, label), label


def _traced(spans: Iterable[SpanData], label: str) -> list[KnownTool]:
    try:
        with closing(Writers()) as writers:
            tools = traced_tools(map(writers.add, spans), label)
            methods = writers.methods()
    except sqlite3.OperationalError as error:
        raise BadUsage(f"cannot write scratch data: {error}; point TMPDIR at free space") from None
    for tool in tools:
        tool.http_method = methods.get(tool.name)
    return tools


def _can_be_declared(name: str) -> bool:
    """Rejects lone surrogates, which JSON allows and a YAML file cannot hold."""
    return 0 < len(name) <= MAX_NAME and name.encode(errors="replace").decode() == name
