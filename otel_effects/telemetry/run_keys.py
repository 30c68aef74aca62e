"""The runs in whose health a call counts, as span attributes and back.

No verdict depends on them, so unreadable ones are treated as absent.
"""

from collections.abc import Collection, Mapping
from functools import lru_cache

from otel_effects.core.identity import tenant_digest
from otel_effects.telemetry import attributes as names
from otel_effects.telemetry.encode import Attributes
from otel_effects.telemetry.validation import AttributeReader, Malformed

_NO_TENANT = "-"
_digest = lru_cache(1024)(tenant_digest)


def run_attributes(
    runs: Collection[tuple[str, str | None]], own_run: str | None, secret: bytes | None
) -> Attributes:
    """`runs` are ids with their tenants. Empty if `effect.run.id`, `own_run`, says it all."""
    if all(run == (own_run, None) for run in runs):
        return {}
    return {
        names.RUN_IDS: tuple(run_id for run_id, _ in runs),
        names.RUN_TENANTS: tuple(_digest(t, secret) if t else _NO_TENANT for _, t in runs),
    }


def read_runs(attributes: Mapping[str, object]) -> list[tuple[str, str]]:
    """Each run's id with its tenant's digest, which is empty if the run has no tenant."""
    read = AttributeReader(attributes)
    try:
        run_ids = read.texts(names.RUN_IDS)
        tenants = read.texts(names.RUN_TENANTS) or (_NO_TENANT,) * len(run_ids)
    except Malformed:
        return []
    if len(tenants) != len(run_ids):
        return []
    pairs = zip(run_ids, tenants, strict=True)
    return [(run_id, "" if tenant == _NO_TENANT else tenant) for run_id, tenant in pairs]
