"""Which keys sizing chooses, and how they follow when a run's length changes."""

from collections.abc import Collection
from typing import Any

from speechpt.config.schema import Config, flatten

UPDATES = "optimization.max_update"
HEAD_ONLY = "model.freeze_finetune_updates"
WARMUP = "lr_scheduler.warmup_updates"
INTERVAL = "dataset.validate_interval_updates"
FIRST_VALIDATION = "dataset.validate_after_updates"
BATCH = ("dataset.max_tokens", "dataset.batch_size", "optimization.micro_batches")
LIMITS = ("optimization.max_epoch", "optimization.budget_hours")
_COUNTED_IN_UPDATES = (WARMUP, "lr_scheduler.total_num_update", "model.ema_anneal_end_step")
_FITTED = (UPDATES, *BATCH, "optimization.lr", HEAD_ONLY, FIRST_VALIDATION, INTERVAL, "common.log_interval", WARMUP)
_ONLY_IN_FIXED_RECIPES = (*_COUNTED_IN_UPDATES, "model.latent_temp")
_ONLY_IN_FINE_TUNING = """optimization.head_lr model.mask_prob model.mask_channel_prob model.mask_channel_length
checkpoint.average_best"""


def is_limited(config: Config) -> bool:
    """Return whether passes or hours set the run's length."""
    return bool(config.optimization.max_epoch or config.optimization.budget_hours)


def sized_keys(config: Config, kept: Collection[str]) -> list[str]:
    """Return the keys that a run chooses from its corpus or its limits, at its first start, other than `kept`."""
    keys: tuple[str, ...] = ()
    if config.optimization.auto_size:
        keys = (*_FITTED, *(_ONLY_IN_FINE_TUNING.split() if config.model.COMMAND == "finetune" else ()))
    elif is_limited(config):
        keys = (*_FITTED, *_ONLY_IN_FIXED_RECIPES)
    free = flatten(config).keys() - set(kept)
    return [key for key in dict.fromkeys(keys) if key in free]


def shares_of_run(recipe: dict[str, Any], written_for: int, updates: int) -> dict[str, Any]:
    """Return a fixed recipe's head-only phase and validations, in a run of another length than it was written for."""
    values = {key: recipe[key] * updates // written_for for key in (HEAD_ONLY, FIRST_VALIDATION) if key in recipe}
    interval = recipe[INTERVAL]
    return values | {INTERVAL: min(interval, max(1, interval * updates // written_for, updates // 10))}


def whole_schedule(recipe: dict[str, Any], written_for: int, updates: int) -> dict[str, Any]:
    """Return `shares_of_run`, with the warm-up, the decay and the objective's own schedules scaled too."""
    values = shares_of_run(recipe, written_for, updates)
    values |= {key: max(1, recipe[key] * updates // written_for) for key in _COUNTED_IN_UPDATES if recipe.get(key)}
    if "model.latent_temp" in recipe:
        first, floor, decay = recipe["model.latent_temp"]
        values["model.latent_temp"] = [first, floor, decay ** (written_for / updates)]
    return values
