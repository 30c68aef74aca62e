"""One run in every format: the samples in tests/data/exports, and forms derived from them."""

import base64
import csv
import gzip
import io
import json
import re

from tests.support.evidence import DATA

FOLDER = DATA / "exports"
SAVED = {p.name: p.read_bytes() for p in FOLDER.iterdir() if p.suffix not in (".py", ".md", "")}
CONFIG = "tools: {send_mail: {class: one_shot, identity: [to]}, get_order: {class: read}}"


def loaded(name):
    text = SAVED[name]
    return [*map(json.loads, text.splitlines())] if name.endswith("l") else json.loads(text)


def as_json(value, **options):
    return json.dumps(value, **options).encode()


def as_lines(records):
    return b"".join(as_json(record) + b"\n" for record in records)


def as_csv(records, cell=lambda v: v if isinstance(v, str) else json.dumps(v), **options):
    text = io.StringIO()
    columns = dict.fromkeys(key for record in records for key in record)
    writer = csv.DictWriter(text, columns, **options)
    writer.writeheader()
    writer.writerows({k: cell(v) for k, v in r.items() if v is not None} for r in records)
    return text.getvalue().encode()


def _tempo_api(document):
    def encode(found):
        return found[1] + base64.b64encode(bytes.fromhex(found[2].decode()))

    return re.sub(rb'([eEn]Id": ")(\w+)', encode, as_json(document))


def _grafana(batch):
    """Grafana's download has the names of an old OTLP, and the scope after its spans."""
    scopes = [
        {"spans": s["spans"], "instrumentationLibrary": s["scope"]} for s in batch["scopeSpans"]
    ]
    return {"resource": batch["resource"], "instrumentationLibrarySpans": scopes}


def _blob_row(observation):
    row = {re.sub("[A-Z]", lambda c: "_" + c[0].lower(), k): v for k, v in observation.items()}
    times = {k: row[k][:19].replace("T", " ") + ".000000" for k in ("start_time", "end_time")}
    return row | times | {"metadata": {"resourceAttributes.service.name": "post-room"}}


def _command_run(run):
    kept = "trace_id name run_type parent_run_id start_time end_time status inputs outputs error"
    return {"run_id": run["id"]} | {key: run[key] for key in kept.split()}


def _derived():
    requests, observations = loaded("collector.jsonl"), loaded("langfuse.json")["data"]
    batches = [batch for request in requests for batch in request["resourceSpans"]]
    root, *runs = loaded("langsmith.jsonl")
    as_text = [o | {"metadata": json.dumps(o["metadata"])} for o in observations]
    without_input = [o | {"input": None} for o in as_text]
    otlpv1, frames = loaded("phoenix-otlpv1.json")["data"], io.BytesIO(SAVED["collector.binpb"])
    messages = iter(lambda: frames.read(int.from_bytes(frames.read(4))), b"")
    console = SAVED["console.txt"]
    return {
        "array of requests": as_json(requests),
        "one protobuf request": b"".join(messages),
        "gzipped protobuf": gzip.compress(SAVED["collector.binpb"]),
        "tempo v1": _tempo_api({"batches": batches}),
        "tempo v2": _tempo_api({"trace": {"resourceSpans": batches}, "metrics": {}}),
        "tempo download": as_json({"batches": [*map(_grafana, batches)]}, indent=2),
        "jaeger pretty": as_json(loaded("jaeger.json"), indent=4),
        "jaeger trace": as_json(loaded("jaeger.json")["data"][0]),
        "jaeger twice on a line": SAVED["jaeger.json"].strip() * 2,
        "zipkin search": as_json([loaded("zipkin.json")], indent=2),
        "console among prints": b"[INFO] start\n{'a': 1}\n{\"level\": 1}\n"
        + console.replace(b"\n}\n", b"\n}\nThe agent says hello.\n"),
        "console from powershell": console.decode().replace("\n", "\r\n").encode("utf-16"),
        "console with NaN": console.replace(b'"tool.id"', b'"score": NaN, "tool.id"'),
        "phoenix download": as_lines(loaded("phoenix.json")["data"]),
        "phoenix otlp download": as_json(
            {"resource_spans": [{"scope_spans": [{"spans": otlpv1}]}]}
        ),
        "phoenix command": as_json([{"traceId": "1", "spans": loaded("phoenix.json")["data"]}]),
        "langfuse download": as_json(
            {"trace": {"id": "1", "observations": without_input}, "observations": as_text}, indent=2
        ),
        "langfuse table": as_json(observations),
        "langfuse table csv": as_csv(observations),
        "langfuse from a spreadsheet": b"\xef\xbb\xbfTraces\r\n\r\n"
        + as_csv(observations, delimiter=";"),
        "langfuse blob": as_lines(map(_blob_row, observations)),
        "langfuse blob csv": gzip.compress(as_csv([*map(_blob_row, observations)])),
        "langsmith api": as_json({"runs": [root, *runs], "cursors": {"next": None}}),
        "langsmith nested": as_json(root | {"child_runs": runs}, indent=2),
        "langsmith command": as_lines(map(_command_run, [root, *runs])),
        "langsmith csv": as_csv([root, *runs]),
    }


FORMS = SAVED | _derived()
