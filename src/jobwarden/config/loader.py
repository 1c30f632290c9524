"""Reads a YAML file into a schema, with errors that name the key and what it accepts."""

import pwd
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import msgspec.inspect
import yaml

from jobwarden.model.errors import UsageError
from jobwarden.model.settings import Section, UserName
from jobwarden.model.text import printable
from jobwarden.model.units import MIB

LARGEST_FILE = MIB
MOST_ALIASES = 50
DEEPEST_NESTING = 20

_QUOTE_BRACKETS = "; put a value with brackets in quotes, as in ['gpu[01-04]']"
_AS_TEXT = (":int", ":float", ":timestamp")

Schema = TypeVar("Schema", bound=Section)


def load(path: Path | None, schema: type[Schema]) -> Schema:
    """Reads the file into the schema. With no path, returns the defaults."""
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
        advice = _QUOTE_BRACKETS if error.problem == "expected ',' or ']', but got '['" else ""
        raise UsageError(f"{path}: {line}{printable(error.problem or '')}{advice}") from error
    except (yaml.YAMLError, ValueError, OverflowError) as error:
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
    if kind is UserName:
        return _user_name(value)
    return kind.parse("" if value is None else str(value))


def _user_name(value: object) -> UserName:
    """A number stands for the user with that uid, unless it is itself a user's name or nobody has it."""
    if not isinstance(value, str):
        raise ValueError("put this name in quotes: YAML reads it as true, false or nothing")
    if re.fullmatch(r"[0-9]{1,10}", value):
        with suppress(KeyError):
            return UserName(pwd.getpwnam(value).pw_name)
        with suppress(KeyError):
            return UserName(pwd.getpwuid(int(value)).pw_name)
    return UserName(value)


def _explain(message: str, schema: type[Section]) -> str:
    problem, _, place = message.partition(" - at `$")
    key = place.strip(".`")
    problem = problem.replace("Object contains unknown field", "unknown key")
    problem = problem.replace("Object missing required field", "missing key").replace("Invalid enum value", "not")
    if problem.startswith(("unknown key", "not ", "Expected `")) and (accepted := _accepted(schema, key)):
        problem = f"{problem}; accepts {accepted}"
    if problem == "Expected `str`, got `bool`":
        problem += "; put a word such as no or on in quotes"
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

    def compose_scalar_node(self, anchor: Any) -> yaml.ScalarNode:
        node = super().compose_scalar_node(anchor)
        if node.tag.endswith(_AS_TEXT):
            node.tag = self.DEFAULT_SCALAR_TAG
        if re.search("[\0\ud800-\udfff]", node.value):
            raise _error(node, "an escape in double quotes gives no usable character; use single quotes")
        return node

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node, seen = super().compose_mapping_node(anchor), set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise _error(key, "a key must be one word, not a list or mapping")
            if key.value in seen:
                raise _error(key, f"the key `{key.value}` is given twice")
            seen.add(key.value)
        return node

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except (LookupError, TypeError, ValueError, AttributeError) as error:  # how PyYAML's constructors fail
            raise _error(node, f"the value does not fit its tag !!{node.tag.rpartition(':')[2]}") from error


def _error(node: yaml.Node, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)
