"""Where a run starts: from its own newest checkpoint, from a named one, from another's weights, or from nothing."""

from typing import NamedTuple

from speechpt.interop.pretrained import MASK_EMBEDDING, QUANTIZER, Pretrained
from speechpt.checkpoint.run_folder import RunFolder, open_checkpoint
from speechpt.checkpoint.open import open_pretrained
from speechpt.checkpoint.format import Checkpoint, Progress
from speechpt.cli.args import CHECKPOINTS
from speechpt.config.schema import Config, flatten
from speechpt.util.console import say
from speechpt.data.corpus import Corpus
from speechpt.errors import UserError
from speechpt.util.paths import locate
from speechpt.train.health import warn_if_collapsed

_STARTING_POINTS = ("checkpoint.restore_file", "checkpoint.finetune_from_model", "model.w2v_path")
# Hosts may keep their files in different places. What they find there is compared instead.
_PER_HOST = ("task.data", "task.audio_root", "dataset.num_workers", "checkpoint.save_dir", *_STARTING_POINTS)
# Beginnings of the keys that change no weight, and of those that change what a validation's score means.
_BOOKKEEPING = (
    *("common.log_interval", "common.profile", "common.stall_minutes", "common.tpu", "common.cpu", "common.compile"),
    *("common.kernels", "common.precision", "task.data", "task.audio_root", "dataset.num_workers", "dataset.valid"),
    *("dataset.train_subset", "dataset.disable_validation", "optimization.max_update", "optimization.stop_time_hours"),
    *("checkpoint.", "model.w2v_path", "model.reset_head", "model.no_pretrained_weights"),
    "model.checkpoint_activations",
)
_SCORING = (
    *("task.max_sample_size", "task.min_sample_size", "criterion.", "model.mask_", "model.no_mask_"),
    *("model.require_same_masks", "model.num_negatives", "model.negatives_from_everywhere", "model.logit_temp"),
)


class Start(NamedTuple):
    weights: Checkpoint | Pretrained | None
    state: Checkpoint | None  # the optimizer and the position in the run


FROM_NOTHING = Start(None, None)


def find_start(config: Config, run: RunFolder, origin: Pretrained | None = None) -> Start:
    """The model that a run began with is not needed again once the run has a checkpoint."""
    if checkpoint := run.newest_whole(with_moments=True):
        check_same_run(config, run, checkpoint)
    elif config.checkpoint.restore_file:
        checkpoint = open_checkpoint(config.checkpoint.restore_file, with_moments=True)
        check_same_kind(config, checkpoint)
    elif config.model.is_ctc or config.checkpoint.finetune_from_model:
        origin = origin or open_origin(config)
        check_same_model(config, origin.config, origin.source)
        taken = "architecture alone" if config.model.no_pretrained_weights else "weights"
        say(f"Taking the {taken} of {origin.source}.")
        return Start(origin, None)
    else:
        return FROM_NOTHING

    check_same_model(config, checkpoint.config, str(checkpoint.folder))
    say(f"Resuming from {checkpoint.folder}.")
    warn_if_collapsed(checkpoint.folder, checkpoint.config, checkpoint.progress.update)
    if changes := _differences(flatten(checkpoint.config), flatten(config)):
        say(f"Changed since that checkpoint: {changes}.")
    return Start(checkpoint, checkpoint)


def open_model(name: str) -> Pretrained:
    """Open any checkpoint, with a warning if its run's log shows that it is not sound."""
    model = open_pretrained(name)
    if model.folder and model.progress:
        warn_if_collapsed(model.folder, model.config, model.progress.update)
    return model


def open_origin(config: Config) -> Pretrained:
    key = "model.w2v_path" if config.model.is_ctc else "checkpoint.finetune_from_model"
    if not (name := flatten(config)[key]):
        raise UserError(f"there is no model to start from. Set {key} to {CHECKPOINTS}.")
    origin = open_model(name)
    if not config.model.is_ctc:
        origin.require(QUANTIZER, MASK_EMBEDDING)
    return origin


def check_same_kind(config: Config, checkpoint: Checkpoint) -> None:
    if config.model.is_ctc != checkpoint.config.model.is_ctc:
        kind, command = ("pretraining", "finetune") if config.model.is_ctc else ("fine-tuning", "pretrain")
        advice = ", and name the model to fine-tune in model.w2v_path" if config.model.is_ctc else ""
        raise UserError(
            f"{checkpoint.folder} belongs to a {kind} run, which `speechpt {command}` cannot resume. Set "
            f"checkpoint.save_dir to a new folder{advice}."
        )


def check_same_run(config: Config, run: RunFolder, newest: Checkpoint) -> None:
    """A run folder's own checkpoints come first, so a newly named starting point would be silently passed over."""
    check_same_kind(config, newest)
    ours, theirs = flatten(config), flatten(newest.config)
    for key in (*_STARTING_POINTS, "model.reset_head", "model.no_pretrained_weights"):
        named = ours[key]
        if not named or named == theirs[key]:
            continue
        if key != "checkpoint.restore_file" or not any(map(locate(named).same_as, (run.place, newest.folder))):
            raise UserError(
                f"{key}={named} names a starting point, but {newest.folder} is already there. "
                "Set checkpoint.save_dir to a new folder, or remove the key to resume that run."
            )


def check_nothing_new(config: Config, finished: Checkpoint, corpora: dict[str, Corpus]) -> None:
    """Refuse a command that asks a finished run for other training, which it would silently not get."""
    training = {key: value for key, value in flatten(config).items() if not key.startswith(_BOOKKEEPING)}
    before = finished.progress.manifests
    changes = [_differences(flatten(finished.config), training)]
    changes += [
        f"the {role} manifest had {before[role]} and now has {corpus.fingerprint()}"
        for role, corpus in corpora.items()
        if before.get(role) not in (None, corpus.fingerprint())
    ]
    if any(changes):
        raise UserError(
            f"{finished.folder} is the end of a finished run, so nothing would be trained, but this command differs: "
            f"{'; '.join(filter(None, changes))}. Set checkpoint.save_dir to a new folder, or raise "
            "optimization.max_update to go on from there."
        )


def note_changes(config: Config, start: Start, progress: Progress, corpora: dict[str, Corpus]) -> None:
    """Record the manifests in `progress`. If validation has changed, start the ranking of checkpoints again."""
    rescored = False
    if start.state and not config.model.is_ctc:
        scoring = {key: value for key, value in flatten(config).items() if key.startswith(_SCORING)}
        rescored = bool(_differences(flatten(start.state.config), scoring))
    for role, corpus in corpora.items():
        before, now = progress.manifests.get(role), corpus.fingerprint()
        if before not in (None, now):
            effect = "the order of the clips" if role == "train" else "the meaning of the validation loss"
            say(
                f"Warning: the manifest {corpus.manifest.file} has changed since that checkpoint, and with it "
                f"{effect}. It had {before}, and now has {now}."
            )
            rescored |= role == "valid"
        progress.manifests[role] = now
    if rescored:
        progress.ranked_from = progress.update + 1
        say("Earlier validations cannot be compared with new ones, so the ranking of checkpoints starts again.")


def shared_settings(config: Config) -> dict[str, object]:
    """Those that every rank must have in common."""
    return {key: value for key, value in flatten(config).items() if key not in _PER_HOST}


def check_same_model(config: Config, theirs: Config, source: str) -> None:
    def model_keys(of: Config) -> dict:
        keys = {f"model.{name}": value for name, value in of.model.architecture().items()}
        return keys | {"task.normalize": of.task.normalize}

    if changes := _differences(model_keys(theirs), model_keys(config)):
        raise UserError(
            f"{source} holds another model: {changes}. Use its values; "
            "training another model needs a new checkpoint.save_dir."
        )


def _differences(before: dict, after: dict) -> str:
    return "; ".join(
        f"{key} was {before[key]} and is now {value}" for key, value in after.items() if before[key] != value
    )
