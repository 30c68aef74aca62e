"""One episode in a worker process, reduced to what can be sent back."""

import gc

from tests.simulation import report
from tests.simulation.episode import Episode


def play(options, seed):
    """Returns the episode's totals, and what there is to print about it."""
    gc.collect()
    gc.disable()  # An episode holds on to most of what it makes.
    episode = Episode(seed, options.without, options.operations).play()
    lines = []
    if order := episode.provider.orders.get(options.show):
        lines.append(report.story(order))
    if episode.oracle.violations:
        lines.append(report.failure(episode))
    return report.Totals.of(episode), lines
