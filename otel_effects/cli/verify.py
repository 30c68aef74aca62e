"""`otel-effects verify`."""

import json
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import asdict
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
)
from otel_effects.cli.servers import CommandArgument, HeaderOption, UrlOption, named_server
from otel_effects.cli.sources import AppOption, ConfigOption, declare_tools, module_name
from otel_effects.contracts.durations import seconds
from otel_effects.policy.mandates import Principal
from otel_effects.testing.trial import DEFAULT_TIMEOUT, Trial
from otel_effects.testing.trial_report import Report, Status
from otel_effects.testing.verification import prepare_trial

EXAMPLE = """Example: otel-effects verify charge --app billing.tools --arguments '{"id": "A1"}'"""
_INTERRUPTED = 130


def verify(
    tool: Annotated[str, typer.Argument(metavar="TOOL", help="The tool's name.")],
    arguments: Annotated[str, typer.Option(metavar="JSON", help="The call's arguments.")],
    command: CommandArgument = None,
    app: AppOption = None,
    config: ConfigOption = None,
    mcp: Annotated[
        bool,
        typer.Option("--mcp", help="The tool is an MCP server's. COMMAND or --url implies it."),
    ] = False,
    url: UrlOption = None,
    headers: HeaderOption = None,
    tenant: Annotated[
        str | None, typer.Option(metavar="NAME", help="The operation's tenant.")
    ] = None,
    principal: Annotated[
        str | None, typer.Option(metavar="JSON", help='The caller, as in {"id": "u1"}.')
    ] = None,
    timeout: Annotated[
        str, typer.Option(metavar="DURATION", help="How long to look on after settle and lag.")
    ] = f"{DEFAULT_TIMEOUT:g}s",
    yes: Annotated[bool, typer.Option("--yes", help="Make the writes without asking.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Try a tool's contract against its provider's sandbox. This makes real writes.

    Exits with 1 if the contract is false, or could not be checked.
    """
    values, caller = _json_object("--arguments", arguments), _principal(principal)
    if mcp or command or url or headers:
        if app:
            raise BadUsage("--app is for a tool in Python; an MCP server's needs only --config")
        from otel_effects.cli.own_session import session_with
        from otel_effects.cli.server_trial import contract_in, trial_on_server

        server, loaded = named_server(command, url, headers), declare_tools(None, config)
        contract, limit = contract_in(loaded, tool), _seconds(timeout)
        with session_with(server) as session:
            trial = trial_on_server(
                session, loaded, contract, values, tenant=tenant, principal=caller, timeout=limit
            )
            verb = loaded.tools[tool].narrows
            name = f"{verb.tool} (as {tool})" if verb else tool
            _run(trial, f"the server's {name}", "server", agreed=yes, as_json=as_json)
        return

    declare_tools(app, config)
    modules = [sys.modules[module_name(module)] for module in app or ()]
    with redirect_stdout(sys.stderr):  # A tool that prints would corrupt `--json`.
        found, trial = prepare_trial(
            tool, values, modules, config, tenant=tenant, principal=caller, timeout=timeout
        )
    name = f"{found.function.__module__}.{getattr(found.function, '__qualname__', tool)}"
    _run(trial, name, "app", agreed=yes, as_json=as_json)


def _run(trial: Trial, name: str, owner: str, *, agreed: bool, as_json: bool) -> None:
    """`owner` is the one whose credentials the calls of `name` use."""
    if trial.most_calls:
        _ask(trial, name, owner, agreed=agreed)
    try:
        with redirect_stdout(sys.stderr), _terminating_like_ctrl_c():
            trial.run(say)
    except KeyboardInterrupt:
        say("interrupted")
        raise typer.Exit(_INTERRUPTED) from None
    finally:
        _print(trial.report, as_json=as_json)
    if trial.report.status is not Status.PASSED:
        raise typer.Exit(FINDINGS)


def _seconds(timeout: str) -> float:
    try:
        return seconds(timeout)
    except ValueError as error:
        raise BadUsage(f"--timeout: {error}") from None


def _json_object(option: str, text: str) -> dict[str, Any]:
    try:
        value = json.loads(text.removeprefix("\N{BYTE ORDER MARK}"))
    except (RecursionError, ValueError) as error:
        raise BadUsage(f"{option}: not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise BadUsage(f'{option}: must be a JSON object, as in {{"id": "A1"}}')
    return value


def _principal(text: str | None) -> Principal | None:
    try:
        return None if text is None else Principal(**_json_object("--principal", text))
    except (TypeError, ValueError) as error:
        raise BadUsage(f"--principal: takes id, role, resources and tenant: {error}") from None


def _ask(trial: Trial, name: str, owner: str, *, agreed: bool) -> None:
    if not (agreed or (sys.stdin and sys.stdin.isatty())):
        raise BadUsage("verify makes real writes, and has no terminal to ask on; pass --yes")
    say(
        f"This calls {name} {'once' if trial.most_calls == 1 else 'twice'}, with the {owner}'s own "
        "credentials. The writes are real and are not undone, so use the provider's sandbox."
    )
    if trial.bound >= 1:
        say(f"It takes at least {trial.bound:g} s, which is the contract's settle and lag.")
    if not agreed:
        sys.stderr.write("Go on? [y/N] ")
        sys.stderr.flush()
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise BadUsage("not agreed to, so nothing was written")


@contextmanager
def _terminating_like_ctrl_c() -> Iterator[None]:
    """A CI job that is cancelled gets SIGTERM, and must still name what it has written."""
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


def _print(report: Report, *, as_json: bool) -> None:
    if as_json:
        print_json({"tool": report.tool, "status": report.status} | asdict(report))
        return
    rows = ((name, check.status, check.detail) for name, check in report.checks.items())
    print_table(("check", "status", "detail"), rows)
    print_line(report.conclusion)
    print_line(report.leftovers)
