import json
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def saved():
    def saved(document, name="tools.json"):
        Path(name).write_text(json.dumps(document))
        return name

    return saved
