"""Checks across keys: values that do not work together, and keys that others leave without effect."""

from typing import Any

from speechpt.config.encoder import FAMILY_TITLES
from speechpt.config.objectives import OBJECTIVES
from speechpt.config.schema import Config, flatten
from speechpt.errors import UserError

_SCHEDULE_KEYS = {
    "polynomial_decay": ("warmup_updates", "end_learning_rate", "power", "total_num_update"),
    "cosine": ("warmup_updates", "end_learning_rate", "total_num_update"),
    "tri_stage": ("phase_ratio", "init_lr_scale", "final_lr_scale"),
}
_VALIDATION_KEYS = ("valid_subset", "validate_interval_updates", "validate_after_updates")
_RANKING_KEYS = ("checkpoint.patience", "checkpoint.average_best", "checkpoint.keep_first")
_SAVING_KEYS = ("save_interval_updates", "save_interval_minutes", "keep_interval_updates", "keep_every", "average_best")
# Any of these in a pretraining command shows that it was given a fine-tuning recipe.
_FINETUNING_KEYS = """model.w2v_path model.no_pretrained_weights model.reset_head model.freeze_finetune_updates
model.adapters_only task.labels"""
_CONTINUING_RECIPES = {"wav2vec2": "continue", "data2vec2": "data2vec2_continue", "self_distillation": "continue"}


def check(config: Config) -> None:
    config.model.check()
    task = config.task
    max_tokens = config.dataset.max_tokens
    if config.common.tpu and config.common.cpu:
        raise UserError("common.tpu=true and common.cpu=true ask for different devices. Set one of them to false.")
    if task.max_sample_size < config.model.min_samples:
        raise UserError(
            f"task.max_sample_size={task.max_sample_size} is too short for masks of model.mask_length="
            f"{config.model.mask_length} frames. It counts samples: raise it to at least {config.model.min_samples}."
        )
    if max_tokens < min(task.min_sample_size, task.max_sample_size):
        raise UserError(
            f"dataset.max_tokens={max_tokens} is less than one row. It counts samples: raise it to at least "
            f"task.max_sample_size, {task.max_sample_size}."
        )
    for name, values in (("weights", task.weights), ("audio_root", task.audio_roots)):
        if values and len(values) != len(task.folders):
            raise UserError(
                f"task.{name} has {len(values)} entries, but task.data names {len(task.folders)}. Give one for each "
                "corpus, as in task.data=[A,B] task.weights=[0.7,0.3]."
            )
    if len(set(task.folders)) < len(task.folders):
        raise UserError(f"task.data={task.data} names a corpus twice. Name it once, and raise its task.weights.")
    if config.checkpoint.restore_file and config.checkpoint.finetune_from_model:
        raise UserError(
            "checkpoint.restore_file and checkpoint.finetune_from_model are both set. "
            "Keep the first to continue a run, or the second to take its weights alone."
        )


def check_command(command: str, config: Config, given: dict[str, Any]) -> None:
    """Refuse a recipe that belongs to the other command. `given` has the keys that the user set."""
    if command == "finetune":
        if command != config.model.COMMAND:
            raise UserError(
                f"model._name={config.model._name} belongs to a pretraining recipe, which `speechpt pretrain` runs. "
                "Fine-tune with a fine-tuning config, such as --config auto."
            )
        if named := config.checkpoint.finetune_from_model:
            raise UserError(
                f"checkpoint.finetune_from_model is for more pretraining. Give model.w2v_path={named} instead."
            )
        return
    misplaced = ["model._name"] if command != config.model.COMMAND else []
    misplaced += [key for key in _FINETUNING_KEYS.split() if given.get(key)]
    if misplaced:
        raise UserError(
            f"{misplaced[0]}={given[misplaced[0]]} belongs to a fine-tuning recipe, which `speechpt finetune` runs. "
            "Pretrain with a pretraining config, such as --config base, or --config continue with "
            "checkpoint.finetune_from_model."
        )
    check_masks_something(config)


def check_trains_family(config: Config, source: str) -> None:
    """Refuse an encoder that the objective cannot pretrain. `source` names the model or config that it comes from."""
    model = config.model
    if model.family in model.FAMILIES:
        return
    fitting = next(name for name in _CONTINUING_RECIPES if model.family in OBJECTIVES[name].FAMILIES)
    raise UserError(
        f"{source} has {FAMILY_TITLES[model.family]}'s encoder, which model._name={model._name} does not train. Use a "
        f"recipe with model._name={fitting}, such as --config {_CONTINUING_RECIPES[fitting]}."
    )


def check_masks_something(config: Config) -> None:
    if config.model.mask_prob == 0:
        raise UserError("model.mask_prob=0 leaves no frame to predict. Set it above 0; the recipes use 0.65.")


def unused_keys(config: Config) -> dict[str, str]:
    """Return the keys that have no effect in this config, each with the reason."""
    model = config.model
    schedule = config.lr_scheduler._name
    unused = {f"model.{name}": reason for name, reason in model.unused_keys().items()}
    ours = {key for key in flatten(config) if key.startswith("model.")} | set(model.OWN_KEYS)
    for other in OBJECTIVES.values():
        theirs = [*(f"model.{name}" for name in other.__dataclass_fields__), *other.OWN_KEYS]
        unused |= {key: f"model._name is {model._name}" for key in theirs if key not in ours}
    for names in _SCHEDULE_KEYS.values():
        others = [name for name in names if name not in _SCHEDULE_KEYS[schedule]]
        unused |= {f"lr_scheduler.{name}": f"lr_scheduler._name is {schedule}" for name in others}
    if len(config.task.folders) == 1:
        unused |= dict.fromkeys(("task.weights", "task.sampling_alpha"), "task.data names one corpus")
    elif config.task.weights:
        unused["task.sampling_alpha"] = "task.weights is set"
    if not config.task.noise_data:
        unused |= dict.fromkeys(("task.noise_snr", "task.noise_prob"), "task.noise_data is not set")
    if model._name in ("data2vec2", "self_distillation"):
        unused |= dict.fromkeys(_RANKING_KEYS, "a loss against a moving teacher cannot rank its checkpoints")
    if config.dataset.disable_validation:
        keys = (*(f"dataset.{name}" for name in _VALIDATION_KEYS), *_RANKING_KEYS)
        unused |= dict.fromkeys(keys, "dataset.disable_validation is true")
    if config.checkpoint.no_save:
        unused |= {f"checkpoint.{name}": "checkpoint.no_save is true" for name in _SAVING_KEYS}
    return unused
