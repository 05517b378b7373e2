"""One run, from its lock to its last save."""

from contextlib import ExitStack, closing
from functools import partial

from speechpt.backend.base import Backend
from speechpt.checkpoint.format import Checkpoint, Progress
from speechpt.checkpoint.lock import claim
from speechpt.checkpoint.run_folder import RunFolder
from speechpt.config.load import Request, to_yaml
from speechpt.config.schema import Config, flatten
from speechpt.data.corpus import Corpus
from speechpt.data.held_out import for_training
from speechpt.data.loader import Loader
from speechpt.data.manifest import Manifest
from speechpt.data.open_split import open_split
from speechpt.data.sampler import BatchSampler
from speechpt.data.trained_on import for_scoring, record_training
from speechpt.errors import UserError
from speechpt.train import preflight
from speechpt.train.averaging import to_average
from speechpt.train.budget import Trial
from speechpt.train.cadence import validates_at
from speechpt.train.log import RunLog
from speechpt.train.loop import Trainer
from speechpt.train.ranking import has_plateaued
from speechpt.train.report import Reporter
from speechpt.train.saver import Saver
from speechpt.train.sizing import size_run
from speechpt.train.start import check_nothing_new, differences, find_start, how_to_go_on, note_changes, shared_settings
from speechpt.train.step import TrainStep
from speechpt.train.task import MakeTask, Task, Values
from speechpt.train.validation import Validator
from speechpt.train.warm_up import phases_in, warm_up
from speechpt.train.watchdog import Watchdog
from speechpt.train.weights import should_shard
from speechpt.train.work import Work
from speechpt.util.console import say
from speechpt.util.paths import locate


def train(request: Request, make_task: MakeTask, backend: Backend) -> bool:
    """Start or resume a run. Return True if it has finished, and False if it was stopped before its last update."""
    draft, ranks = request.draft(), backend.ranks
    with Watchdog(draft.common.stall_minutes, ranks) as watchdog:
        ranks.check_equal(shared_settings(draft))
        with ranks.sync_errors():
            run = RunFolder(locate(draft.checkpoint.save_dir))
        with claim(run.place, ranks):
            task = _open_task(request, make_task, backend)
            with preflight.advice_on_memory(task.config, backend.devices):
                finished = _train(request, task, backend, run, watchdog)
        ranks.gather(None)  # the leader has closed its files
    return finished


def _open_task(request: Request, make_task: MakeTask, backend: Backend) -> Task:
    with backend.ranks.sync_errors():
        config, start = find_start(request, make_task)
        task = make_task(config, start)
        if start.checkpoint:
            say(f"Resuming from {start.checkpoint.folder}.")
            if changes := differences(flatten(start.checkpoint.config), flatten(config)):
                say(f"Changed since that checkpoint: {changes}.")
        model = start.checkpoint or start.origin
        fingerprint = model.fingerprint() if model else "none"
    backend.ranks.check_equal({"the checkpoint to start from": fingerprint, **shared_settings(config)})
    return task


def _train(request: Request, task: Task, backend: Backend, run: RunFolder, watchdog: Watchdog) -> bool:
    config, ranks, checkpoint = task.config, backend.ranks, task.start.checkpoint
    progress = checkpoint.progress if checkpoint else Progress()
    with ranks.sync_errors():
        validated = run.validations() if checkpoint and ranks.leader else {}
        owes_average = bool(checkpoint and ranks.leader and to_average(task, run, progress))
    validated, owes_average = ranks.gather((validated, owes_average))[0]
    plateaued = has_plateaued(task, _ranked(validated, progress))
    has_ended = plateaued or progress.update >= config.optimization.max_update

    # The data, and the sizes that follow from it
    if checkpoint and has_ended and not owes_average and not _owes_validation(task, validated, progress.update):
        with ranks.sync_errors():
            _report_finished(task, checkpoint)
        return True
    with ranks.sync_errors():
        corpora = _open_corpora(task, backend.compiles_shapes)
        if checkpoint and has_ended:
            check_nothing_new(config, checkpoint, corpora)
    ranks.check_equal({f"the {role} manifest": corpus.fingerprint() for role, corpus in corpora.items()})
    ranks.check_equal({"the number of clips to train on": corpora["train"].size})
    with closing(Trial(task, backend, watchdog)) as trial:
        corpora = size_run(request, task, corpora, backend.share, trial)
    for corpus in corpora.values():
        say(corpus.describe())
    note_changes(task, progress, corpora)
    validations = _ranked(validated, progress)
    owes_validation = _owes_validation(task, validated, progress.update)
    last = progress.update if has_plateaued(task, validations) else config.optimization.max_update
    updates = range(progress.update + 1, last + 1)
    corpus = corpora["train"]
    sampler = BatchSampler.of(corpus, config)
    with ranks.sync_errors():
        targets = task.targets(corpus, training=True)
        loader_for = partial(Loader.for_training, corpus, targets, config, sampler, updates=updates)
        loader = loader_for(backend.share)

    # The model
    with ranks.sync_errors():
        sharded = should_shard(task, backend)
    sharded = ranks.anyone(sharded)
    with ranks.sync_errors():
        step = TrainStep(task, backend, [phase for phase, _ in phases_in(updates, task)], sharded)
        validator = Validator(task, step.model, corpora["valid"], backend) if "valid" in corpora else None
    if model := checkpoint or task.start.origin:
        model.close()

    # Whatever can fail should fail now, and not hours later.
    preflight.announce(step, corpus, sampler)
    with ranks.sync_errors():
        if ranks.leader:
            _prepare_folder(config, run, step, progress.update)
            record_training(run.place, corpus, task.start.runs)
    warm_up(step, updates, sampler, loader, validator, watchdog)
    if step.side_by_side > 1:
        loader = loader_for(step.share)

    with ExitStack() as files:
        log = saver = None
        with ranks.sync_errors():
            if ranks.leader:
                log = files.enter_context(closing(RunLog(run, progress.update, task.shown)))
            if log and not config.checkpoint.no_save:
                snapshot = partial(step.snapshot, progress)
                saver = files.enter_context(closing(Saver(task, run, log, progress, snapshot)))
        report = Reporter(sampler, Work(task, corpora, backend.share), step, log, progress)
        trainer = Trainer(config, sampler, loader, step, validator, report, saver, watchdog, validations)
        return trainer.train(owes_validation)


def _ranked(validated: dict[int, Values], progress: Progress) -> list[Values]:
    """Return the validations up to the present update that can be compared with those to come."""
    return [line for update, line in sorted(validated.items()) if progress.ranked_from <= update <= progress.update]


def _owes_validation(task: Task, validated: dict[int, Values], update: int) -> bool:
    """Return whether to validate before the first update.

    That is the baseline of a run that starts from a model, or the validation that a stop cut off from its save.
    """
    if not validates_at(task.config, update):
        return False
    return update not in validated if update else task.start.origin is not None


def _report_finished(task: Task, checkpoint: Checkpoint) -> None:
    """Say that there is nothing to do, unless the command asks for other training."""
    check_nothing_new(task.config, checkpoint, {})
    if not _data_has_gone(task.config, checkpoint.config):
        check_nothing_new(task.config, checkpoint, _open_corpora(task, compiles_shapes=False))
    say(
        f"The run has finished, at update {checkpoint.progress.update}. To go on, "
        f"{how_to_go_on(task.config, checkpoint)}. To start another, set checkpoint.save_dir."
    )


def _data_has_gone(config: Config, before: Config) -> bool:
    """Return whether the config names the same corpus as before, which is no longer there."""
    if (config.task.data, config.dataset.train_subset) != (before.task.data, before.dataset.train_subset):
        return False
    try:
        _open_splits(config)
    except UserError:
        return True
    return False


def _open_splits(config: Config) -> dict[str, Manifest]:
    manifests = {"train": open_split(config.task, config.dataset.train_subset, "Name one with dataset.train_subset.")}
    if not config.dataset.disable_validation:
        advice = "Name one with dataset.valid_subset, or set dataset.disable_validation=true."
        manifests["valid"] = open_split(config.task, config.dataset.valid_subset, advice, in_each=False)
    return manifests


def _open_corpora(task: Task, compiles_shapes: bool) -> dict[str, Corpus]:
    manifests = _open_splits(task.config)
    manifests["train"] = for_training(manifests["train"], task.config)
    if "valid" in manifests and task.config.dataset.valid_subset != task.config.dataset.train_subset:
        manifests["valid"] = for_scoring(manifests["valid"], task.start.runs)
    corpora = {role: task.corpus(manifest, role == "train", compiles_shapes) for role, manifest in manifests.items()}
    return corpora | {"train": corpora["train"].weighted(task.config.task)}


def _prepare_folder(config: Config, run: RunFolder, step: TrainStep, start: int) -> None:
    run.sweep()
    if not config.checkpoint.no_save:
        run.check_saving_works()
        run.set_aside_after(start)
        preflight.check_room(config, run, step, start)
    (run.place / "config.yaml").write(to_yaml(config).encode("utf-8", "surrogateescape"))
