"""From a duplicate to the queue, through real Prometheus and real Alertmanager."""

import json
import re
import subprocess
from contextlib import ExitStack, contextmanager

import pytest

from tests.support.launcher import free_port
from tests.support.processor import Processor, attempt, just_now, probe
from tests.support.prometheus import RULE_FILE, Prometheus, program
from tests.support.webhook import Webhook
from tests.support.world import eventually

pytestmark = pytest.mark.slow


@contextmanager
def alertmanager(folder, url):
    """Yields its address. It posts each alert to `url` at once, and joins no cluster."""
    config = {
        "route": {"receiver": "on-call", "group_by": ["..."], "group_wait": "0s"},
        "receivers": [{"name": "on-call", "webhook_configs": [{"url": url}]}],
    }
    (folder / "alertmanager.yml").write_text(json.dumps(config))
    address = f"127.0.0.1:{free_port()}"
    command = [program("prometheus-alertmanager"), "--config.file=alertmanager.yml"]
    command += ["--storage.path=alertmanager-data", "--cluster.listen-address="]
    with subprocess.Popen([*command, f"--web.listen-address={address}"], cwd=folder) as process:
        try:
            yield address
        finally:
            process.kill()


def test_a_duplicate_fires_the_alert_and_its_link_opens_the_queue_with_it(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    # The shipped rules, but for their hold times, which promtool tests on its own clock.
    (rules := tmp_path / "alerts.yaml").write_text(
        re.sub(r"for: \w+", "for: 0s", RULE_FILE.read_text())
    )
    processor = Processor(tmp_path, f"sqlite:///{tmp_path}/store.db")
    with ExitStack() as running:
        hook = running.enter_context(Webhook())
        address = running.enter_context(alertmanager(tmp_path, hook.url))
        running.callback(processor.start("--page-url", f"http://{processor.http}/").kill)
        targets = [{"job_name": "otel-effects", "static_configs": [{"targets": [processor.http]}]}]
        running.enter_context(Prometheus(tmp_path, targets, rules=rules, alertmanager=address))

        def duplicate(name, tool):
            now = just_now()
            spans = attempt(name, now - 2, "ok", tool=tool), probe(name, now - 1, 2, tool=tool)
            processor.send(*spans, service="shop & co")

        def queue_behind_the_alert_on(tool):
            (link,) = eventually(
                lambda: {
                    alert["annotations"]["page_url"]
                    for body in hook.received
                    for alert in body["alerts"]
                    if (alert["labels"]["alertname"], alert["labels"].get("tool"))
                    == ("EffectDuplicated", tool)
                },
                timeout=120,
            )
            assert link.startswith(f"{processor.url}/?")
            page = processor.client.get(link).raise_for_status().text
            return set(re.findall(r'href="[^"]*operations/(twice\w+)', page))

        odd, long = "pay/now?a=1&b=#é+", "t" * 200
        duplicate("twice1", odd)
        duplicate("twice2", long)
        processor.send(*(attempt(f"op{n}", just_now(), "ok", tool=f"t{n}") for n in range(400)))
        duplicate("twice3", "past_the_last_label")
        assert queue_behind_the_alert_on(odd) == {"twice1"}
        assert "twice2" in queue_behind_the_alert_on(long[:128])
        assert "twice3" in queue_behind_the_alert_on("_other")
