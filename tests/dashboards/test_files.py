"""The committed files, with checks after the rules of grafana/dashboard-linter."""

import itertools
import json
import re

import pytest
from ruamel.yaml import YAML

from dashboards import colours, output
from otel_effects.core.verdict import Verdict
from tests.support.launcher import ROOT
from tests.support.prometheus import (
    DASHBOARDS,
    RULE_FILE,
    check_rules,
    expand,
    operations,
    panels,
    promtool,
    query_of,
    selector,
)

each_dashboard = pytest.mark.parametrize("name", DASHBOARDS)
UNITS = {"bytes", "locale", "none", "percentunit", "reqps", "s", "short"}
SOURCE = {"type": "prometheus", "uid": "${datasource}"}


def read(path):
    return YAML(typ="safe").load(path)


def queries(name):
    return [target["expr"] for panel in panels(DASHBOARDS[name]) for target in panel["targets"]]


def variables(name):
    return {variable["name"]: variable for variable in DASHBOARDS[name]["templating"]["list"]}


def overrides(panel, kind):
    return {
        override["matcher"]["options"]: setting["value"]
        for override in panel["fieldConfig"].get("overrides", ())
        for setting in override["properties"]
        if setting["id"] == kind
    }


def test_the_committed_files_are_what_the_generator_writes():
    committed = [RULE_FILE, *(output.FOLDER / "json").glob("*.json")]
    texts = {path.relative_to(output.FOLDER).as_posix(): path.read_text() for path in committed}
    generated = output.files()
    stale = [name for name in texts | generated if texts.get(name) != generated.get(name)]
    assert not stale, "run `python -m dashboards`"


@each_dashboard
def test_variables_choose_the_data_source_and_targets(name):
    found = variables(name)
    assert (found["datasource"]["type"], found["datasource"]["query"]) == (
        "datasource",
        "prometheus",
    )
    assert found["job"]["allValue"] == found["instance"]["allValue"] == ".+"
    for picker in (variable for variable in found.values() if variable["type"] == "query"):
        assert (picker["datasource"], picker["multi"], picker["refresh"]) == (SOURCE, True, 2)
    used = set(re.findall(r"\$\{?([a-z]\w*)", json.dumps(DASHBOARDS[name])))
    assert used == found.keys()


@each_dashboard
def test_panels_are_described_and_have_units(name):
    assert DASHBOARDS[name]["editable"] is False
    for panel in panels(DASHBOARDS[name]):
        assert all(panel[part] for part in ("title", "description", "targets"))
        assert all(part["datasource"] == SOURCE for part in (panel, *panel["targets"]))
        units = {panel["fieldConfig"]["defaults"]["unit"], *overrides(panel, "unit").values()}
        assert units <= UNITS


@each_dashboard
def test_panels_tile_the_grid_and_have_ids_of_their_own(name):
    everything = DASHBOARDS[name]["panels"]
    assert len({panel["id"] for panel in everything}) == len(everything)
    cells = sorted(
        cell
        for box in (panel["gridPos"] for panel in everything)
        for cell in itertools.product(
            range(box["y"], box["y"] + box["h"]), range(box["x"], box["x"] + box["w"])
        )
    )
    assert cells == list(itertools.product(range(cells[-1][0] + 1), range(24)))


@each_dashboard
def test_every_query_parses(name, tmp_path):
    pickers = [v["query"] for v in variables(name).values() if v["type"] == "query"]
    selectors = [re.fullmatch(r"label_values\((.+), \w+\)", query)[1] for query in pickers]
    rules = [{"record": "r", "expr": expand(name, query)} for query in queries(name) + selectors]
    groups = [{"name": str(number), "rules": [rule]} for number, rule in enumerate(rules)]
    (tmp_path / "rules.yaml").write_text(json.dumps({"groups": groups}))
    promtool("check", "rules", "--lint=none", tmp_path / "rules.yaml")


@each_dashboard
def test_every_selector_follows_the_variables_and_leaves_the_sdk_out(name):
    for query in queries(name):
        selectors = re.findall(r"\b((?:effect|process)_\w+|up)\b(\{[^}]*\})?", query)
        assert selectors
        for metric, matchers in selectors:
            assert matchers.startswith('{job=~"$job", instance=~"$instance"'), query
            if re.match("effect_(?!processor_)", metric):
                assert 'source="processor"' in matchers, query
                by_tool = 'service=~"$service", tool=~"$tool"' in matchers
                assert by_tool == ("tool" in variables(name)), query


@each_dashboard
def test_rates_follow_grafanas_interval(name):
    windows = re.findall(r"rate\([^\[]*\[(.*?)\]", " ".join(queries(name)))
    assert set(windows) == {"$__rate_interval"}


def test_only_the_stores_counters_are_read_without_a_rate_and_the_lint_file_says_why():
    excused = set()
    for name, dashboard in DASHBOARDS.items():
        uses = re.findall(r"(\w*)\(?\b(\w+_total)(\{[^}]*\})", " ".join(queries(name)))
        for function, _, matchers in uses:
            if function not in ("rate", "irate", "increase"):
                assert 'source="processor"' in matchers
                excused.add(dashboard["title"])
    ((rule, exclusion),) = read(output.FOLDER / "json" / ".lint")["exclusions"].items()
    assert (rule, bool(exclusion["reason"])) == ("target-counter-agg-rule", True)
    assert {entry["dashboard"] for entry in exclusion["entries"]} == excused


def test_each_verdict_has_one_colour_of_its_own_wherever_it_is_shown():
    assert colours.VERDICTS.keys() == set(Verdict)
    assert len(set(colours.VERDICTS.values())) == len(Verdict)
    split_by_verdict = 0
    for panel in itertools.chain.from_iterable(map(panels, DASHBOARDS.values())):
        painted = {name: colour["fixedColor"] for name, colour in overrides(panel, "color").items()}
        for mapping in overrides(panel, "mappings").get("Verdict", ()):
            painted |= {name: result["color"] for name, result in mapping["options"].items()}
        columns = panel.get("transformations", [{"options": {}}])[-1]["options"]
        names = columns.get("renameByName", {})
        for target in panel["targets"]:
            if target["legendFormat"] == "{{verdict}}" or "verdict" in names:
                assert colours.VERDICTS.items() <= painted.items(), panel["title"]
                split_by_verdict += 1
            # A line or column that counts one verdict and nothing else.
            only = re.findall(r'verdict="(\w+)"', target["expr"])
            if only and "effect_tool_calls" not in target["expr"]:
                steps = panel["fieldConfig"]["defaults"].get("thresholds", {}).get("steps")
                shown = names.get(f"Value #{target['refId']}", target["legendFormat"])
                colour = steps[-1]["color"] if steps else painted[shown]
                assert colour == colours.VERDICTS[only[0]], panel["title"]
    assert split_by_verdict


def test_the_dashboards_link_to_each_other():
    for dashboard in DASHBOARDS.values():
        (link,) = (link for link in dashboard["links"] if link["type"] == "dashboards")
        assert (link["includeVars"], link["keepTime"]) == (True, True)
        assert all(set(link["tags"]) <= set(other["tags"]) for other in DASHBOARDS.values())


def test_no_link_is_hidden_in_a_dropdown():
    for dashboard in DASHBOARDS.values():
        assert not any(link["asDropdown"] or "placement" in link for link in dashboard["links"])


@each_dashboard
def test_every_panel_about_open_operations_or_findings_links_to_the_page(name):
    for panel in panels(DASHBOARDS[name]):
        if re.search(
            "needs_human|effect_findings|effect_refusals|undelivered", str(panel["targets"])
        ):
            own = panel.get("links") or panel["fieldConfig"]["defaults"].get("links")
            assert own or overrides(panel, "links"), panel["title"]


def test_a_row_of_the_overflow_keeps_its_labels_out_of_the_pages_filters(tmp_path):
    series, rows = {}, {}
    for tool, separator in {"charge": "&", "_other": "#", "t" * 128: "#"}.items():
        series |= operations("duplicate_effect", "needs_human", "1x9", tool=tool)
        labels = {"service": "shop", "tool": tool, "verdict": "duplicate_effect"}
        rows[selector("", **labels, separator=separator)] = 1
    query = query_of("activity", "What needs a person now")
    check_rules(tmp_path, series, answers=[(5, query, rows)], rules=False)


def test_every_alert_leads_to_its_entry_in_the_runbook():
    rules = [rule for group in read(RULE_FILE)["groups"] for rule in group["rules"]]
    entries = re.findall(
        r"^## (Effect\w+)$", (ROOT / "docs" / "runbook.md").read_text(), re.MULTILINE
    )
    assert entries == [rule["alert"] for rule in rules]
    for rule in rules:
        assert rule["annotations"]["runbook_url"].endswith(f"runbook.md#{rule['alert'].lower()}")


def test_provisioning_fits_the_compose_file():
    folder = output.FOLDER / "provisioning"
    (provider,) = read(folder / "dashboards" / "otel-effects.yaml")["providers"]
    (source,) = read(folder / "datasources" / "prometheus.yaml")["datasources"]
    services = read(ROOT / "compose.yaml")["services"]
    assert f"./dashboards/json:{provider['options']['path']}:ro" in services["grafana"]["volumes"]
    host, port = source["url"].removeprefix("http://").split(":")
    assert services[host]["ports"][0].endswith(f":{port}")
    scraping = read(ROOT / "deploy" / "prometheus.yaml")
    assert source["jsonData"]["timeInterval"] == scraping["global"]["scrape_interval"]
    assert f'up{{job="{scraping["scrape_configs"][0]["job_name"]}"}}' in RULE_FILE.read_text()
