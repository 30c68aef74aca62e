import pytest

from otel_effects import run
from tests.providers.rigs.steps import DUPLICATE, FOUND, VOUCHED, fail, probe_failed, settled
from tests.providers.rigs.wire import answer


def test_the_clients_default_retry_posts_twice_and_is_seen(world, rig):
    rig.client = rig.sdk.WebClient("xoxb-fake", rig.url)
    rig.faults.append("lose_response")
    rig.tool()("one")
    assert (rig.held(), settled(world)) == (["one", "one"], DUPLICATE)


@pytest.mark.parametrize("thread_ts", ["1700000000.000100", None])
def test_a_reply_is_looked_for_in_its_thread(world, rig, thread_ts):
    fail(rig, "lose_response", rig.tool(**VOUCHED, thread="{thread_ts}"), thread_ts=thread_ts)
    assert settled(world) == FOUND


def test_a_channels_name_is_a_failed_probe(world, rig):
    fail(rig, "lose_response", rig.tool(**VOUCHED), channel="#general")
    assert probe_failed(world)


@pytest.mark.parametrize("sign", ["is_limited", "has_more"])
def test_withheld_history_is_a_failed_probe(world, rig, sign):
    fail(rig, "lose_response", rig.tool(**VOUCHED))
    rig.read_answer = answer({"ok": True, "messages": [], sign: True})
    assert probe_failed(world)


def test_the_users_own_metadata_is_kept(world, rig):
    rig.tool()("one", metadata={"event_type": "shipped", "event_payload": {"order": "A1"}})
    held = rig.messages[0]["metadata"]
    assert (held["event_type"], held["event_payload"]["order"]) == ("shipped", "A1")
    assert settled(world) == FOUND


def test_each_tenant_may_have_its_own_client(world, rig):
    with run("chat", tenant="acme"):
        rig.tool(lambda op: rig.sdk.WebClient(f"xoxb-{op.tenant}", rig.url))("one")
    assert settled(world) == FOUND
    assert rig.reads[0].headers["Authorization"] == "Bearer xoxb-acme"
