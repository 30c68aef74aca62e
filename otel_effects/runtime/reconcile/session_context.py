"""How the prober learns the session of the call that dispatches or retries an operation."""

from otel_effects.runtime.context import CALL, CallContext
from otel_effects.runtime.reconcile.sessions import Owner, ProbeSession


class SessionContext(CallContext):
    """Says in which session the tool `name` is being called, and for whom."""

    name: str
    owner: Owner
    session: ProbeSession


def session_context(tool: str) -> SessionContext | None:
    """The context of the current call of `tool`. That of a call around it does not count."""
    contexts = (context for context in CALL.get().chain() if isinstance(context, SessionContext))
    return next((context for context in contexts if context.name == tool), None)
