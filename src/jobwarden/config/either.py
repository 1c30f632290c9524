"""A file that may be the agent's or the evaluator's."""

from pathlib import Path

from jobwarden.config.agent import AgentConfig
from jobwarden.config.evaluator import EvaluatorConfig
from jobwarden.config.loader import convert, read_mapping


def load_either(path: Path) -> AgentConfig | EvaluatorConfig:
    """Loads the file with the schema that knows more of its keys. On a tie, the file's name decides."""
    mapping = read_mapping(path)
    agent, evaluator = (len(mapping.keys() & set(kind.__struct_fields__)) for kind in (AgentConfig, EvaluatorConfig))
    if agent > evaluator or (agent == evaluator and "agent" in path.name):
        return convert(mapping, AgentConfig, str(path))
    return convert(mapping, EvaluatorConfig, str(path))
