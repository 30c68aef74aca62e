"""What a caller asks for, as plain data: all that the guard needs in order to decide."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from otel_effects.contracts.arguments import Arguments, InvalidArguments
from otel_effects.contracts.registry import Tool
from otel_effects.core.canonical import Json, NotCanonical
from otel_effects.core.evidence import Subject, ToolClass
from otel_effects.core.identity import intent_id, random_id
from otel_effects.core.interruptions import reraise_interruption
from otel_effects.runtime.guard.callers import caller_of
from otel_effects.runtime.propagation import RemoteCall, RunOrigin
from otel_effects.runtime.turns import Turn
from otel_effects.store.migrations import newest_format
from otel_effects.store.record import Record
from otel_effects.store.transaction import RunKey
from otel_effects.telemetry.diagnostics import warn

_MAX_KEY = 255
_NO_HASH = "0" * 64  # Stands in for the hash of a request that could not be hashed.


class FormerIntent(NamedTuple):
    """The intent that the same call had before an upgrade, or before host runs were switched on."""

    id: str
    lacks_run: bool
    lacks_tenant: bool


class Request(Struct, kw_only=True):
    tool: Tool
    service: str
    run_id: str | None
    run_is_trace: bool  # The caller named no run, so `run_id` is the trace's id, or None.
    enclosing_runs: tuple[RunKey, ...]
    tenant: str | None
    agent_tools: Collection[str]
    call_id: str | None
    remote: RemoteCall | None
    principal: str | None = None
    turn: Turn | None = None
    run_origin: RunOrigin = RunOrigin.NAMED
    tenant_is_principals: bool = False  # Format 1 gave such a call no tenant.
    stamped: bool = False  # The call is to go out with its contract's `stamp`.
    continues: bool = False  # It is the next round of an MCP call that has asked for input.
    # `identify` fills in the rest.
    intent: str = ""
    former_intents: tuple[FormerIntent, ...] = ()
    shared_intent: str | None = None  # In an implicit run, the intent that all such runs share.
    identity: str | None = None  # The intent without its run, if the tool has a probe.
    caller: bytes | None = None  # The principal and the credentials, where results are replayed.
    request_hash: str = _NO_HASH
    own_hash: str | None = None  # Our hash, when `request_hash` is the MCP client's.
    kept: dict[str, Json] | None = None
    given_key: str | None = None  # The idempotency key that the caller of an observed tool chose.
    unhashed: str | None = None  # An argument that may set two calls apart, and has no hash.
    credentials: Collection[str] = ()  # The names of the arguments left out as credentials.
    problem: str | None = None  # Why the arguments name no operation.

    @property
    def runs(self) -> Collection[RunKey]:
        """The runs in whose health the operation counts."""
        if self.run_id is None or (self.run_id, self.tenant) in self.enclosing_runs:
            return self.enclosing_runs
        own = RunKey(self.run_id, self.tenant)
        if self.tenant and not (self.enclosing_runs or self.run_is_trace):
            # Else `run(thread_id).health()` would find no writes, and answer `healthy`.
            return own, RunKey(self.run_id, None)
        return (*self.enclosing_runs, own)

    @property
    def allows_repeats(self) -> bool:
        return self.tool.contract.allows_repeats(has_run=self.run_id is not None)

    @property
    def counted_turn(self) -> Turn | None:
        """The turn, if the contract lets another turn repeat the call."""
        return self.turn if self.turn and self.tool.contract.repeats == "next_turn" else None

    def new_record(self, operation_id: str | None = None) -> Record:
        contract = self.tool.contract
        subject = Subject(
            id=operation_id or (random_id() if self.allows_repeats else self.intent),
            service=self.service,
            tool=contract.name,
            tool_class=contract.tool_class,
            run_id=self.run_id,
        )
        permanent = contract.scope == "service" and not self.problem
        return Record(
            subject=subject,
            tenant=self.tenant,
            permanent=permanent,
            kept=self.kept or {},
            identity=self.identity,
            format=newest_format(),
        )

    def update(self, record: Record, *, has_applied: bool) -> None:
        """Bring a record up to date with the declared tool that is about to be dispatched."""
        ours = self.new_record(record.subject.id)
        if record.subject.tool_class is ToolClass.UNKNOWN:
            # A webhook or an MCP client with no contract began the record. This tool has the probe.
            record.subject, record.tenant = ours.subject, ours.tenant
            record.permanent, record.identity, has_applied = ours.permanent, ours.identity, False
        record.subject = replace(record.subject, tool_class=ours.subject.tool_class)
        if not has_applied:
            record.kept = record.kept | ours.kept

    def identify(self, values: Mapping[str, object], secret: bytes | None) -> None:
        """Hash the arguments and derive the intent, or else set `problem`."""
        try:
            arguments = Arguments(self.tool.contract, values)
            self.request_hash = arguments.request_hash(secret)
            if not self.tool.contract.reads:
                self._identify_write(arguments, values, secret)
        except InvalidArguments as error:
            self.problem = str(error)
        except NotCanonical as error:
            self.problem = f"The request cannot be hashed: {error}."
        except Exception as error:  # noqa: BLE001  Reading an argument can run the user's code.
            reraise_interruption(error)
            self.problem = f"Hashing the request failed with {type(error).__name__}."
            warn(f"{self.tool.contract.name}: {self.problem}", error=error)
        if self.problem:
            self.intent = random_id()
        elif self.remote and self.remote.declared:
            # Both sides judge this attempt, and the client may not know our defaults.
            self.own_hash, self.request_hash = self.request_hash, self.remote.request_hash

    def _identify_write(
        self, arguments: Arguments, values: Mapping[str, object], secret: bytes | None
    ) -> None:
        contract = self.tool.contract
        identity = arguments.identity()
        self.kept = arguments.kept() if contract.keep else None
        self.credentials = arguments.credentials
        for name, kind in arguments.left_out.items():
            warn(
                f"{contract.name}: argument `{name}` holds a {kind.__name__}, which is left out "
                "of the request hash, so a change in it goes unseen. Pass plain data, a dataclass "
                "or a pydantic model, or list the argument under `ignore`."
            )
            self.unhashed = self.unhashed or (name if arguments.may_tell_apart(name) else None)
        key = contract.key_argument and not contract.enforced and values.get(contract.key_argument)
        if key:
            self.given_key = str(key)[:_MAX_KEY].encode(errors="replace").decode()
        if contract.replays:
            self.caller = caller_of(self.principal, values)

        def intent_of(run_id: str | None, tenant: str | None) -> str:
            return intent_id(
                service=self.service,
                tenant=tenant,
                run_id=run_id,
                tool=contract.name,
                # The hash already stands for all the arguments, which may be large.
                identity=identity if contract.identity_names else self.request_hash,
                secret=secret,
                flat=arguments.flat,
            )

        run_id = self.run_id if contract.scope == "run" else None
        self.intent = intent_of(run_id, self.tenant)
        if self.run_origin is RunOrigin.IMPLICIT and contract.scope == "run":
            self.shared_intent = intent_of(None, self.tenant)
        run_is_hosts = self.run_origin is RunOrigin.HOST and run_id is not None
        if run_is_hosts or self.tenant_is_principals:
            runs = (run_id, None) if run_is_hosts else (run_id,)
            tenants = (self.tenant, None) if self.tenant_is_principals else (self.tenant,)
            self.former_intents = tuple(
                FormerIntent(intent_of(run, tenant), run != run_id, tenant != self.tenant)
                for run in runs
                for tenant in tenants
                if (run, tenant) != (run_id, self.tenant)
            )
        if contract.probe:
            # An upsert that is named by all its arguments rightly keeps one ref as its content
            # changes, so all its operations count as one identity.
            shares_refs = contract.tool_class is ToolClass.UPSERT and not contract.identity_names
            self.identity = contract.name if shares_refs else intent_of(None, self.tenant)
