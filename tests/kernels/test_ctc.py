import os
from collections import namedtuple

import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from speechpt.backend.choose import open_backend
from speechpt.kernels.ctc import OpaqueCtc, ScanCtc
from tests.support import ROOT, needs_xla, python


def python_scan(step, state, inputs):
    outputs = []
    for x in inputs:
        state, output = step(state, x)
        outputs.append(output)
    return state, tuple(map(torch.stack, zip(*outputs, strict=True)))


def ctc_loss(log_probs, frames, targets, counts, blank, scan=python_scan):
    return type("Ctc", (ScanCtc,), {"scan": scan})()(log_probs, frames, targets, counts, blank)


def loss_and_gradient(function, logits, weights):
    """Through the softmax, since torch's gradient is right only there."""
    logits = logits.clone().requires_grad_()
    losses = function(logits.log_softmax(-1))
    (losses * weights).sum().backward()
    return losses.detach(), logits.grad


def torchs(log_probs, frames, targets, counts, blank):
    losses = F.ctc_loss(log_probs.transpose(0, 1), targets, frames.clamp(min=1), counts, blank, "none", True)
    return losses * (frames > 0)


@given(
    rows=st.lists(st.tuples(st.integers(0, 9), st.lists(st.integers(1, 3), max_size=6)), min_size=1, max_size=4),
    blank=st.integers(0, 3),
    spare=st.integers(0, 2),
    scale=st.sampled_from([1, 30]),
    filler=st.sampled_from([0, 2, -100]),
)
def test_loss_and_gradient_are_torchs(rows, blank, spare, scale, filler):
    torch.manual_seed(0)
    frames, counts = torch.tensor([[size, len(letters)] for size, letters in rows], dtype=torch.int32).T
    targets = torch.full((len(rows), int(counts.max()) + spare), filler, dtype=torch.int32)
    for row, (_, letters) in enumerate(rows):
        targets[row, : len(letters)] = (torch.tensor(letters) + blank) % 4
    logits = scale * torch.randn(len(rows), max(1, int(frames.max()) + spare), 4, dtype=torch.float64)
    weights = torch.rand(len(rows), dtype=torch.float64)
    ours = loss_and_gradient(lambda x: ctc_loss(x, frames, targets, counts, blank), logits, weights)
    padded = F.pad(targets.clamp(min=0), (0, 1)).long()
    theirs = loss_and_gradient(lambda x: torchs(x, frames, padded, counts, blank), logits, weights)
    torch.testing.assert_close(ours, theirs, rtol=1e-9, atol=1e-9)


def test_impossible_and_dummy_rows_are_exactly_zero_and_only_a_real_nan_shows():
    log_probs = torch.randn(5, 4, 3).log_softmax(-1)
    log_probs[2, 3], log_probs[3, 1], log_probs[4, :, 2] = torch.nan, torch.nan, -torch.inf
    frames, counts = torch.tensor([2, 0, 3, 3, 4]), torch.tensor([2, 0, 2, 2, 2])
    losses = ctc_loss(log_probs.requires_grad_(), frames, torch.ones(5, 2, dtype=torch.long), counts, 0)
    losses.sum().backward()
    assert not losses[:2].any() and not log_probs.grad[:2].any()
    assert losses[3].isnan() and (losses[[2, 4]] > 0).all() and log_probs.grad[[2, 4]].isfinite().all()


def test_torchs_kernel_as_one_compiled_operation():
    """With a row that cannot be spelled, one with no targets, and a dummy."""
    torch.manual_seed(0)
    logits, weights = torch.randn(5, 9, 6), torch.rand(5)
    rows = torch.tensor([9, 6, 2, 4, 0]), torch.randint(1, 6, (5, 4)), torch.tensor([4, 2, 4, 0, 0]), 0
    results = []
    for loss in (OpaqueCtc(), torch.compile(OpaqueCtc(), fullgraph=True, backend="aot_eager")):
        inputs = logits.clone().requires_grad_()
        losses = loss(inputs.log_softmax(-1), *rows)
        results.append((losses, *torch.autograd.grad(losses, inputs, weights)))
    torch.testing.assert_close(*results)
    assert (results[1][0] > 0).tolist() == [True, True, False, True, False]


Rows = namedtuple("Rows", "inputs frames targets counts")


def check_on_xla(devices):
    backend = open_backend("tpu")
    from torch_xla.experimental.scan import scan

    def run(rows, weight, *scan):
        inputs, *rest = (x.flatten(0, 1) for x in rows)
        losses = ctc_loss((inputs @ weight).log_softmax(-1), *rest, 0, *scan)
        weight.grad = None
        losses.sum().backward()
        return losses.detach(), weight.grad

    torch.manual_seed(0)
    on_host, size = torch.randn(6, 5, requires_grad=True), (devices, 3)
    on_device = backend.upload(on_host.detach()).requires_grad_()
    backend.launch()
    before = backend.counters()
    for _ in range(3):
        integers = [(0, 31, size), (1, 5, (*size, 12)), (0, 13, size)]
        rows = Rows(torch.randn(*size, 30, 6), *(torch.randint(*x, dtype=torch.int32) for x in integers))
        results = [backend.replicated(x) for x in run(backend.put(rows), on_device, scan)]
        backend.launch()
        torch.testing.assert_close([x.cpu() for x in results], list(run(rows, on_host)), rtol=1e-4, atol=1e-4)
        del results
    assert backend.devices == devices and backend.counters() == before | {"compiles": before["compiles"] + 1}


@needs_xla
def test_xlas_scan_gives_the_same_with_no_fallback_and_one_program():
    check_on_xla(1)


@needs_xla
def test_xlas_scan_does_so_on_eight_devices():
    code = "from tests.kernels.test_ctc import check_on_xla; check_on_xla(8)"
    result = python("-c", code, cwd=ROOT, env=os.environ | {"CPU_NUM_DEVICES": "8"})
    assert result.returncode == 0, result.stderr
