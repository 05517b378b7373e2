"""Seconds of audio that one loader worker delivers each second, with Base's batches.

    python benchmarks/loader.py SPEECH [flac latency mp3 augmented]

SPEECH is a folder of 16 kHz FLAC files. The sides take turns. The exit status is 1 if a median misses its target:

    flac       70% of soundfile alone, on the same crops
    latency    from shards on an S3 server on loopback that waits 30 ms for each request, half the speed of a disk
    mp3        on 48 kHz MP3 of 5 s, with task.normalize, 80% of bare decoding and resampling
    augmented  with speed perturbation, and noise from FLAC files, half the speed of a worker without them
"""

import multiprocessing
import os
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import islice
from pathlib import Path

import av
import numpy as np
import soundfile
import soxr
from support import RATE, exit_status, read_clips, speechpt, spread

from speechpt.config.load import load_config
from speechpt.data.augment import open_noises
from speechpt.data.dataset import Dataset
from speechpt.data.loader import Loader
from speechpt.data.open_split import open_split
from speechpt.data.outage import StorageProbe
from speechpt.data.randomness import Stream, generator
from speechpt.data.sampler import BatchSampler, Share
from speechpt.tasks import make_task

STEPS, ROUNDS, LATENCY = 40, 7, 0.03
Job = Callable[[], int]  # returns the samples that it read


class Worker:
    """One worker that has started already, and loads the same updates in every round."""

    def __init__(self, manifests: object, *overrides: str) -> None:
        config = load_config("base", [f"task.data={manifests}", "dataset.num_workers=1", *overrides])
        task = make_task(config)
        corpus = task.corpus(open_split(config.task, "train"), training=True)
        targets, probes = task.targets(corpus, training=True), [StorageProbe(corpus.manifest)]
        dataset = Dataset(corpus.manifest, targets, config, probes, open_noises(config.task))
        plan = BatchSampler(corpus.buckets, 1, config.common.seed)
        steps = [plan.step(Share(), update) for update in range(1, STEPS + 1)] * (ROUNDS + 1)
        self._batches = iter(Loader(corpus, dataset, Share(), steps.__getitem__, range(len(steps))))
        self()
        self.crops = []  # each one's file, length and start
        for update in range(1, STEPS + 1):
            planned = plan.micro_batch(update, 0)
            for row, clip in enumerate(planned.clips):
                spare = max(0, corpus.manifest.lengths[clip] - planned.bucket.length)
                start = int(generator(Stream.TRAIN_ROW, config.common.seed, update, 0, row).random() * (spare + 1))
                self.crops.append((corpus.manifest.clip(clip).file, planned.bucket.length, start))

    def __call__(self) -> int:
        return sum(int(batch.lengths.sum()) for batch in islice(self._batches, STEPS))


def flac(speech: Path, work: Path) -> tuple[Job, Job]:
    speechpt("manifest", speech, work, "--split", "train")
    worker = Worker(work)
    return lambda: sum(len(soundfile.read(*crop, dtype="float32")[0]) for crop in worker.crops), worker


class SlowStore(BaseHTTPRequestHandler):
    """As much of S3 as reading needs, with so little work that the wait is all that counts."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    folder = Path()

    def do_GET(self) -> None:
        time.sleep(LATENCY)
        file = self.folder / Path(self.path).name
        exists = file.is_file()
        size = file.stat().st_size if exists else 0
        wanted = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")
        first, end = (int(wanted[1]), min(size, int(wanted[2]) + 1)) if wanted else (0, size)
        self.send_response((206 if wanted else 200) if exists else 404)
        self.send_header("Content-Length", str(end - first))
        self.send_header("Last-Modified", formatdate(0, usegmt=True))
        self.send_header("ETag", '"1"')
        self.end_headers()
        if exists and self.command == "GET":
            with file.open("rb") as data:
                self.wfile.write(os.pread(data.fileno(), end - first, first))

    do_HEAD = do_GET

    def log_message(self, *_: object) -> None:
        pass


def start_store(folder: Path) -> None:
    """Call this before the first worker starts: all inherit the environment of that moment."""
    SlowStore.folder = folder
    ThreadingHTTPServer.request_queue_size = 128
    server = ThreadingHTTPServer(("127.0.0.1", 0), SlowStore)
    multiprocessing.get_context("fork").Process(target=server.serve_forever, daemon=True).start()
    for name in [x for x in os.environ if x.startswith(("AWS_", "FSSPEC_")) or x.lower().endswith("_proxy")]:
        del os.environ[name]
    settings = {"ENDPOINT_URL": f"http://127.0.0.1:{server.server_port}", "EC2_METADATA_DISABLED": "true"}
    settings |= {"DEFAULT_REGION": "us-east-1", "ACCESS_KEY_ID": "test", "SECRET_ACCESS_KEY": "test"}
    os.environ.update({f"AWS_{name}": value for name, value in settings.items()})


def latency(speech: Path, work: Path) -> tuple[Job, Job]:
    speechpt("manifest", speech, work, "--split", "train", "--pack")
    remote = Worker("s3://bucket")
    if not remote.crops[0][0].startswith("s3://"):
        sys.exit("The worker does not read from the server.")
    return Worker(work), remote


def mp3(speech: Path, work: Path) -> tuple[Job, Job]:
    work.mkdir()
    for number, wave in enumerate(read_clips(sorted(speech.rglob("*.flac"))[:60])):
        soundfile.write(work / f"{number}.mp3", soxr.resample(wave[: 5 * RATE], RATE, 48000), 48000)
    speechpt("manifest", work, work, "--split", "train")
    worker = Worker(work, "task.normalize=true")

    def decoded(file: str) -> np.ndarray:
        with av.open(file) as container:
            return np.concatenate([frame.to_ndarray()[0] for frame in container.decode(audio=0)])

    return lambda: sum(len(soxr.resample(decoded(crop[0]), 48000, RATE)) for crop in worker.crops), worker


def augmented(speech: Path, work: Path) -> tuple[Job, Job]:
    speechpt("manifest", speech, work, "--split", "train")
    return Worker(work), Worker(work, "task.speed_perturb=[0.9,1,1.1]", f"task.noise_data={work}")


def speed(job: Job) -> float:
    began = time.perf_counter()
    return job() / RATE / (time.perf_counter() - began)


def main() -> int:
    cases = {"flac": (flac, 0.7), "latency": (latency, 0.5), "mp3": (mp3, 0.8), "augmented": (augmented, 0.5)}
    names = sys.argv[2:] or list(cases)
    if len(sys.argv) < 2 or not set(names) <= set(cases):
        sys.exit(__doc__)
    met = {}
    with tempfile.TemporaryDirectory() as folder:
        start_store(Path(folder, "latency"))
        for name in names:
            prepare, target = cases[name]
            jobs = prepare(Path(sys.argv[1]), Path(folder, name))
            speeds = np.array([[speed(job) for job in jobs] for _ in range(ROUNDS)])
            shares = (speeds[:, 1] / speeds[:, 0]).tolist()
            baseline, ours = np.median(speeds, 0)
            print(f"{name}: {ours:,.0f} s of audio a second against {baseline:,.0f}, a share of {spread(shares)}")
            met[f"{name}, {target:.0%}"] = statistics.median(shares) >= target
    return exit_status(met)


if __name__ == "__main__":
    sys.exit(main())
