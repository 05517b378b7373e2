"""One run from its lock to its last save, whether it pretrains or fine-tunes."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from typing import NamedTuple

from torch import nn

from speechpt.backend.base import Backend
from speechpt.checkpoint.lock import claim
from speechpt.interop.pretrained import Pretrained
from speechpt.checkpoint.run_folder import RunFolder
from speechpt.checkpoint.format import Progress, Snapshot
from speechpt.config.load import to_yaml
from speechpt.config.schema import Config
from speechpt.util.console import say
from speechpt.data.corpus import Corpus
from speechpt.data.loader import Loader
from speechpt.data.manifest import Manifest
from speechpt.data.sampler import BatchSampler
from speechpt.data.split import open_split
from speechpt.text.vocabulary import Vocabulary
from speechpt.errors import UserError
from speechpt.util.paths import locate
from speechpt.train import preflight
from speechpt.train.cadence import validates_at
from speechpt.train.log import RunLog
from speechpt.train.loop import Trainer
from speechpt.train.optimizer import AdamW
from speechpt.train.report import Reporter
from speechpt.train.start import Start, check_nothing_new, find_start, note_changes, shared_settings
from speechpt.train.saver import Saver
from speechpt.train.step import TrainStep
from speechpt.train.validation import Validator
from speechpt.train.watchdog import Watchdog


class Parts(NamedTuple):
    """All that differs between the two kinds of run."""

    corpora: dict[str, Corpus]  # by `train` and `valid`
    step: TrainStep
    validator: Validator | None
    vocabulary: Vocabulary | None = None


Assemble = Callable[[Config, Backend, Start], Parts]


def train(config: Config, backend: Backend, assemble: Assemble, origin: Pretrained | None) -> bool:
    """Returns True if the run is finished, and False if it was stopped before its last update.

    `origin` is the model that the config names to start from, if it is open already. Its tensors are handed over.
    """
    ranks = backend.ranks
    with Watchdog(config.common.stall_minutes, ranks) as watchdog, preflight.advice_on_memory(config):
        ranks.check_equal(shared_settings(config))
        with ranks.sync_errors():
            run = RunFolder(locate(config.checkpoint.save_dir))
        with claim(run.place, ranks):
            finished = _train(config, backend, assemble, origin, run, watchdog)
        ranks.gather(None)  # the leader has closed its files
    return finished


def _train(
    config: Config, backend: Backend, assemble: Assemble, origin: Pretrained | None, run: RunFolder, watchdog: Watchdog
) -> bool:
    ranks, last = backend.ranks, config.optimization.max_update
    with ranks.sync_errors():
        start = find_start(config, run, origin)
        progress = start.state.progress if start.state else Progress()
        owed = progress.update > 0 and validates_at(config, progress.update)
        owed = owed and ranks.leader and progress.update not in run.validations()
    owed = ranks.anyone(owed)  # the run ended between an update's save and its validation
    ranks.check_equal({"the checkpoint to start from": start.weights.describe() if start.weights else "none"})

    finished = start.state if progress.update >= last else None
    with ranks.sync_errors():
        if finished:
            check_nothing_new(config, finished, {})
        if finished and not owed and _data_has_gone(config, finished.config):
            corpora: dict[str, Corpus] = {}
        else:
            corpora, step, validator, vocabulary = assemble(config, backend, start)
        if finished:
            check_nothing_new(config, finished, corpora)
    if finished and not owed:
        say(
            f"The run has finished, at update {progress.update}. Raise optimization.max_update to go on, or "
            "set checkpoint.save_dir to start another."
        )
        return True
    if isinstance(start.weights, Pretrained):
        start.weights.tensors = {}
    for corpus in corpora.values():
        say(corpus.describe())
    note_changes(config, start, progress, corpora)
    ranks.check_equal({f"the {role} manifest": fingerprint for role, fingerprint in progress.manifests.items()})
    plan = BatchSampler(corpora["train"].buckets, config.optimization.micro_batches, config.common.seed)
    loader = Loader.for_training(corpora["train"], config, plan, backend.share, range(progress.update + 1, last + 1))

    preflight.announce(config, corpora["train"], sum(x.numel() for x in step.model.parameters()), backend)
    with ranks.sync_errors():
        if ranks.leader:
            _prepare_folder(config, run, step, progress.update)
    preflight.warm_up(step, loader, validator, watchdog)

    with ExitStack() as files:
        log = saver = None
        with ranks.sync_errors():
            if ranks.leader:
                log = files.enter_context(closing(RunLog(run, progress.update)))
            if log and not config.checkpoint.no_save:
                snapshot = partial(Snapshot, config, progress, step.model, step.optimizer.moments, vocabulary)
                saver = files.enter_context(closing(Saver(config, run, log, progress, snapshot)))
        report = Reporter(config, plan, step, log, progress)
        return Trainer(config, plan, loader, step, validator, report, saver, watchdog).train(validate_first=owed)


def _data_has_gone(config: Config, before: Config) -> bool:
    """Whether the config names the same corpus as before, which is no longer there."""
    if (config.task.data, config.dataset.train_subset) != (before.task.data, before.dataset.train_subset):
        return False
    try:
        open_splits(config)
    except UserError:
        return True
    return False


def _prepare_folder(config: Config, run: RunFolder, step: TrainStep, start: int) -> None:
    run.sweep()
    if not config.checkpoint.no_save:
        run.check_saving_works()
        run.set_aside_after(start)
        preflight.check_room(config, run, step, start)
    (run.place / "config.yaml").write(to_yaml(config).encode("utf-8", "surrogateescape"))


def open_splits(config: Config) -> dict[str, Manifest]:
    manifests = {"train": open_split(config.task, config.dataset.train_subset, "Name one with dataset.train_subset.")}
    if not config.dataset.disable_validation:
        advice = "Name one with dataset.valid_subset, or set dataset.disable_validation=true."
        manifests["valid"] = open_split(config.task, config.dataset.valid_subset, advice)
    return manifests


def move_to_devices(model: nn.Module, config: Config, backend: Backend) -> None:
    for parameter in model.to(backend.device).parameters():
        backend.replicated(parameter)
    if config.common.compile:
        backend.compile(model)


def build_optimizer(model: nn.Module, config: Config, backend: Backend, start: Start) -> AdamW:
    steps = start.state.progress.optimizer_steps if start.state else 0
    optimizer = AdamW(model, config.optimizer, config.optimization.clip_norm, backend, steps)
    if start.state:
        start.state.load_moments(optimizer.moments)
    return optimizer
