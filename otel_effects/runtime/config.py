"""The YAML file that declares tools by name."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from otel_effects.runtime.contract import Contract, Mode, declare, suggestion
from otel_effects.runtime.errors import ContractError

MAX_BYTES = 1024 * 1024
_SECTIONS = ["tools"]
_CODE_OPTIONS = ("probe", "outcome", "ref", "rejects")


class ConfigError(ContractError):
    """The message names the file, the key and the fix."""


def read_contracts(path: Path) -> dict[str, Contract]:
    """The contracts by tool name, without the options that name code: nothing is imported."""
    contracts = {}
    for name, options in _tools(path).items():
        if not isinstance(options, Mapping):
            raise ConfigError(f"{path}: tools.{name}: must hold options, as in {{class: read}}")
        data = {key: value for key, value in options.items() if key not in _CODE_OPTIONS}
        try:
            contracts[str(name)] = declare({"name": str(name), **data}, Mode.OBSERVE)
        except ContractError as error:
            raise ConfigError(f"{path}: tools.{name}.{error}") from None
    return contracts


def _tools(path: Path) -> Mapping[Any, Any]:
    document = _load(path) or {}
    if not isinstance(document, Mapping):
        raise ConfigError(f"{path}: must be a mapping that starts with `tools:`")
    for section in document:
        if section not in _SECTIONS:
            raise ConfigError(f"{path}: {section}: no such key; {suggestion(section, _SECTIONS)}")
    tools = document.get("tools") or {}
    if not isinstance(tools, Mapping):
        raise ConfigError(f"{path}: tools: must map each tool's name to its options")
    return tools


def _load(path: Path) -> object:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise ConfigError(f"{path}: is larger than the limit of {MAX_BYTES} bytes")
        return YAML(typ="safe", pure=True).load(data)
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    except MarkedYAMLError as error:
        line = f":{error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ConfigError(f"{path}{line}: not valid YAML: {error.problem}") from None
    except ConfigError:
        raise
    except (YAMLError, RecursionError, TypeError, ValueError) as error:
        raise ConfigError(f"{path}: not valid YAML: {str(error).splitlines()[0]}") from None
