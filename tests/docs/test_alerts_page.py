from pathlib import Path

from latmond.model.alerts import RULES
from latmond.settings.model import Settings


def test_the_table_has_each_alert_s_severity_wait_and_mutes():
    lines = (Path(__file__).parents[2] / "docs/alerts.md").read_text().splitlines()
    rows = [
        [cell.strip() for cell in line.split("|")[1:-1]] for line in lines if line.startswith("| `Latmond")
    ]
    minutes = Settings().alerts.wait / 60
    assert [(name, severity, wait, mutes) for name, severity, wait, _, mutes in rows] == [
        (
            f"`{rule.name}`",
            rule.severity,
            f"{rule.waits * minutes:g} min" if rule.waits else "None",
            ", ".join(f"`{other.name}`" for other in rule.muted_by),
        )
        for rule in RULES.values()
    ]
