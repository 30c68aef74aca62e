import json
import math
import os
import subprocess
import sys
from pathlib import Path

import pytest

from otel_effects.analysis.reading import document, json_text
from tests.support.cli import cli
from tests.support.exports import CONFIG, FORMS, SAVED, as_json, as_lines, loaded
from tests.support.otlp import lines, request, span, tool_span

SHARED = Path(__file__).parents[3] / "shared"
TRACE = "0a1c0ffee0ddba11c0ffee0ddba11a7a"


def result(finished, *, service="post-room", own=True):
    """The objects, less the ids that depend on the service's name."""
    assert (finished.code, finished.err) == (1, "")
    kept = [found for found in finished.objects if own or found["tool"] != "charge"]
    assert {found.pop("service") for found in kept} == {service}
    return sorted(
        json.dumps({k: v for k, v in found.items() if k != "operation_id"}) for found in kept
    )


def test_the_scenario_has_the_verdicts_and_findings_that_were_planted(analyze):
    found = analyze(SAVED["collector.jsonl"], "--json", config=CONFIG).objects
    assert sorted((each["tool"], each.get("finding") or each["verdict"]) for each in found) == [
        ("charge", "verified_applied"),
        ("get_order", "reach"),
        ("send_mail", "indeterminate"),
        ("send_mail", "unsafe_retry"),
        ("send_mail", "write_while_unresolved"),
    ]


@pytest.mark.parametrize("form", FORMS)
def test_one_scenario_gives_the_same_operations_and_findings_in_every_format(analyze, form):
    own = not form.startswith("lang")  # Those samples have only the framework's tool calls.
    service = "unknown_service" if form.startswith(("phoenix", "langsmith")) else "post-room"
    expected = result(analyze(SAVED["collector.jsonl"], "--json", config=CONFIG), own=own)
    found = analyze(FORMS[form], "--json", config=CONFIG)
    assert result(found, service=service, own=own) == expected


@pytest.mark.parametrize("form", FORMS)
def test_a_large_document_is_read_in_parts_with_the_same_result(analyze, form, monkeypatch):
    expected = analyze(FORMS[form], "--json", config=CONFIG)
    monkeypatch.setattr(document, "_PART_BYTES", 1)
    monkeypatch.setattr(document, "_SLICE", 50)
    monkeypatch.setattr(json_text, "_LONGEST_PARSED_LINE", 200)
    assert analyze(FORMS[form], "--json", config=CONFIG) == expected


@pytest.mark.parametrize("form", ["jaeger.json", "langfuse table csv", "collector.binpb.zst"])
def test_init_reads_the_same_formats(tmp_path, form):
    (tmp_path / "saved").write_bytes(FORMS[form])
    tools = {t["tool"]: t["arguments"] for t in cli("init", "--json", tmp_path / "saved").objects}
    assert (tools["send_mail"], tools["get_order"]) == (["to", "text"], ["id"])


def test_a_tool_list_that_speaks_of_traces_is_still_a_tool_list(tmp_path):
    schema = {"type": "object", "properties": {"spanID": {}, "run_type": {}, "spans": {}}}
    (tmp_path / "tools").write_bytes(as_json({"tools": [{"name": "get", "inputSchema": schema}]}))
    assert [tool["tool"] for tool in cli("init", "--json", tmp_path / "tools").objects] == ["get"]


SQL = {"type": "object", "properties": {"sql": {"type": "string"}}, "required": ["sql"]}
RUN_SQL = {"name": "run_sql", "description": "Run any SQL statement.", "parameters": SQL}


@pytest.mark.parametrize(
    "recorded",
    [
        {"gen_ai.tool.definitions": json.dumps([{"type": "function", **RUN_SQL}])},
        {"llm.tools.0.tool.json_schema": json.dumps({"type": "function", "function": RUN_SQL})},
        {"ai.prompt.tools": [json.dumps(RUN_SQL)]},
    ],
)
def test_lint_checks_the_definitions_that_traces_record(tmp_path, recorded):
    (tmp_path / "list").write_bytes(as_json([RUN_SQL]))
    (tmp_path / "traces").write_bytes(SAVED["collector.jsonl"] + lines(request(span(recorded))))
    listed, traced = (cli("surface", "lint", "--json", tmp_path / n) for n in ("list", "traces"))
    assert "broad-verb" in listed.out
    assert traced.out == listed.out
    assert "not checked, because the traces hold no schema of them: charge" in traced.err


def test_lint_says_so_if_traces_record_no_definitions(tmp_path):
    (tmp_path / "traces").write_bytes(SAVED["zipkin.json"])
    assert "record no tool's schema" in cli("surface", "lint", tmp_path / "traces").complaint


def test_a_folder_may_mix_formats_and_other_files(analyze, tmp_path):
    folder = tmp_path / "saved"
    (folder / "monday").mkdir(parents=True)
    (folder / "monday" / "first").write_bytes(as_json(loaded("zipkin.json")[:1]))
    (folder / "rest.json").write_bytes(as_json(loaded("zipkin.json")[1:4]))
    (folder / "z.binpb").write_bytes(SAVED["collector.binpb"])
    (folder / "README.md").write_text("# Monday's traces\n")
    (folder / ".DS_Store").write_bytes(b"\0\0\0\1Bud1")
    expected, found = analyze(SAVED["collector.jsonl"], "--json"), cli("analyze", "--json", folder)
    assert (found.code, found.out) == (expected.code, expected.out)
    assert found.err == f"warning: {folder}/README.md: skipped, because it holds no traces\n"


def test_format_overrules_the_structure(analyze):
    misleading = as_json([span | {"operationName": "x"} for span in loaded("zipkin.json")])
    assert analyze(misleading).code == 2
    assert analyze(misleading, "--format", "Zipkin") == analyze(SAVED["zipkin.json"])
    assert "jaeger: tags must be" in analyze(SAVED["zipkin.json"], "--format", "jaeger").err


def test_a_file_with_no_tool_call_says_what_it_holds(analyze):
    spans = [span({}, name=name) for name in ("chat", "chat", "POST")]
    finished = analyze(lines(request(*spans, scope="my.agent")))
    assert finished.code == 0
    assert "found no tool calls in 3 span(s) of " in finished.err
    assert "Read as: otlp (3). Names: chat (2), POST (1). Scopes: my.agent (3)." in finished.err


@pytest.mark.parametrize(
    "annotation",
    [
        'exception|{"exception.type":"TimeoutError"}|0',
        '"exception":{"exception.type":"TimeoutError"}',
        'exception: {"exception.type":"TimeoutError"}',
    ],
)
def test_each_exporters_zipkin_annotation_is_an_event(analyze, annotation):
    first, *rest = loaded("zipkin.json")
    first["annotations"][0]["value"] = annotation
    assert analyze(as_json([first, *rest]), "--json") == analyze(SAVED["zipkin.json"], "--json")


def test_a_call_that_never_ended_is_no_success(analyze):
    root, first, retry, *_ = loaded("langsmith.jsonl")
    first |= {"end_time": None, "error": None, "status": "pending"}
    (operation,) = analyze(as_lines([root, first, retry]), "--json", config=CONFIG).operations
    assert operation["verdict"] == "unsafe_retry"
    (alone,) = analyze(as_lines([first]), "--json", config=CONFIG).operations
    assert alone["reason"] == "outcome_unknown"


def test_an_interrupted_langsmith_run_is_not_retried_by_its_resumption(analyze):
    _, first, retry, *_ = loaded("langsmith.jsonl")
    first |= {"error": "GraphInterrupt(())", "status": "interrupted"}
    found = analyze(as_lines([first, retry]), "--json", config=CONFIG).operations
    assert [operation["verdict"] for operation in found] == ["indeterminate"]


def test_langfuse_gives_another_producers_span_its_arguments_back(analyze):
    _, *calls = loaded("langfuse.json")["data"]
    for call in calls:
        attributes = {"ai.operationId": "ai.toolCall", "ai.toolCall.name": call["name"]}
        call["metadata"]["attributes"] = attributes
        call |= {
            "type": "SPAN",
            "name": "ai.toolCall",
            "input": json.loads(call["input"])["kwargs"],
        }
    expected = analyze(SAVED["langfuse.json"], "--json", config=CONFIG)
    assert analyze(as_json(calls), "--json", config=CONFIG) == expected


needs_samples = pytest.mark.skipif(
    not SHARED.is_dir(), reason="the samples are not part of the project"
)


@needs_samples
@pytest.mark.parametrize(
    "name", ["adk", "jaeger", "langfuse", "smolagents", "strands", "tempo", "vercel"]
)
def test_each_outside_sample_is_one_blind_retry(analyze, name):
    data = (SHARED / "faults" / "traces" / f"{name}.json").read_bytes()
    found = analyze(data, "--json", config=CONFIG).operations
    assert [(each["tool"], each["verdict"]) for each in found] == [("send_mail", "unsafe_retry")]


@needs_samples
@pytest.mark.parametrize(
    ("name", "tool"),
    [
        ("jaeger", "helm_list_releases"),
        ("tempo", "helm_list_releases"),
        ("langfuse", "get_weather"),
    ],
)
def test_each_real_export_lists_its_tool_call(name, tool):
    finished = cli("analyze", "--json", SHARED / "exports" / f"{name}.json")
    assert (finished.code, finished.err) == (0, "")
    assert [(each["tool"], each["arguments_captured"]) for each in finished.objects] == [
        (tool, True)
    ]


def test_a_call_that_was_running_in_an_earlier_export_is_read_from_the_later(analyze):
    runs = loaded("langsmith.jsonl")
    running = [run | {"end_time": None, "error": None, "status": "pending"} for run in runs]
    expected = analyze(as_lines(runs), "--json", config=CONFIG)
    for both in (running + runs, runs + running):
        assert analyze(as_lines(both), "--json", config=CONFIG) == expected


def test_zipkins_shared_and_untimed_spans_hide_no_call(analyze):
    spans = loaded("zipkin.json")
    shared = [{key: s[key] for key in ("traceId", "id", "localEndpoint")} for s in spans]
    expected = analyze(as_json(spans), "--json", config=CONFIG)
    assert analyze(as_json(shared + spans), "--json", config=CONFIG) == expected


def test_nan_in_a_dataframe_is_an_empty_cell(analyze):
    rows = loaded("phoenix-dataframe.jsonl")
    with_nan = [{k: math.nan if v is None else v for k, v in row.items()} for row in rows]
    expected = analyze(as_lines(rows), "--json", config=CONFIG)
    assert analyze(as_lines(with_nan), "--json", config=CONFIG) == expected


def test_an_interrupt_in_a_langfuse_export_and_its_resumption_are_no_retry(analyze):
    call = {"traceId": "t", "type": "TOOL", "name": "execute_tool send_mail", "level": "DEFAULT"}
    call |= {"input": {"to": "kim"}, "startTime": 1_800_000_000, "endTime": 1_800_000_001}
    paused = call | {"id": "1", "statusMessage": "(Interrupt(value='Send it?', id='1'),)"}
    (found,) = analyze(as_json([paused, call | {"id": "2"}]), "--json", config=CONFIG).objects
    assert (found["tool"], found["reason"], found["attempts"]) == ("send_mail", "acknowledged", 1)


def test_a_table_with_other_columns_is_not_only_called_invalid_json(analyze):
    assert "no CSV header of a known format" in analyze(b"Run Type,Name\ntool,send\n").complaint


def test_a_name_that_the_locale_cannot_encode_is_escaped():
    traces = lines(request(tool_span("r\u00e9gler", {})))
    command = [sys.executable, "-m", "otel_effects", "analyze", "-"]
    env = os.environ | {"PYTHONIOENCODING": "ascii"}
    finished = subprocess.run(command, input=traces, env=env, capture_output=True, check=True)
    assert b"r\\xe9gler" in finished.stdout
