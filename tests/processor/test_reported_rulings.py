"""What a sender of spans can and cannot do to a person's decisions."""

import itertools

import pytest

from tests.support.processor import TOKENS, Processor, attempt, evidence, just_now, ruling

pytestmark = pytest.mark.slow
_numbers = itertools.count()


@pytest.fixture(scope="module")
def processor(tmp_path_factory):
    folder = tmp_path_factory.mktemp("processor")
    with Processor(folder, f"sqlite:///{folder}/processor.db", env=TOKENS) as processor:
        yield processor


@pytest.fixture
def op(processor):
    processor.send(attempt(name := f"op{next(_numbers)}", 0, "no_response"))
    return name


def rule(processor, op, resolution):
    body = {"resolution": resolution, "by": "on-call"}
    processor.client.post(f"/api/v1/operations/{op}/resolution", json=body).raise_for_status()
    return processor.operation(op)["evidence"][-1]["attributes"]["effect.evidence.id"]


def status(processor, op):
    return [processor.operation(op)[name] for name in ("verdict", "state")]


@pytest.mark.parametrize("entered", ["applied", "not_applied", "closed"])
def test_no_span_overrules_what_was_entered_here(processor, op, entered):
    entered_id = rule(processor, op, entered)
    before, later = status(processor, op), just_now() + 5
    for other in {"applied", "not_applied", "closed"} - {entered}:
        under_its_id = {"effect.resolution": other, "effect.evidence.id": entered_id}
        processor.send(ruling(op, later, other), ruling(op, 100, other))
        processor.send(evidence("resolution", op, later, under_its_id))
    processor.send(
        evidence("act", op, later, {"effect.act": "withdraw", "effect.voids": [entered_id]})
    )
    assert status(processor, op) == before


def test_otherwise_a_ruling_in_a_span_counts_and_is_marked(processor, op):
    named = {
        "effect.resolution": "applied",
        "effect.resolution.by": "a",
        "effect.evidence.id": "r1",
    }
    processor.send(evidence("resolution", op, 100, named))
    assert status(processor, op) == ["verified_applied", "done"]
    assert "as reported in a span" in processor.operation(op)["evidence"][-1]["description"]
    processor.send(evidence("act", op, 200, {"effect.act": "withdraw", "effect.voids": ["r1"]}))
    assert status(processor, op) == ["indeterminate", "needs_human"]


def test_a_reported_ruling_that_the_operator_saw_still_excuses_its_retry(processor, op):
    processor.send(ruling(op, 100, "not_applied"), attempt(op, 200, "no_response", number=2))
    rule(processor, op, "applied")
    assert status(processor, op) == ["verified_applied", "done"]


def test_a_reported_approval_makes_its_retry_safe(processor, op):
    processor.send(attempt(op, 200, "no_response", number=2))
    assert status(processor, op)[0] == "unsafe_retry"
    processor.send(evidence("act", op, 100, {"effect.act": "approve", "effect.request.hash": "h1"}))
    assert status(processor, op)[0] == "indeterminate"
    processor.send(attempt(op, 300, "ok", number=3))
    assert status(processor, op)[0] == "unsafe_retry"
