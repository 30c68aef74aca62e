"""What a tool's author declares, checked once whether it came from `@effect` or from YAML."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from enum import StrEnum
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field, PlainValidator, WrapValidator

from otel_effects.contracts.durations import positive_seconds, seconds
from otel_effects.contracts.errors import ContractError
from otel_effects.contracts.hosts import Host, checked_hosts
from otel_effects.contracts.matcher import Matcher
from otel_effects.contracts.paths import argument_of, check_path
from otel_effects.contracts.probe import Probe
from otel_effects.contracts.result_options import ResultTest, checked_reader, checked_test
from otel_effects.contracts.stamp import Stamp
from otel_effects.contracts.template import arguments_of
from otel_effects.contracts.validation import (
    Names,
    check_keys,
    on_error,
    several,
    suggestion,
    validate,
)
from otel_effects.core.canonical import is_credential
from otel_effects.core.evidence import DEFAULT_DEADLINE, Attempt, Authority, Terms, ToolClass

MAX_ATTEMPTS = 100
MAX_NAME = 256


class Mode(StrEnum):
    ENFORCE = "enforce"
    OBSERVE = "observe"


def _word(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _choice(*words: str) -> WrapValidator:
    return on_error(lambda value: f"{value!r} is not valid; {suggestion(_word(value), words)}")


_DECLARABLE = [choice.value for choice in ToolClass if choice is not ToolClass.UNKNOWN]
_REPEATS = "allow", "refuse", "next_turn"
_Word = BeforeValidator(_word)
_Seconds = Annotated[float, BeforeValidator(seconds)]
_Identity = Annotated[
    Literal["all"] | tuple[str, ...],
    BeforeValidator(lambda value: "all" if _word(value) == "all" else several(value)),
    on_error('must be a list of argument names, or "all"'),
]
_Probe = Annotated[
    Probe,
    on_error(
        'must be Probe(function, authority="..."); in YAML, {fn: module:name, authority: ...}'
    ),
]
_Repeats = Annotated[
    Literal["allow", "refuse", "next_turn"] | Annotated[float, BeforeValidator(positive_seconds)],
    _Word,
    on_error(
        lambda value: (
            f"{value!r} is not valid; choose from {', '.join(_REPEATS)}, "
            "or give a duration such as 7d"
        )
    ),
]
_Rejects = Annotated[
    tuple[type[Exception] | Annotated[int, Field(ge=400, le=599, strict=True)], ...],
    BeforeValidator(lambda value: (value,) if isinstance(value, int) else several(value)),
    on_error("must be a list of exception classes, and of HTTP statuses from 400 to 599"),
]
_Test = Annotated[ResultTest, PlainValidator(checked_test)]
_Reader = Annotated[Callable[[Any], object], PlainValidator(checked_reader)]


class Contract(BaseModel, frozen=True, extra="forbid", arbitrary_types_allowed=True):
    name: Annotated[str, Field(min_length=1, max_length=MAX_NAME)]
    tool_class: Annotated[ToolClass, _Word, _choice(*_DECLARABLE), Field(alias="class")]
    mode: Annotated[Mode, _Word, _choice(*Mode)]
    identity: _Identity | None = None
    scope: Annotated[Literal["run", "service"], _Word, _choice("run", "service")] = "run"
    repeats: _Repeats | None = None
    ignore: Names = ()
    keep: Names = ()
    key_window: _Seconds | None = None
    key_argument: str | None = None
    stamp: Annotated[Stamp, PlainValidator(Stamp)] | None = None
    settle: _Seconds | None = None
    probe: _Probe | None = None
    outcome: Callable[..., object] | None = None
    ref: _Reader | None = None
    failed: _Test | None = None
    rejected: _Test | None = None
    pending: _Test | None = None
    rejects: _Rejects = ()
    max_attempts: Annotated[int, Field(ge=1, le=MAX_ATTEMPTS, strict=True)] | None = None
    deadline: _Seconds = DEFAULT_DEADLINE
    irreversible: bool = False
    resend: bool = True
    hosts: Annotated[tuple[Host, ...], PlainValidator(checked_hosts)] = ()
    supersede: bool | None = None
    wait: _Seconds = 0.0
    confirm: _Seconds = 0.0
    on_repeat: Annotated[Literal["refuse", "return"], _Word, _choice("refuse", "return")] = "refuse"
    result: _Reader | None = None
    recover: Callable[..., object] | None = None
    compensate: Callable[..., object] | None = None
    compensation_probe: _Probe | None = None

    @cached_property
    def terms(self) -> Terms:
        return Terms(
            settle=self.settle,
            key_window=self.key_window,
            deadline=self.deadline,
            max_attempts=self.max_attempts,
            irreversible=self.irreversible,
            resend=self.resend,
            # Only `enforce` adds a stamp, so in `observe` the probe has nothing to look for.
            probed=self.probe is not None and (self.stamp is None or self.enforced),
            checks_outcome=self.outcome is not None,
            compensates=self.compensate is not None,
        )

    @cached_property
    def reads(self) -> bool:
        return self.tool_class is ToolClass.READ

    @cached_property
    def enforced(self) -> bool:
        return self.mode is Mode.ENFORCE and not self.reads

    @cached_property
    def supersedes(self) -> bool:
        """A `keyed` tool keeps its one key by default, which also covers a commit past `settle`."""
        return self.tool_class is not ToolClass.KEYED if self.supersede is None else self.supersede

    @cached_property
    def replays(self) -> bool:
        return self.enforced and self.on_repeat == "return"

    @cached_property
    def identity_names(self) -> tuple[str, ...]:
        """The paths listed in `identity`. Empty if `identity` is "all" or unset."""
        return self.identity if isinstance(self.identity, tuple) else ()

    @cached_property
    def rejected_classes(self) -> tuple[type[Exception], ...]:
        return tuple(entry for entry in self.rejects if isinstance(entry, type))

    @cached_property
    def rejected_statuses(self) -> frozenset[int]:
        return frozenset(entry for entry in self.rejects if isinstance(entry, int))

    @cached_property
    def tests_results(self) -> bool:
        """Whether an option, and not only a default, has to look at each result."""
        return bool(
            self.ref or self.failed or self.rejected or self.pending or self.rejected_statuses
        )

    @cached_property
    def argument_paths(self) -> dict[str, Collection[str]]:
        """For each option that takes paths into the arguments, its paths."""
        tests = {"failed": self.failed, "rejected": self.rejected, "pending": self.pending}
        stamped = (*self.stamp.paths, *self.stamp.sources) if self.stamp else ()
        return {"identity": self.identity_names, "keep": self.keep, "stamp": stamped} | {
            option: arguments_of(test.templates)
            for option, test in tests.items()
            if isinstance(test, Matcher)
        }

    def unknown_arguments(self, known: Collection[str]) -> Iterator[tuple[str, str]]:
        """Each option that names an argument which is not in `known`, and that argument."""
        for option, paths in self.argument_paths.items():
            for path in paths:
                if (name := argument_of(path, known)) not in known:
                    yield option, name
        yield from (("ignore", name) for name in self.ignore if name not in known)
        if self.key_argument and self.key_argument not in known:
            yield "key_argument", self.key_argument

    def can_find(self, attempts: Iterable[Attempt], *, by_key: str | None = None) -> bool:
        """False if the probe may be looking for a stamp or a key that one of these attempts lacks.

        `by_key` is the idempotency key that the probe has read, if it has read one.
        """
        needs_key = self.key_argument and by_key
        return all(
            (self.stamp is None or attempt.stamped) and (not needs_key or attempt.key == by_key)
            for attempt in attempts
        )

    def allows_repeats(self, *, has_run: bool) -> bool:
        """Whether any call after a received success is a new operation."""
        if self.repeats:
            return self.repeats == "allow"
        return self.tool_class is ToolClass.UPSERT or (self.scope == "run" and not has_run)


OPTIONS = [field.alias or name for name, field in Contract.model_fields.items()]


def declare(options: Mapping[str, object], default_mode: Mode) -> Contract:
    """Check `options`. An option that is None is unset. Raises `ContractError`."""
    given = {name: value for name, value in options.items() if value is not None}
    check_keys(given, OPTIONS, "option")
    if "class" not in given:
        raise ContractError(f"class: required; choose from {', '.join(_DECLARABLE)}")
    if "mode" not in given:
        given["mode"] = mode = os.environ.get("OTEL_EFFECTS_MODE") or default_mode
        if _word(mode) not in list(Mode):
            hint = suggestion(mode, Mode)
            raise ContractError(f"OTEL_EFFECTS_MODE: {mode!r} is not valid; {hint}")
    contract = validate(Contract, given)
    if fault := _contradiction(contract) or _wrong_path(contract) or _wrong_stamp(contract):
        raise ContractError(fault)
    return contract


def undeclared(name: str, *, read_only: bool = False) -> Contract:
    tool_class = ToolClass.READ if read_only else ToolClass.UNKNOWN
    return Contract.model_validate(
        {"name": name[:MAX_NAME] or "?", "class": tool_class, "mode": Mode.OBSERVE}
    )


def check_confirm(contract: Contract) -> str | None:
    """Raises `ContractError` if `confirm` has no probe. Returns why it is of little use, if so."""
    if not contract.confirm:
        return None
    if (probe := contract.probe) is None:
        raise ContractError("confirm: needs a probe to wait for; add one, or remove confirm")
    if probe.authority is not Authority.AUTHORITATIVE or contract.settle is None:
        cause = "only an authoritative probe, with a settle, can show that an effect is absent"
    elif contract.confirm <= (needed := contract.settle + probe.lag):
        cause = f"absence shows only after settle and lag; make confirm longer than {needed:g} s"
    else:
        return None
    return f"{contract.name}: confirm can never catch a false success, because {cause}"


def _first_set(contract: Contract, *options: str) -> str | None:
    return next((option for option in options if getattr(contract, option)), None)


def _contradiction(contract: Contract) -> str | None:
    if contract.tool_class is ToolClass.UNKNOWN:
        return f"class: unknown is for undeclared tools; choose from {', '.join(_DECLARABLE)}"
    if contract.tool_class is ToolClass.READ and (contract.probe or contract.outcome):
        return "class: a read has no effect to check; remove probe and outcome, or change the class"
    if contract.identity == () or (contract.enforced and contract.identity is None):
        return (
            "identity: required for a write; list the arguments that name the operation, as in "
            'identity=["order_id"], or use identity="all"'
        )
    if contract.tool_class is ToolClass.KEYED and not contract.key_window:
        return (
            "key_window: required for a keyed tool; say how long the provider remembers a key, "
            'as in key_window="24h"'
        )
    if contract.reads and (option := _first_set(contract, "wait", "confirm", "result", "recover")):
        return f"{option}: a read is never refused or held back; remove it, or change the class"
    if contract.reads and contract.pending:
        return "pending: a read has no effect to wait for; remove it, or change the class"
    if contract.reads and contract.compensate:
        return "compensate: a read has no effect to undo; remove it, or change the class"
    if contract.compensation_probe and not contract.compensate:
        return "compensation_probe: verifies what `compensate` does; add that, or remove this"
    if contract.hosts and contract.tool_class in (ToolClass.READ, ToolClass.UPSERT):
        return "hosts: a read or an upsert is safe to send again; remove it, or change the class"
    if contract.on_repeat != "return" and (option := _first_set(contract, "result", "recover")):
        return f'{option}: only a repeat that gets a result uses it; add on_repeat="return"'
    left_out = {*contract.ignore, *filter(None, [contract.key_argument])}
    for path in contract.identity_names:
        if (name := argument_of(path, left_out)) in left_out:
            return f"identity: {name} is also in ignore or key_argument; keep one or the other"
    return None


def _wrong_stamp(contract: Contract) -> str | None:
    for path in contract.stamp.paths if contract.stamp else ():
        if contract.reads:
            return "stamp: a read has no effect to find; remove it, or change the class"
        if path == contract.key_argument:
            return f"stamp: {path} is the key_argument; stamp another argument"
        in_all = contract.identity == "all" and path.partition(".")[0] not in contract.ignore
        if in_all or any(
            f"{path}.".startswith(f"{named}.") or named.startswith(f"{path}.")
            for named in contract.identity_names
        ):
            return (
                f"stamp: {path} is part of the identity, which must reach the provider unchanged; "
                "list other arguments under identity"
            )
    return None


def _wrong_path(contract: Contract) -> str | None:
    for option, paths in (("identity", contract.identity_names), ("keep", contract.keep)):
        for path in paths:
            try:
                check_path(path)
            except ValueError as error:
                return f"{option}: {error}"
            if any(map(is_credential, path.split(".")[1:])):
                return (
                    f"{option}: {path} is a credential, which is never stored or hashed; remove it"
                )
    return None
