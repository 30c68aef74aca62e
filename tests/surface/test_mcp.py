"""A surface served to the real MCP client."""

import asyncio
import json
import threading

import pytest

pytest.importorskip("mcp")

import httpx2
import mcp
import uvicorn
from mcp.client.streamable_http import streamable_http_client

from otel_effects import run
from tests.support.desk import HOME, ME, OWN, STAFF, make_desk
from tests.support.launcher import free_port
from tests.support.world import eventually


async def ask(client, name, arguments):
    result = await client.call_tool(name, arguments)
    text = result.content[0].text
    return json.loads(text)["error"] if result.is_error else text


def test_over_http_each_caller_has_its_own_principal(live_world):
    done, port = [], free_port()
    people = {"Bearer mine": ME, "Bearer staff": STAFF}
    server = make_desk(done).mcp_server(lambda c: people.get(c.request.headers["authorization"]))
    http = uvicorn.Server(uvicorn.Config(server.streamable_http_app(), port=port, log_config=None))
    thread = threading.Thread(target=http.run)
    thread.start()

    async def visit(token):
        headers = {"authorization": f"Bearer {token}"}
        async with httpx2.AsyncClient(headers=headers, trust_env=False) as http_client:
            url = f"http://127.0.0.1:{port}/mcp"
            async with mcp.Client(streamable_http_client(url, http_client=http_client)) as client:
                names = [tool.name for tool in (await client.list_tools()).tools]
                return names, await ask(client, "set_address", HOME)

    try:
        eventually(lambda: http.started)
        assert asyncio.run(visit("mine")) == (OWN, "null")
        assert asyncio.run(visit("staff")) == (["grant_credit"], "scope_denied")
        assert asyncio.run(visit("nobody")) == ([], "scope_denied")
    finally:
        http.should_exit = True
        thread.join()
    assert len(done) == 1


def test_with_an_instrumented_client_each_call_is_one_record_in_the_clients_run(instrument):
    world, done = instrument(), []
    credit = {"customer_id": "C1", "amount": 5}

    async def main():
        async with mcp.Client(make_desk(done).mcp_server(ME)) as client:
            await client.list_tools()
            calls = [("ask_for_credit", credit)] * 2 + [("grant_credit", credit)]
            return [await ask(client, *call) for call in calls]

    with run("chat"):
        assert asyncio.run(main()) == ['{"asked":5}', "already_applied", "scope_denied"]
    evidence = {
        (
            s.attributes["effect.evidence.id"],
            s.attributes["effect.transport"],
            s.attributes["effect.run.id"],
        )
        for s in world.spans("attempt")
    }
    assert sorted(entry[1:] for entry in evidence) == [("blocked", "chat")] * 2 + [("ok", "chat")]
    assert done == [("ask", 5)]
