"""The generated files. A new dashboard is a module with a `build`, named in `DASHBOARDS`."""

from io import StringIO
from pathlib import Path

from grafana_foundation_sdk.cog.encoder import JSONEncoder
from ruamel.yaml import YAML

from dashboards import activity, alerts, health, reconciliation, surface

FOLDER = Path(__file__).parent
DASHBOARDS = activity, reconciliation, health, surface


def files() -> dict[str, str]:
    """Their text, by path inside `FOLDER`."""
    encoder = JSONEncoder(sort_keys=True, indent=2)
    boards = [module.build() for module in DASHBOARDS]
    texts = {f"json/{board.uid}.json": encoder.encode(board) + "\n" for board in boards}
    return texts | {"alerts.yaml": _rule_file()}


def _rule_file() -> str:
    text = StringIO()
    text.write("# Written by `python -m dashboards`. Thresholds are in dashboards/settings.py.\n")
    yaml = YAML()
    yaml.width = 100
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.dump(alerts.groups(), text)
    return "".join(line.rstrip() + "\n" for line in text.getvalue().splitlines())
