"""The Python SDK on both sides. It is the one that speaks the revision 2026-07-28."""

import asyncio
import json
import subprocess
import sys

import pytest
from mcp import Client, StdioServerParameters
from mcp.types import ElicitResult

import otel_effects
from otel_effects.core.history import History
from otel_effects.runtime.engine import using
from tests.support import launcher
from tests.support.proxy import COMMAND, TRANSPORTS
from tests.support.world import World, eventually

SERVER = ["-m", "tests.support.proxy_sdk_server"]
PAY = """
tools:
  list_payments: {class: read}
  pay_if_agreed: {class: one_shot, identity: [order], mode: enforce}
  pay:
    class: one_shot
    identity: [order]
    mode: enforce
    wait: 30s
    on_repeat: return
    stamp: {note: "{op.id}"}
    probe:
      tool: list_payments
      arguments: {region: "{region}"}
      match: {note: {contains: "{op.id}"}}
"""
ORDER = {"order": "A1", "region": "Zürich"}


def connect(rig, text, mode="auto", **options):
    if rig.listens:
        return Client(rig.start(text, PYTHONPATH=str(launcher.ROOT)).url, mode=mode, **options)
    env = rig.environment(PYTHONPATH=str(launcher.ROOT), **rig.more_environment)
    proxy = StdioServerParameters(command=COMMAND, args=rig.arguments(text), env=env)
    return Client(proxy, mode=mode, **options)


def payments(rig):
    return [line.split()[0] for line in (rig.folder / "payments").read_text().splitlines()]


@pytest.fixture(params=TRANSPORTS)
def till(new_rig, request):
    rig = new_rig(request.param.partition(" to ")[0] + " to stdio")
    command = [sys.executable, *SERVER, str(rig.folder)]
    rig.server, rig.more_environment = ["--", *command], {}
    if request.param.endswith("http"):
        port = launcher.free_port()
        server = rig.enter_context(subprocess.Popen([*command, str(port)], cwd=launcher.ROOT))
        rig.callback(server.kill)
        eventually(lambda: launcher.is_listening(port))
        rig.server = ["--url", f"http://127.0.0.1:{port}/mcp"]
    return rig


@pytest.mark.parametrize(("mode", "revision"), [("auto", "2026-07-28"), ("legacy", "2025-11-25")])
def test_a_session_of_each_revision(till, mode, revision):
    progress = []

    async def agree(*_):
        return ElicitResult(action="accept", content={"agreed": True})

    async def note(done, *_):
        progress.append(done)

    async def main():
        async with connect(till, PAY, mode, elicitation_callback=agree) as client:
            assert client.protocol_version == revision
            await client.list_tools()
            assert (await client.read_resource("till://motto")).contents[0].text == "Pay once."
            assert not (await client.call_tool("pay_if_agreed", {"order": "A0"})).is_error
            flaky = ORDER | {"order": "flaky"}
            assert (await client.call_tool("pay", flaky, progress_callback=note)).is_error
            assert (await client.call_tool("pay", flaky)).structured_content["id"] == "flaky"
            if mode == "auto":
                async with client.listen(tools_list_changed=True) as events:
                    await client.call_tool("change_tools")
                    assert type(await anext(events)).__name__ == "ToolsListChanged"

    asyncio.run(main())
    assert (payments(till), progress) == (["A0", "flaky"], [1])
    assert till.verdicts[:2] == ["indeterminate/acknowledged", "verified_applied/probe"]


@pytest.mark.parametrize(
    ("declaring", "servers_service"),
    [
        ("proxy", "till"),
        ("server", "till"),
        ("proxy server", "till"),
        ("proxy server", "front"),
        ("proxy server, under a client", "till"),
        ("proxy server client", "front"),
    ],
)
def test_a_proxy_and_an_instrumented_server_make_one_operation(rig, declaring, servers_service):
    text = PAY.replace("on_repeat: return", "")
    settings = launcher.environment(rig.folder, text if "server" in declaring else "")
    rig.more_environment = {k: v for k, v in settings.items() if k.startswith("OTEL_")}
    rig.more_environment |= {"OTEL_SERVICE_NAME": servers_service, "OTEL_EFFECTS_STORE": rig.store}
    rig.server = ["--", *launcher.COMMAND, *SERVER, str(rig.folder)]
    proxys = "proxy: {service: front}" + (text if "proxy" in declaring else "")

    async def main():
        async with connect(rig, proxys) as client:
            await client.list_tools()
            assert not (await client.call_tool("pay", ORDER)).is_error
            assert (await client.call_tool("pay", ORDER | {"order": "flaky"})).is_error
            for order in ("A1", "flaky"):
                again = await client.call_tool("pay", ORDER | {"order": order})
                assert json.loads(again.content[0].text)["error"] == "already_applied"
            assert await asyncio.to_thread(rig.ends, *["verified_applied/probe"] * 2)

    with World(rig.store, live=True, service="agent") as world, using(world.engine):
        if "client" in declaring:
            (own := rig.folder / "client.yaml").write_text(text * declaring.endswith("r client"))
            otel_effects.instrument(own)
            rig.callback(otel_effects.uninstrument)
        with otel_effects.run("chat"):
            asyncio.run(main())
    assert payments(rig) == ["A1", "flaky"]
    assert [len(History(record.evidence).dispatched) for record in rig.records] == [1, 1]
