"""Put the parts together to fine-tune: the vocabulary, the labelled splits, and the model with its head."""

import torch

from speechpt.backend.base import Backend
from speechpt.interop.pretrained import HEAD, MASK_EMBEDDING, Pretrained
from speechpt.checkpoint.format import Checkpoint
from speechpt.config.schema import Config
from speechpt.util.console import say
from speechpt.tasks.ctc import CtcCriterion
from speechpt.data.corpus import with_one_bucket
from speechpt.data.labelled_corpus import training_corpus, validation_corpus
from speechpt.data.loader import Loader
from speechpt.data.manifest import Manifest
from speechpt.data.transcripts import read_transcripts, vocabulary_of
from speechpt.text.vocabulary import SPECIALS, WORD_END, Vocabulary, read_dictionary
from speechpt.errors import UserError
from speechpt.model.ctc import CtcModel
from speechpt.train.ctc_step import CtcStep
from speechpt.train.ctc_validation import CtcValidator
from speechpt.train.start import FROM_NOTHING, Start
from speechpt.train.run import Parts, build_optimizer, move_to_devices, open_splits, train

ENGLISH = Vocabulary((*SPECIALS, WORD_END, *"ABCDEFGHIJKLMNOPQRSTUVWXYZ'"))  # sizes the head where there is no data


def finetune(config: Config, backend: Backend, origin: Pretrained | None = None) -> bool:
    return train(config, backend, _assemble, origin)


def _assemble(config: Config, backend: Backend, start: Start) -> Parts:
    manifests, labels = open_splits(config), config.task.labels or "ltr"
    vocabulary, fix = _choose_vocabulary(config, start, manifests["train"], labels)
    transcripts = read_transcripts(manifests["train"], vocabulary, labels, fix=fix)
    corpora = {"train": training_corpus(config, manifests["train"], transcripts)}
    if "valid" in manifests:
        transcripts = read_transcripts(manifests["valid"], vocabulary, labels, allow_unknown=True)
        batching = with_one_bucket(config) if backend.compiles_shapes else config  # no score depends on it
        corpora["valid"] = validation_corpus(batching, manifests["valid"], transcripts)

    step, validator = build_step(config, backend, start, vocabulary), None
    if "valid" in corpora:
        loader = Loader.for_validation(corpora["valid"], config, backend.share)
        validator = CtcValidator(step.model, step.criterion, loader, backend, vocabulary)
    return Parts(corpora, step, validator, vocabulary)


def _choose_vocabulary(config: Config, start: Start, manifest: Manifest, labels: str) -> tuple[Vocabulary, str]:
    """With it, what to do about a symbol that it lacks."""
    origin = start.weights
    if start.state and start.state.vocabulary:
        return start.state.vocabulary, (
            f"start a run with another head: model.w2v_path={start.state.folder} model.reset_head=true and a new "
            "checkpoint.save_dir"
        )
    if isinstance(origin, Pretrained) and _keeps_head(config, origin):
        try:
            vocabulary = origin.require_vocabulary()
        except UserError as error:
            raise UserError(f"{error} Or start a new head with model.reset_head=true.") from None
        say(f"Keeping its head, which has {len(vocabulary)} symbols.")
        return vocabulary, f"set model.reset_head=true: this vocabulary is that of the head of {origin.source}"
    file = manifest.beside(f"dict.{labels}.txt")
    vocabulary = read_dictionary(file) if file.exists() else vocabulary_of(manifest, labels)
    source = file if file.exists() else f"the training transcripts, as there is no {file}"
    say(f"Starting a new head of {len(vocabulary)} symbols, from {source}.")
    return vocabulary, f"add these symbols to {file}"


def _keeps_head(config: Config, origin: Pretrained) -> bool:
    return origin.has(HEAD) and not config.model.reset_head and not config.model.no_pretrained_weights


def build_step(
    config: Config, backend: Backend, start: Start = FROM_NOTHING, vocabulary: Vocabulary = ENGLISH
) -> CtcStep:
    """What is new is initialised on the CPU from the seed, so that every device starts from the same weights."""
    torch.default_generator.manual_seed(config.common.seed)
    compute = backend.compute(config.common.precision, config.common.kernels)
    model = CtcModel(config.model, compute, len(vocabulary))
    if isinstance(start.weights, Checkpoint):
        start.weights.load_weights(model)
    elif start.weights and not config.model.no_pretrained_weights:
        start.weights.load_weights(model, _fresh_parts(config, start.weights))
    move_to_devices(model, config, backend)

    done, frozen = start.state.progress.update if start.state else 0, config.model.freeze_finetune_updates
    criterion, optimizer = CtcCriterion(vocabulary.blank, compute.scan), build_optimizer(model, config, backend, start)
    return CtcStep(model, criterion, optimizer, backend, head_only_until=frozen if done < frozen else 0)


def _fresh_parts(config: Config, origin: Pretrained) -> tuple[str, ...]:
    head = () if _keeps_head(config, origin) else HEAD
    if origin.has(MASK_EMBEDDING):
        return head
    if config.model.apply_mask and config.model.mask_prob > 0:
        say(f"{origin.source} has no mask embedding, so the time masks start with a random one.")
    return head + MASK_EMBEDDING
