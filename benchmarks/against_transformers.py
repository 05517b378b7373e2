"""Seconds for one Base update through `speechpt pretrain`, against transformers' Wav2Vec2ForPreTraining.

    python benchmarks/against_transformers.py [--device cpu|cuda] [section.key=value ...]

On the CPU: 2 clips of 10 s, in fp32. On CUDA: 5 clips of 250,000 samples, in bf16. Both sides use the recipe's dropouts
and no layerdrop. transformers gets fused attention, a fused optimizer, and masks and negatives made beforehand.

The sides take turns, each time in a new process with the same threads, huge pages and model overrides. The exit status
is 1 if the median ratio is below its target: 1.5.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import soundfile
import torch
from transformers import Wav2Vec2Config, Wav2Vec2ForPreTraining
from transformers.models.wav2vec2.modeling_wav2vec2 import _compute_mask_indices, _sample_negative_indices

from speechpt.config.load import load_config
from speechpt.interop.export import architecture_settings

CASES = {"cpu": (2, 160_000, 1, 1.5), "cuda": (5, 250_000, 20, 1.5)}  # rows, samples, updates in a round, target
ROUNDS = 5  # in one turn; the first two warm up
TURNS = 3  # for each side
SAME = {  # their setting, and our key
    "hidden_dropout": "dropout",
    "attention_dropout": "attention_dropout",
    "activation_dropout": "activation_dropout",
    "feat_proj_dropout": "dropout_input",
    "feat_quantizer_dropout": "dropout_features",
    "layerdrop": "encoder_layerdrop",
    "num_negatives": "num_negatives",
}


def ours(device: str, waves: np.ndarray, updates: int, more: list[str]) -> float:
    with tempfile.TemporaryDirectory() as work:
        for index, wave in enumerate(waves):
            soundfile.write(Path(work, f"{index}.flac"), wave, 16000)
        rows = "".join(f"{index}.flac\t{len(wave)}\n" for index, wave in enumerate(waves))
        Path(work, "train.tsv").write_text(f"{work}\n{rows}")
        settings = f"""dataset.max_tokens={waves.size} dataset.disable_validation=true checkpoint.no_save=true
            optimization.micro_batches=1 model.encoder_layerdrop=0 common.log_interval={updates}
            optimization.max_update={ROUNDS * updates}""".split()
        command = ["pretrain", "--device", device, f"task.data={work}", f"checkpoint.save_dir={work}/run", *settings]
        subprocess.run([sys.executable, "-m", "speechpt", *command, *more], check=True)
        lines = Path(work, "run", "log.jsonl").read_text().splitlines()
    return statistics.median(1 / json.loads(line)["ups"] for line in lines[2:])


def theirs(device: str, waves: np.ndarray, updates: int, more: list[str]) -> float:
    """Time transformers in a new process, because torch reads its thread and allocator settings only once."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(time_transformers, device, waves, updates, more).result()


def time_transformers(device: str, waves: np.ndarray, updates: int, more: list[str]) -> float:
    config = load_config("base", ["model.encoder_layerdrop=0", *more])
    settings = architecture_settings(config) | {name: getattr(config.model, key) for name, key in SAME.items()}
    model = Wav2Vec2ForPreTraining(Wav2Vec2Config(**settings, attn_implementation="sdpa")).to(device).train()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=True)
    shape = len(waves), config.model.geometry.frames(waves.shape[1])
    mask = _compute_mask_indices(shape, config.model.mask_prob, config.model.mask_length, min_masks=2)
    negatives = _sample_negative_indices(shape, config.model.num_negatives, mask)
    waveform, mask, negatives = (torch.from_numpy(x).to(device) for x in (waves, mask, negatives.astype(np.int64)))
    times = []
    for _ in range(ROUNDS):
        began = time.perf_counter()
        for _ in range(updates):
            with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
                loss = model(waveform, mask_time_indices=mask, sampled_negative_indices=negatives).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        loss.item()
        times.append((time.perf_counter() - began) / updates)
    return statistics.median(times[2:])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", choices=CASES, default="cpu")
    args, more = parser.parse_known_args()
    rows, samples, updates, target = CASES[args.device]
    waves = np.random.default_rng(0).normal(0, 0.1, (rows, samples)).astype(np.float32)

    os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = str(torch.get_num_threads())
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # speechpt would set this for itself alone
    print(f"Both sides: {torch.get_num_threads()} threads, THP_MEM_ALLOC_ENABLE={os.environ['THP_MEM_ALLOC_ENABLE']}")

    ratios = []
    for _ in range(TURNS):
        our_time = ours(args.device, waves, updates, more)
        their_time = theirs(args.device, waves, updates, more)
        ratios.append(their_time / our_time)
        print(f"speechpt {our_time:.3f} s, transformers {their_time:.3f} s", flush=True)
    ratio = statistics.median(ratios)
    verdict = "met" if ratio >= target else "MISSED"
    print(f"{ratio:.2f} times as fast ({min(ratios):.2f} to {max(ratios):.2f}); target {target} {verdict}")
    return 0 if ratio >= target else 1


if __name__ == "__main__":
    sys.exit(main())
