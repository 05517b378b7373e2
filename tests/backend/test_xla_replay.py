import pytest
import torch

from speechpt import pretrain
from speechpt.backend.base import Program
from speechpt.backend.choose import open_backend
from tests.support import CPU, SHRUNK, arguments, needs_xla, read_log

pytestmark = needs_xla


def test_a_program_is_traced_once_for_each_shape_and_sees_new_values():
    backend, traces = open_backend("tpu"), []
    state, factor = {"total": backend.zeros([1])}, {"value": backend.upload(torch.tensor([2.0]))}

    def add(x):
        traces.append(len(x))
        state["total"].add_(x.sum() * factor["value"] * 3)

    run = backend.load(Program("add", add, reads=[factor], writes=[state]))
    for x in ([1.0], [10.0], [100.0, 100.0]):
        run(backend.upload(torch.tensor(x)))
        factor["value"].copy_(torch.ones(1))
    assert traces == [1, 2] and float(state["total"]) == 3 * (2 + 10 + 200)


def test_what_a_replay_would_get_wrong_is_refused_and_harms_no_later_program():
    backend = open_backend("tpu")
    state, unlisted = {"total": backend.zeros([1])}, backend.upload(torch.ones(1))
    mistakes = {
        "does not list": lambda x: state["total"].add_(x * unlisted),
        "device's generator": lambda x: state["total"].add_(torch.rand(1, device=x.device)),
        "needs a tensor's value": lambda x: state["total"].add_(float(x * 2)),
        "hands to the CPU": lambda x: state["total"].add_((x * 2).unique()),
    }
    kept = []  # as a notebook keeps its last traceback
    for message, function in mistakes.items():
        with pytest.raises((ValueError, RuntimeError), match=message) as error:
            backend.load(Program("wrong", function, writes=[state]))(backend.scalar(1))
        kept.append(error)
    (result,) = backend.load(Program("right", lambda x: [state["total"].add_(x) + 1], writes=[state]))(
        backend.scalar(5)
    )
    assert (float(state["total"]), float(result)) == (5, 6)


def test_with_noise_on_replays_follow_plain_torch_and_can_be_profiled(manifests, tmp_path):
    """Plain torch draws new dropout for each update and row, so a replay that reused any would differ."""
    options = [*SHRUNK, "common.log_interval=1", "common.profile=true", "model.checkpoint_activations=true"]
    for name, flags in {"xla": ["--tpu"], "cpu": CPU}.items():
        assert pretrain.main(arguments(manifests, name, *flags, *options, "model.dropout=0.5")) == 0
    for key in ("loss", "gnorm"):
        xla, cpu = ([line[key] for line in read_log(run, "train")] for run in ("xla", "cpu"))
        assert xla == pytest.approx(cpu, rel=1e-4)
    assert b"aten::" in (tmp_path / "cpu" / "profile" / "trace.json").read_bytes()
    assert list((tmp_path / "xla" / "profile").glob("plugins/profile/*/*.xplane.pb"))
