"""Our own spans behind a scrubber. tests/frameworks_agents has the same with real Logfire."""

import re

import pytest

from otel_effects.runtime.engine import using
from tests.support import otlp, scrubbed
from tests.support.cli import cli
from tests.support.misbehaviour import call
from tests.support.processor import attempt, probe
from tests.support.release import Release
from tests.support.scrubbed import EXPECTED, analysed, as_otlp, verdicts
from tests.support.world import World

PLACEHOLDER = "[Scrubbed due to 'auth']"


def scrub(attributes):
    def clean(value):
        if isinstance(value, tuple):
            return tuple(map(clean, value))
        return PLACEHOLDER if re.search("auth|session", str(value)) else value

    return {k: PLACEHOLDER if "auth" in k else clean(v) for k, v in attributes.items()}


def without_digests(attributes):
    return {name: value for name, value in scrub(attributes).items() if "digest" not in name}


@pytest.fixture(scope="module")
def spans(tmp_path_factory):
    with World(tmp_path_factory.mktemp("scrubbed") / "l.db") as world, using(world.engine):
        scrubbed.play(world)
        return world.spans()


@pytest.mark.parametrize("change", [dict, scrub])
def test_scrubbing_changes_no_verdict(spans, tmp_path, change):
    found = analysed(tmp_path, [as_otlp(span, change) for span in spans])
    assert verdicts(found) == EXPECTED
    assert "Scrubbed" not in str(found)


@pytest.mark.parametrize("first", [0, 1])
def test_a_ref_beside_its_own_digest_is_one_effect(spans, tmp_path, first):
    mixed = [as_otlp(span, (dict, scrub)[(n + first) % 2]) for n, span in enumerate(spans)]
    assert verdicts(analysed(tmp_path, mixed)) == EXPECTED


def test_with_no_digest_an_unfinished_ref_still_verifies_nothing(spans, tmp_path):
    found = verdicts(analysed(tmp_path, [as_otlp(span, without_digests) for span in spans]))
    for name in ("pending", "failed_later", "another_failed"):
        assert found[f"open_session_{name}"] == "indeterminate"
    assert found["open_session_two_found"] == "duplicate_effect"


@pytest.mark.parametrize("name", ["effect.probe.authority", "effect.request.hash"])
def test_a_probe_that_lost_what_a_verdict_needs_proves_nothing(tmp_path, name):
    spans = attempt("op", 0, "no_response"), probe("op", 60, 1, more={name: PLACEHOLDER})
    assert verdicts(analysed(tmp_path, spans)) == {"charge": "indeterminate"}


def test_scrubbed_operation_ids_are_not_one_operation(tmp_path):
    assert analysed(tmp_path, [attempt(PLACEHOLDER, n, "no_response") for n in range(2)]) == []


@pytest.mark.parametrize("principal", ["bot", PLACEHOLDER])
def test_scrubbed_runs_are_not_one_run(tmp_path, principal):
    spans = [
        call("get", n, "error", run=PLACEHOLDER, principal=principal) | {"traceId": f"{n + 1:032x}"}
        for n in range(20)
    ]
    (path := tmp_path / "traces.jsonl").write_bytes(otlp.lines(otlp.request(*spans)))
    assert [found for found in cli("analyze", "--json", path).objects if "finding" in found] == []


@pytest.mark.slow
def test_the_first_release_reads_the_new_attributes_as_if_they_were_absent(spans, tmp_path):
    release = Release(tmp_path)

    def judged(change):
        request = otlp.request(*(as_otlp(span, change) for span in spans))
        (path := tmp_path / "traces.jsonl").write_bytes(otlp.lines(request))
        return verdicts(found for found in release.json_of("analyze", path) if "verdict" in found)

    def as_before(attributes):
        return {k: v for k, v in attributes.items() if not k.endswith((".digest", ".proves"))}

    assert judged(dict) == judged(as_before) != {}
