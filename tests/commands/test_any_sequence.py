"""Random sequences of commands, edits and kills over one corpus never train on held-out audio or lose an edit."""

import itertools
import os
import random
import shutil
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import soundfile

from speechpt.audio.reading import read
from speechpt.tasks import make_task
from speechpt.train.run import _open_corpora
from tests.support import SHRUNK, command, contents, listed, sentence, tiny, write_eaf

UTTERANCES = 3  # in a recording, of a second each
STEPS = 30

pytestmark = [
    pytest.mark.skipif(not hasattr(os, "fork"), reason="the kills need fork"),
    pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning"),
]


def utterances_in(clip):
    """Every second sample is the number of its utterance, so a clip says what it holds wherever it is kept."""
    numbers, times = np.unique((read(clip) * 32768).round().astype(int), return_counts=True)
    return set(numbers[times > 2400].tolist())


class Lab:
    def __init__(self, seed, model):
        self.rng = random.Random(seed)
        self.model = model
        self.numbers = itertools.count(1)
        self.sides = defaultdict(set)  # that each utterance has ever had in `people`
        self.edits = []
        self.checked = 0
        Path("audio").mkdir()
        for _ in range(5):
            self.record()

    # What people do

    def record(self):
        number = next(self.numbers)
        wave = np.random.default_rng(number).integers(-9000, -1, UTTERANCES * 16000, np.int16)
        wave[::2] = np.repeat(10 * number + np.arange(UTTERANCES), 8000)
        soundfile.write(file := Path(f"audio/{number}.wav"), wave, 16000)
        self.annotate(file)

    def annotate(self, file=None):
        file = file or self.recording()
        shifts = [self.rng.choice([0, 0.02, 0.06]) for _ in range(UTTERANCES)]
        words = [(n + x, n + 0.95, sentence(next(self.numbers))) for n, x in enumerate(shifts)]
        write_eaf(file.with_suffix(".eaf"), {"tx": words})

    def copy(self):
        file, name = self.recording(), f"copy{next(self.numbers)}"
        for suffix in (".wav", ".eaf"):
            shutil.copy(file.with_suffix(suffix), f"audio/{name}{suffix}")

    def rename(self):
        file, name = self.recording(), f"take{next(self.numbers)}"
        for suffix in (".wav", ".eaf"):
            file.with_suffix(suffix).rename(f"audio/{name}{suffix}")

    def edit(self):
        files = [x for pattern in ("*/*.wrd", "out/*.txt", "*.csv", "*.arpa") for x in sorted(Path().glob(pattern))]
        if files:
            file = self.rng.choice(files)
            self.edits.append(mark := f" {sentence(next(self.numbers)).replace(' ', '')}".encode())
            file.write_bytes(file.read_bytes().rstrip(b"\r\n") + mark + b"\n")

    def recording(self):
        return self.rng.choice(sorted(Path("audio").glob("*.wav")))

    # What they run

    def any_command(self):
        rng = self.rng
        pack = rng.choice([[], ["--pack"]])
        share = rng.choice([[], ["--valid-percent", "0.1"], ["--valid-percent", "0.3", "--test-percent", "0.1"]])
        return rng.choice(
            [
                *[["manifest", "audio", "people", *pack, *share]] * 4,
                ["manifest", "audio", "all", "--split", "train", *pack, *rng.choice([[], ["--segment"]])],
                ["label", self.model, "--data", "all", "--dest", "by_model", "--keep", rng.choice([0.7, 1])],
                ["transcribe", self.model, "audio", "--dest", "out", "--precision", rng.choice(["fp32", "bf16"])],
                ["evaluate", self.model, "--data", "people", "--errors", "errors.csv"],
                ["lm", "people", "--dest", "lm.arpa", "--order", rng.choice([2, 3])],
            ]
        )

    def run(self):
        assert command(*(words := self.any_command())) in (0, 2), words

    def kill(self):
        """End a command with no clean-up at one of its changes to the disk, look, and perhaps run it again."""
        words, changes = self.any_command(), iter(range(self.rng.randrange(14)))
        if not (child := os.fork()):
            for name in ("rename", "replace", "unlink", "fsync"):
                real = getattr(os, name)
                setattr(os, name, lambda *x, real=real, **y: os._exit(9) if next(changes, -1) < 0 else real(*x, **y))
            try:
                command(*words)
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        self.check()
        if self.rng.random() < 0.5 and command(*words) == 0:
            folder = Path(next((x for x in ("by_model", "out") if x in words), words[2] if "audio" in words else "."))
            assert not [name for name in os.listdir(folder) if "partial" in name or "lock" in name], words

    # What must hold

    def check(self):
        everything = b"".join(contents(".").values())
        assert not [mark for mark in self.edits if mark not in everything]
        held_out = set()
        for side in ("train", "valid", "test"):
            if Path(f"people/{side}.tsv").exists():
                for clip in filter(is_there, listed(side, "people")):
                    for utterance in utterances_in(clip):
                        self.sides[utterance].add(side)
                        held_out |= {utterance} if side != "train" else set()
                if Path(f"people/{side}.wrd").exists():
                    assert len(Path(f"people/{side}.wrd").read_text().splitlines()) == len(listed(side, "people"))
        assert all(len(sides) == 1 for sides in self.sides.values())
        folders = [x for x in ("people", "all", "by_model") if Path(x, "train.tsv").exists()]
        if held_out and "people" in folders:
            for clip in filter(is_there, self.trained_clips(folders)):
                assert not utterances_in(clip) & held_out, clip
            self.checked += len(folders) > 1

    def trained_clips(self, folders):
        from speechpt.errors import UserError

        config = tiny(*SHRUNK, "dataset.disable_validation=true", data=f"[{','.join(folders)}]")
        try:
            corpus = _open_corpora(make_task(config), compiles_shapes=False)["train"]
        except UserError:  # such as a corpus whose files have all been renamed
            return []
        return [corpus.manifest.clip(row) for bucket in corpus.buckets for row in bucket.clips]


def is_there(clip):
    return os.path.exists(clip.file)


@pytest.mark.parametrize("seed", range(4))
def test_no_held_out_audio_is_trained_on_and_no_edit_is_lost(seed, recogniser, monkeypatch):
    for module in ("prepare.survey", "prepare.shards", "inference.inputs"):  # no workers, which a fork would lose
        monkeypatch.setattr(f"speechpt.{module}.in_parallel", lambda work, jobs, *_: map(work, jobs))
    lab = Lab(seed, recogniser)
    assert command("manifest", "audio", "people") == command("manifest", "audio", "all", "--split", "train") == 0
    actions = [lab.record, lab.annotate, lab.copy, lab.rename, *[lab.edit] * 2, *[lab.run] * 5, *[lab.kill] * 3]
    for _ in range(STEPS):
        lab.rng.choice(actions)()
        lab.check()
    assert lab.checked >= STEPS / 3
