"""A Prometheus server of the tests' own, promtool, and the committed dashboards' queries."""

import json
import re
import shutil
import subprocess

import httpx
import pytest

from tests.support.launcher import ROOT, free_port
from tests.support.world import eventually

RULE_FILE = ROOT / "dashboards" / "alerts.yaml"
DASHBOARDS = {
    path.stem.removeprefix("otel-effects-"): json.loads(path.read_text())
    for path in sorted((ROOT / "dashboards" / "json").glob("*.json"))
}


def program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def panels(dashboard):
    return [panel for panel in dashboard["panels"] if panel["type"] != "row"]


def panel(name, title):
    (found,) = (panel for panel in panels(DASHBOARDS[name]) if panel["title"] == title)
    return found


def expand(name, query, seconds=3600, **chosen):
    """The query as Grafana would send it. Variables that are not `chosen` are at "All"."""
    values = {v["name"]: v.get("allValue") for v in DASHBOARDS[name]["templating"]["list"]}
    values |= {"__range": f"{seconds}s", "__rate_interval": "5m"} | chosen
    return re.sub(r"\$(\w+)", lambda match: values[match[1]], query)


def query_of(name, title, column=None, **options):
    """That of a panel with one query, or of a table's column."""
    found, position = panel(name, title), 0
    if column:
        names = found["transformations"][-1]["options"]["renameByName"]
        (field,) = (field for field, shown in names.items() if shown == column)
        position = [f"Value #{target['refId']}" for target in found["targets"]].index(field)
    return expand(name, found["targets"][position]["expr"], **options)


def promtool(*arguments):
    command = [program("promtool"), *map(str, arguments)]
    finished = subprocess.run(command, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout + finished.stderr


def selector(name, **labels):
    pairs = ", ".join(f"{key.rstrip('_')}={json.dumps(value)}" for key, value in labels.items())
    return f"{name}{{{pairs}}}"


def replica(values="1x120", instance="a", job="otel-effects"):
    """Made-up series are dicts of promtool's notation, with a sample a minute."""
    return {
        selector("up", job=job, instance=instance): "1x120",
        selector("effect_processor_store_up", job=job, instance=instance): values,
    }


def stored(name, values, **labels):
    usual = {"job": "otel-effects", "instance": "a", "source": "processor"}
    if name != "effect_evidence_dropped_total":
        usual |= {"service": "shop", "tool": "charge"}
        if name != "effect_probes_total":
            usual["class_"] = "keyed"
    return {selector(name, **usual | labels): values}


def calls(transport, values, **labels):
    return stored("effect_tool_calls_total", values, transport=transport, **labels)


def verified(values, **labels):
    return stored("effect_verdicts_total", values, verdict="verified_applied", **labels)


def operations(verdict, state, values, **labels):
    return stored("effect_operations", values, verdict=verdict, state=state, **labels)


def check_rules(folder, series, *, answers=(), alerts=(), rules=True):
    """Runs `promtool test rules`. Each answer is a minute, a query, and its values by labels."""
    test = {
        "interval": "1m",
        "input_series": [{"series": name, "values": values} for name, values in series.items()],
        "alert_rule_test": list(alerts),
        "promql_expr_test": [
            {
                "expr": query,
                "eval_time": f"{minute}m",
                "exp_samples": [{"labels": key, "value": value} for key, value in samples.items()],
            }
            for minute, query, samples in answers
        ],
    }
    path = folder / "rules-test.yaml"
    path.write_text(json.dumps({"rule_files": [str(RULE_FILE)] * rules, "tests": [test]}))
    promtool("test", "rules", path)


class Prometheus:
    def __init__(self, folder, scrape_configs, *, rules=RULE_FILE, alertmanager=None):
        self._program = program("prometheus")
        self._folder = folder
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "2s"},
            "rule_files": [str(rules)],
            "scrape_configs": scrape_configs,
        }
        if alertmanager:
            config["alerting"] = {
                "alertmanagers": [{"static_configs": [{"targets": [alertmanager]}]}]
            }
        (folder / "prometheus.yml").write_text(json.dumps(config))

    def __enter__(self):
        address = f"127.0.0.1:{free_port()}"
        flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=prometheus-data"]
        flags.append("--rules.alert.resend-delay=1s")  # Alertmanager is discovered some seconds in.
        with (self._folder / "prometheus.log").open("w") as log:
            self._process = subprocess.Popen(
                [self._program, *flags, f"--web.listen-address={address}"],
                cwd=self._folder,
                stderr=log,
            )
        self._client = httpx.Client(base_url=f"http://{address}", trust_env=False, timeout=60)
        try:
            eventually(self._is_ready, timeout=60)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._client.close()
        self._process.kill()
        self._process.wait()

    def _is_ready(self):
        assert self._process.poll() is None, (self._folder / "prometheus.log").read_text()
        try:
            return self._client.get("/-/ready").is_success
        except httpx.TransportError:
            return False

    def _ask(self, path, **form):
        response = self._client.post(f"/api/v1/{path}", data=form)
        assert response.is_success, response.text
        return response.json()["data"]["result"]

    def query(self, query):
        """Pairs of labels and value."""
        return [(row["metric"], float(row["value"][1])) for row in self._ask("query", query=query)]

    def value(self, query):
        """Of a query that gives one series; None if it gives none."""
        rows = self.query(query)
        assert len(rows) <= 1, rows
        return rows[0][1] if rows else None

    def history(self, query, start, end):
        """Every value of every series, a second apart."""
        rows = self._ask("query_range", query=query, start=start, end=end, step=1)
        return [float(value) for row in rows for _, value in row["values"]]

    def rules(self):
        groups = self._client.get("/api/v1/rules").raise_for_status().json()["data"]["groups"]
        return [rule for group in groups for rule in group["rules"]]
