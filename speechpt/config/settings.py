"""YAML files and command-line overrides, read into `section.key` settings.

Values stay text until the schema gives them a type, so a folder called `1e3` or `no` keeps its name.
"""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from speechpt.errors import UserError
from speechpt.util.text_files import read_text

NULLS = ("", "~", "null", "Null", "NULL", "None")
MAX_CHARACTERS = 200_000
MAX_DEPTH = 32
LARGE_STYLE = "large_style."  # begins the keys of a recipe that apply only to a pre-norm model
NESTED = "{...}"  # stands for a value with keys of its own, which only ignored keys have


@dataclass(frozen=True)
class Setting:
    key: str
    text: str | None  # None is YAML's null; a list is written `[a, b]`
    origin: str  # where the user wrote it

    def error(self, problem: str) -> UserError:
        return UserError(f"{self.origin}: {self.key}={'null' if self.text is None else self.text} {problem}")

    def parse(self, kind: object) -> Any:
        """Return the value as a bool, int, float or list[float], and for any other kind as text."""
        parsers = {bool: self.flag, int: self.integer, float: self.number, list[float]: self.numbers}
        return parsers[kind]() if kind in parsers else self.text

    def numbers(self) -> list[float]:
        """Return the value as a list of numbers, written `[a, b]`, `(a, b)` or `a`."""
        text = (self.text or "").strip()
        if text[:1] + text[-1:] in ("[]", "()"):
            text = text[1:-1]
        try:
            numbers = [float(item) for item in text.strip().rstrip(",").split(",")]
        except ValueError:
            numbers = [math.nan]
        if not all(map(math.isfinite, numbers)):
            raise self.error("is not valid: it takes numbers, written like 5, 0.1 or 1e-4.")
        return numbers

    def number(self) -> float:
        numbers = self.numbers()
        if len(numbers) != 1:
            raise self.error("is not valid: it takes one number, written like 5, 0.1 or 1e-4.")
        return numbers[0]

    def integer(self) -> int:
        number = self.number()
        if not number.is_integer() or abs(number) >= 2**53:
            raise self.error("is not valid: it takes a whole number of at most 15 digits.")
        return int(number)

    def flag(self) -> bool:
        text = (self.text or "").lower()
        if text not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
            raise self.error("is not valid: it takes true or false.")
        return text in ("true", "yes", "on", "1")


def from_overrides(overrides: Sequence[str]) -> list[Setting]:
    settings = []
    for override in overrides:
        key, equals, text = override.lstrip("+").partition("=")
        if not equals:
            raise UserError(f"cannot understand {override!r}. Write an override as section.key=value, with no spaces.")
        if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
            settings.append(Setting(key, text[1:-1], "command line"))
        else:
            settings.append(Setting(key, None if text in NULLS else text, "command line"))
    return settings


def from_mapping(values: Mapping[str, Any], prefix: str = "") -> list[Setting]:
    """Read a dictionary whose keys are `section.key`, or sections with dictionaries of their own."""
    settings = []
    for name, value in values.items():
        key = f"{prefix}{name}"
        if isinstance(value, Mapping) and _is_section(key):
            settings += from_mapping(value, f"{key}.")
        else:
            text = NESTED if isinstance(value, Mapping) else str(value)
            if isinstance(value, list | tuple) and all(isinstance(item, str | Path) for item in value):
                text = _as_list(list(map(str, value)), 0)
            settings.append(Setting(key, None if value is None else text, "the config given in Python"))
    return settings


def from_file(path: Path) -> list[Setting]:
    try:
        root = yaml.compose(_within_limits(read_text(path), path), Loader=yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise UserError(f"{path}, line {line}: {error.problem}. Correct the YAML there; indent with spaces.") from None
    except yaml.YAMLError:
        raise UserError(f"{path} is not a YAML config. Write sections such as `model:` with indented keys.") from None

    settings: dict[str, Setting] = {}
    for setting in _flattened(root, path):
        if earlier := settings.get(setting.key):
            raise UserError(f"{setting.origin}: {setting.key} is set twice, also at {earlier.origin}. Remove one.")
        settings[setting.key] = setting
    if not settings:
        raise UserError(
            f"{path} sets no key. If the file was cut short, restore it; for the usual recipe, give --config base."
        )
    return list(settings.values())


def _within_limits(text: str, path: Path) -> str:
    if len(text) > MAX_CHARACTERS:
        raise UserError(f"{path} has over {MAX_CHARACTERS:,} characters, the limit of a config. Is it the right file?")
    depth = 0
    for event in yaml.parse(text, Loader=yaml.SafeLoader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            line = event.start_mark.line + 1 if event.start_mark else 1
            raise UserError(f"{path}, line {line}: this is nested over {MAX_DEPTH} deep. A config needs three levels.")
    return text


def _is_section(key: str) -> bool:
    """Return whether a key names a section. `model.dropout` does not, even at the top level of a file."""
    return "." not in key.removeprefix(LARGE_STYLE)


def _flattened(node: yaml.Node | None, path: Path, prefix: str = "") -> list[Setting]:
    if node is None or (isinstance(node, yaml.ScalarNode) and _text(node) is None):
        return []
    if not isinstance(node, yaml.MappingNode):
        raise UserError(
            f"{path}, line {node.start_mark.line + 1}: expected `key: value` lines here. "
            "A config is made of sections such as `model:`, each with its keys indented below it."
        )
    settings = []
    for name, value in node.value:
        key = f"{prefix}{_text(name)}"
        if _is_section(key):
            settings += _flattened(value, path, f"{key}.")
        else:
            settings.append(Setting(key, _text(value), f"{path}, line {name.start_mark.line + 1}"))
    return settings


def _text(node: yaml.Node, depth: int = 0) -> str | None:
    if isinstance(node, yaml.ScalarNode):
        return None if node.style is None and node.value in NULLS else node.value
    if isinstance(node, yaml.SequenceNode) and depth < 2:
        return _as_list([str(_text(item, depth + 1)) for item in node.value], depth)
    return NESTED


def _as_list(items: list[str], depth: int) -> str:
    """Write `[a, b]`, with quotes around a path that has a comma or another of YAML's marks."""

    def quoted(item: str) -> str:
        is_path = not depth and not item.startswith(("[", "(")) and any(mark in item for mark in ",[]{}#?")
        return json.dumps(item, ensure_ascii=False) if is_path else item

    return f"[{', '.join(map(quoted, items))}]"
