"""All that the checks know about each objective."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from speechpt.backend.base import Backend
from speechpt.config.schema import Config
from speechpt.criterion.contrastive import ContrastiveCriterion
from speechpt.criterion.ctc import CtcCriterion
from speechpt.data.batch import Batch, CtcBatch
from speechpt.data.corpus import Corpus, load_corpus
from speechpt.data.labelled_corpus import training_corpus
from speechpt.data.open_split import open_split
from speechpt.data.transcripts import read_transcripts, vocabulary_of
from speechpt.model.ctc import CtcModel
from speechpt.model.layers import Compute, one_hot
from speechpt.model.quantizer import Quantized, Quantizer
from speechpt.model.wav2vec2 import Predictions, PretrainingModel
from speechpt.train import finetuning, pretraining
from speechpt.train.optimizer import AdamW
from speechpt.train.step import TrainStep

TEMPERATURE = 2.0
Sums = dict[str, Tensor]


class Reference(NamedTuple):
    """A plain fp32 model on the CPU."""

    model: nn.Module
    statistics: Callable[..., Sums]  # of a micro-batch, given also the sums that the devices found


class Objective(NamedTuple):
    settings: list[str]  # turn any config into one for this objective
    load_corpus: Callable[[Config], Corpus]
    build_step: Callable[[Config, Backend], TrainStep]
    compared_step: Callable[..., TrainStep]  # `build_step` for the comparison, which also takes the update's batch
    reference: Callable[[Config], Reference]
    is_like_base: Callable[[Config], bool]  # whether Base's bound on the gradient holds, and not only Large's


def objective_of(config: Config) -> Objective:
    return CTC if config.model.is_ctc else PRETRAINING


class _CriterionWithCodes(ContrastiveCriterion):
    """Also reports the codes that the quantizer chose. A row's seed must be its number in the update."""

    def __init__(self, config: Config, batch: Batch) -> None:
        super().__init__(config)
        self.statistics["codes"] = (batch.seeds.numel(), batch.negatives.shape[-1], config.model.latent_groups)

    def __call__(self, predictions: Predictions, batch: Batch) -> Sums:
        own_row = one_hot(batch.seeds.flatten(), self.statistics["codes"][0]).float()  # [R, rows of the update]
        codes = (own_row[:, :, None, None] * predictions.codes[:, None].float()).sum(0)
        return super().__call__(predictions, batch) | {"codes": codes}


def _step_with_codes(config: Config, backend: Backend, batch: Batch) -> TrainStep:
    model = pretraining.build_model(config, backend, None)
    optimizer = AdamW(model, config.optimizer, config.optimization.clip_norm, backend)
    return TrainStep(model, _CriterionWithCodes(config, batch), optimizer, backend)


def _pretraining_reference(config: Config) -> Reference:
    """Rounding may flip a near tie in the quantizer, so this takes the device's codes, and counts those that differ."""
    model, criterion = PretrainingModel(config.model, Compute()), ContrastiveCriterion(config)
    # The usual first logits spread over 20 or so, where rounding alone can use up the gradient's whole bound.
    nn.init.normal_(model.quantizer.projection.weight, std=2 / config.model.feature_dim**0.5)

    def statistics(batch: Batch, device_sums: Sums) -> Sums:
        codes, differing = device_sums["codes"][batch.seeds.flatten()].int(), []

        def take_the_codes(quantizer: Quantizer, _inputs: object, own: Quantized) -> Quantized:
            differing.append((codes != own.codes).any(-1))
            change = one_hot(codes, quantizer.entries).float() - one_hot(own.codes, quantizer.entries).float()
            codebook = quantizer.codebook.reshape(quantizer.groups, quantizer.entries, -1)
            vectors = own.vectors + torch.einsum("rkgv,gvd->rkgd", change, codebook).flatten(2)
            return own._replace(vectors=vectors, codes=codes)

        with model.quantizer.register_forward_hook(take_the_codes):
            predictions = model(batch, torch.tensor([TEMPERATURE]))
        real = predictions.real_candidates
        return criterion(predictions, batch) | {"choices": real.sum(), "flipped": (differing[0] & real).sum()}

    return Reference(model, statistics)


def _ctc_reference(config: Config) -> Reference:
    model = CtcModel(config.model, Compute(), len(finetuning.ENGLISH))
    criterion = CtcCriterion(finetuning.ENGLISH.blank, scan=None)

    def statistics(batch: CtcBatch, _device_sums: Sums) -> Sums:
        return criterion(model.on_batch(batch, training=True), batch)

    return Reference(model, statistics)


def _labelled_corpus(config: Config) -> Corpus:
    manifest, labels = open_split(config.task, config.dataset.train_subset), config.task.labels or "ltr"
    return training_corpus(config, manifest, read_transcripts(manifest, vocabulary_of(manifest, labels), labels))


PRETRAINING = Objective(
    settings=["model._name=wav2vec2", "model.mask_prob=0.65"],
    load_corpus=lambda config: load_corpus(config, config.dataset.train_subset),
    build_step=pretraining.build_step,
    compared_step=_step_with_codes,
    reference=_pretraining_reference,
    is_like_base=lambda config: config.model.feature_grad_mult == 0.1 and config.criterion.loss_weights[1] >= 10,
)
CTC = Objective(
    settings=["model._name=wav2vec_ctc", "model.apply_mask=true"],
    load_corpus=_labelled_corpus,
    build_step=finetuning.build_step,
    compared_step=lambda config, backend, _batch: finetuning.build_step(config, backend),
    reference=_ctc_reference,
    is_like_base=lambda config: config.model.feature_grad_mult <= 0.1,
)
