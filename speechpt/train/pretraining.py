"""Put the parts together, to pretrain or to score a pretrained model."""

import torch

from speechpt.backend.base import Backend
from speechpt.interop.pretrained import Pretrained
from speechpt.checkpoint.format import Checkpoint
from speechpt.config.checks import check_pretraining
from speechpt.config.schema import Config
from speechpt.util.console import progress_bar, say
from speechpt.losses.contrastive import ContrastiveCriterion
from speechpt.data.corpus import Corpus, load_corpus, make_buckets, with_one_bucket
from speechpt.data.loader import Loader
from speechpt.errors import UserError
from speechpt.model.encoder import PretrainingModel
from speechpt.train.metrics import Values
from speechpt.train.start import FROM_NOTHING, Start, shared_settings
from speechpt.train.run import Parts, build_optimizer, move_to_devices, open_splits, train
from speechpt.train.step import TrainStep
from speechpt.train.validation import Validator
from speechpt.train.watchdog import Watchdog


def pretrain(config: Config, backend: Backend, origin: Pretrained | None = None) -> bool:
    return train(config, backend, _assemble, origin)


def _assemble(config: Config, backend: Backend, start: Start) -> Parts:
    corpora = {
        role: Corpus(manifest, make_buckets(manifest, config if role == "train" else with_one_bucket(config)))
        for role, manifest in open_splits(config).items()
    }
    step = build_step(config, backend, start)
    validator = _validator(step.model, config, corpora["valid"], backend) if "valid" in corpora else None
    return Parts(corpora, step, validator)


def build_step(config: Config, backend: Backend, start: Start = FROM_NOTHING) -> TrainStep:
    model = build_model(config, backend, start.weights)
    return TrainStep(model, ContrastiveCriterion(config), build_optimizer(model, config, backend, start), backend)


def _validator(model: torch.nn.Module, config: Config, corpus: Corpus, backend: Backend) -> Validator:
    return Validator(model, ContrastiveCriterion(config), Loader.for_validation(corpus, config, backend.share), backend)


def evaluate(pretrained: Pretrained, config: Config, split: str, backend: Backend) -> Values:
    """The scores of a `valid` log line."""
    with Watchdog(config.common.stall_minutes, backend.ranks) as watchdog:
        with backend.ranks.sync_errors():
            check_pretraining(config)
            corpus = load_corpus(with_one_bucket(config), split, "Name one with --split.")
        backend.ranks.check_equal({"the manifest": corpus.manifest.fingerprint(), **shared_settings(config)})
        say(corpus.describe())
        validator = _validator(build_model(config, backend, pretrained), config, corpus, backend)
        with progress_bar("Scoring", len(validator.loader)) as tick:

            def advance() -> None:
                tick()
                watchdog.beat(starting=backend.compiles_shapes)

            values = validator.run(advance)
    if not values["nsentences"]:
        raise UserError(f"no clip of {corpus.manifest.file} could be read. Repair them or write the manifest again.")
    return values


def build_model(config: Config, backend: Backend, weights: Checkpoint | Pretrained | None) -> PretrainingModel:
    """Initialised on the CPU from the seed, so that every device starts from the same weights."""
    torch.default_generator.manual_seed(config.common.seed)
    model = PretrainingModel(config.model, backend.compute(config.common.precision, config.common.kernels))
    if weights:
        weights.load_weights(model)
    move_to_devices(model, config, backend)
    return model
