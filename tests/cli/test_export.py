import csv
import io
from contextlib import suppress

import pytest

from otel_effects import effect, run
from otel_effects.core.decisions import Choice
from otel_effects.core.evidence import ResolutionKind
from otel_effects.ledger.acts import Signature, record_act
from tests.support.cli import cli
from tests.support.finding import listed, processor_of
from tests.support.processor import evidence
from tests.support.world import sql


@pytest.fixture
def stuck(world, provider, monkeypatch):
    monkeypatch.setenv("OTEL_EFFECTS_STORE", world.url)
    provider.fail("drop")
    with run("job"), suppress(TimeoutError):
        provider.tool(settle=None, keep=["order"])("A2")
    world.wait(2000)
    return world.records()[-1].subject.id


def rows(*options):
    text = cli("ops", "export", "--format", "CSV", *options).out
    assert text[0] == "\N{BYTE ORDER MARK}"
    return list(csv.DictReader(io.StringIO(text[1:], newline="")))


def test_every_act_is_there_with_who_when_and_why(world, stuck):
    world.act("applied", note="seen in the dashboard")
    world.skip(60)
    world.act("withdraw", note="wrong order")
    reported = {"effect.resolution": "closed", "effect.resolution.by": "a sender"}
    processor_of(world).send(evidence("resolution", stuck, 2100, reported))
    finished = cli("ops", "export", "--search", "a2")
    (operation,) = finished.objects
    assert (finished.code, operation["kept"]) == (0, {"order": "A2"})
    for record in operation["evidence"]:
        record["start"] = record["start"].partition(".")[0]
    fields = "act", "by", "start", "note", "withdrawn", "reported_in_span", "counts"
    assert [[e[name] for name in fields] for e in operation["evidence"] if "act" in e] == [
        [
            "applied",
            "on-call",
            "2025-06-15T15:40:00",
            "seen in the dashboard",
            True,
            False,
            True,
        ],
        ["withdraw", "on-call", "2025-06-15T15:41:00", "wrong order", False, False, True],
        ["closed", "a sender", "2025-06-15T15:41:40", None, False, True, False],
    ]
    table = rows()
    assert [row["evidence_id"].lstrip("'") for row in table] == [
        e["evidence_id"] for e in operation["evidence"]
    ]
    assert len(table) == len(world.records()[0].evidence) + 1
    assert [row["withdrawn"] for row in table if row["act"]] == ["true", "false", "false"]
    assert rows("--tool", "other") == []


@pytest.mark.parametrize(
    ("typed", "cell"),
    [
        ("=1+1", "'=1+1"),
        ("@me", "'@me"),
        ("-2", "'-2"),
        ("+49 30 123", "'+49 30 123"),
        ("\uff1d1+1", "'\uff1d1+1"),
        ("007", "'007"),
        ("1/2", "'1/2"),
        ("a;=1+1", "a;'=1+1"),
        ('said "no", twice', 'said "no", twice'),
        ("نه 👩‍💻", "نه 👩‍💻"),
    ],
)
def test_a_note_and_a_name_stay_text_in_a_spreadsheet(world, stuck, typed, cell):
    signature = Signature(by=typed, note=typed)
    record_act(world.engine.ledger, stuck, Choice(ResolutionKind.CLOSED), signature)
    assert (rows()[-1]["by"], rows()[-1]["note"]) == (cell, cell)
    assert cli("ops", "export").objects[0]["evidence"][-1]["note"] == typed


def test_a_stored_result_never_appears(world):
    @effect("one_shot", identity="all", on_repeat="return")
    def issue(name):
        return "the-secret-voucher"

    with run("job"):
        assert issue("a") == issue("a")
    assert len(sql(world.url, "SELECT 1 FROM effect_results")) == 1
    for form in ("jsonl", "csv"):
        text = cli("ops", "export", "--store", world.url, "--format", form).out
        assert ("issue" in text, "voucher" in text) == (True, False)


def test_an_export_that_leaves_something_out_says_so(world, stuck):
    sql(world.url, "UPDATE effect_operations SET record = 'damaged'")
    finished = cli("ops", "export")
    assert (finished.code, finished.out, stuck in finished.err) == (1, "", True)
    assert cli("ops", "export", "--format", "csv", "--store", world.url + "-missing").out == ""


def test_one_cause_can_be_listed(world, stuck):
    cause = "--state", "Needs_Human ", "--reason", "outcome_unknown", "--tool", " Charge"
    assert listed(world.url, *cause, "--error", "timeouterror") == [stuck]
    assert listed(world.url, *cause, "--error", "OSError") == []
    assert listed(world.url, "--search", "\udcff", "--tool", "\udcff", "--run", "\udcff") == []
    assert "is not one of" in cli("ops", "list", "--reason", "why").complaint
