"""Seconds of audio that one loader worker delivers each second, against soundfile alone on the same crops.

python benchmarks/loader.py MANIFESTS [--config base] [section.key=value ...]
"""

import argparse
import sys
import time
from itertools import islice

import soundfile

from speechpt.config.geometry import SAMPLE_RATE
from speechpt.config.load import load_config
from speechpt.data.dataset import Dataset
from speechpt.data.loader import Loader
from speechpt.data.open_split import open_split
from speechpt.data.outage import StorageProbe
from speechpt.data.randomness import Stream, generator
from speechpt.data.sampler import BatchSampler, Share
from speechpt.tasks import make_task

TARGET, STEPS, ROUNDS = 0.7, 60, 7


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("manifests")
    parser.add_argument("--config", default="base")
    args, overrides = parser.parse_known_args()
    config = load_config(args.config, [f"task.data={args.manifests}", "dataset.num_workers=1", *overrides])
    task = make_task(config)
    corpus = task.corpus(open_split(config.task, "train"), training=True)
    dataset = Dataset(corpus.manifest, task.targets(corpus, training=True), config, [StorageProbe(corpus.manifest)])
    plan = BatchSampler(corpus.buckets, 1, config.common.seed)
    # The same updates in every round, from one worker that has started already.
    steps = [plan.step(Share(), update) for update in range(1, STEPS + 1)] * (ROUNDS + 1)
    batches = iter(Loader(corpus, dataset, Share(), steps.__getitem__, range(len(steps))))
    list(map(len, islice(batches, STEPS)))
    crops = []
    for update in range(1, STEPS + 1):
        planned = plan.micro_batch(update, 0)
        for row, clip in enumerate(planned.clips):
            spare = max(0, corpus.manifest.lengths[clip] - planned.bucket.length)
            start = int(generator(Stream.TRAIN_ROW, config.common.seed, update, 0, row).random() * (spare + 1))
            crops.append((corpus.manifest.clip(clip).file, planned.bucket.length, start))

    jobs = {
        "soundfile": lambda: sum(len(soundfile.read(*crop, dtype="float32")[0]) for crop in crops),
        "loader": lambda: sum(int(batch.lengths.sum()) for batch in islice(batches, STEPS)),
    }
    speeds = dict.fromkeys(jobs, 0.0)
    for _ in range(ROUNDS):  # in turn, and the best of each
        for name, job in jobs.items():
            began = time.perf_counter()
            speeds[name] = max(speeds[name], job() / SAMPLE_RATE / (time.perf_counter() - began))
    share = speeds["loader"] / speeds["soundfile"]
    print(*(f"{name}: {speed:,.0f} s of audio per second" for name, speed in speeds.items()), sep="\n")
    print(f"{share:.0%} of soundfile's; target {TARGET:.0%} {'met' if share >= TARGET else 'MISSED'}")
    return 0 if share >= TARGET else 1


if __name__ == "__main__":
    sys.exit(main())
