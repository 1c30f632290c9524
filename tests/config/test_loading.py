"""Config files as people save them, through `jobwarden check`."""

import re
from contextlib import suppress
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from jobwarden.cli.check import command
from jobwarden.config.evaluator import EvaluatorConfig
from jobwarden.config.loader import load
from jobwarden.model.errors import UsageError

CONFIGS = Path(__file__).parents[2] / "configs"
RULE = "name: idle, metric: gpu_utilization, below: 10%, over: 1h"


def write(tmp_path, content):
    path = tmp_path / "site.yaml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def check(path):
    return " ".join(CliRunner().invoke(command, ["--config", str(path)], catch_exceptions=False).output.split())


def test_the_shipped_files_are_valid():
    assert "valid agent config" in check(CONFIGS / "agent.yaml")
    assert "Warns the owner when no GPU has been used yet" in check(CONFIGS / "yale.yaml")
    said = check(CONFIGS / "evaluator.yaml")
    assert "every GPU is busy under 10% of the time for 1h, not counting the first 15m" in said
    assert "Tolerates a gap in data of under 6m" in said


def test_every_commented_key_of_the_sample_is_valid_and_none_is_missing(tmp_path):
    text = re.sub(r"^( *)#(?=[a-z]|  )", r"\1", (CONFIGS / "evaluator.yaml").read_text(), flags=re.MULTILINE)
    (rule,) = load(write(tmp_path, text), EvaluatorConfig).rules
    assert rule.exempt[0].until.isoformat() == "2027-01-31"
    assert [key for key in (*EvaluatorConfig.__struct_fields__, *rule.__struct_fields__) if f"{key}:" not in text] == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, encoding):
    clean = load(write(tmp_path, f"rules: [{{{RULE}}}]"), EvaluatorConfig)
    text = "telemetry:\r\nrules:\r\n- name: idle \r\n  metric: gpu_utilization\r\n  below: 10 %\r\n  over: 1H\r\n"
    assert load(write(tmp_path, text.encode(encoding)), EvaluatorConfig) == clean


def test_job_ids_stay_as_written(tmp_path):
    config = load(write(tmp_path, f"rules: [{{{RULE}, exempt: [{{jobs: [123_4, 010]}}]}}]"), EvaluatorConfig)
    assert config.rules[0].exempt[0].jobs == {"123_4", "010"}


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("mode: enforced", "mode: not 'enforced'; accepts enforce, observe, warn"),
        ("moed: warn", "unknown key `moed`; accepts the keys mode, interval"),
        ("mode: warn\nmode: enforce", "line 2: the key `mode` is given twice"),
        ("interval: 60", "interval: '60' is not a duration"),
        ("listen: 0.0.0.0:9822", "visibility: "),
        ("- a", "expected lines of `key: value`"),
        ("rules: [{name: a}]", "rules[0]: missing key `metric`"),
        ("rules: [{name: a, metric: memory, below: 0.1, over: 1h}]", "rules[0].below: '0.1' is not a percentage"),
        ("rules: [{name: a, metric: memory, below: 0%, over: 1h}]", "`below` must be above zero"),
        ("rules: [{name: a, metric: memory, below: 1%, over: 1h, cancel_after: 1h}]", "can only warn"),
        (f"rules: [{{{RULE}, cancel_after: 0s}}]", "`cancel_after` must be above zero"),
        (f"rules: [{{{RULE}, grace: 1:30}}]", "rules[0].grace: '1:30' is not a duration"),
        (f"rules: [{{{RULE}, cancel_afer: 1h}}]", "rules[0]: unknown key `cancel_afer`; accepts the keys name"),
        (f"rules: [{{{RULE}, match: {{users: }}}}]", "rules[0].match.users: "),
        (f"rules: [{{{RULE}, match: {{users: []}}}}]", "rules[0].match.users: "),
        (f"rules: [{{{RULE}, match: }}]", "rules[0].match: "),
        (f"rules: [{{{RULE}, exempt: [{{users: ana}}]}}]", "accepts a list"),
        (f"rules: [{{{RULE}, exempt: [{{users: [ana ben]}}]}}]", "'ana ben' is not one name"),
        (f"rules: [{{{RULE}, exempt: [{{users: [no]}}]}}]", "rules[0].exempt[0].users[0]: "),
        (f"rules: [{{{RULE}, exempt: [{{until: 01/02/2027}}]}}]", "rules[0].exempt[0].until: "),
        (f"rules: [{{{RULE}}}, {{{RULE}}}]", "two have the name idle"),
        (f"rules: [{{{RULE}, exempt: [{{qos: [no]}}]}}]", "in quotes"),
        (f"rules: [{{{RULE}, exempt: [{{jobs: [123_[1-5]]}}]}}]", "put a value with brackets in quotes"),
        ("mode: warn\njobstats: {admin_comment: !!bool maybe}", "line 2: the value does not fit its tag !!bool"),
        ("mode: !vault x", "line 1: could not determine a constructor for the tag '!vault'"),
        ('state_dir: "a\\0"', "line 1: an escape"),
        ('mode: "\\ud800"', "line 1: an escape"),
        ('mode: "\\UFFFFFFFF"', "not YAML"),
        ("? [a]\n: b", "line 1: a key must be one word"),
        ("mode: warn\n\tinterval: 1m", "line 2: "),
        (b"# caf\xe9\n", "not YAML in UTF-8"),
        pytest.param("#" * 2_000_000, "at most 1 MiB", id="large"),
        pytest.param("a: " + "[" * 100_000, "20 levels", id="deep"),
        pytest.param("a: &a [x]\nb: [" + "*a, " * 99 + "]", "at most 50 aliases", id="aliases"),
    ],
)
def test_a_bad_file_is_refused_by_name(tmp_path, text, says):
    with pytest.raises(UsageError, match=re.escape(says)):
        load(write(tmp_path, text), EvaluatorConfig)


@pytest.mark.parametrize("tag", [*filter(None, yaml.SafeLoader.yaml_constructors), "tag:yaml.org,2002:merge", "!x"])
def test_no_tag_gives_a_traceback(tmp_path, tag):
    for value in ("maybe", "''", "1", "2027-13-45", "[]", "[a]", "[{a: b}]", "{a: b}", "{=: a}", "&a [*a]", "\xe9"):
        for place in ("%s", "mode: %s", "interval: %s", "rules: %s", "web: {admins: %s}", "? %s\n: a", "<<: %s"):
            with suppress(UsageError):
                assert isinstance(load(write(tmp_path, place % f"!<{tag}> {value}"), EvaluatorConfig), EvaluatorConfig)


def test_a_tagged_number_is_read_as_written(tmp_path):
    text = f"limits: {{cancels_per_hour: !!int 5}}\nrules: [{{{RULE}, exempt: [{{jobs: [!!int 123_4]}}]}}]"
    config = load(write(tmp_path, text), EvaluatorConfig)
    assert (config.limits.cancels_per_hour, config.rules[0].exempt[0].jobs) == (5, {"123_4"})


@pytest.mark.parametrize("exempt", ["{}", "{users: [root]}, {reason: course}", "{until: 2099-01-31}"])
def test_check_warns_of_an_exemption_with_no_selector(tmp_path, exempt):
    said = check(write(tmp_path, f"rules: [{{{RULE}, exempt: [{exempt}]}}]"))
    assert "Warning: Rule idle has an exemption with no selector: it exempts every job" in said


def test_check_warns_only_of_an_address_that_is_no_users(tmp_path):
    exempt = "{users: [root@example.org, ana.lopez@example.org]}, {interactive: false}"
    said = check(write(tmp_path, f"rules: [{{{RULE}, exempt: [{exempt}]}}]"))
    assert (said.count("Warning"), "Warning: ana.lopez@example.org may exempt nobody" in said) == (1, True)


def test_an_exemption_that_lsf_cannot_honour_is_refused(tmp_path):
    rules = f"rules: [{{{RULE}, exempt: [{{reservations: [course]}}]}}]"
    assert "Exempts reservations course" in check(write(tmp_path, f"scheduler: {{kind: slurm}}\n{rules}"))
    with pytest.raises(UsageError, match="reservation is not known on LSF"):
        check(write(tmp_path, f"scheduler: {{kind: lsf}}\n{rules}"))
