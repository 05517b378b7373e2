"""Does fine-tuning work on real speech? Two experiments on the reference data, which CONTRIBUTING.md describes.

    python benchmarks/finetuning.py head REFERENCE_DATA [--work DIR] [--tpu | --device D]
    python benchmarks/finetuning.py small REFERENCE_DATA [--work DIR] [--tpu | --device D]

`head` resets the head of a published model and fits it again; the exit status is 1 if that misses its target.
`small` fine-tunes the small model from our pretraining, and from random weights. It also compares the first of these
with transformers' pipeline, and the status is 1 if their texts differ or are all empty.

Each call trains from the start, in a new folder inside the work folder.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from speechpt.audio.clips import Clip
from speechpt.audio.reading import read
from speechpt.data.manifest import read_manifest
from speechpt.util.paths import locate

TARGET_WER = 12.0
HEAD_ONLY = """--config finetune_10h model.w2v_path=facebook/wav2vec2-base-960h model.reset_head=true
model.apply_mask=false model.encoder_layerdrop=0 model.activation_dropout=0 task.max_sample_size=160000
dataset.max_tokens=320000 optimization.micro_batches=1 optimization.max_update=150 optimization.lr=0.01
common.log_interval=10 dataset.num_workers=0"""


def speechpt(*arguments: object) -> str:
    command = [sys.executable, "-m", "speechpt", *map(str, arguments)]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def finetune(run: Path, *arguments: object) -> dict[str, float]:
    """Returns the last validation, so that the valid split has not chosen the checkpoint."""
    speechpt("finetune", *arguments, f"checkpoint.save_dir={run}")
    line = json.loads((run / "log.jsonl").read_text().splitlines()[-1])
    summary = "WER {wer:.2f}, CER {cer:.2f} on {nsentences:.0f} clips, after {num_updates} updates and {wall:.0f} s"
    print(f"{run.name}: {summary.format(**line)}", flush=True)
    return line


def compare_with_transformers(checkpoint: Path, data: Path, device: list[str]) -> bool:
    from transformers import pipeline

    manifest = read_manifest(locate(data / "valid.tsv"))
    paths = [manifest.clip(index).file for index in range(len(manifest))]
    ours = [line.partition("\t")[2] for line in speechpt("transcribe", checkpoint, *paths, *device).splitlines()]
    recognise = pipeline("automatic-speech-recognition", str(checkpoint), device="cpu")
    pairs = [(text, recognise(read(Clip(path)))["text"]) for text, path in zip(ours, paths, strict=True)]
    same = sum(a == b for a, b in pairs)
    print(f"transformers' pipeline: the same text for {same} of {len(paths)} clips; {ours.count('')} are empty")
    return same == len(paths) and any(ours)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("experiment", choices=["head", "small"])
    parser.add_argument("data", type=Path)
    parser.add_argument("--work", type=Path, default=Path("runs/finetuning"))
    args, device = parser.parse_known_args()

    args.work.mkdir(parents=True, exist_ok=True)
    work = Path(tempfile.mkdtemp(prefix=f"{args.experiment}_", dir=args.work))
    manifests = work / "manifests"
    for split in ("train", "valid"):
        speechpt("manifest", args.data / "librispeech" / split, "--dest", manifests, "--split", split)
    common = [*device, f"task.data={manifests}"]
    if args.experiment == "head":
        met = finetune(work / "head", *common, *HEAD_ONLY.split())["wer"] < TARGET_WER
        print(f"target of under {TARGET_WER:g}% WER {'met' if met else 'MISSED'}")
        return 0 if met else 1

    speechpt("pretrain", "--config=small", *common, f"checkpoint.save_dir={work / 'pretrained'}")
    common += ["--config=small", f"model.w2v_path={work / 'pretrained'}"]
    line = finetune(run := work / "from_pretraining", *common)
    same = compare_with_transformers(run / f"checkpoint_{line['num_updates']}", manifests, device)
    finetune(work / "from_random", *common, "model.no_pretrained_weights=true")
    return 0 if same else 1


if __name__ == "__main__":
    sys.exit(main())
