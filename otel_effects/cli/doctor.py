"""`otel-effects doctor`."""

import importlib
import os
import re
import sqlite3
import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing, suppress
from typing import Literal, NamedTuple

import typer

from otel_effects.cli.output import FINDINGS, JsonOption, StoreOption, print_json, print_table
from otel_effects.cli.sources import AppOption, ConfigOption, declare_tools, module_name
from otel_effects.config.loader import Config
from otel_effects.contracts.contract import Contract
from otel_effects.contracts.registry import declared_tools
from otel_effects.core.evidence import Authority, ToolClass
from otel_effects.instrumentation import unhooked
from otel_effects.instrumentation.adapters.known import ADAPTERS
from otel_effects.instrumentation.definitions.known import DEFINITIONS
from otel_effects.instrumentation.hooks import Adapter, locate
from otel_effects.ledger.settings import Settings
from otel_effects.store.errors import StoreError, StoreMissing
from otel_effects.store.migrations import is_current, stored_version
from otel_effects.store.sqlite import SqliteStore
from otel_effects.store.sqlite_versions import require_sqlite_for, wal_reset_warning
from otel_effects.store.url import open_store
from otel_effects.telemetry.attributes import UNKNOWN_SERVICE
from otel_effects.telemetry.emitter import Emitter
from otel_effects.testing.tool_lookup import is_only_a_function

_MIGRATION = (
    "this release's first write migrates it, and shuts out older processes; see docs/upgrading.md"
)


class Check(NamedTuple):
    area: str
    name: str
    status: Literal["ok", "absent", "warning", "error"]
    detail: str


def doctor(
    app: AppOption = None,
    config: ConfigOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Say what is hooked, where data goes, and what the declared tools lack.

    Run it in the agent's environment. Exits with 1 if something is broken.
    """
    Settings.from_environment()
    declared = declare_tools(app, config)
    own = {name for name, tool in declared_tools().items() if not tool.from_config}
    others = dict(unhooked.installed())
    adapters = ADAPTERS if declared.policy.is_empty else (*ADAPTERS, *DEFINITIONS)
    checks = [
        *(_framework(adapter, declared) for adapter in adapters),
        *(_unhooked(name, version) for name, version in others.items()),
        *_settings(declared),
        _ledger(store),
        *_sqlite(store),
        _config(declared),
        *(
            _tool(tool.contract, None if name in own else _out_of_reach(name, app or (), others))
            for name, tool in declared_tools().items()
        ),
    ]
    if as_json:
        for check in checks:
            print_json(check._asdict())
    else:
        print_table(Check._fields, checks)
    if any(check.status == "error" for check in checks):
        raise typer.Exit(FINDINGS)


def _framework(adapter: Adapter, config: Config) -> Check:
    version = adapter.version()
    if version is None:
        return Check("framework", adapter.name, "absent", "not installed")
    # The guard's hooks come first, so that a warning does not hide an error.
    for hook in sorted(adapter.hooks(version), key=lambda hook: hook.for_probes):
        if hook.for_probes and not config.probing_tools:
            continue
        try:
            locate(importlib.import_module(hook.module), hook)
        except Exception as error:  # noqa: BLE001  Importing a framework can fail in any way.
            detail = f"{version}: cannot hook {hook.module}:{hook.target} ({type(error).__name__})"
            still_guards = adapter.shows_limits or hook.for_probes
            return Check("framework", adapter.name, "warning" if still_guards else "error", detail)
    return Check("framework", adapter.name, "ok", f"{version}: hooked once instrumented")


def _unhooked(name: str, version: str) -> Check:
    detail = f"{version}: no adapter, so its tools are not guarded; {unhooked.ADVICE}"
    return Check("framework", name, "warning", detail)


def _out_of_reach(tool: str, app: Iterable[str], others: Collection[str]) -> str | None:
    """Why no hook may see a tool that only the config declares. `others` have no adapter."""
    if not (installed := [adapter.name for adapter in ADAPTERS if adapter.version()]):
        return (
            "no hook can reach it, since no supported framework is installed; it needs @effect, "
            "the proxy or your own adapter"
        )
    modules = [sys.modules[module_name(given)] for given in app]
    # An agent framework may be handed a plain function at any time. Many packages bring only MCP.
    has_only_mcp = all("mcp" in name for name in installed)
    if (others or has_only_mcp) and is_only_a_function(tool, modules):
        callers = " or ".join(others) or "your own code"
        return f"no hook can reach it when {callers} calls it; declare it with @effect"
    return None


def _settings(config: Config) -> Iterator[Check]:
    env = os.environ.get
    disabled = env("OTEL_PYTHON_DISABLED_INSTRUMENTATIONS", "").split(",")
    if {name.strip() for name in disabled} & {"otel_effects", "*"}:
        detail = "OTEL_PYTHON_DISABLED_INSTRUMENTATIONS switches it off"
        yield Check("framework", "instrumentor", "error", detail)

    service = config.proxy.service or Emitter().service_name()
    if service == UNKNOWN_SERVICE:
        detail = "set OTEL_SERVICE_NAME before enforcing: it is part of every operation id"
        yield Check("telemetry", "service", "warning", detail)
    else:
        yield Check("telemetry", "service", "ok", service)

    exporter = env("OTEL_TRACES_EXPORTER") or "otlp"
    if env("OTEL_SDK_DISABLED", "").lower() == "true" or exporter == "none":
        yield Check("telemetry", "exporter", "warning", "none: verdicts are only in the ledger")
    elif "otlp" in exporter:
        endpoint = env("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") or env("OTEL_EXPORTER_OTLP_ENDPOINT")
        shown = re.sub(r"(?<=//)[^/]*@|\?.*", "", endpoint) if endpoint else "localhost (default)"
        yield Check("telemetry", "exporter", "ok", f"{exporter} to {shown}; not contacted")
    else:
        yield Check("telemetry", "exporter", "ok", exporter)


def _ledger(url: str | None) -> Check:
    try:
        with closing(open_store(url, create=False)) as store:
            with store.read() as session:
                version = stored_version(session)
            if not is_current(version):  # Trying a write would migrate it.
                detail = f"{store.location} has format {version}; {_MIGRATION}"
                return Check("ledger", "store", "warning", detail)
            with store.write():
                return Check("ledger", "store", "ok", store.location)
    except StoreMissing as missing:
        return Check("ledger", "store", "ok", f"{missing.location}, to be made at the first write")
    except StoreError as error:
        return Check("ledger", "store", "error", str(error))


def _sqlite(url: str | None) -> Iterator[Check]:
    with suppress(StoreError):  # The check of the store reports a wrong URL.
        if isinstance(open_store(url, create=False), SqliteStore):
            yield Check("library", "sqlite", *_sqlite_status())


def _sqlite_status() -> tuple[Literal["ok", "warning"], str]:
    warnings = [warning] if (warning := wal_reset_warning()) else []
    try:
        require_sqlite_for("the processor")
    except StoreError as error:
        warnings.append(str(error))
    return ("warning", "; ".join(warnings)) if warnings else ("ok", sqlite3.sqlite_version)


def _config(config: Config) -> Check:
    if config.path is None:
        return Check("config", "file", "absent", "none is set")
    if not config.contracts:
        return Check("config", "file", "warning", f"{config.path}: declares no tools")
    return Check("config", "file", "ok", str(config.path))


def _tool(contract: Contract, out_of_reach: str | None) -> Check:
    summary = f"{contract.tool_class}, {contract.mode}"
    gaps = [out_of_reach] if out_of_reach else []
    if contract.tool_class is ToolClass.READ:
        return Check("tool", contract.name, "warning" if gaps else "ok", "; ".join(["read", *gaps]))
    if contract.probe is None:
        gaps.append("no probe, so an unknown outcome goes to a person")
    elif contract.probe.authority is not Authority.AUTHORITATIVE:
        gaps.append(f"a {contract.probe.authority} probe cannot verify an absence")
    if contract.settle is None:
        gaps.append("no settle, so finding nothing proves nothing")
    return Check("tool", contract.name, "warning" if gaps else "ok", "; ".join([summary, *gaps]))
