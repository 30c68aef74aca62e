"""What a webhook's receiver gets when operations come to need a person."""

import json
import re
import threading
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import pytest

from otel_effects import ContractError, effect
from otel_effects.config.loader import read_config
from otel_effects.config.notify import checked_routes, route_for
from otel_effects.core.decisions import Choice
from otel_effects.core.evidence import ActKind, ResolutionKind
from otel_effects.ledger.acts import Signature, record_act
from otel_effects.ledger.ledger import Ledger
from otel_effects.runtime.engine import using
from otel_effects_processor.storage import notices
from otel_effects_processor.workers.notifier import LEASE, Notifier
from tests.support.cli import cli
from tests.support.launcher import ROOT
from tests.support.processor import attempt, probe
from tests.support.webhook import SECRET, Webhook
from tests.support.world import World, eventually

PAGE = "https://effects.example/on-call"


class Site:
    """A processor with routes, on a fake clock."""

    def __init__(self, pipeline, **routes):
        self.pipeline, routes = pipeline, checked_routes(routes)
        self.deps = pipeline.deps = replace(pipeline.deps, router=partial(route_for, routes))
        self.notifiers = [Notifier(self.deps, *route, PAGE) for route in routes.items()]

    def duplicate(self, *names, tool="charge", service="shop", **options):
        spans = (
            span
            for name in names
            for span in (attempt(name, 0, "ok", tool=tool, **options), probe(name, 1, 2, tool=tool))
        )
        self.pipeline.send(*spans, service=service)

    def act(self, name, kind):
        ledger = Ledger(self.deps.store, self.deps.settings, self.deps.clock, emitter=None)
        record_act(ledger, name, Choice(kind), Signature(by="on-call", note="a private note"))

    def notify(self):
        for notifier in self.notifiers:
            notifier.notify()

    def wait(self, seconds):
        self.pipeline.wait(seconds)
        self.notify()


@pytest.fixture
def webhooks(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with ExitStack() as running:
        yield lambda: running.enter_context(Webhook())


@pytest.fixture
def hook(webhooks):
    return webhooks()


@pytest.fixture
def site(pipeline, hook):
    return Site(pipeline, everyone={"url": hook.url})


def named(hook):
    return [
        sorted(name for group in body["groups"] for name in group["operation_ids"])
        for body in hook.received
    ]


def test_operations_are_grouped_once_their_verdict_has_lasted_and_the_rest_wait(site, hook):
    site.duplicate(*(f"op{number:03}" for number in range(500)))
    site.wait(9)
    assert not hook.received
    site.wait(1)
    link = f"{PAGE}/?state=needs_human"
    assert hook.received == [
        {
            "id": hook.headers[0]["Idempotency-Key"],
            "route": "everyone",
            "text": "500 operations need a person",
            "count": 500,
            "url": link,
            "groups": [
                {"service": "shop", "tool": "charge", "verdict": "duplicate_effect", "count": 500}
                | {"operation_ids": [f"op{number:03}" for number in range(20)]}
                | {"url": f"{link}&service=shop&tool=charge&verdict=duplicate_effect"}
            ],
        }
    ]
    for name in "ab":
        site.duplicate(name)
        site.wait(25)
    assert len(hook.received) == 1
    site.wait(10)
    site.wait(600)
    assert (named(hook)[1:], site.pipeline.rows("effect_notices")) == ([["a", "b"]], 0)


def test_what_is_resolved_first_is_not_sent_and_a_withdrawal_is(site, hook):
    site.duplicate("a", "b")
    site.duplicate("undeclared", cls="unknown")
    site.pipeline.wait(10)
    site.act("a", ResolutionKind.CLOSED)
    site.notify()  # The processor has not yet judged the operation again.
    site.act("b", ResolutionKind.CLOSED)
    site.wait(1)
    for name in "ab":
        site.act(name, ActKind.WITHDRAW)
    site.wait(1)
    site.wait(60)
    assert named(hook) == [["b"], ["a", "b"]]


def test_a_shared_ledger_needs_no_spans_and_gives_away_no_argument(site, hook, store_url):
    @effect("one_shot", identity=["card"], keep=["card"], deadline="1m", scope="service")
    def charge(card):
        raise TimeoutError("private")

    with World(store_url, clock=site.deps.clock) as agent, using(agent.engine):
        for card in ("private-1", "private-2"):
            with pytest.raises(TimeoutError):
                charge(card)
        resolved, waiting = (record.subject.id for record in agent.records())
    site.wait(61)
    site.pipeline.wait(10)
    site.act(resolved, ResolutionKind.CLOSED)
    site.notify()
    assert named(hook) == [[waiting]]
    assert "private" not in json.dumps(hook.received)


@pytest.mark.parametrize("answer", [None, (500, {}), (404, {}), (302, {"Location": "/"})])
def test_a_failed_message_is_sent_again_with_its_id_and_no_news(site, hook, answer, caplog):
    hook.answers = [answer]
    site.duplicate("a")
    site.wait(10)
    with site.deps.store.read() as session:
        assert notices.undelivered(session) == [("everyone", 1)]
    site.duplicate("b")
    site.wait(10)
    site.wait(60)
    first, again, news = (body["id"] for body in hook.received)
    assert (named(hook), first == again != news) == ([["a"], ["a"], ["b"]], True)
    assert ("notify.everyone failed" in caplog.text, SECRET in caplog.text) == (True, False)


def test_retry_after_is_honoured(site, hook):
    hook.answers = [(429, {"Retry-After": "900"})]
    site.duplicate("a")
    site.wait(10)
    site.wait(899)
    assert len(hook.received) == 1
    site.wait(1)
    assert len(hook.received) == 2


def test_one_replica_sends_and_another_takes_over_only_if_it_dies(site, hook):
    other = Site(site.pipeline, everyone={"url": hook.url})
    site.duplicate("a")
    hook.before_answering = other.notify
    site.wait(10)
    site.duplicate("b")
    site.pipeline.wait(60)
    lost = notices.claim(site.deps.store, "everyone", site.pipeline.now, LEASE)
    other.wait(LEASE - 1)
    assert named(hook) == [["a"]]
    other.wait(1)
    assert (named(hook), hook.received[-1]["id"]) == ([["a"], ["b"]], lost.id)


def test_the_backlog_of_a_dead_address_ends_with_the_queue_or_after_a_week(site, hook):
    hook.answers = [(503, {})] * 9
    site.duplicate("a", "b")
    site.wait(10)
    site.act("a", ResolutionKind.CLOSED)
    site.wait(5)
    assert (named(hook), site.pipeline.rows("effect_notices")) == ([["a", "b"], ["b"]], 1)
    site.wait(notices.MAX_AGE)
    assert site.pipeline.rows("effect_notices") == 0


def test_the_first_route_that_matches_gets_it_also_after_a_rename(pipeline, webhooks):
    payments, rest = webhooks(), webhooks()
    mine = {"url": payments.url, "service": "shop", "tool": ["charge", "refund_*"]}
    before = Site(pipeline, old=mine, rest={"url": rest.url})
    for name, tool in {"a": "charge", "b": "charge.undo", "c": "refund_all", "d": "mail"}.items():
        before.duplicate(name, tool=tool)
    before.duplicate("e", service="desk")
    site = Site(pipeline, new=mine, rest={"url": rest.url})
    notices.reroute(site.deps.store, ["new", "rest"], site.deps.router)
    site.wait(10)
    assert (named(payments), named(rest)) == ([["a", "b", "c"]], [["d", "e"]])


def test_names_stay_text_in_slack_and_its_limits_hold(pipeline, hook):
    site = Site(pipeline, chat={"url": hook.url, "format": "slack"})
    name = "<!channel> <https://x.example|*pay*> & @here\n:x: " + "🧾" * 40
    site.duplicate("a", "b", tool=name, service="🧾" * 60)
    for number in range(30):
        site.duplicate(f"op{number}", tool=f"tool{number}")
    site.wait(10)
    (body,) = hook.received
    texts = [block.get("text") or block["elements"][0] for block in body["blocks"]]
    assert (body["text"], len(texts) <= 50) == ("32 operations need a person", True)
    assert all(0 < len(text["text"]) <= 3000 for text in texts)
    assert (texts[1]["type"], texts[1]["emoji"]) == ("plain_text", False)
    assert name.replace("\n", " ") in texts[1]["text"]
    links = [text["text"] for text in texts if text["type"] != "plain_text"]
    shape = rf"<{PAGE}/\?([\w=%.~-]|&amp;)+\|(Open in the queue|11 more)>"
    assert [bool(re.fullmatch(shape, link)) for link in links] == [True] * 21


@pytest.mark.parametrize(
    ("routes", "complaint"),
    [
        ("[a]", "notify: must map each route's name"),
        ("{a: {}}", "notify.a.url: required"),
        ("{a: {url: {env.HOOK}}}", "notify.a.url: must be text in quotes"),
        ("{a: {url: 'http://127.0.0.1/{order}'}}", "only placeholders are like"),
        ("{a: {url: x, tools: b}}", "notify.a.tools: no such key; did you mean tool?"),
        ("{a: {url: x, tool: []}}", "notify.a.tool: "),
        ("{a: {url: x, every: 0}}", "notify.a.every: "),
        ("{a: {url: x}, b: {url: x, tool: c}}", "notify.b: is never reached"),
    ],
)
def test_a_wrong_route_is_named(tmp_path, routes, complaint):
    (tmp_path / "effects.yaml").write_text(f"notify: {routes}")
    with pytest.raises(ContractError, match=re.escape(complaint)):
        read_config(tmp_path / "effects.yaml")


@pytest.fixture
def documented(tmp_path):
    text = (ROOT / "docs" / "notifications.md").read_text()
    (path := tmp_path / "effects.yaml").write_text(
        re.search("```yaml\n(.*?)```", text, re.DOTALL)[1]
    )
    return path


@pytest.mark.slow
def test_a_missing_or_wrong_address_stops_the_start(documented, tmp_path, monkeypatch):
    store = f"sqlite:///{tmp_path}/store.db"
    start = partial(cli, "serve", "--store", store, "--config", documented)
    monkeypatch.setattr("otel_effects_processor.memory.tune", lambda: None)
    assert "pass --page-url" in start().complaint
    assert "plain address" in start("--page-url", f"{PAGE}?a=b").complaint
    assert "notify.payments.url: set PAYMENTS_SLACK_URL" in start("--page-url", PAGE).complaint
    monkeypatch.setenv("PAYMENTS_SLACK_URL", SECRET)
    complaint = start("--page-url", PAGE).complaint
    assert ("must be a URL" in complaint, SECRET in complaint) == (True, False)


def test_a_dead_address_delays_no_other_shows_and_outlives_a_kill(serve, webhooks, tmp_path):
    dead, live, released = webhooks(), webhooks(), threading.Event()
    dead.answers, dead.before_answering = [(503, {})] * 99, released.wait
    routes = {
        "dead": {"url": "{env.DEAD}", "tool": "charge"},
        "live": {"url": "{env.LIVE}", "tool": "mail", "headers": {"X-Token": "{env.LIVE}"}},
    }
    (config := tmp_path / "effects.yaml").write_text(json.dumps({"notify": routes}))
    processor = serve(
        "--config", config, "--page-url", PAGE, env={"DEAD": dead.url, "LIVE": live.url}
    )
    assert "match no route will reach nobody" in processor.log

    processor.send(attempt("a", 0, "no_response"))
    eventually(lambda: dead.received)
    processor.send(attempt("b", 0, "no_response", tool="mail"))
    eventually(lambda: live.received)
    released.set()
    eventually(lambda: processor.metric("effect_processor_undelivered_notices", route="dead") == 1)
    assert ("notify.dead failed" in processor.log, SECRET in processor.log) == (True, False)
    processor.kill()

    dead.answers = []
    processor.start()
    eventually(lambda: not processor.metric("effect_processor_undelivered_notices"))
    assert (named(dead)[-1], len({body["id"] for body in dead.received})) == (["a"], 1)
    assert (named(live), live.headers[0]["X-Token"]) == ([["b"]], live.url)
    assert not any(SECRET.encode() in file.read_bytes() for file in tmp_path.glob("processor.db*"))
