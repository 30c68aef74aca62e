"""Installs each adapter's hooks when its framework is imported, and reports those that misfit."""

import importlib.metadata
import importlib.util
import logging
import os
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from importlib.machinery import PathFinder
from types import ModuleType
from typing import Any

import wrapt
from opentelemetry import metrics

from otel_effects.contracts.errors import ContractError
from otel_effects.instrumentation import catalog, patching
from otel_effects.telemetry.diagnostics import contained, warn
from otel_effects.telemetry.emitter import SCOPE
from otel_effects.telemetry.metrics import MISFITS

ALLOW_UNGUARDED = "OTEL_EFFECTS_ALLOW_UNGUARDED"
_PROBES_MAY_WAIT = (
    "a probe that is another tool may not run. Tools are still guarded. Use a supported version"
)


@dataclass(frozen=True, slots=True)
class Hook:
    module: str
    target: str  # A dotted path inside the module.
    wrapper: patching.Wrapper
    for_probes: bool = False  # Only a probe that is another tool needs it. The guard does not.


@dataclass(frozen=True, slots=True)
class Adapter:
    name: str
    distributions: tuple[str, ...]  # Any of these brings the framework.
    hooks: Callable[[str], Iterable[Hook]]  # For the installed version.
    tested_with: str = "another version"
    is_http_client: bool = False  # If it does not fit, tools are still guarded.
    shows_limits: bool = False  # If it does not fit, the limits are still enforced.

    def version(self) -> str | None:
        for distribution in self.distributions:
            try:
                return importlib.metadata.version(distribution)
            except importlib.metadata.PackageNotFoundError:
                continue
        return None

    def misfit(self, cause: str) -> str:
        return (
            f"the {self.name} adapter is tested with {self.tested_with} and does not fit "
            f"{self.version()}, which {cause}"
        )


class Hooks:
    """The hooks of one `instrument()`."""

    def __init__(self, meter_provider: metrics.MeterProvider | None = None) -> None:
        self.active = True
        self.meter_provider = meter_provider
        self._misfits: dict[str, str] = {}  # For each adapter that does not fit, the reason.
        self._probe_misfits: list[str] = []  # The warning for each missing hook that is for probes.
        self._added: set[Adapter] = set()

    def add(self, adapter: Adapter) -> None:
        """Imports nothing: a framework that the application does not use costs it nothing."""
        if adapter in self._added:
            return
        self._added.add(adapter)
        version = adapter.version()
        by_module: dict[str, list[Hook]] = {}
        for hook in adapter.hooks(version) if version else ():
            module = hook.module if module_exists(hook.module) else hook.module.partition(".")[0]
            by_module.setdefault(module, []).append(hook)
        for module, hooks in by_module.items():
            wrapt.register_post_import_hook(partial(self._install, adapter, hooks), module)

    def remove(self) -> None:
        self.active = False
        patching.unwrap_all()

    def report_misfit(self, adapter: Adapter, cause: str, error: Exception | None = None) -> None:
        """Log and count it. Raises `ContractError` if enforced tools could now run unguarded."""
        problem = adapter.misfit(cause)
        if adapter.shows_limits:
            warn(f"{problem}, so the model may not be shown the limits. They are still enforced")
            return
        with contained("counting a misfit"):
            meter = metrics.get_meter(SCOPE, meter_provider=self.meter_provider)
            counter = meter.create_counter(MISFITS.name, MISFITS.unit, MISFITS.description)
            counter.add(1, {"adapter": adapter.name})
        if adapter.is_http_client:
            warn(f"{problem}, so its resends may NOT be seen or held back. Use a supported version")
            return
        self._misfits[adapter.name] = problem
        _refuse_to_run_unguarded(catalog.current, problem)
        advice = "Use a supported version, or declare the tools with @effect"
        warn(f"{problem}, so its tools are NOT observed or guarded. {advice}", logging.ERROR, error)

    def check(self, config: catalog.Catalog) -> None:
        """Raises `ContractError` if `config` enforces something and a framework does not fit."""
        for problem in self._misfits.values():
            _refuse_to_run_unguarded(config, problem)
        self._warn_of_probe_misfits(config)

    def _warn_of_probe_misfits(self, config: catalog.Catalog) -> None:
        for warning in self._probe_misfits if config.probing_tools else ():
            warn(warning)

    def _install(self, adapter: Adapter, hooks: list[Hook], module: ModuleType) -> None:
        wrap = _wrap_outside if adapter.shows_limits else patching.wrap
        for hook in hooks if self.active else ():
            try:
                wrap(*locate(module, hook), hook.wrapper)
            except AttributeError:
                cause = f"has no {hook.module}:{hook.target}"
                if hook.for_probes:
                    self._probe_misfits.append(f"{adapter.misfit(cause)}, so {_PROBES_MAY_WAIT}")
                    self._warn_of_probe_misfits(catalog.current)
                    continue
                try:
                    self.report_misfit(adapter, cause)
                except ContractError:
                    _on_next_import(module, partial(self._install, adapter, hooks))
                    raise


def locate(module: ModuleType, hook: Hook) -> tuple[object, str]:
    """The owner and name of a hook's target. Raises AttributeError if it is not there."""
    if module.__name__ != hook.module:
        raise AttributeError(hook.module)
    *path, name = hook.target.split(".")
    owner: object = module
    for step in path:
        owner = getattr(owner, step)
    getattr(owner, name)
    return owner, name


def _wrap_outside(owner: object, name: str, wrapper: patching.Wrapper) -> None:
    """Like `patching.wrap`, but a target that another adapter has hooked gets both wrappers."""
    patch = patching.patch_of(getattr(owner, name))
    if patch is None or (inner := patch.wrapper) is None:
        patching.wrap(owner, name, wrapper)
    elif inner is not wrapper:  # A function that is imported by name is found more than once.

        def both(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
            return wrapper(lambda *a, **k: inner(wrapped, instance, a, k), instance, args, kwargs)

        patch.wrapper = both


def _refuse_to_run_unguarded(config: catalog.Catalog, problem: str) -> None:
    allowed = os.environ.get(ALLOW_UNGUARDED, "").strip().lower() in ("true", "1", "yes")
    if config.enforces and not allowed:
        raise ContractError(
            f"{problem}, so what {config.path} enforces would run unguarded. Install a supported "
            f"version, or set {ALLOW_UNGUARDED}=true to go on without the guard"
        )


def _on_next_import(module: ModuleType, callback: Callable[[ModuleType], None]) -> None:
    """An application that catches the failed import and tries again must not get past it."""
    del sys.modules[module.__name__]  # Otherwise wrapt would call back at once.
    wrapt.register_post_import_hook(callback, module.__name__)
    sys.modules[module.__name__] = module


def module_exists(module: str) -> bool:
    """Like `find_spec`, which would import the module's parents."""
    package, *parts = module.split(".")
    spec = importlib.util.find_spec(package)
    for part in parts:
        locations = spec and spec.submodule_search_locations
        spec = PathFinder.find_spec(part, list(locations)) if locations else None
    return spec is not None


current = Hooks()
