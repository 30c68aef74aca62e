"""CPU time of `otel-effects analyze` on each format, at the usual size and at ten times that.

python -m benchmarks.analyze_formats [RUNS]

The input is the tests' sample run, repeated with new trace ids. A ratio near 10 is linear.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

from tests.support.cli import cli
from tests.support.exports import CONFIG, FORMS

TRACE = "0a1c0ffee0ddba11c0ffee0ddba11a7a"
# For a form that is one document: the key of the list that grows, or "" if it is that list.
LAYOUTS = {
    "collector.jsonl": None,
    "collector.binpb": None,
    "console.txt": None,
    "langsmith.jsonl": None,
    "phoenix-dataframe.csv": None,
    "jaeger.json": "data",
    "tempo download": "batches",
    "zipkin.json": "",
    "phoenix.json": "data",
    "langfuse download": "observations",
}


def copies(text: bytes, runs: int) -> list[bytes]:
    old = TRACE[-8:]
    return [
        text.replace(old.encode(), b"%08x" % run)
        .replace(bytes.fromhex(TRACE[-12:]), bytes(2) + run.to_bytes(4))
        .replace(b"op-1", b"%04x" % (run % 2**16))
        for run in range(runs)
    ]


def sample(form: str, runs: int) -> bytes:
    key = LAYOUTS[form]
    if key is None:
        return b"".join(copies(FORMS[form], runs))
    documents = map(json.loads, copies(FORMS[form], runs))
    records = [record for document in documents for record in (document[key] if key else document)]
    return json.dumps({key: records} if key else records, indent=1).encode()


def seconds(folder: Path, data: bytes, runs: int) -> float:
    (folder / "traces").write_bytes(data)
    began = time.process_time()
    finished = cli("analyze", "--json", "--config", folder / "config", folder / "traces")
    took = time.process_time() - began
    if (
        finished.code != 1
        or sum(o["verdict"] == "unsafe_retry" for o in finished.operations) != runs
    ):
        sys.exit(f"analyze did not find the {runs} retries:\n{finished.err}")
    return took


def main(runs: str = "200") -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "config").write_text(CONFIG)
        for form in LAYOUTS:
            sizes = 1, int(runs), 10 * int(runs)  # The first warms the caches.
            _, usual, large = (seconds(folder, sample(form, size), size) for size in sizes)
            megabytes = (folder / "traces").stat().st_size / 1e6
            print(f"{form}: {megabytes:.0f} MB in {large:.1f} s, ratio {large / usual:.1f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
