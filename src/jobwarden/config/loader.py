"""Reads a YAML file into a schema, with errors that name the key and what it accepts."""

import re
from collections.abc import Hashable
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import msgspec.inspect
import yaml

from jobwarden.model.errors import UsageError
from jobwarden.model.settings import Section
from jobwarden.model.text import printable
from jobwarden.model.units import MIB

LARGEST_FILE = MIB
MOST_ALIASES = 50
DEEPEST_NESTING = 20

Schema = TypeVar("Schema", bound=Section)


def load(path: Path | None, schema: type[Schema]) -> Schema:
    """The defaults, when there is no path."""
    return convert(read_mapping(path), schema, str(path)) if path else schema()


def read_mapping(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(LARGEST_FILE + 1)
        if len(content) > LARGEST_FILE:
            raise UsageError(f"{path}: a config file may be at most 1 MiB")
        mapping = yaml.load(content, _Loader)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from error
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise UsageError(f"{path}: {line}{error.problem}") from error
    except (yaml.YAMLError, ValueError) as error:
        raise UsageError(f"{path}: not YAML in UTF-8: {printable(str(error))}") from error
    if not isinstance(mapping, dict | None):
        raise UsageError(f"{path}: expected lines of `key: value`")
    return mapping or {}


def convert(mapping: dict[str, Any], schema: type[Schema], source: str) -> Schema:
    # A section whose lines are all commented out is as good as absent.
    given = {key: value for key, value in mapping.items() if value is not None or key not in schema.__struct_fields__}
    try:
        return msgspec.convert(given, schema, strict=False, dec_hook=_parse_value)
    except msgspec.ValidationError as error:
        raise UsageError(f"{source}: {_explain(str(error), schema)}") from error


def _parse_value(kind: Any, value: object) -> object:
    if not isinstance(value, str | None | bool):
        raise ValueError("expected one value, not a list or mapping")
    return kind.parse("" if value is None else str(value))


def _explain(message: str, schema: type[Section]) -> str:
    problem, _, place = message.partition(" - at `$")
    key = place.strip(".`")
    problem = problem.replace("Object contains unknown field", "unknown key")
    problem = problem.replace("Object missing required field", "missing key").replace("Invalid enum value", "not")
    if problem.startswith(("unknown key", "not ", "Expected `")) and (accepted := _accepted(schema, key)):
        problem = f"{problem}; accepts {accepted}"
    return printable(f"{key}: {problem}" if key else problem, 800)


def _accepted(schema: type[Section], key: str) -> str | None:
    kind = msgspec.inspect.type_info(schema)
    for step in re.findall(r"\w+|\[[^]]*\]", key):
        if isinstance(kind, msgspec.inspect.StructType):
            kind = next((field.type for field in kind.fields if field.encode_name == step), kind)
        else:
            kind = getattr(kind, "item_type", kind)
        if isinstance(kind, msgspec.inspect.UnionType):
            kind = kind.types[0]
    match kind:
        case msgspec.inspect.StructType():
            return "the keys " + ", ".join(field.encode_name for field in kind.fields)
        case msgspec.inspect.LiteralType():
            return ", ".join(map(str, kind.values))
        case msgspec.inspect.CollectionType():
            return "a list, such as [a, b]"
        case msgspec.inspect.BoolType():
            return "true, false"
    return None


class _Loader(yaml.SafeLoader):
    """Leaves numbers and dates as text for the schema: to YAML, the job id 123_4 is the number 1234."""

    aliases = 0
    depth = 0

    def resolve(self, kind: Any, value: Any, implicit: Any) -> str:
        tag: str = super().resolve(kind, value, implicit)  # type: ignore[no-untyped-call]
        return self.DEFAULT_SCALAR_TAG if tag.endswith((":int", ":float", ":timestamp")) else tag

    def compose_node(self, parent: Any, index: Any) -> yaml.Node:
        self.aliases += self.check_event(yaml.AliasEvent)
        self.depth += 1
        if self.aliases > MOST_ALIASES or self.depth > DEEPEST_NESTING:
            raise yaml.MarkedYAMLError(
                problem=f"at most {MOST_ALIASES} aliases and {DEEPEST_NESTING} levels are allowed"
            )
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"the key `{key.value}` is given twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)
