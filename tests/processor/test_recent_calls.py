"""What the processor remembers of the last hours: for exact totals, and for the pattern rules."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from otel_effects.store.url import open_store
from otel_effects_processor.storage import call_blocks, calls
from otel_effects_processor.workers import patterns
from tests.support.in_process import InProcess
from tests.support.misbehaviour import call, reworded_write, storm
from tests.support.processor import probe
from tests.support.world import sql


def found_after(pipeline, seconds):
    pipeline.wait(seconds)
    return [finding["reason"] for finding in pipeline.findings()]


def test_each_call_gets_its_own_grace_period(pipeline):
    first, second = reworded_write("r")
    pipeline.send(first)
    assert found_after(pipeline, 8) == []
    pipeline.send(second)
    assert found_after(pipeline, 3) == []
    pipeline.send(probe("r-1", 30, 1))
    assert found_after(pipeline, 10) == []


def test_a_finding_outlives_its_calls_and_goes_after_the_retention(pipeline):
    pipeline.send(*storm())
    assert found_after(pipeline, 9) == []
    assert found_after(pipeline, 1) == found_after(pipeline, calls.MEMORY) == ["repeated_failures"]
    pipeline.send(call("get_order", 7200))
    assert found_after(pipeline, 10) == ["repeated_failures"]
    assert found_after(pipeline, pipeline.deps.settings.retention) == []
    for table in ("effect_calls", "effect_call_blocks", "effect_unexamined"):
        assert pipeline.rows(table) == 0


def test_reads_count_once_however_they_are_batched_and_whichever_replica_gets_them(
    pipeline, store_url
):
    rng = random.Random(3)
    reads = [call("get", n, request=n, run=f"run {n % 7}") for n in range(300)] + storm(count=12)
    mixed = rng.sample(reads * 3, 3 * len(reads))
    cuts = sorted(rng.sample(range(1, len(mixed)), 15))
    batches = [mixed[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
    with closing(open_store(store_url)) as store, ThreadPoolExecutor(2) as senders:
        replicas = [pipeline, InProcess(store)] * 8
        list(senders.map(lambda replica, batch: replica.send(*batch), replicas, batches))
    pipeline.wait(10)
    assert pipeline.total() == pipeline.rows("effect_calls") == len(reads)
    assert [(f["reason"], f["calls"]) for f in pipeline.findings()] == [("repeated_failures", 12)]


def test_a_resend_stores_nothing(pipeline):
    pipeline.send(*(reads := storm(count=50)))
    before = pipeline.rows("effect_call_blocks"), pipeline.rows("effect_unexamined")
    pipeline.send(*reads)
    assert (pipeline.rows("effect_call_blocks"), pipeline.rows("effect_unexamined")) == before


def test_a_better_record_of_a_call_outlives_the_block_of_the_first(pipeline):
    same = {"op": "copied", "evidence.id": "e1"}
    pipeline.send(call("get", 0, "error", **same, **{"evidence.copy": True}))
    pipeline.wait(3600)
    pipeline.send(better := call("get", 0, "error", **same, refusal="scope_denied"))
    assert found_after(pipeline, calls.MEMORY - 1) == ["provider_denied"]
    pipeline.send(better)
    assert (pipeline.total(), pipeline.rows("effect_call_blocks")) == (1, 1)


def test_a_damaged_block_costs_only_its_own_calls(pipeline, store_url, caplog):
    pipeline.send(*(lost := storm("lost", call_blocks.SIZE)))
    sql(store_url, "UPDATE effect_call_blocks SET calls = substr(calls, 1, 20)")
    pipeline.send(*storm("kept"))
    pipeline.wait(10)
    assert [finding["tool"] for finding in pipeline.findings()] == ["kept"]
    assert "effect_call_blocks is damaged" in caplog.text
    pipeline.send(*lost[:3])
    assert pipeline.total() == 90 + len(lost)
    pipeline.wait(calls.MEMORY)
    assert pipeline.rows("effect_calls") == 0


def test_one_success_with_a_resend_is_a_finding(pipeline):
    pipeline.send(call("open_issue", 0, cls="one_shot", **{"http.resends": 1}))
    assert found_after(pipeline, 10) == ["resent"]


def test_a_loop_is_found_at_its_tenth_call_and_work_between_is_none(pipeline):
    for n in range(10):
        assert found_after(pipeline, 10) == []
        for run, edit in ("stuck", "same"), ("working", n):
            pipeline.send(call("test", 0.6 * n, run=run))
            pipeline.send(call("edit", 0.6 * n + 0.55, request=edit, run=run))
    pipeline.wait(10)
    found = {(finding["run_id"], finding["tool"]) for finding in pipeline.findings()}
    assert found == {("stuck", "test"), ("stuck", "edit")}


def test_a_late_call_completes_a_loop(pipeline):
    repeats = [call("test", 0.6 * n) for n in range(10)]
    pipeline.send(*repeats[1:])
    assert found_after(pipeline, 10) == []
    pipeline.send(repeats[0])
    assert found_after(pipeline, 10) == ["repeated_successes"]


def test_a_run_of_different_requests_is_not_scanned(pipeline, monkeypatch):
    scanned = []
    monkeypatch.setattr(patterns, "scan", lambda stream, *_: scanned.append(stream) or [])
    for n in range(0, 90, 3):
        pipeline.send(*(call("get", at, request=at) for at in range(n, n + 3)))
        pipeline.wait(10)
    assert scanned == []
