"""Wraps a tool's own function where the framework holds it.

A framework's hook is too far out. There, validation has yet to run, an exception may be text, and
a timeout hides a thread that is still working. The tap sees the body begin and end.
"""

import functools
import inspect
import threading
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, Protocol

from otel_effects.runtime.signature import Binder, is_async

_UNDO = "_otel_effects_undo"
_taps: weakref.WeakSet[Callable[..., Any]] = weakref.WeakSet()
_lock = threading.Lock()


class Listener(Protocol):
    def takes(self, tap: Callable[..., Any]) -> bool: ...
    def run_body(self, binder: Binder, args: Any, kwargs: Any) -> Any: ...
    async def run_body_async(self, binder: Binder, args: Any, kwargs: Any) -> Any: ...


LISTENER: ContextVar[Listener | None] = ContextVar("otel_effects.listener", default=None)


def tap(owner: object, attribute: str) -> Callable[..., Any] | None:
    """Tap the function at `owner.attribute`, once. With no listener a tap only passes calls on.

    Returns what is there afterwards, which is no tap unless it was a plain function or method.
    """
    with _lock:
        function: Callable[..., Any] | None = getattr(owner, attribute, None)
        if function is None or is_tap(function) or not _can_tap(function):
            return function
        wrapper = _wrap(function)
        put = setattr if isinstance(owner, type) else object.__setattr__
        put(owner, attribute, wrapper)
        setattr(wrapper, _UNDO, functools.partial(put, owner, attribute, function))
        _taps.add(wrapper)
        return wrapper


def is_tap(function: object) -> bool:
    return inspect.isfunction(function) and function in _taps


def untap_all() -> None:
    with _lock:
        for wrapper in list(_taps):
            getattr(wrapper, _UNDO)()
        _taps.clear()


def _can_tap(function: Callable[..., Any]) -> bool:
    inner = inspect.unwrap(function)
    lazy = inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner)
    return (inspect.isfunction(function) or inspect.ismethod(function)) and not lazy


def _wrap(function: Callable[..., Any]) -> Callable[..., Any]:
    binder = Binder(function)

    @functools.wraps(function)
    def tapped(*args: Any, **kwargs: Any) -> Any:
        listener = LISTENER.get()
        if listener and listener.takes(tapped):
            return listener.run_body(binder, args, kwargs)
        return function(*args, **kwargs)

    @functools.wraps(function)
    async def tapped_async(*args: Any, **kwargs: Any) -> Any:
        listener = LISTENER.get()
        if listener and listener.takes(tapped_async):
            return await listener.run_body_async(binder, args, kwargs)
        return await function(*args, **kwargs)

    return tapped_async if is_async(function) else tapped
