"""The library's two context variables: the call that is being made, and the run around it."""

from collections.abc import Callable, Collection, Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING, TypeVar

from otel_effects.runtime.operation import Operation
from otel_effects.runtime.propagation import RunOrigin
from otel_effects.runtime.turns import Turn
from otel_effects.telemetry.encode import Attributes

if TYPE_CHECKING:
    from otel_effects.policy.mandates import Principal
    from otel_effects.runtime.blocks import RunEntry

_Context = TypeVar("_Context", bound="CallContext")


class CallContext:
    """What the code inside a tool call inherits from it. Contexts form a chain through `outer`.

    Each layer of a call is a context. An adapter may add one of its own, to pass data from one of
    its hooks to the next.
    """

    outer: "CallContext | None" = None
    conversation_id: str | None = None
    run_origin = RunOrigin.NAMED  # Of `conversation_id`.
    read_turn: Callable[[], Turn | None] | None = None  # Slow, and few contracts need the turn.
    agent_tools: Collection[str] = ()
    tenant: str | None = None  # From the config's `tenant`, or a principal that a gate has checked.
    lacks_tenant = False  # The config says where to find a tenant, and the call has none.
    confined = False  # The caller may see only its own tenant's operations, even if it has none.
    principal: "Principal | None" = None
    attributes: Attributes | None = None  # Added to the spans of the call.

    def inherit(self, outer: "CallContext") -> None:
        self.conversation_id, self.agent_tools = outer.conversation_id, outer.agent_tools
        self.tenant, self.lacks_tenant = outer.tenant, outer.lacks_tenant
        self.confined, self.principal = outer.confined, outer.principal
        self.attributes, self.read_turn = outer.attributes, outer.read_turn
        self.run_origin = outer.run_origin

    def chain(self) -> Iterator["CallContext"]:
        """This context and the ones around it, innermost first."""
        context: CallContext | None = self
        while context is not None:
            yield context
            context = context.outer

    def nearest(self, kind: type[_Context]) -> _Context | None:
        return next((context for context in self.chain() if isinstance(context, kind)), None)

    def operation(self) -> Operation | None:
        return self.outer.operation() if self.outer else None

    def is_active(self) -> bool:
        """False once the context is left, and when the garbage collector closes its coroutine."""
        return self in CALL.get().chain()

    def deactivate(self) -> None:
        """Unlike resetting a token, this is safe to repeat after a signal has cut it short."""
        if self.outer and self.is_active():
            CALL.set(self.outer)


NO_CALL = CallContext()
CALL: ContextVar[CallContext] = ContextVar("otel_effects.call", default=NO_CALL)
# Read it through `blocks.current_run`, which also knows the runs that generators have opened.
RUN: ContextVar["RunEntry | None"] = ContextVar("otel_effects.run", default=None)


def current_operation() -> Operation:
    """The operation of the tool that is running."""
    operation = CALL.get().operation()
    if operation is None:
        raise LookupError(
            "current_operation() works only inside a tool declared with @effect; a probe gets "
            "its operation as an argument, and a new thread needs contextvars.copy_context()"
        )
    return operation
