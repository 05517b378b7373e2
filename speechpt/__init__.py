"""Speech pretraining, fine-tuning and recognition on TPUs, GPUs and CPUs."""

from collections.abc import Sequence
from os import PathLike, fspath
from typing import TYPE_CHECKING

from speechpt.errors import UserError

if TYPE_CHECKING:
    from speechpt.inference.speech_model import SpeechModel

__all__ = ["UserError", "load"]
__version__ = "0.1.0"


def load(
    checkpoint: str | PathLike[str],
    device: str | None = None,
    lm: str | PathLike[str] | None = None,
    *,
    beam: int = 32,
    lm_weight: float = 0.5,
    word_score: float = 1.5,
    hotwords: Sequence[str] = (),
    language: str | None = None,
    precision: str = "fp32",
) -> "SpeechModel":
    """Open a checkpoint or run folder, a transformers folder or hub name, or a fairseq `.pt` file.

    `device` is `tpu`, `cpu`, `cuda` or `cuda:k`. The default is CUDA if it is present, else the CPU. With `lm`, an ARPA
    or KenLM file, or with `hotwords`, transcripts come from a beam search. `language` chooses an MMS model's adapter.
    """
    from speechpt.inference.speech_model import load_model
    from speechpt.text.decoder import Decoding

    phrases = [hotwords] if isinstance(hotwords, str) else list(hotwords)
    decoding = Decoding(None if lm is None else fspath(lm), beam, lm_weight, word_score, phrases)
    return load_model(fspath(checkpoint), device, language, precision, decoding)
