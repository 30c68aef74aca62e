"""python -m benchmarks.bench [calls] [resends] [loop] [hashing] [proxy] [ingest] [scale] [postgres]

Each part runs in a process of its own. It exits with 1 if a ratio is off its target.
"""

import importlib
import os
import platform
import subprocess
import sys
import tempfile
from pathlib import Path

PARTS = "calls", "resends", "loop", "hashing", "proxy", "ingest", "scale", "postgres"


def run_part(name: str) -> bool:
    # Not under /tmp, which is often memory: a sync must cost what it costs.
    with tempfile.TemporaryDirectory(prefix=".bench-", dir=".") as folder:
        rows = importlib.import_module(f"benchmarks.bench.{name}").measure(Path(folder).resolve())
        met = True
        for row in rows:
            print(row, flush=True)
            met &= row.met
    return met


def main(*names: str) -> int:
    if unknown := set(names) - set(PARTS):
        sys.exit(f"there is no part {unknown.pop()}; choose from {', '.join(PARTS)}")
    for variable in [name for name in os.environ if name.startswith("OTEL_")]:
        del os.environ[variable]
    if len(names) == 1:
        return not run_part(names[0])
    print(f"Python {platform.python_version()}, {platform.machine()}, {os.cpu_count()} cores\n")
    print("| Work | Ours | Reference | | Ratio | Target | |\n" + "|---" * 7 + "|", flush=True)
    command = [sys.executable, "-m", "benchmarks.bench"]
    return max(subprocess.run([*command, name]).returncode for name in names or PARTS)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
