"""The beam search's WER and speed, beside ctc-beam-decoder's, and what `label` and subtitles make of real speech.

    pip install ctc-beam-decoder
    python benchmarks/decoding.py REFERENCE_DATA [search noise]

`search` needs only the cached logits. `noise` runs the published model on the valid clips with white noise at 8 dB.
Both decoders have their own defaults, one core and the same 3-grams. The exit status is 1 if a target is missed.
"""

import itertools
import json
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import jiwer
import numpy as np
import pysubs2
import soundfile
from ctc_beam_decoder import build_ctcdecoder
from scipy.special import log_softmax
from support import PUBLISHED, RATE, exit_status, librispeech, measured, read_clips, speechpt, spread

from speechpt import load
from speechpt.inference.ctc_scoring import TRIED_WEIGHTS
from speechpt.text.decoder import Decoder, Decoding
from speechpt.text.decoding import text_of
from speechpt.text.vocabulary import Vocabulary

WIDE, NOISE_DB, GAP = 10_000, 8, 2  # symbols, decibels under the speech, and seconds between joined clips


def ours(decoder: Decoder, clips: list[np.ndarray]) -> list[str]:
    return [text_of(words) for words in decoder.decode([clip] for clip in clips)]


def peer(symbols: list[str], arpa: str) -> Callable[[list[np.ndarray]], list[str]]:
    decoder = build_ctcdecoder(["" if x == "<pad>" else x.replace("|", " ") for x in symbols], arpa)
    return lambda clips: [decoder.decode(clip) for clip in clips]


def wer(references: list[str], texts: list[str]) -> float:
    return 100 * jiwer.wer(list(references), list(texts))


def search(data: Path, models: dict[str, str]) -> dict[str, bool]:
    facts = json.loads((data / "lm" / "valid_960h_logits.json").read_text())
    logits = np.load(data / "lm" / "valid_960h_logits.npz")
    names, references = zip(*facts["refs"].items(), strict=True)
    clips = [log_softmax(logits[name].astype(np.float32), -1) for name in names]
    vocabulary = Vocabulary(tuple(facts["vocab"]))
    greedy = ours(Decoder(vocabulary, Decoding()), clips)
    print(f"Greedy: WER {wer(references, greedy):.2f}")

    wide = Vocabulary((*vocabulary.symbols, *(chr(0x4E00 + n) for n in range(WIDE - len(vocabulary)))))
    unlikely = np.random.default_rng(0).normal(-18, 1.5, (max(map(len, clips)), WIDE - len(vocabulary))).astype("f")
    widened = [np.concatenate([clip, unlikely[: len(clip)]], 1) for clip in clips]
    jobs = {
        "speechpt": partial(ours, Decoder(vocabulary, Decoding(models["novels"])), clips),
        "speechpt, 10,000 symbols": partial(ours, Decoder(wide, Decoding(models["novels"])), widened),
        "ctc-beam-decoder": partial(peer(facts["vocab"], models["novels"]), clips),
    }
    speeds, rates = {name: [] for name in jobs}, {}
    for _, name in itertools.product(range(3), jobs):
        began = time.perf_counter()
        texts = jobs[name]()
        speeds[name].append(facts["seconds"] / (time.perf_counter() - began))
        rates[name] = wer(references, texts)
    for name in jobs:
        print(f"{name}, the novels: WER {rates[name]:.2f}, {spread(speeds[name])} times real time")

    decoder = Decoder(vocabulary, Decoding(models["librispeech"]))
    chunks = [list(decoder.chunks([clip])) for clip in clips]
    tried = [np.array([text_of(x) for x in decoder.search_all(chunks, weights)]) for weights in TRIED_WEIGHTS]
    speakers, said, costs = [name.split("-")[0] for name in names], np.array(references), []
    first_half = np.isin(speakers, sorted(set(speakers))[::2])
    for tuned, held in ((first_half, ~first_half), (~first_half, first_half)):
        best = min(tried, key=lambda texts, tuned=tuned: wer(said[tuned].tolist(), texts[tuned].tolist()))
        with_model, without = (wer(said[held].tolist(), x[held].tolist()) for x in (best, np.array(greedy)))
        print(f"The small text, tuned on the other speakers: WER {with_model:.2f}; greedy {without:.2f}")
        costs.append(with_model - without)
    return {
        "at most 7.0% with the novels": rates["speechpt"] <= 7.0,
        "100 times real time": all(statistics.median(x) >= 100 for name, x in speeds.items() if "speechpt" in name),
        "the small text within 0.5 points of greedy": max(costs) <= 0.5,
    }


def noise(data: Path, models: dict[str, str], work: Path) -> dict[str, bool]:
    said = librispeech(data / "librispeech" / "valid")
    references, clean, rng = list(said.values()), read_clips(list(said)), np.random.default_rng(0)
    noisy = [x + rng.normal(0, x.std() / 10 ** (NOISE_DB / 20), len(x)).astype("f") for x in clean]
    model = load(PUBLISHED)
    clips, vocabulary = [log_softmax(x, -1) for x in model.logits(noisy)], Vocabulary(tuple(model.symbols))
    print(f"In noise, greedy: WER {wer(references, ours(Decoder(vocabulary, Decoding()), clips)):.2f}")
    met = {}
    for name, arpa in models.items():
        own = wer(references, ours(Decoder(vocabulary, Decoding(arpa)), clips))
        other = wer(references, peer(model.symbols, arpa)(clips))
        print(f"In noise, {name}: speechpt {own:.2f}, ctc-beam-decoder {other:.2f}")
        met[f"within 1 point in noise, {name}"] = own <= other + 1

    mixed = [(clean, noisy)[number % 2][number] for number in range(len(clean))]
    for number, wave in enumerate(mixed):
        soundfile.write(work / f"{number}.wav", wave, RATE, "FLOAT")
    (work / "train.tsv").write_text(f"{work}\n" + "".join(f"{n}.wav\t{len(x)}\n" for n, x in enumerate(mixed)))
    speechpt("label", PUBLISHED, "--data", work, "--dest", work / "labels")
    heard = {
        x["row"]: x["text"] for x in map(json.loads, (work / "labels/train.labels.jsonl").read_text().splitlines()[1:])
    }
    kept = {int(line.split(".")[0]) for line in (work / "labels/train.tsv").read_text().splitlines()[1:]}
    inside, outside = (wer([references[n] for n in x], [heard[n] for n in x]) for x in (kept, heard.keys() - kept))
    print(f"Every second clip in noise: the half that `label` keeps has a WER of {inside:.2f}, the rest {outside:.2f}")
    met["the kept half has under half the WER"] = inside < outside / 2
    return met | {"each cue has its own clip's words": cues_fit(clean[::6], references[::6], work)}


def cues_fit(waves: list[np.ndarray], references: list[str], work: Path) -> bool:
    """Join clips at known times. Each cue must lie in one clip, and a clip's cues must have its words."""
    soundfile.write(work / "joined.wav", np.concatenate([np.pad(x, (0, GAP * RATE)) for x in waves]), RATE)
    cues = pysubs2.SSAFile.from_string(speechpt("transcribe", PUBLISHED, work / "joined.wav", "--format", "srt"), "srt")
    ends = np.cumsum([len(x) / RATE + GAP for x in waves])
    inside = [
        [x for x in cues if a - 0.1 <= x.start / 1000 and x.end / 1000 <= b - GAP + 0.4]
        for a, b in itertools.pairwise([0, *ends])
    ]
    texts = [" ".join(" ".join(x.plaintext for x in own).split()) for own in inside]
    by_clip, whole = wer(references, texts), wer([" ".join(references)], [" ".join(texts)])
    print(f"{sum(map(len, inside))} of {len(cues)} cues lie in one clip. WER {by_clip:.2f} by clip, {whole:.2f} in all")
    return sum(map(len, inside)) == len(cues) > 0 and by_clip == whole


def main() -> int:
    parts = sys.argv[2:] or ["search", "noise"]
    if len(sys.argv) < 2 or not set(parts) <= {"search", "noise"}:
        sys.exit(__doc__)
    data, met = Path(sys.argv[1]), {}
    with tempfile.TemporaryDirectory() as work:
        models = {name: f"{work}/{name}.arpa" for name in ("novels", "librispeech")}
        for name, arpa in models.items():
            seconds, peak, _ = measured(
                "-m", "speechpt", "lm", data / "lm" / f"lm_text_{name}.txt.gz", "--dest", arpa, "--order", 3
            )
            print(f"The 3-gram of {name} took {seconds:.0f} s and {peak:.2f} GiB")
        if "search" in parts:
            met |= search(data, models)
        if "noise" in parts:
            met |= noise(data, models, Path(work))
    return exit_status(met)


if __name__ == "__main__":
    sys.exit(main())
