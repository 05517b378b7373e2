"""Where a run starts: from its own newest checkpoint, from a named one, from another model, or from random weights."""

from speechpt.checkpoint import CHECKPOINTS
from speechpt.checkpoint.format import BY_MODEL, Checkpoint, Progress
from speechpt.checkpoint.open import open_pretrained
from speechpt.checkpoint.run_folder import RunFolder, open_checkpoint
from speechpt.config.checks import check_trains_family
from speechpt.config.load import Request
from speechpt.config.objectives import OBJECTIVES
from speechpt.config.resizing import FIRST_VALIDATION, HEAD_ONLY, INTERVAL, LIMITS, UPDATES, WARMUP, sized_keys
from speechpt.config.schema import Config, assign, flatten, public
from speechpt.data.corpus import Corpus
from speechpt.errors import UserError
from speechpt.interop.pretrained import Pretrained
from speechpt.train.health import sound_model
from speechpt.train.task import MakeTask, Start, Task
from speechpt.util.console import say
from speechpt.util.paths import locate

# Hosts may keep their files in different places. What they find there is compared instead.
_PER_HOST = "task.data task.audio_root task.noise_data dataset.num_workers checkpoint.save_dir checkpoint.restore_file"
# The beginnings of the keys that a finished run's command may change without asking for other training.
_BOOKKEEPING = """common.log_interval common.profile common.stall_minutes common.tpu common.cpu common.compile
common.kernels common.precision task.data task.audio_root dataset.num_workers dataset.valid dataset.train_subset
dataset.disable_validation optimization.max_update optimization.stop_time_hours checkpoint.
model.checkpoint_activations optimization.shard optimization.auto_size optimization.max_epoch
optimization.budget_hours optimization.side_by_side common.cuda_options"""


def find_start(request: Request, make_task: MakeTask, with_moments: bool = True) -> tuple[Config, Start]:
    """Open what the run starts from, and resolve the config with what that model decides.

    The model that a run began with is not needed again once the run has a checkpoint.
    """
    draft = request.draft()
    run = RunFolder(locate(draft.checkpoint.save_dir))
    if checkpoint := run.newest_whole(with_moments):
        _check_same_objective(request, checkpoint)
        _check_same_run(request.draft(checkpoint.config), run, checkpoint)
    elif draft.checkpoint.restore_file:
        checkpoint = open_checkpoint(draft.checkpoint.restore_file, with_moments)
        _check_same_objective(request, checkpoint)
    if checkpoint and checkpoint.progress.averaged:
        raise UserError(
            f"{checkpoint.folder} is a mean of checkpoints, which has no optimizer's state to continue. Name a "
            f"checkpoint_<update> folder, or start a new run from it with {draft.model.ORIGIN_KEYS[0]}."
        )
    needs_origin = request.needs_origin()
    origin = sound_model(_open_origin(draft), make_task) if needs_origin and not checkpoint else None
    if origin:
        origin.restore_head()
    if checkpoint:
        sound_model(checkpoint, make_task)  # which only warns

    model = checkpoint or origin
    config = request.resolve(model.config, model.source) if model and needs_origin else request.resolve()
    if config.model.language and not model:
        raise UserError("model.language chooses the starting model's adapter, but none is named. Remove it.")
    if model and config.model.COMMAND == "pretrain":  # its adapter stays that language's
        config.model.language = model.config.model.language
    if checkpoint:
        _take_stored_sizes(request, config, checkpoint)
    check_trains_family(config, model.source if model else "the config")
    if model:
        check_same_model(config, model)
    return config, Start(checkpoint, origin)


def _take_stored_sizes(request: Request, config: Config, checkpoint: Checkpoint) -> None:
    """Give a resumed run the numbers that it chose at its first start, but for those that the user now sets."""
    stored, progress, done = flatten(checkpoint.config), checkpoint.progress, checkpoint.progress.update
    # The record outlives a limit that is taken off the command, so that every later resume agrees with this one.
    keys = {*progress.sized, *sized_keys(checkpoint.config, ())}
    written_for = request.recipe_updates(config)
    if config.optimization.auto_size and not checkpoint.config.optimization.auto_size:
        # It began with a fixed recipe, which it keeps whole.
        keys = {key for key in stored if not key.startswith(tuple(_BOOKKEEPING.split()))}
        keys |= {UPDATES, INTERVAL, FIRST_VALIDATION, "optimization.auto_size", "checkpoint.patience"}
        keys -= request.overridden()
    else:
        keys |= set(sized_keys(config, ()))
        if HEAD_ONLY in stored and written_for and {stored[UPDATES], config.optimization.max_update} != {written_for}:
            keys.add(HEAD_ONLY)  # a share of the run, and not the recipe's own number
        progress.sized = sorted(keys)
        keys -= request.kept(config)
    assign(config, {key: stored[key] for key in keys})

    settings, before = config.optimization, checkpoint.config.optimization
    if "optimization.head_lr" in keys and settings.head_lr and settings.lr < before.lr:
        settings.head_lr *= settings.lr / before.lr
    limits = dict(zip(LIMITS, (progress.epoch, progress.wall / 3600), strict=True))
    wanted = {key: value for key, value in flatten(config).items() if key in limits and value and limits[key]}
    if UPDATES in keys and any(value != stored[key] for key, value in wanted.items()):  # at the run's own pace so far
        settings.max_update = max(done, min(round(done * x / limits[key]) for key, x in wanted.items()))
    for key in keys & {HEAD_ONLY, WARMUP}:
        if done < stored[key]:  # a phase that is not over stays the same share of the run
            assign(config, {key: max(done, stored[key] * settings.max_update // stored[UPDATES])})


def _open_origin(config: Config) -> Pretrained:
    key = config.model.ORIGIN_KEYS[0]
    if not (name := flatten(config)[key]):
        raise UserError(f"there is no model to start from. Set {key} to {CHECKPOINTS}.")
    return open_pretrained(name, config.model.language, may_be_new=config.model.COMMAND == "finetune")


def _check_same_objective(request: Request, checkpoint: Checkpoint) -> None:
    ours, theirs = request.draft(checkpoint.config).model, checkpoint.config.model
    if ours._name == theirs._name:
        return
    if ours.COMMAND == theirs.COMMAND:
        problem = f"a run of model._name={theirs._name}, which a run of {ours._name} cannot resume"
    else:
        kind = "pretraining" if theirs.COMMAND == "pretrain" else "fine-tuning"
        problem = f"a {kind} run, which `speechpt {ours.COMMAND}` cannot resume"
    advice = f", and name the model to fine-tune in {ours.ORIGIN_KEYS[0]}" if ours.COMMAND == "finetune" else ""
    raise UserError(f"{checkpoint.folder} belongs to {problem}. Set checkpoint.save_dir to a new folder{advice}.")


def _check_same_run(config: Config, run: RunFolder, newest: Checkpoint) -> None:
    """Refuse a newly named starting point, which the run folder's own checkpoint would silently override."""
    ours, theirs = public(flatten(config)), public(flatten(newest.config))
    for key in ("checkpoint.restore_file", *config.model.ORIGIN_KEYS):
        named = ours[key]
        if not named or named == theirs[key]:
            continue
        if key == "checkpoint.restore_file" and any(map(locate(named).same_as, (run.place, newest.folder))):
            continue
        raise UserError(
            f"{key}={named} names a starting point, but {newest.folder} is already there. "
            "Set checkpoint.save_dir to a new folder, or remove the key to resume that run."
        )


def check_same_model(config: Config, model: Pretrained) -> None:
    """Refuse a config whose architecture contradicts the model's."""

    def keys(of: Config) -> dict:
        architecture = {f"model.{name}": value for name, value in of.model.architecture().items()}
        return architecture | {"task.normalize": of.task.normalize}

    theirs = keys(model.config)
    if not isinstance(model, Checkpoint) or model.config.model._name != config.model._name:
        may_be_added = ("model.adapter_dim", "model.output_adapter") if not model.vocabulary else ("model.adapter_dim",)
        theirs = {key: value for key, value in theirs.items() if value or key not in may_be_added}
    if changes := differences(theirs, keys(config)):
        raise UserError(
            f"{model.source} holds another model: {changes}. Use its values; "
            "training another model needs a new checkpoint.save_dir."
        )


def check_nothing_new(config: Config, finished: Checkpoint, corpora: dict[str, Corpus]) -> None:
    """Refuse a command that asks a finished run for other training, which it would silently not get."""
    harmless = (*_BOOKKEEPING.split(), *config.model.ORIGIN_KEYS)
    training = {key: value for key, value in flatten(config).items() if not key.startswith(harmless)}
    before = finished.progress.manifests
    changes = [differences(flatten(finished.config), training)]
    changes += [
        f"the {role} manifest had {before[role]} and now has {corpus.fingerprint()}"
        for role, corpus in corpora.items()
        if before.get(role) not in (None, corpus.fingerprint())
    ]
    if any(changes):
        raise UserError(
            f"{finished.folder} is the end of a finished run, so nothing would be trained, but this command differs: "
            f"{'; '.join(filter(None, changes))}. Set checkpoint.save_dir to a new folder, or "
            f"{how_to_go_on(config, finished)} to go on from there."
        )


def how_to_go_on(config: Config, finished: Checkpoint) -> str:
    """Return what lets a finished run train on. One that ended before its last update ran out of patience."""
    early = finished.progress.update < config.optimization.max_update
    return "set checkpoint.patience=0" if early else "raise optimization.max_update"


def note_changes(task: Task, progress: Progress, corpora: dict[str, Corpus]) -> None:
    """Record the data and the starting model in `progress`. If validation has changed, start the ranking again."""
    progress.corpus_hours = corpora["train"].hours
    if task.start.origin:
        progress.base_model, progress.base_commit = task.start.origin.hub_name, task.start.origin.hub_commit
    if isinstance(task.start.origin, Checkpoint):
        progress.labelled_by = task.start.origin.progress.labelled_by
    if corpora["train"].transcripts and progress.labelled_by != BY_MODEL:
        progress.labelled_by = BY_MODEL if corpora["train"].manifest.is_model_labelled else "people"
    rescored = False
    if checkpoint := task.start.checkpoint:
        scoring = {key: value for key, value in flatten(task.config).items() if key.startswith(task.scoring_keys)}
        rescored = bool(differences(flatten(checkpoint.config), scoring))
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
    """Return the keys that must be the same on every rank."""
    per_host = {*_PER_HOST.split(), *(objective.ORIGIN_KEYS[0] for objective in OBJECTIVES.values())}
    return {key: value for key, value in flatten(config).items() if key not in per_host}


def differences(before: dict, after: dict) -> str:
    """Describe the keys that both have, with different values."""
    before, after = public(before), public(after)
    changed = [key for key in after if key in before and before[key] != after[key]]
    return "; ".join(f"{key} was {before[key]} and is now {after[key]}" for key in changed)
