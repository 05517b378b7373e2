"""`model.transcribe` on clips of mixed lengths, against transformers' Wav2Vec2ForCTC clip by clip.

    python benchmarks/transcribing.py SPEECH [--device cpu|cuda] [--clips 16]

Both sides run in one process, so with the same threads and allocator, and take turns. They use fp32 on the CPU, and
bf16 on CUDA. The exit status is 1 unless the median ratio reaches 1.3 on the CPU, with the same text, or 1.5 on CUDA.
"""

import argparse
import os
import statistics
import sys
import time
from pathlib import Path

from support import PUBLISHED, RATE, exit_status, read_clips, spread

TURNS = 5


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("speech", type=Path)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--clips", type=int, default=16)
    args = parser.parse_args()
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # torch reads it when it is imported
    import torch
    from transformers import Wav2Vec2ForCTC, Wav2Vec2Processor

    import speechpt

    files = sorted(args.speech.rglob("*.flac"))
    waves = read_clips(files[:: max(1, len(files) // args.clips)][: args.clips])
    on_cpu = args.device == "cpu"
    dtype = torch.float32 if on_cpu else torch.bfloat16
    model = speechpt.load(PUBLISHED, args.device, precision="fp32" if on_cpu else "bf16")
    processor = Wav2Vec2Processor.from_pretrained(PUBLISHED)
    peer = Wav2Vec2ForCTC.from_pretrained(PUBLISHED, attn_implementation="sdpa").to(args.device, dtype).eval()

    @torch.inference_mode()
    def theirs(waves: list) -> list[str]:
        inputs = (processor(wave, sampling_rate=RATE, return_tensors="pt").input_values for wave in waves)
        return [processor.decode(peer(x.to(args.device, dtype)).logits[0].argmax(-1)) for x in inputs]

    sides = {"speechpt": model.transcribe, "transformers": theirs}
    lengths = [len(wave) / RATE for wave in waves]
    print(f"{len(waves)} clips of {min(lengths):.1f} to {max(lengths):.1f} s, {torch.get_num_threads()} threads")
    for side in sides.values():
        side(waves[:2])
    ratios = []
    for _ in range(TURNS):
        speeds, texts = {}, []
        for name, side in sides.items():
            began = time.perf_counter()
            texts.append(side(waves))
            speeds[name] = sum(lengths) / (time.perf_counter() - began)
        ratios.append(speeds["speechpt"] / speeds["transformers"])
        print(", ".join(f"{name} {speed:.1f}" for name, speed in speeds.items()), "s of audio a second", flush=True)
    print(f"{spread(ratios)} times as fast")
    target = 1.3 if on_cpu else 1.5
    same = {"the same text": texts[0] == texts[1]} if on_cpu else {}
    return exit_status({f"{target} times as fast": statistics.median(ratios) >= target} | same)


if __name__ == "__main__":
    sys.exit(main())
