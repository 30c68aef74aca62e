"""The sizing guide's load, on PostgreSQL: `python -m benchmarks.bench.sustained MINUTES`.

One processor takes 1,000 calls a second, nine reads to each write. A write's three probes follow in
later requests. It exits with 1 if the processor falls behind, or if its totals are not exact.
"""

import statistics
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.bench import traffic
from benchmarks.bench.postgres import cpu_seconds, server_cpu
from tests.support.postgres import Postgres
from tests.support.processor import Processor
from tests.support.world import eventually, sql

CALLS_A_SECOND, REQUESTS_A_SECOND, SENDERS = 1000, 4, 4
PROBE_DELAYS = 1, 5, 15  # In seconds after the attempt.
MAX_DELAY = 5.0  # Of the last answer, and of the processor's background work.
CALL_TABLES = "effect_calls", "effect_call_blocks", "effect_unexamined"
WRITE_TABLES = "effect_observations", "effect_kind_members", "effect_terms"


def requests(seconds):
    """The body of each request, and how many spans it has."""
    later = defaultdict(list)
    for tick in range(seconds * REQUESTS_A_SECOND):
        spans = later.pop(tick, [])
        for span in traffic.calls(CALLS_A_SECOND // REQUESTS_A_SECOND):
            if span[1]["effect.kind"] == "attempt":
                spans.append(span)
            else:
                for delay in PROBE_DELAYS:
                    later[tick + delay * REQUESTS_A_SECOND].append(span)
        yield traffic.request_of(spans), len(spans)


def send(processor, seconds):
    """Returns the spans sent, each answer's delay since its request was due, and the worst lag."""

    def post(body, due):
        traffic.post(processor, body)
        return time.monotonic() - due

    start, spans, answers, lag = time.monotonic(), 0, [], 0.0
    with ThreadPoolExecutor(SENDERS) as senders:
        for tick, (body, count) in enumerate(requests(seconds)):
            due = start + tick / REQUESTS_A_SECOND
            time.sleep(max(0, due - time.monotonic()))
            answers.append(senders.submit(post, body, due))
            spans += count
            if tick % (5 * REQUESTS_A_SECOND) == 0:
                lag = max(lag, processor.metric("effect_processor_lag_seconds"))
    return spans, [answer.result() for answer in answers], lag


def disk(url, tables):
    return sum(sql(url, f"SELECT pg_total_relation_size('{table}')")[0][0] for table in tables)


def readings(processor):
    cpu = cpu_seconds([processor.process.pid]), server_cpu(processor.store)
    return *cpu, disk(processor.store, CALL_TABLES), disk(processor.store, WRITE_TABLES)


def measure(processor, seconds):
    calls, before = seconds * CALLS_A_SECOND, readings(processor)
    spans, delays, lag = send(processor, seconds)
    ours, theirs, call_bytes, write_bytes = (
        late - early for early, late in zip(before, readings(processor), strict=True)
    )
    status = Path(f"/proc/{processor.process.pid}/status").read_text()
    eventually(lambda: processor.metric("effect_verdicts_total") >= calls // 10, timeout=300)
    counted = processor.metric("effect_tool_calls_total"), processor.metric("effect_operations")
    percentiles = statistics.quantiles(delays, n=100)
    for name, value in {
        "Spans a second": f"{spans / seconds:,.0f}",
        "Time to an answer, median": f"{percentiles[49] * 1e3:.0f} ms",
        "The same, 99th percentile": f"{percentiles[98] * 1e3:.0f} ms",
        "Worst `lag_seconds`": f"{lag:.1f}",
        "Processor CPU": f"{ours / seconds:.2f} cores",
        "Processor memory": f"{int(status.partition('VmHWM:')[2].split()[0]) * 1024 / 1e6:.0f} MB",
        "PostgreSQL CPU": f"{theirs / seconds:.2f} cores",
        "Disk for recent calls": f"{call_bytes / calls:.0f} bytes a call, "
        f"{call_bytes / seconds * 6 * 3600 / 1e9:.1f} GB for 6 hours",
        "Disk for writes": f"{write_bytes / (calls // 10):.0f} bytes each, "
        f"{write_bytes / seconds * 86400 / 1e9:.0f} GB for each day of retention",
        "Calls and operations counted": "{:,.0f} and {:,.0f}".format(*counted),
    }.items():
        print(f"| {name} | {value} |")
    return counted == (calls, calls // 10) and max(delays[-1], lag) <= MAX_DELAY


def main(minutes):
    with tempfile.TemporaryDirectory() as folder, Postgres(fsync=True) as server:
        url = server.new_database()
        with Processor(Path(folder), url, "--grace", "10s") as processor:
            return not measure(processor, round(minutes * 60))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    sys.exit(main(float(sys.argv[1])))
