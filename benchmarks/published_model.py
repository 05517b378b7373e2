"""The WER of a published CTC model on a folder laid out as LibriSpeech is: clip by clip, and joined into one recording.

    python benchmarks/published_model.py AUDIO_DIR [--model M] [--max-wer PERCENT] [--hypotheses FILE]

FILE has lines of `id<TAB>text` from another implementation, which are scored and compared with ours.

The exit status is 1 if the clips' WER is over --max-wer, if joining them adds over 2 points, or if a transcript differs
from FILE's. The default limit is for the default model on the reference valid clips: transformers' 8.32%, plus 0.1.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import jiwer
import numpy as np
import soundfile
from support import PUBLISHED, exit_status, speechpt

from speechpt.audio.clips import Clip
from speechpt.audio.reading import read
from speechpt.data.manifest import read_manifest
from speechpt.util.paths import locate

MAX_JOINING_COST = 2.0  # points of WER


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("audio")
    parser.add_argument("--model", default=PUBLISHED)
    parser.add_argument("--max-wer", type=float, default=8.42, metavar="PERCENT")
    parser.add_argument("--hypotheses", type=Path, metavar="FILE")
    args, device_flags = parser.parse_known_args()

    with tempfile.TemporaryDirectory() as scratch:
        data = Path(scratch)
        speechpt("manifest", args.audio, data, "--split", "clips")
        manifest, references = read_manifest(locate(data / "clips.tsv")), (data / "clips.wrd").read_text().splitlines()
        paths = [manifest.clip(index).file for index in range(len(references))]
        joined = np.concatenate([read(Clip(path)) for path in paths])
        soundfile.write(data / "joined.flac", joined, 16000)
        (data / "joined.tsv").write_text(f"{data}\njoined.flac\t{len(joined)}\n")
        (data / "joined.wrd").write_text(" ".join(references) + "\n")

        print(f"{len(paths)} clips, {len(joined) / 16000:.0f} s, {len(' '.join(references).split())} words")
        wer = {}
        for split in ("clips", "joined"):
            line = speechpt("evaluate", args.model, "--data", data, "--split", split, "--json", *device_flags)
            scores = json.loads(line)
            print("{split}: WER {wer:.2f}, CER {cer:.2f}, {audio_per_s:.1f} s of audio a second".format(**scores))
            wer[split] = scores["wer"]

    targets = {
        f"at most {args.max_wer:g}% WER": wer["clips"] <= args.max_wer,
        f"at most {MAX_JOINING_COST:g} points more when joined": wer["joined"] - wer["clips"] <= MAX_JOINING_COST,
    }
    if args.hypotheses:
        by_id = dict(line.split("\t") for line in args.hypotheses.read_text().splitlines())
        theirs = [by_id[Path(path).stem] for path in paths]
        ours = [
            line.partition("\t")[2] for line in speechpt("transcribe", args.model, *paths, *device_flags).splitlines()
        ]
        same = sum(a.split() == b.split() for a, b in zip(ours, theirs, strict=True))
        print(f"{args.hypotheses.name}: WER {100 * jiwer.wer(references, theirs):.2f}; {same} transcripts equal ours")
        targets["the same transcripts"] = same == len(paths)

    return exit_status(targets)


if __name__ == "__main__":
    sys.exit(main())
