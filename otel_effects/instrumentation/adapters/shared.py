"""What several adapters need in order to describe a framework's call."""

import inspect
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain, count
from typing import Any

from otel_effects.core.evidence import Transport
from otel_effects.instrumentation import catalog
from otel_effects.instrumentation.interceptor import Interceptor
from otel_effects.instrumentation.patching import function_patch, wrap_tool_function
from otel_effects.instrumentation.siblings import AgentContext
from otel_effects.runtime.context import CALL, CallContext
from otel_effects.runtime.execution.layer import Failure, Layer
from otel_effects.telemetry.diagnostics import warn


@contextmanager
def calling_as(framework: str, agent: object, **known: object) -> Iterator[None]:
    """Keeps what a hook further out knows of a call, for `calling_agent` to give to the tool's."""
    context = AgentContext(framework, agent, (), known)
    try:
        CALL.set(context)
        yield
    finally:
        context.deactivate()


def calling_agent(framework: str) -> AgentContext | None:
    """None for a call that a tool's body makes, because the agent's call id is not that call's."""
    caller = _caller()
    return caller if isinstance(caller, AgentContext) and caller.framework == framework else None


def is_described(framework: str, name: str, call_id: str | None = None) -> bool:
    """Whether a hook has this call already, as when a tool's method calls that of its base."""
    outer = _caller()
    if not isinstance(outer, Interceptor) or outer.finished:
        return False
    return (outer.framework, outer.name, outer.call.call_id) == (framework, name, call_id)


def _caller() -> CallContext | None:
    return next((at for at in CALL.get().chain() if isinstance(at, AgentContext | Layer)), None)


def class_defining(tool: object, method: str) -> type:
    return next(base for base in type(tool).__mro__ if method in vars(base))


def closure_cell(function: Any, variable: str) -> Any:
    """The cell in which a framework's wrapper holds that variable, or None."""
    names = getattr(getattr(function, "__code__", None), "co_freevars", ())
    return function.__closure__[names.index(variable)] if variable in names else None


def wrap_cell(cell: Any) -> Any:
    return wrap_tool_function(cell, "cell_contents")


def by_position(names: Iterable[str], args: Iterable[object]) -> dict[str, object]:
    """An argument beyond the names gets one, so that it still tells two requests apart."""
    return dict(zip(chain(names, map("argument_{}".format, count())), args, strict=False))


def rejects_arguments(function: Any, args: Any, kwargs: Mapping[str, Any]) -> bool:
    """Whether Python will refuse the call before the body begins, so that it is no attempt."""
    if (patch := function_patch(function)) is None:
        return False
    signature = inspect.signature(patch.original, follow_wrapped=False)
    try:
        signature.bind(*args, **kwargs)
    except TypeError:
        return True
    return False


def unread_stream(name: str, result: object) -> Failure | None:
    """A declared write that returns a generator has yet to run, so its outcome is not known.

    The generator's function stands for a result that the framework has turned into text.
    """
    contract = catalog.current.contracts.get(name)
    kinds = inspect.isgenerator, inspect.isasyncgen, inspect.isgeneratorfunction
    is_lazy = any(is_kind(result) for is_kind in kinds)
    if not is_lazy or contract is None or contract.reads:
        return None
    warn(f"{name} is a generator, so its outcome is not seen; move the write into a plain function")
    return Failure(Transport.ERROR, error_type="unread_stream")
