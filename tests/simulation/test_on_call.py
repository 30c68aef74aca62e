from functools import partial

import pytest

from otel_effects.core import decisions, standing
from otel_effects.core.evidence import Act, ActKind, ResolutionKind
from tests.simulation.invariants import Invariant
from tests.simulation.on_call import OnCallEpisode
from tests.simulation.report import story


@pytest.mark.parametrize("seed", [3, 4])
def test_no_dispatch_happens_that_nobody_has_allowed(seed):
    oracle = OnCallEpisode(seed, operations=40).play().oracle
    assert not oracle.violations, story(oracle.violations[0].order)
    used = "sent after a ruling", "sent on approval", "sent as a new operation", "closed by an undo"
    assert all(oracle.counts[name] for name in (*ResolutionKind, *ActKind, *used))


@pytest.mark.parametrize(
    ("owner", "name", "broken"),
    [
        (standing, "_spent_on", lambda *_: None),  # An approval is never used up.
        (decisions, "_withdrawal", lambda _: partial(Act, act=ActKind.WITHDRAW)),  # Voids nothing.
    ],
)
def test_it_fails_without_a_safeguard(monkeypatch, owner, name, broken):
    monkeypatch.setattr(owner, name, broken)
    violations = OnCallEpisode(3, operations=40).play().oracle.violations
    assert Invariant.ONLY_ALLOWED in {violation.invariant for violation in violations}
