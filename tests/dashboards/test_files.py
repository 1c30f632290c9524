import re
import subprocess
import sys
from pathlib import Path

import yaml

from jobwarden.model.evaluator_metrics import EVALUATOR_METRICS
from jobwarden.model.metrics import METRICS
from tests.dashboards.grafana import DASHBOARDS, DEPLOY
from tests.support.needs import need_program


def promtool(*arguments):
    done = subprocess.run([need_program("promtool"), *arguments], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_dashboards_are_not_stale(tmp_path):
    subprocess.run([sys.executable, "-B", DEPLOY / "grafana/generate.py", tmp_path], check=True, timeout=300)
    fresh = {path.name: path.read_text() for path in tmp_path.iterdir()}
    shipped = {path.name: path.read_text() for path in DEPLOY.glob("grafana/*.json")}
    assert len(fresh) == 4
    assert [name for name in fresh | shipped if fresh.get(name) != shipped.get(name)] == [], "run grafana/generate.py"


def test_links_and_variables_lead_somewhere():
    variables = {
        board["uid"]: {variable["name"] for variable in board["templating"]["list"]} for board in DASHBOARDS.values()
    }
    for board in DASHBOARDS.values():
        assert board["links"][0]["tags"] == board["tags"]
        assert set(re.findall(r"\$\{?([a-z]\w+)", str(board))) == variables[board["uid"]]
        links = re.findall(r"/d/([\w-]+)\?[^']*var-(\w+)=", str(board))
        assert links
        assert all(name in variables[uid] for uid, name in links)


def test_panels_fill_their_rows_and_do_not_overlap():
    for board in DASHBOARDS.values():
        places = [panel["gridPos"] for panel in board["panels"]]
        cells = [(at["x"] + x, at["y"] + y) for at in places for x in range(at["w"]) for y in range(at["h"])]
        assert sorted(cells) == [(x, y) for x in range(24) for y in range(len(cells) // 24)]


def test_the_scrape_config_is_valid_and_keeps_our_labels():
    path = DEPLOY / "prometheus/prometheus.yml"
    promtool("check", "config", path)
    jobs = yaml.safe_load(path.read_text())["scrape_configs"]
    assert all(job["honor_labels"] for job in jobs)
    alerted = re.findall(r'job="([\w-]+)"', (DEPLOY / "prometheus/rules.yml").read_text())
    assert set(alerted) == {job["job_name"] for job in jobs}


def test_the_rules_name_metrics_that_exist():
    named = set(re.findall(r"(?<!:)\bjobwarden_\w+", (DEPLOY / "prometheus/rules.yml").read_text()))
    assert named <= {metric.name for metric in (*METRICS.values(), *EVALUATOR_METRICS)}


def test_the_rules_pass_their_promtool_tests():
    promtool("test", "rules", Path(__file__).with_name("rules_test.yml"))
