"""An operation's evidence, merged and sorted into the groups that the rules speak of."""

import math
from bisect import bisect_left
from collections.abc import Iterable
from itertools import accumulate

from otel_effects.core.evidence import (
    DEFAULT_DEADLINE,
    IGNORED,
    LIVE,
    Attempt,
    Evidence,
    Gap,
    Outcome,
    Reading,
    Resolution,
    Ruling,
    Transport,
    merge,
)


class History:
    """Every list is in order of start.

    `evidence` and `dispatched` cover the operation's whole life. The others leave out what a
    person's `not_applied` has set aside.
    """

    def __init__(self, evidence: Iterable[Evidence]) -> None:
        self.evidence = merge(evidence)
        self.dispatched: list[Attempt] = []
        self.ruled_out_at: float | None = None
        for record in self.evidence:
            if isinstance(record, Attempt) and record.transport not in IGNORED:
                self.dispatched.append(record)
            elif isinstance(record, Resolution) and record.ruling is Ruling.NOT_APPLIED:
                self.ruled_out_at = record.start

        since = -math.inf if self.ruled_out_at is None else self.ruled_out_at
        left = [record for record in self.evidence if record.start > since]
        self.attempts = [attempt for attempt in self.dispatched if attempt.start > since]
        self.live = [attempt for attempt in self.attempts if attempt.transport in LIVE]
        self.pending = [attempt for attempt in self.live if attempt.transport is Transport.PENDING]
        self.refusals = [
            r for r in left if isinstance(r, Attempt) and r.transport is Transport.BLOCKED
        ]
        self.readings = [r for r in left if isinstance(r, Reading)]
        self.sightings = [reading for reading in self.readings if reading.is_sighting]
        self.resolutions = [r for r in left if isinstance(r, Resolution)]
        self.outcomes = [r for r in left if isinstance(r, Outcome)]
        self.gaps = [r for r in left if isinstance(r, Gap)]

        self._absences = [reading for reading in self.readings if reading.shows_absence]
        self._absent_until = list(accumulate((r.start - r.lag for r in self._absences), max))
        self.uncleared = [attempt for attempt in self.live if not self.cleared_by(attempt)]

    def cleared_by(self, attempt: Attempt) -> Reading | None:
        """The first probe that proves that this attempt had no effect."""
        if attempt.transport is Transport.PENDING or attempt.terms.settle is None:
            return None
        index = bisect_left(self._absent_until, attempt.end + attempt.terms.settle)
        return self._absences[index] if index < len(self._absences) else None

    @property
    def tells_a_story(self) -> bool:
        """False for refusals alone, which mean that the dispatches were seen elsewhere."""
        return bool(self.dispatched or self.readings) or self.ruled_out_at is not None

    @property
    def refs(self) -> list[str]:
        """The provider's ids of the effects that may exist."""
        seen = {ref for sighting in self.sightings for ref in sighting.refs}
        return sorted(seen | {attempt.ref for attempt in self.uncleared if attempt.ref})

    @property
    def settled_at(self) -> float:
        """When every attempt so far has either landed or never will. Needs an attempt."""
        attempts = self.live or self.attempts
        return max(attempt.end + (attempt.terms.settle or 0) for attempt in attempts)

    @property
    def visible_at(self) -> float:
        """When a probe, however stale its reads, can see all that those attempts did."""
        return self.settled_at + max((reading.lag for reading in self.readings), default=0)

    @property
    def deadline(self) -> float | None:
        """When reconciliation gives up. A person's ruling starts the wait afresh."""
        if not self.attempts:
            return self.gaps[-1].end + DEFAULT_DEADLINE if self.gaps else None
        since = max([self.visible_at, *(resolution.end for resolution in self.resolutions)])
        return since + self.attempts[-1].terms.deadline
