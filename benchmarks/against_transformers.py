"""Training through the command, against transformers: seconds of audio a second, and peak memory.

    python benchmarks/against_transformers.py [ROW ...] [--device cpu|cuda] [--speech DIR] [section.key=value ...]

    pretrain   Base. On a CPU, an update has 2 clips of 10 s; on a GPU, 40 of 15.6 s.
    continue   A model of 300M, with 32 clips of 15.6 s. For a GPU.
    finetune   On a CPU, Base with 4 clips an update; on a GPU, a model of 300M with 32. The convolutions are frozen.

`--speech` is a folder of transcribed recordings at 16 kHz; without it, speech is synthesised. Pretraining joins them
into clips of one length. In fine-tuning, transformers gets its Trainer's own grouping by length. Weights are random.

Both sides have the same audio in an update, the same masks and dropouts, and no LayerDrop. A CPU computes in fp32, and
a GPU in its 16 bits. transformers gets the fastest of several batch sizes, and on a GPU also runs under torch.compile.
The sides take turns, each time in a new process with the same threads and allocator. Memory is the process's peak on a
CPU, and the allocator's on a GPU. The exit status is 1 if a median misses its target.
"""

import argparse
import json
import os
import pickle
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
import torch
from support import RATE, exit_status, measured, read_clips, speechpt, spread
from transformers.trainer_pt_utils import get_length_grouped_indices

from speechpt.backend.choose import open_backend
from speechpt.checkpoint.format import Progress, Snapshot
from speechpt.checkpoint.run_folder import RunFolder
from speechpt.config.load import load_config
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
    untimed: int  # updates
    timed: int
    target: float


ROWS = {
    ("cpu", "pretrain"): Row("base", 2, 1, 160_000, (2, 1), 1, 2, 1.5),
    ("cpu", "finetune"): Row("base", 4, 1, 0, (4, 2), 1, 6, 1.4),
    ("cuda", "pretrain"): Row("base", 40, 8, 250_000, (40, 20, 10, 5), 6, 30, 2),
    ("cuda", "continue"): Row("large", 32, 8, 250_000, (32, 16, 8, 2), 6, 12, 2),
    ("cuda", "finetune"): Row("large", 32, 8, 0, (32, 16, 8, 2), 6, 24, 2),
}
AGAINST_COMPILED = 1.3
H100_BASE = 6000  # seconds of audio a second
FINE_TUNING = """optimization.auto_size=false model.freeze_finetune_updates=0 model.mask_prob=0.3
model.mask_channel_prob=0.1 model.mask_channel_length=64 model.dropout=0.1 model.attention_dropout=0.1"""
SAME = {  # their setting, and our key
    "hidden_dropout": "dropout",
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
    speed: float  # seconds of audio a second
    gib: float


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
        else:
            speechpt("manifest", speech, "--dest", data, "--split", "train")
        self.manifest = read_manifest(locate(data / "train.tsv"))
        self.precision = "fp32" if self.device == "cpu" else open_backend(self.device).fast_precision
        rows = row.clips // row.micro_batches
        self.settings = f"""task.data={data} dataset.max_tokens={rows * max(self.manifest.lengths)}
            dataset.batch_size={rows} optimization.micro_batches={row.micro_batches}
            optimization.max_update={row.untimed + row.timed} common.log_interval={row.untimed}
            model.encoder_layerdrop=0 common.precision={self.precision}
            dataset.disable_validation=true checkpoint.no_save=true""".split()
        self.settings += ["dataset.num_workers=0"] * (self.device == "cpu")  # so that one process has all the memory
        self.command, self.recipe = ("finetune", "auto") if self.name == "finetune" else ("pretrain", self.name)
        self.origin = None
        if self.name == "pretrain":
            self.recipe = row.model
            return
        self.origin = load_config(row.model, [x for x in self.overrides if x.startswith("model.")])
        weights = make_task(self.origin).build_model().state_dict()
        folder = RunFolder(locate(self.work / "origin")).add(Snapshot(self.origin, Progress(1), weights, {}, None))
        if self.name == "finetune":
            self.settings += [f"model.w2v_path={folder}", *FINE_TUNING.split()]
        else:
            self.settings += [f"checkpoint.finetune_from_model={folder}", "optimization.auto_size=false"]

    def ours(self, *more: str) -> Result:
        run = tempfile.mkdtemp(dir=self.work)
        flags = ["--device", self.device, "--config", self.recipe, f"checkpoint.save_dir={run}"]
        _, gib, _ = measured("-m", "speechpt", self.command, *flags, *self.settings, *self.overrides, *more)
        lines = [json.loads(line) for line in Path(run, "log.jsonl").read_text().splitlines()][1:]
        speed = sum(x["audio_per_s"] * x["train_wall"] for x in lines) / sum(x["train_wall"] for x in lines)
        return Result(speed, gib if self.device == "cpu" else lines[-1]["gb_total"] - lines[-1]["gb_free"])

    def theirs(self, rows: int, compiled: bool = False) -> Result:
        """The speed is 0 if the batch does not fit."""
        config: Config = load_config(self.recipe, self.settings + self.overrides, self.command, self.origin)
        same = {name: getattr(config.model, key) for name, key in SAME.items() if hasattr(config.model, key)}
        job = {
            "settings": architecture_settings(config) | same | {"vocab_size": 32, "ctc_zero_infinity": True},
            "labelled": self.name == "finetune",
            "updates": self._updates(),
            "untimed": self.row.untimed,
            "rows": rows,
            "compile": compiled,
            "device": self.device,
            "dtype": {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}[self.precision],
            "weight_decay": config.optimizer.weight_decay,
            "clip_norm": config.optimization.clip_norm,
        }
        (self.work / "job.pickle").write_bytes(pickle.dumps(job))
        _, gib, _ = measured(HERE / "peer.py", self.work / "job.pickle")
        speed, allocated = json.loads((self.work / "job.json").read_text())
        return Result(speed, gib if self.device == "cpu" else allocated)

    def _updates(self) -> list[list[tuple[str, int, list[int]]]]:
        """Return transformers' updates: the longest, then others from evenly over one pass of its grouped batches."""
        row, lengths = self.row, self.manifest.lengths.tolist()
        texts = [""] * len(lengths) if row.samples else (self.work / "data/train.wrd").read_text().splitlines()
        order = get_length_grouped_indices(lengths, row.clips, generator=torch.Generator().manual_seed(0))
        batches = [order[first : first + row.clips] for first in range(0, len(order) - row.clips + 1, row.clips)]
        by_length = sorted(batches, key=lambda batch: -sum(lengths[index] for index in batch))
        chosen = [by_length[len(batches) * n // row.untimed] for n in range(row.untimed)]
        chosen += [by_length[int(len(batches) * (n + 0.5) / row.timed)] for n in range(row.timed)]
        return [
            [(self.manifest.clip(i).file, lengths[i], [1 + ord(x) % 31 for x in texts[i]]) for i in batch]
            for batch in chosen
        ]

    def run(self, turns: int) -> dict[str, bool]:
        tried: dict[int, Result] = {}
        for rows in self.row.peer_rows:  # the two largest that fit
            if len(tried) < 2 and (result := self.theirs(rows)).speed:
                tried[rows] = result
        rows = max(tried, key=lambda rows: tried[rows].speed)
        print(
            f"{self.name}: transformers takes batches of {rows}: { ({n: round(x.speed, 2) for n, x in tried.items()}) }"
        )
        ours, peers = [], {"transformers": [], **({"compiled transformers": []} if self.device == "cuda" else {})}
        for turn in range(turns):
            ours.append(self.ours())
            for name, results in peers.items():
                is_eager = name == "transformers"
                results.append(tried[rows] if is_eager and not turn else self.theirs(rows, not is_eager))
            sides = {"speechpt": ours, **peers}
            print("; ".join(f"{name} {x[-1].speed:,.2f} s/s, {x[-1].gib:.2f} GiB" for name, x in sides.items()))
        targets = {}
        for (name, results), target in zip(peers.items(), (self.row.target, AGAINST_COMPILED), strict=False):
            ratios = [a.speed / (b.speed or np.nan) for a, b in zip(ours, results, strict=True)]
            targets[f"{self.name}: {spread(ratios)} times {name}, of {target}"] = statistics.median(ratios) >= target
        mine, theirs = (statistics.median(x.gib for x in side) for side in (ours, peers["transformers"]))
        targets[f"{self.name}: a peak of {mine:.2f} GiB, against {theirs:.2f}"] = mine <= theirs
        if self.device == "cuda" and self.name == "pretrain":  # a run this short does not compile by itself
            speed = self.ours("common.compile=true").speed
            print(f"speechpt with common.compile=true: {speed:,.0f} s/s")
            if "H100" in torch.cuda.get_device_name():
                targets[f"{self.name}: {speed:,.0f} s of audio a second, of {H100_BASE:,}"] = speed >= H100_BASE
        return targets


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*", metavar="ROW or section.key=value")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--speech", type=Path)
    parser.add_argument("--turns", type=int, default=3)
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
            targets |= contest.run(args.turns)
    return exit_status(targets)


if __name__ == "__main__":
    sys.exit(main())
