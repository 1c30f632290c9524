"""Reads the shipped dashboards, and fills in their variables as Grafana would."""

import json
import re
from pathlib import Path

DEPLOY = Path(__file__).parents[2] / "deploy"
DASHBOARDS = {path.stem: json.loads(path.read_text()) for path in sorted(DEPLOY.glob("grafana/*.json"))}


def queries(**variables):
    """Each query by "dashboard/panel", with "/legend" where a panel has several."""
    return {
        "/".join([name, panel["title"], *([target["legendFormat"]] if len(panel["targets"]) > 1 else [])]): re.sub(
            r"\$(\w+)", lambda match: variables[match[1]], target["expr"]
        )
        for name, dashboard in DASHBOARDS.items()
        for panel in dashboard["panels"]
        for target in panel["targets"]
    }
