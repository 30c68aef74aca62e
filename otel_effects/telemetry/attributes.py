"""Span attribute names. They are a public contract, described in docs/telemetry.md."""

KIND = "effect.kind"
OPERATION_ID = "effect.operation.id"
RUN_ID = "effect.run.id"
RUN_IDS = "effect.run.ids"
RUN_TENANTS = "effect.run.tenants"
EVIDENCE_ID = "effect.evidence.id"
COPY = "effect.evidence.copy"
START = "effect.evidence.start"
END = "effect.evidence.end"

TOOL_CLASS = "effect.tool.class"
FORWARDS_TO = "effect.tool.forwards_to"
REQUEST_HASH = "effect.request.hash"
IDEMPOTENCY_KEY = "effect.idempotency_key"
TRANSPORT = "effect.transport"
ATTEMPT = "effect.attempt"
RETRYABLE = "effect.retryable"
REFUSAL = "effect.refusal"
RETRY_AFTER = "effect.retry_after"
PAGED = "effect.paged"
PRINCIPAL = "effect.principal"
SURFACE = "effect.surface.name"
SURFACE_VERSION = "effect.surface.version"
REF = "effect.ref"
REF_STATUS = "effect.ref.status"
REPLAYED = "effect.replayed"
RESENDS = "effect.http.resends"
RESENDS_BLOCKED = "effect.http.resends_blocked"
HTTP_METHOD = "effect.http.method"
RECEIPT_HASH = "effect.receipt.request_hash"
CONTRACT = "effect.contract."  # Followed by a field of `Terms`.

AUTHORITY = "effect.probe.authority"
PROVES = "effect.probe.proves"  # `AUTHORITY` in words that Logfire does not scrub.
MATCHES = "effect.probe.matches"
REFS = "effect.probe.refs"
LAG = "effect.probe.lag"
DONE = "effect.probe.done"  # Stands in for `MATCHES` if a ref is not done, or a suspect 0.
SUSPECT = "effect.probe.suspect"
UNATTRIBUTED = "effect.probe.unattributed"
ACCOUNTED_FOR = "effect.probe.accounted_for"
DOUBT = "effect.probe.doubt"
UNFINISHED = "effect.probe."  # Followed by `pending`, `partial` or `failed`.

RELATION = "effect.link.relation"
LINKED_OPERATION = "effect.link.operation.id"
LINKED_REFS = "effect.link.refs"
SPENT = "effect.link.spent"

RESOLUTION = "effect.resolution"
RESOLVED_BY = "effect.resolution.by"
ACT = "effect.act"
ACT_BY = "effect.act.by"
ACT_REFS = "effect.act.refs"
VOIDS = "effect.voids"
OUTCOME = "effect.outcome"
OUTCOME_FINAL = "effect.outcome.final"

VERDICT = "effect.verdict"
REASON = "effect.verdict.reason"
NEXT = "effect.next"
STATE = "effect.state"

DIGEST = ".digest"  # Follows the name of a ref's or a key's attribute. See `scrubbing.py`.

# The Collector sets these on another producer's span, in place of the private text that shows them.
SEEN_PAUSED = "effect.seen.paused"
SEEN_INVALID = "effect.seen.invalid"
SEEN_NO_RESULT = "effect.seen.no_result"
SEEN_CAPTURING = "effect.seen.capturing"
SEEN_OUTPUT_FUNCTION = "effect.seen.output_function"

GENAI_OPERATION = "gen_ai.operation.name"
EXECUTE_TOOL = "execute_tool"
TOOL_NAME = "gen_ai.tool.name"
TOOL_TYPE = "gen_ai.tool.type"
TOOL_CALL_ID = "gen_ai.tool.call.id"
ERROR_TYPE = "error.type"
SERVICE_NAME = "service.name"

UNKNOWN_SERVICE = "unknown_service"
