import pytest

from tests.support.cli import cli


@pytest.fixture
def analyze(tmp_path):
    def analyze(data, *options, config=None):
        (tmp_path / "traces.jsonl").write_bytes(data)
        if config is not None:
            text = config if isinstance(config, bytes) else config.encode()
            (tmp_path / "effects.yaml").write_bytes(text)
            options = (*options, "--config", tmp_path / "effects.yaml")
        return cli("analyze", *options, tmp_path / "traces.jsonl")

    return analyze
