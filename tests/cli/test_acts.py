import contextlib
import io
import json

import pytest

from tests.support.cli import cli
from tests.support.finding import processor_of
from tests.support.processor import attempt

BY = "--by", "on-call"


@pytest.fixture
def stuck(world, provider, monkeypatch):
    """Three operations with an unknown outcome."""
    monkeypatch.setenv("OTEL_EFFECTS_STORE", world.url)
    charge = provider.tool(settle=None, scope="service", compensate=lambda op, ref: None)
    for order in "abc":
        provider.fail("drop")
        with contextlib.suppress(TimeoutError):
            charge(order)
    world.wait(3600)
    return [record.subject.id for record in world.records()]


@pytest.mark.parametrize(
    ("command", "act"),
    [("probe", "probe_again"), ("allow-again", "allow_again"), ("approve", "approve")],
)
def test_each_act_is_on_the_timeline_with_its_author(stuck, command, act):
    (shown,) = cli("ops", command, stuck[0][:8], *BY, "--note", "Ticket 7", "--json").objects
    last = shown["evidence"][-1]
    assert (last["attributes"]["effect.act"], last["attributes"]["effect.act.by"]) == (
        act,
        "on-call",
    )
    assert "Ticket 7" in last["description"]


def test_withdraw_puts_the_operation_back(stuck):
    assert "no ruling" in cli("ops", "withdraw", stuck[0], *BY).complaint
    cli("ops", "resolve", stuck[0], "applied", *BY)
    assert cli("ops", "withdraw", stuck[0], *BY, "--json").objects[0]["state"] == "needs_human"


def test_a_warning_stops_an_undo_but_not_a_scripts_ruling(stuck, world, provider):
    provider.effects += [{"id": ref, "operation": stuck[0]} for ref in ("ch_1", "ch_2")]
    world.act("probe_again", place=0)
    world.reconcile()
    both = "ops", "undo", stuck[0], "--ref", "ch_1", "--ref", "ch_2", *BY
    assert "pass --yes" in cli(*both).complaint
    assert "being undone" in cli(*both, "--yes").out
    ruled = cli("ops", "resolve", stuck[0], "applied", *BY)
    assert (ruled.code, "holds 2 effects" in ruled.err) == (0, True)


def test_a_ruling_on_many_says_how_to_get_past_a_warning(stuck, world, provider, monkeypatch):
    provider.effects += [{"id": ref, "operation": stuck[0]} for ref in ("ch_1", "ch_2")]
    world.act("probe_again", place=0)
    world.reconcile()
    monkeypatch.setattr("sys.stdin", io.StringIO(stuck[0]))
    assert "resolve it by its id" in cli("ops", "resolve", "-", "applied", *BY).out


def test_many_are_ruled_on_as_they_were_listed(stuck, monkeypatch):
    listed = cli("ops", "list", "--state", "needs_human", "--json").out
    cli("ops", "resolve", stuck[1], "applied", *BY)
    monkeypatch.setattr("sys.stdin", io.StringIO("\ufeff" + listed.replace("\n", "\r\n\r\n")))
    finished = cli("ops", "resolve", "-", "closed", *BY, "--json")
    skipped = {
        line["operation_id"]: line["skipped"] for line in finished.objects if line["skipped"]
    }
    assert (finished.code, list(skipped)) == (1, [stuck[1]])
    assert "new evidence" in skipped[stuck[1]]
    assert cli("ops", "list", "--state", "needs_human").code == 0


@pytest.mark.parametrize(
    ("text", "cause"),
    [("", "from 1 to 1000"), (json.dumps({"id": 1}), "stdin:1"), ("0" * 8, "no operation")],
)
def test_a_wrong_list_records_nothing(stuck, monkeypatch, text, cause):
    monkeypatch.setattr("sys.stdin", io.StringIO(text))
    assert cause in cli("ops", "probe", "-", *BY).complaint


@pytest.mark.parametrize(
    ("operation_id", "typed"),
    [
        ("job\n7", "job\n7"),
        ("job\n7", r"job\n7"),
        ("job-7\n", "job-7\n"),
        (r"job\n7", r"job\n7"),
        ("nightly\njob-1042", r"nightly\njob-"),
        ("Nightly-Job-1042", "Nightly-Job-"),
        ("支払い-2024-0001", "支払い-2024-000"),
    ],
)
def test_any_id_can_be_named_as_it_is_or_as_it_is_printed(world, operation_id, typed):
    processor_of(world).send(attempt(operation_id, 0, "error"), attempt("job-7", 0, "error"))
    (shown,) = cli("ops", "resolve", typed, "closed", *BY, "--store", world.url, "--json").objects
    assert (shown["operation_id"], shown["state"]) == (operation_id, "done")


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("علی\u200cقلی", None),
        ("👩\u200d💻", None),
        ("山田\u3000太郎", None),
        ("a\u200db", r"a\u200db"),
    ],
)
def test_a_name_is_printed_in_its_own_script(stuck, name, shown):
    assert (
        f"closed by {shown or name}" in cli("ops", "resolve", stuck[0], "closed", "--by", name).out
    )
