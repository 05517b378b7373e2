"""What happens before the first update, so that a run that cannot work fails in its first minutes."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from speechpt.checkpoint.run_folder import RunFolder
from speechpt.config.schema import Config
from speechpt.data.corpus import Corpus
from speechpt.data.sampler import BatchSampler
from speechpt.errors import UserError
from speechpt.train.cadence import validations_in
from speechpt.train.schedules import warmup_updates
from speechpt.train.step import TrainStep
from speechpt.util.console import count, say


def announce(step: TrainStep, corpus: Corpus, sampler: BatchSampler) -> None:
    """Say what the run will do, and warn of what would waste it."""
    config, backend = step.task.config, step.backend
    parameters = sum(x.numel() for name, x in step.model.named_parameters() if not name.startswith(step.task.own_state))
    micro_batches, devices = config.optimization.micro_batches, backend.devices
    steps, seconds = backend.share.steps(micro_batches), micro_batches * corpus.seconds_per_micro_batch
    processes = f", in {backend.ranks.count} processes" if backend.ranks.count > 1 else ""
    say(
        f"Training {parameters:,} parameters in {step.precision} on {count(devices, 'device')} "
        f"({backend.name}{processes}), into {config.checkpoint.save_dir}."
    )
    say(
        f"Each of {count(config.optimization.max_update, 'update')} has about {seconds:,.0f} s of audio: "
        f"{count(micro_batches, 'micro-batch')}, accumulated in {count(steps, 'step')}."
    )
    if warning := idle_devices(micro_batches, devices):
        say(warning)
    _announce_unused_keys(step)
    if step.weights.sharded:
        gib = sum(step.state_bytes().values()) / 2**30
        say(f"The optimizer is sharded over the devices, each of which holds {gib:.2f} GiB of state.")
    _announce_passes(step, corpus, sampler)
    updates, warmup = config.optimization.max_update, warmup_updates(config)
    if warmup >= updates:
        say(
            f"Warning: the warm-up of {count(warmup, 'update')} lasts the whole run of {updates:,}, so the rate never "
            "decays. Lower lr_scheduler.warmup_updates to about a tenth of optimization.max_update."
        )
    step.task.announce(parameters, seconds)


def _announce_unused_keys(step: TrainStep) -> None:
    common, kind = step.task.config.common, step.backend.device.type
    if common.kernels == "tpu" and kind != "xla":
        say("common.kernels=tpu has no effect without --tpu. PJRT_DEVICE=CPU and --tpu rehearse it on the CPU.")
    if common.kernels in ("plain", "gpu") and kind == "xla":
        say(f"common.kernels={common.kernels} has no effect with --tpu.")
    if common.compile and kind == "xla":
        say("common.compile has no effect with --tpu, because XLA always compiles.")
    if step.task.config.optimization.side_by_side and kind == "xla":
        say("optimization.side_by_side has no effect with --tpu. Raise dataset.max_tokens instead.")
    if common.cuda_options and kind != "cuda":
        say("common.cuda_options has no effect without a GPU.")
    elif common.has_cuda_option("graphs") and common.compile is False:
        say("graphs in common.cuda_options has no effect with common.compile=false.")


def idle_devices(micro_batches: int, devices: int) -> str:
    """Return a warning if the devices cannot share an update evenly."""
    room = math.ceil(micro_batches / devices) * devices
    if room == micro_batches:
        return ""
    return (
        f"Warning: {devices} devices do not divide optimization.micro_batches={micro_batches}, so "
        f"{1 - micro_batches / room:.0%} of their work is on dummy rows. {room} would take no longer."
    )


def _announce_passes(step: TrainStep, corpus: Corpus, sampler: BatchSampler) -> None:
    updates = step.task.config.optimization.max_update
    sources = zip(corpus.manifest.parts, corpus.by_source(), corpus.shares, sampler.passes(updates), strict=True)
    for manifest, own, share, passes in sources:
        if len(corpus.shares) > 1:
            say(f"{manifest.file}: {own.hours:,.2f} hours, {share:.1%} of each update's audio, {passes:,.1f} passes.")
        else:
            say(f"The run makes {passes:,.1f} passes over its {own.hours:,.2f} hours.")
        if passes > step.task.most_passes:
            fewer = "lower its weight in task.weights" if len(corpus.shares) > 1 else "set optimization.max_epoch=500"
            say(
                f"Warning: in {passes:,.0f} passes over {manifest.file}, the model may learn it by heart, and the "
                f"chip-hours are wasted. Add audio, or {fewer}."
            )


def check_room(config: Config, run: RunFolder, step: TrainStep, start: int) -> None:
    """Check the free space. A checkpoint is deleted only after a later one is whole, so one more must fit."""
    free, saving = run.free_bytes(), config.checkpoint
    size = step.checkpoint_bytes()
    if free is None or start >= config.optimization.max_update:
        return
    updates = config.optimization.max_update - start
    saves, present = math.ceil(updates / (saving.save_interval_updates or updates)), len(run.checkpoints())
    if saving.average_best > 1:  # any validation may be saved
        saves += validations_in(config, range(start + 1, config.optimization.max_update + 1))
    for_their_scores = max(1, saving.average_best) + saving.keep_first
    keep = saving.keep_interval_updates + (not config.dataset.disable_validation) * for_their_scores
    wanted = min(saves, max(1, keep + 1 - present)) if saving.keep_interval_updates > 0 else saves
    if saving.keep_every:
        wanted += config.optimization.max_update // saving.keep_every - start // saving.keep_every
        wanted = min(wanted, updates)
    problem = (
        f"{run.place} has {free / 1e6:,.0f} MB free, and the run needs about {wanted * size / 1e6:,.0f} MB for "
        f"{count(wanted, 'checkpoint')}. Make room, choose another checkpoint.save_dir, or keep fewer with "
        f"checkpoint.keep_interval_updates{' or checkpoint.keep_every' if saving.keep_every else ''}."
    )
    if free < size * min(wanted, 1 if present else 2):
        raise UserError(problem)
    if free < size * wanted:
        say(f"Warning: {problem}")


@contextmanager
def advice_on_memory(config: Config, devices: int = 1) -> Iterator[None]:
    """Turn running out of memory into an error that says which keys to change."""
    try:
        yield
    except (RuntimeError, ValueError, MemoryError) as error:
        cause = str(error).strip().partition("\n")[0]
        signs = ("RESOURCE_EXHAUSTED", "out of memory", "can't allocate memory", "not enough memory")
        says_so = any(sign in str(error) for sign in signs)
        if not says_so and not isinstance(error, MemoryError | torch.OutOfMemoryError):
            raise
        remedies = smaller_state(config, devices, config.optimization.shard == "optimizer")
        tokens, micro_batches = config.dataset.max_tokens // 2, 2 * config.optimization.micro_batches
        longest = f" task.max_sample_size={tokens}" if tokens < config.task.max_sample_size else ""
        raise UserError(
            f"out of memory ({cause}). Halve the micro-batch and keep the update's size, with dataset.max_tokens="
            f"{tokens} optimization.micro_batches={micro_batches}{longest}. Each device holds a whole micro-batch, "
            f"however many there are. {remedies}".strip()
        ) from None


def smaller_state(config: Config, devices: int, sharded: bool) -> str:
    """Return advice on making the weights and the optimizer's state take less of a device."""
    advice = ""
    if not sharded:
        advice += (
            f"optimization.shard=optimizer divides most of the state{' over several devices' if devices == 1 else ''}. "
        )
    if config.model.adapter_dim and not getattr(config.model, "adapters_only", True):
        advice += "model.adapters_only=true keeps gradients and moments for the adapters and the head alone. "
    return advice
