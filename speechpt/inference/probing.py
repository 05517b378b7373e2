"""Linear CTC probes: how well letters can be read from each layer of a frozen encoder.

A checkpoint's features are computed once, for all layers, and wait in a temporary file. Only one clip's are in memory.
"""

import io
import math
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from speechpt.audio.clips import AudioError, Clip
from speechpt.audio.reading import normalized, read, stream
from speechpt.config.geometry import SAMPLE_RATE
from speechpt.config.schema import TaskConfig
from speechpt.data.corpus import ALWAYS_SCORED
from speechpt.data.held_out import HeldOut, held_out_splits
from speechpt.data.manifest import Manifest
from speechpt.data.open_split import open_split
from speechpt.data.transcripts import Transcripts, check_references, read_transcripts, symbols_of
from speechpt.errors import UserError
from speechpt.inference.engine import Engine
from speechpt.inference.inputs import Inputs
from speechpt.text.decoding import text_of, words_of_path
from speechpt.text.error_rates import count_errors, error_rates
from speechpt.text.vocabulary import SPECIALS, Vocabulary
from speechpt.train.pictures import new_axes
from speechpt.util.console import count, progress_bar, say

LOG_MEL = "log-mel"
MEL_BANDS = 80
UPDATES = 1500  # of one clip each
PEAK_RATE = 0.3  # over the square root of the features' width
_LARGEST_HALF = float(np.finfo(np.float16).max)


class Score(NamedTuple):
    checkpoint: str | None  # None for the baseline
    layer: int | str
    cer: float
    loss: float  # on the valid clips, in bits for each symbol


class Example(NamedTuple):
    clip: Clip
    ids: Tensor
    text: str


def _whole(manifest: Manifest, rows: list[int]) -> list[int]:
    """Return the rows, unless one lacks words of its transcript. Name those with a lesser flaw."""
    inputs = Inputs.of_rows(manifest)
    for row, blocks in zip(rows, inputs.recordings(rows), strict=True):
        try:
            sum(map(len, blocks))
            if (flaw := inputs.flaws.get(row)) and flaw.loses_words:
                raise AudioError(flaw.cause)
        except AudioError as error:
            raise UserError(f"cannot read {inputs.clips[row].name}: {error}. Repair it, or remove its row.") from None
        inputs.report(row, flaw)
    return rows


class Probe:
    """The same clips, in the same order, serve every checkpoint."""

    def __init__(self, folder: str, minutes: float) -> None:
        task = TaskConfig(data=folder, labels="ltr")
        manifests = [open_split(task, split, "A probe needs train and valid.") for split in ("train", "valid")]
        manifests[0] = replace(manifests[0], excluded=HeldOut(held_out_splits(task)).rows_of(manifests[0]))
        check_references(manifests[1])
        symbols = [symbol for part in manifests[0].parts for symbol in symbols_of(part, "ltr")]
        self.vocabulary = Vocabulary(tuple(dict.fromkeys([*SPECIALS, *symbols])))
        splits = []
        for manifest in manifests:
            parts = [read_transcripts(part, self.vocabulary, allow_unknown=True) for part in manifest.parts]
            transcripts = Transcripts.joined(parts)
            rows = np.flatnonzero(manifest.included & (manifest.lengths <= ALWAYS_SCORED) & (transcripts.counts > 0))
            if not len(rows):
                raise UserError(f"{manifest.file} has no labelled clip of up to 40 s. Cut the recordings into clips.")
            rows = np.random.default_rng(0).permutation(rows)
            rows = rows[: max(1, np.searchsorted(manifest.lengths[rows].cumsum(), minutes * 60 * SAMPLE_RATE, "right"))]
            splits.append(
                [
                    Example(manifest.clip(x), torch.from_numpy(transcripts.targets(x)), transcripts.texts[x])
                    for x in _whole(manifest, rows.tolist())
                ]
            )
            taken = manifest.lengths[rows].sum() / SAMPLE_RATE / 60
            say(f"Taking {count(len(rows), 'clip')} of {manifest.file}, {taken:.1f} minutes.")
        self.train, self.valid = splits

    def log_mel(self) -> Score:
        """Score the baseline: two frames of 80 bands, 10 ms apart, for each of a model's frames."""
        import librosa

        def features(clip: Clip) -> Iterator[np.ndarray]:
            wave = normalized(read(clip))
            power = librosa.feature.melspectrogram(
                y=np.pad(wave, (0, 400)), sr=SAMPLE_RATE, n_fft=400, hop_length=160, n_mels=MEL_BANDS
            )
            bands = np.log(power.T + 1e-6)
            yield bands[: len(bands) // 2 * 2].reshape(-1, 1, 2 * MEL_BANDS)

        return Score(None, LOG_MEL, *self._scores(lambda clips: map(features, clips))[0])

    def layers(self, name: str, engine: Engine) -> list[Score]:
        """Score the transformer's input, as layer 0, and the output of each of its layers."""
        layers = range(engine.config.encoder_layers + 1)
        scores = self._scores(lambda clips: engine.layers(map(stream, clips), layers))
        return [Score(name, layer, *score) for layer, score in zip(layers, scores, strict=True)]

    def _scores(self, compute: Callable[[list[Clip]], Iterable[Iterable[np.ndarray]]]) -> list[tuple[float, float]]:
        """Return each layer's CER and loss. `compute` gives each clip's [frames, layers, width] in parts."""
        clips = [example.clip for example in self.train + self.valid]
        with closing(_Features()) as features:
            with progress_bar("Computing features", len(clips)) as tick:
                for clip, parts in zip(clips, compute(clips), strict=True):
                    try:
                        features.add(np.concatenate(list(parts)), counted=len(features) < len(self.train))
                    except AudioError as error:
                        raise UserError(f"cannot read {clip.name}: {error}. Repair it, or remove its row.") from None
                    tick()
            return self._validate(features, self._fit(features))

    def _fit(self, features: "_Features") -> "_Heads":
        layers, width = features.shape
        heads = _Heads(layers, width, len(self.vocabulary))
        optimizer = torch.optim.Adam(heads.parameters(), PEAK_RATE / math.sqrt(width))
        schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, UPDATES)
        rng = np.random.default_rng(0)
        order = np.concatenate([rng.permutation(len(self.train)) for _ in range(UPDATES // len(self.train) + 1)])
        with progress_bar("Fitting", UPDATES) as tick, torch.enable_grad():
            for index in order[:UPDATES].tolist():
                optimizer.zero_grad()
                _losses(heads(features[index]), self.train[index].ids).sum().backward()
                optimizer.step()
                schedule.step()
                tick()
        return heads

    @torch.no_grad()
    def _validate(self, features: "_Features", heads: "_Heads") -> list[tuple[float, float]]:
        errors: list[Counter[str]] = [Counter() for _ in range(features.shape[0])]
        losses = torch.zeros(len(errors))
        for index, example in enumerate(self.valid, len(self.train)):
            log_probs = heads(features[index])
            losses += _losses(log_probs, example.ids)
            for counts, path in zip(errors, log_probs.argmax(-1).tolist(), strict=True):
                counts.update(count_errors(example.text, text_of(words_of_path(path, self.vocabulary))))
        bits = losses / sum(len(example.ids) for example in self.valid) / math.log(2)
        return [(error_rates(counts)["cer"], loss) for counts, loss in zip(errors, bits.tolist(), strict=True)]


class _Features:
    """Clips' features in a temporary file, at half precision. They come back standardised by the counted clips."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(prefix="speechpt_")  # noqa: SIM115
        self._places: list[tuple[int, int]] = []  # each clip's first byte, and its frames
        self._frames = 0
        self._sums = np.zeros(())
        self.shape = (0, 0)  # layers and width

    def __len__(self) -> int:
        return len(self._places)

    def add(self, features: np.ndarray, counted: bool) -> None:
        """Append [frames, layers, width]."""
        features = features.clip(-_LARGEST_HALF, _LARGEST_HALF)
        self.shape = features.shape[1:]
        self._places.append((self._file.tell(), len(features)))
        self._file.write(np.ascontiguousarray(features.transpose(1, 0, 2), np.float16).data)
        if counted:
            self._frames += len(features)
            self._sums = self._sums + np.stack([x.sum(0, np.float64) for x in (features, np.square(features))])

    def __getitem__(self, index: int) -> Tensor:
        """Return [layers, frames, width]."""
        first, frames = self._places[index]
        stored = np.empty((self.shape[0], frames, self.shape[1]), np.float16)
        self._file.seek(first)
        self._file.readinto(stored.data)
        mean, square = torch.from_numpy(self._sums / max(1, self._frames))[:, :, None]
        scale = torch.rsqrt((square - mean * mean).clamp(min=0) + 1e-6)
        return torch.from_numpy(stored).float().sub_(mean.float()).mul_(scale.float())

    def close(self) -> None:
        self._file.close()


class _Heads(torch.nn.Module):
    """A linear map to log-probabilities for each layer."""

    def __init__(self, layers: int, width: int, symbols: int) -> None:
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(layers, width, symbols))
        self.bias = torch.nn.Parameter(torch.zeros(layers, 1, symbols))

    def forward(self, features: Tensor) -> Tensor:
        # Adam moves each number equally fast, and the bias would otherwise learn the blank's share far too slowly.
        return torch.baddbmm(self.bias, features, self.weight, beta=math.sqrt(features.shape[-1])).log_softmax(-1)


def _losses(log_probs: Tensor, ids: Tensor) -> Tensor:
    """Return the CTC loss of each layer's [layers, frames, symbols]."""
    layers, frames, _ = log_probs.shape
    if not frames:
        return log_probs.sum((1, 2))
    targets = ids.long().expand(layers, -1)
    lengths = torch.full((layers,), frames), torch.full((layers,), len(ids))
    return F.ctc_loss(log_probs.transpose(0, 1), targets, *lengths, reduction="none", zero_infinity=True)


def curves(scores: list[Score]) -> bytes:
    """Draw each checkpoint's CER by layer, as a PNG. The first score is the baseline."""
    baseline, *scores = scores
    axes = new_axes()
    axes.figure.set_size_inches(9, 5)
    names = list(dict.fromkeys(score.checkpoint or "" for score in scores))
    lines = [
        axes.plot(*zip(*((x.layer, x.cer) for x in scores if x.checkpoint == name), strict=True), marker="o")[0]
        for name in names
    ]
    lines.append(axes.axhline(baseline.cer, color="gray", linestyle=":"))
    axes.set(xlabel="layer", ylabel="valid CER, %", title="Linear probes", ylim=(0, None))
    axes.xaxis.get_major_locator().set_params(integer=True)
    for text in axes.legend(lines, [*names, LOG_MEL], fontsize="small").get_texts():
        text.set_parse_math(False)  # a path is not a formula
    picture = io.BytesIO()
    axes.figure.savefig(picture, format="png")
    return picture.getvalue()
