"""What `speechpt.load` returns."""

import os
import re
import warnings
from collections.abc import Iterable, Iterator
from functools import partial
from numbers import Real
from typing import Any, cast

import numpy as np
import torch

from speechpt.audio.clips import AudioError, Clip
from speechpt.audio.damage import Hole, describe_holes
from speechpt.audio.decoder import MAX_RATE, MIN_RATE
from speechpt.audio.reading import from_array, stream
from speechpt.backend.choose import open_backend
from speechpt.config.geometry import SAMPLE_RATE
from speechpt.errors import UserError, without_secrets
from speechpt.inference.engine import Engine
from speechpt.tasks import open_model
from speechpt.text.decoder import Decoder, Decoding
from speechpt.text.decoding import Word, text_of, timed
from speechpt.util.text_files import user_path

MAX_CHANNELS = 8


class SpeechModel:
    """A loaded model, which threads may share.

    `audio` is an array or tensor of samples, or a file's path. A list of those is batched, and gives a list.
    """

    def __init__(self, engine: Engine, decoder: Decoder | None = None) -> None:
        self._engine = engine
        self._decoder = decoder

    @property
    def module(self) -> torch.nn.Module:
        """The network, in evaluation mode."""
        return self._engine.module

    def features(self, audio: Any, sample_rate: int = SAMPLE_RATE, *, layer: int | None = None) -> Any:
        """Return float32 [frames, width]: the encoder's final output, or that after `layer` transformer layers."""
        results = self._engine.features(_recordings(audio, sample_rate), layer)
        features = [np.concatenate(list(parts)) for parts in results]
        return features if _is_batch(audio) else features[0]

    @property
    def symbols(self) -> list[str]:
        """The CTC head's symbols, in the order of the logits."""
        return list(self._engine.pretrained.require_vocabulary().symbols)

    def logits(self, audio: Any, sample_rate: int = SAMPLE_RATE) -> Any:
        """Return float32 [frames, symbols], before the softmax."""
        logits = [np.concatenate(list(parts)) for parts in self._engine.logits(_recordings(audio, sample_rate))]
        return logits if _is_batch(audio) else logits[0]

    def transcribe(self, audio: Any, sample_rate: int = SAMPLE_RATE) -> Any:
        """Return the text."""
        texts = [text_of(words) for words in self._decode(audio, sample_rate)]
        return texts if _is_batch(audio) else texts[0]

    def words(self, audio: Any, sample_rate: int = SAMPLE_RATE) -> Any:
        """Return a dictionary for each word, with `word`, `start` and `end` in seconds, and `confidence`."""
        found = [timed(words, self._engine.frame_seconds) for words in self._decode(audio, sample_rate)]
        return found if _is_batch(audio) else found[0]

    def _decode(self, audio: Any, sample_rate: int) -> list[list[Word]]:
        decoder = self._decoder or Decoder(self._engine.pretrained.require_vocabulary(), Decoding())
        # Unreadable audio raises a UserError here, so every result is words.
        return cast(list[list[Word]], list(decoder.decode(self._engine.log_probs(_recordings(audio, sample_rate)))))


def load_model(
    checkpoint: str, device: str | None, language: str | None, precision: str, decoding: Decoding
) -> SpeechModel:
    device = None if device is None else str(device)  # it may be a torch.device
    if device is not None and not re.fullmatch(r"tpu|cpu|cuda(:[0-9]+)?", device):
        raise UserError(f"{device!r} is not a device. Give tpu, cpu, cuda or cuda:k.")
    if precision not in ("fp32", "bf16", "fp16"):
        raise UserError(f"{precision!r} is not a precision. Give fp32, bf16 or fp16.")
    backend = open_backend(device)
    pretrained = open_model(checkpoint, language)
    decoder = Decoder(pretrained.require_vocabulary(), decoding) if decoding.lm or decoding.hotwords else None
    return SpeechModel(Engine(pretrained, backend, precision), decoder)


def _is_batch(audio: Any) -> bool:
    return isinstance(audio, list | tuple) and not (audio and isinstance(audio[0], Real))


def _recordings(audio: Any, rate: int) -> Iterator[Iterable[np.ndarray]]:
    if not isinstance(rate, Real) or not MIN_RATE <= float(rate) <= MAX_RATE or rate % 1:
        raise UserError(f"sample_rate={rate!r} must be a whole number of samples a second, such as 16000.")
    return (_blocks(item, int(rate)) for item in (audio if _is_batch(audio) else [audio]))


def _blocks(audio: Any, rate: int) -> Iterator[np.ndarray]:
    is_path = isinstance(audio, str | os.PathLike)
    try:
        if is_path:
            yield from stream(Clip(str(user_path(audio))), partial(_warn_of_damage, audio))
        else:
            yield from_array(_samples(audio), rate)
    except AudioError as error:
        raise UserError(f"cannot use {audio if is_path else 'the array'}: {error}.") from None


def _warn_of_damage(path: object, holes: list[Hole]) -> None:
    warnings.warn(without_secrets(f"{path}: {describe_holes(holes)}."), stacklevel=1)


def _samples(audio: Any) -> np.ndarray:
    if isinstance(audio, torch.Tensor):
        audio = (audio.float() if audio.is_floating_point() else audio).detach().cpu()
    samples = np.asarray(audio)
    if samples.dtype.kind not in "fiu" or (samples.dtype.kind != "f" and samples.itemsize > 4):
        raise UserError(f"audio of the type {samples.dtype} has no known scale. Give floats from -1 to 1, or int16.")
    if samples.ndim == 2 and len(samples) == 1:
        return samples[0]
    if samples.ndim != 1 and not (samples.ndim == 2 and 0 < samples.shape[1] <= MAX_CHANNELS):
        raise UserError(
            f"audio of the shape {samples.shape} is neither [samples] nor [samples, channels]. Transpose it if its "
            "rows are channels; if they are clips, give a list of them."
        )
    return samples
