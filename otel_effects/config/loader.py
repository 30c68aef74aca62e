"""Reads the YAML config."""

from functools import cached_property
from pathlib import Path
from typing import Any

from otel_effects.config.models import ConfigFile
from otel_effects.contracts.contract import Contract
from otel_effects.contracts.errors import ContractError
from otel_effects.contracts.validation import validate
from otel_effects.policy.limits import Limits
from otel_effects.policy.mandates import Mandate, Policy
from otel_effects.telemetry.diagnostics import warn

MAX_BYTES = 1024 * 1024


class ConfigError(ContractError):
    """The message names the file, the key and the fix."""


class Config(ConfigFile, frozen=True):
    """A checked config. Only `whole_contract` imports the user's code."""

    _path: Path | None = None

    @property
    def path(self) -> Path | None:
        return self._path

    @cached_property
    def contracts(self) -> dict[str, Contract]:
        """Each tool's contract, without the options that name code."""
        return {name: self._contract(name, import_code=False) for name in self.tools}

    @cached_property
    def probing_tools(self) -> dict[str, list[str]]:
        """For each tool that is a probe, the writes that it probes."""
        found: dict[str, list[str]] = {}
        for name, entry in self.tools.items():
            if entry.probing_tool:
                found.setdefault(entry.probing_tool, []).append(name)
        return found

    @cached_property
    def policy(self) -> Policy:
        tools = self.tools.items()
        return Policy(
            limits={name: Limits(t.rate, t.paging) for name, t in tools if t.rate or t.paging},
            instead={name: t.instead for name, t in tools if "instead" in t.model_fields_set},
            mandates={role: Mandate(m.verbs, m.resources) for role, m in self.mandates.items()},
            retired=self.retired,
            hidden=frozenset(self.hide),
        )

    def check_tools(self) -> None:
        """Raises `ConfigError`. A wrong contract must fail now, and not at its first call."""
        contracts = self.contracts
        for name, entry in self.tools.items():
            probing = entry.probing_tool
            if probing and not (probing in contracts and contracts[probing].reads):
                problem = f"a probe must change nothing, so declare `{probing}: {{class: read}}`"
                raise self.error(f"tools.{name}.probe.tool: {problem}")
            known = entry.narrows.paths if entry.narrows else None
            for option, argument in (
                () if known is None else contracts[name].unknown_arguments(known)
            ):
                problem = f"the verb has no argument {argument}; list it under narrows.required"
                raise self.error(f"tools.{name}.{option}: {problem}")

    def whole_contract(self, name: str) -> Contract:
        """The tool's contract, with the code that it names imported. Raises `ConfigError`."""
        return self._contract(name, import_code=True)

    def error(self, problem: str) -> ConfigError:
        return ConfigError(f"{self.path}: {problem}")

    def _contract(self, name: str, *, import_code: bool) -> Contract:
        try:
            contract, doubt = self.tools[name].contract(name, import_code=import_code)
        except ContractError as error:
            raise self.error(f"tools.{name}.{error}") from None
        if doubt:
            warn(f"{self.path}: tools.{doubt}")
        return contract


def read_config(path: Path) -> Config:
    document = _load(path) or {}
    try:
        config = validate(Config, document)
    except ContractError as error:
        raise ConfigError(f"{path}: {error}") from None
    config._path = path  # type: ignore[misc]  # A frozen model can set private attributes.
    config.check_tools()
    return config


def _load(path: Path) -> Any:
    from ruamel.yaml import YAML  # Slow to import, and most processes have no config.
    from ruamel.yaml.error import MarkedYAMLError, YAMLError

    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) <= MAX_BYTES:
            return YAML(typ="safe", pure=True).load(data)
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    except MarkedYAMLError as error:
        line = f":{error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ConfigError(f"{path}{line}: not valid YAML: {error.problem}") from None
    except (YAMLError, RecursionError, TypeError, ValueError) as error:
        raise ConfigError(f"{path}: not valid YAML: {str(error).splitlines()[0]}") from None
    raise ConfigError(f"{path}: is larger than the limit of {MAX_BYTES} bytes")
