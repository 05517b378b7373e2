"""`model.transcribe` on clips of mixed lengths, against transformers' Wav2Vec2ForCTC.

    python benchmarks/transcribing.py [SPEECH] [--device cpu|cuda] [--clips N] [--turns N]

On a CPU: the published Base model in fp32, and transformers clip by clip. The texts must be the same.
On a GPU: a model of 300M with random weights, in 16 bits, and transformers in sorted batches of its best size.
Without SPEECH, a folder of FLAC files at 16 kHz, the clips are noise.

Both sides run in one process, so with the same threads and allocator, and take turns. Each then runs once in a process
of its own, for its peak memory. The exit status is 1 if the median ratio misses its target, or our peak is higher.
"""

import argparse
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
from support import PUBLISHED, RATE, exit_status, gib_of, read_clips, spread

CASES = {"cpu": (16, 1.2), "cuda": (512, 2.0)}  # clips, and the target
BATCH_SIZES = (8, 16, 32, 64)
Transcribe = Callable[[list[np.ndarray]], list[str]]


def clips_of(speech: Path | None, count: int) -> list[np.ndarray]:
    if not speech:
        rng = np.random.default_rng(0)
        return [rng.normal(0, 0.1, samples).astype(np.float32) for samples in rng.integers(3 * RATE, 16 * RATE, count)]
    files = sorted(speech.rglob("*.flac"))
    return list(itertools.islice(itertools.cycle(read_clips(files[:: max(1, len(files) // count)][:count])), count))


def write_large_model(folder: str) -> str:
    from speechpt.checkpoint.format import Progress, Snapshot
    from speechpt.checkpoint.run_folder import RunFolder
    from speechpt.config.load import load_config
    from speechpt.tasks import make_task
    from speechpt.util.paths import locate

    task = make_task(load_config("finetune_10h", ["model.w2v_path=none"], "finetune", load_config("large")))
    snapshot = Snapshot(task.config, Progress(1), task.build_model().state_dict(), {}, task.vocabulary)
    return str(RunFolder(locate(folder)).add(snapshot))


def precision_of(device: str) -> str:
    import torch

    return "fp32" if device == "cpu" else "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"


def ours(model: str, device: str) -> Transcribe:
    import speechpt

    return speechpt.load(model, device, precision=precision_of(device)).transcribe


def theirs(model: str, device: str) -> Callable[..., list[str]]:
    import torch
    from transformers import Wav2Vec2ForCTC, Wav2Vec2Processor

    dtype = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}[precision_of(device)]
    processor = Wav2Vec2Processor.from_pretrained(model)
    network = Wav2Vec2ForCTC.from_pretrained(model, attn_implementation="sdpa", dtype=dtype).to(device).eval()

    @torch.inference_mode()
    def transcribe(waves: list[np.ndarray], rows: int) -> list[str]:
        order, texts = sorted(range(len(waves)), key=lambda index: -len(waves[index])), {}
        for first in range(0, len(order), rows):
            taken = order[first : first + rows]
            inputs = processor([waves[index] for index in taken], sampling_rate=RATE, padding=True, return_tensors="pt")
            paths = network(**inputs.to(device, dtype)).logits.argmax(-1).cpu()
            texts |= zip(taken, processor.batch_decode(paths), strict=True)
        return [texts[index] for index in range(len(waves))]

    return transcribe


def timed(side: Transcribe, waves: list[np.ndarray]) -> tuple[float, list[str]]:
    """Return the seconds of audio a second, and the texts."""
    began = time.perf_counter()
    texts = side(waves)
    return sum(map(len, waves)) / RATE / (time.perf_counter() - began), texts


def compare(model: str, device: str, waves: list[np.ndarray], turns: int) -> tuple[list[float], bool, int]:
    """Return each turn's ratio, whether the texts are the same, and transformers' batch size."""
    import torch

    our_side, peer, speeds = ours(model, device), theirs(model, device), {1: 0.0}
    for rows in BATCH_SIZES if device == "cuda" else ():
        with suppress(torch.OutOfMemoryError):
            speeds[rows] = max(timed(lambda x, rows=rows: peer(x, rows), waves)[0] for _ in range(2))
    rows = max(speeds, key=speeds.__getitem__)
    sides, ratios = (our_side, lambda x: peer(x, rows)), []
    for side in sides:
        side(waves if device == "cuda" else waves[:2])
    print(f"{len(waves)} clips of {sum(map(len, waves)) / RATE:,.0f} s, {torch.get_num_threads()} threads")
    for _ in range(turns):
        (mine, our_texts), (other, their_texts) = (timed(side, waves) for side in sides)
        ratios.append(mine / other)
        print(f"speechpt {mine:,.1f}, transformers {other:,.1f} s of audio a second", flush=True)
    return ratios, our_texts == their_texts, rows


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("speech", type=Path, nargs="?")
    parser.add_argument("--device", choices=CASES, default="cpu")
    parser.add_argument("--clips", type=int)
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--peak-of", nargs=2, help=argparse.SUPPRESS)  # a model, and the peer's batch size or 0
    args = parser.parse_args()
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # torch reads it when it is imported
    import torch

    clips, target = CASES[args.device]
    waves = clips_of(args.speech, args.clips or clips)
    if args.peak_of:
        model, rows = args.peak_of[0], int(args.peak_of[1])
        theirs(model, args.device)(waves, rows) if rows else ours(model, args.device)(waves)
        on_cpu = args.device == "cpu"
        print(gib_of("/proc/self/status", "VmHWM:") if on_cpu else torch.cuda.max_memory_allocated() / 2**30)
        return 0

    with tempfile.TemporaryDirectory(prefix="speechpt_") as scratch:
        model = PUBLISHED if args.device == "cpu" else write_large_model(scratch)
        ratios, same, rows = compare(model, args.device, waves, args.turns)
        torch.cuda.empty_cache()
        commands = ([sys.executable, *sys.argv, "--peak-of", model, str(x)] for x in (0, rows))
        mine, other = (float(subprocess.check_output(command)) for command in commands)
    targets = {f"{spread(ratios)} times as fast, of {target}": statistics.median(ratios) >= target}
    targets[f"a peak of {mine:.2f} GiB, against {other:.2f}"] = mine <= other
    return exit_status(targets | ({"the same text": same} if args.device == "cpu" else {}))


if __name__ == "__main__":
    sys.exit(main())
