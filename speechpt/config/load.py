"""From a recipe and overrides to a config: the defaults, then the recipe, the starting model and the overrides."""

import difflib
from collections.abc import Container, Mapping, Sequence
from dataclasses import Field, asdict, dataclass, fields, replace
from pathlib import Path
from types import UnionType
from typing import Any, get_args

import yaml

from speechpt.config import fairseq
from speechpt.config.checks import check, check_command, unused_keys
from speechpt.config.objectives import OBJECTIVES, needs_self_distillation
from speechpt.config.resizing import UPDATES, shares_of_run, sized_keys
from speechpt.config.rules import one_of
from speechpt.config.schema import Config, assign, flatten, inherited, public
from speechpt.config.settings import LARGE_STYLE, NESTED, Setting, from_file, from_mapping, from_overrides
from speechpt.errors import UserError
from speechpt.util.console import say
from speechpt.util.text_files import user_path

_PACKAGE = Path(__file__).resolve().parent.parent
# A wheel has the configs inside the package; a checkout has them beside it.
SHIPPED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
UNSET = "???"  # Hydra's mark for a value that the command line must supply
_READ_FIRST = [  # before the starting model is known
    "common.tpu",
    "common.cpu",
    "common.stall_minutes",
    "checkpoint.save_dir",
    "checkpoint.restore_file",
    "checkpoint.finetune_from_model",
    "model._name",
    "model.w2v_path",
    "model.language",
]
_CHOSEN_BY_THE_RUN = ("common.compile", "optimization.side_by_side")  # when they are null, or `auto`
RETIRED_KEYS: set[str] = set()  # a key that is removed goes here, so that the configs which have it still open

Source = str | Path | Mapping[str, Any] | Config
Overrides = Sequence[str] | Mapping[str, Any]


@dataclass(frozen=True)
class Request:
    """What a user asked for. It becomes a config once the model that the run starts from is known."""

    command: str
    defaults: dict[str, Any]
    recipe: list[Setting]
    overrides: list[Setting]
    without_quantizer: list[Setting] | None = None  # the recipe to take instead, for a starting model that has none

    def draft(self, origin: Config | None = None) -> Config:
        """Return the config without the starting model's keys: enough to choose a device and find that model."""
        given = _typed_values(self._settings(origin))
        config = self._build(given)
        check_command(self.command, config, given)
        return config

    def origin_name(self) -> str | None:
        """Return the model that the run is to start from, if one is named. A checkpoint to restore may stand in."""
        config = self._build(_typed_values(self._settings()))
        key, unset = config.model.ORIGIN_KEYS[0], _unset(self._settings())
        restored = config.checkpoint.restore_file if config.model.NEEDS_ORIGIN or key in unset else None
        return flatten(config)[key] or restored

    def needs_origin(self) -> bool:
        """Return whether the run starts from a trained model, or has to be given one."""
        model = self.draft().model
        unset = _unset(self._settings())
        return model.NEEDS_ORIGIN or bool(self.origin_name()) or model.ORIGIN_KEYS[0] in unset

    def resolve(self, origin: Config | None = None, source: str = "") -> Config:
        """Return the config, and say what in the request has no effect.

        `origin` is the config of the starting model, which is at `source`. Its architecture replaces the recipe's.
        """
        settings = self._settings(origin)
        given = _typed_values(settings)
        overridden = self.overridden()
        taken = {key: x for key, x in inherited(origin).items() if key not in overridden} if origin else {}
        config = self._build(given | taken)
        config.model.check_family()
        if not sized_keys(config, ()) and (written_for := self.recipe_updates(config)):
            shares = shares_of_run(flatten(config), written_for, config.optimization.max_update)
            assign(config, {key: value for key, value in shares.items() if key not in overridden})
        values = flatten(config)

        if ignored := dict.fromkeys(x.key for x in self.recipe + self.overrides if fairseq.is_ignored(x.key)):
            say(f"These fairseq keys have no effect here: {', '.join(ignored)}")
        for key in _unset(settings):
            if values.get(key) is not None:
                say(f"Warning: {key} is {UNSET}, which asks you for a value. Taking {values[key]}.")
        # A run's own config.yaml lists every key, so a recipe's key counts as set only if it is not the default.
        defaults: dict[str, Any] = {}
        for objective in (*OBJECTIVES, config.model._name):  # the run's own comes last, so its defaults win
            defaults |= flatten(build_config({"model._name": objective}))
        chosen = [key for key, value in given.items() if key in overridden or value != defaults[key]]
        if replaced := [key for key in chosen if key in values and taken.get(key, given[key]) != given[key]]:
            say(f"{source} decides these keys, in place of the config: {', '.join(replaced)}.")
        _report_unused(config, chosen)
        return config

    def overridden(self) -> set[str]:
        """Return the keys that the command line sets."""
        return {setting.key for setting in fairseq.translate([self.overrides]) if setting.text != UNSET}

    def kept(self, config: Config) -> set[str]:
        """Return the keys that sizing must leave alone: the overrides, and all that a self-sizing recipe sets."""
        if not config.optimization.auto_size:
            return self.overridden()
        return set(_typed_values(self._settings(config)))

    def recipe_updates(self, config: Config) -> int | None:
        """Return the length of the run that the recipe's own numbers were written for, if it says."""
        given = _typed_values(replace(self, overrides=[])._settings(config))
        return given.get(UPDATES)

    def _settings(self, origin: Config | None = None) -> list[Setting]:
        """Return the settings that apply to a model with this config, or before the model is known."""
        whole, pre_norm = self.recipe, origin and origin.model.layer_norm_first
        is_asked_for = any((x.key, x.text) == ("model._name", "self_distillation") for x in self.overrides)
        if self.without_quantizer and (is_asked_for or (origin and needs_self_distillation(origin.model))):
            whole = self.without_quantizer
        recipe = [setting for setting in whole if not setting.key.startswith(LARGE_STYLE)]
        large_style = [replace(x, key=x.key.removeprefix(LARGE_STYLE)) for x in whole if x not in recipe]
        _typed_values(fairseq.translate([large_style]))  # a mistake there shows with any model
        for setting in large_style:
            if setting.key in _READ_FIRST:
                raise setting.error("is needed before the model is known. Move it out of large_style.")
        return fairseq.translate([recipe, large_style if pre_norm else [], self.overrides])

    def _build(self, given: dict[str, Any]) -> Config:
        config = build_config(self.defaults | given)
        check(config)
        return config


def read_request(source: Source, overrides: Overrides = (), command: str = "pretrain") -> Request:
    """Read a shipped config, a YAML file or a dictionary, and the overrides."""
    without_quantizer = None
    if isinstance(source, str | Path):
        path = _find(source, shipped_configs(command))
        if path.resolve() == SHIPPED / "continue.yaml":
            without_quantizer = from_file(SHIPPED / "continue_no_quantizer.yaml")
        save_dir = f"runs/{command}_{path.stem}"
        recipe = from_file(path)
    else:
        save_dir = f"runs/{command}"
        recipe = from_mapping(asdict(source) if isinstance(source, Config) else source)
    if isinstance(overrides, str):
        overrides = [overrides]
    changes = from_mapping(overrides) if isinstance(overrides, Mapping) else from_overrides(overrides)
    objective = next(name for name, kind in OBJECTIVES.items() if command == kind.COMMAND)
    defaults = {"model._name": objective, "checkpoint.save_dir": save_dir}
    return Request(command, defaults, recipe, changes, without_quantizer)


def shipped_configs(command: str) -> dict[str, Path]:
    folder = SHIPPED / "finetune" if command == "finetune" else SHIPPED
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def load_config(
    source: Source, overrides: Overrides = (), command: str = "pretrain", origin: Config | None = None
) -> Config:
    return read_request(source, overrides, command).resolve(origin)


def with_overrides(config: Config, overrides: Sequence[str]) -> Config:
    """Return a stored config with changes. Without any it is not checked, since it may be older than a rule."""
    if not overrides:
        return changed(config, {})
    return Request(config.model.COMMAND, flatten(config), [], from_overrides(overrides)).resolve()


def changed(config: Config, values: dict[str, Any]) -> Config:
    """Return a copy with these typed values by `section.key`, with no check and no notice."""
    return build_config(flatten(config) | values)


def build_config(values: dict[str, Any]) -> Config:
    """Make a config from typed values by `section.key`, with no check. Other objectives' keys are left out."""
    config = Config(model=OBJECTIVES[values["model._name"]]())
    ours = flatten(config)
    if unknown := values.keys() - all_keys().keys() - RETIRED_KEYS:
        raise KeyError(min(unknown))
    assign(config, {key: value for key, value in (config.model.DEFAULTS | values).items() if key in ours})
    return config


def all_keys() -> dict[str, Field]:
    """Return the field of every `section.key`, whichever objective has it."""
    configs = [Config(model=objective()) for objective in OBJECTIVES.values()]
    sections = [(name, section) for config in configs for name, section in vars(config).items()]
    return {f"{name}.{field.name}": field for name, section in sections for field in fields(section)}


def to_yaml(config: Config, without: Container[str] = ()) -> str:
    sections = {
        section: {name: value for name, value in public(keys).items() if f"{section}.{name}" not in without}
        for section, keys in asdict(config).items()
    }
    return yaml.safe_dump(sections, sort_keys=False, allow_unicode=True, width=1000)


def _unset(settings: list[Setting]) -> list[str]:
    latest = {setting.key: setting.text for setting in settings}
    return [key for key, text in latest.items() if text == UNSET]


def _report_unused(config: Config, keys: list[str]) -> None:
    undecided = sized_keys(config, keys)  # which may yet give the others an effect
    unused = {key: x for key, x in unused_keys(config).items() if x.partition(" ")[0] not in undecided}
    for reason in dict.fromkeys(unused[key] for key in keys if key in unused):
        named = [key for key in keys if unused.get(key) == reason]
        say(f"{', '.join(named)} {'has' if len(named) == 1 else 'have'} no effect, because {reason}.")


def _find(name: str | Path, shipped: dict[str, Path]) -> Path:
    if isinstance(name, str) and name in shipped:
        return shipped[name]
    for suffix in ("", ".yaml", ".yml"):
        path = user_path(f"{name}{suffix}")
        if path.exists() and not path.is_dir():
            return path
    raise UserError(f"there is no config {str(name)!r}. Give --config a YAML file, or one of: {', '.join(shipped)}.")


def _typed_values(settings: list[Setting]) -> dict[str, Any]:
    known = all_keys()
    values = {}
    for setting in settings:
        if setting.key in RETIRED_KEYS:
            continue
        if setting.key not in known:
            raise _unknown(setting)
        if setting.text != UNSET:
            values[setting.key] = _typed(setting, known[setting.key])
    return values


def _typed(setting: Setting, field: Field) -> Any:
    optional = isinstance(field.type, UnionType)  # written `kind | None`
    if optional and (setting.text is None or (setting.text == "auto" and setting.key in _CHOSEN_BY_THE_RUN)):
        return None
    if setting.text in (None, NESTED):
        raise setting.error("is not valid: it needs a plain value. Give one, or remove the key to use its default.")
    value = setting.parse(get_args(field.type)[0] if optional else field.type)
    if setting.key == "criterion.loss_weights" and len(value) == 1:
        value *= 2  # as in fairseq, one weight serves both terms
    rule = one_of(*OBJECTIVES) if setting.key == "model._name" else field.metadata.get("rule")
    if rule and not rule.accepts(value):
        raise setting.error(f"is not valid: it must be {rule.wanted}.")
    return value


def _unknown(setting: Setting) -> UserError:
    name = setting.key.rpartition(".")[2]
    known = [*all_keys(), *sorted(fairseq.KEYS)]
    same_name = [key for key in known if key.rpartition(".")[2] == name]
    nearest = difflib.get_close_matches(setting.key, same_name or known, n=1, cutoff=0)[0]
    return UserError(
        f"{setting.origin}: there is no key {setting.key}. Did you mean {nearest}? --print-config lists every key."
    )
