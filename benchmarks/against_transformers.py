"""Training through the command, against transformers: seconds of audio a second, and peak memory.

    python benchmarks/against_transformers.py [ROW ...] [--device cpu|cuda] [--speech DIR] [section.key=value ...]

    pretrain   Base. On a CPU, an update has 2 clips of 10 s; on a GPU, 40 of 15.6 s.
    continue   A model of 300M, with 32 clips of 15.6 s. For a GPU.
    finetune   On a CPU, Base with 4 clips an update; on a GPU, a model of 300M with 32. The convolutions are frozen.
    w2v_bert   Fine-tuning four full-width blocks, with 2 clips of 20 s and, as its recipe has, no masks. For a CPU.

`--speech` is a folder of transcribed recordings at 16 kHz; without it, speech is synthesised. Pretraining joins them
into clips of one length. In fine-tuning, transformers gets its Trainer's own grouping by length. Weights are random.

Both sides have the same audio in an update, the same masks and dropouts, and no LayerDrop. A CPU computes in fp32, and
a GPU in its 16 bits. transformers gets the fastest of several batch sizes, and on a GPU also runs under torch.compile.
Each side is a process, with the same threads and allocator. On a CPU, whose speed may drift, they take turns update by
update, and the other is paused. Memory is the process's peak on a CPU, and the allocator's on a GPU. The exit status
is 1 if a median misses its target.
"""

import argparse
import json
import os
import pickle
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
import torch
from support import RATE, Side, exit_status, read_clips, speechpt, spread
from transformers.trainer_pt_utils import get_length_grouped_indices

from speechpt.backend.choose import open_backend
from speechpt.checkpoint.format import Progress, Snapshot
from speechpt.checkpoint.run_folder import RunFolder
from speechpt.config.load import changed, load_config
from speechpt.config.schema import Config
from speechpt.data.manifest import read_manifest
from speechpt.interop.export import architecture_settings
from speechpt.tasks import make_task
from speechpt.util.paths import locate

HERE = Path(__file__).parent
AUDIO = (".flac", ".wav", ".opus")


class Row(NamedTuple):
    model: str  # the config of its architecture
    clips: int  # in an update
    micro_batches: int  # of ours, in an update
    samples: int  # in a clip, or 0 in fine-tuning
    peer_rows: tuple[int, ...]  # the batch sizes that transformers may choose from
    interval: int  # updates between two lines of the log.
    lines: int  # in a round, which has one ratio
    target: float
    memory: float = 1  # the most of transformers' peak


ROWS = {
    ("cpu", "pretrain"): Row("base", 2, 1, 160_000, (2, 1), 1, 1, 1.5),
    ("cpu", "finetune"): Row("base", 4, 1, 0, (4, 2), 1, 6, 1.4),  # one update from each of our buckets
    ("cpu", "w2v_bert"): Row("large", 2, 1, 320_000, (2, 1), 1, 1, 1.3, memory=0.7),
    ("cuda", "pretrain"): Row("base", 40, 8, 250_000, (40, 20, 10, 5), 6, 1, 2),
    ("cuda", "continue"): Row("large", 32, 8, 250_000, (32, 16, 8, 2), 4, 1, 2),
    ("cuda", "finetune"): Row("large", 32, 8, 0, (32, 16, 8, 2), 6, 1, 2),
}
UNTIMED = 2  # lines of the log
AGAINST_COMPILED = 1.3
H100_BASE = 6000  # seconds of audio a second
FINE_TUNING = """model.mask_prob=0.3 model.mask_channel_prob=0.1 model.mask_channel_length=64 model.dropout=0.1
model.attention_dropout=0.1"""
W2V_BERT = {
    "model._name": "wav2vec_ctc",
    "model.family": "w2v_bert",
    "model.encoder_layers": 4,
    "model.activation_fn": "swish",
    "task.normalize": False,
}
SAME = {  # their setting, and our key
    "hidden_dropout": "dropout",
    "conformer_conv_dropout": "dropout",
    "attention_dropout": "attention_dropout",
    "activation_dropout": "activation_dropout",
    "feat_proj_dropout": "dropout_input",
    "feat_quantizer_dropout": "dropout_features",
    "final_dropout": "final_dropout",
    "layerdrop": "encoder_layerdrop",
    "num_negatives": "num_negatives",
    "mask_time_prob": "mask_prob",
    "mask_time_length": "mask_length",
    "mask_feature_prob": "mask_channel_prob",
    "mask_feature_length": "mask_channel_length",
}


class Result(NamedTuple):
    speeds: list[float]  # seconds of audio a second, in each round; none if the batch did not fit
    gib: float


Entry = tuple[Side, Callable[[], tuple[list[float], float]]]  # and what gives its timed lines' audio, and its GPU's GiB


@dataclass
class Contest:
    name: str
    row: Row
    device: str
    work: Path
    overrides: list[str]

    def prepare(self, speech: Path) -> None:
        """Write the manifests, and the model that both `continue` and `finetune` start from."""
        row, data = self.row, self.work / "data"
        if row.samples:
            data.mkdir()
            waves = np.concatenate(read_clips(sorted(x for x in speech.rglob("*") if x.suffix in AUDIO)[:40]))
            for index, wave in enumerate(np.resize(waves, (2 * row.clips, row.samples))):
                soundfile.write(data / f"{index}.flac", wave, RATE)
            lines = (f"{index}.flac\t{row.samples}\n" for index in range(2 * row.clips))
            (data / "train.tsv").write_text(f"{data}\n{''.join(lines)}")
            (data / "train.wrd").write_text(f"{'SOME WORDS ' * 25}END\n" * 2 * row.clips)
        else:
            speechpt("manifest", speech, "--dest", data, "--split", "train")
        self.manifest = read_manifest(locate(data / "train.tsv"))
        self.precision = "fp32" if self.device == "cpu" else open_backend(self.device).fast_precision
        rows = row.clips // row.micro_batches
        self.settings = f"""task.data={data} dataset.max_tokens={rows * max(self.manifest.lengths)}
            dataset.batch_size={rows} optimization.micro_batches={row.micro_batches}
            common.log_interval={row.interval}
            model.encoder_layerdrop=0 common.precision={self.precision}
            dataset.disable_validation=true checkpoint.no_save=true""".split()
        self.settings += ["dataset.num_workers=0"] * (self.device == "cpu")  # so that one process has all the memory
        self.command, self.recipe = ("pretrain", self.name)
        if self.name in ("finetune", "w2v_bert"):
            self.command, self.recipe = "finetune", "auto"
        self.origin = None
        if self.name == "pretrain":
            self.recipe = row.model
            return
        self.origin = load_config(row.model, [x for x in self.overrides if x.startswith("model.")])
        if self.name == "w2v_bert":
            self.origin = changed(self.origin, W2V_BERT)
        task = make_task(self.origin)
        snapshot = Snapshot(self.origin, Progress(1), task.build_model().state_dict(), {}, task.vocabulary)
        folder = RunFolder(locate(self.work / "origin")).add(snapshot)
        if self.command == "finetune":
            own = FINE_TUNING.split() if self.name == "finetune" else ["model.mask_prob=0"]
            self.settings += [f"model.w2v_path={folder}", "optimization.auto_size=false", *own]
        else:
            self.settings += [f"checkpoint.finetune_from_model={folder}", "optimization.auto_size=false"]

    def ours(self, rounds: int, *more: str) -> Entry:
        run, updates = tempfile.mkdtemp(dir=self.work), self.row.interval * (UNTIMED + rounds * self.row.lines)
        flags = ["--device", self.device, "--config", self.recipe, f"checkpoint.save_dir={run}"]
        flags += [f"optimization.max_update={updates}", *self.settings, *self.overrides, *more]

        def audio_and_memory() -> tuple[list[float], float]:
            lines = [json.loads(line) for line in Path(run, "log.jsonl").read_text().splitlines()]
            allocated = lines[-1].get("gb_total", 0) - lines[-1].get("gb_free", 0)
            return np.diff([3600 * line["hours_seen"] for line in lines[UNTIMED - 1 :]]).tolist(), allocated

        return Side("-m", "speechpt", self.command, *flags), audio_and_memory

    def theirs(self, rounds: int, rows: int, compiled: bool = False) -> Entry:
        config: Config = load_config(self.recipe, self.settings + self.overrides, self.command, self.origin)
        updates = self._updates(rounds)
        same = {name: getattr(config.model, key) for name, key in SAME.items() if hasattr(config.model, key)}
        job = {
            "settings": architecture_settings(config) | same | {"vocab_size": 32, "ctc_zero_infinity": True},
            "labelled": self.command == "finetune",
            "updates": updates,
            "interval": self.row.interval,
            "rows": rows,
            "compile": compiled,
            "device": self.device,
            "dtype": {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}[self.precision],
            "weight_decay": config.optimizer.weight_decay,
            "clip_norm": config.optimization.clip_norm,
        }
        (file := Path(tempfile.mkdtemp(dir=self.work), "job.pickle")).write_bytes(pickle.dumps(job))
        side, seconds = Side(HERE / "peer.py", file), [sum(clip[1] for clip in clips) / RATE for clips in updates]
        audio = np.reshape(seconds, (-1, self.row.interval)).sum(1)[UNTIMED:].tolist()
        return side, lambda: (audio, int(side.last_line.partition("|")[2] or 0) / 2**30)

    def _updates(self, rounds: int) -> list[list[tuple[str, int, list[int]]]]:
        """Return transformers' updates: the longest, then others from evenly over one pass of its grouped batches."""
        row, lengths = self.row, self.manifest.lengths.tolist()
        texts = (self.work / "data/train.wrd").read_text().splitlines()
        order = get_length_grouped_indices(lengths, row.clips, generator=torch.Generator().manual_seed(0))
        batches = [order[first : first + row.clips] for first in range(0, len(order) - row.clips + 1, row.clips)]
        by_length = sorted(batches, key=lambda batch: -sum(lengths[index] for index in batch))
        untimed, timed = row.interval * UNTIMED, row.interval * row.lines
        chosen = [by_length[len(batches) * n // untimed] for n in range(untimed)]
        for shift in np.arange(1, rounds + 1) / (rounds + 1):
            chosen += [by_length[int(len(batches) * (n + shift) / timed)] for n in range(timed)]
        return [
            [(self.manifest.clip(i).file, lengths[i], [1 + ord(x) % 31 for x in texts[i]]) for i in batch]
            for batch in chosen
        ]

    def race(self, rounds: int, *entries: Entry) -> list[Result]:
        lines = UNTIMED + rounds * self.row.lines
        for sides in [[x for x, _ in entries]] if self.device == "cpu" else [[x] for x, _ in entries]:
            with ExitStack() as stack:
                for side in [stack.enter_context(closing(side)) for side in sides] * lines:
                    side.run_to_next_line()
        results = []
        for side, audio_and_memory in entries:
            audio, allocated = audio_and_memory()
            speeds = []
            if len(side.seconds) == lines:
                speeds = (
                    np.reshape(audio, (rounds, -1)).sum(1) / np.reshape(side.seconds[UNTIMED:], (rounds, -1)).sum(1)
                ).tolist()
            results.append(Result(speeds, side.gib if self.device == "cpu" else allocated))
        return results

    def run(self, rounds: int) -> dict[str, bool]:
        tried: dict[int, float] = {}
        for first in range(0, len(self.row.peer_rows), 2):  # the two largest sizes, unless neither fits
            if not any(tried.values()):
                sizes = self.row.peer_rows[first : first + 2]
                results = self.race(1, *(self.theirs(1, rows) for rows in sizes))
                tried |= {rows: round(sum(result.speeds), 2) for rows, result in zip(sizes, results, strict=True)}
        rows = max(tried, key=tried.__getitem__)
        print(f"{self.name}: transformers takes batches of {rows}; its speed by size: {tried}")
        entries = {"speechpt": self.ours(rounds), "transformers": self.theirs(rounds, rows)}
        if self.device == "cuda":
            entries["compiled transformers"] = self.theirs(rounds, rows, compiled=True)
        if self.device == "cuda" and self.name == "pretrain":  # a run this short does not compile by itself
            entries["compiled speechpt"] = self.ours(rounds, "common.compile=true")
        results = dict(zip(entries, self.race(rounds, *entries.values()), strict=True))
        for name, (speeds, gib) in results.items():
            print(f"{self.name}, {name}: {spread(speeds or [0])} s of audio a second, {gib:.2f} GiB")

        ours, targets = results.get("compiled speechpt", results["speechpt"]), {}
        for name, target in (("transformers", self.row.target), ("compiled transformers", AGAINST_COMPILED)):
            if name in results and results[name].speeds:
                ratios = np.divide(ours.speeds, results[name].speeds).tolist()
                targets[f"{self.name}: {spread(ratios)} times {name}, of {target}"] = (
                    statistics.median(ratios) >= target
                )
        peak = results["transformers"].gib
        targets[f"{self.name}: a peak of {ours.gib:.2f} GiB, against {peak:.2f}"] = ours.gib <= self.row.memory * peak
        if "compiled speechpt" in results and "H100" in torch.cuda.get_device_name():
            targets[f"{self.name}: {H100_BASE:,} s of audio a second"] = statistics.median(ours.speeds) >= H100_BASE
        return targets


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*", metavar="ROW or section.key=value")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--speech", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_intermixed_args()
    known = [name for device, name in ROWS if device == args.device]
    names = [word for word in args.words if "=" not in word] or known
    if unknown := set(names) - set(known):
        parser.error(f"--device {args.device} has the rows {', '.join(known)}, and not {', '.join(unknown)}")

    os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = str(torch.get_num_threads())
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # speechpt would set this for itself alone
    print(f"Both sides: {torch.get_num_threads()} threads, THP_MEM_ALLOC_ENABLE={os.environ['THP_MEM_ALLOC_ENABLE']}")
    targets = {}
    with tempfile.TemporaryDirectory(prefix="speechpt_") as scratch:
        speech = args.speech or Path(scratch, "speech")
        if not args.speech:
            subprocess.run([sys.executable, HERE.parent / "scripts/synthesise_corpus.py", speech], check=True)
        for name in names:
            (work := Path(scratch, name)).mkdir()
            contest = Contest(name, ROWS[args.device, name], args.device, work, [x for x in args.words if "=" in x])
            contest.prepare(speech.resolve())
            targets |= contest.run(args.rounds)
    return exit_status(targets)


if __name__ == "__main__":
    sys.exit(main())
