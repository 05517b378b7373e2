"""Checks on values that are each in range but do not work together."""

from speechpt.config.schema import Config, EncoderConfig, flatten
from speechpt.errors import UserError

FINETUNING_KEYS = """model._name model.w2v_path model.no_pretrained_weights model.reset_head
model.freeze_finetune_updates task.labels"""


def check(config: Config) -> None:
    _check_model(config.model)
    task, saving, max_tokens = config.task, config.checkpoint, config.dataset.max_tokens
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
    if saving.restore_file and saving.finetune_from_model:
        raise UserError(
            "checkpoint.restore_file and checkpoint.finetune_from_model are both set. "
            "Keep the first to continue a run, or the second to take its weights alone."
        )


def check_pretraining(config: Config) -> None:
    values, defaults = flatten(config), flatten(Config())
    for key in FINETUNING_KEYS.split():
        if values[key] != defaults[key]:
            raise UserError(
                f"{key}={values[key]} belongs to a fine-tuning recipe, which `speechpt finetune` runs. Pretrain with a "
                "pretraining config, such as --config base, or --config continue with checkpoint.finetune_from_model."
            )
    if config.model.mask_prob == 0:
        raise UserError("model.mask_prob=0 leaves no frame to predict. Set it above 0; the recipes use 0.65.")


def check_finetuning(config: Config) -> None:
    if not config.model.is_ctc:
        raise UserError(
            f"model._name={config.model._name} belongs to a pretraining recipe, which `speechpt pretrain` runs. "
            "Fine-tune with a fine-tuning config, such as --config finetune_10h."
        )
    if named := config.checkpoint.finetune_from_model:
        raise UserError(f"checkpoint.finetune_from_model is for more pretraining. Give model.w2v_path={named} instead.")


def _check_model(model: EncoderConfig) -> None:
    try:
        _ = model.conv_layers
    except ValueError as problem:
        raise UserError(
            f"model.conv_feature_layers={model.conv_feature_layers} is not valid: {problem}. "
            "Write (channels, kernel, stride) layers like [(512, 10, 5)] + [(512, 3, 2)] * 4."
        ) from None

    code_key = "latent_dim" if model.latent_dim else "final_dim" if model.final_dim else "encoder_embed_dim"
    for whole, parts in (
        ("encoder_embed_dim", "encoder_attention_heads"),
        ("encoder_embed_dim", "conv_pos_groups"),
        (code_key, "latent_groups"),
    ):
        if getattr(model, whole) % getattr(model, parts):
            raise UserError(
                f"model.{whole}={getattr(model, whole)} is not a multiple of model.{parts}={getattr(model, parts)}. "
                "Change one of them so that it is."
            )

    for prefix in ("mask", "mask_channel"):
        selection, shortest, length = (getattr(model, f"{prefix}_{name}") for name in ("selection", "other", "length"))
        if selection == "uniform" and shortest > 2 * length:
            raise UserError(
                f"model.{prefix}_other={shortest} is the shortest uniform span, but the longest is twice "
                f"model.{prefix}_length. Lower it to {2 * length} or less."
            )
    if model.mask_channel_prob > 0 and model.mask_channel_length >= model.encoder_embed_dim:
        raise UserError(
            f"model.mask_channel_length={model.mask_channel_length} would mask every channel. "
            f"Lower it below model.encoder_embed_dim, {model.encoder_embed_dim}."
        )
