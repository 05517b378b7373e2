"""How well `speechpt align` places lines of damaged texts, beside torchaudio's `forced_align` and ctc-segmentation.

    python benchmarks/aligning.py DATA FOLDER [--only lines|hours] [--tuning] [--alone]

DATA is the reference data, and FOLDER keeps the model's output between calls. The peers are installed by hand:
`pip install --no-deps torchaudio==2.9.0 ctc-segmentation==1.7.5`. `--alone` leaves out their slow searches.
The exit status is 1 if a target is missed.

The true times of a line and of its words are those of `forced_align` on its own clip with its right text. The search's
constants were chosen on what `--tuning` runs: 150 German train clips joined with seed 0, with their texts, and with the
model's own transcripts as a text that it fits perfectly. All other rows have valid clips and other seeds. The one
exception is the blank's penalty, which was chosen on the noisy English recording, with other damage than is reported.
"""

import argparse
import csv
import pickle
import string
import sys
import tempfile
import warnings
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import numpy as np
from aligning_data import Line, Recording, corpus, damaged, joined, log_probs
from support import PUBLISHED, exit_status, measured

from speechpt.errors import UserError
from speechpt.inference.aligning.clips import clips_of
from speechpt.inference.aligning.frames import KEPT, Frames
from speechpt.inference.aligning.lines import Aligned, align
from speechpt.inference.aligning.script import UNKNOWN, script_of
from speechpt.text.decoding import greedy, text_of
from speechpt.text.orthography import Orthography
from speechpt.text.vocabulary import Vocabulary

FRAME = 0.02  # seconds
PLACED = 0.5  # seconds that each end of a line may be off
SEEDS = (1, 2, 3)  # of the damage
DAMAGES = {
    "a right text": {},
    "15% of lines missing": {"missing": 0.15},
    "20 unspoken lines in a row": {"run": 20},
    "all damages": {"missing": 0.15, "added": 0.15, "run": 20, "wrong": 0.1},
}
# The language, the noise in dB, and for each damage the least percentage of lines placed.
ROWS = [
    ("english", None, dict(zip(DAMAGES, (99, 99, 99, 95), strict=True))),
    ("english", 8, {"all damages": 90}),
    ("dutch", None, {"a right text": 95, "all damages": 80}),
    ("german", None, {"a right text": 95, "all damages": 80}),
]


def frames_of(scores: np.ndarray) -> Frames:
    ids = np.argsort(-scores, axis=1)[:, :KEPT]
    return Frames.of(np.stack([ids, np.take_along_axis(scores, ids, 1)], axis=1))


def ours(frames: Frames, texts: list[str], vocabulary: Vocabulary) -> list[Aligned]:
    with suppress(UserError):  # a refusal places nothing
        return align(frames, script_of(texts, vocabulary, Orthography()), vocabulary, FRAME)
    return []


def our_spans(aligned: list[Aligned], lines: int) -> np.ndarray:
    spans = np.full((lines, 2), np.nan)
    for line in aligned:
        if line.number and line.span:
            spans[line.number - 1] = np.fmin(spans[line.number - 1, 0], line.span[0]), line.span[1]
    return spans


def spelled(texts: list[str], vocabulary: Vocabulary) -> list[list[tuple[str, list[int]]]]:
    """Return each line's words with their symbols. The peers get the same romanised text as we do."""
    lines = [[] for _ in texts]
    for passage in script_of(texts, vocabulary, Orthography()).passages:
        words = ((word.said, [x for x in word.symbols if x != UNKNOWN]) for word in passage.words)
        lines[passage.line - 1] += (word for word in words if word[1])
    return lines


def with_word_ends(words: list[tuple[str, list[int]]], vocabulary: Vocabulary) -> list[int]:
    return [x for _, symbols in words for x in (*symbols, vocabulary.ids["|"])][:-1]


def forced_align(scores: np.ndarray, tokens: list[int]) -> np.ndarray:
    """Return [tokens, 2] frames."""
    import torch
    import torchaudio.functional as F

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        path = F.forced_align(torch.from_numpy(scores)[None], torch.tensor([tokens]))[0][0].numpy()
    edges = np.flatnonzero(np.diff(path, prepend=-1, append=-1))
    return np.stack([edges[:-1], edges[1:]], axis=1)[path[edges[:-1]] != 0]


def by_torchaudio(scores: np.ndarray, lines: list[list[int]], star: bool) -> np.ndarray:
    """With `star`, a symbol of log-probability 0 stands between the lines, as in MMS. Otherwise a word's end does."""
    between = scores.shape[1] if star else 4
    spans = forced_align(np.pad(scores, ((0, 0), (0, 1))), [between, *(x for line in lines for x in (*line, between))])
    ends = np.cumsum([len(line) + 1 for line in lines])
    return np.stack([spans[ends - list(map(len, lines)), 0], spans[ends - 1, 1]], axis=1)


def by_ctc_segmentation(scores: np.ndarray, lines: list[list[int]], free_blank: bool) -> np.ndarray:
    """Return the frames of each line's first and last letter, without the padding that it would add."""
    import ctc_segmentation as peer

    config = peer.CtcSegmentationParameters(char_list=list(map(str, range(scores.shape[1]))), index_duration=1.0)
    config.blank_transition_cost_zero = free_blank
    truth, begins = peer.prepare_token_list(config, [np.array(line) for line in lines])
    with suppress(IndexError, AssertionError):  # its window was too small
        times, begins = peer.ctc_segmentation(config, scores, truth)[0], np.array(begins)
        return np.stack([times[begins[:-1] + 1], times[begins[1:] - 1] + 1], axis=1)
    return np.full((len(lines), 2), np.nan)


def true_words(recording: Recording, scores: np.ndarray, vocabulary: Vocabulary) -> list[list[tuple[str, int, int]]]:
    """Return each clip's words with their frames."""
    clips = []
    for words, span in zip(spelled(recording.texts, vocabulary), recording.spans, strict=True):
        first, end = (span / FRAME).round().astype(int)
        tokens = first + forced_align(scores[first:end], with_word_ends(words, vocabulary))
        ends = np.cumsum([len(symbols) + 1 for _, symbols in words]) - 1
        clips.append([(x, tokens[n - len(y), 0], tokens[n - 1, 1]) for (x, y), n in zip(words, ends, strict=True)])
    return clips


def placed(spans: np.ndarray, lines: list[Line], truth: np.ndarray) -> list[bool]:
    spoken = ((span, line.clip) for span, line in zip(spans, lines, strict=True) if line.clip is not None)
    return [bool(np.abs(span - truth[clip]).max() * FRAME <= PLACED) for span, clip in spoken]


def judged_clips(aligned: list[Aligned], words: list[tuple[str, int, int]], frames: int) -> list[tuple[bool, bool]]:
    """Return for each clip whether it is cut right, and whether its label is also just what is said in it."""
    verdicts = []
    for clip in clips_of(aligned, FRAME, frames * FRAME):
        inside = [x for x in words if x[2] * FRAME > clip.start and x[1] * FRAME < clip.end]
        is_whole = all(clip.start <= start * FRAME and end * FRAME <= clip.end for _, start, end in inside)
        label = [word for word in clip.text.split() if any(map(str.isalpha, word))]
        is_cut_right = is_whole and len(inside) == len(label)
        verdicts.append((is_cut_right, is_cut_right and [x[0] for x in inside] == label))
    return verdicts


def word_errors(aligned: list[Aligned], recording: Recording, file: Path) -> np.ndarray:
    """Return [words, 2]: the seconds by which each start and end is off, in the lines that have the table's words."""
    table = defaultdict(list)
    for row in csv.DictReader(file.read_text("utf-8").splitlines(), delimiter="\t"):
        table[row["id"]].append((float(row["start"]), float(row["end"])))
    errors = []
    for line in (line for line in aligned if line.number):
        times = table[recording.names[line.number - 1]]
        if len(times) == len(line.words):
            errors += list(np.array([x[1:3] for x in line.words]) * FRAME - recording.spans[line.number - 1, 0] - times)
    return np.abs(errors)


def measure_row(
    name: str, recording: Recording, scores: np.ndarray, others: list[str], damage: str, seeds: tuple[int, ...]
) -> tuple[list[float], np.ndarray]:
    """Print and return the percentages of lines placed by us and by each peer at its better setting, and the clips."""
    vocabulary, frames = published_vocabulary(), frames_of(scores)
    words = true_words(recording, scores, vocabulary)
    truth = np.array([(clip[0][1], clip[-1][2]) for clip in words])
    found, clips, unspoken = defaultdict(list), [], []
    for seed in seeds if DAMAGES[damage] else seeds[:1]:
        lines = damaged(recording.texts, others, seed, **DAMAGES[damage])
        texts = [line.text for line in lines]
        aligned = ours(frames, texts, vocabulary)
        found["ours"] += placed(spans := our_spans(aligned, len(lines)), lines, truth)
        unspoken += [np.isnan(span[0]) for span, line in zip(spans, lines, strict=True) if line.clip is None]
        clips += judged_clips(aligned, [word for clip in words for word in clip], len(scores))
        tokens = [with_word_ends(line, vocabulary) for line in spelled(texts, vocabulary)]
        for peer in () if "--alone" in sys.argv else (by_torchaudio, by_ctc_segmentation):
            for setting in (False, True):
                found[peer, setting] += placed(peer(scores, tokens, setting), lines, truth)
    shares = defaultdict(lambda: np.nan, {key: 100 * np.mean(x) for key, x in found.items()})
    result = [shares["ours"], *(max(shares[x, False], shares[x, True]) for x in (by_torchaudio, by_ctc_segmentation))]
    cut, exact = np.sum(clips, axis=0) if clips else (0, 0)
    print(
        f"{name}, {damage}: of {len(found['ours'])} lines, we place {result[0]:.1f}%, torchaudio {result[1]:.1f}%, and "
        f"ctc-segmentation {result[2]:.1f}%. We skip {sum(unspoken)} of {len(unspoken)} unspoken lines. Of "
        f"{len(clips)} clips, {cut} are cut right, and {exact} have just their label's speech.",
        flush=True,
    )
    return result, np.array(clips, bool).reshape(-1, 2)


def measure_lines(data: Path, folder: Path) -> dict[str, bool]:
    targets, clips = {}, defaultdict(list)
    for language, snr, wanted in ROWS:
        recording = joined(corpus(data, language, "valid"), 1, snr)
        scores = log_probs(recording.wave, folder / f"{language}_valid_1_{snr}.npy")
        others = list(corpus(data, language, "train").values())
        name = language.title() + (f" at {snr} dB" if snr else "")
        for damage, least in wanted.items():
            (own, *peers), verdicts = measure_row(name, recording, scores, others, damage, SEEDS)
            is_ahead = not own <= max(peers) or damage != "all damages"
            targets[f"{name}, {damage}: {least}% placed"] = own >= least and is_ahead
            clips[name] += verdicts[:, 1].tolist() if damage == "all damages" else []
        if language == "dutch":
            aligned = ours(frames_of(scores), recording.texts, published_vocabulary())
            errors = 1000 * word_errors(aligned, recording, data / "languages/dutch_valid_word_times.tsv")
            start, end, both = *np.median(errors, axis=0), np.median(errors)
            print(
                f"{len(errors)} Dutch words: a median error of {both:.0f} ms; starts {start:.0f}, and ends {end:.0f}."
            )
            targets["word times within 50 ms"] = both <= 50
    return targets | {
        f"{name}, all damages: 97% of clips exact": np.mean(x or [0]) >= 0.97 for name, x in clips.items()
    }


def measure_hours(data: Path, folder: Path) -> dict[str, bool]:
    """Repeat the English recording for three hours, each time with the letters swapped, so that no text recurs."""
    vocabulary, recording = published_vocabulary(), joined(corpus(data, "english", "valid"), 1)
    scores = log_probs(recording.wave, folder / "english_valid_1_None.npy")
    truth = np.array([(clip[0][1], clip[-1][2]) for clip in true_words(recording, scores, vocabulary)])
    others, rng = list(corpus(data, "english", "train").values()), np.random.default_rng(1)
    letters = [vocabulary.ids[x] for x in string.ascii_uppercase]
    parts, lines, times = [], [], []
    for number in range(int(np.ceil(3 * 3600 / FRAME / len(scores)))):
        swapped = rng.permutation(letters)
        parts.append(scores.copy())
        parts[-1][:, swapped] = scores[:, letters]
        table = str.maketrans(string.ascii_uppercase, "".join(vocabulary.symbols[x] for x in swapped))
        for text, clip, _ in damaged(recording.texts, others, number + 1, **DAMAGES["all damages"]):
            lines.append(Line(text.translate(table), None if clip is None else clip + number * len(truth)))
        times.append(truth + number * len(scores))
    with tempfile.TemporaryDirectory() as scratch:
        job = Path(scratch, "job")
        job.write_bytes(pickle.dumps((np.concatenate(parts), [line.text for line in lines], vocabulary)))
        seconds, peak, _ = measured(__file__, data, job, "--only", "search")
        share = 100 * np.mean(placed(pickle.loads(job.read_bytes()), lines, np.concatenate(times)))
    hours = len(parts) * len(scores) * FRAME / 3600
    print(f"{hours:.1f} hours with all damages: {seconds:.0f} s and {peak:.2f} GiB, with {share:.1f}% of lines placed.")
    return {"three hours in 2 minutes and 1 GiB": seconds < 120 and peak < 1}


def published_vocabulary() -> Vocabulary:
    from speechpt.tasks import open_model

    return open_model(PUBLISHED).require_vocabulary()


def tuning(data: Path, folder: Path) -> None:
    clips = list(corpus(data, "german", "train").items())
    recording, others = joined(dict(clips[:150]), 0), [text for _, text in clips[150:]]
    scores, vocabulary = log_probs(recording.wave, folder / "german_train_0_None.npy"), published_vocabulary()
    heard = [text_of(greedy([scores[a:b]], vocabulary)) for a, b in (recording.spans / FRAME).round().astype(int)]
    for name, texts in (("German", recording.texts), ("The model's own text", heard)):
        measure_row(name, recording._replace(texts=texts), scores, others, "all damages", (0, 100, 200, 300))


def main() -> int:
    parser = argparse.ArgumentParser(usage=__doc__.replace("%", "%%"))
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", choices=("lines", "hours", "search"))
    parser.add_argument("--tuning", action="store_true")
    parser.add_argument("--alone", action="store_true")
    args = parser.parse_args()
    if args.only == "search":  # the process that `measure_hours` measures
        scores, texts, vocabulary = pickle.loads(args.folder.read_bytes())
        frames = Frames.joined(map(frames_of, np.array_split(scores, 100)))
        args.folder.write_bytes(pickle.dumps(our_spans(ours(frames, texts, vocabulary), len(texts))))
        return 0
    args.folder.mkdir(parents=True, exist_ok=True)
    if args.tuning:
        tuning(args.data, args.folder)
        return 0
    targets = {} if args.only == "hours" else measure_lines(args.data, args.folder)
    return exit_status(targets | ({} if args.only == "lines" else measure_hours(args.data, args.folder)))


if __name__ == "__main__":
    sys.exit(main())
