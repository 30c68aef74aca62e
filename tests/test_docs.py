import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import otel_effects
from otel_effects.config.loader import read_config

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def samples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=True)


@pytest.fixture
def payments():
    made = {}

    def create(order, amount, key, metadata):
        ref = f"ch_{len(made) + 1}"
        made[ref] = {"id": ref, "amount": amount, "operation": metadata["effect_operation_id"]}
        return made[ref]

    return SimpleNamespace(
        made=made,
        create=create,
        get=made.get,
        lookup=lambda order, operation: [r for r in made if made[r]["operation"] == operation],
    )


def test_the_readmes_tool_works_as_it_says(live_world, payments, capsys):
    namespace = {"payments": payments, "__name__": "readme"}
    exec(samples(PAGES[0], "python")[0], namespace)
    assert capsys.readouterr().out == "healthy\n"
    with otel_effects.run("conversation-42"):
        assert [namespace["charge"]("A1", 4200)] == list(payments.made.values())


def test_the_quickstart_can_be_run_twice():
    for _ in range(2):
        assert python(ROOT / "examples" / "quickstart.py").stdout.splitlines() == [
            "timed out; trying again",
            "got ch_1, for 4200",
            "1 charge; the run is healthy",
        ]


def test_the_span_processor_sample_exports_the_last_verdict_at_exit():
    (setup,) = samples(ROOT / "docs" / "telemetry.md", "python")
    quickstart = (ROOT / "examples" / "quickstart.py").read_text()
    assert '"effect.verdict": "verified_applied"' in python("-c", setup + quickstart).stdout


@pytest.mark.parametrize("page", ["commands.md", "frameworks.md", "surfaces.md"])
def test_the_config_sample_is_valid(tmp_path, page):
    (tmp_path / "effects.yaml").write_text(samples(ROOT / "docs" / page, "yaml")[0])
    assert "send_email" in read_config(tmp_path / "effects.yaml").contracts


def test_the_proxy_sample_is_valid(tmp_path):
    (tmp_path / "effects.yaml").write_text(samples(ROOT / "docs" / "proxy.md", "yaml")[0])
    assert (
        read_config(tmp_path / "effects.yaml").tools["close_issue"].narrows.tool == "update_issue"
    )


def test_the_results_sample_is_valid(tmp_path):
    (tmp_path / "effects.yaml").write_text(samples(ROOT / "docs" / "results.md", "yaml")[0])
    assert read_config(tmp_path / "effects.yaml").contracts["open_ticket"].rejects == (400, 422)


def test_the_surface_sample_and_its_contract_check(world, capsys):
    namespace = {"shop": SimpleNamespace(open_orders=lambda *asked: ([asked], None))}
    exec(samples(ROOT / "docs" / "surfaces.md", "python")[0], namespace)
    assert capsys.readouterr().out == "Page(items=[('C1', None, 20)], next_cursor=None)\n"
    exec(samples(ROOT / "docs" / "testing.md", "python")[1], namespace)
    namespace["test_the_desk_refuses_what_it_must"]()


def test_the_sandbox_sample_passes_on_the_readmes_tool(payments):
    namespace = {"payments": payments, "__name__": "readme"}
    exec(samples(PAGES[0], "python")[0].partition("with run(")[0], namespace)
    exec(samples(ROOT / "docs" / "testing.md", "python")[0], namespace)
    namespace["test_a_late_charge_is_not_made_twice"]()
    assert len(payments.made) == 1


def test_the_contract_check_sample_passes_on_the_readmes_tool(payments):
    create = payments.create
    payments.create = lambda *args, **kwargs: payments.get("ch_1") or create(*args, **kwargs)
    namespace = {"payments": payments, "__name__": "readme"}
    exec(samples(PAGES[0], "python")[0].partition("with run(")[0], namespace)
    exec(samples(ROOT / "docs" / "testing.md", "python")[2], namespace)
    namespace["test_the_contract_of_charge_holds"]()
    assert len(payments.made) == 1


def test_the_run_sample_is_healthy_on_the_readmes_tool(world, payments, capsys):
    namespace = {"payments": payments, "__name__": "readme"}
    exec(samples(PAGES[0], "python")[0].partition("with run(")[0], namespace)
    exec(samples(ROOT / "docs" / "runs.md", "python")[0], namespace)
    assert (capsys.readouterr().out, len(payments.made)) == ("healthy\n", 1)


def test_the_adapter_sample_guards_a_tool(instrument, mail):
    instrument(mail.ENFORCED)
    namespace = {}
    exec(samples(ROOT / "docs" / "frameworks.md", "python")[0], namespace)
    answers = [namespace["call_tool"](mail.send_email, mail.HELLO, n, "chat") for n in "12"]
    assert (answers[0], answers[1]["is_error"], len(mail.sent)) == ("sent", True, 1)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_the_batch_sample_finishes_a_batch_that_lost_a_request_and_a_response(world):
    rows, faults = [], [None, "lose", "drop"]

    def create(sku):
        fault = faults.pop(0) if faults else None
        rows.extend([sku] * (fault != "drop"))
        if fault:
            raise TimeoutError
        return sku

    find = lambda sku: [row for row in rows if row == sku]  # noqa: E731
    namespace = {"catalog": SimpleNamespace(create=create, find=find), "__name__": "batch"}
    exec(samples(ROOT / "docs" / "retries.md", "python")[0], namespace)
    for _ in range(2):
        with pytest.raises(TimeoutError):
            namespace["import_rows"]("monday.csv", list("ABCD"))
    assert namespace["import_rows"]("monday.csv", list("ABCD")) == rows == list("ABCD")
