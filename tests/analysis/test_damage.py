import json
import random

import pytest
import zstandard

from otel_effects.analysis.reading import csv_text, document, frames, json_text
from tests.support.exports import CONFIG, FORMS, SAVED, as_csv, as_json, as_lines, loaded
from tests.support.otlp import lines, request
from tests.support.processor import attempt, probe

FIRST_REQUEST = 4 + int.from_bytes(SAVED["collector.binpb"][:4])
PROTOBUF = SAVED["collector.binpb"]
RUNS = SAVED["langsmith.jsonl"]


def verdicts(finished):
    return {operation["verdict"] for operation in finished.operations}


def broken(name, old, new):
    """Damages the last record that has `old`."""
    before, found, after = FORMS[name].rpartition(old)
    assert found
    return before + new + after


DAMAGED = {
    "1: record 9: zipkin: id is missing or not hex": broken("zipkin.json", b'"id": "', b'"id": "?'),
    "jaeger: duration must be": broken("jaeger pretty", b'"duration": 70', b'"duration": -7'),
    "console: start_time must be a time": broken(
        "console.txt", b'start_time": "', b'start_time": "x'
    ),
    "; skipped to the end of line": b'{\n  "name": oops,\n  "x": 1\n}\n' + SAVED["console.txt"],
    "4: invalid JSON": b'Hello{\n  "context": {\n    "trace_id": "0x1",\n    "span_id": "0x2"\n'
    + SAVED["console.txt"],
    "1: invalid JSON (it ends early)": b'{"run_type": "tool", "inputs":\n' + RUNS,
    "2: invalid JSON": b"[\n{oops},\n" + RUNS.replace(b"}\n", b"},\n").rstrip(b",\n") + b"\n",
    "8: an object with 'value' is not a span": RUNS + b'{"value": 1}\n',
    "8: langsmith: the run has neither status nor error": RUNS
    + as_lines([{"run_id": "1", "run_type": "tool", "start_time": "2026-01-01T10:00:00Z"}]),
    "8: langsmith: run_type must be one word": RUNS + b'{"run_type": "tool."}',
    "an object with 'name', 'kontext'": broken("console.txt", b'"context"', b'"kontext"'),
    "8: langfuse: level is missing": RUNS + b'{"type": "TOOL", "traceId": "1", "startTime": 1}',
    "10: phoenix: status_code must be": broken("phoenix-dataframe.csv", b"UNSET", b"FINE"),
    "11: the row has 2 cells, and the header 17": SAVED["phoenix-dataframe.csv"] + b"a,b\n",
    "10: the row is not UTF-8": broken("phoenix-dataframe.csv", b"agent run", b"caf\xe9"),
    " request 1, at byte 0: not an OTLP trace request": b"\0\0\0\3\n\x7f!" + PROTOBUF,
    " request 1, at byte 0: the compressed data is cut off": b"\0\0\0\x08\x28\xb5\x2f\xfdjunk"
    + PROTOBUF,
    f" request 3, at byte {len(PROTOBUF)}: a request is larger": PROTOBUF + b"\x7f\0\0\0\n",
    "8: phoenix: the dataframe is saved by column": RUNS + b'{"context.trace_id": {"0": "a"}}',
    "8: phoenix: span_kind must be one word": RUNS
    + as_json(loaded("phoenix.json")["data"][-1] | {"span_kind": "TOOL."}),
    "1: the JSON ends early": FORMS["langfuse table"][:-30],
    "cannot be read to its end": SAVED["collector.jsonl.zst"] + b"junk" * 9,
}


@pytest.mark.parametrize("message", DAMAGED)
def test_a_damaged_record_is_named_and_the_rest_is_reported(analyze, message):
    finished = analyze(DAMAGED[message], "--json", config=CONFIG)
    assert finished.complaint.startswith("error: ")
    assert "traces.jsonl:" in finished.complaint
    assert message in finished.complaint
    assert "unsafe_retry" in verdicts(finished)


def test_a_record_of_a_pretty_document_is_named_by_its_line(analyze):
    data = as_json([{"runs": [{"run_type": "llm"}]}], indent=1)
    assert "traces.jsonl:4: langsmith: " in analyze(data).complaint


def test_a_collectors_file_that_is_still_being_written_only_draws_a_warning(analyze):
    finished = analyze(PROTOBUF[: FIRST_REQUEST + 50], "--json", config=CONFIG)
    assert (finished.code, "unsafe_retry" in verdicts(finished)) == (1, True)
    assert f"request 2, at byte {FIRST_REQUEST}: the last request is cut off" in finished.err


def test_cut_off_zstd_is_warned_of(analyze):
    assert "the compressed data is cut off" in analyze(SAVED["collector.jsonl.zst"][:-9]).err


def test_much_damage_is_counted_and_not_listed(analyze):
    errors = analyze(b'{"run_type": "llm"}\n' * 25).err.splitlines()
    assert (len(errors), errors[-1]) == (21, "error: 5 more damaged record(s) are not listed")


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize("damage", [(b'"spanId": "', b'"spanId": "?'), (b'"name"', b"name")])
def test_a_damaged_attempt_keeps_a_verdict_from_claiming_absence(analyze, damage, indent):
    cleared = lines(request(attempt("op", 0, "no_response"), probe("op", 60, 0)))
    assert verdicts(analyze(cleared, "--json")) == {"verified_not_applied"}
    second = as_json(request(attempt("op", 70, "ok", number=2)), indent=indent)
    finished = analyze(cleared + second.replace(b'"scope": ', b'"x": ').replace(*damage), "--json")
    assert (finished.code, verdicts(finished)) == (2, {"indeterminate"})


def nested(levels):
    return json.loads("[" * levels + "]" * levels)


@pytest.mark.parametrize(
    "data",
    [
        as_json([loaded("zipkin.json")[0] | {"tags": {"a": nested(70)}}]),
        as_json(loaded("phoenix.json")["data"][0] | {"attributes": {"a": nested(70)}}),
        as_csv([loaded("langfuse.json")["data"][1] | {"metadata": {"attributes.a": nested(70)}}]),
        b'{"spanID": "1", "tags": [{"key": "a", "value": %b}]}' % as_json(nested(70)),
        b'{"data":\n' + b"[" * 100_000,
        as_json({"data": nested(400)}),
    ],
    ids=range(6),
)
def test_the_limits_on_nesting_hold_for_every_reader(analyze, data):
    assert "nested more than" in analyze(data).complaint


@pytest.mark.parametrize(
    "data",
    [
        as_json({"runs": [loaded("langsmith.jsonl")[1] | {"outputs": "x" * 200_000}]}),
        SAVED["phoenix-dataframe.csv"].replace(b"agent run", b'"' + b"x\n" * 100_000 + b'"'),
        b"\0\0\0\x7f" + zstandard.compress(b"\n" * 200_000).ljust(0x7F, b"\0"),
        b"\n\x12" * 100_000,
    ],
    ids=range(4),
)
def test_the_limits_on_size_hold_for_every_reader(analyze, data, monkeypatch):
    monkeypatch.setattr(json_text, "_LONGEST_PARSED_LINE", 100_000)
    monkeypatch.setattr(document, "MAX_RECORD_BYTES", 100_000)
    monkeypatch.setattr(csv_text, "MAX_RECORD_BYTES", 100_000)
    monkeypatch.setattr(frames, "MAX_REQUEST_BYTES", 100_000)
    assert "larger than the limit" in analyze(data).complaint


@pytest.mark.parametrize("form", FORMS)
def test_no_damage_to_a_file_is_a_crash(analyze, form):
    rng, data = random.Random(form), FORMS[form]
    for _ in range(4):
        at = rng.randrange(len(data))
        junk = rng.choice([b"", b"\xff", b"[", b"null", b'"', b"\n"])
        assert analyze(data[:at] + junk + data[at + rng.choice([1, 9, 10**6]) :]).code in (0, 1, 2)
