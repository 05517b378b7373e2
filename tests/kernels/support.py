import copy

import torch

from tests.support import assert_close, with_kernels


def shaken(module):
    """Away from the initial ones and zeros, which would hide a missing weight or bias."""
    with torch.no_grad():
        for parameter in module.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    return module


def assert_same_function(plain, kernels, run, *inputs, dtype=torch.float32):
    """`run(module)` gives the same output with the kernels, and the same gradients of `inputs` and the parameters.

    The plain module computes in `dtype`.
    """
    fast, plain = with_kernels(copy.deepcopy(plain), kernels), with_kernels(plain.to(dtype), {}, dtype)
    assert {type(module) for module in fast.modules()} & set(kernels.values())
    outputs = [run(module) for module in (fast, plain)]
    assert_close(*outputs, name="output")
    direction = torch.randn_like(outputs[1])
    gradients = [
        torch.autograd.grad((y * direction).sum(), [*inputs, *module.parameters()], materialize_grads=True)
        for y, module in zip(outputs, (fast, plain), strict=True)
    ]
    largest = max(float(gradient.detach().norm()) for gradient in gradients[1])
    for ours, theirs in zip(*gradients, strict=True):
        assert_close(ours, theirs, name="gradient", floor=1e-6 * largest)
