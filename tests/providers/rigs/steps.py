"""What most tests of a provider do."""

import pytest

VOUCHED = {"authority": "authoritative", "settle": "10s"}
FOUND = ("verified_applied", "probe")
ABSENT = ("verified_not_applied", "probe")
UNKNOWN = ("indeterminate", "outcome_unknown")
DUPLICATE = ("duplicate_effect", "multiple_effects")


def fail(rig, fault, write, text="one", **arguments):
    """The client's own exception must reach the caller."""
    rig.faults.append(fault)
    with pytest.raises(rig.error):
        write(text, **arguments)


def settled(world):
    """The verdict after a look that is late enough to prove absence."""
    world.skip(11)
    world.reconcile()
    return world.verdict


def probe_failed(world):
    settled(world)
    return {reading.matches for reading in world.only.history.readings} == {None}
