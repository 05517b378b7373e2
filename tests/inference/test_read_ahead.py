import threading

import numpy as np
import pytest
import soundfile

from speechpt.audio.clips import AudioError, Clip
from speechpt.inference import inputs as inputs_module
from speechpt.inference import read_ahead as read_ahead_module
from speechpt.inference.inputs import Inputs
from speechpt.inference.read_ahead import read_ahead
from tests.support import python


def outcome(blocks):
    found = []
    try:
        found.extend(block.tolist() for block in blocks)
    except AudioError as error:
        found.append(str(error))
    return found


def test_blocks_and_errors_come_as_without_it_and_few_are_held():
    lengths, held, most, lock = [30, 5000, 10, 0, 4000, 20, 3000] * 3, [0], [0], threading.Lock()

    def read(row):
        for first in range(0, lengths[row], 10):
            with lock:
                held[0] += 10
                most[0] = max(most[0], held[0])
            yield np.full(10, 10_000 * row + first)
        if row % 4 == 1:
            raise AudioError(f"row {row} is damaged")

    def used(blocks):
        for block in blocks:
            with lock:
                held[0] -= len(block)
            yield block

    rows = range(len(lengths))
    wanted = [outcome(used(read(row))) for row in rows]
    with read_ahead(read, rows, lengths, threads=3, budget=400) as recordings:
        assert [outcome(used(blocks)) for blocks in recordings] == wanted
    assert most[0] <= 400 + 4 * 10


def test_later_recordings_are_read_side_by_side_before_they_are_asked_for():
    together = threading.Barrier(3, timeout=30)

    def read(row):
        together.wait()
        yield np.full(1, row)

    with read_ahead(read, range(3), [1] * 3, threads=3, budget=100) as recordings:
        assert outcome(next(recordings)) == [[0]]


def test_leaving_early_ends_the_threads():
    with read_ahead(lambda _: iter(lambda: range(10), None), range(9), [10**9] * 9, 2, 100) as recordings:
        next(next(recordings))
    assert "read-ahead" not in [thread.name for thread in threading.enumerate()]


def test_a_stalled_thread_is_left_behind(monkeypatch):
    monkeypatch.setattr(read_ahead_module, "STOP_SECONDS", 0.01)
    reading, released = threading.Event(), threading.Event()

    def read(_):
        yield np.zeros(1)
        reading.set()
        released.wait()

    with read_ahead(read, [0], [100], 1, 400) as recordings:
        next(next(recordings))
        assert reading.wait(30)
    (stalled,) = [thread for thread in threading.enumerate() if thread.name == "read-ahead"]
    released.set()
    stalled.join()


ENDS_WHILE_RESAMPLING = """
import atexit, sys, threading, numpy, soxr
from speechpt.inference.read_ahead import read_ahead

def read(_):
    while True:
        yield soxr.resample(numpy.zeros(441_000, "f"), 44_100, 16_000)

def blocks():
    with read_ahead(read, [0, 1], [10**9] * 2, 2, 10**9) as recordings:
        yield from next(recordings)

atexit.register(lambda: print(threading.active_count()))  # the first to be registered runs last
next(unfinished := blocks())
{ending}
sys.exit(3)
"""


@pytest.mark.parametrize("ending", ["unfinished.close()", ""], ids=["closed", "abandoned"])
def test_a_program_that_ends_while_the_threads_resample_keeps_its_status(ending):
    result = python("-c", ENDS_WHILE_RESAMPLING.format(ending=ending))
    assert (result.returncode, result.stdout, result.stderr) == (3, "1\n", "")


@pytest.mark.parametrize("worth_processes", [0, 10**9])
def test_worker_processes_give_the_same_samples_flaws_and_errors(monkeypatch, tmp_path, worth_processes):
    monkeypatch.setattr(inputs_module, "_WORTH_PROCESSES", worth_processes)
    monkeypatch.setattr(inputs_module, "_DECODED_WHOLE", 20_000)
    for name, samples in (("a", 16_000), ("b", 32_000)):
        soundfile.write(tmp_path / f"{name}.wav", np.random.default_rng(0).uniform(-1, 1, samples), 16_000)
    found = []
    for ahead in (False, True):
        inputs = Inputs()
        inputs.lengths = [16_000, 16_000, 8000, 8000, 32_000]
        inputs.clips = [Clip(str(tmp_path / f"{x}.wav"), n) for x, n in zip("acabb", inputs.lengths, strict=True)]
        with inputs.read_ahead(range(5), 2, 10**6) as recordings:
            found.append((list(map(outcome, recordings if ahead else inputs.recordings(range(5)))), inputs.flaws))
    assert found[0] == found[1]
    assert found[0][0][1] == ["there is no such file"]
    assert set(found[0][1]) == {2, 3}
