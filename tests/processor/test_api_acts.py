"""The acts of a person, in the API."""

import time
from contextlib import closing, contextmanager

import pytest

from otel_effects import run
from otel_effects.core.decisions import Choice
from otel_effects.core.evidence import ResolutionKind
from otel_effects.ledger.acts import MaybeRecorded, Signature
from otel_effects.runtime.engine import using
from otel_effects.store.errors import StoreError
from otel_effects.store.url import open_store
from otel_effects_processor.storage import signed_out
from otel_effects_processor.web.acts import Acts
from tests.support.in_process import InProcess
from tests.support.processor import SEND, TOKENS, Processor, attempt, bearer, probe
from tests.support.world import FakeClock, World

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def processor(tmp_path_factory):
    folder = tmp_path_factory.mktemp("api")
    with Processor(folder, f"sqlite:///{folder}/store.db", env=TOKENS) as processor:
        yield processor


def act(processor, operation, kind, **more):
    body = {"act": kind, "by": "on-call", **more}
    return processor.client.post(f"/api/v1/operations/{operation}/acts", json=body)


def on_many(processor, kind, operations, **more):
    body = {"act": kind, "by": "on-call", "operations": operations, **more}
    return processor.client.post("/api/v1/acts", json=body)


def test_an_act_asks_for_confirmation_and_a_resolution_does_not(processor):
    processor.send(attempt("two", 0, "error"), probe("two", 50, 2))
    answer = act(processor, "two", "not_applied")
    assert (answer.status_code, answer.json()["reason"]) == (409, "needs_confirming")
    assert act(processor, "two", "not_applied", confirmed=True).json()["state"] == "done"
    assert act(processor, "two", "withdraw").json()["verdict"] == "duplicate_effect"
    ruling = {"resolution": "not_applied", "by": "on-call"}
    answer = processor.client.post("/api/v1/operations/two/resolution", json=ruling)
    assert answer.json()["verdict"] == "verified_not_applied"


def test_a_request_with_the_same_key_is_recorded_once(processor):
    processor.send(attempt("keyed", 0, "error"))
    version = processor.operation("keyed")["version"]
    for _ in range(2):
        answer = act(processor, "keyed", "closed", version=version, idempotency_key="k")
        assert len(answer.json()["evidence"]) == 2
    answer = act(processor, "keyed", "applied", version=version, idempotency_key="k")
    assert answer.json()["reason"] == "evidence_changed"


def test_an_undo_takes_the_refs_that_the_operation_offers(processor, provider):
    refunds, clock = [], FakeClock(round(time.time() - 3600))
    with World(processor.store, clock=clock) as world, using(world.engine), run("chat"):
        first = provider.tool(compensate=lambda _, ref: refunds.append(ref))("A1")
        provider.effects.append(first | {"id": "ch_2"})
        world.wait(60)
        found = processor.operation(operation := first["operation"])
        assert found["undoable_refs"] == ["ch_1", "ch_2"]
        assert found["acts"][3:] == ["probe_again", "allow_again", "undo"]
        assert act(processor, operation, "undo", refs=["ch_9"]).json()["reason"] == "not_allowed"
        assert act(processor, operation, "undo", refs=["ch_2"]).json()["state"] == "waiting"
        clock.now = time.time()
        world.wait(60)
    assert refunds == ["ch_2"]


def test_a_group_is_resolved_in_one_request_that_names_those_skipped(processor):
    ids = [f"{number:03}" + "x" * 200 for number in range(500)]
    processor.send(*(attempt(name, 0, "error", tool="outage") for name in ids))
    page = processor.client.get("/api/v1/operations", params={"tool": "outage"}).json()
    (group,) = page["groups"]
    assert (page["count"], group["count"], group["reason"]) == (500, 500, "outcome_unknown")
    seen = {o["operation_id"]: o["version"] for o in processor.operations(cause=group["cause"])}
    processor.send(probe(ids[7], 50, 2, tool="outage"))
    result = on_many(processor, "closed", seen | {"gone": None}).json()
    assert sorted(result["recorded"]) == ids[:7] + ids[8:]
    skipped = [(one["operation_id"], one["reason"]) for one in result["skipped"]]
    assert skipped == [(ids[7], "evidence_changed"), ("gone", "not_allowed")]
    assert len(processor.operations(tool="outage", state="needs_human")) == 1


def test_bad_requests_say_what_is_wrong(processor):
    processor.send(attempt("bad", 0, "error"))
    for answer, status, words in (
        (act(processor, "bad", "delete"), 400, "must be one of applied"),
        (act(processor, "bad", "closed", by=None), 400, "by: Field required"),
        (act(processor, "bad", "approve"), 409, "give the `request` that you approve"),
        (act(processor, "bad", "approve", request="h1"), 409, "run the command on its ledger"),
        (act(processor, "nothing", "closed"), 404, "no such operation"),
        (on_many(processor, "undo", {"bad": None}), 400, "only resolving and probing again"),
        (on_many(processor, "closed", {}), 400, "from 1 to 1000"),
        (processor.client.post("/api/v1/acts", headers=bearer(SEND)), 401, "operator token"),
    ):
        assert answer.status_code == status
        assert words in answer.json()["message"]


def test_a_store_that_fails_midway_leaves_one_in_doubt_and_the_rest_untried(tmp_path, monkeypatch):
    with closing(open_store(f"sqlite:///{tmp_path}/store.db")) as store:
        pipeline, write, commits = InProcess(store), store.write, []
        pipeline.send(*(attempt(name, 0, "error") for name in "abc"))

        @contextmanager
        def losing_the_answer(**options):
            with write(**options) as transaction:
                yield transaction
            commits.append(options)
            if len(commits) > 1:
                raise StoreError("the connection was lost")

        monkeypatch.setattr(store, "write", losing_the_answer)
        acts, closed = Acts(pipeline.deps), Choice(ResolutionKind.CLOSED)
        tally = acts.record_many(dict.fromkeys("abc"), closed, Signature(by="on-call"))
        assert tally.recorded == ["a"]
        assert ["may or may not" in one.message for one in tally.skipped] == [True, False]
        with pytest.raises(MaybeRecorded):
            acts.record("c", closed, Signature(by="on-call"))


def test_a_signed_out_session_is_pruned_only_after_its_cookie_has_expired(pipeline):
    with pipeline.deps.store.write() as session:
        signed_out.add(session, "a", pipeline.now + 60)
        signed_out.add(session, "a", pipeline.now + 60)
    pipeline.wait(61)
    assert pipeline.rows("effect_signed_out") == 1
    pipeline.wait(3600)
    assert pipeline.rows("effect_signed_out") == 0
