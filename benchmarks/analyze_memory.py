"""Peak memory of `otel-effects analyze` on a large file, beside that on a tenth of it.

python benchmarks/analyze_memory.py [MEGABYTES]
"""

import json
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

# The opening, the text between batches of spans, the close, and the indent of each layout.
OPEN = '{"resourceSpans":[{"resource":{},"scopeSpans":[{"spans":['
CLOSE = "]}]}]}\n"
LAYOUTS = {
    "a request a line": (CLOSE + OPEN, None),
    "one long line": (",", None),
    "one pretty document": (",\n", 2),
}


def spans() -> Iterator[list[dict]]:
    """Nothing but small tool spans, which is the worst case. Each pair is a blind retry."""
    rng = random.Random(0)
    while True:
        batch = []
        for _ in range(100):
            trace = rng.randbytes(16).hex()
            attributes = {
                "gen_ai.operation.name": "execute_tool",
                "gen_ai.tool.name": "send_email",
                "gen_ai.tool.call.arguments": json.dumps({"to": trace}),
            }
            batch += [
                {
                    "traceId": trace,
                    "spanId": rng.randbytes(8).hex(),
                    "name": "execute_tool send_email",
                    "startTimeUnixNano": str((1_750_000_000 + 2 * attempt) * 10**9),
                    "endTimeUnixNano": str((1_750_000_001 + 2 * attempt) * 10**9),
                    "attributes": [
                        {"key": key, "value": {"stringValue": value}}
                        for key, value in attributes.items()
                    ],
                    "status": {"code": 0 if attempt else 2},
                }
                for attempt in range(2)
            ]
        yield batch


def write(path: Path, size: int, between: str, indent: int | None) -> int:
    count = 0
    with path.open("w") as file:
        for batch in spans():
            file.write((between if count else OPEN) + json.dumps(batch, indent=indent)[1:-1])
            count += len(batch)
            if file.tell() >= size:
                break
        file.write(CLOSE)
    return count


def peak_megabytes(path: Path, retries: int) -> float:
    command = [sys.executable, "-m", "otel_effects", "analyze", path]
    process = subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    )
    report = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status or f"undeclared tools: {retries}\n" not in report:
        sys.exit(f"analyze did not find the {retries} retries:\n{report}")
    return usage.ru_maxrss / (10**6 if sys.platform == "darwin" else 10**3)


def main(megabytes: str = "1000") -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "traces.json")
        for layout, (between, indent) in LAYOUTS.items():
            peaks = []
            for size in (int(megabytes) * 10**5, int(megabytes) * 10**6):
                count = write(path, size, between, indent)
                peaks.append(peak_megabytes(path, retries=count // 2))
            small, large = peaks
            print(
                f"{layout}: {count:,} spans in {megabytes} MB, peak {large:.0f} MB, "
                f"{large / small:.2f} times the peak on a tenth of it",
                flush=True,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
