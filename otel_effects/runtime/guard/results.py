"""Turns a tool's result into JSON for the ledger, and back into an equal result."""

import inspect
import typing
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from types import SimpleNamespace
from typing import Any, NamedTuple

import msgspec
from pydantic import BaseModel, TypeAdapter

from otel_effects.contracts.contract import Contract
from otel_effects.core.interruptions import reraise_interruption
from otel_effects.store.results import StoredResult
from otel_effects.telemetry.diagnostics import contained, warn

MAX_RESULT_BYTES = 256 * 1024
_FUNCTION = "function"


class ResultForm(NamedTuple):
    """What one layer of a call returns.

    Attributes:
        name: A stored result is given only to a layer whose form has the same name.
        annotation: The type of the value that `unwrap` gives.
        unwrap: Takes the value out of a framework's wrapper, which may belong to one call.
        wrap: Makes a result of a value that was stored, or that `recover` has rebuilt. If it
            raises, the repeat is refused.
        awaited: The function is async behind a sync decorator, so its caller expects a coroutine.
    """

    name: str
    annotation: Any = Any
    unwrap: Callable[[Any], Any] = lambda result: result
    wrap: Callable[[Any], Any] = lambda value: value
    awaited: bool = False


def form_of(function: object) -> ResultForm:
    """The form of a layer that returns what the user's function returns."""
    inner = inspect.unwrap(function) if callable(function) else None
    awaited = inspect.iscoroutinefunction(inner) and not inspect.iscoroutinefunction(function)
    return ResultForm(_FUNCTION, return_annotation(function), awaited=awaited)


def return_annotation(function: object) -> Any:
    """The function's return type, or `Any` if it has none that can be resolved."""
    with _attempting():
        assert callable(function)
        written = {"return": inspect.signature(function).return_annotation}
        inner = inspect.unwrap(getattr(function, "func", function))
        names = getattr(inner, "__globals__", None) or vars(inspect.getmodule(inner))
        # Only this annotation is resolved: a parameter's may name what only a type checker sees.
        holder = SimpleNamespace(__annotations__=written)
        if written["return"] is not inspect.Signature.empty:
            hints = typing.get_type_hints(holder, names, _closure_of(inner), include_extras=True)
            return hints["return"]
    return Any


def _closure_of(function: Any) -> dict[str, object]:
    """A nested function's annotation may name a class of the function around it."""
    with _attempting():
        cells = zip(function.__code__.co_freevars, function.__closure__, strict=True)
        return {name: cell.cell_contents for name, cell in cells}
    return {}


def to_stored(result: object, contract: Contract, form: ResultForm) -> StoredResult | None:
    """None, with a warning, if no equal result could be rebuilt. It leaves `result` as it is."""
    problem = "`result` has raised an error"
    with contained(f"picking what to store of the result of {contract.name}"):
        value = form.unwrap(result)
        value = contract.result(value) if contract.result else value
        problem = (
            f"its {type(value).__name__} would not come back equal from JSON; annotate the "
            "function's return type, pick plain data with `result`, or add `recover`"
        )
        for annotation in (form.annotation, Any) if _is_data(value) else ():
            if (text := _as_json(value, annotation)) is None:
                continue
            if len(text) <= MAX_RESULT_BYTES:
                return StoredResult(form=form.name, json=text.decode(), typed=annotation is not Any)
            problem = f"it is larger than {MAX_RESULT_BYTES} bytes; pick a part with `result`"
            break
    warn(f"{contract.name}: the result is not stored for repeats, because {problem}")
    return None


def from_stored(stored: StoredResult, form: ResultForm) -> tuple[object] | None:
    """The result in a tuple, or None if this layer returns something else than what is stored."""
    with _attempting():
        if stored.form == form.name and not (stored.typed and form.annotation is Any):
            value = _adapter(form.annotation if stored.typed else Any).validate_json(stored.json)
            return (form.wrap(value),)
    return None


def from_recovered(value: object, form: ResultForm) -> tuple[object] | None:
    """The result in a tuple, or None if this layer cannot return what `recover` has found."""
    # Where the function never returns None, a None from `recover` means that it found nothing.
    with _attempting():
        if value is not None or _may_be_none(form):
            return (form.wrap(value),)
    return None


def _may_be_none(form: ResultForm) -> bool:
    with _attempting():
        _adapter(form.annotation).validate_python(None)
        return True
    return False


def _is_data(value: object) -> bool:
    """Whether `value` is free of generators and files, which writing it as JSON would consume."""

    def fields(member: object) -> object:
        if isinstance(member, BaseModel):
            return dict(member)
        if isinstance(member, typing.Iterator) or hasattr(member, "read"):
            raise TypeError
        return None  # Whether pydantic can write it shows in the round trip.

    with _attempting():
        msgspec.to_builtins(value, enc_hook=fields)
        return True
    return False


def _as_json(value: object, annotation: Any) -> bytes | None:
    with _attempting():
        adapter = _adapter(annotation)
        text = adapter.dump_json(value, by_alias=True, round_trip=True, warnings="error")
        rebuilt = adapter.validate_json(text)
        if type(rebuilt) is type(value) and rebuilt == value:
            return text
    return None


def _adapter(annotation: Any) -> TypeAdapter[Any]:
    with suppress(TypeError):  # Some annotations cannot be hashed.
        return _cached_adapter(annotation)
    return TypeAdapter(annotation)


_cached_adapter = lru_cache(256)(TypeAdapter)


class _attempting:  # noqa: N801  It is used like `contextlib.suppress`.
    """Suppresses any error of the user's types and values, but not an interruption."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if isinstance(error, Exception):
            reraise_interruption(error)
        return isinstance(error, Exception)
