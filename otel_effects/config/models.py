"""The keys of the YAML config. A tool's contract options are the fields of `Contract`."""

import inspect
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Self, TypeVar, cast

from pydantic import (
    BaseModel,
    BeforeValidator,
    Field,
    PlainValidator,
    StrictBool,
    StrictStr,
    ValidationInfo,
    model_validator,
)

from otel_effects.config.imports import check_reference, import_reference
from otel_effects.config.notify import Route, checked_routes
from otel_effects.config.proxy import Narrowing, ProxySection
from otel_effects.contracts.contract import OPTIONS, Contract, Mode, check_confirm, declare
from otel_effects.contracts.durations import positive_seconds
from otel_effects.contracts.errors import ContractError
from otel_effects.contracts.probe import Probe
from otel_effects.contracts.validation import (
    Names,
    Section,
    check_keys,
    error_at,
    suggestion,
    validate,
)
from otel_effects.core.patterns.rules import MAX_THRESHOLD, Sensitivity, Thresholds
from otel_effects.policy.limits import Paging, Rate
from otel_effects.policy.mandates import Principal

if TYPE_CHECKING:
    from otel_effects.providers.base import ReadyContract

_Entry = TypeVar("_Entry")


def _by_name(section: object) -> dict[str, object]:
    if not isinstance(section := section or {}, dict):
        raise ValueError("must map each name to its settings")
    return {str(name): entry for name, entry in section.items()}  # YAML reads `404:` as a number.


_ByName = Annotated[dict[str, _Entry], BeforeValidator(_by_name)]
_MaybeNames = Annotated[Names, BeforeValidator(lambda names: names or ())]


def _build(make: Callable[..., _Entry], entry: object, **fixed: object) -> _Entry:
    """Call a public constructor with the entry's keys. The constructor checks the values."""
    parameters = inspect.signature(make).parameters.values()
    keys = {p.name: p for p in parameters if p.name not in fixed and p.kind is not p.VAR_KEYWORD}
    missing = {name: None for name, key in keys.items() if key.default is key.empty}
    try:
        return make(**missing | check_keys(entry, keys), **fixed)
    except TypeError as error:
        raise ValueError(error) from None


class _NotImported(Exception):
    """Stands in for a function or an exception class while the rest of a contract is checked."""


def _not_imported(*_: object) -> None:
    raise _NotImported


def _code(reference: object, info: ValidationInfo, stand_in: object = _not_imported) -> object:
    """Import `module:name` if the context is true. Otherwise only check how it is written."""
    checked = check_reference(reference)
    return import_reference(checked) if info.context else stand_in


def _probe(given: object, info: ValidationInfo) -> object:
    if not isinstance(given, dict):
        best_case = Probe(_not_imported, authority="authoritative")
        return given if isinstance(given, Probe) else _code(given, info, best_case)
    if "fn" not in given and given.keys() & {"match", "arguments", "items"}:
        raise ContractError("tool: required; name the read that lists the effects")
    check_keys(given, [*inspect.signature(Probe).parameters, "tool"])
    if "fn" not in given:
        raise ContractError("fn: required; name the probe's function as module:name")
    return _build(Probe, given | {"fn": _code(given["fn"], info)})


def _rejects(given: object, info: ValidationInfo) -> object:
    entries = given if type(given) is list else [given]
    return [
        _code(entry, info, _NotImported)
        if isinstance(entry, str) and not entry[:1].isdigit()
        else entry
        for entry in entries
    ]


def _test(given: object, info: ValidationInfo) -> object:
    if isinstance(given, str) and (":" not in given or " " in given):
        raise ValueError(
            f"{given!r} must be a matcher, as in {{text: {{contains: {given!r}}}}}, "
            "or module:name, or false"
        )
    return _code(given, info) if isinstance(given, str) else given


def _reader(given: object, info: ValidationInfo) -> object:
    return _code(given, info) if isinstance(given, str) and ":" in given else given


def _recover(given: object, info: ValidationInfo) -> object:
    return given if callable(given) else _code(given, info)  # An `http` block gives a function.


def _without_code(value: object) -> object:
    if isinstance(value, list):
        return [entry for entry in value if entry is not _NotImported]
    return None if value is _not_imported or isinstance(value, Probe) else value


class CodeOptions(BaseModel):
    """The options of `Contract` that YAML may give as `module:name`."""

    probe: Annotated[object, PlainValidator(_probe)] | None = None
    outcome: Annotated[object, PlainValidator(_code)] | None = None
    ref: Annotated[object, PlainValidator(_reader)] | None = None
    result: Annotated[object, PlainValidator(_reader)] | None = None
    recover: Annotated[object, PlainValidator(_recover)] | None = None
    compensate: Annotated[object, PlainValidator(_code)] | None = None
    compensation_probe: Annotated[object, PlainValidator(_probe)] | None = None
    failed: Annotated[object, PlainValidator(_test)] | None = None
    rejected: Annotated[object, PlainValidator(_test)] | None = None
    pending: Annotated[object, PlainValidator(_test)] | None = None
    rejects: Annotated[object, PlainValidator(_rejects)] | None = None


def _expand_http(options: dict[str, Any]) -> dict[str, Any]:
    """`options` with those that the tool's `http` block stands for."""
    from otel_effects.providers.http import HttpContract  # Slow to import, and seldom needed.

    if "probe" in options:
        raise ContractError("probe: the http block is the probe; remove either probe or http")
    block = options.pop("http")
    http = _lookup("http", HttpContract, block, options)
    return {"class": http.tool_class} | _with_lookup(options, http)


def _expand_tool_probe(options: dict[str, Any]) -> dict[str, Any]:
    """`options` with those that a probe with a `tool` stands for."""
    from otel_effects.providers.tool_lookup import ToolLookupContract

    return _with_lookup(options, _lookup("probe", ToolLookupContract, options["probe"], options))


def _lookup(key: str, kind: type["ReadyContract"], block: object, options: dict[str, Any]) -> Any:
    try:
        # These belong to the tool, and are checked later with its other options.
        shared = "keep", "key_argument", "key_window", "on_repeat", "result"
        own = {name: options.get(name) for name in shared}
        own |= {"ref": options["ref"]} if options.get("ref") else {}
        if isinstance(picker := own["result"], str) and ":" in picker:
            own["result"] = lambda entry: cast(Any, import_reference(picker))(entry)
        return _build(kind, block, **own)
    except ValueError as error:
        raise error_at(key, error) from None


def _with_lookup(options: dict[str, Any], lookup: "ReadyContract") -> dict[str, Any]:
    defaults = {name: lookup.options.get(name) for name in ("ref", "recover")}
    return defaults | options | {name: lookup.options[name] for name in ("probe", "keep")}


def _rates(given: object) -> tuple[Rate, ...]:
    return tuple(_build(Rate, rate) for rate in (given if isinstance(given, list) else [given]))


class ToolEntry(BaseModel, frozen=True, extra="allow"):
    """A tool's policy options. Its contract options are kept as written, for `contract`."""

    rate: Annotated[tuple[Rate, ...], PlainValidator(_rates)] = ()
    paging: Annotated[Paging | None, PlainValidator(partial(_build, Paging))] = None
    instead: StrictStr = ""
    narrows: Narrowing | None = None

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, given: object) -> object:
        if not isinstance(given, dict):
            raise ValueError("must hold options, as in {class: read}")
        options = check_keys(given, [*OPTIONS, *cls.model_fields, "http"], "option")
        if options.get("mode", Mode.OBSERVE) is None:
            raise ContractError(f"mode: has no value; choose from {', '.join(Mode)}")
        if "http" in options:
            return _expand_http(options)
        is_tool = isinstance(options.get("probe"), dict) and "tool" in options["probe"]
        return _expand_tool_probe(options) if is_tool else options

    @property
    def probing_tool(self) -> str | None:
        probe = (self.model_extra or {}).get("probe")
        return probe._tool if isinstance(probe, Probe) else None

    def contract(self, name: str, *, import_code: bool) -> tuple[Contract, str | None]:
        """The contract, and a warning about its `confirm` if one is due.

        Without `import_code`, the options that name code are checked and then left out.
        """
        options = {"name": name, **(self.model_extra or {})}
        code = dict(validate(CodeOptions, options, context=import_code))
        contract = declare(options | code, Mode.OBSERVE)
        doubt = check_confirm(contract)
        if not import_code:
            codeless = {option: _without_code(value) for option, value in code.items()}
            contract = declare(options | codeless, Mode.OBSERVE)
        return contract, doubt


class MandateEntry(Section, frozen=True):
    verbs: Names
    resources: Names = ()


class Source(Section, frozen=True):
    """Where a call's tenant or principal is read from."""

    argument: StrictStr = ""
    context: StrictStr = ""
    baggage: StrictStr = ""
    fn: Annotated[str, PlainValidator(check_reference)] = ""


def _source(given: Any) -> tuple[str, str]:
    if len(Source.model_validate(given).model_fields_set) != 1:
        raise ValueError("must name one source, as in {context: tenant_id}")
    ((kind, name),) = given.items()
    return kind, name


def _principal(given: object) -> Principal | tuple[str, str]:
    if isinstance(given, dict) and "id" in given:
        return _build(Principal, given)
    if isinstance(given, dict) and list(given) in (["context"], ["fn"]):
        return _source(given)
    raise ValueError(
        "must be {context: NAME}, {fn: module:name} or {id: NAME, role: NAME}. "
        "A principal cannot come from an argument, because the model writes the arguments"
    )


def _principals(section: object) -> dict[str, Principal]:
    principals = {}
    for name, entry in _by_name(section).items():
        try:
            principals[name] = _build(Principal, entry or {}, id=name)
        except ValueError as error:
            raise error_at(name, error) from None
    return principals


def _count(least: int) -> PlainValidator:
    def check(value: object) -> float:
        if value == "off" or value is False:
            return math.inf
        if type(value) is not int or not least <= value <= MAX_THRESHOLD:
            raise ValueError(f"must be a whole number from {least} to {MAX_THRESHOLD}, or off")
        return value

    return PlainValidator(check)


class ThresholdsEntry(Section, frozen=True):
    failures: Annotated[float | None, _count(2)] = None
    refused_repeats: Annotated[float | None, _count(1)] = None
    successes: Annotated[float | None, _count(2)] = None
    pause: Annotated[float | None, PlainValidator(positive_seconds)] = None
    pages: Annotated[float | None, _count(1)] = None
    requests: Annotated[float | None, _count(2)] = None
    requests_within: Annotated[float | None, PlainValidator(positive_seconds)] = None
    gap: Annotated[float | None, PlainValidator(positive_seconds)] = None

    def over(self, base: Thresholds) -> Thresholds:
        return replace(base, **{key: value for key, value in self if value and key != "tools"})


class PatternsEntry(ThresholdsEntry, frozen=True):
    tools: _ByName[ThresholdsEntry | None] = Field(default_factory=dict)


def _patterns(given: object) -> Sensitivity:
    entry = PatternsEntry.model_validate({} if given is None else given)
    default = entry.over(Thresholds())
    by_tool = {name: own.over(default) if own else default for name, own in entry.tools.items()}
    return Sensitivity(default, by_tool)


class ConfigFile(Section, frozen=True):
    """The top-level keys. A source is held as its kind and its name: `("context", "user")`."""

    tools: _ByName[ToolEntry] = Field(default_factory=dict)
    tenant: Annotated[tuple[str, str], PlainValidator(_source)] | None = None
    verdicts: StrictBool = False
    host_runs: StrictBool = False
    patterns: Annotated[Sensitivity, PlainValidator(_patterns)] = Sensitivity()
    principal: Annotated[Principal | tuple[str, str], PlainValidator(_principal)] | None = None
    principals: Annotated[dict[str, Principal], PlainValidator(_principals)] = Field(
        default_factory=dict
    )
    mandates: _ByName[MandateEntry] = Field(default_factory=dict)
    retired: _ByName[_MaybeNames] = Field(default_factory=dict)
    hide: _MaybeNames = ()
    proxy: Annotated[ProxySection, BeforeValidator(lambda given: given or {})] = ProxySection()
    notify: Annotated[dict[str, Route], PlainValidator(checked_routes)] = Field(
        default_factory=dict
    )

    @model_validator(mode="after")
    def _check_mandates(self) -> Self:
        mandates, principal = self.mandates, self.principal
        if "mandates" in self.model_fields_set and not mandates:
            raise ContractError(
                "mandates: is empty, which would allow everything; add a role or remove the key"
            )
        if mandates and principal is None:
            raise ContractError("principal: required with mandates, as in {context: principal}")
        if self.principals and not isinstance(principal, tuple):
            raise ContractError("principal: must say where a caller's id is, as in {context: user}")
        named = {f"principals.{name}": each for name, each in self.principals.items()}
        for key, each in {"principal": principal, **named}.items():
            if mandates and isinstance(each, Principal) and each.role not in [*mandates]:
                hint = suggestion(each.role, mandates)
                raise ContractError(f"{key}.role: must name a mandate; {hint}")
        return self
