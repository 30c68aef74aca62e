"""`check_contract`, and the setting up of a trial that it shares with `otel-effects verify`."""

import asyncio
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from otel_effects.config.loader import read_config
from otel_effects.contracts.durations import Duration, seconds
from otel_effects.contracts.errors import ContractError
from otel_effects.contracts.registry import Tool
from otel_effects.instrumentation import catalog
from otel_effects.instrumentation.instrumentor import catalog_of
from otel_effects.policy.mandates import Principal
from otel_effects.runtime.names import Name, name_text
from otel_effects.runtime.workers import running_loop
from otel_effects.testing.tool_lookup import find_probing_function, find_tool
from otel_effects.testing.trial import DEFAULT_TIMEOUT, Trial
from otel_effects.testing.trial_report import Report, Status


def check_contract(
    tool: object,
    arguments: Mapping[str, Any],
    *,
    app: ModuleType | None = None,
    config: str | os.PathLike[str] | None = None,
    tenant: Name | None = None,
    principal: Principal | None = None,
    timeout: Duration = DEFAULT_TIMEOUT,
    loop: asyncio.AbstractEventLoop | None = None,
) -> Report:
    """Assert that a tool's contract holds against its provider. This makes real writes.

    Inside a `Sandbox` it waits on the fake clock. Returns what each check has shown.

    Args:
        tool: The tool's function, its name, or a framework's tool.
        arguments: For the call, by name.
        app: The module in which to find a tool that is given by name, and has no `@effect`. A
            probe that is another tool is looked for there too, or else in the tool's own module.
        config: The YAML file with the contract. By default, that of `instrument()`, or else
            `OTEL_EFFECTS_CONFIG`.
        tenant: The operation's tenant.
        principal: What `current_principal()` gives the tool.
        timeout: How long to keep looking for the effect once `settle` and `lag` have passed.
        loop: A running loop to which the tool's async client belongs. By default, a new one.

    Raises:
        AssertionError: If the contract is false, or could not be checked.
        ContractError: If the tool cannot be found, or does not take these arguments.
    """
    __tracebackhide__ = True  # pytest then shows the caller's line.
    if loop and (loop is running_loop() or not loop.is_running()):
        raise ContractError("loop: must be free to run; call check_contract with asyncio.to_thread")
    _, trial = prepare_trial(
        tool,
        arguments,
        [app] if app else [],
        config,
        tenant=tenant,
        principal=principal,
        timeout=timeout,
        loop=loop,
    )
    try:
        report = trial.run()
    except BaseException as error:
        error.add_note(trial.report.leftovers)
        raise
    if report.status is not Status.PASSED:
        raise AssertionError(str(report))
    return report


def prepare_trial(
    given: object,
    arguments: Mapping[str, Any],
    modules: Iterable[ModuleType],
    config: str | os.PathLike[str] | None,
    *,
    tenant: Name | None,
    principal: Principal | None,
    timeout: Duration,
    loop: asyncio.AbstractEventLoop | None = None,
) -> tuple[Tool, Trial]:
    """Sends nothing. Raises `ContractError`."""
    declared = catalog.current
    if path := config or (None if declared.path else os.environ.get("OTEL_EFFECTS_CONFIG")):
        declared = catalog_of(read_config(Path(path)))
    modules = list(modules)
    tool = find_tool(given, modules, declared)
    probing = find_probing_function(tool, modules, declared)
    if principal is None and isinstance(declared.principal_source, Principal):
        principal = declared.principal_source
    if tenant is None and declared.tenant_is_argument and declared.tenant_source:
        tenant = arguments.get(declared.tenant_source[1])
    try:
        tenant = None if tenant is None else name_text("tenant", tenant)
    except (TypeError, ValueError) as error:
        raise ContractError(str(error)) from None
    try:
        timeout = seconds(timeout)
    except ValueError as error:
        raise ContractError(f"timeout: {error}") from None
    trial = Trial(
        tool,
        arguments,
        timeout=timeout,
        tenant=tenant,
        principal=principal,
        loop=loop,
        probing=probing,
    )
    return tool, trial
