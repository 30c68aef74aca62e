"""An operation as a tool's body, its probe and its outcome check see it."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any

from otel_effects.runtime.reconcile.sessions import ProbeSession
from otel_effects.store.record import Record


class Operation:
    """One logical write, however many attempts it takes.

    Attributes:
        id: 32 hex characters. Send it with the request, so that a probe can find the effect.
        tool: The tool's name.
        tenant: From the run, if it named one.
        run_id: The run in which the operation began, if any.
        request_hash: The hash of the request.
        kept: The arguments named in `keep`, in their JSON form.
    """

    # Inside the tool: the number of the attempt that is running, and whether its receipt is saved.
    _attempt_number: int | None = None
    _in_ledger = False
    _session: ProbeSession | None = None  # Inside a probe that is another tool.

    def __init__(
        self,
        record: Record,
        request_hash: str,
        key: str,
        hasher: Callable[[Mapping[str, object]], str],
    ) -> None:
        self._id = record.subject.id
        self.tool = record.subject.tool
        self.tenant = record.tenant
        self.run_id = record.subject.run_id
        self.request_hash = request_hash
        self.kept: Mapping[str, Any] = deepcopy(record.kept) if record.kept else {}
        self._key = key
        self._hasher = hasher
        self._key_taken = False
        self._named = False  # The id or the key was read, so a probe has looked for this operation.
        self._receipt_hash: str | None = None

    @property
    def id(self) -> str:
        self._named = True
        return self._id

    @property
    def idempotency_key(self) -> str:
        """The key to give the provider. An attempt that never reads it counts as having none."""
        self._key_taken = self._named = True
        return self._key

    @property
    def metadata(self) -> dict[str, str]:
        """Ready to be stored with the effect, in a provider's metadata field."""
        return {"effect_operation_id": self.id, "effect_request_hash": self.request_hash}

    def hash_of(self, /, **arguments: object) -> str:
        """The request hash of a call with these arguments, for `Match`."""
        return self._hasher(arguments)

    def replayed(self, request_hash: str) -> None:
        """Say that the provider answered from its record of an earlier request with this hash."""
        self._receipt_hash = str(request_hash)

    def __repr__(self) -> str:
        return f"<Operation {self._id} of {self.tool}>"
