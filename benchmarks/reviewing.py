"""Does `speechpt review` find bad transcripts, is its page light, and is the paired test true to its level?

    python benchmarks/reviewing.py REFERENCE_DATA [--work DIR] [--parts english german page paired]

    english  the published model ranks LibriSpeech's 77 valid clips, a tenth of whose transcripts are damaged
    german   that model is fine-tuned on 70 short clips, a tenth of them damaged, and ranks those same clips
    page     the size of a page for 10,000 clips, and the time until Chromium shows and plays its first one
    paired   how often the test finds a difference between two equal systems

The work folder keeps the German run, which takes about 15 minutes on one core. The exit status is 1 on a miss.
"""

import argparse
import functools
import json
import math
import os
import random
import shutil
import statistics
import sys
import time
from pathlib import Path

import numpy as np
import soundfile
from support import PUBLISHED, exit_status, librispeech, read_clips, speechpt, spread

from speechpt.backend.choose import open_backend
from speechpt.data.manifest import read_manifest
from speechpt.inference.clip_scores import ScoredClip, score_clip
from speechpt.inference.engine import Engine
from speechpt.inference.suspects import EARLY, NOISE, PLAIN, Fits, with_noise
from speechpt.interop.pretrained import Pretrained
from speechpt.review.command import MEGABYTES
from speechpt.review.content import describe
from speechpt.review.corpus import read_corpus
from speechpt.review.writing import write_page
from speechpt.tasks import open_model
from speechpt.text.decoder import Decoder, Decoding
from speechpt.text.paired_test import LEVEL, paired_test
from speechpt.util.paths import locate

DAMAGED = 0.1  # of the transcripts
KEPT_WORDS = 0.7  # of one that is cut short
GERMAN_CLIPS, GERMAN_VALID, GERMAN_SECONDS, PASSES = 70, 12, 2.5, 10
GERMAN_SEED = 1  # of the clips and their damage. The ways of ranking were chosen with seed 0.
PAGE_CLIPS = 10_000
DRAWS, TRIALS = 200, 2000


def damage(texts: list[str], seed: int) -> dict[int, str]:
    """Return new texts for a tenth of the rows: in turn another row's text, and their own without its last words."""
    rng = random.Random(seed)
    rows = rng.sample([row for row, text in enumerate(texts) if " " in text], round(DAMAGED * len(texts)))
    damaged = {}
    for turn, row in enumerate(rows):
        words = texts[row].split()
        swapped = rng.choice([text for text in texts if text != texts[row]])
        damaged[row] = " ".join(words[: math.floor(KEPT_WORDS * len(words))]) if turn % 2 else swapped
    return damaged


def share_found(ranked: list, damaged: set) -> float:
    return len(damaged.intersection(ranked[: len(damaged)])) / len(damaged)


def write_split(folder: Path, split: str, files: list[Path], texts: list[str]) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    samples = {file: soundfile.info(file).frames for file in set(files)}
    root = os.path.commonpath([file.resolve().parent for file in samples])
    rows = [f"{file.resolve().relative_to(root)}\t{samples[file]}" for file in files]
    speakers = [file.stem.partition("-")[0] for file in files]
    for suffix, lines in (("tsv", [root, *rows]), ("wrd", texts), ("spk", speakers)):
        (folder / f"{split}.{suffix}").write_text("".join(f"{line}\n" for line in lines))
    return folder


def stored_output(data: Path) -> dict[str, np.ndarray]:
    """Return the published model's log-probabilities for LibriSpeech's valid clips, by their names."""
    stored = np.load(data / "lm" / "valid_960h_logits.npz")
    logits = {name: stored[name].astype(np.float32) for name in stored}
    return {name: x - np.logaddexp.reduce(x, axis=1, keepdims=True) for name, x in logits.items()}


def scored(model: Pretrained, log_probs: np.ndarray, text: str) -> ScoredClip:
    vocabulary = model.require_vocabulary()
    ids = np.array([vocabulary.ids[x] for x in vocabulary.spell(text).split()])
    return score_clip(Decoder(vocabulary, Decoding()), [log_probs], ids)


def english(data: Path, work: Path) -> dict[str, bool]:
    """Rank many draws of damage as `review` does, from one output of the model for each clip and one in noise."""
    model, transcripts = open_model(PUBLISHED), librispeech(data / "librispeech" / "valid")
    files, texts = list(transcripts), list(transcripts.values())
    if not (cache := work / "english_in_noise.npz").exists():
        outputs = Engine(model, open_backend("cpu")).log_probs(with_noise([wave]) for wave in read_clips(files))
        np.savez(cache, **{file.stem: np.concatenate(list(x)) for file, x in zip(files, outputs, strict=True)})
    passes = stored_output(data), dict(np.load(cache))
    fit = functools.cache(lambda noisy, row, text: scored(model, passes[noisy][files[row].stem], text))
    shares: dict[str, list[float]] = {"a held-out split": [], "a train split": []}
    for seed in range(DRAWS):
        damaged = damage(texts, seed)
        plain, noisy = ({row: fit(n, row, damaged.get(row, x)) for row, x in enumerate(texts)} for n in (0, 1))
        for own, again in zip(shares.values(), ({}, {NOISE: noisy}), strict=True):
            fits = Fits(model, texts, False, 0.02, None, plain, again)
            own.append(share_found(fits.most_suspect_first(plain), set(damaged)))
    for name, own in shares.items():
        print(
            f"English, as {name}: {statistics.fmean(own):.3f} of the top 8 over {DRAWS} draws; at least {min(own):.2f}"
        )
    return {f"English, as {name}, at least 0.95": statistics.fmean(own) >= 0.95 for name, own in shares.items()}


def damaged_german(corpus: Path, work: Path) -> tuple[Path, set[str]]:
    """Write manifests of short clips, with a tenth of train's labels damaged. Return them, and those clips' names."""
    lines = [line.split("|")[:2] for line in (corpus / "metadata.csv").read_text().splitlines()]
    lines = [x for x in lines if soundfile.info(corpus / f"{x[0]}.opus").duration < GERMAN_SECONDS]
    lines = random.Random(GERMAN_SEED).sample(lines, GERMAN_CLIPS + GERMAN_VALID)
    damaged = damage([text for _, text in lines[:GERMAN_CLIPS]], GERMAN_SEED)
    if not (manifests := work / "german_manifests").exists():
        for row, (name, text) in enumerate(lines):
            folder = work / "german" / ("train" if row < GERMAN_CLIPS else "valid")
            folder.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(corpus / f"{name}.opus", folder / f"{name}.opus")
            (folder / f"{name}.txt").write_text(damaged.get(row, text))
        speechpt("manifest", work / "german", "--dest", manifests, "--keep-doubtful")
    return manifests, {lines[row][0] for row in damaged}


def german(data: Path, work: Path) -> dict[str, bool]:
    manifests, damaged = damaged_german(data / "languages" / "german" / "train", work)
    run = work / "german_run"
    settings = [f"task.data={manifests}", f"model.w2v_path={PUBLISHED}", f"checkpoint.save_dir={run}"]
    speechpt("finetune", "--device=cpu", *settings, f"optimization.max_epoch={PASSES}")

    output = speechpt("review", run, "--data", manifests, "--device=cpu", "--json", "--dest", work / "german.html")
    clips = list(map(json.loads, output.splitlines()))
    assert EARLY in clips[-1]["losses"], "the run has kept no early checkpoint"
    for passes in ([PLAIN], [PLAIN, NOISE], [EARLY], [PLAIN, NOISE, EARLY]):  # the last is the command's score
        # A transcript with more letters than frames has one pass.
        scores = {Path(x["path"]).stem: statistics.fmean(x["losses"].get(y, x["score"]) for y in passes) for x in clips}
        ranked = sorted(scores, key=lambda clip: -scores[clip])
        share = share_found(ranked, damaged)
        bad, good = (statistics.median(scores[x] for x in group) for group in (damaged, scores.keys() - damaged))
        print(
            f"German, by {'+'.join(passes)}: {share:.2f} of the top {len(damaged)} are damaged. Those rank "
            f"{sorted(ranked.index(x) + 1 for x in damaged)}, at a median of {bad:.2f} bits; the others have {good:.2f}"
        )
    return {"German, at least 0.8 of the top tenth": share >= 0.8}


def large_page(data: Path, work: Path) -> Path:
    """Write a page of LibriSpeech's valid clips, repeated, from the published model's stored output for them."""
    model, outputs = open_model(PUBLISHED), stored_output(data)
    transcripts = librispeech(data / "librispeech" / "valid")
    by_file = {file: scored(model, outputs[file.stem], text) for file, text in transcripts.items()}
    files = random.Random(0).choices(list(transcripts), k=PAGE_CLIPS)
    texts = [transcripts[file] for file in files]
    manifest = read_manifest(locate(write_split(work / "large", "valid", files, texts)) / "valid.tsv")
    corpus = read_corpus(manifest, "valid")
    corpus = corpus._replace(clips=[x._replace(name=f"{row}/{x.name}") for row, x in enumerate(corpus.clips)])
    clips = dict(enumerate(map(by_file.__getitem__, files)))
    fits = Fits(model, texts, False, 0.02, 0, clips)
    content = describe(corpus, [fits], fits.most_suspect_first(clips), "large.html")
    with (page := work / "large.html").open("wb") as out:
        print(write_page(out, content, list(manifest.clips()), round(MEGABYTES * 1e6)))
    return page


def page(data: Path, work: Path) -> dict[str, bool]:
    from playwright.sync_api import sync_playwright

    file, seconds = large_page(data, work), []
    with sync_playwright() as playwright:
        program = os.environ.get("SPEECHPT_BROWSER") or shutil.which("chromium")
        browser = playwright.chromium.launch(executable_path=program, args=["--disable-gpu"])
        for _ in range(5):
            tab = browser.new_context().new_page()
            began = time.perf_counter()
            tab.goto(file.resolve().as_uri())
            tab.keyboard.press("Space")
            tab.wait_for_function("() => player.audio.currentTime > 0 && player.bars.length")
            seconds.append(time.perf_counter() - began)
            listed = tab.evaluate("data.clips.length")
            tab.context.close()
    megabytes = file.stat().st_size / 1e6
    print(f"A page of {listed:,} clips: {megabytes:.1f} MB; it draws and plays the first after {spread(seconds)} s")
    return {
        "A page for 10,000 clips is under 25 MB": megabytes < 25 and listed == PAGE_CLIPS,
        "It is usable in 2 s": statistics.median(seconds) <= 2,
    }


def paired(_data: Path, _work: Path) -> dict[str, bool]:
    """Simulate clips that differ in length and difficulty, and systems whose errors come in bursts."""
    rng, met = np.random.default_rng(1), {}

    def rate_of_findings(clips: int, worse: float, trials: int) -> float:
        found = 0
        for trial in range(trials):
            words, difficulty = rng.integers(3, 40, clips), rng.beta(2, 6, clips)
            errors = rng.poisson(words * difficulty * rng.gamma(4, 1 / 4, (2, clips)) * [[1], [worse]])
            found += paired_test(*(np.stack([x, words], 1) for x in errors), seed=trial).p_value <= LEVEL
        return found / trials

    for clips in (20, 77, 300):
        equal, unequal = rate_of_findings(clips, 1, TRIALS), rate_of_findings(clips, 1.2, DRAWS)
        print(
            f"{clips} clips: a difference in {equal:.1%} of {TRIALS:,} trials; with a fifth more errors, {unequal:.0%}"
        )
        met[f"Equal systems differ in 3.5% to 6.5% of trials, with {clips} clips"] = 0.035 <= equal <= 0.065
    return met


def main() -> int:
    parts = {part.__name__: part for part in (english, german, page, paired)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--work", type=Path, default=Path("runs/reviewing"))
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    return exit_status({name: x for part in args.parts for name, x in parts[part](args.data, args.work).items()})


if __name__ == "__main__":
    sys.exit(main())
