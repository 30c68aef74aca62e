"""Runs the simulation over many seeds. Exits with 1 if any of them breaks an invariant."""

import argparse
import gc
import sys

from tests.simulation import report
from tests.simulation.episode import OPERATIONS, Episode
from tests.simulation.faults import OTHER_ODDS, REQUEST_ODDS, Fault


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument("--seed", type=int, default=1, help="of the first episode")
    parser.add_argument("--episodes", type=int, default=200)
    parser.add_argument("--operations", type=int, default=OPERATIONS, help="in each episode")
    parser.add_argument(
        "--without", type=Fault, action="append", default=[], choices=[*REQUEST_ODDS, *OTHER_ODDS]
    )
    parser.add_argument("--show", metavar="ORDER", help="print all that happened to this order")
    options = parser.parse_args()

    gc.set_threshold(100_000)  # An episode holds on to most of what it makes.
    totals = report.Totals()
    for done, seed in enumerate(range(options.seed, options.seed + options.episodes), 1):
        episode = Episode(seed, options.without, options.operations).play()
        totals.add(episode)
        if order := episode.provider.orders.get(options.show):
            print(report.story(order))
        if episode.oracle.violations:
            print(report.failure(episode), flush=True)
        if done % 10 == 0:
            print(f"{done} of {options.episodes} episodes", file=sys.stderr)
    print(totals)
    return 1 if totals.violations else 0


sys.exit(main())
