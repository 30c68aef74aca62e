import random
import sqlite3
from contextlib import closing

from otel_effects.core.patterns.findings import Sign
from otel_effects.store.url import open_store
from otel_effects.telemetry.metrics import MAX_TOOLS
from otel_effects_processor.storage.findings import MAX_PER_RUN
from otel_effects_processor.web.ui.wording import REMEDIES
from otel_effects_processor.workers.patterns import CHUNK
from tests.support import otlp
from tests.support.cli import cli
from tests.support.misbehaviour import EXPECTED, call, everything, in_brief, reworded_write, storm
from tests.support.processor import TOKENS, probe
from tests.support.world import eventually


def findings(processor, **filters):
    """Once all that was sent has been examined."""
    waiting = (
        "SELECT 1 FROM effect_unexamined "
        "UNION ALL SELECT 1 FROM effect_tool_spans WHERE changed_at IS NOT NULL"
    )
    with closing(open_store(processor.store)) as store:

        def examined():
            with store.read() as session:
                return not session.rows(waiting)

        eventually(examined, timeout=60)
    found, query = [], {"limit": 3, **filters}
    while True:
        page = processor.client.get("/api/v1/findings", params=query).raise_for_status().json()
        assert len(page["findings"]) <= query["limit"]
        found += page["findings"]
        if not page["next_cursor"]:
            return found
        query["cursor"] = page["next_cursor"]


def denied(tool, start=0, **options):
    return call(tool, start, "blocked", refusal="scope_denied", **options)


def test_two_replicas_find_what_analyze_finds(serve, store_url, tmp_path):
    """The grace period ends once all is sent: a layer that missed it could move `started`."""
    replicas = [serve("--grace", "1h", store=store_url) for _ in range(2)]
    spans = everything()
    mixed = random.Random(2).sample(spans * 2, 2 * len(spans))
    for start in range(0, len(mixed), 100):
        assert replicas[start // 100 % 2].send(*mixed[start : start + 100]) is None
    for replica in replicas:
        replica.kill()
        replica.launch("--grace", "0")  # Together, so that both examine.
    for replica in replicas:
        replica.wait_until_listening()
    (path := tmp_path / "traces.jsonl").write_bytes(otlp.lines(otlp.request(*spans)))
    analysed = [line for line in cli("analyze", "--json", path).objects if "finding" in line]

    found = findings(replicas[0])
    assert in_brief(found) == EXPECTED
    assert sorted(found, key=str) == sorted(analysed, key=str)
    count = replicas[0].metric("effect_findings_total")
    replicas[1].send(*spans)
    assert findings(replicas[1]) == found
    assert replicas[1].metric("effect_findings_total") == count
    assert replicas[1].metric("effect_findings_total", tool="get_order", declared="true") == 1
    assert [f["tool"] for f in findings(replicas[0], finding="reach", principal="bot")] == ["admin"]


def test_a_storm_that_goes_on_counts_once_and_one_that_returns_counts_again(processor):
    def counted(spans):
        processor.send(*spans)
        (finding,) = findings(processor, tool="slow")
        return finding["calls"], processor.metric("effect_findings_total", tool="slow")

    assert counted(storm("slow", 10)) == (10, 1)
    assert counted(storm("slow", 290, start=200)) == (300, 1)
    assert counted(storm("slow", 10, start=86400)) == (300, 2)


def test_a_late_probe_withdraws_a_finding(processor):
    processor.send(*reworded_write("late"))
    assert len(findings(processor, run_id="late")) == 1
    processor.send(probe("late-1", 30, 1))
    assert findings(processor, run_id="late") == []


def test_a_copy_that_comes_first_does_not_hide_what_the_original_says(serve, store_url):
    processor = serve(store=store_url)
    same = {"op": "copied", "cls": "keyed", "evidence.id": "e1"}
    processor.send(call("pay", 0, "error", **same, **{"evidence.copy": True}))
    processor.send(call("pay", 0, "error", **same, refusal="scope_denied"))
    assert [f["reason"] for f in findings(processor)] == ["provider_denied"]


def test_a_long_run_hides_nothing_and_loses_nothing(processor):
    polls = [call("poll", 1 + n) for n in range(2 * CHUNK)]
    processor.send(
        denied("poll"), *polls, call("poll", 3 * CHUNK, paged=True, refusal="budget_exhausted")
    )
    expected = ["enumeration", "reach"]
    assert [f["finding"] for f in findings(processor, tool="poll")] == expected
    processor.send(call("poll", 4 * CHUNK))
    assert [f["finding"] for f in findings(processor, tool="poll")] == expected


def test_made_up_tools_fill_neither_the_store_nor_the_labels(serve):
    processor = serve()
    for run in "abc":
        processor.send(*(denied(f"{run}{n}", run=run, cls="unknown") for n in range(150)))
    assert len(findings(processor, run_id="a", limit=500)) == MAX_PER_RUN
    assert len(findings(processor, limit=500)) == processor.metric("effect_findings_total") == 300
    tools = {s.labels["tool"] for s in processor.samples() if s.name == "effect_findings_total"}
    assert "_other" in tools
    assert len(tools) <= MAX_TOOLS + 1


def test_no_argument_is_stored(serve, tmp_path):
    processor = serve()
    processor.send(*everything())
    assert findings(processor, tool="list")
    with closing(sqlite3.connect(tmp_path / "processor.db")) as database:
        assert "s3cret" not in "".join(database.iterdump()) + processor.log


def test_the_page_lists_findings_and_a_run_of_reads_has_a_page(serve, tmp_path):
    (config := tmp_path / "effects.yaml").write_text("patterns: {failures: 3}")
    processor = serve(
        "--config", config, "--trace-url", "http://127.0.0.1/t/{trace_id}", env=TOKENS
    )
    processor.send(*storm("<b>get", 3, run="a/b"), denied("refund", run="other"))
    assert len(findings(processor)) == 2
    for path in ("/findings?finding=retry_storm&tool=_other", "/runs/a%2Fb"):
        page = processor.client.get(path).raise_for_status().text
        assert "3 calls failed" in page
        assert "&lt;b&gt;get" in page
        assert f"http://127.0.0.1/t/{1:032x}" in page
        assert "refund" not in page
    for path in ("/findings", "/api/v1/findings"):
        assert processor.client.get(path, headers={"authorization": ""}).status_code == 401
    for query in ("limit=501", "cursor=x", "finding=storm", "colour=red"):
        assert processor.client.get(f"/api/v1/findings?{query}").status_code == 400
        assert "3 calls failed" in processor.client.get(f"/findings?{query}").text


def test_the_page_says_what_to_do_about_every_sign():
    assert set(REMEDIES) == set(Sign)
