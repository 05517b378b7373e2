"""A model card's examples, for each program that can run the folder. They run in that folder."""

from collections.abc import Collection

from speechpt.interop.exported import FOLDER, FULL, QUANTIZED
from speechpt.interop.families import family_of
from speechpt.interop.pretrained import Pretrained
from speechpt.text.lm_folder import ALPHABET

_TRANSFORMERS = """\
With transformers (`pip install transformers torch librosa`):

```python
import librosa
import torch
from transformers import {model}, {processor}

wave, _ = librosa.load("recording.wav", sr=16000)
processor = {processor}.from_pretrained("."{trust})
model = {model}.from_pretrained("."{trust})
with torch.no_grad():
    output = model(**processor(wave, sampling_rate=16000, return_tensors="pt"))
print({result})
```"""
_PYCTCDECODE = """\
To go on with the language model (`pip install pyctcdecode kenlm`):

```python
from pyctcdecode import BeamSearchDecoderCTC

print(BeamSearchDecoderCTC.load_from_dir(".").decode(output.logits[0].numpy()))
```"""
_SHERPA = """\
Without torch, and without a language model (`pip install sherpa-onnx soundfile`). sherpa-onnx also runs on phones.

```python
import sherpa_onnx
import soundfile

recogniser = sherpa_onnx.OfflineRecognizer.from_omnilingual_asr_ctc("{graph}", "onnx/tokens.txt")
wave, rate = soundfile.read("recording.wav", dtype="float32", always_2d=True)
stream = recogniser.create_stream()
stream.accept_waveform(rate, wave.mean(1))
recogniser.decode_stream(stream)
print(stream.result.text)
```"""
_JAVASCRIPT = """\
With transformers.js, where `samples` is a Float32Array at 16 kHz:

```js
import {{ pipeline }} from "@huggingface/transformers";

const recognise = await pipeline("automatic-speech-recognition", "OWNER/NAME", {{ dtype: "{dtype}" }});
console.log((await recognise(samples)).text);
```"""
_SPEECHPT = """\
With speechpt, which also takes recordings of any length:

```python
import speechpt

print(speechpt.load(".").{method}("recording.wav"))
```"""
_IN_JAVASCRIPT = ("wav2vec2", "hubert")  # the model types that its pipeline takes


def usage(model: Pretrained, files: Collection[str]) -> list[str]:
    """Return paragraphs of Markdown."""
    encoder, has_head = model.config.model, bool(model.vocabulary)
    parts = [
        "Run these in this folder, on a recording of up to half a minute.",
        _TRANSFORMERS.format(
            model="AutoModelForCTC" if has_head else "AutoModel",
            processor="AutoProcessor" if has_head else "AutoFeatureExtractor",
            trust=", trust_remote_code=True" if encoder.alibi else "",
            result="processor.batch_decode(output.logits.argmax(-1))[0]" if has_head else "output.last_hidden_state",
        ),
    ]
    if ALPHABET in files:
        parts.append(_PYCTCDECODE)
    graph = next((path for name in (QUANTIZED, FULL) if (path := f"{FOLDER}/{name}") in files), None)
    if graph:
        parts.append(_SHERPA.format(graph=graph))
    if graph and family_of(encoder).model_type in _IN_JAVASCRIPT:
        parts.append(_JAVASCRIPT.format(dtype="q8" if graph.endswith(QUANTIZED) else "fp32"))
    parts.append(_SPEECHPT.format(method="transcribe" if has_head else "features"))
    return parts + [f'`speechpt.load("{FOLDER}")` needs no torch.'] * bool(graph)
