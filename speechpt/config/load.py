"""Merge a config file and overrides over the schema's defaults."""

import difflib
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, cast, get_args

import yaml
from omegaconf import OmegaConf

from speechpt.config import fairseq
from speechpt.config.checks import check
from speechpt.config.schema import FIELDS, FINETUNING_DEFAULTS, Config, flatten, inherited
from speechpt.config.settings import NESTED, Setting, from_file, from_mapping, from_overrides
from speechpt.errors import UserError
from speechpt.util.text_files import user_path

_PACKAGE = Path(__file__).resolve().parent.parent
# A wheel has the configs inside the package; a checkout has them beside it.
SHIPPED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
UNSET = "???"  # Hydra's mark for a value that the command line supplies
LARGE_STYLE = "large_style"  # the folder, beside a recipe, of its differences for a pre-norm model

Source = str | Path | Mapping[str, Any] | Config
Overrides = Sequence[str] | Mapping[str, Any]


def load_config(
    source: Source, overrides: Overrides = (), command: str = "pretrain", origin: Config | None = None
) -> Config:
    """Load a shipped config, a YAML file or a dictionary, apply overrides, and check the result.

    A run that starts from a checkpoint loads a second time, with the checkpoint's config as `origin`. Its architecture
    and normalisation then replace the file's, and a shipped recipe takes its values for that style of model.
    """
    defaults, shipped = (FINETUNING_DEFAULTS, SHIPPED / "finetune") if command == "finetune" else ({}, SHIPPED)
    if isinstance(source, str | Path):
        path = _find(source, shipped)
        folder, settings = f"runs/{command}_{path.stem}", from_file(path)
        large_style = shipped / LARGE_STYLE / path.name
        if origin and origin.model.layer_norm_first and path.resolve().parent == shipped and large_style.exists():
            settings += from_file(large_style)
    else:
        folder, settings = f"runs/{command}", from_mapping(asdict(source) if isinstance(source, Config) else source)
    if isinstance(overrides, str):
        overrides = [overrides]
    changes = from_mapping(overrides) if isinstance(overrides, Mapping) else from_overrides(overrides)
    sources = [settings, from_mapping(inherited(origin)) if origin else [], changes]
    return _merge(defaults | {"checkpoint.save_dir": folder}, sources, quietly=origin is not None)


def with_overrides(config: Config, overrides: Sequence[str]) -> Config:
    return _merge(flatten(config), [from_overrides(overrides)])


def _merge(values: dict[str, Any], sources: list[list[Setting]], quietly: bool = False) -> Config:
    for setting in fairseq.translate(sources, quietly):
        if setting.key not in FIELDS:
            raise _unknown(setting)
        if setting.text != UNSET:
            values[setting.key] = _typed(setting)
    return build_config(values)


def build_config(values: dict[str, Any]) -> Config:
    """A checked config from typed values by `section.key`; the inverse of `flatten`."""
    merged = OmegaConf.structured(Config)
    for key, value in values.items():
        OmegaConf.update(merged, key, _literal(value), merge=False)
    config = cast(Config, OmegaConf.to_object(merged))
    check(config)
    return config


def to_yaml(config: Config) -> str:
    return yaml.safe_dump(asdict(config), sort_keys=False, allow_unicode=True, width=1000)


def _find(name: str | Path, folder: Path) -> Path:
    shipped = {path.stem: path for path in sorted(folder.glob("*.yaml"))}
    if isinstance(name, str) and name in shipped:
        return shipped[name]
    for suffix in ("", ".yaml", ".yml"):
        path = user_path(f"{name}{suffix}")
        if path.exists() and not path.is_dir():
            return path
    raise UserError(f"there is no config {str(name)!r}. Give --config a YAML file, or one of: {', '.join(shipped)}.")


def _typed(setting: Setting) -> Any:
    field = FIELDS[setting.key]
    kinds = (field.type,) if field.type == list[float] else get_args(field.type) or (field.type,)
    if setting.text is None and type(None) in kinds:
        return None
    if setting.text in (None, NESTED):
        raise setting.error("is not valid: it needs a plain value. Give one, or remove the key to use its default.")
    parsers = {bool: setting.flag, int: setting.integer, float: setting.number, list[float]: setting.numbers}
    value: Any = parsers[kinds[0]]() if kinds[0] in parsers else setting.text
    if setting.key == "criterion.loss_weights" and len(value) == 1:
        value *= 2  # as in fairseq, one weight serves both terms
    rule = field.metadata.get("rule")
    if rule and not rule.accepts(value):
        raise setting.error(f"is not valid: it must be {rule.wanted}.")
    return value


def _literal(value: Any) -> Any:
    """Escape OmegaConf's `${...}`, so that text is never evaluated."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value


def _unknown(setting: Setting) -> UserError:
    name = setting.key.rpartition(".")[2]
    known = [*FIELDS, *sorted(fairseq.KEYS)]
    same_name = [key for key in known if key.rpartition(".")[2] == name]
    nearest = difflib.get_close_matches(setting.key, same_name or known, n=1, cutoff=0)[0]
    return UserError(
        f"{setting.origin}: there is no key {setting.key}. Did you mean {nearest}? --print-config lists every key."
    )
