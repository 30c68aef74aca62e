from tests.support.cli import cli


def test_an_edited_file_is_replaced_only_by_force(tmp_path):
    written = cli("assets", tmp_path / "out").out.splitlines()
    assert cli("assets", tmp_path / "out").out.splitlines() == written
    (rules := tmp_path / "out/dashboards/alerts.yaml").write_text("mine")
    assert "alerts.yaml is there and differs" in cli("assets", tmp_path / "out").complaint
    assert rules.read_text() == "mine"
    assert cli("assets", "--force", tmp_path / "out").code == 0
    assert "groups:" in rules.read_text()
    assert "alerts.yaml: File exists" in cli("assets", rules).complaint
