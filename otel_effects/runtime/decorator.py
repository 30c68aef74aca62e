"""`@effect`."""

import functools
import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, Literal, TypeVar, cast

from otel_effects.contracts.contract import Mode, check_confirm, declare
from otel_effects.contracts.durations import Duration
from otel_effects.contracts.errors import ContractError
from otel_effects.contracts.probe import Match, Probe, Ref
from otel_effects.contracts.registry import MARK, Tool, register
from otel_effects.contracts.result_options import GivenTest
from otel_effects.runtime.binding import Binder, is_async
from otel_effects.runtime.execution.layer import Layer
from otel_effects.runtime.loops import current_loop
from otel_effects.runtime.operation import Operation
from otel_effects.telemetry.diagnostics import warn

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Met = bool | Literal["failed"] | None


def effect(
    tool_class: Literal["read", "upsert", "keyed", "one_shot"],
    /,
    *,
    name: str | None = None,
    identity: Sequence[str] | None = None,
    scope: Literal["run", "service"] = "run",
    repeats: Literal["allow", "refuse", "next_turn"] | Duration | None = None,
    ignore: Sequence[str] = (),
    keep: Sequence[str] = (),
    key_window: Duration | None = None,
    key_argument: str | None = None,
    stamp: Mapping[str, str] | None = None,
    settle: Duration | None = None,
    probe: Probe | None = None,
    outcome: Callable[[Operation], _Met | Awaitable[_Met]] | None = None,
    ref: Callable[[Any], Ref | Match | None] | str | None = None,
    failed: GivenTest | Literal[False] | None = None,
    rejected: GivenTest | None = None,
    pending: GivenTest | Literal[False] | None = None,
    rejects: type[Exception] | int | Sequence[type[Exception] | int] = (),
    max_attempts: int | None = None,
    deadline: Duration | None = None,
    irreversible: bool = False,
    resend: bool = True,
    hosts: Sequence[str] | None = None,
    supersede: bool | None = None,
    wait: Duration | None = None,
    confirm: Duration | None = None,
    on_repeat: Literal["refuse", "return"] | None = None,
    result: Callable[[Any], object] | str | None = None,
    recover: Callable[[Operation, str], object] | None = None,
    compensate: Callable[[Operation, str], object] | None = None,
    compensation_probe: Probe | None = None,
    mode: Literal["enforce", "observe"] | None = None,
) -> Callable[[_Function], _Function]:
    """Declare what a sync or async function does to the world, and guard it against repeats.

    Args:
        tool_class: `read`; `upsert` if it is safe to repeat; `keyed` if the provider honours an
            idempotency key; else `one_shot`.
        name: The tool's name in hashes and spans. By default, the function's.
        identity: The arguments that name the operation, or "all". An enforced write needs it.
            Here and in `keep`, a dotted path such as `order.lines.0.sku` names a part of one.
        scope: `service` if the identity is unique across runs.
        repeats: When a call after a received success is a new operation: always (`allow`), in
            another turn (`next_turn`), or once a duration has passed.
        ignore: Arguments left out of the request hash.
        keep: Arguments that the probe needs. They are stored in the ledger.
        key_window: How long the provider remembers a key.
        key_argument: The argument that carries the key. `enforce` fills it in.
        stamp: The text that `enforce` gives an argument so that a probe can find the effect, as
            in `{"body": "{body} <!-- {op.id} -->"}`.
        settle: The longest that a request can take to become visible. Without it, a probe that
            finds nothing proves nothing.
        probe: How to look for the effect.
        outcome: Checks what the user wanted, once the effect is verified. It returns True,
            False, or "failed" if the outcome will never be met.
        ref: A dotted path to the provider's id in the result, or a function that reads the id. A
            function may return a `Match`, which also gives the effect's status.
        failed: A function or a matcher that tells a result which reports a failure. It replaces
            the default, which knows `{"ok": false}` and the like. False turns that off.
        rejected: A test of the result or the exception, which vouches that nothing happened.
        pending: A test of the result, which says that the provider is not done yet.
        rejects: Exception classes and HTTP statuses that mean that nothing happened.
        max_attempts: The most dispatches that may have applied.
        deadline: How long to keep looking once all has settled. By default, 15 minutes.
        irreversible: Any second dispatch needs a person.
        resend: Whether a `keyed` or `upsert` call may be repeated while its outcome is unknown.
        hosts: Where the write goes. Under `instrument()`, the tool's HTTP client cannot send a
            request there again after its answer was lost.
        supersede: Whether other arguments start a new operation once the first is verified not
            applied. By default they do, except for a `keyed` tool.
        wait: How long a call may wait for evidence before it is refused as `in_flight` or
            `outcome_unknown`.
        confirm: How long a success is held back until the probe has found its effect.
        on_repeat: `return` gives a repeat the first call's result in place of `already_applied`.
        result: A function or a dotted path that picks what to store of the result.
        recover: `recover(op, ref)` rebuilds a result that was lost or not stored.
        compensate: `compensate(op, ref)` takes back one effect, when a person asks for that. It
            runs as an operation of its own, which is its `current_operation()`.
        compensation_probe: Finds what `compensate` has done, such as a refund. Its operation's
            `kept["undone_ref"]` is the effect that was to be undone.
        mode: `observe` records and never refuses.

    Raises:
        ContractError: At declaration, if the options do not fit each other or the function.
    """
    options = dict(locals())
    options["class"] = options.pop("tool_class")
    if callable(tool_class):
        raise ContractError('@effect needs the class of the tool, as in @effect("read")')

    def decorate(function: _Function) -> _Function:
        if isinstance(function, staticmethod | classmethod):
            return cast(_Function, type(function)(decorate(cast(_Function, function.__func__))))
        own_name = getattr(function, "__name__", None)
        try:
            _check_kind(function)
            binder = Binder(function)
            contract = declare(options | {"name": name or own_name}, Mode.ENFORCE)
            binder.check(contract)
            if doubt := check_confirm(contract):
                warn(doubt)
            tool = Tool(
                contract,
                binder.defaults,
                origin=None if name else _origin(function),
                receiver=[name for name in binder.receiver if name not in contract.ignore],
                function=function,
                from_factory=_is_made_at_run_time(function),
            )
            register(tool)
        except ContractError as error:
            raise ContractError(f"@effect on {name or own_name or 'a callable'}: {error}") from None
        return cast(_Function, _guarded(function, tool, binder))

    return decorate


def _check_kind(function: Callable[..., Any]) -> None:
    if not callable(function) or isinstance(function, type):
        raise ContractError(
            "it must be applied to a function; put it below a framework's own decorator"
        )
    inner = inspect.unwrap(function)
    if inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner):
        raise ContractError(
            "a generator does its work after the call has returned; move the write into a plain "
            "function and declare that one"
        )


def _origin(function: Callable[..., Any]) -> str | None:
    """The function's full name, or None if another of that name may be this one defined again."""
    module, path = function.__module__, function.__qualname__
    if "<locals>" in path:
        return None
    return None if module in ("__main__", "__mp_main__") and "." not in path else f"{module}.{path}"


def _is_made_at_run_time(function: Callable[..., Any]) -> bool:
    """True for a nested function, a bound method, a partial or any other callable object."""
    return not inspect.isfunction(function) or "<locals>" in function.__qualname__


def _guarded(function: Callable[..., Any], tool: Tool, binder: Binder) -> Callable[..., Any]:
    contract = tool.contract
    filled = contract.key_argument if contract.enforced else None

    def bind(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, object] | None:
        try:
            return binder.bind(args, kwargs, filled)
        except TypeError as error:
            if contract.enforced:
                raise TypeError(f"{contract.name}() {error}") from None
            return None  # The function raises its own TypeError, as it would without us.

    @functools.wraps(function)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        if (values := bind(args, kwargs)) is None:
            return function(*args, **kwargs)
        if tool.gives_coroutines and contract.wait and contract.enforced and current_loop():
            return Layer(tool, values).run_when_awaited(binder.body(args, kwargs))
        return Layer(tool, values).run(binder.body(args, kwargs))

    @functools.wraps(function)
    async def guarded_async(*args: Any, **kwargs: Any) -> Any:
        if (values := bind(args, kwargs)) is None:
            return await function(*args, **kwargs)
        return await Layer(tool, values).run_async(binder.body(args, kwargs))

    wrapper = guarded_async if is_async(function) else guarded
    setattr(wrapper, MARK, tool)
    return wrapper
