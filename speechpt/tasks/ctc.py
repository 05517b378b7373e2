"""Fine-tuning with CTC: a linear head scores each symbol of a vocabulary in each frame."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn

from speechpt.audio.damage import loses_words
from speechpt.audio.reading import Crop
from speechpt.backend.ranks import Ranks
from speechpt.config.geometry import SAMPLE_RATE, Geometry
from speechpt.config.objectives import CtcConfig
from speechpt.config.schema import Config
from speechpt.data.batch import Batch
from speechpt.data.corpus import Bucket, Corpus, training_corpus, validation_corpus, with_one_bucket
from speechpt.data.dataset import Row, Targets
from speechpt.data.label_files import label_file
from speechpt.data.manifest import Manifest
from speechpt.data.orthographies import check_edits, orthography_of, warn_of_edits
from speechpt.data.transcripts import Transcripts, check_references, read_transcripts, symbols_of
from speechpt.errors import UserError
from speechpt.interop.pretrained import HEAD, MASK_EMBEDDING, OUTPUT_ADAPTER, Pretrained, adapters
from speechpt.losses.ctc import CtcLoss, ctc_losses, frames_needed
from speechpt.model.encoder import Encoder, Masks
from speechpt.model.flops import encoder_flops
from speechpt.model.layers import Linear
from speechpt.model.noise import Noise, Site, dropout
from speechpt.tasks.head import extend_vocabulary, extend_weights, in_one_case, is_one_symbol, known_share, recased
from speechpt.text.decoding import text_of, words_of_path
from speechpt.text.error_rates import count_errors, error_rates
from speechpt.text.orthography import Orthography, orthography_in, shared_by
from speechpt.text.vocabulary import SPECIALS, WORD_END, Vocabulary, read_dictionary
from speechpt.train.task import FRAME_LABELS, RANDOM_WEIGHTS, Phase, Start, Task, Tensors, Values
from speechpt.util.console import count, say
from speechpt.util.paths import Place

ENGLISH = Vocabulary((*SPECIALS, WORD_END, *"ABCDEFGHIJKLMNOPQRSTUVWXYZ'"))  # sizes the head where there is no data
SYMBOLS_PER_SECOND = 20  # of fast English, for a bucket that has no transcripts to measure
EXAMPLES = 3  # transcripts are shown after a validation
EXAMPLE_CHARACTERS = 100


class Symbols(NamedTuple):
    """`Batch.targets`."""

    ids: Any  # [U, B, longest transcript] int32, of which a row uses its first `Batch.tokens`


class SymbolTargets(Targets):
    crops = False  # a crop would lose words

    def __init__(self, transcripts: Transcripts | None, geometry: Geometry, span_masks: bool) -> None:
        self.transcripts = transcripts and replace(transcripts, texts=[])  # each worker would get a copy
        self.geometry = geometry
        self.span_masks = span_masks

    def accepts(self, clip: int, crop: Crop, listed: int) -> bool:
        assert self.transcripts
        if loses_words(crop.lost + (listed - crop.of) / SAMPLE_RATE, listed / SAMPLE_RATE):
            return False
        needed = min(frames_needed(self.transcripts.targets(clip)), self.geometry.frames(listed))
        return self.geometry.frames(len(crop.wave)) >= needed

    def empty(self, bucket: Bucket, width: int) -> Symbols:
        longest = bucket.targets or math.ceil(SYMBOLS_PER_SECOND * bucket.length / SAMPLE_RATE)
        return Symbols(np.zeros((width, bucket.rows, longest), np.int32))

    def fill(self, out: Batch, row: Row) -> None:
        assert self.transcripts
        ids = self.transcripts.targets(row.clip)
        out.time_mask[row.place, row.masked] = True
        out.tokens[row.place] = len(ids)
        out.targets.ids[row.place, : len(ids)] = ids


def check_lengths(transcripts: Transcripts, manifest: Manifest, geometry: Geometry) -> np.ndarray:
    """Return which clips have enough frames for their transcripts. Warn of the rest, and refuse if they are most."""
    lengths, by_clip = np.unique(manifest.lengths, return_inverse=True)
    frames = np.array([geometry.frames(samples) for samples in lengths.tolist()])[by_clip]
    needed = transcripts.counts
    for clip in np.flatnonzero(2 * needed > frames):  # any other fits, whatever its repeats
        needed[clip] = frames_needed(transcripts.targets(clip))
    fits = needed <= frames
    if not fits.all():
        first = int(fits.argmin())
        problem = (
            f"{transcripts.file}, line {first + 1}: this transcript needs {needed[first]} frames, "
            f"but the {manifest.lengths[first] / SAMPLE_RATE:.2f} s of {manifest.clip(first).name} give "
            f"{frames[first]}. {int((~fits).sum()):,} of {count(len(fits), 'transcript')} cannot be learned, being too "
            f"long. Check that the lines follow the rows of {manifest.file.name}."
        )
        if fits.mean() < 0.5:
            raise UserError(problem)
        say(f"Warning: {problem}")
    return fits


class Emissions(NamedTuple):
    logits: Tensor  # [R, T, symbols] fp32
    real: Tensor  # [R, T] bool, false for padding


class CtcModel(nn.Module):
    def __init__(self, config: CtcConfig, symbols: int) -> None:
        super().__init__()
        self.encoder = Encoder(config)
        self.dropout = config.final_dropout
        self.head = Linear(config.encoder_embed_dim, symbols)
        nn.init.xavier_uniform_(self.head.weight)
        nn.init.zeros_(self.head.bias)
        self.criterion = CtcLoss()

    def forward(
        self, waveform: Tensor, lengths: Tensor, masks: Masks | None = None, noise: Noise | None = None
    ) -> Emissions:
        encoded = self.encoder(waveform, lengths, masks, noise)
        x, real = encoded.context, encoded.real
        if self.encoder.output_adapter is not None:
            x, real = self.encoder.output_adapter(x, real, noise)
        return Emissions(self.head(dropout(x, self.dropout, noise, Site.HEAD).float()), real)


class ErrorCounter:
    """The evaluator: word and character error rates of greedy decoding, in validation and in `speechpt evaluate`."""

    def __init__(self, references: Sequence[str], vocabulary: Vocabulary, shown: Sequence[int] = ()) -> None:
        self.references = references
        self.vocabulary = vocabulary
        self._shown = shown
        self._errors: Counter[str] = Counter()
        self._hypotheses: dict[int, str] = {}  # of the clips that are shown

    def add(self, clip: int, labels: Sequence[int]) -> None:
        hypothesis = text_of(words_of_path(labels, self.vocabulary))
        self._errors.update(count_errors(self.references[clip], hypothesis, bool(self.vocabulary.orthography)))
        if clip in self._shown:
            self._hypotheses[clip] = hypothesis

    def finish(self, ranks: Ranks) -> tuple[Values, list[str]]:
        errors: Counter[str] = Counter()
        hypotheses: dict[int, str] = {}
        for their_errors, their_hypotheses in ranks.gather((self._errors, self._hypotheses)):
            errors += their_errors
            hypotheses |= their_hypotheses
        examples = []
        for clip in sorted(hypotheses):
            examples.append(f"reference:  {_shortened(self.references[clip])}")
            examples.append(f"hypothesis: {_shortened(hypotheses[clip] or '(blank)')}")
        return error_rates(errors), examples


def _shortened(text: str) -> str:
    return text if len(text) <= EXAMPLE_CHARACTERS else text[:EXAMPLE_CHARACTERS] + "..."


class CtcTask(Task):
    shown: ClassVar = {"wer": ".2f", "cer": ".2f", "blank_share": ".3f"}
    ranked_by = ("wer", "cer", "loss", "blank_share")
    watched = ("wer", "cer")
    most_passes = math.inf  # the recipe for ten minutes of labels makes thousands
    vocabulary: Vocabulary

    def __init__(self, config: Config, start: Start = RANDOM_WEIGHTS) -> None:
        super().__init__(config, start)
        self.settings = cast(CtcConfig, config.model)
        self.statistics = dict.fromkeys(("loss", "sample_size", "frames", "blanks"), ())
        self.labels = config.task.labels or "ltr"
        self.vocabulary = ENGLISH  # until the train split is opened
        self._head = HEAD + OUTPUT_ADAPTER * self.settings.output_adapter  # what trains first
        self._head_notice = ""

    def corpus(self, manifest: Manifest, training: bool, compiles_shapes: bool = False) -> Corpus:
        fix = ""
        if training:
            self.vocabulary, fix = self._choose_vocabulary(manifest)
        else:
            check_references(manifest)
            if not self.start.checkpoint:
                check_edits(manifest)
        parts, fitting = [], []
        case = self.vocabulary.case if len(self.config.task.folders) > 1 else "keep"  # that mixed corpora share
        for part in manifest.parts:
            own = read_transcripts(part, self.vocabulary, self.labels, not training, fix, ignore_case=case != "keep")
            parts.append(replace(own, texts=[recased(text, case) for text in own.texts]) if own.recased else own)
            fitting.append(check_lengths(parts[-1], part, self.settings.output_geometry))
            if part.is_model_labelled:
                say(f"{part.file} is model-labelled.")
        transcripts, learnable = Transcripts.joined(parts), np.concatenate(fitting)
        if training:
            return training_corpus(self.config, manifest, transcripts, learnable)
        # No score depends on the batching, so a device that compiles each shape gets only one.
        batching = with_one_bucket(self.config) if compiles_shapes else self.config
        return validation_corpus(batching, manifest, transcripts)

    def _choose_vocabulary(self, manifest: Manifest) -> tuple[Vocabulary, str]:
        """Return the vocabulary, and the advice to show when a transcript has a symbol outside it."""
        checkpoint, origin = self.start
        if checkpoint:
            warn_of_edits(manifest)
            return checkpoint.require_vocabulary(), (
                f"start a run that adds them to the head: model.w2v_path={checkpoint.folder} and a new "
                "checkpoint.save_dir"
            )
        orthography = shared_by([orthography_of(part.file) for part in manifest.parts])
        if origin and self._keeps_head(origin):
            return self._extended_vocabulary(origin, manifest, orthography), (
                "list each as a symbol in the dictionary beside them, or start a new head with model.reset_head=true"
            )
        symbols: list[Sequence[str]] = []
        files, sources = [self._dictionary(part) for part in manifest.parts], []
        for part, file in zip(manifest.parts, files, strict=True):
            symbols.append(self._listed_symbols(part) if file.exists() else symbols_of(part, self.labels))
            sources.append(str(file) if file.exists() else f"the training transcripts, as there is no {file}")
        vocabulary = Vocabulary(tuple(dict.fromkeys([*SPECIALS, *in_one_case(symbols)])), orthography=orthography)
        self._head_notice = f"Starting a new head of {len(vocabulary)} symbols, from {' and '.join(sources)}."
        return vocabulary, f"add these symbols to {files[0] if len(files) == 1 else 'the dictionary beside it'}"

    def _extended_vocabulary(
        self, origin: Pretrained, manifest: Manifest, orthography: Orthography | None
    ) -> Vocabulary:
        """Return the vocabulary of the origin's head, with the symbols that the training transcripts add to it."""
        try:
            known = origin.require_vocabulary()
        except UserError as error:
            raise UserError(f"{error} Or start a new head with model.reset_head=true.") from None
        orthography = orthography or shared_by([known.orthography, None])  # the head still writes its own signs
        known = replace(known, orthography=orthography)
        corpora = []
        for part in manifest.parts:
            file = self._dictionary(part)
            listed = read_dictionary(file).symbols if file.exists() else ()
            # Several letters that no dictionary lists are taken for a word that was not spelled out.
            corpora.append([x for x in symbols_of(part, self.labels, known) if is_one_symbol(x, known) or x in listed])
        symbols = in_one_case(corpora)
        vocabulary = replace(extend_vocabulary(known, symbols), orthography=orthography)
        self.knows_labels = known_share(known, symbols) >= 0.5
        self._head_notice = f"Keeping the head of {origin.source}, which has {len(known)} symbols"
        if vocabulary.symbols[: len(known)] != known.symbols:
            self._head_notice += ", in the transcripts' case"
        if new := vocabulary.symbols[len(known) :]:
            self._head_notice += f", and adding {len(new)}: {_shortened(' '.join(new))}"
        self._head_notice += "."
        return vocabulary

    def _listed_symbols(self, manifest: Manifest) -> list[str]:
        """Return the dictionary's symbols, and the letters that corrections of the `.wrd` file have brought."""
        listed = read_dictionary(self._dictionary(manifest)).symbols
        spelled = manifest.labels(self.labels)
        is_corrected = spelled.exists() and label_file(manifest, self.labels) != spelled
        used = symbols_of(manifest, self.labels) if is_corrected else []
        orthography = orthography_in(manifest.file.parent)
        signs = {*orthography.signs, *orthography.keep_before_letters} if orthography else ()
        letters = (x for x in used if x[0].isalpha() or x[0] in signs)
        return [*listed, *(x for x in letters if x not in listed and x.swapcase() not in listed)]

    def _dictionary(self, manifest: Manifest) -> Place:
        return manifest.beside(f"dict.{self.labels}.txt")

    def _keeps_head(self, origin: Pretrained) -> bool:
        return origin.has(HEAD) and not self.settings.reset_head and not self.settings.no_pretrained_weights

    def targets(self, corpus: Corpus | None, training: bool) -> Targets:
        transcripts = corpus.transcripts if corpus else None
        return SymbolTargets(transcripts, self.settings.output_geometry, training and self.settings.apply_mask)

    def build_model(self) -> nn.Module:
        model = CtcModel(self.settings, len(self.vocabulary))
        if self.settings.adapters_only:
            if not self.settings.adapter_dim:
                raise UserError(
                    "model.adapters_only is set, but the model has no adapters. Start from one that has, such as "
                    "facebook/mms-1b-all, or add new ones with model.adapter_dim=16."
                )
            for name, parameter in model.named_parameters():
                parameter.requires_grad_(name.startswith(adapters(self.settings) + HEAD))
        return model

    def take_weights(self, model: nn.Module, origin: Pretrained) -> None:
        if self.settings.no_pretrained_weights:
            say(f"Taking the architecture alone of {origin.source}.")
            return
        say(f"Taking the weights of {origin.source}.")
        fresh = HEAD
        if self._keeps_head(origin):
            known, head = origin.require_vocabulary(), cast(CtcModel, model).head
            with torch.device("meta"):  # only checks that the head fits its own vocabulary
                origin.load_weights(nn.ModuleDict({"head": Linear(head.in_features, len(known))}))
            weight, bias = (origin.tensors[f"head.{name}"].read().float() for name in ("weight", "bias"))
            weight, bias = extend_weights(weight, bias, known, self.vocabulary, head.weight.detach())
            head.load_state_dict({"weight": weight, "bias": bias})
        if not origin.has(adapters(self.settings)):
            fresh += adapters(self.settings)
        if not origin.has(OUTPUT_ADAPTER):
            fresh += OUTPUT_ADAPTER
        if self.settings.has_mask_embedding and not origin.has(MASK_EMBEDDING):
            fresh += MASK_EMBEDDING
            if self.settings.apply_mask and self.settings.mask_prob > 0:
                say(f"{origin.source} has no mask embedding, so the time masks start with a random one.")
        origin.load_weights(model, fresh)

    def phases(self) -> list[Phase]:
        return [Phase(self.settings.freeze_finetune_updates, self._head), Phase()]

    def announce(self, parameters: int, seconds: float) -> None:
        if self._head_notice:
            say(self._head_notice)
        if self.settings.adapters_only:
            say(
                f"Only the adapters and the head train. They are saved in adapter.{self.settings.language}.safetensors."
            )
        if head_only := self.settings.freeze_finetune_updates:
            if head_only >= self.config.optimization.max_update:
                say(f"Warning: model.freeze_finetune_updates={head_only} lasts the whole run, so only the head trains.")
            else:
                say(f"Only the head trains until update {head_only:,}.")

    def loss(self, model: nn.Module, batch: Batch, scalars: Tensors, noise: Noise | None) -> Tensors:
        masks = None if noise is None else Masks.of(batch)
        emissions = model(batch.waveform.flatten(0, 1), batch.lengths.flatten(), masks, noise)
        ids, criterion = batch.targets.ids.flatten(0, 1), cast(CtcModel, model).criterion
        sums = self.statistics_of(emissions, ids, batch.tokens.flatten(), criterion)
        return sums | {"sample_size": (batch.clips > 0).float().sum()}

    def statistics_of(
        self, emissions: Emissions, ids: Tensor, symbols: Tensor, criterion: Callable[..., Tensor] = ctc_losses
    ) -> Tensors:
        """Return sums over the rows, and each frame's likeliest symbol. `symbols` counts each row's `ids`."""
        logits, real = emissions
        blank = self.vocabulary.blank
        frames = real.sum(1).int()
        best = logits.argmax(-1)
        return {
            "loss": criterion(torch.log_softmax(logits, -1), frames, ids, symbols, blank).sum(),
            "frames": frames.float().sum(),
            "blanks": ((best == blank) & real).float().sum(),
            FRAME_LABELS: best.masked_fill(~real, blank),
        }

    def flops(self, samples: int, tokens: int | None, phase: Phase) -> float:
        """Count the encoder alone: a head of letters adds under a thousandth to Base."""
        return encoder_flops(self.settings, samples, frozen=phase.trained == self._head)

    def report(self, sums: Tensors) -> Values:
        """Return the loss in bits per clip, and the share of blank frames."""
        return {
            "loss": float(sums["loss"]) / (float(sums["sample_size"]) or math.nan) / math.log(2),
            "blank_share": float(sums["blanks"]) / (float(sums["frames"]) or math.nan),
        }

    def evaluator(self, corpus: Corpus) -> ErrorCounter:
        assert corpus.transcripts
        clips = np.sort(np.concatenate([bucket.clips for bucket in corpus.buckets]))
        shown = clips[np.linspace(0, len(clips) - 1, EXAMPLES).astype(int)].tolist()
        return ErrorCounter(corpus.transcripts.texts, self.vocabulary, shown)

    def diagnose(self, split: str, line: Values) -> dict[str, str]:
        if split != "valid" or not _is_blank(line):
            return {}
        head_only = self.settings.freeze_finetune_updates
        if line["num_updates"] <= head_only:
            advice = f"So far only the head has trained: model.freeze_finetune_updates is {head_only}."
        elif line["num_updates"] < self.config.optimization.max_update / 2:
            advice = "CTC begins this way, and letters should follow once the loss falls further."
        else:
            advice = (
                "Likely causes are too few updates, an optimization.lr that is too high, and transcripts "
                "that are not in the order of the manifest's rows."
            )
        return {"blank": f"the output is still blank, in {line['blank_share']:.1%} of frames. {advice}"}

    def is_starting(self, line: Values) -> bool:
        return _is_blank(line)

    def sort_key(self, scores: Values) -> tuple[float, ...]:
        """Put blank output last. Its WER of 100 would beat a model's first attempts at words."""
        return (_is_blank(scores), scores["wer"], scores["cer"], scores["loss"])


def _is_blank(scores: Values) -> bool:
    """Return whether the model outputs almost nothing. Sparse speech also has few letters, but gets them right."""
    return scores["blank_share"] > 0.99 and scores["cer"] > 90
