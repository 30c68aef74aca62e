"""Runs the simulation over many seeds. Exits with 1 if any of them breaks an invariant."""

import argparse
import signal
import sys
from functools import partial
from multiprocessing import Pool

from tests.simulation import report
from tests.simulation.episode import OPERATIONS
from tests.simulation.faults import OTHER_ODDS, REQUEST_ODDS, Fault
from tests.simulation.job import play


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument("--seed", type=int, default=1, help="of the first episode")
    parser.add_argument("--episodes", type=int, default=200)
    parser.add_argument("--operations", type=int, default=OPERATIONS, help="in each episode")
    parser.add_argument(
        "--without", type=Fault, action="append", default=[], choices=[*REQUEST_ODDS, *OTHER_ODDS]
    )
    parser.add_argument("--show", metavar="ORDER", help="print all that happened to this order")
    parser.add_argument("--jobs", type=int, default=1, help="how many episodes run at once")
    options = parser.parse_args()

    totals, seeds = report.Totals(), range(options.seed, options.seed + options.episodes)
    # The workers leave Ctrl-C to us, so that the totals so far are still printed.
    with Pool(options.jobs, signal.signal, (signal.SIGINT, signal.SIG_IGN)) as pool:
        try:
            for done, (own, lines) in enumerate(pool.imap(partial(play, options), seeds), 1):
                totals.add(own)
                for line in lines:
                    print(line, flush=True)
                if done % 10 == 0:
                    print(f"{done} of {options.episodes} episodes", file=sys.stderr)
        finally:
            print(totals)
    return 1 if totals.violations else 0


if __name__ == "__main__":
    sys.exit(main())
