import codecs
import gzip
import json
import subprocess
import sys

import pytest

from otel_effects.analysis.reading import json_text
from tests.support.cli import cli
from tests.support.evidence import DATA
from tests.support.otlp import lines, request, span

CLEAN = (DATA / "traces" / "pydantic-ai.jsonl").read_bytes()
REQUESTS = [json.loads(line) for line in CLEAN.splitlines()]
WHOLE = {"resourceSpans": [part for request in REQUESTS for part in request["resourceSpans"]]}
RESOURCE_LAST = {"resourceSpans": [dict(reversed(part.items())) for part in WHOLE["resourceSpans"]]}

FORMS = {
    "bom": codecs.BOM_UTF8 + CLEAN,
    "crlf": CLEAN.replace(b"\n", b"\r\n"),
    "blank lines": b"\n \n" + CLEAN.replace(b"\n", b"\n\n"),
    "no last newline": CLEAN.rstrip(),
    "gzip": gzip.compress(CLEAN),
    "gzip in parts": b"".join(map(gzip.compress, CLEAN.splitlines(keepends=True))),
    "sent twice": CLEAN * 2,
    "pretty": codecs.BOM_UTF8 + json.dumps(WHOLE, indent=2).replace("\n", "\r\n").encode(),
    "several pretty": "\n".join(json.dumps(request, indent=1) for request in REQUESTS).encode(),
    "resource last": json.dumps(RESOURCE_LAST, indent=1).encode(),
    "other signals": b'{"resourceMetrics": []}\n{}\n' + CLEAN,
    "status as text": CLEAN.replace(b'"code":2', b'"code":"2"'),
    "upper-case ids": CLEAN.replace(
        b"10c2a4df8d013cb4d22f908b315c86a2", b"10C2A4DF8D013CB4D22F908B315C86A2"
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_file_gives_the_same_result(analyze, form):
    expected = analyze(CLEAN, "--json")
    assert len(expected.objects) == 2
    assert analyze(FORMS[form], "--json") == expected


def test_a_line_too_long_to_parse_at_once_is_streamed(analyze, monkeypatch):
    expected = analyze(CLEAN, "--json")
    monkeypatch.setattr(json_text, "_LONGEST_PARSED_LINE", 1000)
    assert analyze(CLEAN, "--json") == expected


def test_one_trace_may_be_spread_over_files_and_stdin(analyze, tmp_path):
    first, *rest = CLEAN.splitlines(keepends=True)
    (tmp_path / "first").write_bytes(first)
    command = [sys.executable, "-m", "otel_effects", "analyze", "--json", "-", tmp_path / "first"]
    piped = subprocess.run(
        command, input=gzip.compress(b"".join(rest)), capture_output=True, check=True
    )
    assert piped.stdout.decode() == analyze(CLEAN, "--json").out


@pytest.mark.parametrize("ending", [b"", b"\n"])
@pytest.mark.parametrize("cut", [1, 9, 300, 2000])
def test_a_cut_off_last_line_is_warned_of_and_the_rest_analysed(analyze, cut, ending):
    finished = analyze(CLEAN + CLEAN[:cut] + ending, "--json")
    assert (finished.code, finished.out) == (0, analyze(CLEAN, "--json").out)
    assert "traces.jsonl:4: the last request is cut off" in finished.err


def test_cut_off_gzip_is_warned_of_and_the_rest_analysed(analyze):
    finished = analyze(gzip.compress(CLEAN) + gzip.compress(CLEAN)[:200], "--json")
    assert len(finished.objects) == 2
    assert "cut off" in finished.err


def damaged(**fields):
    return lines(request(span({}) | fields))


@pytest.mark.parametrize(
    ("data", "line", "cause"),
    [
        (b"time,tool\n1,send\n", 1, "invalid JSON"),
        (CLEAN + b"panic: out of disk\n" + CLEAN, 4, "invalid JSON"),
        (CLEAN[:500] + b"\n" + CLEAN, 1, "invalid JSON"),
        (b'{\n  "resourceSpans": [\n    oops\n', 3, "invalid JSON"),
        (b'{"data": [{"traceID": "1"}]}\n', 1, "an object with 'traceID' is not a span"),
        (b'{"name": "cut', 1, "the JSON ends early"),
        (b"[{}, 2]", 1, "expected an object"),
        (b"null\n", 1, "invalid JSON"),
        (b'{"resourceSpans": {}}', 1, "must be an array"),
        (b'{"resourceSpans":\n [{"scopeSpans": [7]}]}', 2, "expected an object"),
        (b'{"x": ' + b"[" * 100_000, 1, "nested more than"),
        (CLEAN.decode().encode("utf-16-le"), None, "UTF-16"),
        (b"\x1f\x8b" + b"junk" * 9, None, "cannot be read"),
        (b"PAR1\x15\x04", None, "this is Parquet"),
        (damaged(traceId="q83vEjRWeJA="), 1, "traceId is missing or not hex"),
        (damaged(status={"code": "Error"}), 1, "status code"),
        (damaged(startTimeUnixNano="noon"), 1, "startTimeUnixNano"),
        (damaged(attributes={"a": 1}), 1, "attributes must be an array"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_a_span_gets_one_line_with_file_line_and_cause(analyze, data, line, cause):
    finished = analyze(data)
    assert (f"traces.jsonl:{line}: " if line else "traces.jsonl: ") in finished.complaint
    assert cause in finished.complaint
    assert finished.out == (analyze(CLEAN).out if CLEAN in data else "")


def test_a_missing_file_is_named(tmp_path):
    assert "nope: No such file" in cli("analyze", tmp_path / "nope").complaint


def test_an_empty_file_says_that_it_has_no_tool_calls(analyze):
    finished = analyze(b"")
    assert (finished.code, finished.err) == (0, "warning: found no tool calls in 0 span(s)\n")


@pytest.mark.parametrize(
    ("entry", "hint"),
    [
        ("sendemail: {class: one_shot}", "send_email"),
        ("send_email: {class: one_shot, identity: [too]}", "to"),
    ],
)
def test_a_config_that_does_not_fit_the_traces_draws_a_warning(analyze, entry, hint):
    assert f"did you mean {hint}?" in analyze(CLEAN, config=f"tools: {{{entry}}}").err


def test_a_config_as_people_save_it(analyze):
    config = codecs.BOM_UTF8 + b"# ours\r\n\r\ntools:\r\n  send_email:\r\n    class: One_Shot\r\n"
    assert analyze(CLEAN, config=config).code == 1


@pytest.mark.parametrize(
    ("config", "complaint"),
    [
        ("tool: {}", "effects.yaml: tool: no such key; did you mean tools?"),
        ("tools: {a: {clas: read}}", "tools.a.clas: no such option; did you mean class?"),
        ("tools: {a: {class: reed}}", "tools.a.class: 'reed' is not valid; did you mean read?"),
        ("tools: {a: {settle: 3}}", "tools.a.class: required"),
        ("tools: {a: read}", "tools.a: must hold options"),
        ("tools: {a: {settle: 2024-13-45}}", "not valid YAML"),
        ("tools: [a]", "tools: must map"),
        ("tools:\n  a: {class: read}\n  a: {class: keyed}", "effects.yaml:3: not valid YAML"),
        ("tools:\n\ta: 1", "effects.yaml:2: not valid YAML"),
        ("#" * 2_000_000, "larger than the limit"),
    ],
    ids=range(10),
)
def test_a_wrong_config_names_file_key_and_fix(analyze, config, complaint):
    assert complaint in analyze(CLEAN, config=config).complaint
