"""The translation table for fairseq's keys that are not in our schema."""

from dataclasses import replace

from speechpt.config.settings import Setting

RENAMED = {"model.layerdrop": "model.encoder_layerdrop", "dataset.max_sentences": "dataset.batch_size"}
BATCH_FACTORS = ("distributed_training.distributed_world_size", "optimization.update_freq")
PRECISION_FLAGS = {  # the first that is true decides
    "common.bf16": "bf16",
    "common.memory_efficient_bf16": "bf16",
    "common.fp16": "auto",
    "common.memory_efficient_fp16": "auto",
    "common.amp": "auto",
}

# Key: the values that mean what we compute, and what any other value asks for.
FIXED: dict[str, tuple[tuple[str | int | bool | None, ...], str]] = {
    "task._name": (("audio_pretraining", "audio_finetuning"), "another task"),
    "task.sample_rate": ((16000,), "a model at another rate (audio is resampled to 16 kHz)"),
    "task.binarized_dataset": ((False,), "binarized manifests"),
    "criterion._name": (("wav2vec", "ctc"), "another loss"),
    "criterion.zero_infinity": ((True,), "infinite CTC terms"),
    "criterion.wer_kenlm_model": ((None,), "validation with a language model"),
    "task.autoregressive": ((False,), "a sequence-to-sequence model"),
    "optimizer._name": (("adam",), "another optimizer"),
    "optimization.use_bmuf": ((False,), "block-wise model averaging"),
    "lr_scheduler.force_anneal": ((None,), "annealing by epoch"),
    "lr_scheduler.warmup_steps": ((0,), "stages counted in updates (set lr_scheduler.phase_ratio)"),
    "lr_scheduler.hold_steps": ((0,), "stages counted in updates (set lr_scheduler.phase_ratio)"),
    "lr_scheduler.decay_steps": ((0,), "stages counted in updates (set lr_scheduler.phase_ratio)"),
    "dataset.curriculum": ((0,), "unshuffled epochs"),
    "checkpoint.reset_optimizer": ((False,), "a partial resume (see checkpoint.finetune_from_model)"),
    "checkpoint.reset_lr_scheduler": ((False,), "a partial resume (see checkpoint.finetune_from_model)"),
    "checkpoint.reset_dataloader": ((False,), "a partial resume (see checkpoint.finetune_from_model)"),
    "ema.store_ema": ((False,), "a moving average of the weights"),
    "model.layer_type": (("transformer",), "Conformer or adapter layers"),
    "model.pos_enc_type": (("abs",), "the Conformer's position encodings"),
    "model.quantize_targets": ((True,), "targets without a quantizer"),
    "model.quantize_input": ((False,), "a quantized transformer input"),
    "model.quantizer_depth": ((1,), "a deep quantizer"),
    "model.target_glu": ((False,), "a gated unit on the targets"),
    "model.cross_sample_negatives": ((0,), "negatives from other utterances"),
    "model.codebook_negatives": ((0,), "negatives from the codebook"),
    "model.crop_seq_to_multiple": ((1,), "discarding frames"),
}

_NO_EFFECT = {
    "common": """no_progress_bar log_format log_file tensorboard_logdir wandb_project azureml_logging aim_repo
        aim_run_hash fp16_no_flatten_grads fp16_init_scale fp16_scale_window fp16_scale_tolerance min_loss_scale
        threshold_loss_scale on_cpu_convert_precision amp_batch_retries amp_init_scale amp_scale_window user_dir
        empty_cache_freq all_gather_list_size reset_logging suppress_crashes""",
    "task": "enable_padding precompute_mask_indices inferred_w2v_config tpu text_compression_level",
    "dataset": """skip_invalid_size_inputs_valid_test required_batch_size_multiple required_seq_len_multiple
        dataset_impl data_buffer_size validate_interval fixed_validation_seed max_tokens_valid batch_size_valid
        max_valid_steps ignore_unused_valid_subsets gen_subset grouped_shuffling""",
    "distributed_training": """ddp_backend ddp_comm_hook distributed_backend distributed_init_method distributed_port
        distributed_rank distributed_num_procs distributed_no_spawn device_id nprocs_per_node bucket_cap_mb
        find_unused_parameters fix_batches_to_gpus gradient_as_bucket_view fast_stat_sync heartbeat_timeout
        broadcast_buffers zero_sharding""",
    "optimization": "sentence_avg stop_min_lr skip_remainder_batch",
    "optimizer": "use_old_adam fp16_adam_stats",
    "criterion": "log_keys post_process",
    "checkpoint": """save_interval no_epoch_checkpoints no_last_checkpoints keep_last_epochs keep_best_checkpoints
        keep_interval_updates_pattern best_checkpoint_metric maximize_best_checkpoint_metric reset_meters
        no_save_optimizer_state write_checkpoints_asynchronously load_checkpoint_on_all_dp_ranks""",
    "model": """required_seq_len_multiple max_positions same_quantizer quantizer_factor attn_type
        depthwise_conv_kernel_size fp16""",
}
NO_EFFECT = {f"{section}.{name}" for section, names in _NO_EFFECT.items() for name in names.split()}
KEYS = {*RENAMED, *BATCH_FACTORS, *PRECISION_FLAGS, *FIXED, *NO_EFFECT}


def is_ignored(key: str) -> bool:
    return key in NO_EFFECT or key.startswith(("hydra.", "task.inferred_w2v_config."))


def translate(sources: list[list[Setting]]) -> list[Setting]:
    """Rewrite a file's settings and then the command line's in our keys. Of two for one key, the later wins."""
    result: list[Setting] = []
    factors = dict.fromkeys(BATCH_FACTORS, 1)
    flags: dict[str, bool] = {}
    fixed: dict[str, Setting] = {}
    for source in sources:
        _refuse_data2vec_recipe(source)
        # What fairseq's keys imply comes first, so that our own key beside them wins.
        result += _precision(source, flags) + _micro_batches(source, factors)
        for setting in source:
            if setting.key in FIXED:
                fixed[setting.key] = setting
            elif not is_ignored(setting.key) and setting.key not in (*PRECISION_FLAGS, *BATCH_FACTORS):
                result.append(replace(setting, key=RENAMED.get(setting.key, setting.key)))
    for setting in fixed.values():
        _check_fixed(setting)
    return result


def _refuse_data2vec_recipe(source: list[Setting]) -> None:
    for setting in source:
        if setting.key == "model._name" and setting.text in ("data2vec_multi", "data2vec_audio"):
            raise setting.error(
                "is one of fairseq's data2vec recipes, whose keys speechpt does not read. For data2vec 2.0, give "
                "--config data2vec2_base or data2vec2_large, which have the published values, or data2vec2_short."
            )


def _precision(source: list[Setting], flags: dict[str, bool]) -> list[Setting]:
    """Add this source's precision flags to `flags`. If it has any, return the `common.precision` that they mean."""
    given = [setting for setting in source if setting.key in PRECISION_FLAGS]
    flags |= {setting.key: setting.flag() for setting in given}
    precision = next((meaning for name, meaning in PRECISION_FLAGS.items() if flags.get(name)), "fp32")
    return [Setting("common.precision", precision, given[-1].origin)] if given else []


def _micro_batches(source: list[Setting], factors: dict[str, int]) -> list[Setting]:
    """Add this source's world size and update frequency to `factors`. If it has either, return their product."""
    given = [setting for setting in source if setting.key in factors]
    for setting in given:
        factors[setting.key] = setting.integer()
        if factors[setting.key] < 1:
            raise setting.error("is not valid: it must be above 0.")
    devices, accumulation = factors.values()
    return [Setting("optimization.micro_batches", str(devices * accumulation), given[-1].origin)] if given else []


def _check_fixed(setting: Setting) -> None:
    allowed, meaning = FIXED[setting.key]
    usual = allowed[0]
    if setting.parse(type(usual)) not in allowed:
        spelled = "null" if usual is None else str(usual).lower()
        raise setting.error(f"asks for {meaning}, which speechpt does not have. Remove it, or set it to {spelled}.")
