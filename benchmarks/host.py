"""The host's time for one Base update on XLA, replayed and traced anew.

    PJRT_DEVICE=CPU python benchmarks/host.py

The device is idle whenever the clock starts, and the clips are short, because the host's work does not depend on their
length. Buffers are not donated: XLA's CPU device would make the launch wait for the whole program, to free them.
"""

import os
import statistics
import sys
import time

import numpy as np

from speechpt.backend.choose import open_backend
from speechpt.config.load import load_config
from speechpt.data.corpus import Bucket
from speechpt.data.dataset import dummy_batch
from speechpt.data.loader import as_tensors
from speechpt.tasks import make_task
from speechpt.train.step import TrainStep

TARGET, UPDATES = 0.2, 12


def milliseconds(replayed: bool) -> float:
    config, backend = load_config("base"), open_backend("tpu", "1")
    if not replayed:
        backend.load = lambda program: lambda *arguments: (program.function(*arguments), backend.launch())
    task = make_task(config)
    step = TrainStep(task, backend)
    batch = as_tensors(dummy_batch(config, task.targets(None, training=True), Bucket(8000, 1, np.zeros(0)), 1))
    times = []
    for _ in range(UPDATES):
        spent = 0.0
        for call, arguments in ((step.accumulate, (batch,)), (step.apply, (1e-4,))):
            (step._statistics["vector"] + 1).cpu()  # both programs write it. wait_device_ops does not wait on a CPU.
            began = time.perf_counter()
            call(*arguments)
            spent += time.perf_counter() - began
        times.append(1000 * spent)
    return statistics.median(times[2:])


if __name__ == "__main__":
    os.environ["XLA_ENABLE_PARAM_ALIASING"] = "0"
    replayed, anew = milliseconds(True), milliseconds(False)
    verdict = "met" if replayed <= TARGET * anew else "MISSED"
    print(f"replayed {replayed:.1f} ms, traced anew {anew:.1f} ms: {replayed / anew:.2f}; target {TARGET} {verdict}")
    sys.exit(verdict != "met")
