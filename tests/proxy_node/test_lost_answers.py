"""The official client repeats a write to npm's servers. The calls are counted at the server."""

import json
from itertools import product
from typing import NamedTuple

import pytest

from tests.support.cli import cli
from tests.support.node import Host, ProxiedHost, Tap
from tests.support.world import eventually

pytestmark = pytest.mark.slow


class Write(NamedTuple):
    tool: str
    arguments: dict
    config: str
    file: str  # Where the server keeps the effect.


WRITES = {
    "memory": Write(
        "create_entities",
        {"entities": [{"name": "Ada", "entityType": "person", "observations": []}]},
        """
        proxy: {hold: 200ms}
        tools:
          open_nodes: {class: read}
          create_entities:
            class: one_shot
            mode: enforce
            identity: [entities.0.name]
            wait: 45s
            probe:
              tool: open_nodes
              arguments: {names: ["{entities.0.name}"]}
              items: entities
              match: {name: "{entities.0.name}"}
              id_field: name
        """,
        "memory.jsonl",
    ),
    "filesystem": Write(
        "edit_file",
        {"path": "guests.md", "edits": [{"oldText": "# Guests", "newText": "# Guests\n- Ada"}]},
        """
        proxy: {hold: 200ms}
        tools:
          read_text_file: {class: read}
          edit_file:
            class: one_shot
            mode: enforce
            identity: [path, edits.0.oldText]
            stamp: {edits.0.newText: "{edits.0.newText} <!-- {op.id} -->"}
            wait: 45s
            probe:
              tool: read_text_file
              arguments: {path: "{path}"}
              match: {content: {contains: "{op.id}"}}
              id_field: false
        """,
        "files/guests.md",
    ),
}
on_each_server = pytest.mark.parametrize("name", WRITES)
on_each_transport = pytest.mark.parametrize(
    ("front", "back"), [*product(["stdio", "http"], repeat=2)]
)


def server_of(processes, name, transport="stdio"):
    (files := processes.folder / "files").mkdir()
    (files / "guests.md").write_text("# Guests\n")
    return Tap(processes, transport, name, *[files] * (name == "filesystem"))


def operations(processes):
    return cli("ops", "list", "--json", "--store", processes.store).operations


def refusal_in(result):
    assert result.get("isError"), result
    return json.loads(result["content"][0]["text"])["error"]


def check_applied_once(processes, server, write):
    assert len(server.calls_of(write.tool)) == 1
    assert (processes.folder / write.file).read_text().count("Ada") == 1
    assert [found["verdict"] for found in operations(processes)] == ["verified_applied"]


@on_each_server
@on_each_transport
def test_a_write_whose_answer_is_lost_reaches_the_server_once(processes, name, front, back):
    write, server = WRITES[name], server_of(processes, name, back)
    host = ProxiedHost(processes, front, server.target, write.config)
    server.lose_answer(host, write.tool, write.arguments)
    host.give_up()

    assert refusal_in(host.call(write.tool, write.arguments)) == "already_applied"
    host.close()
    check_applied_once(processes, server, write)


@on_each_server
@on_each_transport
def test_a_write_reaches_the_server_once_if_the_proxy_is_killed_after_the_commit(
    processes, name, front, back
):
    processes.env["OTEL_EFFECTS_LEASE"] = "1s"
    write, server = WRITES[name], server_of(processes, name, back)
    host = ProxiedHost(processes, front, server.target, write.config)
    server.lose_answer(host, write.tool, write.arguments)
    host.kill_proxy()
    host.close()

    host = ProxiedHost(processes, front, server.target, write.config)
    assert refusal_in(host.call(write.tool, write.arguments)) == "already_applied"
    host.close()
    check_applied_once(processes, server, write)


@on_each_server
def test_with_no_proxy_the_server_gets_the_write_twice(processes, name):
    write, server = WRITES[name], server_of(processes, name)
    host = Host(processes, *server.target)
    server.lose_answer(host, write.tool, write.arguments)
    host.give_up()

    assert not host.call(write.tool, write.arguments).get("isError")
    assert len(server.calls_of(write.tool)) == 2


def test_with_no_config_a_killed_proxy_lets_the_line_be_written_twice(processes):
    write, server = WRITES["filesystem"], server_of(processes, "filesystem")
    host = ProxiedHost(processes, "stdio", server.target)
    server.lose_answer(host, write.tool, write.arguments)
    host.kill_proxy()

    ProxiedHost(processes, "stdio", server.target).call(write.tool, write.arguments)
    assert len(server.calls_of(write.tool)) == 2
    assert (processes.folder / write.file).read_text().count("Ada") == 2


def test_a_write_that_no_tool_can_see_is_sent_once_and_stays_indeterminate(processes):
    """No tool of the everything server shows the state that this one changes."""
    tool, server = "toggle-simulated-logging", server_of(processes, "everything")
    contract = {"class": "one_shot", "mode": "enforce", "identity": "all"}
    config = json.dumps({"proxy": {"hold": "200ms"}, "tools": {tool: contract}})
    host = ProxiedHost(processes, "stdio", server.target, config)
    server.lose_answer(host, tool, {})
    host.give_up()

    eventually(lambda: refusal_in(host.call(tool)) == "outcome_unknown")
    host.close()
    assert len(server.calls_of(tool)) == 1
    assert [found["verdict"] for found in operations(processes)] == ["indeterminate"]
