"""The published Base model's ONNX export: its speed, its errors, its start, and a live stream.

    python benchmarks/shipping.py SPEECH FOLDER [--parts speed errors start stream]

SPEECH is laid out as LibriSpeech is. FOLDER keeps the export between calls. The exit status is 1 on a miss.

    speed   16 clips from the 8-bit export, against transformers in fp32, in turns and on the same cores
    errors  the WER of the original and of both graphs, on all the clips
    start   from the command's start to the text of a 5 s clip, against the same command through torch
    stream  clips with pauses between them, sent at their own pace; then the memory while 20 minutes are sent at once
"""

import argparse
import itertools
import json
import os
import statistics
import struct
import subprocess
import sys
import threading
import time
from pathlib import Path

import jiwer
import numpy as np
import soundfile
from support import PUBLISHED, RATE, exit_status, gib_of, librispeech, measured, read_clips, speechpt, spread
from transcribing import clips_of, theirs, timed

from speechpt import load

TURNS = 5
PAUSE = 1.5  # seconds between the stream's clips
ENDLESS_WAV = struct.pack(
    "<4sI4s4sIHHIIHH4sI", b"RIFF", 0, b"WAVE", b"fmt ", 16, 1, 1, RATE, 2 * RATE, 2, 16, b"data", 0
)


def speed(speech: Path, model: Path) -> dict[str, bool]:
    waves, peer = clips_of(speech, 16), theirs(PUBLISHED, "cpu")
    sides = load(model / "onnx").transcribe, lambda x: peer(x, 1)
    for side in sides:
        side(waves[:2])
    ours, other = zip(*([timed(side, waves)[0] for side in sides] for _ in range(TURNS)), strict=True)
    print(f"Seconds of audio a second: {spread(ours)} in 8 bits, and {spread(other)} in transformers.")
    ratios = [x / y for x, y in zip(ours, other, strict=True)]
    return {f"{spread(ratios)} times as fast, of 1.5": statistics.median(ratios) >= 1.5}


def errors(speech: Path, model: Path) -> dict[str, bool]:
    said = librispeech(speech)
    texts = [load(model / name, "cpu").transcribe(list(said)) for name in ("", "onnx/model.onnx", "onnx")]
    original, full, quantized = (100 * jiwer.wer(list(said.values()), x) for x in texts)
    same = sum(x == y for x, y in zip(texts[0], texts[2], strict=True))
    print(f"WER: {original:.2f}; in fp32 {full:.2f}; in 8 bits {quantized:.2f}, with {same} of {len(said)} the same.")
    return {"fp32 gives the same text": texts[0] == texts[1], "8 bits lose at most 0.4": quantized <= original + 0.4}


def start(speech: Path, model: Path) -> dict[str, bool]:
    wave = next(x for x in read_clips(list(librispeech(speech))) if len(x) >= 5 * RATE)
    soundfile.write(clip := model.parent / "clip.wav", wave[: 5 * RATE], RATE)
    commands = [("-m", "speechpt", "transcribe", x, clip, "--device=cpu") for x in (model / "onnx", model)]
    runs = np.array([[measured(*command)[:2] for command in commands] for _ in range(TURNS + 1)])[1:]
    (seconds, gib), (torch_seconds, torch_gib) = np.median(runs, axis=0)
    print(f"The export takes {seconds:.2f} s and {gib:.2f} GiB, and torch {torch_seconds:.2f} s and {torch_gib:.2f}.")
    return {"a third of the time": 3 * seconds <= torch_seconds, "half the memory": 2 * gib <= torch_gib}


def streamed(model: Path, wave: np.ndarray, is_paced: bool) -> list[tuple[dict, float, float]]:
    """Return each line, the seconds from the stream's start until it came, and the peak GiB so far."""
    command = [sys.executable, "-m", "speechpt", "transcribe", model / "onnx", "-", "--json"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, **pipes) as process:
        next(line for line in process.stderr if line.startswith(b"Listening"))
        began, data, step = time.perf_counter(), (wave * 32767).astype("<i2"), RATE // 10

        def send() -> None:
            process.stdin.write(ENDLESS_WAV)
            for first in range(0, len(data), step):
                time.sleep(max(0, began + (first + step) / RATE - time.perf_counter()) * is_paced)
                process.stdin.write(data[first : first + step].tobytes())
                process.stdin.flush()
            time.sleep(3 if is_paced else 0)  # so that the stream's end does not end its last utterance
            process.stdin.close()

        threading.Thread(target=send).start()
        status, lines = f"/proc/{process.pid}/status", []
        for line in process.stdout:
            lines.append((json.loads(line), time.perf_counter() - began, gib_of(status, "VmHWM:")))
        return lines


def stream(speech: Path, model: Path) -> dict[str, bool]:
    said, rng = librispeech(speech), np.random.default_rng(0)

    def joined(files: list[Path]) -> np.ndarray:
        wave = np.concatenate([np.pad(x, (0, round(PAUSE * RATE))) for x in read_clips(files)])
        return wave + 10 ** (-65 / 20) * rng.standard_normal(len(wave))

    delays = [when - line["end"] for line, when, _ in streamed(model, joined(list(said)[::8]), True)]
    print(f"{len(delays)} lines came {spread(delays)} s after their last word.")
    files = list(itertools.islice(itertools.cycle(said), 110))
    lines = streamed(model, wave := joined(files), False)
    wer = 100 * jiwer.wer(" ".join(map(said.get, files)), " ".join(line["text"] for line, _, _ in lines))
    early, late = lines[len(lines) // 3][2], lines[-2][2]
    print(
        f"{len(wave) / RATE / 60:.0f} minutes: WER {wer:.2f}; {early:.3f} GiB after a third, and {late:.3f} at the end."
    )
    return {"each line within 2 s": max(delays) <= 2, "constant memory": late <= 1.05 * early}


def main() -> int:
    parts = {part.__name__: part for part in (speed, errors, start, stream)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("speech", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    args = parser.parse_args()
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # as in transcribing.py
    if not (model := args.folder / "model").exists():
        speechpt("convert", PUBLISHED, model, "--onnx")
    return exit_status({name: x for part in args.parts for name, x in parts[part](args.speech, model).items()})


if __name__ == "__main__":
    sys.exit(main())
