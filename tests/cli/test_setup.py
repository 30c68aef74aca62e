"""`init` and `doctor`."""

import codecs
import json
import re
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from otel_effects.config.loader import read_config
from otel_effects.instrumentation.hooks import Adapter
from tests.support.adapter import adapted
from tests.support.cli import cli
from tests.support.evidence import DATA
from tests.support.mailroom import ENFORCED, PROBED
from tests.support.world import refused

REAL_TOOLS = Path(__file__).parents[3] / "shared" / "tool-lists" / "github-mcp-server.json"
TOOLS = [
    {"name": "get_and_delete", "annotations": {"readOnlyHint": False}},
    {"name": "status", "annotations": {"readOnlyHint": True}},
    {"name": "pay", "inputSchema": {"properties": {"order": {}, "idempotencyKey": {}}}},
    {"name": "odd: #name\n", "inputSchema": {"required": ["a\nmode: enforce"]}},
]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def classes():
    contracts = read_config(Path("otel-effects.yaml")).contracts
    assert not any(contract.enforced for contract in contracts.values())
    return {name: contract.tool_class for name, contract in contracts.items()}


def uncommented():
    path = Path("otel-effects.yaml")
    path.write_text(re.sub(r"(?m)^( *)# (?=\w+: )", r"\1", path.read_text()))
    return read_config(path)


def test_a_config_from_traces_is_valid_as_it_is_and_once_uncommented():
    traces = DATA / "traces" / "openllmetry-langchain.jsonl"
    assert cli("init", traces).code == 0
    assert classes() == {"get_order": "read", "send_email": "one_shot"}
    assert cli("analyze", "--config", "otel-effects.yaml", traces).code == 1
    assert "File exists" in cli("init", traces).complaint

    assert "example.com" not in Path("otel-effects.yaml").read_text()
    config = uncommented()
    contract = config.contracts["send_email"]
    assert (contract.enforced, contract.identity) == (True, ("to", "subject"))
    assert (contract.wait > contract.settle, contract.replays, config.host_runs) == (True,) * 3


def test_with_no_file_the_config_is_made_from_the_observed_calls(world, provider):
    adapted("send_email", lambda to: "sent")(to="ann@example.com")
    provider.tool("keyed")("A1")
    world.engine.ledger.flush()
    assert cli("init", "--store", world.url).code == 0
    assert classes() == {"charge": "keyed", "send_email": "one_shot"}
    assert uncommented().contracts["charge"].key_window == 86400


def test_init_suggests_a_partial_probe_and_names_the_way_to_enforce():
    Path("tools.json").write_text(json.dumps(TOOLS))
    told, text = cli("init", "tools.json").err, Path("otel-effects.yaml").read_text()
    assert set(re.findall(r"authority: (\w+)", text)) == {"partial"}
    assert "A probe earns that word if" in text
    for place in (told, text):
        assert re.search("verify.*readiness.*mode: enforce", place, re.DOTALL)


def test_a_config_with_its_suggestions_taken_gives_a_lost_result_to_the_retry(
    instrument, mail, monkeypatch
):
    schema = {"properties": {"to": {}}}
    Path("tools.json").write_text(json.dumps([{"name": "send_email", "inputSchema": schema}]))
    cli("init", "tools.json")
    uncommented()
    own = SimpleNamespace(find=lambda op: range(len(mail.sent)), fetch=lambda op, ref: "sent")
    monkeypatch.setitem(sys.modules, "your_module", own)
    instrument(Path("otel-effects.yaml").read_text())
    send = adapted("send_email", mail.send_email, conversation_id="c", context={"tenant_id": "t"})
    mail.faults.append(TimeoutError())
    assert refused(send, to="a").error == "outcome_unknown"
    assert (send(to="a"), len(mail.sent)) == ("sent", 1)


@pytest.mark.parametrize(
    "arguments",
    [[], ["idempotency_key"], ["idempotency_key", "idempotencyKey", "n"], ["a.b", "c..", "0", "*"]],
    ids=str,
)
def test_the_suggestions_load_whatever_the_arguments_are_called(arguments):
    schema = {"properties": dict.fromkeys(arguments, True)}
    Path("tools.json").write_text(json.dumps([*TOOLS, {"name": "w", "inputSchema": schema}]))
    cli("init", "tools.json")
    assert uncommented().contracts["w"].enforced


@pytest.mark.parametrize(
    "document", [TOOLS, {"tools": TOOLS}, {"id": 1, "result": {"tools": TOOLS}}]
)
def test_a_config_from_a_tool_list(document):
    Path("tools.json").write_bytes(codecs.BOM_UTF8 + json.dumps(document, indent=1).encode())
    assert "# key_argument: idempotencyKey" in cli("init", "tools.json", "-o", "-").out
    cli("init", "tools.json")
    assert list(classes().items()) == [
        ("get_and_delete", "one_shot"),
        ("status", "read"),
        ("pay", "one_shot"),
        ("odd: #name\n", "one_shot"),
    ]


@pytest.mark.skipif(not REAL_TOOLS.exists(), reason="GitHub's tool list is not part of the project")
def test_a_config_from_a_real_tool_list():
    cli("init", REAL_TOOLS)
    found = classes()
    assert (len(found), found["get_me"], found["merge_pull_request"]) == (117, "read", "one_shot")
    assert uncommented().contracts["merge_pull_request"].replays


@pytest.mark.parametrize("text", ["", "tools:\n- a", '{"tools": [{}]}', '{"a": 1}', "[]"])
def test_init_names_what_is_wrong_and_writes_nothing(text):
    Path("source").write_text(text)
    assert "source: " in cli("init", "source").complaint
    assert not Path("otel-effects.yaml").exists()


def doctor(*options):
    finished = cli("doctor", "--json", *options)
    return finished.code, {
        check["name"]: (check["status"], check["detail"]) for check in finished.objects
    }


def test_doctor_says_where_things_point_and_what_tools_lack(monkeypatch, tmp_path):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "http://me:hunter2@127.0.0.1:4317")
    Path("c.yaml").write_text(PROBED + "  refund: {class: one_shot}\n")
    code, checks = doctor("--config", "c.yaml")
    assert (code, checks["send_email"]) == (0, ("ok", "one_shot, enforce"))
    assert re.search("no probe.*no settle", checks["refund"][1])
    assert checks["exporter"][1] == "otlp to http://127.0.0.1:4317; not contacted"
    assert checks["store"][1].startswith(f"{tmp_path}/state/otel-effects/ledger.db")
    assert {checks[name][0] for name in ("langchain", "mcp client", "crewai")} <= {"ok", "absent"}
    assert not (tmp_path / "state").exists()


@pytest.mark.parametrize(
    ("version", "affected"),
    [(version, True) for version in ("3.40.1", "3.44.5", "3.45.9", "3.50.6", "3.51.2")]
    + [(version, False) for version in ("3.44.6", "3.50.7", "3.51.3", "3.53.0")],
)
def test_doctor_warns_of_a_sqlite_with_the_wal_reset_bug(monkeypatch, version, affected):
    monkeypatch.setattr("sqlite3.sqlite_version_info", tuple(map(int, version.split("."))))
    code, checks = doctor()
    status, detail = checks["sqlite"]
    assert (code, status) == (0, "warning" if affected else "ok")
    assert detail.startswith(f"{version} has the WAL-reset bug") is affected


def test_doctor_fails_on_what_is_broken():
    code, checks = doctor("--store", "sqlite:///no/such/folder.db")
    assert (code, checks["store"][0]) == (1, "error")
    Path("c.yaml").write_text(ENFORCED + "    ref: 'json:lods'")
    assert (
        "c.yaml: tools.send_email.ref: json has no lods"
        in cli("doctor", "--config", "c.yaml").complaint
    )


@pytest.fixture
def semantic_kernel(tmp_path, monkeypatch):
    """An installed framework that has no adapter, and that fails if it is imported."""
    (info := tmp_path / "site/semantic_kernel-1.45.0.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: semantic-kernel\nVersion: 1.45.0\n")
    (tmp_path / "site/semantic_kernel.py").write_text("raise SystemExit")
    monkeypatch.syspath_prepend(tmp_path / "site")


@pytest.mark.usefixtures("semantic_kernel")
def test_doctor_and_start_up_name_a_framework_that_is_not_hooked(instrument, caplog):
    code, checks = doctor()
    assert (code, checks["Semantic Kernel"][0], "DSPy" in checks) == (0, "warning", False)
    assert checks["Semantic Kernel"][1].startswith("1.45.0: no adapter")
    instrument()
    assert caplog.text.count("no adapter hooks Semantic Kernel, so") == 1


PLUGIN = """
from otel_effects import effect

class Mail:
    def send_email(self, to): ...

@effect("read")
def get_order(order): ...
"""
THREE_TOOLS = PROBED + "  get_order: {class: read}\n  from_a_server: {class: read}\n"


@pytest.mark.usefixtures("semantic_kernel")
@pytest.mark.parametrize("has_hooked_framework", [True, False])
def test_doctor_names_a_tool_that_no_hook_can_reach(monkeypatch, has_hooked_framework):
    hooked = [Adapter("any", ("pytest",), lambda _: ())] if has_hooked_framework else []
    monkeypatch.setattr("otel_effects.cli.doctor.ADAPTERS", hooked)
    monkeypatch.delitem(sys.modules, "a_plugin", raising=False)
    Path("a_plugin.py").write_text(PLUGIN)
    Path("c.yaml").write_text(THREE_TOOLS)
    _, checks = doctor("--config", "c.yaml", "--app", "a_plugin")
    named = {name for name, (_, detail) in checks.items() if "no hook can reach it" in detail}
    assert named == {"send_email"} | (set() if has_hooked_framework else {"from_a_server"})
    assert checks["send_email"][0] == "warning"


@pytest.mark.parametrize(("adapter", "named"), [("mcp client", True), ("langchain", False)])
def test_doctor_names_a_plain_function_where_only_mcp_is_hooked(monkeypatch, adapter, named):
    hooked = [Adapter(adapter, ("pytest",), lambda _: ())]
    monkeypatch.setattr("otel_effects.cli.doctor.ADAPTERS", hooked)
    monkeypatch.delitem(sys.modules, "a_plugin", raising=False)
    Path("a_plugin.py").write_text(PLUGIN)
    Path("c.yaml").write_text(THREE_TOOLS)
    _, checks = doctor("--config", "c.yaml", "--app", "a_plugin")
    assert ("when your own code calls it" in checks["send_email"][1]) is named
    assert checks["from_a_server"] == ("ok", "read")


def test_doctor_checks_the_tenants_function():
    Path("c.yaml").write_text(ENFORCED + "tenant: {fn: 'json:lods'}")
    assert "c.yaml: tenant.fn: json has no lods" in cli("doctor", "--config", "c.yaml").complaint


def test_doctor_does_not_pass_for_fine_when_the_app_exits_at_import():
    Path("an_app.py").write_text("raise SystemExit(0)")
    assert "cannot import an_app: SystemExit" in cli("doctor", "--app", "an_app").complaint


def test_doctor_warns_of_an_empty_config_and_keeps_the_apps_prints_out_of_its_json():
    Path("c.yaml").touch()
    Path("a_noisy_app.py").write_text("print('starting')")
    _, checks = doctor("--config", "c.yaml", "--app", "a_noisy_app")
    assert checks["file"] == ("warning", "c.yaml: declares no tools")


def test_init_takes_no_compound_verb_for_a_read_and_keeps_any_name():
    names = ["get_or_create_user", "findAndReplace", "search-and-delete", "post_\N{POSTBOX}"]
    Path("tools.json").write_text(json.dumps([{"name": name} for name in [*names, "get_order"]]))
    cli("init", "tools.json")
    assert classes() == dict.fromkeys(names, "one_shot") | {"get_order": "read"}


@pytest.mark.parametrize("name", ["", "n" * 257, "\ud83d"])
def test_init_leaves_out_a_name_that_no_config_can_hold(name):
    Path("tools.json").write_text(json.dumps([{"name": name}, {"name": "pay"}]))
    assert "left out" in cli("init", "tools.json").err
    assert list(classes()) == ["pay"]


def test_init_says_when_a_tool_list_is_one_page_of_several():
    Path("tools.json").write_text(json.dumps({"result": {"tools": TOOLS, "nextCursor": "2"}}))
    assert "one page" in cli("init", "tools.json").err
