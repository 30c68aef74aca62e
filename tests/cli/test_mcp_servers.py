"""`init --mcp`, `verify` and `readiness`, for a server that the proxy is to guard."""

import asyncio
import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from otel_effects.cli import own_session
from otel_effects.config.loader import read_config
from otel_effects.contracts import registry
from otel_effects.lint.definitions import definitions
from otel_effects.lint.guesses import guess
from otel_effects.proxy.server import Server
from tests.support.cli import cli
from tests.support.ticket_server import TEXT, Tickets, shape
from tests.support.world import eventually

GITHUB = Path(__file__).parents[3] / "shared" / "tool-lists" / "github-mcp-server.json"
COMMAND = [sys.executable, "-c", "from otel_effects.cli.main import main; main()"]
TICKET = {"queue": "ops", "title": "Disk", "body": "It is full."}
CONFIG = """
proxy: {service: tickets}
tools:
  list_tickets: {class: read}
  create_ticket: &ticket
    class: one_shot
    identity: [title]
    stamp: {body: "{body} {op.id}"}
    probe:
      tool: list_tickets
      arguments: {queue: ops}
      items: tickets
      match: {body: {contains: "{op.id}"}}
"""
VERB = """
  report:
    <<: *ticket
    narrows:
      tool: create_ticket
      description: Report a fault.
      fixed: {queue: ops}
      required: {title: title}
      optional: [body]
"""


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "_declared", {})
    return Tickets(tmp_path)


@pytest.fixture
def config(tmp_path):
    (path := tmp_path / "effects.yaml").write_text(CONFIG)
    return path


def draft(server, tools=None):
    if tools is not None:
        (server.folder / "tools.json").write_text(json.dumps(tools))
    path = server.folder / "drafted.yaml"
    assert cli("init", "--mcp", "-o", path, *server.command()).code == 0
    return path


def switched_on(path):
    path.write_text(re.sub(r"(?m)^( *)# ", r"\1", path.read_text()))
    return read_config(path)


def verify(server, config, *fault, tool="create_ticket", arguments=TICKET, options=("--yes",)):
    given = "--config", config, "--arguments", json.dumps(arguments), "--json", *options
    return cli("verify", tool, *given, *server.command(*fault))


def test_a_draft_only_observes_and_no_tool_is_called_for_it(server):
    config = read_config(draft(server))
    assert config.proxy.service.startswith("drafted-")
    assert [(c.tool_class, c.mode, c.probe) for c in config.contracts.values()] == [
        ("one_shot", "observe", None),
        ("one_shot", "observe", None),
        ("read", "observe", None),
    ]
    assert not (server.folder / "calls").exists()
    assert not server.is_running()


def test_a_drafts_guesses_pass_verify_once_they_are_switched_on(server):
    contracts = switched_on(path := draft(server)).contracts
    assert contracts["create_ticket"].identity == ("queue", "title")
    assert read_config(path).whole_contract("create_ticket").probe.authority == "partial"
    assert read_config(path).whole_contract("delete_ticket").probe is None
    assert verify(server, path).objects[0]["status"] == "passed"


def test_the_host_is_given_the_servers_program_with_its_path(server):
    text = cli("init", "--mcp", "-o", "-", *server.command()).out
    assert json.loads(re.search('"args": (.*)', text)[1])[-2:] == [sys.executable, "..."]


def test_a_draft_says_what_a_probe_with_no_stamp_cannot_tell(server):
    write = {"name": "create_label", "inputSchema": shape(["name"], name=TEXT)}
    text = draft(server, [write, {"name": "list_labels", "inputSchema": shape()}]).read_text()
    assert "an entry that was there before" in text
    assert "even if its effect has been undone" in text


def test_two_servers_get_two_services_and_no_argument_is_shown(server):
    texts = [cli("init", "--mcp", "-o", "-", *server.command(f"s3cret{n}")).out for n in "12"]
    assert len({re.search("service: (.*)", text)[1] for text in texts}) == 2
    assert "s3cret" not in "".join(texts)


@pytest.mark.parametrize(
    "odd", ["a: b\n  mode: enforce", '"#', "{op.id}", "x\u2028y", "\N{ROCKET}", "op", "null", "a.b"]
)
def test_a_servers_text_stays_text(server, odd):
    write = {"name": f"create_note {odd}", "description": odd}
    write["inputSchema"] = shape([odd, "title"], title=TEXT, body=TEXT, **{odd: TEXT})
    read = {"name": f"list_notes {odd}", "inputSchema": shape(**{odd: TEXT})}
    path = draft(server, [write, read])
    assert not any(contract.enforced for contract in read_config(path).contracts.values())
    assert switched_on(path).tools.keys() == {write["name"], read["name"], "some_verb"}


@pytest.mark.skipif(not GITHUB.exists(), reason="GitHub's tool list is not part of the project")
def test_the_guesses_for_a_real_list_load(server):
    config = switched_on(draft(server, json.loads(GITHUB.read_text())["tools"]))
    probes = {name: entry.probing_tool for name, entry in config.tools.items()}
    assert (probes["create_issue"], probes["add_issue_comment"]) == ("list_issues", "issue_read")
    assert not any(probes[name] for name in probes if name.startswith(("update", "delete")))


def guessed(name, schema, output):
    read = {"name": "open_nodes", "inputSchema": shape(["names"], names={"type": "array"})}
    tools = [{"name": name, "inputSchema": schema}, read | {"outputSchema": output}]
    write, read = definitions(tools, print)
    return guess(write, [read])


def test_a_batch_is_probed_for_by_its_first_entry():
    batch = shape(["entities"], entities={"type": "array", "items": {"$ref": "#/$defs/Entity"}})
    batch["$defs"] = {"Entity": shape(["name"], name=TEXT)}
    probe = guessed("create_entities", batch, batch).probe
    assert (probe.arguments, probe.items) == ({"names": ["{entities.0.name}"]}, "entities")
    assert (probe.match, probe.id_field) == ({"name": "{entities.0.name}"}, "name")
    assert guessed("delete_entities", batch, batch).probe is None


def test_no_probe_is_guessed_that_would_match_a_neighbour():
    listed = shape(notes={"type": "array", "items": shape(folder=TEXT)})
    write = shape(["name", "folder"], name=TEXT, folder=TEXT)
    assert guessed("create_note", write, listed).probe is None


@pytest.mark.parametrize(
    "schema", [{"$ref": "#/"}, {"properties": 1, "required": 1}, {"anyOf": 1, "type": [[]]}, None]
)
def test_a_broken_schema_gives_no_probe(schema):
    assert guessed("create_note", schema, schema).probe is None


@pytest.mark.parametrize(
    ("fault", "cause"), [("dies", "exited"), ("hangs", "no answer"), ("lists nothing", "-32601")]
)
def test_a_server_that_lists_no_tools_earns_one_line(server, monkeypatch, caplog, fault, cause):
    if fault == "hangs":
        monkeypatch.setattr(own_session, "OPENING_TIMEOUT", 0.01)
    assert cause in cli("init", "--mcp", "-o", "-", *server.command(fault)).complaint
    assert not caplog.records
    assert fault == "hangs" or not server.is_running()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--mcp"], "name one MCP server"),
        (["--mcp", "--", "./no-such-server"], "cannot start ./no-such-server"),
        (["--", "npx", "server"], "add --mcp"),
    ],
)
def test_init_names_what_is_wrong_with_the_command(arguments, cause):
    assert cause in cli("init", *arguments).complaint


@pytest.mark.slow
def test_init_and_verify_reach_a_server_over_http(server, config):
    command = [*COMMAND, "proxy", "--listen", "0", *server.command()]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as listening:
        try:
            url = next(line for line in listening.stderr if "listening on" in line).split()[-1]
            remote = "--url", f"{url}?key=s3cret", "--header", "X-Key: s3cret"
            text = cli("init", "--mcp", "-o", "-", *remote).out
            given = "--config", config, "--arguments", json.dumps(TICKET), "--yes"
            finished = cli("verify", "create_ticket", "--mcp", *given, *remote)
        finally:
            listening.terminate()
    assert "list_tickets" in text
    assert "s3cret" not in text
    assert (finished.code, len(server.calls("create_ticket"))) == (0, 1)


def test_verify_stamps_the_call_and_sends_no_default(server, config):
    (report,) = verify(server, config).objects
    ((left,), (sent,)) = report["left"], server.calls("create_ticket")
    assert (report["status"], left["refs"]) == ("passed", ["T1"])
    assert sent == TICKET | {"body": f"It is full. {left['operation_id']}"}
    assert not server.is_running()


def test_verify_gives_a_default_to_the_identity_and_the_probe(server, config):
    text = CONFIG.replace("[title]", "[title, priority]")
    config.write_text(text.replace("match: {", 'match: {priority: "{priority}", '))
    assert verify(server, config).code == 0


def test_verify_calls_the_broad_tool_of_a_verb(server, config):
    config.write_text(CONFIG + VERB)
    assert verify(server, config, tool="report", arguments={"title": "Disk"}).code == 0
    (sent,) = server.calls("create_ticket")
    assert (sent["queue"], sent["title"]) == ("ops", "Disk")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"arguments": {"title": "Disk"}}, "'queue' is a required property"),
        ({"arguments": TICKET | {"priority": "high"}}, "`priority`"),
        ({"tool": "report", "arguments": TICKET}, "'queue' was unexpected"),
        ({"tool": "create_tiket"}, "create_ticket"),
        ({"tool": "list_tickets"}, "is a read"),
        ({"tool": "gone"}, "the server has no tool gone"),
        ({"tool": "delete_ticket", "arguments": {"id": "T1"}}, "has no argument number"),
        ({"options": ()}, "pass --yes"),
        ({"options": ("--app", "json")}, "--app"),
    ],
)
def test_verify_writes_nothing_on_bad_input(server, config, changes, cause):
    others = "  gone: {class: one_shot}\n  delete_ticket: {class: one_shot, identity: [number]}"
    config.write_text(CONFIG + VERB + others)
    assert cause in verify(server, config, **changes).complaint
    assert not (server.folder / "calls").exists()


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("is_error", "full"), ("rpc_error", "full"), ("dies at the write", "exited")],
)
def test_a_failed_call_leaves_the_contract_unchecked(server, config, fault, cause):
    finished = verify(server, config, fault)
    (report,) = finished.objects
    assert (finished.code, report["status"], len(report["left"])) == (1, "unchecked", 1)
    assert cause in report["checks"]["after"]["detail"]


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_trial_names_its_write_and_leaves_no_server(server, config, number):
    given = "--config", config, "--arguments", json.dumps(TICKET), "--yes"
    command = [*COMMAND, "verify", "create_ticket", *given, *server.command("loses the answer")]
    # A shell ignores SIGINT in its background jobs, and their children inherit that.
    heed_sigint = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    command[2] = f"{heed_sigint}; {command[2]}"
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as trial:
        try:
            eventually(lambda: server.calls("create_ticket"))
            trial.send_signal(number)
            out, _ = trial.communicate(timeout=60)
        finally:
            trial.kill()
    assert (trial.returncode, server.is_running()) == (130, False)
    assert "perhaps an effect" in out


def observe(server, config, *calls):
    """One connection of a host to the proxy."""

    async def host():
        command = [*COMMAND, "proxy", "--config", str(config), *server.command()]
        async with Server(command=command).own_session() as client:
            for name, arguments in calls:
                await client.call_tool(name, arguments, None)

    asyncio.run(host())


def readiness(config, *options):
    registry._declared.clear()
    return cli("readiness", "--config", config, "--min-writes", "1", *options)


@pytest.mark.slow
def test_readiness_speaks_only_of_the_configs_server_and_what_the_model_can_call(server, config):
    (other := server.folder / "other.yaml").write_text("proxy: {service: other}")
    observe(server, other, ("create_ticket", TICKET))
    config.write_text(f"hide: [delete_ticket]{CONFIG}{VERB}  delete_ticket: {{class: one_shot}}")
    observe(server, config, ("report", {"title": "Disk"}), ("list_tickets", {"queue": "ops"}))

    (found,) = readiness(config, "--json").objects
    assert (found["tool"], found["service"], found["ready"]) == ("report", "tickets", True)
    finished = readiness(config)
    assert all(said in finished.out for said in ("`stamp`", "connections", "mode: enforce"))
    assert "@effect" not in finished.out
    assert "init --mcp" in readiness(other).out


@pytest.mark.slow
def test_a_connection_has_no_turn_that_would_allow_a_repeat(server, config):
    config.write_text(CONFIG + "    repeats: next_turn")
    observe(server, config, *[("create_ticket", TICKET)] * 2)
    (found,) = readiness(config, "--json").objects
    assert (found["ready"], found["would_refuse"][0]["looks_like"]) == (False, "replay")


def test_a_proxys_user_gets_no_advice_for_python(world, provider, config, monkeypatch):
    monkeypatch.setenv("OTEL_EFFECTS_MODE", "observe")
    provider.tool()("A1")
    world.engine.ledger.flush()
    config.write_text("proxy: {run: thread}\ntools: {charge: {class: one_shot, identity: all}}")
    text = readiness(config, "--store", world.url).out
    assert "neither a named run nor a connection" in text
    assert not re.search(r"run\(|host_runs", text)
