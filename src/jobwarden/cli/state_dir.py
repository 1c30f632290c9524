"""Finds the evaluator's state, for the commands that work while it is down."""

from pathlib import Path

from jobwarden.config.evaluator import EvaluatorConfig
from jobwarden.config.loader import convert, read_mapping


def read_state_dir(config_path: Path) -> Path:
    """Only that key is read, so that a half-edited rule cannot get in the way."""
    mapping = {key: value for key, value in read_mapping(config_path).items() if key == "state_dir"}
    return convert(mapping, EvaluatorConfig, str(config_path)).state_path
