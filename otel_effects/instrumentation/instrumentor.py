"""The standard instrumentor, which `opentelemetry-instrument` finds by its entry point."""

import difflib
import logging
import os
import re
import sys
from collections.abc import Collection
from pathlib import Path
from typing import Any, NoReturn

from opentelemetry.instrumentation.instrumentor import BaseInstrumentor

from otel_effects.config.imports import import_reference
from otel_effects.config.loader import MAX_BYTES, Config, ConfigError, read_config
from otel_effects.contracts.errors import ContractError
from otel_effects.instrumentation import catalog, hooks, unhooked
from otel_effects.instrumentation.adapters.known import ADAPTERS
from otel_effects.instrumentation.definitions.known import DEFINITIONS
from otel_effects.instrumentation.http.known import CLIENTS
from otel_effects.ledger.settings import hash_key
from otel_effects.runtime import hosts, unprotected
from otel_effects.runtime.engine import EMITTER
from otel_effects.runtime.execution import resends
from otel_effects.telemetry.diagnostics import contained, warn
from otel_effects.telemetry.span_processor import VerdictSpanProcessor
from otel_effects.telemetry.third_party.operations import Contracts

_BAD_CONFIG = 2
_ALWAYS_ENFORCED = "mandates", "retired", "rate", "paging", "hide"


class EffectsInstrumentor(BaseInstrumentor):
    """Takes `config`, `tracer_provider` and `meter_provider`, as `otel_effects.instrument` does."""

    _config = Config()
    _verdicts: VerdictSpanProcessor | None = None

    def instrumentation_dependencies(self) -> Collection[str]:
        return ()  # Each adapter looks for its own framework.

    def instrument(self, **kwargs: Any) -> None:
        """The launcher may have come first. A config that is given later must still hold."""
        if not self.is_instrumented_by_opentelemetry:
            super().instrument(**kwargs)
            return
        path = kwargs.get("config")
        if not path and self._config.path is None:
            path = os.environ.get("OTEL_EFFECTS_CONFIG")
        if path:
            self._use(_read(path))
            self._show_limits()
        if provider := kwargs.get("tracer_provider"):
            EMITTER.use(provider)
        hooks.current.meter_provider = kwargs.get("meter_provider") or hooks.current.meter_provider
        unprotected.meter_provider = hooks.current.meter_provider
        if self._config.verdicts and self._verdicts is None:
            self._add_verdicts(kwargs.get("meter_provider"))

    def _instrument(self, **kwargs: Any) -> None:
        config = _read(kwargs.get("config") or os.environ.get("OTEL_EFFECTS_CONFIG"))
        hooks.current = hooks.Hooks(kwargs.get("meter_provider"))
        self._use(config)
        try:
            for adapter in (*ADAPTERS, *CLIENTS):
                hooks.current.add(adapter)
        except ContractError as error:
            if _started_by_launcher():
                _exit(str(error))
            self._uninstrument()
            raise
        self._show_limits()
        unhooked.warn_of_installed()
        resends.clients_hooked = True
        EMITTER.use(kwargs.get("tracer_provider"))
        unprotected.meter_provider = kwargs.get("meter_provider")
        if config.verdicts:
            self._add_verdicts(kwargs.get("meter_provider"))

    def _uninstrument(self, **kwargs: Any) -> None:
        hooks.current.remove()
        resends.clients_hooked = False
        if self._verdicts:
            self._verdicts.shutdown()
        self._verdicts = None
        EMITTER.use(None)
        unprotected.meter_provider = None
        self._use(Config())

    def _use(self, config: Config) -> None:
        declared = catalog_of(config)
        hooks.current.check(declared)
        self._config, catalog.current = config, declared
        hosts.on_in_config = config.host_runs

    def _show_limits(self) -> None:
        """These hooks go outside the adapters' own, so they are added after them."""
        for adapter in () if self._config.policy.is_empty else DEFINITIONS:
            with contained(f"hooking {adapter.name}"):
                hooks.current.add(adapter)

    def _add_verdicts(self, meter_provider: Any) -> None:
        provider = EMITTER.provider
        if add := getattr(provider, "add_span_processor", None):
            self._verdicts = VerdictSpanProcessor(
                provider,
                meter_provider,
                _contracts=Contracts(self._config.contracts, hash_key()),
                _sensitivity=self._config.patterns,
            )
            add(self._verdicts)
        else:
            warn("`verdicts: true` needs the SDK to be set up before instrument()")


def catalog_of(config: Config) -> catalog.Catalog:
    return catalog.Catalog(
        path=config.path,
        contracts=config.contracts,
        policy=config.policy,
        tenant_source=config.tenant,
        principal_source=config.principal,
        principals=config.principals,
        probing_tools=config.probing_tools,
        whole_contract=config.whole_contract,
        import_function=import_reference,
    )


def _read(path: str | os.PathLike[str] | None) -> Config:
    if not path:
        return Config()
    try:
        return read_config(Path(path))
    except ConfigError as error:
        if not _started_by_launcher():
            raise
        if _may_mean_to_enforce(Path(path)):
            _exit(f"{error}; not starting, since it may enforce a tool")
        warn(f"{error}; going on without it", logging.ERROR)
        return Config()


def _exit(message: str) -> NoReturn:
    """The launcher would log an exception, and then run the application with nothing guarded."""
    sys.stderr.write(f"otel-effects: {message}\n")
    sys.stderr.flush()
    os._exit(_BAD_CONFIG)


def _started_by_launcher() -> bool:
    frame: Any = sys._getframe()
    while frame:
        if frame.f_globals.get("__name__", "").startswith(
            "opentelemetry.instrumentation.auto_instrumentation"
        ):
            return True
        frame = frame.f_back
    return False


def _may_mean_to_enforce(path: Path) -> bool:
    """Errs towards yes: the file is broken, so even that word may be misspelt."""
    try:
        with path.open(encoding="utf-8", errors="replace") as file:
            text = file.read(MAX_BYTES + 1)
    except OSError:
        return True
    if "\0" in text or len(text) > MAX_BYTES:
        return True
    settings = re.sub(r"(?m)(^|\s)#.*", "", text) + " " + os.environ.get("OTEL_EFFECTS_MODE", "")
    modes = re.findall(r"mode\W+(\w+)", settings.lower())
    words = set(re.findall("[a-z]+", settings.lower()))
    keys = set(re.findall(r"([a-z]+)\W? ?:", settings.lower()))
    return bool(
        set(modes) - {"observe"}
        or difflib.get_close_matches("enforce", words, cutoff=0.75)
        or any(difflib.get_close_matches(key, keys, cutoff=0.75) for key in _ALWAYS_ENFORCED)
    )
