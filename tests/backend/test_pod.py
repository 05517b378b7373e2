"""Two hosts whose devices are not consecutive give each clip its own result, and a lone host does not hang."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from speechpt import finetune, transcribe
from speechpt.interop.sharing import write_for_sharing
from speechpt.text.vocabulary import SPECIALS, spell
from speechpt.util.paths import locate
from tests.inference.support import ctc_model
from tests.support import (
    CPU,
    ROOT,
    SHRUNK,
    finetuning,
    needs_xla,
    python,
    read_log,
    write_audio,
    write_corpus,
    write_labelled_corpus,
)

pytestmark = needs_xla


def run_on_pod(*words):
    """Return what the first host printed."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    script = ROOT / "tests" / "backend" / "pod_host.py"
    environment = os.environ | {"XLA_FLAGS": f"{os.environ['XLA_FLAGS']} --xla_dump_to=dump --xla_dump_hlo_as_text"}
    hosts = []
    try:
        for host in "01":
            with open(f"{host}.out", "w") as out, open(f"{host}.err", "w") as err:
                command = [sys.executable, script, host, port, *words]
                hosts.append(subprocess.Popen(command, stdout=out, stderr=err, env=environment))
        assert [host.wait(300) for host in hosts] == [0, 0], Path("0.err").read_text() + Path("1.err").read_text()
    finally:
        for host in hosts:
            host.kill()
    return Path("0.out").read_text()


def transcripts(capsys, *audio):
    assert transcribe.main(["model", *map(str, audio), *CPU]) == 0
    return texts_of(capsys.readouterr().out)


def texts_of(printed):
    return [line.partition("\t")[2] for line in printed.splitlines()]


def test_transcripts_and_validation_errors_on_a_pod_equal_one_devices(tmp_path, capsys):
    # A random model gives each clip another text.
    _, pretrained = ctc_model(*SHRUNK)
    pretrained.tensors["head.bias"].read()[1 : len(SPECIALS)] = -100  # only blanks and letters
    write_for_sharing(pretrained, locate("model"))
    # A micro-batch holds one clip of 21 s, so these take a device each.
    recordings = [write_audio(tmp_path / f"{index}.wav", 336000, seed=index) for index in range(8)]
    expected = transcripts(capsys, *recordings)
    # The references are the model's own texts and the rate is 0, so only a clip that gets another's result has errors.
    data = write_corpus(write_labelled_corpus(tmp_path / "data"), valid=range(20000, 28000, 1000))
    references = transcripts(capsys, *(data / f"valid{index}.wav" for index in range(8)))
    (data / "valid.ltr").write_text("".join(f"{spell(text)}\n" for text in references))
    (data / "dict.ltr.txt").unlink()
    assert len(set(expected)) == len(set(references)) == 8
    settings = [
        "optimization.lr=0",
        "optimization.micro_batches=8",
        "dataset.batch_size=1",
        "task.num_batch_buckets=1",
        "model.freeze_finetune_updates=0",
    ]
    assert finetune.main(finetuning(data, "model", "one", *CPU, *settings, updates=1)) == 0
    assert read_log("one", "valid")[-1]["wer"] == 0

    training = finetuning(data, "model", "pod", "--tpu", *settings, updates=1)
    printed = run_on_pod("transcribe", "model", *recordings, "--tpu", "--", "finetune", *training)
    order = [expected.index(text) for text in texts_of(printed)]
    valid = read_log("pod", "valid")[-1]
    assert (order, valid["wer"], valid["devices"]) == (list(range(8)), 0, 8)
    for key in ("loss", "gnorm"):
        assert read_log("pod", "train")[0][key] == pytest.approx(read_log("one", "train")[0][key], rel=1e-4)
    programs = [file.read_text() for file in Path("dump").glob("*after_optimizations.txt")]
    assert programs and not any("collective-permute" in program for program in programs)  # no rows change devices


# The start of the runtime is replaced by a C call that never returns and holds the GIL, as on a lone host of a pod.
LONE_HOST = """
import ctypes, datetime, os, signal, subprocess, sys
from speechpt.backend import chips, xla

def wait_for_other_hosts():
    if sys.argv[1] == "interrupted":
        subprocess.Popen(["sh", "-c", f"sleep 0.5; kill -INT {os.getpid()}"])
    signal.alarm(20)  # ends a process that nothing else does
    libc = ctypes.PyDLL(None)
    mutex = ctypes.create_string_buffer(128)
    libc.pthread_mutex_lock(mutex)
    libc.pthread_mutex_lock(mutex)

signal.signal(signal.SIGINT, signal.default_int_handler)
xla.MEETING = datetime.timedelta(seconds=float(sys.argv[2]))
xla.runtime.device_type = lambda: "TPU"
xla.runtime.global_runtime_device_count = wait_for_other_hosts
chips.tpu_chips = lambda: ["TPU v5e"]
xla.XlaBackend(False, None)
"""


@pytest.mark.parametrize(
    ("case", "seconds", "status"), [("left alone", "0.2", 1), ("interrupted", "100", -signal.SIGINT)]
)
def test_a_lone_host_says_what_it_waits_for_and_can_end(case, seconds, status):
    result = python("-c", LONE_HOST, case, seconds)
    assert result.returncode == status, result.stderr
    assert "every host must run this command" in result.stderr
    assert ("Timeout" in result.stderr) == (case == "left alone")
