"""`python faulty_doctor.py SCENARIO ARGUMENTS`: several examinations in one process, each printing a line."""

import json
import os
import sys

from speechpt import doctor
from speechpt.backend.choose import open_backend
from speechpt.diagnostics import speed
from speechpt.diagnostics.machine import check_row_order
from speechpt.tasks.wav2vec2 import Wav2Vec2Model


def second_rank(arguments):
    """Rank 1 crashes in pretraining's forward pass, while rank 0 goes on to the sum. Then it has another seed."""

    def crash(*_):
        raise OSError("cannot read /home/jane/kernel.so")

    if os.environ["RANK"] == "1":
        Wav2Vec2Model.forward = crash
    doctor.main(arguments)
    return doctor.main([*arguments, f"common.seed={os.environ['RANK']}"])


def eight_devices(arguments):
    """Healthy in fp32 and in the TPU's forms. Then rows land as on two hosts with devices 0, 1, 4, 5 and 2, 3, 6, 7."""
    speed.MOST_UPDATES = 2
    doctor.main(arguments)
    doctor.main([*arguments, "common.kernels=tpu", "common.precision=bf16"])
    backend = open_backend("tpu")
    put = backend.put
    backend.put = lambda rows: put(type(rows)(*(field[[0, 1, 4, 5, 2, 3, 6, 7]] for field in rows)))
    print(json.dumps(check_row_order(backend)))


if __name__ == "__main__":
    sys.exit({"second_rank": second_rank, "eight_devices": eight_devices}[sys.argv[1]](sys.argv[2:]))
